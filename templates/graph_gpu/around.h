/* What the kernels around the tuned matmul share. Their tables start with a token_source. */
#pragma once

#include "templates/gpu/parts.h"
#include "templates/graph_gpu/fused.h"
#include "templates/graph_gpu/parts.h"

_Static_assert((int)TABLE_ADDRESS == (int)ARG_ROWS, "an inlined matmul is always given its rows");

typedef struct {
    ir_val expert;
    ir_val chosen; /* 1, or 0 where expert 0 stands in */
    ir_val input;
} routed_token;

routed_token route_token(ir_builder *b, ir_val token);
/* Makes the token's floats those of every token of a kernel, which has this many columns. */
void feed_token(ir_builder *b, const routed_token *token, ir_val cols, kernel_inputs *inputs);

/* The launches of a call whose depth is not split. `prepare` is zeroed if the plan has none. */
typedef struct {
    gpu_launch prepare, multiply;
    int64_t scratch_bytes; /* a multiple of SCRATCH_ALIGNMENT */
} matmul_launches;

enum { SCRATCH_ALIGNMENT = 256 };
matmul_launches plain_launches(const gpu_plan *plan, int64_t rows, int64_t cols, int64_t tokens,
                               int64_t input_stride);

/* fused_plan.c */

/* The shared memory of "pass". It starts with what "multiply" needs. */
typedef struct {
    int sums;   /* where they start: for each matmul of a branch, a line for each token */
    int line;   /* in floats */
    int floats; /* where the prologue's result starts, or 0 */
    int bytes;
} block_memory;

block_memory fused_memory(const fused_plan *plan);
/* Without its grid. */
gpu_launch fused_front(const fused_plan *plan);
/* The first matmul whose rounded activations serve this one too. */
int fused_rounder(const fused_plan *plan, int matmul);

static inline ir_val wide(ir_builder *b, ir_val count)
{
    return ir_convert(b, IR_I64, count);
}

/* Opens a branch for when two counts are equal. */
static inline void if_equal(ir_builder *b, ir_val x, ir_val y)
{
    ir_if_less(b, ir_binary(b, IR_XOR, x, y), gpu_int(b, 1));
}
