/* Decoding codes to steps: four values in each lane, a byte each, in the plan's form. */
#include "jit/math.h"
#include "templates/matmul_parts.h"
#include "templates/numbers.h"
#include "templates/pack.h"

enum { EACH_BYTE = 0x01010101, EACH_HALF = 0x00010001, SIGN_LEVEL = MAX_LEVELS / 2 };
enum { MOST_PERMUTED_POINTS = 1024, MOST_POINTS = FORMAT_MAX_ENTRIES / STEP };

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

/* A point as the levels of its elements. Element j of a step has the nibble that `spread_point`
 * moves to byte j, and the two steps of a point of 8 share it. */
static uint16_t encode_point(const packed_layout *layout, int point)
{
    const format_traits *t = &layout->traits;
    const double *entries = &t->format->entries[t->table->first + point * t->point_size];
    int bits = 0;
    for (int i = 0; i < t->point_size; i++) {
        int level = 0;
        while (layout->levels[level] != (int)entries[i])
            level++;
        bits |= level << (i % 2 * 8 + i % STEP / 2 * 4 + i / STEP * 2);
    }
    return (uint16_t)bits;
}

static ir_val spread_point(ir_builder *b, ir_val bits)
{
    return ir_binary(b, IR_OR, shift_bits(b, bits, 12), bits);
}

static ir_val half_lane(ir_builder *b, ir_val x, int high)
{
    x = ir_as(b, IR_U32, x);
    return high ? shift_bits(b, x, -16) : ir_immediate(b, IR_AND, x, 0xffff);
}

/* Looks up `count` vectors of 16-bit indexes among `entries`, which share the loads of the table.
 */
static void permute_points(ir_builder *b, ir_address table, int entries, const ir_val *indexes,
                           int count, ir_val *found)
{
    const ir_type type = ir_vector(b, IR_U16);
    if (entries <= 2 * type.lanes) {
        const ir_val low = ir_load(b, type, table);
        const ir_val high = ir_load(b, type, ir_past(table, ir_size(type)));
        for (int i = 0; i < count; i++)
            found[i] = ir_accumulate(b, PRIM_LOOKUP_I16, low, indexes[i], high);
        return;
    }
    ir_val upper[STEPS / 2] = {0};
    permute_points(b, table, entries / 2, indexes, count, found);
    permute_points(b, ir_past(table, entries), entries / 2, indexes, count, upper);
    for (int i = 0; i < count; i++) {
        const ir_val on_top =
            shift_bits(b, ir_as(b, IR_I16, indexes[i]), 16 - __builtin_ctz((unsigned)entries));
        const ir_val mask = ir_as(b, IR_U16, shift_bits(b, on_top, -15));
        const ir_val change = ir_binary(b, IR_AND, ir_binary(b, IR_XOR, found[i], upper[i]), mask);
        found[i] = ir_binary(b, IR_XOR, found[i], change);
    }
}

static void look_up_points(const weight_slice *s, const ir_val *twos, int count, ir_val *points)
{
    ir_builder *b = s->b;
    const packed_layout *layout = s->plan->layout;
    const int entries = 1 << layout->traits.code->bits;
    if (target_spelling(b->target, PRIM_LOOKUP_I16) && entries <= MOST_PERMUTED_POINTS) {
        uint16_t table[MOST_PERMUTED_POINTS] = {0};
        ir_val found[STEPS / 2] = {0};
        for (int i = 0; i < entries; i++)
            table[i] = encode_point(layout, i);
        permute_points(b, ir_at(ir_data(b, table, sizeof table), 0), entries, twos, count, found);
        for (int i = 0; i < 2 * count; i++)
            points[i] = spread_point(b, half_lane(b, found[i / 2], i % 2));
        return;
    }
    uint32_t table[MOST_POINTS];
    for (int i = 0; i < entries; i++) {
        const uint32_t bits = encode_point(layout, i);
        table[i] = bits << 12 | bits;
    }
    const ir_val data = ir_data(b, table, (size_t)entries * sizeof *table);
    for (int i = 0; i < 2 * count; i++)
        points[i] = ir_gather(b, data, half_lane(b, twos[i / 2], i % 2));
}

/* The parity of a point's seven signs and a spare bit, xored into that bit, is the eighth sign. */
static ir_val complete_signs(ir_builder *b, ir_val signs)
{
    ir_val parity = signs;
    for (int distance = 16; distance >= SPARE_SIGN_BITS; distance /= 2)
        parity = ir_binary(b, IR_XOR, shift_bits(b, parity, distance), parity);
    const ir_val eighths = ir_immediate(b, IR_AND, parity, UINT32_MAX << (32 - SPARE_SIGN_BITS));
    return ir_binary(b, IR_XOR, signs, eighths);
}

static ir_val header_word(const weight_slice *s, ir_val block, int offset)
{
    return load_word(s->b, ir_at(block, (int64_t)offset * s->plan->lanes), 4);
}

void enter_chunk(const weight_slice *s, weight_cursor *at, int chunk)
{
    const packed_layout *layout = s->plan->layout;
    const format_traits *t = &layout->traits;
    at->chunk = chunk;
    for (int r = 0; r < s->panels && t->kind == VALUE_GRID; r++) {
        ir_val twos[STEPS / 2] = {0};
        const int count = CHUNK / t->point_size / 2;
        for (int i = 0; i < count; i++) {
            const placement *place = layout_value(layout, (int)(t->code - t->format->fields),
                                                  chunk * CHUNK + 2 * i * t->point_size);
            twos[i] = join_pieces(s->b, s->plan, at->packed[r], 0, place, EACH_HALF);
        }
        look_up_points(s, twos, count, at->points[r]);
        if (t->sign)
            at->signs[r] = header_word(s, at->packed[r], layout->signs_at + 4 * chunk);
        if (t->sign && t->sign->kind == FIELD_SIGNS7)
            at->signs[r] = complete_signs(s->b, at->signs[r]);
    }
}

/* The bits of the shift, above the level in each byte of an index. */
static ir_val shift_index(const weight_slice *s, ir_val block, int element)
{
    const packed_layout *layout = s->plan->layout;
    const placement *place =
        layout_value(layout, (int)(layout->shift - layout->traits.format->fields), element);
    const ir_val bits = join_pieces(s->b, s->plan, block, 0, place, 1);
    return ir_immediate(s->b, IR_MUL, bits, 4 * (int64_t)EACH_BYTE);
}

static ir_val grid_step(const weight_slice *s, const weight_cursor *at, int panel, int step)
{
    ir_builder *b = s->b;
    const packed_layout *layout = s->plan->layout;
    const format_traits *t = &layout->traits;
    const int steps = t->point_size / STEP;
    const int mask = steps == 2 ? 3 : t->sign ? SIGN_LEVEL - 1 : MAX_LEVELS - 1;
    ir_val index = shift_bits(b, at->points[panel][step / steps], -2 * (step % steps));
    index = ir_immediate(b, IR_AND, index, (int64_t)mask * EACH_BYTE);
    if (t->sign) {
        const ir_val signs = shift_bits(b, at->signs[panel], 3 - sign_bit(step * STEP));
        index = ir_binary(b, IR_OR, ir_immediate(b, IR_AND, signs, (int64_t)SIGN_LEVEL * EACH_BYTE),
                          index);
    }
    if (layout->shift)
        index = ir_binary(
            b, IR_OR, shift_index(s, at->packed[panel], at->chunk * CHUNK + step * STEP), index);
    int forms[MAX_LEVELS];
    for (int i = 0; i < MAX_LEVELS; i++) {
        forms[i] =
            (t->sign && i >= SIGN_LEVEL ? -1 : 1) * layout->levels[i & mask] - s->plan->codes.bias;
        if (layout->shift)
            forms[i] +=
                (int)field_number(layout->shift, (uint32_t)(i / 4 % (1 << layout->shift->bits)));
    }
    return look_up_bytes(b, forms, index);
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
