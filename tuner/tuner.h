/* Search and statistics over an abstract space of knobs. Costs are positive, lower is better, and
 * a point that fails costs INFINITY. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    TUNER_MAX_KNOBS = 24,
    TUNER_MAX_VALUES = 128,
    TUNER_MAX_TRIALS = 256,
    TUNER_MAX_RUNNERS = 8,
    TUNER_FINALISTS = TUNER_MAX_RUNNERS - 2, /* beside a default and an earlier winner */
    TUNER_MAX_ROUNDS = 32,
};

/* For each knob, the index of its value. Neighbouring values should behave alike. */
typedef struct {
    unsigned char at[TUNER_MAX_KNOBS];
} tuner_point;

typedef struct {
    int knobs;
    int sizes[TUNER_MAX_KNOBS];
    bool (*valid)(void *user, const tuner_point *point); /* cheap */
    double (*measure)(void *user, const tuner_point *point);
    bool (*stop)(void *user);
    void *user;
    /* For a knob that is a size, its values: then multiples of one power of two are expected to
     * behave alike as well. Else NULL. */
    const int *amounts[TUNER_MAX_KNOBS];
    /* What measuring a point would take, in any unit. NULL if all take the same. */
    double (*price)(void *user, const tuner_point *point);
    uint64_t random_seed;
} tuner_space;

/* Measures the seeds, then the points that promise most, each at most once. Gives up to `keep`
 * points that did not fail, and returns their count, or -1 if memory ran out. The first is the
 * one that measured best, and the rest are those that the model believes in most. */
int tuner_search(const tuner_space *space, const tuner_point *seeds, int seed_count,
                 tuner_point *best, int keep);

typedef struct {
    int runners;                /* runner 0 is the incumbent */
    int min_rounds, max_rounds; /* `stop` is heard only after the first */
    double (*sample)(void *user, int runner);
    bool (*stop)(void *user); /* may be NULL */
    void *user;
} tuner_race;

typedef struct {
    int winner;                      /* 0 unless another beat it by more than the noise */
    double cost[TUNER_MAX_RUNNERS];  /* medians */
    double least[TUNER_MAX_RUNNERS]; /* of the samples */
    double ratio[TUNER_MAX_RUNNERS]; /* medians of each round's cost over the incumbent's */
} tuner_outcome;

/* Samples the runners interleaved, so that a drifting machine treats all alike. */
tuner_outcome tuner_run_race(const tuner_race *race);

/* Sorts the values. */
double tuner_median(double *values, int count);
