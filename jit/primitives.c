/* The portable definition of each primitive, in the IR's own operators. */
#include "jit/primitives.h"

#include "jit/math.h"

/* Adding 1.5 * 2^23 to a small float leaves its nearest integer in the low bits. */
static const float rounder = 12582912.0f;
enum { ROUNDER_BITS = 0x4b400000 };

static int lanes_of(const ir_builder *b)
{
    return ir_vector(b, IR_I32).lanes;
}

static ir_val broadcast(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_broadcast(b, ir_load(b, ir_scalar(IR_I32), at));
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

static ir_val load_i8(ir_builder *b, ir_address at, const ir_val *input)
{
    return load_widened(b, IR_I8, at);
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

static ir_val gather(ir_builder *b, ir_address at, const ir_val *input)
{
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < lanes_of(b); i++) {
        const ir_val index = ir_convert(b, IR_I64, ir_lane(b, input[0], i));
        const ir_val entry = ir_element(b, at.base, index, ir_index(b, 4));
        lanes[i] = ir_load(b, ir_scalar(IR_U32), ir_at(entry, at.offset));
    }
    return ir_from_lanes(b, lanes, lanes_of(b));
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

/* A result below 2^-14 is rounded by adding 0.5, whose last place is a float16's smallest step. */
static ir_val store_f16(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val bits = ir_as(b, IR_I32, input[0]), size = ir_immediate(b, IR_AND, bits, INT32_MAX);
    const ir_val odd = ir_immediate(b, IR_AND, ir_immediate(b, IR_SHR, size, 13), 1);
    const ir_val rebiased = ir_immediate(b, IR_ADD, size, 0xfff - (112 << 23));
    ir_val half = ir_immediate(b, IR_SHR, ir_binary(b, IR_ADD, rebiased, odd), 13);
    const ir_val lifted = ir_binary(b, IR_ADD, ir_as(b, IR_F32, size), ir_floats(b, 0.5f));
    const ir_val tiny = ir_immediate(b, IR_SUB, ir_as(b, IR_I32, lifted), 126 << 23);
    half = ir_select_negative(b, ir_immediate(b, IR_SUB, size, 113 << 23), tiny, half);
    half = ir_select_negative(b, ir_immediate(b, IR_SUB, size, 143 << 23), half,
                              ir_splat(b, IR_I32, 0x7c00));
    half = ir_select_negative(b, ir_immediate(b, IR_SUB, size, 0x7f800001), half,
                              ir_splat(b, IR_I32, 0x7e00));
    const ir_val sign = where_negative(b, bits, ir_splat(b, IR_I32, -0x8000));
    ir_write(b, PRIM_STORE_I16, at, ir_binary(b, IR_OR, half, sign));
    return (ir_val){0};
}

static ir_val store_bf16(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val bits = ir_as(b, IR_I32, input[0]);
    const ir_val odd = ir_immediate(b, IR_AND, ir_immediate(b, IR_SHR, bits, 16), 1);
    const ir_val rounded = ir_binary(b, IR_ADD, ir_immediate(b, IR_ADD, bits, 0x7fff), odd);
    const ir_val is_nan = ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0x7f800000),
                                    ir_immediate(b, IR_AND, bits, INT32_MAX));
    const ir_val kept = ir_select_negative(b, is_nan, ir_splat(b, IR_I32, 0x7fc00000), rounded);
    ir_write(b, PRIM_STORE_I16, at, ir_immediate(b, IR_SHR, kept, 16));
    return (ir_val){0};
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

/* Newton's method on the reciprocal root, from a guess that halves the exponent. */
static ir_val square_root(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val x = input[0], halved = ir_immediate(b, IR_SHR, ir_as(b, IR_I32, x), 1);
    ir_val inverse =
        ir_as(b, IR_F32, ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0x5f376000), halved));
    for (int i = 0;; i++) {
        const ir_val root = ir_binary(b, IR_MUL, x, inverse);
        const ir_val excess =
            ir_fma(b, ir_binary(b, IR_MUL, root, inverse), ir_floats(b, -0.5f), ir_floats(b, 0.5f));
        if (i == 3)
            return ir_fma(b, root, excess, root);
        inverse = ir_fma(b, inverse, excess, inverse);
    }
}

/* Negative where x < y. */
static ir_val float_order(ir_builder *b, ir_val x, ir_val y)
{
    const ir_val left = ir_ordered(b, x);
    return ir_less(b, left, ir_ordered(b, y));
}

static ir_val float_maximum(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_select_negative(b, float_order(b, input[0], input[1]), input[1], input[0]);
}

static ir_val float_minimum(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_select_negative(b, float_order(b, input[0], input[1]), input[0], input[1]);
}

/* Combines with a primitive, or for PRIM_COUNT by adding. */
static ir_val across_lanes(ir_builder *b, primitive which, ir_val x)
{
    for (int distance = lanes_of(b) / 2; distance; distance /= 2) {
        const ir_val other = ir_mirror(b, x, distance);
        x = which == PRIM_COUNT ? ir_binary(b, IR_ADD, x, other) : ir_apply2(b, which, x, other);
    }
    return x;
}

static ir_val max_lanes(ir_builder *b, ir_address at, const ir_val *input)
{
    return across_lanes(b, PRIM_MAX, input[0]);
}

static ir_val float_max_lanes(ir_builder *b, ir_address at, const ir_val *input)
{
    return across_lanes(b, PRIM_FMAX, input[0]);
}

static ir_val sum_lanes(ir_builder *b, ir_address at, const ir_val *input)
{
    return across_lanes(b, PRIM_COUNT, input[0]);
}

static ir_val swap_pairs(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_mirror(b, input[0], 1);
}

/* Every other run of `run` lanes. */
static ir_val every_other(ir_builder *b, const ir_val *input, int first, int run)
{
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < lanes_of(b); i++) {
        const int from = i + (i / run + first) * run;
        lanes[i] = ir_lane(b, input[from / lanes_of(b)], from % lanes_of(b));
    }
    return ir_from_lanes(b, lanes, lanes_of(b));
}

static ir_val evens(ir_builder *b, ir_address at, const ir_val *input)
{
    return every_other(b, input, 0, 1);
}

static ir_val odds(ir_builder *b, ir_address at, const ir_val *input)
{
    return every_other(b, input, 1, 1);
}

static ir_val add_pairs(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val first = ir_apply2(b, PRIM_EVENS, input[0], input[1]);
    return ir_binary(b, IR_ADD, first, ir_apply2(b, PRIM_ODDS, input[0], input[1]));
}

static ir_val add_pieces(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val first = every_other(b, input, 0, 4);
    return ir_binary(b, IR_ADD, first, every_other(b, input, 1, 4));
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

static ir_val dot2_add(ir_builder *b, ir_address at, const ir_val *input)
{
    return ir_binary(b, IR_ADD, input[0], ir_apply2(b, PRIM_DOT2_I16, input[1], input[2]));
}

static ir_val dot2_bf16(ir_builder *b, ir_address at, const ir_val *input)
{
    ir_val sum = input[0];
    for (int high = 1; high >= 0; high--) {
        ir_val factors[2];
        for (int i = 0; i < 2; i++)
            factors[i] = high ? ir_immediate(b, IR_AND, input[1 + i], 0xffff0000)
                              : ir_immediate(b, IR_SHL, input[1 + i], 16);
        sum = ir_fma(b, factors[0], factors[1], sum);
    }
    return sum;
}

static ir_val fma_f16(ir_builder *b, const ir_val *input, int high)
{
    const int bytes = b->target->vector_bytes;
    ir_val factors[2];
    for (int i = 0; i < 2; i++) {
        const ir_address copy = ir_at(ir_stack(b, bytes), 0);
        ir_store(b, copy, input[1 + i]);
        factors[i] = ir_read(b, PRIM_LOAD_F16, ir_past(copy, high * bytes / 2));
    }
    return ir_fma(b, factors[0], factors[1], input[0]);
}

static ir_val fma_f16_low(ir_builder *b, ir_address at, const ir_val *input)
{
    return fma_f16(b, input, 0);
}

static ir_val fma_f16_high(ir_builder *b, ir_address at, const ir_val *input)
{
    return fma_f16(b, input, 1);
}

/* The even bytes, then the odd ones, as 16-bit lanes. */
static ir_val dot4_of(ir_builder *b, ir_kind left, const ir_val *input)
{
    ir_val sum = input[0];
    for (int high = 0; high < 2; high++) {
        const ir_val x = half_of(b, left, input[1], high), y = half_of(b, IR_I16, input[2], high);
        sum = ir_accumulate(b, PRIM_DOT2_ADD, sum, x, y);
    }
    return sum;
}

static ir_val dot4(ir_builder *b, ir_address at, const ir_val *input)
{
    return dot4_of(b, IR_U16, input);
}

static ir_val dot4_i8(ir_builder *b, ir_address at, const ir_val *input)
{
    return dot4_of(b, IR_I16, input);
}

/* In each 16 bytes, lane i takes the lane that base-4 digit i of `order` names. */
static ir_val shuffled(ir_builder *b, ir_val x, int order)
{
    const ir_val words = ir_as(b, IR_I32, x);
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < lanes_of(b); i++)
        lanes[i] = ir_lane(b, words, (i & ~3) + (order >> 2 * (i & 3) & 3));
    return ir_from_lanes(b, lanes, lanes_of(b));
}

static ir_val dot8_2x2(ir_builder *b, ir_address at, const ir_val *input)
{
    ir_val sum = input[0];
    for (int half = 0; half < 2; half++) {
        const ir_val x = shuffled(b, input[1], 0xa0 + half * 0x55);
        sum = ir_accumulate(b, PRIM_DOT4_I8, sum, x, shuffled(b, input[2], 0x88 + half * 0x55));
    }
    return sum;
}

/* Lanes of `indexes`' kind, picked from one or two vectors. */
static ir_val pick_lanes(ir_builder *b, ir_val indexes, const ir_val *sources, int count)
{
    const ir_type type = ir_type_of(b, indexes), scalar = ir_scalar(type.kind);
    const ir_val table = ir_stack(b, (int64_t)count * ir_size(type));
    for (int i = 0; i < count; i++)
        ir_store(b, ir_at(table, (int64_t)i * ir_size(type)), sources[i]);
    indexes = ir_immediate(b, IR_AND, indexes, count * type.lanes - 1);
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < type.lanes; i++) {
        const ir_val index = ir_convert(b, IR_I64, ir_lane(b, indexes, i));
        lanes[i] =
            ir_load(b, scalar, ir_at(ir_element(b, table, index, ir_index(b, ir_size(scalar))), 0));
    }
    return ir_from_lanes(b, lanes, type.lanes);
}

static ir_val permute(ir_builder *b, ir_address at, const ir_val *input)
{
    return pick_lanes(b, input[1], input, 1);
}

static ir_val lookup_two(ir_builder *b, ir_address at, const ir_val *input)
{
    return pick_lanes(b, input[1], (ir_val[]){input[0], input[2]}, 2);
}

static ir_val merge(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val change = ir_binary(b, IR_XOR, input[0], input[1]);
    return ir_binary(b, IR_XOR, input[0], ir_binary(b, IR_AND, change, input[2]));
}

static ir_val sign_i8(ir_builder *b, ir_address at, const ir_val *input)
{
    const ir_val negative = ir_immediate(b, IR_SHR, input[1], 7);
    return ir_binary(b, IR_SUB, ir_binary(b, IR_XOR, input[0], negative), negative);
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
    [PRIM_LOAD_I8] = {"load_i8", MEMORY_READ, 1, IR_I32, 0, {0}, load_i8},
    [PRIM_LOAD_U16] = {"load_u16", MEMORY_READ, 2, IR_U32, 0, {0}, load_u16},
    [PRIM_LOAD_F16] = {"load_f16", MEMORY_READ, 2, IR_F32, 0, {0}, load_f16},
    [PRIM_GATHER] = {"gather", MEMORY_TABLE, 0, IR_U32, 1, {IR_I32}, gather},
    [PRIM_STORE_I8] = {"store_i8", MEMORY_WRITE, 1, IR_I32, 1, {IR_I32}, store_i8},
    [PRIM_STORE_I16] = {"store_i16", MEMORY_WRITE, 2, IR_I32, 1, {IR_I32}, store_i16},
    [PRIM_STORE_F16] = {"store_f16", MEMORY_WRITE, 2, IR_I32, 1, {IR_F32}, store_f16},
    [PRIM_STORE_BF16] = {"store_bf16", MEMORY_WRITE, 2, IR_I32, 1, {IR_F32}, store_bf16},
    [PRIM_PREFETCH] = {"prefetch", MEMORY_HINT, 0, IR_I32, 0, {0}, prefetch},
    [PRIM_PREFETCH_FAR] = {"prefetch_far", MEMORY_HINT, 0, IR_I32, 0, {0}, prefetch},
    [PRIM_FMA] = {"fma", MEMORY_NONE, 0, IR_F32, 3, {IR_F32, IR_F32, IR_F32}, multiply_add},
    [PRIM_TO_FLOAT] = {"to_float", MEMORY_NONE, 0, IR_F32, 1, {IR_I32}, to_float},
    [PRIM_ROUND] = {"round", MEMORY_NONE, 0, IR_I32, 1, {IR_F32}, round_to_int},
    [PRIM_SQRT] = {"sqrt", MEMORY_NONE, 0, IR_F32, 1, {IR_F32}, square_root},
    [PRIM_MAX] = {"max", MEMORY_NONE, 0, IR_I32, 2, {IR_I32, IR_I32}, maximum},
    [PRIM_FMAX] = {"fmax", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, float_maximum},
    [PRIM_FMIN] = {"fmin", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, float_minimum},
    [PRIM_MAX_LANES] = {"max_lanes", MEMORY_NONE, 0, IR_I32, 1, {IR_I32}, max_lanes},
    [PRIM_SUM_LANES] = {"sum_lanes", MEMORY_NONE, 0, IR_I32, 1, {IR_I32}, sum_lanes},
    [PRIM_FMAX_LANES] = {"fmax_lanes", MEMORY_NONE, 0, IR_F32, 1, {IR_F32}, float_max_lanes},
    [PRIM_FSUM_LANES] = {"fsum_lanes", MEMORY_NONE, 0, IR_F32, 1, {IR_F32}, sum_lanes},
    [PRIM_SWAP_PAIRS] = {"swap_pairs", MEMORY_NONE, 0, IR_F32, 1, {IR_F32}, swap_pairs},
    [PRIM_EVENS] = {"evens", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, evens},
    [PRIM_ODDS] = {"odds", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, odds},
    [PRIM_ADD_PAIRS] = {"add_pairs", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, add_pairs},
    [PRIM_ADD_PIECES] = {"add_pieces", MEMORY_NONE, 0, IR_F32, 2, {IR_F32, IR_F32}, add_pieces},
    [PRIM_PERMUTE] = {"permute", MEMORY_NONE, 0, IR_U32, 2, {IR_U32, IR_U32}, permute},
    [PRIM_DOT2_U8] = {"dot2_u8", MEMORY_NONE, 0, IR_I16, 2, {IR_U8, IR_I8}, dot2_u8},
    [PRIM_DOT2_I16] = {"dot2_i16", MEMORY_NONE, 0, IR_I32, 2, {IR_I16, IR_I16}, dot2_i16},
    [PRIM_DOT2_ADD] = {"dot2_add", MEMORY_NONE, 0, IR_I32, 3, {IR_I32, IR_I16, IR_I16}, dot2_add},
    [PRIM_DOT2_BF16] =
        {"dot2_bf16", MEMORY_NONE, 0, IR_F32, 3, {IR_F32, IR_U32, IR_U32}, dot2_bf16},
    [PRIM_FMA_F16_LOW] =
        {"fma_f16_low", MEMORY_NONE, 0, IR_F32, 3, {IR_F32, IR_U16, IR_U16}, fma_f16_low},
    [PRIM_FMA_F16_HIGH] =
        {"fma_f16_high", MEMORY_NONE, 0, IR_F32, 3, {IR_F32, IR_U16, IR_U16}, fma_f16_high},
    [PRIM_DOT4] = {"dot4", MEMORY_NONE, 0, IR_I32, 3, {IR_I32, IR_U8, IR_I8}, dot4},
    [PRIM_DOT4_I8] = {"dot4_i8", MEMORY_NONE, 0, IR_I32, 3, {IR_I32, IR_I8, IR_I8}, dot4_i8},
    [PRIM_DOT8_2X2] = {"dot8_2x2", MEMORY_NONE, 0, IR_I32, 3, {IR_I32, IR_I8, IR_I8}, dot8_2x2},
    [PRIM_MERGE] = {"merge", MEMORY_NONE, 0, IR_U32, 3, {IR_U32, IR_U32, IR_U32}, merge},
    [PRIM_SIGN_I8] = {"sign_i8", MEMORY_NONE, 0, IR_I8, 2, {IR_I8, IR_I8}, sign_i8},
    [PRIM_LOOKUP] = {"lookup", MEMORY_NONE, 0, IR_I8, 2, {IR_I8, IR_I8}, lookup},
    [PRIM_LOOKUP_I16] =
        {"lookup_i16", MEMORY_NONE, 0, IR_U16, 3, {IR_U16, IR_U16, IR_U16}, lookup_two},
    [PRIM_LOOKUP_I8] = {"lookup_i8", MEMORY_NONE, 0, IR_U8, 3, {IR_U8, IR_U8, IR_U8}, lookup_two},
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
    const spelling *spelled = target_spelling(b->target, which);
    if (spelled && spelled->lanes)
        node.arg[1 + info->inputs] = ir_lanes(b, spelled->lanes);
    if (spelled)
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

ir_val ir_accumulate(ir_builder *b, primitive which, ir_val sum, ir_val x, ir_val y)
{
    return ir_primitive(b, which, (ir_address){0}, (ir_val[3]){sum, x, y});
}

ir_val ir_gather(ir_builder *b, ir_val table, ir_val indexes)
{
    return ir_primitive(b, PRIM_GATHER, ir_at(table, 0), (ir_val[3]){indexes});
}

ir_val ir_read(ir_builder *b, primitive which, ir_address from)
{
    return ir_primitive(b, which, from, (ir_val[3]){0});
}

void ir_write(ir_builder *b, primitive which, ir_address to, ir_val value)
{
    ir_primitive(b, which, to, (ir_val[3]){value});
}
