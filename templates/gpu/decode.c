#include "templates/gpu/decode.h"

#include <stdlib.h>

enum { EACH_BYTE = 0x01010101 };

static ir_val masked(ir_builder *b, ir_val x, uint32_t mask)
{
    return ir_immediate(b, IR_AND, x, mask);
}

/* `count` bits from bit `first` of the words' low `width` bits, of which each word has 32 / width
 * sets side by side. */
static ir_val extract(ir_builder *b, const ir_val *words, int width, int first, int count)
{
    const uint32_t repeat = width == 8 ? EACH_BYTE : 1;
    ir_val joined = {0};
    for (int done = 0, bits; done < count; done += bits) {
        const int shift = (first + done) % width;
        bits = (int)min_i64(count - done, width - shift);
        ir_val moved = shift_bits(b, words[(first + done) / width], done - shift);
        if (bits < width)
            moved = masked(b, moved, ((1u << bits) - 1) * repeat << done);
        joined = ir_combine(b, IR_OR, joined, moved);
    }
    return joined;
}

/* Puts a string's short parts into one word. Returns the words after the string's. */
static const ir_val *join_parts(ir_builder *b, const ir_val *loaded, int bytes, ir_val *words)
{
    for (int i = 0; i < (bytes + 3) / 4; i++)
        words[i] = *loaded++;
    if (bytes % 4 == 3)
        words[bytes / 4] = ir_binary(b, IR_OR, words[bytes / 4], shift_bits(b, *loaded++, 16));
    return loaded;
}

static bool is_signed_form(const gpu_layout *layout)
{
    return layout->traits.table || layout->traits.code->bits == 8;
}

/* Linear codes are xored with this, so that they are int8, or not negative where that is free. */
static int code_flip(const gpu_layout *layout)
{
    const format_field *code = layout->traits.code;
    return (code->kind == FIELD_SIGNED) != (code->bits == 8) ? 1 << (code->bits - 1) : 0;
}

int gpu_value_centre(const gpu_layout *layout)
{
    const format_traits *traits = &layout->traits;
    if (traits->table || !traits->integral)
        return 0;
    return traits->zero + (is_signed_form(layout) ? -1 : 1) * code_flip(layout);
}

bool gpu_has_offset(const gpu_layout *layout)
{
    return layout->traits.offset.count || layout->traits.shift.count;
}

/* The bits of the value that covers an element of the chunk. */
static ir_val field_bits(const chunk_decoder *d, const format_field *field, int element)
{
    ir_builder *b = d->b;
    const gpu_layout *l = d->layout;
    const slab_field *placed = &l->fields[field - l->traits.format->fields];
    if (placed->run <= CHUNK)
        return extract(b, d->own, 32, placed->first + element / placed->run * field->bits,
                       field->bits);
    const ir_val first = extract(b, d->shared, 32, placed->first, field->bits);
    if (placed->run == SLAB)
        return first;
    const ir_val second = extract(b, d->shared, 32, placed->first + field->bits, field->bits);
    return ir_choose(b, d->chunk, gpu_int(b, SLAB_CHUNKS / 2), first, second);
}

/* The top byte of each half, from E4M3 to a float16 that is 256 times smaller, so that subnormals
 * line up. Only a NaN carries into the bit that completes a NaN's exponent. */
static ir_val e4m3_halves(ir_builder *b, ir_val tops)
{
    const ir_val magnitudes = masked(b, shift_bits(b, tops, -1), 0x3f803f80);
    const ir_val nans = masked(b, ir_immediate(b, IR_ADD, magnitudes, 0x00800080), 0x40004000);
    const ir_val positive = ir_binary(b, IR_OR, magnitudes, nans);
    return ir_binary(b, IR_OR, positive, masked(b, tops, 0x80008000));
}

static ir_val from_e4m3_half(ir_builder *b, ir_val half)
{
    return ir_binary(b, IR_MUL, gpu_apply1(b, GPU_FROM_F16, half), gpu_float(b, 256));
}

static ir_val from_ue4m3(ir_builder *b, ir_val bits)
{
    const ir_val half = shift_bits(b, masked(b, bits, 0x7f), 7), zero = gpu_word(b, 0);
    return from_e4m3_half(b, ir_choose(b, zero, ir_immediate(b, IR_XOR, bits, 0x7f), half, zero));
}

/* A float if the field is real, else an int32. */
static ir_val field_value(const chunk_decoder *d, const format_field *field, int element)
{
    ir_builder *b = d->b;
    const ir_val bits = field_bits(d, field, element);
    const int spare = 32 - field->bits;
    switch (field->kind) {
    case FIELD_UNSIGNED: return ir_as(b, IR_I32, bits);
    case FIELD_SIGNED: return shift_bits(b, ir_as(b, IR_I32, shift_bits(b, bits, spare)), -spare);
    case FIELD_F16: return gpu_apply1(b, GPU_FROM_F16, bits);
    case FIELD_BF16:
    case FIELD_F32: return ir_as(b, IR_F32, shift_bits(b, bits, spare));
    case FIELD_E8M0:
        return ir_as(
            b, IR_F32,
            ir_choose(b, gpu_word(b, 0), bits, shift_bits(b, bits, 23), gpu_word(b, 1 << 22)));
    case FIELD_E4M3: return from_e4m3_half(b, e4m3_halves(b, shift_bits(b, bits, 8)));
    case FIELD_UE4M3: return from_ue4m3(b, bits);
    default: return ir_choose(b, gpu_word(b, 0), bits, gpu_int(b, -1), gpu_int(b, 1));
    }
}

static ir_val to_float(ir_builder *b, ir_val x)
{
    return !x.id || ir_type_of(b, x).kind == IR_F32 ? x : gpu_apply1(b, GPU_TO_FLOAT, x);
}

static ir_val evaluate(const chunk_decoder *d, const expr *node, int element)
{
    static const ir_op operators[] = {
        [EXPR_ADD] = IR_ADD, [EXPR_SUB] = IR_SUB, [EXPR_MUL] = IR_MUL};
    ir_builder *b = d->b;
    if (node->op == EXPR_FIELD)
        return field_value(d, &d->layout->traits.format->fields[node->which], element);
    if (node->op == EXPR_NUMBER)
        return node->real ? gpu_float(b, (float)node->number) : gpu_int(b, (int)node->number);
    const ir_val x = evaluate(d, node->arg[0], element), y = evaluate(d, node->arg[1], element);
    const ir_val left = node->real ? to_float(b, x) : x, right = node->real ? to_float(b, y) : y;
    return ir_binary(b, operators[node->op], left, right);
}

/* The product or the sum of a list, as a float; no value if it is empty. */
static ir_val fold(const chunk_decoder *d, ir_op op, const expr_list *list, int element)
{
    ir_builder *b = d->b;
    ir_val result = {0};
    for (int i = 0; i < list->count; i++) {
        ir_val part = to_float(b, evaluate(d, list->parts[i], element));
        if (list->negated[i])
            part = ir_binary(b, IR_MUL, part, gpu_float(b, -1));
        result = ir_combine(b, op, result, part);
    }
    return result;
}

static void decode_group(chunk_decoder *d, int group)
{
    ir_builder *b = d->b;
    const format_traits *traits = &d->layout->traits;
    const int element = group * d->layout->group;
    const ir_val real = fold(d, IR_MUL, &traits->real_scale, element);
    const ir_val scale =
        ir_combine(b, IR_MUL, real, fold(d, IR_MUL, &traits->integer_scale, element));
    const ir_val shift = fold(d, IR_ADD, &traits->shift, element);
    const ir_val offset = fold(d, IR_ADD, &traits->offset, element);
    const ir_val moved = shift.id ? ir_combine(b, IR_MUL, shift, scale) : shift;
    d->scale[group] = scale.id ? scale : gpu_float(b, 1);
    d->offset[group] = ir_combine(b, IR_ADD, moved, offset);
}

void chunk_start(chunk_decoder *d, ir_builder *b, const gpu_layout *layout,
                 const chunk_words *words, ir_val chunk)
{
    const gpu_layout *l = layout;
    *d = (chunk_decoder){.b = b, .layout = layout, .chunk = chunk};
    join_parts(b, join_parts(b, words->word, l->own_bytes, d->own), l->shared_bytes, d->shared);
    if (l->odd_bits) {
        const ir_val distance = ir_as(b, IR_U32, ir_immediate(b, IR_MUL, chunk, l->odd_bits));
        const ir_val odd = ir_binary(b, IR_SHR, d->shared[0], distance);
        ir_val *last = &d->own[l->own_bytes / 4];
        *last = ir_combine(b, IR_OR, *last, shift_bits(b, odd, l->own_bytes % 4 * 8));
    }
    for (int group = 0; group < CHUNK / l->group; group++)
        decode_group(d, group);
}

void chunk_amplify(chunk_decoder *d, ir_val gain)
{
    d->amplified = true;
    for (int group = 0; group < CHUNK / d->layout->group; group++) {
        d->scale[group] = ir_binary(d->b, IR_MUL, d->scale[group], gain);
        if (d->offset[group].id)
            d->offset[group] = ir_binary(d->b, IR_MUL, d->offset[group], gain);
    }
}

static const double *table_entries(const format_traits *traits)
{
    return traits->format->entries + traits->table->first;
}

/* Four bytes from eight entries of the table, by the nibbles of `indexes`. */
static ir_val look_up(const chunk_decoder *d, int first, ir_val indexes)
{
    const format_traits *traits = &d->layout->traits;
    uint32_t words[2] = {0};
    for (int i = 0; i < 8 && first + i < traits->table->count; i++)
        words[i / 4] |= (uint32_t)(uint8_t)(int8_t)table_entries(traits)[first + i] << i % 4 * 8;
    const ir_val low = gpu_word(d->b, words[0]), high = gpu_word(d->b, words[1]);
    return gpu_apply3(d->b, GPU_PERMUTE, low, high, indexes);
}

static ir_val look_up_nibbles(const chunk_decoder *d, int step)
{
    ir_builder *b = d->b;
    const ir_val word = d->own[step / 2];
    const ir_val indexes = shift_bits(b, masked(b, word, 0x77777777), -16 * (step % 2));
    const ir_val tops = masked(b, shift_bits(b, word, -1), 0x44444444);
    const ir_val halves = shift_bits(b, ir_immediate(b, IR_OR, tops, 0x32103210), -16 * (step % 2));
    const ir_val low = look_up(d, 0, indexes), high = look_up(d, 8, indexes);
    return gpu_apply3(b, GPU_PERMUTE, low, high, halves);
}

/* The entries of the format's table, `index` times `stride` bytes into a copy of type `kind`. */
static ir_address table_entry(const chunk_decoder *d, ir_kind kind, ir_val index, int stride)
{
    const format_traits *traits = &d->layout->traits;
    const size_t count = (size_t)traits->table->count, size = kind == IR_F32 ? sizeof(float) : 1;
    void *copy = calloc(count, size);
    if (!copy)
        ir_fail(d->b, "out of memory");
    for (size_t i = 0; copy && i < count; i++) {
        if (kind == IR_F32)
            ((float *)copy)[i] = (float)table_entries(traits)[i];
        else
            ((int8_t *)copy)[i] = (int8_t)table_entries(traits)[i];
    }
    const ir_val table = ir_data(d->b, copy, count * size);
    free(copy);
    return ir_at(ir_element(d->b, table, ir_as(d->b, IR_I32, index), gpu_int(d->b, stride)), 0);
}

/* 1 in each byte of a step that is to be negated. */
static ir_val step_signs(const chunk_decoder *d, int step)
{
    ir_builder *b = d->b;
    const gpu_layout *l = d->layout;
    const format_field *sign = l->traits.sign;
    const int first = l->fields[sign - l->traits.format->fields].first;
    ir_val bits;
    if (sign->kind == FIELD_SIGN) {
        bits = extract(b, d->own, 32, first + STEP * step, STEP);
    } else if (step % 2 == 0) {
        bits = extract(b, d->own, 32, first + step / 2 * sign->bits, STEP);
    } else {
        const ir_val seven = field_bits(d, sign, STEP * step);
        const ir_val parity = shift_bits(b, masked(b, gpu_apply1(b, GPU_POPCOUNT, seven), 1), 3);
        bits = ir_binary(b, IR_OR, parity, shift_bits(b, seven, -STEP));
    }
    return masked(b, ir_immediate(b, IR_MUL, bits, 0x00204081), EACH_BYTE);
}

static ir_val apply_signs(const chunk_decoder *d, ir_val values, int step)
{
    ir_builder *b = d->b;
    const ir_val ones = step_signs(d, step);
    const ir_val flipped = ir_binary(b, IR_XOR, values, ir_immediate(b, IR_MUL, ones, 0xff));
    if (d->layout->traits.table->low > 0)
        return ir_binary(b, IR_ADD, flipped, ones);
    /* Negating a zero would carry into the next byte. */
    const ir_val low = ir_binary(b, IR_ADD, masked(b, flipped, 0x7f7f7f7f), ones);
    return ir_binary(b, IR_XOR, low, masked(b, flipped, 0x80808080));
}

/* Decodes the steps of the grid point that holds this one. */
static void decode_point(chunk_decoder *d, int step)
{
    const format_traits *traits = &d->layout->traits;
    const int steps = traits->point_size / STEP, first = step - step % steps;
    const ir_val index = field_bits(d, traits->code, STEP * step);
    const ir_address at = table_entry(d, IR_I8, index, traits->point_size);
    const ir_val point = ir_load(d->b, (ir_type){IR_U32, steps}, at);
    for (int i = 0; i < steps; i++) {
        const ir_val values = steps > 1 ? ir_lane(d->b, point, i) : point;
        d->step[first + i] = traits->sign ? apply_signs(d, values, first + i) : values;
    }
}

/* In the high byte of each half, the digit at `place` of the fraction in its low byte. */
static ir_val digits_at(ir_builder *b, ir_val fractions, int place)
{
    for (int i = 0; i <= place; i++)
        fractions = ir_immediate(b, IR_MUL, masked(b, fractions, 0x00ff00ff), 3);
    return fractions;
}

static ir_val decode_digits(const chunk_decoder *d, int step)
{
    ir_builder *b = d->b;
    if (STEP * step < WORD_DIGITS) {
        const ir_val even = digits_at(b, d->own[0], step);
        const ir_val odd = digits_at(b, shift_bits(b, d->own[0], -8), step);
        return gpu_apply3(b, GPU_PERMUTE, even, odd, gpu_word(b, 0x7351));
    }
    const int place = (STEP * step - WORD_DIGITS) / 2;
    const ir_val fractions = gpu_apply3(b, GPU_PERMUTE, d->own[1], d->own[1], gpu_word(b, 0x0100));
    const ir_val first = digits_at(b, fractions, place);
    ir_val second;
    if (place + 1 < BYTE_DIGITS) {
        second = digits_at(b, fractions, place + 1);
    } else {
        const ir_val last_two = extract(b, d->own, 32, 8 * DIGIT_BYTES, 4);
        second = masked(b, ir_immediate(b, IR_MUL, last_two, 1 << 8 | 1 << 22), 0x03000300);
    }
    return gpu_apply3(b, GPU_PERMUTE, first, second, gpu_word(b, 0x7531));
}

static ir_val decode_codes(const chunk_decoder *d, int step)
{
    ir_builder *b = d->b;
    const gpu_layout *l = d->layout;
    if (!l->in_steps)
        return look_up_nibbles(d, step);
    const format_field *code = l->traits.code;
    const ir_val codes = code->ternary ? decode_digits(d, step)
                                       : extract(b, d->own, 8, step * code->bits, code->bits);
    if (!l->traits.table)
        return ir_immediate(b, IR_XOR, codes, (int64_t)code_flip(l) * EACH_BYTE);
    const ir_val paired = ir_binary(b, IR_OR, codes, shift_bits(b, codes, -4));
    return look_up(d, 0, gpu_apply3(b, GPU_PERMUTE, paired, paired, gpu_word(b, 0x20)));
}

ir_val chunk_step(chunk_decoder *d, int step)
{
    if (!d->step[step].id && d->layout->traits.point_size)
        decode_point(d, step);
    if (!d->step[step].id)
        d->step[step] = decode_codes(d, step);
    return d->step[step];
}

/* Bytes of a step, made unsigned, under the exponent of a float whose last bit is worth 1. Taking
 * `bias` from that float leaves the value. */
static ir_val as_fraction(chunk_decoder *d, int step, uint32_t exponent, uint32_t picks, int *bias)
{
    ir_builder *b = d->b;
    const int lift = is_signed_form(d->layout) ? 128 : 0;
    const ir_val bytes = ir_immediate(b, IR_XOR, chunk_step(d, step), (int64_t)lift * EACH_BYTE);
    *bias += lift + gpu_value_centre(d->layout);
    return gpu_apply3(b, GPU_PERMUTE, bytes, gpu_word(b, exponent), gpu_word(b, picks));
}

static ir_val decode_value(chunk_decoder *d, int element)
{
    ir_builder *b = d->b;
    const format_traits *traits = &d->layout->traits;
    if (traits->integral) {
        int bias = 1 << 23;
        const ir_val bits =
            as_fraction(d, element / STEP, 0x4b000000, 0x7440 + (uint32_t)element % STEP, &bias);
        return ir_binary(b, IR_SUB, ir_as(b, IR_F32, bits), gpu_float(b, (float)bias));
    }
    if (traits->code->kind ==
        FIELD_E4M3) { /* elements 0 and 2 of a step go together, as do 1 and 3 */
        const ir_val halves =
            e4m3_halves(b, shift_bits(b, d->own[element / STEP], element % 2 ? 0 : 8));
        return from_e4m3_half(b, shift_bits(b, halves, element % STEP / 2 * -16));
    }
    if (!traits->table)
        return field_value(d, traits->code, element);
    const ir_val index =
        traits->code->ternary
            ? masked(b, shift_bits(b, decode_digits(d, element / STEP), element % STEP * -8), 3)
            : field_bits(d, traits->code, element);
    return ir_load(b, ir_scalar(IR_F32), table_entry(d, IR_F32, index, sizeof(float)));
}

ir_val chunk_weight(chunk_decoder *d, int element)
{
    const int group = element / d->layout->group;
    const ir_val value = decode_value(d, element);
    if (d->layout->traits.bare)
        return value;
    if (!d->offset[group].id)
        return ir_binary(d->b, IR_MUL, value, d->scale[group]);
    return gpu_apply3(d->b, GPU_FMA, value, d->scale[group], d->offset[group]);
}

static ir_val twice(ir_builder *b, ir_val x)
{
    return gpu_apply2(b, GPU_PACK_F16, x, x);
}

ir_val chunk_pair(chunk_decoder *d, int pair)
{
    ir_builder *b = d->b;
    const format_traits *traits = &d->layout->traits;
    if (traits->bare && !d->amplified)
        return d->own[pair];
    if (!traits->bare && !traits->integral) {
        const ir_val low = chunk_weight(d, 2 * pair), high = chunk_weight(d, 2 * pair + 1);
        return gpu_apply2(b, GPU_PACK_F16, low, high);
    }
    const int group = 2 * pair / d->layout->group;
    if (!d->scales[group].id) {
        d->scales[group] = twice(b, d->scale[group]);
        d->offsets[group] = d->offset[group].id ? twice(b, d->offset[group]) : gpu_word(b, 0);
    }
    if (traits->bare)
        return gpu_apply3(b, GPU_FMA_F16X2, d->own[pair], d->scales[group], d->offsets[group]);
    int bias = 1 << 10;
    const ir_val bits = as_fraction(d, pair / 2, 0x64, pair % 2 ? 0x4342 : 0x4140, &bias);
    const ir_val values = gpu_apply2(b, GPU_SUB_F16X2, bits, twice(b, gpu_float(b, (float)bias)));
    return gpu_apply3(b, GPU_FMA_F16X2, values, d->scales[group], d->offsets[group]);
}
