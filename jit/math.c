#include "jit/math.h"

ir_val ir_broadcast(ir_builder *b, ir_val scalar)
{
    const int count = ir_vector(b, ir_type_of(b, scalar).kind).lanes;
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < count; i++)
        lanes[i] = scalar;
    return ir_from_lanes(b, lanes, count);
}

ir_val ir_lanes(ir_builder *b, const int32_t *values)
{
    const int count = ir_vector(b, IR_I32).lanes;
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < count; i++)
        lanes[i] = ir_const(b, ir_scalar(IR_I32), values[i]);
    return ir_from_lanes(b, lanes, count);
}

ir_val ir_lane_numbers(ir_builder *b, int first)
{
    int32_t numbers[IR_MAX_LANES];
    for (int lane = 0; lane < IR_MAX_LANES; lane++)
        numbers[lane] = first + lane;
    return ir_lanes(b, numbers);
}

ir_val ir_mirror(ir_builder *b, ir_val x, int distance)
{
    const int count = ir_type_of(b, x).lanes;
    ir_val lanes[IR_MAX_LANES] = {0};
    for (int i = 0; i < count; i++)
        lanes[i] = ir_lane(b, x, i ^ distance);
    return ir_from_lanes(b, lanes, count);
}

ir_val ir_select_negative(ir_builder *b, ir_val test, ir_val yes, ir_val no)
{
    const ir_val mask = ir_immediate(b, IR_SHR, ir_as(b, IR_I32, test), 31);
    const ir_val otherwise = ir_as(b, IR_I32, no);
    const ir_val difference = ir_binary(b, IR_XOR, ir_as(b, IR_I32, yes), otherwise);
    const ir_val chosen = ir_binary(b, IR_XOR, ir_binary(b, IR_AND, difference, mask), otherwise);
    return ir_as(b, ir_type_of(b, yes).kind, chosen);
}

/* Floats order as their bits do, once those of the negative ones are inverted. */
ir_val ir_ordered(ir_builder *b, ir_val x)
{
    const ir_val bits = ir_as(b, IR_I32, x);
    return ir_binary(b, IR_XOR, bits, ir_immediate(b, IR_AND, shift_bits(b, bits, -31), INT32_MAX));
}

ir_val ir_less(ir_builder *b, ir_val x, ir_val y)
{
    const ir_val signs_differ = ir_binary(b, IR_XOR, x, y);
    return ir_accumulate(b, PRIM_MERGE, ir_binary(b, IR_SUB, x, y), x, signs_differ);
}

ir_val ir_polynomial(ir_builder *b, ir_val x, const float *coefficients, int count)
{
    ir_val sum = ir_floats(b, coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = ir_fma(b, sum, x, ir_floats(b, coefficients[i]));
    return sum;
}

/* e^x = 2^n * e^r with n the integer nearest x / ln 2. The ends of the clamp make n -127 and 128,
 * whose powers have the bits of zero and infinity. */
ir_val ir_exp(ir_builder *b, ir_val x)
{
    /* Fitted for the least relative error, 9e-8, where r is within half of ln 2. */
    static const float series[] = {0x1.0fa7dap-7f, 0x1.573adp-5f,  0x1.555a6ep-3f,
                                   0x1.fffdc4p-2f, 0x1.fffff6p-1f, 1};
    static const float biased_rounder = 0x1.8p23f + 127, ln2_high = 0x1.62e4p-1f,
                       ln2_low = 0x1.7f7d1cp-20f;
    x = ir_apply2(b, PRIM_FMIN, ir_apply2(b, PRIM_FMAX, x, ir_floats(b, -88)), ir_floats(b, 89));
    const ir_val rounded = ir_fma(b, x, ir_floats(b, 0x1.715476p0f), ir_floats(b, biased_rounder));
    const ir_val n = ir_binary(b, IR_SUB, rounded, ir_floats(b, biased_rounder));
    const ir_val r = ir_fma(b, n, ir_floats(b, -ln2_low), ir_fma(b, n, ir_floats(b, -ln2_high), x));
    const ir_val sum = ir_polynomial(b, r, series, sizeof series / sizeof *series);
    const ir_val power = ir_immediate(b, IR_SHL, ir_as(b, IR_U32, rounded), 23);
    return ir_binary(b, IR_MUL, sum, ir_as(b, IR_F32, power));
}

/* Phases past a quarter turn are mirrored into the range of the series. */
ir_val ir_sine(ir_builder *b, ir_val phase)
{
    static const float series[] = {1.0f / 6227020800.0f,
                                   -1.0f / 39916800,
                                   1.0f / 362880,
                                   -1.0f / 5040,
                                   1.0f / 120,
                                   -1.0f / 6,
                                   1};
    phase = ir_as(b, IR_U32, phase); /* signed sums may not wrap in a printed kernel */
    const ir_val mirrored = ir_binary(b, IR_SUB, ir_splat(b, IR_U32, 0x80000000), phase);
    const ir_val near =
        ir_select_negative(b, ir_immediate(b, IR_ADD, phase, 1 << 30), mirrored, phase);
    const ir_val x =
        ir_binary(b, IR_MUL, ir_apply1(b, PRIM_TO_FLOAT, near), ir_floats(b, 0x1.921fb6p-30f));
    const ir_val square = ir_binary(b, IR_MUL, x, x);
    return ir_binary(b, IR_MUL, ir_polynomial(b, square, series, sizeof series / sizeof *series),
                     x);
}
