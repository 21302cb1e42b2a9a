/* One thread reads an element by running its format's description, and writes a whole block. */
#include <stdlib.h>

#include "templates/graph/encode.h"
#include "templates/graph_gpu/parts.h"
#include "templates/numbers.h"

typedef struct {
    ir_builder *b;
    const weight_format *format;
    ir_val block;
    ir_val word;  /* the whole block, if it has been loaded */
    ir_val index; /* integers are uint32 that wrap */
} reader;

static ir_val evaluate(const reader *r, const expr *node);

static ir_val byte_at(const reader *r, ir_val byte)
{
    ir_builder *b = r->b;
    if (r->word.id)
        return ir_immediate(b, IR_AND, ir_binary(b, IR_SHR, r->word, shift_bits(b, byte, 3)), 255);
    const ir_val address = ir_binary(b, IR_ADD, r->block, ir_as(b, IR_I32, byte));
    return ir_convert(b, IR_U32, ir_load(b, ir_scalar(IR_U8), ir_at(address, 0)));
}

/* The most bytes that a run of bits touches. */
static int bytes_spanned(const expr *node)
{
    const int bit = node->arg[1]->op == EXPR_NUMBER ? (int)node->arg[1]->number % 8 : 7;
    const int width = node->arg[2]->op == EXPR_NUMBER ? (int)node->arg[2]->number : 32;
    return (bit + width + 7) / 8;
}

static ir_val read_bits(const reader *r, const expr *node)
{
    ir_builder *b = r->b;
    const ir_val start = shift_bits(b, evaluate(r, node->arg[0]), 3);
    const ir_val first = ir_binary(b, IR_ADD, start, evaluate(r, node->arg[1]));
    const ir_val width = evaluate(r, node->arg[2]);
    const ir_val mask =
        ir_binary(b, IR_SHR, gpu_word(b, UINT32_MAX), ir_binary(b, IR_SUB, gpu_word(b, 32), width));
    if (r->word.id)
        return ir_binary(b, IR_AND, ir_binary(b, IR_SHR, r->word, first), mask);
    const ir_val low = shift_bits(b, first, -3), bit = ir_immediate(b, IR_AND, first, 7);
    const ir_val high =
        shift_bits(b, ir_immediate(b, IR_SUB, ir_binary(b, IR_ADD, first, width), 1), -3);
    ir_val bits = ir_binary(b, IR_SHR, byte_at(r, low), bit);
    for (int i = 1; i < bytes_spanned(node); i++) {
        const ir_val byte = byte_at(r, ir_min(b, ir_immediate(b, IR_ADD, low, i), high));
        const ir_val distance = ir_binary(b, IR_SUB, gpu_word(b, 8 * (uint32_t)i - 1), bit);
        const ir_val moved = shift_bits(b, ir_binary(b, IR_SHL, byte, distance), 1);
        bits = ir_binary(b, IR_OR, bits, moved);
    }
    return ir_binary(b, IR_AND, bits, mask);
}

static ir_val read_digit(const reader *r, const expr *node)
{
    static const uint8_t powers[BYTE_DIGITS] = {1, 3, 9, 27, 81};
    ir_builder *b = r->b;
    const ir_val byte = byte_at(r, evaluate(r, node->arg[0]));
    const ir_val place = ir_as(b, IR_I32, evaluate(r, node->arg[1]));
    const ir_address at = word_at(b, ir_data(b, powers, sizeof powers), place, 1);
    const ir_val power = ir_convert(b, IR_U32, ir_load(b, ir_scalar(IR_U8), at));
    const ir_val moved = ir_immediate(b, IR_AND, ir_binary(b, IR_MUL, byte, power), 255);
    return shift_bits(b, ir_immediate(b, IR_MUL, moved, 3), -8);
}

static ir_val read_table(const reader *r, const expr *node)
{
    ir_builder *b = r->b;
    const format_table *table = &r->format->tables[node->which];
    const double *entries = r->format->entries + table->first;
    const ir_val index = ir_as(b, IR_I32, evaluate(r, node->arg[0]));
    union {
        float real;
        uint32_t integer;
    } *words = calloc((size_t)table->count, sizeof *words);
    if (!words) {
        ir_fail(b, "out of memory");
        return index;
    }
    for (int i = 0; i < table->count; i++) {
        if (table->real)
            words[i].real = (float)entries[i];
        else
            words[i].integer = (uint32_t)(int64_t)entries[i];
    }
    const ir_val data = ir_data(b, words, (size_t)table->count * sizeof *words);
    free(words);
    return ir_load(b, ir_scalar(table->real ? IR_F32 : IR_U32), word_at(b, data, index, 4));
}

/* The eighth sign is the parity of the seven. */
static ir_val own_sign(const reader *r, ir_val seven)
{
    ir_builder *b = r->b;
    const ir_val eighth = shift_bits(b, gpu_apply1(b, GPU_POPCOUNT, seven), 7);
    const ir_val place = ir_immediate(b, IR_AND, r->index, 7);
    const ir_val bit = ir_binary(b, IR_SHR, ir_binary(b, IR_OR, seven, eighth), place);
    return ir_binary(b, IR_SUB, gpu_word(b, 1), shift_bits(b, ir_immediate(b, IR_AND, bit, 1), 1));
}

static ir_val read_field(const reader *r, const format_field *field)
{
    ir_builder *b = r->b;
    reader of_field = *r;
    of_field.index = field->count == 1
                         ? gpu_word(b, 0)
                         : ir_immediate(b, IR_DIV, r->index, r->format->elements / field->count);
    const ir_val bits = evaluate(&of_field, field->source);
    if (field->kind == FIELD_F16)
        return gpu_apply1(b, GPU_FROM_F16, bits);
    if (field->kind == FIELD_SIGNS7)
        return own_sign(r, bits);
    return ir_as(b, field_is_real(field) ? IR_F32 : IR_U32, field_numbers(b, field, bits));
}

static ir_val evaluate_as(const reader *r, const expr *node, bool real)
{
    const ir_val value = evaluate(r, node);
    return real && !node->real ? gpu_apply1(r->b, GPU_TO_FLOAT, ir_as(r->b, IR_I32, value)) : value;
}

/* The branch that is not taken may read outside the block. */
static ir_val choose(const reader *r, const expr *node)
{
    ir_builder *b = r->b;
    const ir_val result = ir_var(b, node->real ? gpu_float(b, 0) : gpu_word(b, 0));
    ir_if_less(b, gpu_word(b, 0), evaluate(r, node->arg[0]));
    ir_set(b, result, evaluate_as(r, node->arg[1], node->real));
    ir_else(b);
    ir_set(b, result, evaluate_as(r, node->arg[2], node->real));
    ir_end(b);
    return ir_get(b, result);
}

static ir_val binary(const reader *r, const expr *node)
{
    static const ir_op direct[] = {[EXPR_ADD] = IR_ADD, [EXPR_SUB] = IR_SUB, [EXPR_MUL] = IR_MUL,
                                   [EXPR_DIV] = IR_DIV, [EXPR_SHL] = IR_SHL, [EXPR_SHR] = IR_SHR,
                                   [EXPR_AND] = IR_AND, [EXPR_OR] = IR_OR,   [EXPR_XOR] = IR_XOR};
    ir_builder *b = r->b;
    const ir_val x = evaluate_as(r, node->arg[0], node->real);
    const ir_val y = evaluate_as(r, node->arg[1], node->real);
    const ir_val no = gpu_word(b, 0), yes = gpu_word(b, 1);
    if (node->op == EXPR_MOD)
        return ir_binary(b, IR_SUB, x, ir_binary(b, IR_MUL, ir_binary(b, IR_DIV, x, y), y));
    if (node->op < EXPR_LESS)
        return ir_binary(b, direct[node->op], x, y);
    if (node->op == EXPR_EQUAL)
        return ir_choose(b, no, ir_binary(b, IR_XOR, x, y), no, yes);
    const ir_val difference = ir_as(b, IR_I32, ir_binary(b, IR_SUB, x, y));
    return ir_choose(b, difference, gpu_int(b, node->op == EXPR_AT_MOST), yes, no);
}

static ir_val evaluate(const reader *r, const expr *node)
{
    switch (node->op) {
    case EXPR_NUMBER:
        return node->real ? gpu_float(r->b, (float)node->number)
                          : gpu_word(r->b, (uint32_t)(int64_t)node->number);
    case EXPR_INDEX: return r->index;
    case EXPR_FIELD: return read_field(r, &r->format->fields[node->which]);
    case EXPR_TABLE: return read_table(r, node);
    case EXPR_BITS: return read_bits(r, node);
    case EXPR_DIGIT: return read_digit(r, node);
    case EXPR_CHOOSE: return choose(r, node);
    default: return binary(r, node);
    }
}

static ir_val weight_of(reader r)
{
    return evaluate_as(&r, r.format->weight, true);
}

ir_val read_element(ir_builder *b, const weight_format *format, ir_val block, ir_val index)
{
    reader r = {b, format, block, .index = ir_as(b, IR_U32, index)};
    if (is_one_word(format)) {
        const ir_type type = ir_scalar(format->bytes == 2 ? IR_U16 : IR_U32);
        r.word = ir_convert(b, IR_U32, ir_load(b, type, ir_at(block, 0)));
    }
    return weight_of(r);
}

void read_elements(ir_builder *b, const weight_format *format, ir_val row, ir_val first, int count,
                   ir_val *values)
{
    const int per_word = is_one_word(format) ? 4 / format->bytes : 0;
    if (per_word && count >= 2 * per_word) {
        const ir_val words =
            ir_load(b, (ir_type){IR_U32, count / per_word}, word_at(b, row, first, format->bytes));
        for (int i = 0; i < count; i++) {
            const ir_val word =
                shift_bits(b, ir_lane(b, words, i / per_word), -16 * (i % per_word));
            values[i] = weight_of((reader){b, format, .word = word, .index = gpu_word(b, 0)});
        }
        return;
    }
    const int run = format->elements % count ? 1 : count;
    for (int done = 0; done < count; done += run) {
        ir_val index = ir_immediate(b, IR_ADD, first, done);
        const ir_val number = divide(b, &index, gpu_int(b, format->elements));
        const ir_val block = gpu_far(b, row, number, ir_index(b, format->bytes));
        for (int i = 0; i < run; i++)
            values[done + i] = read_element(b, format, block, ir_immediate(b, IR_ADD, index, i));
    }
}

/* Adding the power of two whose last bit is the float16's rounds to nearest, ties to even. */
static ir_val to_half(ir_builder *b, ir_val x)
{
    const ir_val bits = ir_as(b, IR_U32, x), size = ir_immediate(b, IR_AND, bits, INT32_MAX);
    const ir_val finite = ir_min(b, size, gpu_word(b, 143 << 23));
    const ir_val exponent = larger_of(b, shift_bits(b, finite, -23), gpu_word(b, 113));
    const ir_val rounder = shift_bits(b, ir_immediate(b, IR_ADD, exponent, 13), 23);
    const ir_val term = ir_as(b, IR_F32, finite);
    const ir_val sum = ir_as(b, IR_U32, ir_binary(b, IR_ADD, term, ir_as(b, IR_F32, rounder)));
    const ir_val steps = ir_binary(b, IR_SUB, sum, rounder);
    const ir_val half =
        ir_binary(b, IR_ADD, steps, shift_bits(b, ir_immediate(b, IR_SUB, exponent, 113), 10));
    const ir_val kept = ir_choose(b, gpu_word(b, 0x7f800000), size, gpu_word(b, 0x7e00), half);
    return ir_binary(b, IR_OR, kept, ir_immediate(b, IR_AND, shift_bits(b, bits, -16), 0x8000));
}

static ir_val float_bits(ir_builder *b, const format_field *field, ir_val x)
{
    if (field->kind == FIELD_F16)
        return to_half(b, x);
    return field->kind == FIELD_BF16 ? gpu_apply2(b, GPU_PACK_BF16, x, gpu_float(b, 0))
                                     : ir_as(b, IR_U32, x);
}

/* Adds a field's value to the block's bytes. Bits that stay neighbours move together. */
static void place_value(ir_builder *b, const weight_format *format, const format_field *field,
                        int index, ir_val bits, ir_val *bytes)
{
    const int16_t *origins = format->origins[field->first + index];
    for (int first = 0, end; first < field->bits; first = end) {
        for (end = first + 1;
             end < field->bits && origins[end] == origins[end - 1] + 1 && origins[end] % 8;)
            end++;
        const ir_val run =
            ir_immediate(b, IR_AND, shift_bits(b, bits, -first), (1 << (end - first)) - 1);
        ir_val *byte = &bytes[origins[first] / 8];
        *byte = ir_combine(b, IR_OR, *byte, shift_bits(b, run, origins[first] % 8));
    }
}

static ir_val choose_scale(ir_builder *b, const block_parts *parts, const ir_val *values, int count,
                           ir_val *low)
{
    ir_val high = *low = values[0];
    for (int i = 1; i < count; i++) {
        high = larger_of(b, high, values[i]);
        *low = ir_min(b, *low, values[i]);
    }
    const ir_val depth = ir_binary(b, IR_SUB, gpu_float(b, 0), *low);
    const float codes = (float)(1 << parts->code->bits);
    if (parts->offset)
        return ir_binary(b, IR_DIV, sum_of(b, high, depth), gpu_float(b, codes - 1));
    if (parts->zero)
        return ir_binary(b, IR_DIV, ir_choose(b, high, depth, *low, high),
                         gpu_float(b, -codes / 2));
    return ir_binary(b, IR_DIV, larger_of(b, high, depth), gpu_float(b, codes / 2 - 1));
}

static void quantize(ir_builder *b, const weight_format *format, const block_parts *parts,
                     const ir_val *values, ir_val *bytes)
{
    ir_val low;
    const ir_val scale = choose_scale(b, parts, values, format->elements, &low);
    const ir_val exponent = ir_immediate(b, IR_AND, ir_as(b, IR_U32, scale), 0x7f800000);
    const ir_val reciprocal = ir_binary(b, IR_DIV, gpu_float(b, 1), scale);
    const ir_val inverse = ir_choose(b, gpu_word(b, 0), exponent, reciprocal, gpu_float(b, 0));
    const ir_val top = gpu_float(b, (float)((1 << parts->code->bits) - 1 - parts->zero));
    place_value(b, format, parts->scale, 0, to_half(b, scale), bytes);
    if (parts->offset)
        place_value(b, format, parts->offset, 0, to_half(b, low), bytes);
    for (int i = 0; i < format->elements; i++) {
        const ir_val x = parts->offset ? ir_binary(b, IR_SUB, values[i], low) : values[i];
        const ir_val steps = ir_min(b, ir_binary(b, IR_MUL, x, inverse), top);
        const ir_val code = ir_as(b, IR_U32, gpu_apply1(b, GPU_ROUND, steps));
        place_value(b, format, parts->code, i, ir_immediate(b, IR_ADD, code, parts->zero), bytes);
    }
}

void write_block(ir_builder *b, const weight_format *format, ir_val block, const ir_val *values)
{
    if (format->elements == 1) {
        const ir_val bits = float_bits(b, format->fields, values[0]);
        ir_store(b, ir_at(block, 0), ir_convert(b, format->bytes == 2 ? IR_U16 : IR_U32, bits));
        return;
    }
    block_parts parts;
    ir_val bytes[FORMAT_MAX_BYTES] = {0};
    if (!find_block_parts(format, &parts))
        ir_fail(b, "a format cannot be written");
    else
        quantize(b, format, &parts, values, bytes);
    for (int i = 0; i < format->bytes; i++)
        ir_store(b, ir_at(block, i), ir_convert(b, IR_U8, bytes[i].id ? bytes[i] : gpu_word(b, 0)));
}
