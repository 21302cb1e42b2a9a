#include "jit/math.h"
#include "templates/graph/rows.h"

/* numerator / (1 + e^(x * factor)) */
static ir_val logistic(ir_builder *b, ir_val numerator, ir_val x, float factor)
{
    const ir_val power = ir_exp(b, ir_binary(b, IR_MUL, x, ir_floats(b, factor)));
    return ir_binary(b, IR_DIV, numerator, ir_binary(b, IR_ADD, power, ir_floats(b, 1)));
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
static ir_val gelu(ir_builder *b, ir_val x)
{
    static const float root_of_two_over_pi = 0.7978845608f;
    const ir_val bend =
        ir_fma(b, ir_binary(b, IR_MUL, x, x), ir_floats(b, 0.044715f), ir_floats(b, 1));
    return logistic(b, x, ir_binary(b, IR_MUL, x, bend), -2 * root_of_two_over_pi);
}

/* Near zero the quotient would cancel, so the series takes over. */
static ir_val hyperbolic_tangent(ir_builder *b, ir_val x)
{
    static const float series[] = {62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1};
    const ir_val square = ir_binary(b, IR_MUL, x, x);
    const ir_val sum = ir_polynomial(b, square, series, sizeof series / sizeof *series);
    const ir_val near = ir_binary(b, IR_MUL, sum, x);
    const ir_val far = ir_binary(b, IR_SUB, ir_floats(b, 1), logistic(b, ir_floats(b, 2), x, 2));
    return ir_select_negative(b, ir_binary(b, IR_SUB, square, ir_floats(b, 0.1f)), near, far);
}

ir_val step_apply(ir_builder *b, row_op op, ir_val x, ir_val y, const ir_val numbers[2])
{
    switch (op) {
    case STEP_ADD: return ir_binary(b, IR_ADD, x, y);
    case STEP_SUB: return ir_binary(b, IR_SUB, x, y);
    case STEP_MUL: return ir_binary(b, IR_MUL, x, y);
    case STEP_DIV: return ir_binary(b, IR_DIV, x, y);
    case STEP_SCALE: return ir_fma(b, x, numbers[0], numbers[1]);
    case STEP_CLAMP:
        return ir_apply2(b, PRIM_FMAX, numbers[0], ir_apply2(b, PRIM_FMIN, numbers[1], x));
    case STEP_RELU: return ir_apply2(b, PRIM_FMAX, ir_floats(b, 0), x);
    case STEP_SIGMOID: return logistic(b, ir_floats(b, 1), x, -1);
    case STEP_SILU: return logistic(b, x, x, -1);
    case STEP_GELU: return gelu(b, x);
    case STEP_TANH: return hyperbolic_tangent(b, x);
    case STEP_EXP: /* as a square, which reaches both ends of float32's range */
        x = ir_exp(b, ir_binary(b, IR_MUL, x, ir_floats(b, 0.5f)));
        return ir_binary(b, IR_MUL, x, x);
    case STEP_SQRT: return ir_apply1(b, PRIM_SQRT, x);
    default: ir_fail(b, "a step is not element-wise"); return x;
    }
}
