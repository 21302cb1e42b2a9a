#include "templates/attention/scores.h"

#include "jit/math.h"

static const float log2_e = 0x1.715476p0f;

ir_val magnitude(ir_builder *b, ir_val x)
{
    return ir_as(b, IR_F32, ir_immediate(b, IR_AND, ir_as(b, IR_I32, x), INT32_MAX));
}

ir_val masked_score(ir_builder *b, ir_val score, ir_val bias)
{
    const ir_val below_any_half = ir_binary(b, IR_ADD, bias, ir_floats(b, 1e5f));
    const ir_val biased = ir_fma(b, bias, ir_floats(b, log2_e), score);
    return ir_select_negative(b, below_any_half, ir_floats(b, HIDDEN_SCORE), biased);
}

/* The series are minimax fits from -0.5 to 0.5, with relative errors of 9e-8 and 3e-6. */
ir_val power_of_two(ir_builder *b, ir_val x, bool coarse)
{
    static const float series[2][6] = {
        {0.00132647973f, 0.00967153826f, 0.0555073382f, 0.240222417f, 0.693146977f, 1},
        {0.00958296607f, 0.055906706f, 0.240240984f, 0.693124162f, 1}};
    const float rounder = 0x1.8p23f;
    const ir_val rounded = ir_binary(b, IR_ADD, x, ir_floats(b, rounder + 127));
    const ir_val whole = ir_binary(b, IR_SUB, rounded, ir_floats(b, rounder + 127));
    const ir_val fraction = ir_binary(b, IR_SUB, x, whole);
    const ir_val sum = ir_polynomial(b, fraction, series[coarse], 6 - coarse);
    const ir_val exponent =
        ir_as(b, IR_U32, ir_apply2(b, PRIM_FMAX, rounded, ir_floats(b, rounder)));
    return ir_binary(b, IR_MUL, sum, ir_as(b, IR_F32, ir_immediate(b, IR_SHL, exponent, 23)));
}

ir_val rescaling(ir_builder *b, ir_val own, ir_val larger)
{
    return power_of_two(b, ir_binary(b, IR_SUB, own, larger), false);
}

/* tanh |y| = (1 - e) / (1 + e), where e = exp(-2 |y|). */
ir_val capped_score(ir_builder *b, ir_val score, ir_val soft_cap)
{
    const ir_val cap = times(b, magnitude(b, soft_cap), log2_e);
    const ir_val rate = ir_binary(b, IR_DIV, ir_floats(b, -2 * log2_e), cap);
    const ir_val e = power_of_two(b, ir_binary(b, IR_MUL, magnitude(b, score), rate), false);
    const ir_val above = ir_binary(b, IR_SUB, ir_floats(b, 1), e);
    const ir_val ratio = ir_binary(b, IR_DIV, above, ir_binary(b, IR_ADD, e, ir_floats(b, 1)));
    const ir_val sign = ir_immediate(b, IR_AND, ir_as(b, IR_U32, score), 0x80000000);
    const ir_val size = ir_as(b, IR_U32, ir_binary(b, IR_MUL, ratio, cap));
    return ir_as(b, IR_F32, ir_binary(b, IR_XOR, size, sign));
}
