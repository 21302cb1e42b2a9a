/* The reference decoder: interprets a checked description, in float64. */
#include "templates/format.h"

typedef struct {
    const weight_format *format;
    const uint8_t *block;
    const double *values; /* of each field, at this element */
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

static unsigned digit_of(unsigned byte, int64_t place)
{
    while (place-- > 0)
        byte = byte * 3 % 256;
    return byte * 3 >> 8;
}

static double evaluate(const decoder *d, const expr *node)
{
    const weight_format *f = d->format;
    switch (node->op) {
    case EXPR_NUMBER: return node->number;
    case EXPR_INDEX: return d->index;
    case EXPR_FIELD: return d->values[node->which];
    case EXPR_TABLE: return f->entries[f->tables[node->which].first + integer(d, node->arg[0])];
    case EXPR_BITS: return read_bits(d, node);
    case EXPR_DIGIT: return digit_of(d->block[integer(d, node->arg[0])], integer(d, node->arg[1]));
    case EXPR_CHOOSE: return evaluate(d, node->arg[integer(d, node->arg[0]) ? 1 : 2]);
    case EXPR_ADD: return evaluate(d, node->arg[0]) + evaluate(d, node->arg[1]);
    case EXPR_SUB: return evaluate(d, node->arg[0]) - evaluate(d, node->arg[1]);
    case EXPR_MUL: return evaluate(d, node->arg[0]) * evaluate(d, node->arg[1]);
    default:
        return (double)expr_apply(node->op, integer(d, node->arg[0]), integer(d, node->arg[1]));
    }
}

double format_evaluate(const weight_format *format, const expr *node, const double *values,
                       int element)
{
    static const uint8_t unread[FORMAT_MAX_BYTES];
    return evaluate(&(decoder){format, unread, values, element}, node);
}

void format_decode(const weight_format *format, const uint8_t *block, double *weights)
{
    double numbers[FORMAT_MAX_FIELDS] = {0}, values[FORMAT_MAX_FIELDS];
    int next[FORMAT_MAX_FIELDS] = {0}; /* each field's next value */
    for (int element = 0; element < format->elements; element++) {
        for (int f = 0; f < format->field_count; f++) {
            const format_field *field = &format->fields[f];
            if (element * field->count == next[f] * format->elements) {
                const decoder d = {format, block, values, next[f]++};
                values[f] = numbers[f] = field_number(field, (uint32_t)integer(&d, field->source));
            }
            if (field->kind == FIELD_SIGNS7)
                values[f] = (unsigned)numbers[f] >> element % 8 & 1 ? -1 : 1;
        }
        weights[element] = format_evaluate(format, format->weight, values, element);
    }
}

static uint8_t with_digit(uint8_t byte, int place, unsigned digit)
{
    unsigned number = 0, base = 1;
    for (int i = 0; i < BYTE_DIGITS; i++, base *= 3)
        number = 3 * number + (i == place ? (digit < 2 ? digit : 2) : digit_of(byte, i));
    return (uint8_t)((number * 256 + base - 1) / base);
}

void format_set(const weight_format *format, const format_field *field, int index, uint32_t bits,
                uint8_t *block)
{
    if (field->ternary) {
        const digit_origin at = format->digits[field->first + index];
        block[at.byte] = with_digit(block[at.byte], at.place, bits);
        return;
    }
    /* A run of bits that are neighbours in one byte at a time. */
    const int16_t *origins = format->origins[field->first + index];
    for (int bit = 0, run; bit < field->bits; bit += run) {
        const unsigned origin = (unsigned)origins[bit], shift = origin % 8;
        for (run = 1; bit + run < field->bits && shift + (unsigned)run < 8 &&
                      origins[bit + run] == origins[bit] + run;)
            run++;
        const unsigned mask = ((1u << run) - 1) << shift;
        block[origin / 8] = (uint8_t)((block[origin / 8] & ~mask) | (bits >> bit << shift & mask));
    }
}
