/* Runs each expression on a block of unknown bytes. That bounds every value, and shows which bit
 * of the block each bit of a field comes from. */
#include <stdlib.h>

#include "templates/format.h"
#include "templates/integers.h"

enum { ZERO = -1, MIXED = -2 }; /* origins other than a bit of the block */
/* Keeps every integer, and every product of two, exact. */
static const int64_t largest = (int64_t)1 << 40;

typedef struct {
    int64_t low, high;
    bool traced; /* not negative, below 2^32, and `origin` is filled */
    int16_t origin[32];
    bool is_digit; /* one digit(), untouched */
    digit_origin digit;
} abstract;

typedef struct {
    const weight_format *format;
    int index;
    format_error *error;
} checker;

#define FAIL(c, node, ...) format_fail((c)->error, (node)->line, (node)->column, __VA_ARGS__)

static abstract between(int64_t low, int64_t high)
{
    return (abstract){.low = low, .high = high};
}

static bool is_known(const abstract *x)
{
    return x->low == x->high;
}

static abstract read_bits(const checker *c, const expr *node, const abstract *arg)
{
    const int64_t width = arg[2].low, first = 8 * arg[0].low + arg[1].low;
    if (!is_known(&arg[0]) || !is_known(&arg[1]) || !is_known(&arg[2]))
        FAIL(c, node, "the place of a read may depend only on i");
    else if (width < 1 || width > 32)
        FAIL(c, node, "a read takes 1 to 32 bits, not %lld", (long long)width);
    else if (first < 0 || first + width > 8 * (int64_t)c->format->bytes)
        FAIL(c, node, "at i = %d this reads outside the block of %d bytes", c->index,
             c->format->bytes);
    if (c->error->text[0])
        return between(0, 0);
    abstract result = {.high = ((int64_t)1 << width) - 1, .traced = true};
    for (int bit = 0; bit < 32; bit++)
        result.origin[bit] = (int16_t)(bit < width ? first + bit : ZERO);
    return result;
}

static abstract read_digit(const checker *c, const expr *node, const abstract *arg)
{
    read_bits(c, node, (abstract[]){arg[0], between(0, 0), between(8, 8)});
    if (!is_known(&arg[1]) || arg[1].low < 0 || arg[1].low >= BYTE_DIGITS)
        FAIL(c, node, "at i = %d this is not one of a byte's digits 0 to %d", c->index,
             BYTE_DIGITS - 1);
    return (abstract){
        .high = 2, .is_digit = true, .digit = {(int16_t)arg[0].low, (int16_t)arg[1].low}};
}

/* Where bit `bit` of x op y comes from. x is traced. */
static int origin_of(expr_op op, const abstract *x, const abstract *y, int bit)
{
    const int own = x->origin[bit];
    if (y->traced && (op == EXPR_OR || op == EXPR_XOR || op == EXPR_ADD)) {
        if (own == ZERO || y->origin[bit] == ZERO)
            return own == ZERO ? y->origin[bit] : own;
    } else if (is_known(y) && op == EXPR_AND) {
        return y->low >> bit & 1 ? own : ZERO;
    } else if (is_known(y) && (op == EXPR_SHL || op == EXPR_SHR)) {
        const int64_t from = op == EXPR_SHL ? bit - y->low : bit + y->low;
        return from >= 0 && from < 32 ? x->origin[from] : ZERO;
    }
    return MIXED;
}

static void trace(abstract *result, expr_op op, const abstract *x, const abstract *y)
{
    if (op == EXPR_AND && !x->traced && y->traced) {
        trace(result, op, y, x);
        return;
    }
    result->traced = x->traced && result->high <= UINT32_MAX;
    for (int bit = 0; result->traced && bit < 32; bit++) {
        result->origin[bit] = (int16_t)origin_of(op, x, y, bit);
        result->traced = result->origin[bit] != MIXED;
    }
}

/* For operators that are monotonic in each operand. */
static abstract from_corners(expr_op op, const abstract *x, const abstract *y)
{
    abstract result = between(INT64_MAX, INT64_MIN);
    for (int corner = 0; corner < 4; corner++) {
        const int64_t value =
            expr_apply(op, corner & 1 ? x->high : x->low, corner & 2 ? y->high : y->low);
        result = between(min_i64(result.low, value), max_i64(result.high, value));
    }
    return result;
}

static abstract range_of(expr_op op, const abstract *x, const abstract *y)
{
    if (is_known(x) && is_known(y))
        return from_corners(op, x, y);
    int64_t ones = 0;
    while (ones < max_i64(x->high, y->high))
        ones = 2 * ones + 1;
    switch (op) {
    case EXPR_AND: return between(0, min_i64(x->high, y->high));
    case EXPR_OR:
    case EXPR_XOR: return between(0, ones);
    case EXPR_MOD: return between(0, y->high - 1);
    case EXPR_EQUAL: return between(0, 1);
    default: return from_corners(op, x, y);
    }
}

static double magnitude(const abstract *x)
{
    return (double)max_i64(-x->low, x->high);
}

static abstract binary(const checker *c, const expr *node, const abstract *x, const abstract *y)
{
    const expr_op op = node->op;
    const bool shifts = op == EXPR_SHL || op == EXPR_SHR;
    if (op >= EXPR_DIV && op <= EXPR_XOR && (x->low < 0 || y->low < 0))
        FAIL(c, node, "at i = %d an operand of this operator can be negative", c->index);
    else if ((op == EXPR_DIV || op == EXPR_MOD) && y->low == 0)
        FAIL(c, node, "at i = %d this can divide by zero", c->index);
    else if (shifts && y->high > 31)
        FAIL(c, node, "at i = %d this can shift by more than 31", c->index);
    else if ((op == EXPR_MUL && magnitude(x) * magnitude(y) > (double)largest) ||
             (op == EXPR_SHL && x->high > largest >> y->high))
        FAIL(c, node, "at i = %d this can exceed 2^40", c->index);
    if (c->error->text[0])
        return between(0, 0);
    abstract result = range_of(op, x, y);
    trace(&result, op, x, y);
    return result;
}

static abstract evaluate(const checker *c, const expr *node);

static abstract choose(const checker *c, const expr *node)
{
    const abstract test = evaluate(c, node->arg[0]);
    if (is_known(&test))
        return evaluate(c, node->arg[test.low ? 1 : 2]);
    const abstract yes = evaluate(c, node->arg[1]), no = evaluate(c, node->arg[2]);
    return between(min_i64(yes.low, no.low), max_i64(yes.high, no.high));
}

static abstract look_up(const checker *c, const expr *node, const abstract *index)
{
    const format_table *table = &c->format->tables[node->which];
    if (index->low < 0 || index->high >= table->count)
        FAIL(c, node, "at i = %d the index can be outside the %d entries of '%s'", c->index,
             table->count, table->name);
    else if (is_known(index)) {
        const int64_t entry = (int64_t)c->format->entries[table->first + index->low];
        return between(entry, entry);
    }
    return between((int64_t)table->low, (int64_t)table->high);
}

static abstract field_range(const format_field *field)
{
    const int64_t count = (int64_t)1 << field->bits;
    if (field->kind == FIELD_SIGN || field->kind == FIELD_SIGNS7)
        return between(-1, 1);
    if (field->ternary && field->kind == FIELD_UNSIGNED)
        return between(0, 2);
    return field->kind == FIELD_SIGNED ? between(-count / 2, count / 2 - 1) : between(0, count - 1);
}

/* A real expression has no range: only the integer ones inside it are checked. */
static abstract evaluate(const checker *c, const expr *node)
{
    if (node->op == EXPR_CHOOSE)
        return choose(c, node);
    abstract arg[3] = {0};
    for (int i = 0; i < 3 && node->arg[i]; i++)
        arg[i] = evaluate(c, node->arg[i]);
    switch (node->op) {
    case EXPR_NUMBER: return between((int64_t)node->number, (int64_t)node->number);
    case EXPR_INDEX: return between(c->index, c->index);
    case EXPR_FIELD: return field_range(&c->format->fields[node->which]);
    case EXPR_TABLE: return look_up(c, node, &arg[0]);
    case EXPR_BITS: return read_bits(c, node, arg);
    case EXPR_DIGIT: return read_digit(c, node, arg);
    default: return node->real ? between(0, 0) : binary(c, node, &arg[0], &arg[1]);
    }
}

static void check_field(weight_format *format, format_field *field, format_error *error)
{
    field->plain = field->ternary = true;
    for (checker c = {format, 0, error}; c.index < field->count; c.index++) {
        const abstract value = evaluate(&c, field->source);
        if (value.low < 0 || value.high >> field->bits)
            FAIL(&c, field->source, "at i = %d '%s' can be %lld, which is outside its %d bits",
                 c.index, field->name, (long long)(value.low < 0 ? value.low : value.high),
                 field->bits);
        field->ternary &= value.is_digit;
        format->digits[field->first + c.index] = value.digit;
        for (int bit = 0; bit < field->bits; bit++) {
            field->plain &= value.traced && value.origin[bit] != ZERO;
            format->origins[field->first + c.index][bit] = value.origin[bit];
        }
    }
}

bool format_check(weight_format *format, format_error *error)
{
    format->origins = calloc((size_t)format->value_count + 1, sizeof *format->origins);
    format->digits = calloc((size_t)format->value_count + 1, sizeof *format->digits);
    if (!format->origins || !format->digits)
        return format_fail(error, 1, 1, "out of memory");
    for (int i = 0; i < format->field_count; i++)
        check_field(format, &format->fields[i], error);
    for (checker c = {format, 0, error}; c.index < format->elements; c.index++)
        evaluate(&c, format->weight);
    return !error->text[0];
}

void format_range(const weight_format *format, const expr *node, int64_t *low, int64_t *high)
{
    format_error unused = {{0}};
    *low = INT64_MAX;
    *high = INT64_MIN;
    for (checker c = {format, 0, &unused}; c.index < format->elements; c.index++) {
        const abstract value = evaluate(&c, node);
        *low = min_i64(*low, value.low);
        *high = max_i64(*high, value.high);
    }
}
