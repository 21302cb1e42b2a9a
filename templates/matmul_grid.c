/* Decoding a grid: its points are looked up as a few bits for each element's level, and a byte
 * shuffle turns levels and signs into values. */
#include "jit/math.h"
#include "templates/matmul_parts.h"
#include "templates/numbers.h"
#include "templates/pack.h"

enum { EACH_HALF = 0x00010001, SPREAD = 0x1001, MOST_POINTS = FORMAT_MAX_ENTRIES / STEP };
enum { MOST_PAIRS = MAX_PANELS * STEPS / 2 };
/* For a table of more than this many pairs of vectors, gathering is quicker than permuting. */
enum { MOST_LEVELS = 4, MOST_PERMUTES = 1 << MOST_LEVELS };

/* A point as the levels of its elements. Element j of a step has the nibble that spreading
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

static ir_val half_lane(ir_builder *b, ir_val x, int high)
{
    x = ir_as(b, IR_U32, x);
    return high ? shift_bits(b, x, -16) : ir_immediate(b, IR_AND, x, 0xffff);
}

/* The same as `bits` << 12 | `bits`, in the low nibble of each byte, is SPREAD times this as an
 * int16. It makes up for the carry and the sign that reach the third byte. No nibble may be 15. */
static uint16_t multiplicand(int bits)
{
    const int top = bits >> 12, excess = (top + (bits & 15)) / 16 - top / 8;
    return (uint16_t)((bits & ~0xf0) | ((bits - 16 * excess) & 0xf0));
}

/* The bits of `ones` where `mask` is set, and else those of `zeros`. */
static ir_val merge_bits(ir_builder *b, ir_val mask, ir_val ones, ir_val zeros)
{
    return ir_accumulate(b, PRIM_MERGE, zeros, ones, mask);
}

/* Vectors of indexes into one table, of bytes or of 16-bit numbers, whose loads they share. */
typedef struct {
    primitive lookup;
    int count;
    ir_val indexes[MOST_PAIRS];
    ir_val upper[MOST_PAIRS][MOST_LEVELS]; /* a mask for each bit that a permute ignores */
} index_set;

/* A permute takes two vectors of the table, and `levels` more bits choose between the results. */
static void permute(ir_builder *b, const index_set *set, ir_address table, int levels,
                    ir_val *found)
{
    const ir_type type = ir_vector(b, IR_U8);
    if (!levels) {
        const ir_val low = ir_load(b, type, table);
        const ir_val high = ir_load(b, type, ir_past(table, type.lanes));
        for (int i = 0; i < set->count; i++)
            found[i] = ir_accumulate(b, set->lookup, low, set->indexes[i], high);
        return;
    }
    ir_val upper[MOST_PAIRS] = {0};
    permute(b, set, table, levels - 1, found);
    permute(b, set, ir_past(table, (int64_t)type.lanes << levels), levels - 1, upper);
    for (int i = 0; i < set->count; i++)
        found[i] = merge_bits(b, set->upper[i][levels - 1], upper[i], found[i]);
}

static void permute_halves(ir_builder *b, const uint16_t *table, int bits, ir_val *pairs, int count)
{
    const int own = __builtin_ctz((unsigned)b->target->vector_bytes),
              levels = (int)max_i64(bits - own, 0);
    index_set set = {PRIM_LOOKUP_I16, count};
    for (int i = 0; i < count; i++) {
        set.indexes[i] = ir_as(b, IR_I16, pairs[i]);
        for (int level = 0; level < levels; level++)
            set.upper[i][level] =
                shift_bits(b, shift_bits(b, set.indexes[i], 15 - own - level), -15);
    }
    permute(b, &set, ir_at(ir_data(b, table, (size_t)2 << (own + levels)), 0), levels, pairs);
}

/* The low bytes of two vectors' 16-bit lanes become the first, and their high bytes the second.
 * Doing it again undoes it. */
static void cross_bytes(ir_builder *b, ir_val *two)
{
    const ir_val low = ir_splat(b, IR_U32, 0x00ff00ff);
    const ir_val x = ir_as(b, IR_U32, two[0]), y = ir_as(b, IR_U32, two[1]);
    const ir_val down = shift_bits(b, x, -8);
    two[0] = merge_bits(b, low, x, shift_bits(b, y, 8));
    two[1] = merge_bits(b, low, down, y);
}

/* A permute of bytes takes twice the indexes and twice the entries, but gives half of each. */
static void permute_bytes(ir_builder *b, const uint16_t *table, int bits, ir_val *pairs, int count)
{
    index_set set = {PRIM_LOOKUP_I8, count / 2};
    const int levels = (int)max_i64(bits - 7, 0);
    for (int64_t i = 0; i < set.count; i++) {
        cross_bytes(b, &pairs[2 * i]);
        set.indexes[i] = pairs[2 * i];
        for (int level = 0; level < levels; level++) {
            int masks[16];
            for (int high = 0; high < 16; high++)
                masks[high] = level ? -(high >> (level - 1) & 1) : -1;
            set.upper[i][level] = look_up_bytes(b, masks, pairs[2 * i + (level > 0)]);
        }
    }
    for (int high = 0; high < 2; high++) {
        uint8_t plane[MOST_POINTS];
        ir_val found[MOST_PAIRS] = {0};
        for (int i = 0; i < 128 << levels; i++) /* the mask for bit 7 is inverted */
            plane[i] = (uint8_t)(table[levels ? i ^ 128 : i] >> 8 * high);
        permute(b, &set, ir_at(ir_data(b, plane, (size_t)128 << levels), 0), levels, found);
        for (int i = 0; i < set.count; i++)
            pairs[2 * i + high] = found[i];
    }
    for (int64_t i = 0; i < set.count; i++)
        cross_bytes(b, &pairs[2 * i]);
}

static void gather_points(const weight_slice *s, const ir_val *pairs, int count, ir_val *points)
{
    const int entries = 1 << s->plan->layout->traits.code->bits;
    uint32_t table[MOST_POINTS];
    for (int i = 0; i < entries; i++) {
        const uint32_t bits = encode_point(s->plan->layout, i);
        table[i] = bits << 12 | bits;
    }
    const ir_val data = ir_data(s->b, table, (size_t)entries * sizeof *table);
    for (int i = 0; i < 2 * count; i++)
        points[i] = ir_gather(s->b, data, half_lane(s->b, pairs[i / 2], i % 2));
}

/* `pairs` have an index in each half of a lane. */
static void look_up_points(const weight_slice *s, ir_val *pairs, int count, ir_val *points)
{
    ir_builder *b = s->b;
    const packed_layout *layout = s->plan->layout;
    const int bits = layout->traits.code->bits;
    const bool bytes = target_spelling(b->target, PRIM_LOOKUP_I8);
    if (!target_spelling(b->target, PRIM_LOOKUP_I16) ||
        1 << bits > MOST_PERMUTES * b->target->vector_bytes ||
        layout->level_count >= 1 << (16 / layout->traits.point_size)) {
        gather_points(s, pairs, count, points);
        return;
    }
    uint16_t table[MOST_POINTS] = {0};
    for (int i = 0; i < 1 << bits; i++)
        table[i] = multiplicand(encode_point(layout, i));
    (bytes ? permute_bytes : permute_halves)(b, table, bits, pairs, count);
    for (int i = 0; i < 2 * count; i++)
        points[i] =
            ir_apply2(b, PRIM_DOT2_I16, pairs[i / 2], ir_splat(b, IR_I32, SPREAD << 16 * (i % 2)));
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

void enter_chunk(const weight_slice *s, weight_cursor *at, int chunk)
{
    const packed_layout *layout = s->plan->layout;
    const format_traits *t = &layout->traits;
    at->chunk = chunk;
    if (t->kind != VALUE_GRID)
        return;
    ir_val pairs[MOST_PAIRS] = {0};
    const int count = CHUNK / t->point_size / 2;
    for (int i = 0; i < count * s->panels; i++) {
        const placement *place = layout_value(layout, (int)(t->code - t->format->fields),
                                              chunk * CHUNK + 2 * (i % count) * t->point_size);
        pairs[i] = join_pieces(s->b, s->plan, at->packed[i / count], 0, place, EACH_HALF);
    }
    look_up_points(s, pairs, count * s->panels, at->points);
    for (int r = 0; r < s->panels && t->sign; r++) {
        at->signs[r] = header_word(s, at->packed[r], layout->signs_at + 4 * chunk);
        if (t->sign->kind == FIELD_SIGNS7)
            at->signs[r] = complete_signs(s->b, at->signs[r]);
    }
}

/* The step's signs at bit `to` of each byte, and no top bit. Neighbouring steps share the work. */
static ir_val step_signs(const weight_slice *s, ir_val signs, int step, int width, int to)
{
    const int bit = sign_bit(step * STEP), kept = ((1 << width) - 1) << bit / width * width;
    return shift_bits(s->b, ir_immediate(s->b, IR_AND, signs, (int64_t)kept * EACH_BYTE), to - bit);
}

/* The bits of the shift, in both halves of each byte's low nibble. */
static ir_val step_shifts(const weight_slice *s, ir_val block, int element)
{
    const packed_layout *layout = s->plan->layout;
    const placement *place =
        layout_value(layout, (int)(layout->shift - layout->traits.format->fields), element);
    const ir_val bits = join_pieces(s->b, s->plan, block, 0, place, 1);
    return ir_immediate(s->b, IR_MUL, bits, 5 * (int64_t)EACH_BYTE);
}

/* A level stays where it is in its nibble. The sign or the shift goes beside it, and each
 * arrangement has its own table for the shuffle. */
ir_val grid_step(const weight_slice *s, const weight_cursor *at, int panel, int step)
{
    ir_builder *b = s->b;
    const packed_layout *layout = s->plan->layout;
    const format_traits *t = &layout->traits;
    const int steps = t->point_size / STEP, level_at = 2 * (step % steps);
    const int mask = steps == 2 ? 3 : t->sign ? 7 : 15;
    const int sign_at = steps == 1 ? 3 : 2 - level_at + sign_bit(step * STEP) % 2;
    int forms[MAX_LEVELS];
    for (int i = 0; i < MAX_LEVELS; i++) {
        forms[i] = (t->sign && i >> sign_at & 1 ? -1 : 1) * layout->levels[i >> level_at & mask] -
                   s->plan->codes.bias;
        if (layout->shift)
            forms[i] += (int)field_number(layout->shift, (uint32_t)(i >> (2 - level_at)) %
                                                             (1u << layout->shift->bits));
    }
    const ir_val levels = at->points[(panel * STEPS + step) / steps];
    const ir_val level_bits = ir_splat(b, IR_U32, (int64_t)(mask << level_at) * EACH_BYTE);
    if (!t->sign && !layout->shift)
        return look_up_bytes(b, forms, ir_binary(b, IR_AND, ir_as(b, IR_U32, levels), level_bits));
    const ir_val beside = t->sign
                              ? step_signs(s, at->signs[panel], step, 4 / steps, sign_at)
                              : step_shifts(s, at->packed[panel], at->chunk * CHUNK + step * STEP);
    return look_up_bytes(b, forms, merge_bits(b, level_bits, levels, beside));
}
