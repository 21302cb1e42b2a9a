#include "templates/graph/encode.h"

#include "jit/math.h"
#include "templates/integers.h"
#include "templates/traits.h"

enum { LONGEST_BLOCK = 256, WIDEST_LANES = IR_MAX_LANES / 4 };

static const format_field *lone_half(const weight_format *format, const expr_list *list)
{
    if (list->count != 1 || list->negated[0] || list->parts[0]->op != EXPR_FIELD)
        return NULL;
    const format_field *field = &format->fields[list->parts[0]->which];
    return field->kind == FIELD_F16 && field->count == 1 && field->plain ? field : NULL;
}

/* Whether a value of a field is neighbouring bits of the block, from `first` on. */
static bool lies_at(const weight_format *format, const format_field *field, int index, int first)
{
    for (int bit = 0; bit < field->bits; bit++)
        if (format->origins[field->first + index][bit] != first + bit)
            return false;
    return true;
}

static bool find_start(const weight_format *format, const format_field *field, int *byte)
{
    *byte = format->origins[field->first][0] / 8;
    return lies_at(format, field, 0, 8 * *byte);
}

static bool find_order(const weight_format *format, block_parts *parts)
{
    const int bits = parts->code->bits, run = format->elements * bits / 8;
    bool found = bits % 4 == 0 && run % WIDEST_LANES == 0 &&
                 find_start(format, parts->code, &parts->codes_at) &&
                 find_start(format, parts->scale, &parts->scale_at) &&
                 (!parts->offset || find_start(format, parts->offset, &parts->offset_at));
    for (int i = 0; found && i < format->elements; i++)
        found = lies_at(format, parts->code, i, 8 * (parts->codes_at + i % run) + i / run * bits);
    return found && format->bytes == run + (parts->offset ? 4 : 2);
}

bool find_block_parts(const weight_format *format, block_parts *parts)
{
    format_traits t;
    if (format->table_count || format->elements % WIDEST_LANES || format->bytes < 4 ||
        format->elements > LONGEST_BLOCK || traits_derive(format, &t))
        return false;
    *parts = (block_parts){t.code, lone_half(format, &t.real_scale), lone_half(format, &t.offset),
                           t.zero};
    const bool centred = t.code->kind == FIELD_UNSIGNED && !t.offset.count;
    const bool found = parts->scale && !t.integer_scale.count && !t.shift.count &&
                       t.offset.count == (parts->offset != NULL) &&
                       format->field_count == 2 + t.offset.count && t.code->plain &&
                       t.code->bits > 1 && t.code->bits <= 8 &&
                       t.zero == (centred ? 1 << (t.code->bits - 1) : 0) &&
                       t.code->kind == (centred || parts->offset ? FIELD_UNSIGNED : FIELD_SIGNED);
    parts->in_order = found && find_order(format, parts);
    return found;
}

bool is_plain_float(const weight_format *format)
{
    const format_field *field = format->fields;
    bool plain = format->elements == 1 && format->weight->op == EXPR_FIELD &&
                 format->field_count == 1 && field->plain && field->bits == 8 * format->bytes &&
                 field->kind >= FIELD_F16 && field->kind <= FIELD_F32;
    for (int bit = 0; plain && bit < field->bits; bit++)
        plain = format->origins[0][bit] == bit;
    return plain;
}

bool encode_possible(const weight_format *format)
{
    block_parts parts;
    return is_plain_float(format) || find_block_parts(format, &parts);
}

static void store_floats(ir_builder *b, field_kind kind, ir_address to, ir_val x)
{
    if (kind == FIELD_F32)
        ir_store(b, to, x);
    else
        ir_write(b, kind == FIELD_F16 ? PRIM_STORE_F16 : PRIM_STORE_BF16, to, x);
}

static ir_val negated(ir_builder *b, ir_val x)
{
    return ir_binary(b, IR_SUB, ir_floats(b, 0), x);
}

static ir_val magnitude(ir_builder *b, ir_val x)
{
    return ir_as(b, IR_F32, ir_immediate(b, IR_AND, ir_as(b, IR_I32, x), INT32_MAX));
}

typedef struct {
    ir_val scale, least;
    ir_val codes[LONGEST_BLOCK / 4];
    int count;
} rounded_block;

/* No code can pass the top, so none is clamped. A block under the floor has a float16 scale of 0.
 */
static rounded_block round_signed(ir_builder *b, const block_parts *parts, const ir_val *vectors,
                                  int count)
{
    const float top = (float)((1 << (parts->code->bits - 1)) - 1), floor = 0x1p-100f;
    ir_val largest = magnitude(b, vectors[0]);
    for (int i = 1; i < count; i++)
        largest = ir_apply2(b, PRIM_FMAX, largest, magnitude(b, vectors[i]));
    largest = ir_apply1(b, PRIM_FMAX_LANES, largest);
    rounded_block r = {ir_binary(b, IR_MUL, largest, ir_floats(b, 1 / top)), .count = count};
    const ir_val inverse = ir_binary(b, IR_DIV, ir_floats(b, top),
                                     ir_apply2(b, PRIM_FMAX, largest, ir_floats(b, floor)));
    for (int i = 0; i < count; i++)
        r.codes[i] = ir_apply1(b, PRIM_ROUND, ir_binary(b, IR_MUL, vectors[i], inverse));
    return r;
}

/* The scale and the least value of a block with unsigned codes. */
static ir_val choose_scale(ir_builder *b, const block_parts *parts, const ir_val *vectors,
                           int count, ir_val *least)
{
    ir_val high = vectors[0], low = vectors[0];
    for (int i = 1; i < count; i++) {
        high = ir_apply2(b, PRIM_FMAX, high, vectors[i]);
        low = ir_apply2(b, PRIM_FMIN, low, vectors[i]);
    }
    const float codes = (float)(1 << parts->code->bits);
    high = ir_apply1(b, PRIM_FMAX_LANES, high);
    const ir_val depth = ir_apply1(b, PRIM_FMAX_LANES, negated(b, low));
    *least = negated(b, depth);
    if (parts->offset)
        return ir_binary(b, IR_DIV, ir_binary(b, IR_ADD, high, depth), ir_floats(b, codes - 1));
    const ir_val extreme = ir_select_negative(b, ir_binary(b, IR_SUB, high, depth), *least, high);
    return ir_binary(b, IR_MUL, extreme, ir_floats(b, -2 / codes));
}

static rounded_block round_unsigned(ir_builder *b, const block_parts *parts, const ir_val *vectors,
                                    int count)
{
    rounded_block r = {.count = count};
    r.scale = choose_scale(b, parts, vectors, count, &r.least);
    const ir_val size = ir_as(b, IR_I32, magnitude(b, r.scale));
    const ir_val vanishes = ir_immediate(b, IR_SUB, size, 1 << 23);
    const ir_val inverse = ir_select_negative(b, vanishes, ir_floats(b, 0),
                                              ir_binary(b, IR_DIV, ir_floats(b, 1), r.scale));
    const ir_val top = ir_floats(b, (float)((1 << parts->code->bits) - 1 - parts->zero));
    for (int i = 0; i < count; i++) {
        const ir_val x = parts->offset ? ir_binary(b, IR_SUB, vectors[i], r.least) : vectors[i];
        const ir_val steps = ir_apply2(b, PRIM_FMIN, ir_binary(b, IR_MUL, x, inverse), top);
        r.codes[i] = ir_immediate(b, IR_ADD, ir_apply1(b, PRIM_ROUND, steps), parts->zero);
    }
    return r;
}

/* The low byte of each lane. Signed codes are bytes already. */
static void store_bytes(ir_builder *b, const block_parts *parts, ir_address to,
                        const ir_val *vectors, int count)
{
    const int spare = parts->code->kind == FIELD_SIGNED && parts->code->bits == 8 ? 0 : 24;
    for (int i = 0; i < count; i++, to = ir_past(to, ir_vector(b, IR_I32).lanes))
        ir_write(b, PRIM_STORE_I8, to, shift_bits(b, shift_bits(b, vectors[i], spare), -spare));
}

static void store_half(ir_builder *b, ir_address to, ir_val vector)
{
    const ir_address halves = ir_at(ir_stack(b, b->target->vector_bytes), 0);
    ir_write(b, PRIM_STORE_F16, halves, vector);
    ir_store(b, to, ir_load(b, ir_scalar(IR_U16), halves));
}

static void store_in_order(ir_builder *b, const block_parts *parts, rounded_block *r,
                           ir_address block)
{
    const int count = r->count * parts->code->bits / 8;
    for (int i = count; i < r->count; i++) {
        const ir_val low = ir_immediate(b, IR_AND, r->codes[i - count], 15);
        r->codes[i - count] = ir_binary(b, IR_OR, low, shift_bits(b, r->codes[i], 4));
    }
    store_bytes(b, parts, ir_past(block, parts->codes_at), r->codes, count);
    store_half(b, ir_past(block, parts->scale_at), r->scale);
    if (parts->offset)
        store_half(b, ir_past(block, parts->offset_at), r->least);
}

/* Other blocks are put together from a record: a byte for each code, the scale, the offset. */
enum { RECORD_MARGIN = 4, SCALE_AT = RECORD_MARGIN + LONGEST_BLOCK, HALVES = 2 * WIDEST_LANES };

/* For the 32 bits of the block from byte `word` on: the record's bit, or -1. */
static void find_sources(const weight_format *format, const format_field *field, int record_byte,
                         int word, int sources[32])
{
    for (int value = 0; field && value < field->count; value++) {
        for (int bit = 0; bit < field->bits; bit++) {
            const int place = format->origins[field->first + value][bit] - 8 * word;
            if (place >= 0 && place < 32)
                sources[place] = 8 * (record_byte + value) + bit;
        }
    }
}

/* Bits that move the same distance, and that one load reaches, travel together. */
static ir_val assemble_word(ir_builder *b, ir_val record, int sources[32])
{
    ir_val word = ir_const(b, ir_scalar(IR_U32), 0);
    for (int bit = 0; bit < 32; bit++) {
        if (sources[bit] < 0)
            continue;
        const int byte = sources[bit] / 8 - bit / 8, distance = sources[bit] - bit;
        uint32_t mask = 0;
        for (int other = 31; other >= bit; other--) {
            if (sources[other] - other == distance && sources[other] / 8 < byte + 4) {
                mask |= 1u << other;
                sources[other] = -1;
            }
        }
        const ir_val loaded = ir_load(b, ir_scalar(IR_U32), ir_at(record, byte));
        const ir_val moved = shift_bits(b, loaded, 8 * byte - distance);
        word = ir_binary(b, IR_OR, ir_immediate(b, IR_AND, moved, mask), word);
    }
    return word;
}

static void store_by_record(ir_builder *b, const weight_format *format, const block_parts *parts,
                            const rounded_block *r, ir_address block)
{
    const ir_val record = ir_stack(b, SCALE_AT + 2 * HALVES);
    store_bytes(b, parts, ir_at(record, RECORD_MARGIN), r->codes, r->count);
    ir_write(b, PRIM_STORE_F16, ir_at(record, SCALE_AT), r->scale);
    if (parts->offset)
        ir_write(b, PRIM_STORE_F16, ir_at(record, SCALE_AT + HALVES), r->least);
    for (int byte = 0; byte < format->bytes; byte += 4) {
        const int word = (int)min_i64(byte, format->bytes - 4); /* the last overlaps */
        int sources[32];
        for (int bit = 0; bit < 32; bit++)
            sources[bit] = -1;
        find_sources(format, parts->code, RECORD_MARGIN, word, sources);
        find_sources(format, parts->scale, SCALE_AT, word, sources);
        find_sources(format, parts->offset, SCALE_AT + HALVES, word, sources);
        ir_store(b, ir_past(block, word), assemble_word(b, record, sources));
    }
}

void encode_vectors(ir_builder *b, const weight_format *format, ir_address block, int count,
                    const ir_val *vectors)
{
    const int lanes = ir_vector(b, IR_F32).lanes;
    block_parts parts;
    if (is_plain_float(format)) {
        for (int i = 0; i < count; i++)
            store_floats(b, format->fields[0].kind,
                         ir_past(block, (int64_t)i * lanes * format->bytes), vectors[i]);
    } else if (find_block_parts(format, &parts)) {
        for (int i = 0; i < count; i += format->elements / lanes) {
            rounded_block r = (parts.code->kind == FIELD_SIGNED ? round_signed : round_unsigned)(
                b, &parts, vectors + i, format->elements / lanes);
            if (parts.in_order)
                store_in_order(b, &parts, &r, block);
            else
                store_by_record(b, format, &parts, &r, block);
            block = ir_past(block, format->bytes);
        }
    } else {
        ir_fail(b, "a format cannot be written");
    }
}
