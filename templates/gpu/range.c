/* Keeping weights and activations inside the range of float16. */
#include "templates/gpu/decode.h"

enum { TOP_EXPONENT = 14, FRACTION_BITS = 23, ONE_HALF = 126 << FRACTION_BITS };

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

/* Integral values meet their scale in float16, so that must fit even where they are all 0. So
 * must the gain of bare weights. */
ir_val chunk_bound(chunk_decoder *d)
{
    ir_builder *b = d->b;
    const format_traits *traits = &d->layout->traits;
    const ir_val most = gpu_float(b, (float)max_i64(max_i64(-traits->low, traits->high), 1));
    const int count = traits->integral ? CHUNK / d->layout->group : CHUNK;
    ir_val bounds[CHUNK];
    for (int i = 0; i < count; i++) {
        bounds[i] = traits->integral ? ir_binary(b, IR_MUL, magnitude(b, d->scale[i]), most)
                                     : chunk_weight(d, i);
        if (traits->integral && d->offset[i].id)
            bounds[i] = ir_binary(b, IR_ADD, bounds[i], magnitude(b, d->offset[i]));
    }
    return larger(b, traits->bare ? gpu_word(b, ONE_HALF) : (ir_val){0},
                  largest_bits(b, bounds, count));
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
