#include "templates/numbers.h"

#include <string.h>

#include "jit/math.h"

enum { MOST_ENTRIES = 256, MOST_PERMUTES = 4 };

/* Read as if it were normal, a subnormal is f, and its value is 2f - 2^-6. For others that is no
 * less than f. */
static ir_val e4m3_magnitude(ir_builder *b, ir_val bits)
{
    const ir_val moved = ir_immediate(b, IR_AND, shift_bits(b, bits, 20), 0x7f << 20);
    const ir_val normal = ir_as(b, IR_F32, ir_immediate(b, IR_ADD, moved, 120 << 23));
    return ir_apply2(b, PRIM_FMIN, ir_fma(b, normal, ir_floats(b, 2), ir_floats(b, -0x1p-6f)),
                     normal);
}

static ir_val e4m3(ir_builder *b, ir_val bits)
{
    const ir_val on_top = shift_bits(b, bits, 24);
    const ir_val carried = ir_binary(b, IR_XOR, ir_immediate(b, IR_ADD, on_top, 1 << 24), on_top);
    const ir_val nan = shift_bits(b, carried, -31);
    const ir_val sign_or_nan = ir_binary(b, IR_OR, ir_immediate(b, IR_AND, on_top, INT32_MIN), nan);
    return ir_binary(b, IR_OR, ir_as(b, IR_I32, e4m3_magnitude(b, bits)), sign_or_nan);
}

static ir_val real_bits(ir_builder *b, const format_field *field, ir_val bits)
{
    switch (field->kind) {
    case FIELD_E8M0: /* 2^-127 is subnormal */
        return ir_apply2(b, PRIM_MAX, shift_bits(b, bits, 23), ir_splat(b, IR_I32, 1 << 22));
    case FIELD_E4M3: return e4m3(b, bits);
    case FIELD_UE4M3: {
        const ir_val is_zero = ir_immediate(b, IR_SUB, ir_immediate(b, IR_XOR, bits, 0x7f), 1);
        return ir_select_negative(b, is_zero, ir_floats(b, 0), e4m3_magnitude(b, bits));
    }
    default: return shift_bits(b, bits, 32 - field->bits);
    }
}

/* The eighth bit becomes the parity of the seven. */
static ir_val eight_signs(ir_builder *b, ir_val seven)
{
    ir_val parity = seven;
    for (int distance = 4; distance; distance /= 2)
        parity = ir_binary(b, IR_XOR, shift_bits(b, parity, distance), parity);
    return ir_binary(b, IR_OR, ir_immediate(b, IR_AND, parity, 0x80), seven);
}

ir_val field_numbers(ir_builder *b, const format_field *field, ir_val bits)
{
    bits = ir_as(b, IR_I32, bits);
    if (field_is_real(field))
        return ir_as(b, IR_F32, real_bits(b, field, bits));
    if (field->kind == FIELD_SIGNS7)
        return eight_signs(b, bits);
    const int spare = field->kind == FIELD_UNSIGNED ? 0 : 32 - field->bits;
    const ir_val extended = shift_bits(b, shift_bits(b, bits, spare), -spare);
    return ir_immediate(b, IR_OR, extended, field->kind == FIELD_SIGN);
}

static ir_val permute_among(ir_builder *b, ir_address entries, int count, ir_val index)
{
    if (count <= ir_vector(b, IR_F32).lanes)
        return ir_apply2(b, PRIM_PERMUTE, ir_load(b, ir_vector(b, IR_F32), entries), index);
    const ir_val low = permute_among(b, entries, count / 2, index);
    const ir_val high = permute_among(b, ir_past(entries, 2 * (int64_t)count), count / 2, index);
    return ir_select_negative(b, shift_bits(b, index, 32 - __builtin_ctz((unsigned)count)), high,
                              low);
}

ir_val look_up_floats(ir_builder *b, const weight_format *format, const format_table *table,
                      int count, ir_val index)
{
    float entries[MOST_ENTRIES] = {0};
    for (int i = 0; i < count && i < table->count && i < MOST_ENTRIES; i++)
        entries[i] = (float)format->entries[table->first + i];
    const ir_val data = ir_data(b, entries, sizeof entries);
    const bool permutes = target_spelling(b->target, PRIM_PERMUTE) &&
                          count <= MOST_PERMUTES * ir_vector(b, IR_F32).lanes;
    return ir_as(b, IR_F32,
                 permutes ? permute_among(b, ir_at(data, 0), count, index)
                          : ir_gather(b, data, index));
}

/* masks[k] is -1 in the bytes whose index has bit k. Halves that are alike need no choice. */
static ir_val choose_among(ir_builder *b, const int *entries, int bits, const ir_val *masks)
{
    if (!bits)
        return ir_splat(b, IR_I8, (int8_t)*entries);
    const int half = 1 << (bits - 1);
    const ir_val low = choose_among(b, entries, bits - 1, masks);
    if (memcmp(entries, entries + half, (size_t)half * sizeof *entries) == 0)
        return low;
    const ir_val high = choose_among(b, entries + half, bits - 1, masks);
    return ir_accumulate(b, PRIM_MERGE, low, high, masks[bits - 1]);
}

ir_val look_up_bytes(ir_builder *b, const int entries[16], ir_val index)
{
    if (!target_spelling(b->target, PRIM_LOOKUP)) {
        ir_val masks[4];
        for (int bit = 0; bit < 4; bit++)
            masks[bit] = shift_bits(b, ir_as(b, IR_I8, shift_bits(b, index, 7 - bit)), -7);
        return ir_as(b, IR_U32, choose_among(b, entries, 4, masks));
    }
    ir_val bytes[IR_MAX_LANES];
    for (int i = 0; i < b->target->vector_bytes; i++)
        bytes[i] = ir_const(b, ir_scalar(IR_I8), (int8_t)entries[i % 16]);
    const ir_val table = ir_from_lanes(b, bytes, b->target->vector_bytes);
    return ir_as(b, IR_U32, ir_apply2(b, PRIM_LOOKUP, table, index));
}
