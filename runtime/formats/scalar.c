/* Evaluates a description's weight with each field at its two ends, which fixes a function that is
 * linear in each field, and then confirms that function at other values. */
#include "runtime/formats/scalar.h"

#include <math.h>
#include <stdlib.h>

static const char not_scalar[] =
    "its weights are not scale * level + offset, with a code for each weight";
static const double tolerance = 1e-6;

static bool differ(double x, double y)
{
    return !(fabs(x - y) <= tolerance * fmax(fabs(x), fabs(y)));
}

line scalar_line(const scalar_format *s, const double *positions)
{
    line mixed[1 << SCALAR_MAX_FIELDS];
    const line *from = s->corners;
    for (int f = s->field_count - 1; f >= 0; f--, from = mixed) {
        const double t = positions[f];
        for (int i = 0, half = 1 << f; i < half; i++)
            mixed[i] = (line){(1 - t) * from[i].scale + t * from[i + half].scale,
                              (1 - t) * from[i].offset + t * from[i + half].offset};
    }
    return from[0];
}

static double weight_at(const scalar_format *s, const double *positions, uint32_t code, int element)
{
    double values[FORMAT_MAX_FIELDS];
    values[s->code - s->format->fields] = field_number(s->code, code);
    for (int f = 0; f < s->field_count; f++) {
        const scalar_field *each = &s->fields[f];
        const double value = each->low + positions[f] * (each->high - each->low);
        values[each->field - s->format->fields] = field_is_real(each->field) ? value : rint(value);
    }
    return format_weight(s->format, values, element);
}

static double weight_at_corner(const scalar_format *s, int corner, uint32_t code)
{
    double positions[SCALAR_MAX_FIELDS];
    for (int f = 0; f < SCALAR_MAX_FIELDS; f++)
        positions[f] = corner >> f & 1;
    return weight_at(s, positions, code, 0);
}

static uint32_t code_count(const scalar_format *s)
{
    return s->code->ternary ? 3 : 1u << s->code->bits;
}

static int common_divisor(int x, int y)
{
    return y ? common_divisor(y, x % y) : x;
}

static const char *sort_out_fields(scalar_format *s)
{
    const weight_format *format = s->format;
    s->group = format->elements;
    for (const format_field *field = format->fields; field < format->fields + format->field_count;
         field++) {
        if (!field->plain && !field->ternary)
            return "one of its fields is computed, not a selection of the block's bits";
        if (field->kind == FIELD_SIGNS7 || (field->count == format->elements && s->code))
            return not_scalar;
        if (field->count == format->elements) {
            s->code = field;
            continue;
        }
        if (s->field_count == SCALAR_MAX_FIELDS)
            return "it has more than 4 fields besides the code";
        const bool real = field_is_real(field);
        s->fields[s->field_count++] =
            (scalar_field){field, real ? 0 : field_number(field, field_encode(field, -HUGE_VAL)),
                           real ? 1 : field_number(field, field_encode(field, HUGE_VAL))};
        s->group = common_divisor(s->group, format->elements / field->count);
    }
    return s->code ? NULL : not_scalar;
}

/* The first corner at which the codes lie furthest apart. Its weights are the levels. */
static int widest_corner(const scalar_format *s)
{
    int best = 0;
    double best_spread = 0;
    for (int corner = 0; corner < 1 << s->field_count; corner++) {
        double low = HUGE_VAL, high = -HUGE_VAL;
        for (uint32_t code = 0; code < code_count(s); code++) {
            const double weight = weight_at_corner(s, corner, code);
            low = fmin(low, weight);
            high = fmax(high, weight);
        }
        if (high - low > best_spread * (1 + tolerance)) {
            best_spread = high - low;
            best = corner;
        }
    }
    return best;
}

static void list_levels(scalar_format *s, int corner)
{
    float weights[SCALAR_MAX_LEVELS];
    const uint32_t count = code_count(s);
    for (uint32_t code = 0; code < count; code++)
        weights[code] = (float)weight_at_corner(s, corner, code);
    s->level_count = 0;
    for (float last = -HUGE_VALF;; last = s->levels[s->level_count++]) {
        float next = HUGE_VALF;
        for (uint32_t code = 0; code < count; code++) {
            const float level = weights[code];
            if (level > last && level < next) {
                next = s->levels[s->level_count] = level;
                s->codes[s->level_count] = (uint8_t)code;
            }
        }
        if (next == HUGE_VALF)
            break;
    }
    s->even = true;
    for (int i = 1; i < SCALAR_MAX_LEVELS; i++) {
        s->borders[i] = i < s->level_count ? s->levels[i - 1] / 2 + s->levels[i] / 2 : HUGE_VALF;
        s->even &=
            i >= s->level_count || s->levels[i] - s->levels[i - 1] == s->levels[1] - s->levels[0];
    }
}

static void measure_corners(scalar_format *s, int widest)
{
    const uint32_t first = s->codes[0], last = s->codes[s->level_count - 1];
    const double low = weight_at_corner(s, widest, first), high = weight_at_corner(s, widest, last);
    for (int corner = 0; corner < 1 << s->field_count; corner++) {
        const double start = weight_at_corner(s, corner, first);
        const double scale = (weight_at_corner(s, corner, last) - start) / (high - low);
        s->corners[corner] = (line){scale, differ(start, scale * low) ? start - scale * low : 0};
    }
}

/* Returns false if a real field only adds to the scale. */
static bool find_roles(scalar_format *s, int widest)
{
    int scale_mask = 0, furthest = widest;
    for (int f = 0; f < s->field_count; f++) {
        const double flipped = s->corners[widest ^ 1 << f].scale;
        s->fields[f].sets_scale = differ(flipped, 1);
        scale_mask |= s->fields[f].sets_scale << f;
        if (s->fields[f].sets_scale && field_is_real(s->fields[f].field) && flipped != 0)
            return false;
    }
    for (int corner = 0; corner < 1 << s->field_count; corner++)
        if (!((corner ^ widest) & scale_mask) &&
            fabs(s->corners[corner].offset) > fabs(s->corners[furthest].offset))
            furthest = corner;
    s->has_offset = furthest != widest;
    s->starts_below_zero = s->ends_above_zero = false;
    bool tied = false;
    for (int f = 0; f < s->field_count; f++) {
        scalar_field *each = &s->fields[f];
        const field_kind kind = each->field->kind;
        const line flipped = s->corners[furthest ^ 1 << f];
        each->widest = furthest >> f & 1;
        each->groups = s->format->elements / each->field->count / s->group;
        if (each->sets_scale) {
            s->signed_scale = field_is_real(each->field) ? kind != FIELD_E8M0 && kind != FIELD_UE4M3
                                                         : flipped.scale < 0;
            tied |= differ(flipped.offset, s->corners[furthest].offset);
        } else {
            s->starts_below_zero |= kind == FIELD_UNSIGNED;
        }
    }
    s->ends_above_zero = tied && s->starts_below_zero;
    return true;
}

static int by_turn(const void *x, const void *y)
{
    const scalar_field *first = x, *second = y;
    if (first->sets_scale != second->sets_scale)
        return second->sets_scale - first->sets_scale;
    if (first->groups != second->groups)
        return second->groups - first->groups;
    if (first->field->bits != second->field->bits)
        return second->field->bits - first->field->bits;
    return first->field < second->field ? -1 : 1;
}

static bool holds_elsewhere(const scalar_format *s)
{
    const double reach = (double)fmaxf(-s->levels[0], s->levels[s->level_count - 1]);
    for (int trial = 0; trial < SCALAR_MAX_LEVELS; trial++) {
        double positions[SCALAR_MAX_FIELDS] = {0};
        for (int f = 0; f < s->field_count; f++) {
            const scalar_field *each = &s->fields[f];
            const double span = each->high - each->low, spot = fmod(trial * sqrt(f + 1.7), 1);
            positions[f] = field_is_real(each->field) ? 3 * spot : rint(spot * span) / span;
        }
        const line at = scalar_line(s, positions);
        const int level = trial % s->level_count;
        const double weight =
            weight_at(s, positions, s->codes[level], trial * 7 % s->format->elements);
        if (!(fabs(at.scale * (double)s->levels[level] + at.offset - weight) <=
              10 * tolerance * (reach * (1 + fabs(at.scale)) + fabs(at.offset))))
            return false;
    }
    return true;
}

static bool take_measures(scalar_format *s)
{
    const int widest = widest_corner(s);
    list_levels(s, widest);
    if (s->level_count < 2)
        return false;
    measure_corners(s, widest);
    return find_roles(s, widest);
}

const char *scalar_derive(const weight_format *format, scalar_format *scalar)
{
    *scalar = (scalar_format){.format = format};
    const char *problem = sort_out_fields(scalar);
    if (problem)
        return problem;
    scalar->bare = format->weight->op == EXPR_FIELD && !scalar->field_count;
    if (scalar->bare)
        return NULL;
    if (scalar->code->bits > 8 || scalar->group % SCALAR_LANES)
        return "its codes have more than 8 bits, or its groups are no multiple of 4 weights";
    /* The first measures show the fields' order, on which the corners depend. */
    if (!take_measures(scalar))
        return not_scalar;
    qsort(scalar->fields, (size_t)scalar->field_count, sizeof *scalar->fields, by_turn);
    return take_measures(scalar) && holds_elsewhere(scalar) ? NULL : not_scalar;
}
