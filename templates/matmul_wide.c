/* Sums of dot products that go straight to 32 bits.
 *
 * Two steps can be crossed, after Winograd (1968): (w + a') . (w' + a) holds w . a + w' . a' for
 * one multiply and two adds. What else it holds depends on the weights alone or on the activations
 * alone. So with f(w, a) for the sum over a group, and c for weights of value zero, the group's
 * product is
 *
 *     f(w, a) - f(c, a) - (f(w, 0) - f(c, 0))
 *
 * of which "prepare" computes the second term and unpacking the last. Both adds must fit a byte, so
 * activations give up as much of their range as the weights take. */
#include "jit/primitives.h"
#include "templates/matmul_parts.h"

static ir_val add_bytes(ir_builder *b, ir_val x, ir_val y)
{
    const ir_val left = ir_as(b, IR_U8, x);
    return ir_binary(b, IR_ADD, left, ir_as(b, IR_U8, y));
}

/* What makes a crossed step's sums with the activations unsigned for an even step, else signed. */
static int lift_of(const matmul_plan *p, int step)
{
    return step / 2 < p->crossed ? p->reach[0] - step % 2 * 128 : 0;
}

ir_val lift_step(ir_builder *b, const matmul_plan *p, int step, ir_val codes)
{
    return add_bytes(b, codes, ir_splat(b, IR_U8, (uint8_t)(lift_of(p, step) - p->codes.lowered)));
}

ir_val add_two_steps(ir_builder *b, const matmul_plan *p, int step, ir_val sum,
                     const ir_val *weights, const ir_val *values)
{
    if (step / 2 < p->crossed) {
        const ir_val left = add_bytes(b, weights[0], values[1]);
        return ir_accumulate(b, PRIM_DOT4, sum, left, add_bytes(b, weights[1], values[0]));
    }
    for (int i = 0; i < 2; i++)
        sum = ir_accumulate(b, p->codes.product, sum, weights[i], values[i]);
    return sum;
}

ir_val token_start(ir_builder *b, const matmul_plan *p, ir_val record, int group)
{
    ir_val sum = ir_splat(b, IR_I32, 0);
    for (int step = group * p->codes.run; step < (group + 1) * p->codes.run; step += 2) {
        if (step / 2 >= p->crossed && !p->codes.centre)
            break;
        ir_val zeros[2], values[2];
        for (int i = 0; i < 2; i++) {
            zeros[i] = ir_splat(b, IR_U8, (uint8_t)(p->codes.centre + lift_of(p, step + i)));
            values[i] = ir_read(b, PRIM_BROADCAST, ir_at(record, (int64_t)(step + i) * STEP));
        }
        sum = add_two_steps(b, p, step, sum, zeros, values);
    }
    return ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0), sum);
}

ir_val row_start(ir_builder *b, const matmul_plan *p, const ir_val steps[STEPS], int group)
{
    ir_val sum = ir_splat(b, IR_I32, 0);
    int of_zeros = 0;
    for (int step = group * p->codes.run;
         step < (group + 1) * p->codes.run && step / 2 < p->crossed; step += 2) {
        sum = ir_accumulate(b, PRIM_DOT4, sum, steps[step], steps[step + 1]);
        of_zeros +=
            STEP * (p->codes.centre + lift_of(p, step)) * (p->codes.centre + lift_of(p, step + 1));
    }
    return ir_binary(b, IR_SUB, ir_splat(b, IR_I32, of_zeros), sum);
}
