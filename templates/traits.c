#include "templates/traits.h"

#include <stdlib.h>

static const char *const not_linear = "its weight is not scale * (code - constant) + offset";

static int common_divisor(int x, int y)
{
    return y ? common_divisor(y, x % y) : x;
}

/* The run of elements over which an expression keeps its value; 0 for a constant. */
static int span_of(const weight_format *format, const expr *node)
{
    if (node->op == EXPR_INDEX)
        return 1;
    if (node->op == EXPR_FIELD)
        return format->elements / format->fields[node->which].count;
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
    if (node->op == EXPR_FIELD)
        return format->fields[node->which].kind != FIELD_E8M0;
    if (node->op >= EXPR_ADD && node->op <= EXPR_MUL)
        return is_arithmetic(format, node->arg[0]) && is_arithmetic(format, node->arg[1]);
    return node->op == EXPR_NUMBER;
}

static const char *append(format_traits *t, expr_list *list, const expr *node, bool negated)
{
    if (list->count == TRAITS_MAX_TERMS || !is_arithmetic(t->format, node))
        return "its scale or offset is more than a short sum or product of integers and floats";
    list->negated[list->count] = negated;
    list->parts[list->count++] = node;
    t->group = common_divisor(t->group, span_of(t->format, node));
    return NULL;
}

static const char *take_code(format_traits *t, const expr *node)
{
    const expr *right = node->arg[1];
    if ((node->op == EXPR_SUB || node->op == EXPR_ADD) && right->op == EXPR_NUMBER && !node->real &&
        right->number <= 256) {
        t->zero = (node->op == EXPR_SUB ? 1 : -1) * (int)right->number;
        node = node->arg[0];
    }
    if (node->op != EXPR_FIELD || t->code)
        return not_linear;
    t->code = &t->format->fields[node->which];
    return NULL;
}

static const char *take_factors(format_traits *t, const expr *node)
{
    if (node->op == EXPR_MUL) {
        const char *problem = take_factors(t, node->arg[0]);
        return problem ? problem : take_factors(t, node->arg[1]);
    }
    const int span = span_of(t->format, node);
    if (span == 1)
        return take_code(t, node);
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

const char *traits_derive(const weight_format *format, format_traits *traits)
{
    *traits = (format_traits){.format = format, .one_real_scale = true, .largest_integer_scale = 1};
    for (int i = 0; i < format->field_count; i++)
        if (!format->fields[i].plain)
            return "one of its fields is computed, not a selection of the block's bits";
    const char *problem = take_terms(traits, format->weight, false);
    if (problem || !traits->code)
        return problem ? problem : not_linear;
    split_offset(traits);
    if (!field_is_real(traits->code))
        return traits->code->bits > 8 ? "its integer codes have more than 8 bits" : NULL;
    const int others =
        traits->real_scale.count + traits->integer_scale.count + traits->offset.count;
    return others || traits->code->kind == FIELD_E8M0
               ? "its float codes are scaled or narrower than 16 bits"
               : NULL;
}
