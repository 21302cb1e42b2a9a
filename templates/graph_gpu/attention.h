/* The GPU attention template. A block of "attend" takes a few queries of one head of the cache
 * over one part of the context, a tile at a time. If there are several parts, "join" then merges
 * them in order. The table is as in kernels.h. */
#pragma once

#include "templates/graph_gpu/kernels.h"
#include "templates/knobs.h"

enum {
    GPU_ATTENTION_QUERIES, /* of a block */
    GPU_ATTENTION_THREADS, /* of a block, and without the matrix unit the positions in a tile */
    GPU_ATTENTION_SPLIT,   /* blocks for each processor, to be reached by splitting the context */
    GPU_ATTENTION_MATRIX,  /* whether the matrix unit multiplies, and rounds queries and weights */
    GPU_ATTENTION_KNOBS,
};

typedef enum {
    TENSOR_Q,
    TENSOR_K,
    TENSOR_V,
    TENSOR_MASK,
    TENSOR_SINKS,
    TENSOR_OUTPUT,
    /* What "attend" writes: the output, or for each part that, its maximum and its total. */
    TENSOR_PARTS,
    TENSORS,
} attention_operand;

typedef struct {
    const void *data[TENSORS];
    int64_t strides[TENSORS][3]; /* row, head, sequence */
    int32_t tokens, context, kv_heads, group, sequences;
    int32_t causal, window, masked, sinks, capped; /* with no window, that is INT32_MAX */
    float scale, soft_cap;
    int32_t blocks, parts, span; /* gpu_attention_split() fills these */
} attention_table;

typedef struct {
    const weight_format *keys, *values;
    int key_size, value_size;
    knob_set knobs;
    const gpu_target *target;
} gpu_attention_plan;

/* To which the rows of a cache must be aligned. */
int gpu_cache_alignment(const weight_format *format, int size);
bool gpu_attention_fits(const gpu_attention_plan *plan);
void gpu_attention_build(ir_builder *b, const gpu_attention_plan *plan);

/* Also fills TENSOR_PARTS. Returns the bytes whose address it then still needs, if any. */
int64_t gpu_attention_split(const gpu_attention_plan *plan, int processors, attention_table *table);
/* Returns their count. */
int gpu_attention_launches(const gpu_attention_plan *plan, const attention_table *table,
                           gpu_launch launches[2]);
