#include "templates/traits.h"

#include <math.h>
#include <stdlib.h>

static const char *const not_linear =
    "its weight is not scale * (value + shift) + offset, with a code, an entry of a table or a "
    "point of a grid for the value";

static int common_divisor(int x, int y)
{
    return y ? common_divisor(y, x % y) : x;
}

/* The run of elements over which an expression keeps its value; 0 for a constant. */
static int span_of(const weight_format *format, const expr *node)
{
    if (node->op == EXPR_INDEX)
        return 1;
    if (node->op == EXPR_FIELD) {
        const format_field *field = &format->fields[node->which];
        return field->kind == FIELD_SIGNS7 ? 1 : format->elements / field->count;
    }
    int span = 0;
    for (int i = 0; i < 3 && node->arg[i]; i++)
        span = common_divisor(span, span_of(format, node->arg[i]));
    return span;
}

/* Kernels evaluate scales and offsets in 32-bit lanes, with + - * only. */
static bool is_arithmetic(const weight_format *format, const expr *node)
{
    if (!node->real) {
        int64_t low, high;
        format_range(format, node, &low, &high);
        if (low < INT32_MIN || high > INT32_MAX)
            return false;
    }

    if (node->op >= EXPR_ADD && node->op <= EXPR_MUL)
        return is_arithmetic(format, node->arg[0]) && is_arithmetic(format, node->arg[1]);
    return node->op == EXPR_NUMBER || node->op == EXPR_FIELD;
}

static const char *append(format_traits *t, expr_list *list, const expr *node, bool negated)
{
    if (list->count == TRAITS_MAX_TERMS || !is_arithmetic(t->format, node))
        return "its scale or offset is more than a short sum or product of integers and floats";
    list->negated[list->count] = negated;
    list->parts[list->count++] = node;
    t->group = common_divisor(t->group, span_of(t->format, node));
    if (list != &t->shift)
        t->scale_group = common_divisor(t->scale_group, span_of(t->format, node));
    return NULL;
}

static const format_field *field_at(const format_traits *t, const expr *node)
{
    return node->op == EXPR_FIELD ? &t->format->fields[node->which] : NULL;
}

static bool is_sign(const format_field *field)
{
    return field && (field->kind == FIELD_SIGN || field->kind == FIELD_SIGNS7);
}

/* If the node is `x op number`, or for a product the other way round too: x. Else NULL. */
static const expr *beside_number(const expr *node, expr_op op, double number)
{
    for (int i = 0; node->op == op && i < (op == EXPR_MUL ? 2 : 1); i++)
        if (node->arg[!i]->op == EXPR_NUMBER && node->arg[!i]->number == number)
            return node->arg[i];
    return NULL;
}

/* Finds the field in `size * field + i % size`. */
static const expr *find_point(format_traits *t, const expr *index)
{
    for (int i = 0; i < 4 && index->op == EXPR_ADD; i++) {
        const int size = i < 2 ? 4 : 8;
        const expr *point = beside_number(index->arg[i % 2], EXPR_MUL, size);
        const expr *place = beside_number(index->arg[!(i % 2)], EXPR_MOD, size);
        if (point && place && place->op == EXPR_INDEX && span_of(t->format, point) == size) {
            t->kind = VALUE_GRID;
            t->point_size = size;
            return point;
        }
    }
    return index;
}

static const char *take_value(format_traits *t, const expr *node, bool shifted)
{
    if (is_sign(field_at(t, node)) && !t->sign && !shifted) {
        t->sign = field_at(t, node);
        return NULL;
    }
    if (node->op == EXPR_SUB || node->op == EXPR_ADD) {
        const bool swapped = node->op == EXPR_ADD && span_of(t->format, node->arg[0]) != 1;
        const expr *value = node->arg[swapped], *shift = node->arg[!swapped];
        const char *problem = NULL;
        if (span_of(t->format, shift) == 1)
            return not_linear;
        if (field_at(t, value) && shift->op == EXPR_NUMBER && !node->real && shift->number <= 256)
            t->zero = (node->op == EXPR_SUB ? 1 : -1) * (int)shift->number;
        else
            problem = append(t, &t->shift, shift, node->op == EXPR_SUB);
        return problem ? problem : take_value(t, value, true);
    }
    if (t->code)
        return not_linear;
    if (node->op == EXPR_TABLE) {
        t->kind = VALUE_TABLE;
        t->table = &t->format->tables[node->which];
        node = find_point(t, node->arg[0]);
    }
    t->code = field_at(t, node);
    return t->code && !is_sign(t->code) ? NULL : not_linear;
}

static const char *take_factors(format_traits *t, const expr *node)
{
    if (node->op == EXPR_MUL) {
        const char *problem = take_factors(t, node->arg[0]);
        return problem ? problem : take_factors(t, node->arg[1]);
    }
    const int span = span_of(t->format, node);
    if (span == 1)
        return take_value(t, node, false);
    if (node->real) {
        t->one_real_scale &= span % t->format->elements == 0;
        return append(t, &t->real_scale, node, false);
    }
    int64_t low, high;
    format_range(t->format, node, &low, &high);
    const int64_t largest = -low > high ? -low : high;
    if (largest > INT32_MAX / (t->largest_integer_scale + 1))
        return "its integer scale exceeds 32 bits";
    t->largest_integer_scale *= largest;
    return append(t, &t->integer_scale, node, false);
}

static const char *take_terms(format_traits *t, const expr *node, bool negated)
{
    if (span_of(t->format, node) != 1)
        return append(t, &t->offset, node, negated);
    if (node->op != EXPR_ADD && node->op != EXPR_SUB)
        return negated ? not_linear : take_factors(t, node);
    const char *problem = take_terms(t, node->arg[0], negated);
    return problem ? problem : take_terms(t, node->arg[1], negated != (node->op == EXPR_SUB));
}

static void split_offset(format_traits *t)
{
    for (int i = 0; i < 2 && t->offset.count == 1 && t->offset.parts[0]->op == EXPR_MUL; i++) {
        const expr *real = t->offset.parts[0]->arg[i], *integer = t->offset.parts[0]->arg[!i];
        if (real->real && span_of(t->format, real) % t->format->elements == 0 &&
            integer->op == EXPR_FIELD && !integer->real) {
            t->offset_real = real;
            t->offset_integer = integer;
        }
    }
}

static void find_range(format_traits *t)
{
    const format_field *code = t->code;
    if (t->table) {
        const double low = t->sign ? -fmax(t->table->high, -t->table->low) : t->table->low;
        const double high = t->sign ? -low : t->table->high;
        t->integral = !t->table->real && low >= INT8_MIN && high <= INT8_MAX &&
                      (t->kind == VALUE_GRID || code->bits <= 4);
        t->low = t->integral ? (int)low : 0;
        t->high = t->integral ? (int)high : 0;
    } else if (!field_is_real(code)) {
        t->integral = true;
        t->low = (code->kind == FIELD_SIGNED ? -(1 << (code->bits - 1)) : 0) - t->zero;
        t->high = t->low + (code->ternary ? 2 : (1 << code->bits) - 1);
    }
}

static const char *check_value(format_traits *t)
{
    const int others =
        t->real_scale.count + t->integer_scale.count + t->offset.count + t->shift.count;
    t->bare = field_is_real(t->code) && !others;
    if (t->sign && (t->kind != VALUE_GRID || t->shift.count))
        return "it has a sign for each element, but not on a plain grid";
    if (t->code->bits > (t->kind == VALUE_GRID ? 16 : 8) && !t->bare)
        return "its codes are scaled and have more than 8 bits, or its points more than 16";
    find_range(t);
    return t->kind == VALUE_GRID && !t->integral ? "its grid is not of integers from -127 to 127"
                                                 : NULL;
}

const char *traits_derive(const weight_format *format, format_traits *traits)
{
    *traits = (format_traits){.format = format, .one_real_scale = true, .largest_integer_scale = 1};
    const char *problem = take_terms(traits, format->weight, false);
    if (problem || !traits->code)
        return problem ? problem : not_linear;
    for (const format_field *field = format->fields; field < format->fields + format->field_count;
         field++)
        if (!field->plain && !(field->ternary && field == traits->code && !traits->point_size))
            return "one of its fields is computed, not a selection of the block's bits";
    split_offset(traits);
    return check_value(traits);
}
