/* The portable definition of each primitive, in the IR's own operators. */
#include "jit/primitives.h"

/* Adding 1.5 * 2^23 to a small float leaves its nearest integer in the low bits. */
static const float rounder = 12582912.0f;
enum { ROUNDER_BITS = 0x4b400000 };

static int lanes_of(const ir_builder *b)
{
    return ir_vector(b, IR_I32).lanes;
}

static ir_val repeat_lane(ir_builder *b, ir_val scalar)
{
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < lanes_of(b); i++)
        lanes[i] = scalar;
    return ir_from_lanes(b, lanes, lanes_of(b));
}

static ir_val broadcast(ir_builder *b, ir_address at, const ir_val *input)
{
    return repeat_lane(b, ir_load(b, ir_scalar(IR_I32), at));
}

static ir_val load_widened(ir_builder *b, ir_kind kind, ir_address at)
{
    const ir_type type = ir_scalar(kind);
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < lanes_of(b); i++, at = ir_past(at, ir_size(type)))
        lanes[i] = ir_convert(b, IR_U32, ir_load(b, type, at));
    return ir_from_lanes(b, lanes, lanes_of(b));
}

static ir_val load_u8(ir_builder *b, ir_address at, const ir_val *input)
{
    return load_widened(b, IR_U8, at);
}

static ir_val load_u16(ir_builder *b, ir_address at, const ir_val *input)
{
    return load_widened(b, IR_U16, at);
}

/* `value` where the int32 `test` is negative, else 0. */
static ir_val where_negative(ir_builder *b, ir_val test, ir_val value)
{
    return ir_binary(b, IR_AND, ir_immediate(b, IR_SHR, test, 31), value);
}

/* Never computes with a subnormal float32, which an app may have told the CPU to flush. */
static ir_val load_f16(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val half = ir_as(b, IR_I32, ir_read(b, PRIM_LOAD_U16, at));
    const ir_val magnitude = ir_immediate(b, IR_AND, half, 0x7fff);
    const ir_val rebias = ir_splat(b, IR_I32, 112 << 23);
    ir_val bits = ir_binary(b, IR_ADD, ir_immediate(b, IR_SHL, magnitude, 13), rebias);
    /* Infinities and NaNs move on to the top exponent. */
    const ir_val below_top = ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0x7bff), magnitude);
    bits = ir_binary(b, IR_ADD, bits, where_negative(b, below_top, rebias));
    /* Subnormals borrow the leading one of 2^-14, then give it back. */
    const ir_val tiny = ir_immediate(b, IR_SUB, magnitude, 0x400);
    bits = ir_binary(b, IR_ADD, bits, where_negative(b, tiny, ir_splat(b, IR_I32, 1 << 23)));
    const ir_val loan = ir_as(b, IR_F32, where_negative(b, tiny, ir_splat(b, IR_I32, 113 << 23)));
    bits = ir_as(b, IR_I32, ir_binary(b, IR_SUB, ir_as(b, IR_F32, bits), loan));
    const ir_val sign = ir_immediate(b, IR_SHL, ir_immediate(b, IR_AND, half, 0x8000), 16);
    return ir_binary(b, IR_OR, bits, sign);
}

static ir_val store_narrowed(ir_builder *b, ir_kind kind, ir_address at, ir_val value)
{
    for (int i = 0; i < lanes_of(b); i++, at = ir_past(at, ir_size(ir_scalar(kind))))
        ir_store(b, at, ir_convert(b, kind, ir_lane(b, value, i)));
    return (ir_val){0};
}

static ir_val store_i8(ir_builder *b, ir_address at, const ir_val *input)
{
    return store_narrowed(b, IR_I8, at, input[0]);
}

static ir_val store_i16(ir_builder *b, ir_address at, const ir_val *input)
{
    return store_narrowed(b, IR_I16, at, input[0]);
}

static ir_val prefetch(ir_builder *b, ir_address at, const ir_val *input)
{
    return (ir_val){0};
}

static ir_val multiply_add(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_binary(b, IR_ADD, ir_binary(b, IR_MUL, input[0], input[1]), input[2]);
}

static ir_val small_to_float(ir_builder *b, ir_val x)
{
    const ir_val shifted = ir_as(b, IR_F32, ir_immediate(b, IR_ADD, x, ROUNDER_BITS));
    return ir_binary(b, IR_SUB, shifted, ir_floats(b, rounder));
}

/* Both halves convert exactly, so the sum is the only rounding. */
static ir_val to_float(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val high = small_to_float(b, ir_immediate(b, IR_SHR, input[0], 16));
    const ir_val low = small_to_float(b, ir_immediate(b, IR_AND, input[0], 0xffff));
    return ir_fma(b, high, ir_floats(b, 65536.0f), low);
}

static ir_val round_to_int(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val shifted = ir_binary(b, IR_ADD, input[0], ir_floats(b, rounder));
    return ir_immediate(b, IR_SUB, ir_as(b, IR_I32, shifted), ROUNDER_BITS);
}

static ir_val larger(ir_builder *b, ir_val x, ir_val y)
{
    const ir_val excess = ir_binary(b, IR_SUB, x, y);
    return ir_binary(b, IR_SUB, x, where_negative(b, excess, excess));
}

static ir_val maximum(ir_builder *b, ir_address at, const ir_val *input)
{
    return larger(b, input[0], input[1]);
}

static ir_val max_lanes(ir_builder *b, ir_address at, const ir_val *input)
{
    ir_val most = ir_lane(b, input[0], 0);
    for (int i = 1; i < lanes_of(b); i++)
        most = larger(b, most, ir_lane(b, input[0], i));
    return repeat_lane(b, most);
}

static ir_val sum_lanes(ir_builder *b, ir_address at, const ir_val *input)
{
    ir_val sum = {0};
    for (int i = 0; i < lanes_of(b); i++)
        sum = ir_combine(b, IR_ADD, sum, ir_lane(b, input[0], i));
    return repeat_lane(b, sum);
}

/* The low or high half of each `wide` lane, extended as that kind extends. */
static ir_val half_of(ir_builder *b, ir_kind wide, ir_val x, int high)
{
    const int bits = 4 * ir_size(ir_scalar(wide));
    const ir_val on_top = ir_immediate(b, IR_SHL, ir_as(b, wide, x), high ? 0 : bits);
    return ir_immediate(b, IR_SHR, on_top, bits);
}

static ir_val dot2(ir_builder *b, ir_kind left, ir_kind result, const ir_val *input)
{
    ir_val sum = {0};
    for (int high = 0; high < 2; high++) {
        const ir_val x = ir_as(b, result, half_of(b, left, input[0], high));
        const ir_val y = half_of(b, result, input[1], high);
        sum = ir_combine(b, IR_ADD, sum, ir_binary(b, IR_MUL, x, y));
    }
    return sum;
}

static ir_val dot2_u8(ir_builder *b, ir_address at, const ir_val *input)
{
    return dot2(b, IR_U16, IR_I16, input);
}

static ir_val dot2_i16(ir_builder *b, ir_address at, const ir_val *input)
{
    return dot2(b, IR_I32, IR_I32, input);
}

static ir_val sign_i8(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val negative = ir_immediate(b, IR_SHR, input[1], 7);
    const ir_val opposite = ir_binary(b, IR_SUB, ir_splat(b, IR_I8, 0), input[1]);
    const ir_val nonzero = ir_immediate(b, IR_SHR, ir_binary(b, IR_OR, opposite, input[1]), 7);
    const ir_val flipped = ir_binary(b, IR_SUB, ir_binary(b, IR_XOR, input[0], negative), negative);
    return ir_binary(b, IR_AND, flipped, nonzero);
}

static ir_val lookup(ir_builder *b, ir_address at, const ir_val *input)
{
    const int bytes = b->target->vector_bytes;
    const ir_val table = ir_stack(b, bytes), indexes = ir_immediate(b, IR_AND, input[1], 15);
    ir_val lanes[IR_MAX_LANES];
    ir_store(b, ir_at(table, 0), input[0]);
    for (int i = 0; i < bytes; i++) {
        const ir_val entry =
            ir_binary(b, IR_ADD, table, ir_convert(b, IR_I64, ir_lane(b, indexes, i)));
        lanes[i] = ir_load(b, ir_scalar(IR_I8), ir_at(entry, i & ~15));
    }
    const ir_val kept = ir_immediate(b, IR_XOR, ir_immediate(b, IR_SHR, input[1], 7), -1);
    return ir_binary(b, IR_AND, ir_from_lanes(b, lanes, bytes), kept);
}

const primitive_info primitives[PRIM_COUNT] = {
    [PRIM_BROADCAST] = {"broadcast", MEMORY_READ, 0, IR_I32, 0, {0}, broadcast},
    [PRIM_LOAD_U8] = {"load_u8", MEMORY_READ, 1, IR_U32, 0, {0}, load_u8},
    [PRIM_LOAD_U16] = {"load_u16", MEMORY_READ, 2, IR_U32, 0, {0}, load_u16},
    [PRIM_LOAD_F16] = {"load_f16", MEMORY_READ, 2, IR_F32, 0, {0}, load_f16},
    [PRIM_STORE_I8] = {"store_i8", MEMORY_WRITE, 1, IR_I32, 1, {IR_I32}, store_i8},
    [PRIM_STORE_I16] = {"store_i16", MEMORY_WRITE, 2, IR_I32, 1, {IR_I32}, store_i16},
    [PRIM_PREFETCH] = {"prefetch", MEMORY_HINT, 0, IR_I32, 0, {0}, prefetch},
    [PRIM_FMA] = {"fma", MEMORY_NONE, 0, IR_F32, 3, {IR_F32, IR_F32, IR_F32}, multiply_add},
    [PRIM_TO_FLOAT] = {"to_float", MEMORY_NONE, 0, IR_F32, 1, {IR_I32}, to_float},
    [PRIM_ROUND] = {"round", MEMORY_NONE, 0, IR_I32, 1, {IR_F32}, round_to_int},
    [PRIM_MAX] = {"max", MEMORY_NONE, 0, IR_I32, 2, {IR_I32, IR_I32}, maximum},
    [PRIM_MAX_LANES] = {"max_lanes", MEMORY_NONE, 0, IR_I32, 1, {IR_I32}, max_lanes},
    [PRIM_SUM_LANES] = {"sum_lanes", MEMORY_NONE, 0, IR_I32, 1, {IR_I32}, sum_lanes},
    [PRIM_DOT2_U8] = {"dot2_u8", MEMORY_NONE, 0, IR_I16, 2, {IR_U8, IR_I8}, dot2_u8},
    [PRIM_DOT2_I16] = {"dot2_i16", MEMORY_NONE, 0, IR_I32, 2, {IR_I16, IR_I16}, dot2_i16},
    [PRIM_SIGN_I8] = {"sign_i8", MEMORY_NONE, 0, IR_I8, 2, {IR_I8, IR_I8}, sign_i8},
    [PRIM_LOOKUP] = {"lookup", MEMORY_NONE, 0, IR_I8, 2, {IR_I8, IR_I8}, lookup},
};

ir_val ir_primitive(ir_builder *b, primitive which, ir_address at, const ir_val *input)
{
    const primitive_info *info = &primitives[which];
    ir_node node = {.op = IR_PRIMITIVE,
                    .type = ir_vector(b, info->result),
                    .arg = {at.base},
                    .imm = at.offset,
                    .primitive = which};
    if ((info->memory != MEMORY_NONE) != (ir_type_of(b, at.base).kind == IR_PTR))
        ir_fail(b, "a primitive's address does not suit it");
    for (int i = 0; i < info->inputs; i++) {
        if (ir_size(ir_type_of(b, input[i])) != b->target->vector_bytes)
            ir_fail(b, "a primitive takes whole vectors");
        node.arg[1 + i] = ir_as(b, info->input[i], input[i]);
    }
    if (b->target->spellings[which].text)
        return ir_emit(b, node);
    const ir_val result = info->portable(b, at, &node.arg[1]);
    return result.id ? ir_as(b, info->result, result) : result;
}

ir_val ir_apply1(ir_builder *b, primitive which, ir_val x)
{
    return ir_primitive(b, which, (ir_address){0}, (ir_val[3]){x});
}

ir_val ir_apply2(ir_builder *b, primitive which, ir_val x, ir_val y)
{
    return ir_primitive(b, which, (ir_address){0}, (ir_val[3]){x, y});
}

ir_val ir_fma(ir_builder *b, ir_val x, ir_val y, ir_val addend)
{
    return ir_primitive(b, PRIM_FMA, (ir_address){0}, (ir_val[3]){x, y, addend});
}

ir_val ir_read(ir_builder *b, primitive which, ir_address from)
{
    return ir_primitive(b, which, from, (ir_val[3]){0});
}

void ir_write(ir_builder *b, primitive which, ir_address to, ir_val value)
{
    ir_primitive(b, which, to, (ir_val[3]){value});
}
