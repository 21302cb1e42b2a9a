/* One attention over an app's memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Strides are in bytes, and 0 repeats. A row belongs to a token, or in the cache to a position. */
typedef struct {
    const void *base;
    int64_t row, head, sequence;
} attention_tensor;

/* The output must overlap no input. A query that sees nothing gets zeros. */
typedef struct {
    attention_tensor q, k, v, output; /* queries and outputs are float32 */
    attention_tensor mask; /* none if NULL; float16 added to each score, where -infinity hides */
    const float *sinks;    /* NULL, or for each query head a score that has no value */
    int64_t tokens, context, sequences;
    int64_t kv_heads, group; /* `group` neighbouring query heads share a head of the cache */
    bool causal;             /* the tokens are the last of the context, and see no later one */
    int64_t window;          /* if causal and not 0: the positions that a token sees */
    float scale, soft_cap;   /* a cap of 0 is none */
    /* NULL, or for each position the int32 row of the cache. One out of range must be hidden. */
    attention_tensor list;
    int64_t cache_rows;
} attention_call;

static inline const uint8_t *attention_row(const attention_tensor *tensor, int64_t sequence,
                                           int64_t head, int64_t row)
{
    return (const uint8_t *)tensor->base + sequence * tensor->sequence + head * tensor->head +
           row * tensor->row;
}
