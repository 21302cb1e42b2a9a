/* One spending of a budget: its clock, its progress and its turn on the machine. */
#pragma once

#include "runtime/problem.h"
#include "runtime/sharing/turn.h"

typedef struct {
    bsk_context *context;
    const bsk_tune_params *params;
    bool first_run; /* of an app, whose budget also pays for waiting */
    double start, budget;
    double effort; /* what searched choices are stored with */
    bool cancelled, has_waited;
    timing_turn turn; /* end it with turn_end() */
    double turn_ends; /* on the run's clock */
} tuning_run;

/* Seconds of the budget that are spent. */
double run_clock(const tuning_run *run);
/* Reports progress, and returns false once the app has cancelled. */
bool run_goes_on(tuning_run *run, const tuning_problem *problem);
/* Waits for the first turn, or lets other tuners have theirs if this one has had enough. */
void run_share_turn(tuning_run *run);
