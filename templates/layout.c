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

/* Quads fill whole words, and only a long block makes up for the bits that this can waste. */
bool layout_in_quads(const packed_layout *layout, const format_field *field)
{
    return !field_is_real(field) && field->bits <= 8 && field->count % STEP == 0 &&
           layout->elements >= 128;
}

/* Header values, or the first values of quads, that share words. */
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
    slot words[MAX_HEADER_VALUES];
    int count = 0;
    for (int size = 4, left = (pool->bits + 7) / 8; size; size /= 2)
        for (; left >= size; left -= size)
            words[count++] = add_word(l, size);
    place(pool->values, pool->widths, pool->count, words, count);
}

static void place_quads(packed_layout *l, value_pool *pool)
{
    slot bytes[MAX_HEADER_VALUES];
    const int count = (pool->bits + 7) / 8;
    for (int i = 0; i < count; i++)
        bytes[i] = (slot){add_word(l, 4).offset, 0, 8};
    place(pool->values, pool->widths, pool->count, bytes, count);
    for (int quad = 0; quad < pool->count; quad++) {
        for (placement *value = pool->values[quad] + 1; value < pool->values[quad] + STEP;
             value++) {
            *value = value[-1];
            for (int i = 0; i < value->count; i++)
                value->pieces[i].shift += 8;
        }
    }
}

static bool lay_out_header(packed_layout *l)
{
    const weight_format *format = l->traits.format;
    value_pool singles = {0}, quads = {0};
    for (int f = 0, next = 0; f < format->field_count; f++) {
        const format_field *field = &format->fields[f];
        l->first_value[f] = next;
        for (int i = 0; field != l->traits.code && i < values_of(l, field); i++, next++) {
            if (next == MAX_HEADER_VALUES)
                return false;
            if (field_is_real(field)) {
                slot word = add_word(l, field->bits / 8);
                put(&l->header[next], &word, 0, field->bits);
            } else if (!layout_in_quads(l, field)) {
                pool_add(&singles, &l->header[next], field->bits);
            } else if (i % STEP == 0) {
                pool_add(&quads, &l->header[next], field->bits);
            }
        }
    }
    place_quads(l, &quads);
    place_singles(l, &singles);
    l->header_bytes = l->bytes;
    return true;
}

static void lay_out_chunks(packed_layout *l)
{
    const format_field *code = l->traits.code;
    const int word = field_is_real(code) ? code->bits / 8 : 4;
    l->chunk_bytes = CHUNK * code->bits / 8;
    for (int i = 0; i < l->elements / CHUNK * l->chunk_bytes; i += word)
        add_word(l, word);
    if (field_is_real(code))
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
    layout->group = CHUNK;
    while (layout->traits.group % layout->group)
        layout->group /= 2;
    if (layout->group < 8)
        return "its scales cover runs that are no multiple of 8 elements";
    if (!lay_out_header(layout))
        return "its block has more than 256 scales and offsets";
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

void layout_origins(const packed_layout *layout, int *origins)
{
    const weight_format *format = layout->traits.format;
    const format_field *code = layout->traits.code;
    for (int bit = 0; bit < 8 * layout->bytes; bit++)
        origins[bit] = -1;
    for (int f = 0; f < format->field_count; f++) {
        const format_field *field = &format->fields[f];
        for (int i = 0; field != code && i < values_of(layout, field); i++)
            trace_value(layout, field, i, &layout->header[layout->first_value[f] + i], 0, origins);
    }
    const placement whole = {1, {{.bits = (uint8_t)code->bits}}};
    for (int i = 0; i < layout->elements; i++) {
        if (field_is_real(code))
            trace_value(layout, code, i, &whole, layout->header_bytes + i * code->bits / 8,
                        origins);
        else
            trace_value(layout, code, i, &layout->steps[i % CHUNK / STEP],
                        layout->header_bytes + i / CHUNK * layout->chunk_bytes + i % STEP, origins);
    }
}
