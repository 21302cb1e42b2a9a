/* The reference decoder: interprets a checked description, in float64. */
#include <math.h>
#include <string.h>

#include "templates/format.h"

typedef struct {
    const weight_format *format;
    const uint8_t *block;
    const double *values; /* of all fields, once they are read */
    int index;
} decoder;

int64_t expr_apply(expr_op op, int64_t x, int64_t y)
{
    switch (op) {
    case EXPR_ADD: return x + y;
    case EXPR_SUB: return x - y;
    case EXPR_MUL: return x * y;
    case EXPR_DIV: return x / y;
    case EXPR_MOD: return x % y;
    case EXPR_SHL: return x << y;
    case EXPR_SHR: return x >> y;
    case EXPR_AND: return x & y;
    case EXPR_OR: return x | y;
    case EXPR_XOR: return x ^ y;
    case EXPR_LESS: return x < y;
    case EXPR_AT_MOST: return x <= y;
    default: return x == y;
    }
}

static double from_f32(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return (double)value;
}

static double from_f16(uint32_t bits)
{
    const int exponent = (int)(bits >> 10 & 31);
    const double fraction = bits & 1023, sign = bits >> 15 ? -1 : 1;
    if (exponent == 31)
        return fraction == 0 ? sign * HUGE_VAL : (double)NAN;
    return sign * (exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24));
}

double field_number(const format_field *field, uint32_t bits)
{
    switch (field->kind) {
    case FIELD_SIGNED: return bits - ldexp(bits >> (field->bits - 1), field->bits);
    case FIELD_F16: return from_f16(bits);
    case FIELD_BF16: return from_f32(bits << 16);
    case FIELD_F32: return from_f32(bits);
    case FIELD_E8M0: return ldexp(1, (int)bits - 127);
    default: return bits;
    }
}

static double evaluate(const decoder *d, const expr *node);

static int64_t integer(const decoder *d, const expr *node)
{
    return (int64_t)evaluate(d, node);
}

static double read_bits(const decoder *d, const expr *node)
{
    const int64_t first = 8 * integer(d, node->arg[0]) + integer(d, node->arg[1]);
    const int64_t width = integer(d, node->arg[2]);
    uint64_t window = 0;
    for (int64_t byte = (first + width - 1) / 8; byte >= first / 8; byte--)
        window = window << 8 | d->block[byte];
    return (double)(window >> first % 8 & (((uint64_t)1 << width) - 1));
}

static double evaluate(const decoder *d, const expr *node)
{
    const weight_format *f = d->format;
    switch (node->op) {
    case EXPR_NUMBER: return node->number;
    case EXPR_INDEX: return d->index;
    case EXPR_FIELD:
        return d->values[f->fields[node->which].first +
                         d->index * f->fields[node->which].count / f->elements];
    case EXPR_TABLE: return f->entries[f->tables[node->which].first + integer(d, node->arg[0])];
    case EXPR_BITS: return read_bits(d, node);
    case EXPR_CHOOSE: return evaluate(d, node->arg[integer(d, node->arg[0]) ? 1 : 2]);
    case EXPR_ADD: return evaluate(d, node->arg[0]) + evaluate(d, node->arg[1]);
    case EXPR_SUB: return evaluate(d, node->arg[0]) - evaluate(d, node->arg[1]);
    case EXPR_MUL: return evaluate(d, node->arg[0]) * evaluate(d, node->arg[1]);
    default:
        return (double)expr_apply(node->op, integer(d, node->arg[0]), integer(d, node->arg[1]));
    }
}

void format_decode(const weight_format *format, const uint8_t *block, double *weights)
{
    double values[FORMAT_MAX_VALUES];
    decoder d = {format, block, values, 0};
    for (const format_field *field = format->fields; field < format->fields + format->field_count;
         field++)
        for (d.index = 0; d.index < field->count; d.index++)
            values[field->first + d.index] =
                field_number(field, (uint32_t)integer(&d, field->source));
    for (d.index = 0; d.index < format->elements; d.index++)
        weights[d.index] = evaluate(&d, format->weight);
}

void format_set(const weight_format *format, const format_field *field, int index, uint32_t bits,
                uint8_t *block)
{
    for (int bit = 0; bit < field->bits; bit++) {
        const int origin = format->origins[field->first + index][bit];
        const unsigned others = block[origin / 8] & ~(1u << origin % 8);
        block[origin / 8] = (uint8_t)(others | (bits >> bit & 1) << origin % 8);
    }
}
