/* One kernel as a part of another: its nodes are copied, with other values for what a launch gives.
 */
#include <stdlib.h>
#include <string.h>

#include "templates/graph_gpu/parts.h"

typedef struct {
    ir_builder *b;
    const ir_builder *module;
    const kernel_inputs *inputs;
    ir_val *copies; /* of each of the module's values */
} inliner;

/* A constant has no place in the order, so it may stand outside the kernel. */
static ir_val copy_of(const inliner *in, ir_val value)
{
    if (value.id && !in->copies[value.id].id && in->module->nodes[value.id].op == IR_CONST)
        in->copies[value.id] = ir_emit(in->b, in->module->nodes[value.id]);
    return in->copies[value.id];
}

static int copy_list(const inliner *in, const ir_node *node)
{
    const ir_val *list = in->module->lists + node->imm;
    const int first = in->b->list_count;
    for (int i = 0; node->op == IR_GPU ? !i || list[i - 1].id : i < node->type.lanes; i++)
        ir_list(in->b, (ir_val[]){copy_of(in, list[i])}, 1);
    return first;
}

static ir_val input_for(const inliner *in, const ir_node *node)
{
    if (node->op == IR_GPU && node->gpu >= GPU_BLOCK_X && node->gpu <= GPU_BLOCK_Z)
        return in->inputs->block[node->gpu - GPU_BLOCK_X];
    return node->op == IR_ARG     ? in->inputs->argument[node->imm]
           : node->op == IR_STACK ? in->inputs->shared
                                  : (ir_val){0};
}

static bool is_small_constant(const ir_builder *b, ir_val value)
{
    const ir_node *node = &b->nodes[value.id];
    return node->op == IR_CONST && node->type.kind < IR_F32 && node->imm >= 0 && node->imm < 128;
}

/* Choices that the inputs settle are made here, because OpenCL refuses a choice between pointers to
 * shared and to global memory. */
static ir_val emit_folded(ir_builder *b, ir_node node)
{
    const ir_val *arg = node.arg;
    if (node.op == IR_CONVERT && is_small_constant(b, arg[0]))
        return ir_const(b, node.type, b->nodes[arg[0].id].imm);
    if (node.op == IR_CHOOSE && is_small_constant(b, arg[0]) && is_small_constant(b, arg[1]))
        return arg[b->nodes[arg[0].id].imm < b->nodes[arg[1].id].imm ? 2 : 3];
    return ir_emit(b, node);
}

static ir_val copy_node(const inliner *in, ir_node node)
{
    const ir_builder *module = in->module;
    if (input_for(in, &node).id)
        return input_for(in, &node);
    if (node.op == IR_DATA)
        return ir_immediate(in->b, IR_ADD, ir_data(in->b, module->data, (size_t)module->data_size),
                            node.imm);
    for (int i = 0; i < 4; i++)
        node.arg[i] = copy_of(in, node.arg[i]);
    if (node.op == IR_GPU || node.op == IR_VECTOR)
        node.imm = copy_list(in, &node);
    return emit_folded(in->b, node);
}

void inline_kernel(ir_builder *b, const ir_builder *module, const char *name,
                   const kernel_inputs *inputs)
{
    const inliner in = {b, module, inputs, calloc((size_t)module->count, sizeof(ir_val))};
    const ir_node *node = module->nodes, *const end = node + module->count;
    while (node < end && (node->op != IR_FUNCTION || strcmp(node->name, name) != 0))
        node++;
    if (module->error || node == end)
        ir_fail(b, module->error ? module->error : "there is no such kernel");
    if (!in.copies) {
        ir_fail(b, "out of memory");
        return;
    }
    for (int depth = 1; !b->error && (depth -= (++node)->op == IR_END);) {
        const int gpu = node->op == IR_GPU ? node->gpu : GPU_OPS;
        if (gpu == GPU_AWAIT_INPUTS && inputs->only_ahead)
            break;
        depth += node->op == IR_FOR || node->op == IR_IF_LESS;
        if (node->op != IR_CONST && gpu != GPU_AWAIT_INPUTS && gpu != GPU_ADMIT_NEXT)
            in.copies[node - module->nodes] = copy_node(&in, *node);
    }
    free(in.copies);
}
