/* From a group of nodes to a row program. All of their tensors are walked in one shape. */
#include <string.h>

#include "runtime/graph/fuse.h"

typedef struct {
    const pass_draft *pass;
    row_draft *draft;
    int values[PASS_MAX_NODES]; /* the step that has each node's result */
    int tiles;
    bool failed;
} lowering;

static int add_step(lowering *l, row_step step, float first_number, float second_number)
{
    row_program *program = &l->draft->program;
    l->failed |= program->step_count == ROW_MAX_STEPS;
    if (l->failed)
        return 0;
    l->draft->numbers[program->step_count][0] = first_number;
    l->draft->numbers[program->step_count][1] = second_number;
    program->steps[program->step_count] = step;
    return program->step_count++;
}

static int apply(lowering *l, row_op op, int x, int y)
{
    return add_step(l, (row_step){(uint8_t)op, (uint8_t)x, (uint8_t)y}, 0, 0);
}

static int apply_numbers(lowering *l, row_op op, int x, float first, float second)
{
    return add_step(l, (row_step){(uint8_t)op, (uint8_t)x}, first, second);
}

static int use_operand(lowering *l, row_op op, int x, int operand)
{
    return add_step(l, (row_step){(uint8_t)op, (uint8_t)x, .operand = (uint8_t)operand}, 0, 0);
}

uint8_t list_format(const format_entry *formats[MAX_FORMATS], const format_entry *format,
                    bool *full)
{
    uint8_t i = 0;
    while (i < MAX_FORMATS - 1 && formats[i] && formats[i] != format)
        i++;
    *full |= formats[i] && formats[i] != format;
    formats[i] = format;
    return i;
}

static row_access access_of(const view *v, int64_t stride)
{
    if (!v->format)
        return v->bytes == 8 ? ACCESS_INDEX64 : ACCESS_INDEX32;
    return stride == v->bytes         ? ACCESS_DENSE
           : stride == 0 && v->floats ? ACCESS_ONE
                                      : ACCESS_STRIDED;
}

static int add_operand(lowering *l, const view *v, int tile)
{
    row_draft *d = l->draft;
    bound_operand bound = {.data = v->data,
                           .stride = {v->bytes},
                           .block_shift = __builtin_ctz((unsigned)v->elements),
                           .tile = tile};
    l->failed |= d->program.operand_count == ROW_MAX_OPERANDS ||
                 (tile == IN_MEMORY && !view_strides_in(v, d->size, bound.stride));
    if (l->failed)
        return 0;
    bound.step = bound.stride[0];
    d->block = (int)max_i64(d->block, v->elements);
    d->operands[d->program.operand_count] = bound;
    d->program.operands[d->program.operand_count] =
        (row_operand){(uint8_t)access_of(v, bound.step),
                      v->format ? list_format(d->formats, v->format, &l->failed) : 0};
    return d->program.operand_count++;
}

/* The rows of `table` that the node's index picks. */
static int add_picked(lowering *l, const graph_node *node, const view *table)
{
    bound_operand *index = &l->draft->operands[add_operand(l, &node->source[1], IN_MEMORY)];
    const int operand = add_operand(l, table, IN_MEMORY);
    l->failed |= l->draft->size[0] > 1 && index->stride[0] != 0;
    index->step = node->picks.stride;
    index->limit = node->picks.count;
    l->draft->program.operands[operand].indexed = true;
    return operand;
}

static int source_value(lowering *l, const graph_node *node, int source)
{
    const int linked = linked_node(l->pass, node, source);
    return linked != NO_NODE
               ? l->values[linked]
               : use_operand(l, STEP_LOAD, 0, add_operand(l, &node->source[source], IN_MEMORY));
}

static int gathered_value(lowering *l, const graph_node *node)
{
    const view *table = node->source;
    return use_operand(l, STEP_LOAD, 0,
                       table->data ? add_picked(l, node, table) : add_operand(l, table, 0));
}

static int turned_value(lowering *l, const graph_node *node)
{
    view table = {.format = l->pass->floats,
                  .stride = {4, 0, node->size[2] > 1 ? 8 * rope_dims(node) : 0},
                  .elements = 1,
                  .bytes = 4};
    memcpy(table.size, node->size, sizeof table.size);
    const int x = source_value(l, node, 0);
    l->draft->rope = node;
    l->draft->rope_table = add_operand(l, &table, IN_MEMORY);
    l->draft->program.partly_turned = rope_dims(node) < node->size[0];
    return use_operand(l, node->given->rope.neox ? STEP_TURN_HALVES : STEP_TURN_NEIGHBOURS, x,
                       l->draft->rope_table);
}

static int computed_value(lowering *l, const graph_node *node)
{
    const bsk_node *given = node->given;
    const row_op op = op_describe(given->op)->step;
    int x = source_value(l, node, 0);
    if (op == STEP_LOAD) /* a copy or a scatter */
        return x;
    const int y = node->source_count > 1 ? source_value(l, node, 1) : NO_NODE;
    switch (op) {
    case STEP_ADD:
    case STEP_SUB:
    case STEP_MUL:
    case STEP_DIV: return apply(l, op, x, y);
    case STEP_SCALE: return apply_numbers(l, op, x, given->scale, given->bias);
    case STEP_CLAMP: return apply_numbers(l, op, x, given->low, given->high);
    case STEP_RMS_NORM:
    case STEP_LAYER_NORM: return apply_numbers(l, op, x, given->epsilon, 0);
    case STEP_SOFTMAX:
        x = apply_numbers(l, STEP_SCALE, x, given->scale != 0 ? given->scale : 1, 0);
        return apply(l, op, y == NO_NODE ? x : apply(l, STEP_ADD, x, y), 0);
    default: x = apply(l, op, x, 0); return y == NO_NODE ? x : apply(l, STEP_MUL, x, y);
    }
}

static void lower_node(lowering *l, int place)
{
    const graph_node *node = &l->pass->nodes[l->pass->first + place];
    const bsk_op op = node->given->op;
    l->values[place] = node->kind == NODE_MATMUL
                           ? use_operand(l, STEP_LOAD, 0, add_operand(l, &node->result, l->tiles++))
                       : op == BSK_OP_GATHER ? gathered_value(l, node)
                       : op == BSK_OP_ROPE   ? turned_value(l, node)
                                             : computed_value(l, node);
    if (l->pass->stored[place])
        use_operand(l, STEP_STORE, l->values[place],
                    op == BSK_OP_SCATTER ? add_picked(l, node, &node->result)
                                         : add_operand(l, &node->result, IN_MEMORY));
}

static bool all_dense(const pass_draft *pass)
{
    bool dense = true;
    for (int place = 0; place < pass->count; place++) {
        const graph_node *node = &pass->nodes[pass->first + place];
        dense &= node->result.dense;
        for (int i = 0; i < node->source_count; i++)
            dense &= node->source[i].dense;
    }
    return dense;
}

/* Beside a matmul, a row is a token's, or the part of it that a node needs whole. */
static bool choose_shape(const pass_draft *pass, int group, int64_t size[4])
{
    const graph_node *node = &pass->nodes[pass->first];
    int64_t width = pass->groups[group].width;
    if (!pass->matmul_count) {
        while (width && !op_describe(node->given->op)->whole_rows)
            node++;
        int first = 0; /* rows of one element would leave most lanes idle */
        while (first < 3 && !width && node->size[first] == 1 && all_dense(pass))
            first++;
        for (int d = 0; d < 4; d++)
            size[d] = first + d < 4 ? node->size[first + d] : 1;
        return true;
    }
    node += pass->matmuls[0];
    const int64_t row = group ? pass->groups[group].rows : node->source[1].size[0];
    size[0] = width ? width : row;
    size[1] = row / size[0];
    size[2] = node->result.size[1];
    size[3] = node->result.size[2];
    return row % size[0] == 0;
}

static bool needs_program(const pass_draft *pass, int group)
{
    const graph_node *first = &pass->nodes[pass->first];
    if (!group)
        return pass->groups[0].node_count && first->given->op != BSK_OP_TOP_K &&
               first->given->op != BSK_OP_ATTENTION && first->given->op != BSK_OP_MATMUL;
    return pass->groups[group].node_count > (first->given->op != BSK_OP_EXPERT_MATMUL);
}

bool lower_group(pass_draft *pass, int group)
{
    row_draft *draft = &pass->drafts[group];
    lowering l = {pass, draft};
    draft->program.step_count = 0;
    if (!needs_program(pass, group))
        return true;
    draft->program = (row_program){0};
    memset(draft->formats, 0, sizeof draft->formats);
    draft->block = 1;
    draft->rope = NULL;
    l.failed = !choose_shape(pass, group, draft->size);
    for (int place = 0; place < pass->count && !l.failed; place++)
        if (pass->group_of[place] == group)
            lower_node(&l, place);
    if (!group && pass->matmul_count) {
        const graph_node *matmul = &pass->nodes[pass->first + pass->matmuls[0]];
        use_operand(&l, STEP_STORE, source_value(&l, matmul, 1),
                    add_operand(&l, &matmul->source[1], 0));
    }
    const graph_node *rope = draft->rope;
    return !l.failed &&
           (!rope || rope_dims(rope) / (1 + rope->given->rope.neox) % draft->block == 0);
}
