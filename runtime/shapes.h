/* The shapes that a context has met, and the kernels chosen for them. */
#pragma once

#include "runtime/operation.h"

typedef struct {
    knob_set knobs;
    const kernel_entry *kernel; /* loaded */
    void *bound;                /* what the operation's `bind` made of them */
} shape_choice;

/* It lives as long as its context. */
typedef struct shape_entry {
    problem_shape key;
    int64_t users;
    bool ready; /* every bucket has a choice; bsk_tune may change them later */
    shape_choice choices[MAX_BUCKETS];
    bool pending;
    struct shape_entry *next_pending;
    struct tuning_problem *listed; /* its problems, while a budget is being spent */
} shape_entry;

/* Checks the shape, and does not add it. */
bsk_status shape_key(bsk_context *context, const bsk_shape *shape, problem_shape *key);
/* Checks the shape, and adds it if it is new. */
bsk_status find_shape(bsk_context *context, const bsk_shape *shape, shape_entry **entry);
/* Adds or removes users. prepare_shapes() readies the shapes that have any. */
void shape_use(bsk_context *context, shape_entry *shape, int64_t change);
void clear_pending(bsk_context *context);
void free_shapes(bsk_context *context);

int shape_bucket(const shape_entry *shape, int64_t tokens);
problem_space shape_space(const bsk_context *context, const shape_entry *shape, int bucket);
bsk_shape shape_in_public(const problem_shape *shape, int64_t count);
/* An order in which shapes that differ only in rows and columns are equal. */
int compare_families(const problem_shape *x, const problem_shape *y);

/* Makes a loaded kernel the one that the shape runs in a bucket. */
bsk_status shape_choose(bsk_context *context, shape_entry *shape, int bucket, const knob_set *knobs,
                        const kernel_entry *kernel);

/* The shape must be ready. */
static inline const shape_choice *shape_choice_for(const shape_entry *shape, int64_t tokens)
{
    return &shape->choices[shape_bucket(shape, tokens)];
}
