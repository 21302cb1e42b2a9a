/* Searching the knobs for problems that share an operation, formats and a bucket. */
#pragma once

#include "runtime/problem.h"

typedef struct {
    bsk_context *context;
    const bsk_tune_params *params; /* its callbacks, and `force` */
    double start, budget;
    double effort; /* what searched choices are stored with */
    bool cancelled;
} tuning_run;

/* Reports progress, and returns false once the app has cancelled. */
bool run_goes_on(tuning_run *run, const tuning_problem *problem);

/* Searches on the first problem, then holds finals for each and settles it, until the deadline. */
bsk_status search_group(tuning_run *run, tuning_problem **problems, int count, double deadline);
