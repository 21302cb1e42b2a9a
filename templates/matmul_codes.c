/* Decoding codes to steps: four values in each lane, a byte each, in the plan's form. */
#include "jit/math.h"
#include "templates/matmul_parts.h"
#include "templates/numbers.h"
#include "templates/pack.h"

ir_val join_pieces(ir_builder *b, const matmul_plan *p, ir_val base, int start,
                   const placement *value, uint32_t repeat)
{
    ir_val joined = {0};
    for (const piece *part = value->pieces; part < value->pieces + value->count; part++) {
        const int offset = start + part->offset, word_bytes = p->layout->word_bytes[offset];
        const uint32_t mask = ((1u << part->bits) - 1) * repeat << part->from;
        ir_val bits = load_word(b, ir_at(base, (int64_t)offset * p->lanes), word_bytes);
        if (b->target->byte_shifts && repeat > 1 && !part->from && part->shift + part->bits == 8) {
            bits = ir_as(b, IR_U32, shift_bits(b, ir_as(b, IR_U8, bits), -part->shift));
        } else {
            bits = shift_bits(b, bits, part->from - part->shift);
            if (mask != UINT32_MAX >> (32 - 8 * word_bytes) >> part->shift)
                bits = ir_immediate(b, IR_AND, bits, mask);
        }
        joined = ir_combine(b, IR_OR, joined, bits);
    }
    return joined;
}

ir_val header_word(const weight_slice *s, ir_val block, int offset)
{
    return load_word(s->b, ir_at(block, (int64_t)offset * s->plan->lanes), 4);
}

/* In 16-bit lanes, the even bytes and the odd ones. */
static ir_val digit_step(const weight_slice *s, const weight_cursor *at, int panel, int step)
{
    ir_builder *b = s->b;
    const packed_layout *layout = s->plan->layout;
    const weight_format *format = layout->traits.format;
    const int element = at->chunk * CHUNK + step * STEP;
    int power = 1;
    for (int i = format->digits[layout->traits.code->first + element % format->elements].place;
         i--;)
        power *= 3;
    const ir_val word = header_word(s, at->packed[panel], layout->digits_at[element / STEP]);
    ir_val tripled[2];
    for (int odd = 0; odd < 2;
         odd++) { /* each product reads one byte, which reduces it modulo 256 */
        const ir_val turned =
            ir_apply2(b, PRIM_DOT2_U8, word, ir_splat(b, IR_I16, (int64_t)power << 8 * odd));
        tripled[odd] = ir_as(b, IR_U16, ir_apply2(b, PRIM_DOT2_U8, turned, ir_splat(b, IR_I16, 3)));
    }
    const ir_val even = shift_bits(b, tripled[0], -8);
    return ir_as(b, IR_U32, ir_binary(b, IR_OR, ir_immediate(b, IR_AND, tripled[1], 0x300), even));
}

ir_val decode_step(const weight_slice *s, const weight_cursor *at, int panel, int step)
{
    const packed_layout *layout = s->plan->layout;
    const format_traits *t = &layout->traits;
    if (t->kind == VALUE_GRID)
        return grid_step(s, at, panel, step);
    const ir_val codes = t->code->ternary
                             ? digit_step(s, at, panel, step)
                             : join_pieces(s->b, s->plan, at->packed[panel], layout->header_bytes,
                                           &layout->steps[step], EACH_BYTE);
    if (!t->integral)
        return codes;
    if (t->kind == VALUE_LINEAR) {
        const int flip = (t->code->kind == FIELD_SIGNED ? 1 << (t->code->bits - 1) : 0) ^
                         (s->plan->codes.bias - t->low);
        return ir_immediate(s->b, IR_XOR, codes, (int64_t)flip * EACH_BYTE);
    }
    int forms[16] = {0};
    for (int i = 0; i < 16; i++)
        forms[i] = (int)t->format->entries[t->table->first + i % (1 << t->code->bits)] -
                   s->plan->codes.bias;
    return look_up_bytes(s->b, forms, codes);
}

ir_val step_value(const weight_slice *s, ir_val step, int element)
{
    ir_builder *b = s->b;
    const format_traits *t = &s->plan->layout->traits;
    const ir_val byte = ir_immediate(b, IR_AND, shift_bits(b, step, -8 * element), 0xff);
    if (t->integral)
        return ir_apply1(b, PRIM_TO_FLOAT, ir_immediate(b, IR_ADD, byte, s->plan->codes.bias));
    return t->table ? look_up_floats(b, t->format, t->table, 1 << t->code->bits, byte)
                    : field_numbers(b, t->code, byte);
}
