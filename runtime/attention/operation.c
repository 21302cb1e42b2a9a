#include "runtime/attention/operation.h"

#include <math.h>

#include "runtime/context.h"

bsk_status attention_admit(const problem_shape *shape, const jit_target *target)
{
    const int64_t size = max_i64(shape->sizes.cols, shape->sizes.value_cols);
    if (size > ATTENTION_MAX_HEAD)
        return FAIL(BSK_UNSUPPORTED, "attention heads of %lld elements: the most is %d",
                    (long long)size, ATTENTION_MAX_HEAD);
    return BSK_OK;
}

size_t attention_describe(const problem_space *space, void *spec)
{
    const problem_sizes *sizes = &space->shape->sizes;
    *(attention_spec *)spec = (attention_spec){(int32_t)sizes->cols, (int32_t)sizes->value_cols};
    return sizeof(attention_spec);
}

static int64_t timed_context(int64_t tokens)
{
    return tokens < 64 ? 2048 : 512 + tokens;
}

/* Of one query head. */
static double head_products(const problem_sizes *sizes, int64_t tokens)
{
    const double seen = (double)timed_context(tokens) - (double)(tokens - 1) / 2;
    return (double)tokens * seen * (double)(sizes->cols + sizes->value_cols);
}

problem_cost attention_cost(const problem_shape *shape, int64_t tokens)
{
    const problem_sizes *sizes = &shape->sizes;
    const int64_t bytes = format_row_bytes(shape->formats[0]->format, sizes->cols) +
                          format_row_bytes(shape->formats[1]->format, sizes->value_cols);
    return (problem_cost){(double)(sizes->rows * bytes) * (double)timed_context(tokens),
                          (double)(sizes->rows * sizes->group) * head_products(sizes, tokens)};
}

static attention_tensor dense(int64_t heads, int64_t bytes)
{
    return (attention_tensor){NULL, heads * bytes, bytes, 0};
}

attention_call timed_call(const weight_format *keys, const weight_format *values,
                          const problem_sizes *sizes, int64_t tokens, double products,
                          double *share)
{
    enum { MOST_HEADS = 32, MOST_GROUP = 64, MOST_TOKENS = 512 };
    attention_call call = {.tokens = min_i64(tokens, MOST_TOKENS),
                           .sequences = 1,
                           .group = min_i64(sizes->group, MOST_GROUP),
                           .causal = true,
                           .scale = 0.125f};
    const double of_group = (double)call.group * head_products(sizes, call.tokens);
    call.context = timed_context(call.tokens);
    call.kv_heads = min_i64(sizes->rows, (int64_t)fmax(1, fmin(products / of_group, MOST_HEADS)));
    call.q = dense(call.kv_heads * call.group, 4 * sizes->cols);
    call.k = dense(call.kv_heads, format_row_bytes(keys, sizes->cols));
    call.v = dense(call.kv_heads, format_row_bytes(values, sizes->value_cols));
    call.output = dense(call.kv_heads * call.group, 4 * sizes->value_cols);
    *share = (double)call.kv_heads * of_group /
             ((double)(sizes->rows * sizes->group) * head_products(sizes, tokens));
    return call;
}
