/* Keeping weights and activations inside the range of float16. */
#include "templates/gpu/decode.h"

enum { TOP_EXPONENT = 14, FRACTION_BITS = 23 };

ir_val larger(ir_builder *b, ir_val x, ir_val y)
{
    return x.id ? ir_choose(b, x, y, y, x) : y;
}

ir_val largest_bits(ir_builder *b, const ir_val *values, int count)
{
    ir_val most = {0};
    for (int i = 0; i < count; i++)
        most = larger(b, most, ir_immediate(b, IR_AND, ir_as(b, IR_U32, values[i]), INT32_MAX));
    return most;
}

static ir_val magnitude(ir_builder *b, ir_val x)
{
    return ir_as(b, IR_F32, largest_bits(b, &x, 1));
}

/* |scale| * `most` + |offset| */
static ir_val group_bound(const chunk_decoder *d, int group, float most)
{
    ir_builder *b = d->b;
    const ir_val bound = ir_binary(b, IR_MUL, magnitude(b, d->scale[group]), gpu_float(b, most));
    return d->offset[group].id ? ir_binary(b, IR_ADD, bound, magnitude(b, d->offset[group]))
                               : bound;
}

/* A scale must fit even where all weights are 0: in float16 if the values are integral, and else in
 * a float. The scale of bare weights is their gain, which must fit in float16. */
ir_val chunk_bound(chunk_decoder *d)
{
    ir_builder *b = d->b;
    const format_traits *traits = &d->layout->traits;
    const int most = traits->integral ? (int)max_i64(max_i64(-traits->low, traits->high), 1) : 1;
    const float share = traits->integral ? 1 : traits->bare ? 0.5f : 0x1p-64f;
    ir_val bounds[MAX_GROUPS + CHUNK];
    int count = 0;
    for (; count < CHUNK / d->layout->group; count++)
        bounds[count] =
            ir_binary(b, IR_MUL, group_bound(d, count, (float)most), gpu_float(b, share));
    for (int i = 0; i < CHUNK && !traits->integral; i++)
        bounds[count++] = chunk_weight(d, i);
    return largest_bits(b, bounds, count);
}

ir_val half_exponent(ir_builder *b, ir_val top)
{
    const ir_val exponent = ir_immediate(b, IR_SHR, top, FRACTION_BITS);
    return ir_immediate(b, IR_SUB, larger(b, exponent, gpu_word(b, TOP_EXPONENT + 1)),
                        TOP_EXPONENT);
}

ir_val half_divisor(ir_builder *b, ir_val exponent)
{
    return ir_as(b, IR_F32, ir_immediate(b, IR_SHL, exponent, FRACTION_BITS));
}

ir_val inverse_power(ir_builder *b, ir_val power)
{
    const ir_val bits = ir_as(b, IR_U32, power);
    return ir_as(b, IR_F32, ir_binary(b, IR_SUB, gpu_word(b, 2 * 127 << FRACTION_BITS), bits));
}
