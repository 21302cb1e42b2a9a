/* The builder: type checks and constant folding. */
#include "jit/ir.h"

#include <stdlib.h>
#include <string.h>

static const ir_node *node_of(const ir_builder *b, ir_val value)
{
    static const ir_node none = {.type = {IR_I64, 1}};
    return value.id ? &b->nodes[value.id] : &none;
}

static bool same_type(ir_type x, ir_type y)
{
    return x.kind == y.kind && x.lanes == y.lanes;
}

static void require(ir_builder *b, bool condition, const char *error)
{
    if (!condition)
        ir_fail(b, error);
}

/* Makes room for `needed` items. On failure the builder is in error and the array is as it was. */
static void *reserve(ir_builder *b, void *items, int *capacity, int needed, size_t size)
{
    if (needed <= *capacity)
        return items;
    void *grown = realloc(items, 2 * (size_t)needed * size);
    if (!grown) {
        ir_fail(b, "out of memory");
        return items;
    }
    *capacity = 2 * needed;
    return grown;
}

void ir_init(ir_builder *b, const jit_target *target)
{
    *b = (ir_builder){.target = target};
    ir_emit(b, (ir_node){.op = IR_NONE});
}

void ir_free(ir_builder *b)
{
    free(b->nodes);
    free(b->lists);
    free(b->data);
}

void ir_fail(ir_builder *b, const char *error)
{
    if (!b->error)
        b->error = error;
}

const char *ir_finish(ir_builder *b)
{
    require(b, b->depth == 0, "a scope was left open");
    return b->error;
}

ir_val ir_emit(ir_builder *b, ir_node node)
{
    b->nodes = reserve(b, b->nodes, &b->capacity, b->count + 1, sizeof node);
    if (b->error)
        return (ir_val){0};
    b->nodes[b->count] = node;
    return (ir_val){b->count++};
}

int ir_size(ir_type type)
{
    static const int bytes[IR_KINDS] = {1, 1, 2, 2, 4, 4, 8, 4, 8};
    return bytes[type.kind] * type.lanes;
}

ir_type ir_scalar(ir_kind kind)
{
    return (ir_type){kind, 1};
}

ir_type ir_unsigned(int bytes)
{
    return ir_scalar(bytes == 4 ? IR_U32 : bytes == 2 ? IR_U16 : IR_U8);
}

ir_type ir_vector(const ir_builder *b, ir_kind kind)
{
    return (ir_type){kind, b->target->vector_bytes / ir_size(ir_scalar(kind))};
}

ir_type ir_type_of(const ir_builder *b, ir_val value)
{
    return node_of(b, value)->type;
}

ir_val ir_const(ir_builder *b, ir_type type, int64_t value)
{
    return ir_emit(b, (ir_node){.op = IR_CONST, .type = type, .imm = value});
}

ir_val ir_index(ir_builder *b, int64_t value)
{
    return ir_const(b, ir_scalar(IR_I64), value);
}

ir_val ir_splat(ir_builder *b, ir_kind kind, int64_t value)
{
    return ir_const(b, ir_vector(b, kind), value);
}

ir_val ir_floats(ir_builder *b, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return ir_splat(b, IR_F32, bits);
}

ir_val ir_arg(ir_builder *b, ir_kind kind, int index)
{
    require(b, kind == IR_I64 || kind == IR_PTR, "an argument is an index or a pointer");
    return ir_emit(b, (ir_node){.op = IR_ARG, .type = ir_scalar(kind), .imm = index});
}

ir_val ir_stack(ir_builder *b, int64_t bytes)
{
    return ir_emit(b, (ir_node){.op = IR_STACK, .type = ir_scalar(IR_PTR), .imm = bytes});
}

ir_val ir_data(ir_builder *b, const void *bytes, size_t size)
{
    require(b, size > 0 && size < 1 << 24, "constant data is empty or too large");
    if (b->error)
        return (ir_val){0};
    const int padded = ((int)size + IR_DATA_ALIGNMENT - 1) & -IR_DATA_ALIGNMENT;
    int offset = 0;
    while (offset + padded <= b->data_size && memcmp(b->data + offset, bytes, size) != 0)
        offset += IR_DATA_ALIGNMENT;
    if (offset + padded > b->data_size) {
        offset = b->data_size;
        b->data = reserve(b, b->data, &b->data_capacity, offset + padded, 1);
        if (b->error)
            return (ir_val){0};
        memcpy(memset(b->data + offset, 0, (size_t)padded), bytes, size);
        b->data_size += padded;
    }
    return ir_emit(b, (ir_node){.op = IR_DATA, .type = ir_scalar(IR_PTR), .imm = offset});
}

ir_val ir_var(ir_builder *b, ir_val initial)
{
    require(b, initial.id, "a variable needs a first value");
    return ir_emit(b, (ir_node){.op = IR_VAR, .type = ir_type_of(b, initial), .arg = {initial}});
}

ir_val ir_get(ir_builder *b, ir_val variable)
{
    require(b, node_of(b, variable)->op == IR_VAR, "get from something that is no variable");
    return ir_emit(b, (ir_node){.op = IR_GET, .type = ir_type_of(b, variable), .arg = {variable}});
}

void ir_set(ir_builder *b, ir_val variable, ir_val value)
{
    require(b, node_of(b, variable)->op == IR_VAR, "set on something that is no variable");
    require(b, value.id && same_type(ir_type_of(b, variable), ir_type_of(b, value)),
            "a variable is set to another type");
    ir_emit(b, (ir_node){.op = IR_SET, .arg = {variable, value}});
}

void ir_advance(ir_builder *b, ir_val variable, ir_val amount)
{
    ir_set(b, variable, ir_binary(b, IR_ADD, ir_get(b, variable), amount));
}

ir_val ir_load(ir_builder *b, ir_type type, ir_address from)
{
    require(b, ir_type_of(b, from.base).kind == IR_PTR, "a load needs a pointer");
    return ir_emit(b,
                   (ir_node){.op = IR_LOAD, .type = type, .arg = {from.base}, .imm = from.offset});
}

void ir_store(ir_builder *b, ir_address to, ir_val value)
{
    require(b, ir_type_of(b, to.base).kind == IR_PTR && value.id,
            "a store needs a pointer and a value");
    ir_emit(b, (ir_node){.op = IR_STORE,
                         .type = ir_type_of(b, value),
                         .arg = {to.base, value},
                         .imm = to.offset});
}

static bool is_identity(ir_op op, const ir_node *right)
{
    if (right->op != IR_CONST || right->type.kind == IR_F32 || op == IR_AND)
        return false;
    return right->imm == (op == IR_MUL || op == IR_DIV ? 1 : 0);
}

ir_val ir_binary(ir_builder *b, ir_op op, ir_val x, ir_val y)
{
    const ir_node left = *node_of(b, x), right = *node_of(b, y);
    const bool pointer = left.type.kind == IR_PTR;
    require(b, x.id && y.id, "an operand is missing");
    const ir_type bytes = ir_scalar(right.type.kind == IR_I32 ? IR_I32 : IR_I64);
    require(b, same_type(pointer ? bytes : left.type, right.type), "operands differ in type");
    require(b,
            op >= IR_ADD && op <= (pointer                    ? IR_ADD
                                   : left.type.kind == IR_F32 ? IR_DIV
                                                              : IR_SHR),
            "the operator does not suit the type");
    if (is_identity(op, &right))
        return x;
    if (left.op == IR_CONST && right.op == IR_CONST && left.type.kind == IR_I64) {
        if (op == IR_ADD)
            return ir_index(b, left.imm + right.imm);
        if (op == IR_MUL)
            return ir_index(b, left.imm * right.imm);
    }
    return ir_emit(b, (ir_node){.op = op, .type = left.type, .arg = {x, y}});
}

ir_val ir_immediate(ir_builder *b, ir_op op, ir_val x, int64_t y)
{
    const ir_type type = ir_type_of(b, x);
    require(b, type.kind != IR_F32, "an immediate is an integer");
    return ir_binary(b, op, x, type.kind == IR_PTR ? ir_index(b, y) : ir_const(b, type, y));
}

ir_val shift_bits(ir_builder *b, ir_val x, int distance)
{
    return ir_immediate(b, distance > 0 ? IR_SHL : IR_SHR, x, abs(distance));
}

ir_val ir_combine(ir_builder *b, ir_op op, ir_val x, ir_val y)
{
    if (x.id && y.id)
        return ir_binary(b, op, x, y);
    return x.id ? x : y;
}

ir_val ir_element(ir_builder *b, ir_val base, ir_val index, ir_val stride)
{
    return ir_binary(b, IR_ADD, base, ir_binary(b, IR_MUL, index, stride));
}

ir_val ir_choose(ir_builder *b, ir_val x, ir_val y, ir_val if_less, ir_val otherwise)
{
    const ir_type type = ir_type_of(b, if_less);
    require(b,
            same_type(ir_type_of(b, x), ir_type_of(b, y)) && ir_type_of(b, x).lanes == 1 &&
                same_type(type, ir_type_of(b, otherwise)),
            "a choice mixes types");
    return ir_emit(b, (ir_node){.op = IR_CHOOSE, .type = type, .arg = {x, y, if_less, otherwise}});
}

ir_val ir_min(ir_builder *b, ir_val x, ir_val y)
{
    return ir_choose(b, x, y, x, y);
}

ir_val ir_convert(ir_builder *b, ir_kind kind, ir_val x)
{
    const ir_type from = ir_type_of(b, x);
    require(b, from.lanes == 1 && from.kind < IR_F32 && kind < IR_F32,
            "only scalar integers convert");
    return ir_emit(b, (ir_node){.op = IR_CONVERT, .type = ir_scalar(kind), .arg = {x}});
}

ir_val ir_as(ir_builder *b, ir_kind kind, ir_val x)
{
    const ir_node node = *node_of(b, x);
    if (node.type.kind == kind)
        return x;
    if (node.op == IR_BITCAST && ir_type_of(b, node.arg[0]).kind == kind)
        return node.arg[0];
    const ir_type type = {kind, ir_size(node.type) / ir_size(ir_scalar(kind))};
    require(b, x.id && ir_size(type) == ir_size(node.type), "a bit cast changes the size");
    return ir_emit(b, (ir_node){.op = IR_BITCAST, .type = type, .arg = {x}});
}

ir_val ir_lane(ir_builder *b, ir_val vector, int lane)
{
    const ir_type type = ir_type_of(b, vector);
    require(b, type.lanes > 1 && lane >= 0 && lane < type.lanes, "no such lane");
    return ir_emit(
        b, (ir_node){.op = IR_LANE, .type = ir_scalar(type.kind), .arg = {vector}, .imm = lane});
}

int ir_list(ir_builder *b, const ir_val *values, int count)
{
    b->lists = reserve(b, b->lists, &b->list_capacity, b->list_count + count, sizeof *values);
    if (b->error)
        return 0;
    memcpy(b->lists + b->list_count, values, (size_t)count * sizeof *values);
    b->list_count += count;
    return b->list_count - count;
}

ir_val ir_from_lanes(ir_builder *b, const ir_val *scalars, int count)
{
    const ir_type type = {ir_type_of(b, scalars[0]).kind, count};
    return ir_emit(b, (ir_node){.op = IR_VECTOR, .type = type, .imm = ir_list(b, scalars, count)});
}

static void open_scope(ir_builder *b, bool elided)
{
    require(b, b->depth < IR_MAX_DEPTH, "scopes nest too deeply");
    if (!b->error)
        b->elided[b->depth++] = elided;
}

void ir_function(ir_builder *b, const char *name)
{
    require(b, b->depth == 0, "functions do not nest");
    open_scope(b, false);
    ir_emit(b, (ir_node){.op = IR_FUNCTION, .name = name});
}

ir_val ir_for(ir_builder *b, ir_val first, ir_val end, int64_t step)
{
    const ir_node from = *node_of(b, first), to = *node_of(b, end);
    const bool once = from.op == IR_CONST && to.op == IR_CONST && from.imm + step == to.imm;
    require(b, same_type(from.type, to.type) && step > 0, "a loop's bounds do not match");
    open_scope(b, once);
    if (once)
        return first;
    return ir_emit(b, (ir_node){.op = IR_FOR, .type = from.type, .arg = {first, end}, .imm = step});
}

ir_val ir_repeat(ir_builder *b, ir_val count)
{
    return ir_for(b, ir_index(b, 0), count, 1);
}

void ir_if_less(ir_builder *b, ir_val x, ir_val y)
{
    require(b, same_type(ir_type_of(b, x), ir_type_of(b, y)), "a condition mixes types");
    open_scope(b, false);
    ir_emit(b, (ir_node){.op = IR_IF_LESS, .arg = {x, y}});
}

void ir_else(ir_builder *b)
{
    ir_emit(b, (ir_node){.op = IR_ELSE});
}

void ir_end(ir_builder *b)
{
    require(b, b->depth > 0, "no scope is open");
    if (!b->error && !b->elided[--b->depth])
        ir_emit(b, (ir_node){.op = IR_END});
}
