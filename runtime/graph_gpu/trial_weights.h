/* Random weights for a check, and the judging of their products. */
#pragma once

#include "runtime/graph_gpu/mirror.h"
#include "templates/gpu/matmul.h"

typedef struct {
    const format_entry *format;
    int64_t rows, cols;
    double *values; /* from mirror_weights(), for the caller to free */
} trial_weights;

/* Gives them packed. */
const void *mirror_weights(mirror *m, const worker_task *task, trial_weights *weights);
/* One token's `rows` outputs, from the matrix's row `first` on. With no input they are zeros. An
 * input that is not finite passes. */
bsk_status judge_products(const trial_weights *weights, const gpu_plan *plan, int64_t first,
                          int64_t rows, const float *input, const float *found);
