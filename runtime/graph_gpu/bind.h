/* Plans on a GPU. Runs of row nodes fuse as on a CPU. Every other node is a pass of its own. */
#pragma once

#include "runtime/graph/plan.h"
#include "runtime/graph_gpu/sequence.h"

/* What a GPU asks of a node beyond node_make(). It looks at strides, and at no address. */
bsk_status gpu_node_check(const graph_node *node);
/* The node before which the draft's pass must end. */
int gpu_pass_end(const pass_draft *draft, int count);
/* Adds the launches of the builder's draft to its plan's sequence. */
bsk_status gpu_bind_pass(plan_builder *builder);
/* Gives the table its rows, and adds the launch that fills them. */
bsk_status gpu_add_rope_table(plan_builder *builder, rope_table *table);
