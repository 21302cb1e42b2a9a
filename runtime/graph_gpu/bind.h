/* Plans on a GPU. They have the passes of a CPU's. */
#pragma once

#include "runtime/graph/plan.h"
#include "runtime/graph_gpu/sequence.h"
#include "templates/graph_gpu/kernels.h"

/* What a GPU asks of a node beyond node_make(). It looks at strides, and at no address. */
bsk_status gpu_node_check(const graph_node *node);
/* The node before which the draft's pass must end. */
int gpu_pass_end(const pass_draft *draft, int count);
/* Adds the launches of the builder's draft to its plan's sequence. */
bsk_status gpu_bind_pass(plan_builder *builder);
/* Gives the table its rows, and adds the launch that fills them. */
bsk_status gpu_add_rope_table(plan_builder *builder, rope_table *table);

/* For matmul_pass.c: a row program with its kernel. */
typedef struct {
    rows_table table;
    gpu_launch launch;
    gpu_program *program;
    int operand_count;
} bound_rows;

/* Its tiles must have their addresses and strides. */
bsk_status gpu_ready_rows(plan_builder *builder, row_draft *draft, bound_rows *bound);
bsk_status gpu_add_rows(const plan_builder *builder, const bound_rows *rows);
/* matmul_pass.c */
bsk_status gpu_bind_matmuls(plan_builder *builder);
