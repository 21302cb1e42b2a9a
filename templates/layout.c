#include "templates/layout.h"

#include <string.h>

/* A word, or for codes one byte of a word, that values are put into from its low end. */
typedef struct {
    int offset, used, bits;
} slot;

static void put(placement *value, slot *into, int from, int bits)
{
    value->pieces[value->count++] =
        (piece){(int16_t)into->offset, (uint8_t)into->used, (uint8_t)bits, (uint8_t)from};
    into->used += bits;
}

/* Places values without waste. Those that fit go in whole, because each further piece costs a
 * shift, a mask and an or; the rest are cut up to fill the gaps. */
static void place(placement **values, const int *widths, int count, slot *slots, int slot_count)
{
    for (int v = 0; v < count; v++)
        for (int s = 0; s < slot_count && !values[v]->count; s++)
            if (slots[s].used + widths[v] <= slots[s].bits)
                put(values[v], &slots[s], 0, widths[v]);
    for (int v = 0; v < count; v++) {
        for (int s = 0, done = values[v]->count ? widths[v] : 0; s < slot_count && done < widths[v];
             s++) {
            const int bits = (int)min_i64(slots[s].bits - slots[s].used, widths[v] - done);
            if (bits)
                put(values[v], &slots[s], done, bits);
            done += bits;
        }
    }
}

static slot add_word(packed_layout *l, int bytes)
{
    const slot word = {l->bytes, 0, 8 * bytes};
    if (l->bytes < FORMAT_MAX_BYTES)
        l->word_bytes[l->bytes] = (uint8_t)bytes;
    l->bytes += bytes;
    return word;
}

static int values_of(const packed_layout *l, const format_field *field)
{
    return field->count * (l->elements / l->traits.format->elements);
}

/* Quads fill whole words, and only a long block makes up for the bits that this can waste. They
 * cannot use the spare bits of sign words. */
bool layout_in_quads(const packed_layout *layout, const format_field *field)
{
    const format_field *sign = layout->traits.sign;
    return !field_is_real(field) && field->bits <= 8 && field->count % STEP == 0 &&
           layout->elements >= 128 && !(sign && sign->kind == FIELD_SIGNS7);
}

/* Header values, or the first values of quads or twos, that share words. */
typedef struct {
    placement *values[MAX_HEADER_VALUES];
    int widths[MAX_HEADER_VALUES];
    int count, bits;
} value_pool;

static void pool_add(value_pool *pool, placement *value, int bits)
{
    pool->values[pool->count] = value;
    pool->bits += pool->widths[pool->count++] = bits;
}

static void place_singles(packed_layout *l, value_pool *pool)
{
    slot words[MAX_HEADER_VALUES + FORMAT_MAX_ELEMENTS / CHUNK];
    const format_field *sign = l->traits.sign;
    int count = 0;
    for (; sign && sign->kind == FIELD_SIGNS7 && count < l->elements / CHUNK; count++)
        words[count] = (slot){l->signs_at + 4 * count, 32 - SPARE_SIGN_BITS, 32};
    for (int size = 4, left = (pool->bits - count * SPARE_SIGN_BITS + 7) / 8; size; size /= 2)
        for (; left >= size; left -= size)
            words[count++] = add_word(l, size);
    place(pool->values, pool->widths, pool->count, words, count);
}

/* Each value of the pool, and the next `together` - 1, take the same bits of a word's parts. */
static void place_together(packed_layout *l, value_pool *pool, int together)
{
    slot parts[MAX_HEADER_VALUES];
    const int bits = 32 / together, count = (int)ceil_div(pool->bits, bits);
    for (int i = 0; i < count; i++)
        parts[i] = (slot){add_word(l, 4).offset, 0, bits};
    place(pool->values, pool->widths, pool->count, parts, count);
    for (int first = 0; first < pool->count; first++) {
        for (placement *value = pool->values[first] + 1; value < pool->values[first] + together;
             value++) {
            *value = value[-1];
            for (int i = 0; i < value->count; i++)
                value->pieces[i].shift = (uint8_t)(value->pieces[i].shift + bits);
        }
    }
}

static bool in_header(const packed_layout *l, const format_field *field)
{
    return field == l->traits.code ? l->traits.kind == VALUE_GRID : field != l->traits.sign;
}

static bool lay_out_header(packed_layout *l)
{
    const weight_format *format = l->traits.format;
    value_pool singles = {0}, twos = {0}, quads = {0};
    for (int f = 0, next = 0; f < format->field_count; f++) {
        const format_field *field = &format->fields[f];
        l->first_value[f] = next;
        for (int i = 0; in_header(l, field) && i < values_of(l, field); i++, next++) {
            if (next == MAX_HEADER_VALUES)
                return false;
            if (field_is_real(field)) {
                slot word = add_word(l, field->bits / 8);
                put(&l->header[next], &word, 0, field->bits);
            } else if (field == l->traits.code) {
                if (i % 2 == 0)
                    pool_add(&twos, &l->header[next], field->bits);
            } else if (!layout_in_quads(l, field)) {
                pool_add(&singles, &l->header[next], field->bits);
            } else if (i % STEP == 0) {
                pool_add(&quads, &l->header[next], field->bits);
            }
        }
    }
    place_together(l, &twos, 2);
    place_together(l, &quads, STEP);
    place_singles(l, &singles);
    return true;
}

/* Where a digit of the packed block lies among its bytes in the file. */
static digit_origin digit_of(const packed_layout *l, int element)
{
    const weight_format *format = l->traits.format;
    digit_origin origin = format->digits[l->traits.code->first + element % format->elements];
    origin.byte = (int16_t)(origin.byte + element / format->elements * format->bytes);
    return origin;
}

/* Steps that read the same four bytes share a word. */
static bool lay_out_digits(packed_layout *l)
{
    for (int step = 0; step < l->elements / STEP; step++) {
        int twin = 0;
        for (int i = 0; i < STEP;) {
            const digit_origin digit = digit_of(l, step * STEP + i);
            if (digit.place != digit_of(l, step * STEP).place)
                return false;
            const bool same = digit.byte == digit_of(l, twin * STEP + i).byte;
            twin += !same;
            i = same ? i + 1 : 0;
        }
        l->digits_at[step] = twin < step ? l->digits_at[twin] : (int16_t)add_word(l, 4).offset;
    }
    return true;
}

/* A point is looked up as 16 bits, which name a level for each of its elements. */
static bool find_levels(packed_layout *l)
{
    const format_traits *t = &l->traits;
    const int most = t->point_size == 8 ? 4 : t->sign ? MAX_LEVELS / 2 : MAX_LEVELS;
    for (int i = 0; i < t->table->count; i++) {
        const int entry = (int)t->format->entries[t->table->first + i];
        int level = 0;
        while (level < l->level_count && l->levels[level] != entry)
            level++;
        if (level == most)
            return false;
        l->levels[level] = entry;
        l->level_count += level == l->level_count;
    }
    return true;
}

static void lay_out_chunks(packed_layout *l)
{
    const format_field *code = l->traits.code;
    const int word = l->traits.bare && code->kind != FIELD_BF16 ? code->bits / 8 : 4;
    l->chunk_bytes = CHUNK * code->bits / 8;
    for (int i = 0; i < l->elements / CHUNK * l->chunk_bytes; i += word)
        add_word(l, word);
    if (l->traits.bare)
        return;
    placement *steps[STEPS];
    int widths[STEPS];
    slot bytes[STEPS];
    for (int i = 0; i < STEPS; i++) {
        steps[i] = &l->steps[i];
        widths[i] = code->bits;
        bytes[i] = (slot){4 * i, 0, 8};
    }
    place(steps, widths, STEPS, bytes, code->bits);
}

/* A level of a point of 8 leaves two bits of its lookup free. A shift that fits there needs no
 * offset. */
static void fold_shift(packed_layout *l)
{
    format_traits *t = &l->traits;
    if (t->point_size != 8 || t->shift.count != 1 || t->shift.negated[0] ||
        t->shift.parts[0]->op != EXPR_FIELD || t->shift.parts[0]->real || t->group % STEP)
        return;
    int64_t low, high;
    format_range(t->format, t->shift.parts[0], &low, &high);
    if (t->format->fields[t->shift.parts[0]->which].bits > 2 || t->low + low < INT8_MIN ||
        t->high + high > INT8_MAX)
        return;
    l->shift = &t->format->fields[t->shift.parts[0]->which];

    t->low += (int)low;
    t->high += (int)high;
    t->shift.count = 0;
    t->group = t->scale_group;
}

const char *layout_derive(const weight_format *format, packed_layout *layout)
{
    memset(layout, 0, sizeof *layout);
    const char *problem = traits_derive(format, &layout->traits);
    if (problem)
        return problem;
    if (format->elements % CHUNK && CHUNK % format->elements)
        return "its block neither divides 32 elements nor is a multiple of 32";
    layout->elements = (int)max_i64(format->elements, CHUNK);
    layout->file_bytes = layout->elements / format->elements * format->bytes;
    fold_shift(layout);
    layout->group = CHUNK;
    while (layout->traits.group % layout->group)
        layout->group /= 2;
    if (layout->group < 8)
        return "its scales cover runs that are no multiple of 8 elements";
    const format_traits *t = &layout->traits;
    layout->whole = t->kind == VALUE_GRID || t->code->ternary;
    if (t->kind == VALUE_GRID && !find_levels(layout))
        return "its grid has over 4 different numbers in points of 8, or over 16 (8 with signs) in "
               "points of 4";
    if (t->code->ternary && !lay_out_digits(layout))
        return "four neighbouring digits do not have the same place in their bytes";
    layout->signs_at = layout->bytes;
    for (int chunk = 0; t->sign && chunk < layout->elements / CHUNK; chunk++)
        add_word(layout, 4);
    if (!lay_out_header(layout))
        return "its block has more than 256 scales, offsets and points";
    layout->header_bytes = layout->bytes;
    if (!layout->whole)
        lay_out_chunks(layout);
    if (layout->bytes > FORMAT_MAX_BYTES || layout->file_bytes > FORMAT_MAX_BYTES ||
        layout->file_bytes < 4)
        return "32 of its elements take under 4 bytes, or its packed block over 4096";
    return NULL;
}

const placement *layout_value(const packed_layout *layout, int field, int element)
{
    const int values = values_of(layout, &layout->traits.format->fields[field]);
    return &layout->header[layout->first_value[field] + element * values / layout->elements];
}

/* Notes where the bits of value `index` of a field come from. Its pieces count from `offset`. */
static void trace_value(const packed_layout *l, const format_field *field, int index,
                        const placement *value, int offset, int *origins)
{
    const weight_format *format = l->traits.format;
    const int16_t *in_block = format->origins[field->first + index % field->count];
    const int block_start = index / field->count * format->bytes * 8;
    for (const piece *p = value->pieces; p < value->pieces + value->count; p++)
        for (int bit = 0; bit < p->bits; bit++)
            origins[8 * (offset + p->offset) + p->shift + bit] =
                block_start + in_block[p->from + bit];
}

static void trace_sign(const packed_layout *l, int element, int *origins)
{
    const format_field *field = l->traits.sign;
    const int run = field->kind == FIELD_SIGNS7 ? 8 : 1;
    const piece bit = {0, (uint8_t)sign_bit(element % CHUNK), 1, (uint8_t)(element % run)};
    if (bit.from < field->bits)
        trace_value(l, field, element / run, &(placement){1, {bit}},
                    l->signs_at + element / CHUNK * 4, origins);
}

static void trace_code(const packed_layout *l, int i, int *origins)
{
    const format_field *code = l->traits.code;
    const placement whole = {1, {{.bits = (uint8_t)code->bits}}};
    if (code->ternary)
        for (int bit = 0; bit < 8; bit++)
            origins[8 * (l->digits_at[i / STEP] + i % STEP) + bit] = 8 * digit_of(l, i).byte + bit;
    else if (l->traits.bare)
        trace_value(l, code, i, &whole, l->header_bytes + i * code->bits / 8, origins);
    else if (!l->whole)
        trace_value(l, code, i, &l->steps[i % CHUNK / STEP],
                    l->header_bytes + i / CHUNK * l->chunk_bytes + i % STEP, origins);
    else if (l->traits.sign)
        trace_sign(l, i, origins);
}

void layout_origins(const packed_layout *layout, int *origins)
{
    const weight_format *format = layout->traits.format;
    for (int bit = 0; bit < 8 * layout->bytes; bit++)
        origins[bit] = -1;
    for (int f = 0; f < format->field_count; f++) {
        const format_field *field = &format->fields[f];
        for (int i = 0; in_header(layout, field) && i < values_of(layout, field); i++)
            trace_value(layout, field, i, &layout->header[layout->first_value[f] + i], 0, origins);
    }
    for (int i = 0; i < layout->elements; i++)
        trace_code(layout, i, origins);
}
