/* What attention's operations share, on CPUs and GPUs, in the library and in the worker. */
#pragma once

#include "runtime/attention/call.h"
#include "runtime/operation.h"
#include "templates/format.h"

typedef struct {
    int32_t key_size, value_size;
} attention_spec;

bsk_status attention_admit(const problem_shape *shape, const jit_target *target);
size_t attention_describe(const problem_space *space, void *spec);
/* Of the case that is timed. */
problem_cost attention_cost(const problem_shape *shape, int64_t tokens);
/* That case, causal and dense, with no addresses. A large one, or one of more than `products`
 * multiply-adds, is cut down to a `share` of its work. */
attention_call timed_call(const weight_format *keys, const weight_format *values,
                          const problem_sizes *sizes, int64_t tokens, double products,
                          double *share);
