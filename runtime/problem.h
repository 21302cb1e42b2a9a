/* A problem is one shape in one bucket of token counts. Its choice is the knobs that serve it. */
#pragma once

#include "runtime/kernels.h"

typedef enum {
    CHOICE_DEFAULT,
    CHOICE_NEAREST,       /* tuned for another shape */
    CHOICE_OTHER_THREADS, /* tuned for this shape, with another thread count */
    CHOICE_OWN,           /* stored for this very problem, here or elsewhere */
} choice_source;

typedef struct tuning_problem {
    shape_entry *shape;
    int64_t count; /* of its shape in the model */
    problem_space space;
    knob_set knobs;
    choice_source source;
    stored_choice record;   /* zero unless the choice is its own */
    bool searched, settled; /* in this run */
} tuning_problem;

#define FLOAT_ERROR_LIMIT "float32"
choice_key problem_key(const bsk_context *context, const problem_space *space);
/* With the best choice that the cache has for it now. */
tuning_problem problem_look_up(bsk_context *context, shape_entry *shape, int bucket, int64_t count);
/* The count at which its bucket is timed. */
int problem_tokens(const tuning_problem *problem);
enum { PROBLEM_NAME = 192 };
void problem_name(const tuning_problem *problem, char name[PROBLEM_NAME]);
/* A checked kernel for its knobs. If there is none, the knobs become the default's, then the
 * simplest. */
bsk_status problem_kernel(bsk_context *context, tuning_problem *problem, kernel_entry **kernel);
/* Makes its choice the one that the shape runs, now and in later processes. */
bsk_status problem_settle(bsk_context *context, tuning_problem *problem, bool overwrite);

/* One sample of a kernel's seconds on this problem's shape. `effort` is as in worker_request. */
bsk_status problem_time(bsk_context *context, const tuning_problem *problem, const knob_set *knobs,
                        int64_t tokens, double effort, double patience, worker_reply *reply);

/* From tuning.db, else measured if `may_measure`, else zeros. */
bsk_status known_ceilings(bsk_context *context, bool may_measure, stored_ceilings *ceilings);
bsk_result problem_result(const tuning_problem *problem, int64_t tokens,
                          const stored_ceilings *ceilings);
