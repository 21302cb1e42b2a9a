/* A pass with matmuls, while it is being bound. */
#pragma once

#include "runtime/graph_gpu/bind.h"
#include "runtime/graph_gpu/fused.h"
#include "runtime/weights.h"

typedef struct {
    const graph_node *node;
    const gpu_matrix *matrix;
    int branch, tile; /* the latter counts within the former */
    uint8_t *output;  /* for when its result must be in memory: the app's, or scratch */
    int64_t output_stride;
} pass_matmul;

typedef struct {
    plan_builder *builder;
    bsk_context *context;
    gpu_sequence *sequence;
    token_source tokens;
    int64_t cols;
    const void *places; /* room for an int32 for each token, if they have experts */
    pass_matmul matmuls[PASS_MAX_MATMULS]; /* branch after branch */
    int matmul_count, branch_count;
    /* NULL where there is none. */
    row_draft *prologue, *epilogues[PASS_MAX_MATMULS];
    bound_rows bound_prologue, bound_epilogues[PASS_MAX_MATMULS];
} gpu_pass;

static inline int tile_operand(const row_draft *draft, int tile)
{
    int operand = 0;
    while (draft->operands[operand].tile != tile)
        operand++;
    return operand;
}

/* pass_fused.c: readies the pass's fused kernels for every count of tokens. If one serves this
 * count, it adds the pass's launches and sets `added`. */
bsk_status add_fused_pass(const gpu_pass *pass, bool *added);
/* pass_experts.c */
bsk_status add_sorted_pass(const gpu_pass *pass, bool only_ready);
