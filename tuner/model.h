/* What the search believes about the points that it has not measured. */
#pragma once

#include "tuner/tuner.h"

typedef struct {
    tuner_point point;
    double cost;
} tuner_trial;

typedef struct tuner_model tuner_model;

/* NULL when out of memory. */
tuner_model *model_create(const tuner_space *space);
void model_destroy(tuner_model *model);
/* Learns from all trials so far, of which there is at least one. */
void model_fit(tuner_model *model, const tuner_trial *trials, int count);
/* How good a trial is once its luck is taken out. Higher is better. */
double model_merit(const tuner_model *model, int trial);
/* The expected gain over the best trial. One that cannot exceed `floor` may be given as 0. */
double model_promise(const tuner_model *model, const tuner_point *point, double floor);
