/* What a stored choice is worth to this build on this device. */
#pragma once

#include "runtime/problem.h"
#include "runtime/sharing/history.h"

typedef struct {
    bsk_choice choice; /* points into the stored choice and into this */
    search_history history;
    char flaw[MESSAGE_SIZE];
    /* If it is ready or pending, and no setting: */
    shape_entry shape; /* not one of the context's */
    problem_space space;
    knob_set knobs;
} appraisal;

/* `flaw` is as a cache_job's judge gets it. */
void appraise(bsk_context *context, const stored_choice *stored, const char *flaw, appraisal *a);
/* Whether it has been overtaken by a tuned choice. This takes a look-up. */
void appraise_successor(bsk_context *context, const stored_choice *stored, appraisal *a);
/* Compiles and checks its kernels if they are for this device. Fails only for other reasons. */
bsk_status appraise_kernels(bsk_context *context, appraisal *a);
