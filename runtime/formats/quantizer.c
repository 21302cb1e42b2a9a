/* Scale and offset are linear in each field, so their values with the fields at their ends say what
 * part each field plays. */
#include "runtime/formats/quantizer.h"

#include <math.h>
#include <stdlib.h>

static bool differ(double x, double y)
{
    return fabs(x - y) > 1e-9 * fmax(fabs(x), fabs(y));
}

line quantizer_line(const quantizer *q, const double *positions)
{
    line mixed[1 << QUANTIZER_FIELDS] = {{0}};
    const line *from = q->corners;
    for (int f = q->field_count - 1; f >= 0; f--, from = mixed) {
        const double t = positions[f];
        for (int i = 0, half = 1 << f; i < half; i++)
            mixed[i] = (line){(1 - t) * from[i].scale + t * from[i + half].scale,
                              (1 - t) * from[i].offset + t * from[i + half].offset};
    }
    return from[0];
}

static double combine(const format_traits *t, const expr_list *list, bool product,
                      const double *values)
{
    double result = product;
    for (int i = 0; i < list->count; i++) {
        const double part = format_evaluate(t->format, list->parts[i], values, 0);
        result = product ? result * part : result + (list->negated[i] ? -part : part);
    }
    return result;
}

static line evaluate_line(const quantizer *q, const double *positions)
{
    const format_traits *t = q->traits;
    double values[FORMAT_MAX_FIELDS];
    for (int f = 0; f < q->field_count; f++) {
        const line_field *each = &q->fields[f];
        values[each->field - t->format->fields] =
            each->low + positions[f] * (each->high - each->low);
    }
    const double scale =
        combine(t, &t->real_scale, true, values) * combine(t, &t->integer_scale, true, values);
    return (line){scale, scale * combine(t, &t->shift, false, values) +
                             combine(t, &t->offset, false, values)};
}

/* As a mask. */
static unsigned fields_in(const expr *node)
{
    if (!node)
        return 0;
    return node->op == EXPR_FIELD ? 1u << node->which
                                  : fields_in(node->arg[0]) | fields_in(node->arg[1]);
}

static unsigned fields_in_list(const expr_list *list)
{
    unsigned mask = 0;
    for (int i = 0; i < list->count; i++)
        mask |= fields_in(list->parts[i]);
    return mask;
}

static int by_turn(const void *x, const void *y)
{
    const line_field *first = x, *second = y;
    if (first->sets_scale != second->sets_scale)
        return second->sets_scale - first->sets_scale;
    if (first->groups != second->groups)
        return second->groups - first->groups;
    if (first->field->bits != second->field->bits)
        return second->field->bits - first->field->bits;
    return first->field < second->field ? -1 : 1;
}

static bool list_fields(quantizer *q)
{
    const format_traits *t = q->traits;
    const unsigned scale = fields_in_list(&t->real_scale) | fields_in_list(&t->integer_scale);
    const unsigned all = scale | fields_in_list(&t->shift) | fields_in_list(&t->offset);
    if (__builtin_popcount(all) > QUANTIZER_FIELDS)
        return false;
    for (int f = 0; f < t->format->field_count; f++) {
        const format_field *field = &t->format->fields[f];
        const bool real = field_is_real(field);
        if (all >> f & 1)
            q->fields[q->field_count++] =
                (line_field){.field = field,
                             .low = real ? 0 : field_number(field, field_encode(field, -HUGE_VAL)),
                             .high = real ? 1 : field_number(field, field_encode(field, HUGE_VAL)),
                             .groups = t->format->elements / field->count / q->group,
                             .sets_scale = scale >> f & 1};
    }
    qsort(q->fields, (size_t)q->field_count, sizeof *q->fields, by_turn);
    return true;
}

/* False if the corners do not predict a point between them. */
static bool measure_corners(quantizer *q)
{
    static const double between[QUANTIZER_FIELDS] = {0.31, 0.57, 0.73, 0.19};
    for (int corner = 0; corner < 1 << q->field_count; corner++) {
        double positions[QUANTIZER_FIELDS];
        for (int f = 0; f < QUANTIZER_FIELDS; f++)
            positions[f] = corner >> f & 1;
        q->corners[corner] = evaluate_line(q, positions);
    }
    const line predicted = quantizer_line(q, between), actual = evaluate_line(q, between);
    return !differ(predicted.scale, actual.scale) && !differ(predicted.offset, actual.offset);
}

static int widest_corner(const quantizer *q)
{
    int best = 0;
    for (int corner = 1; corner < 1 << q->field_count; corner++) {
        const line at = q->corners[corner], known = q->corners[best];
        if (fabs(at.scale) > fabs(known.scale) ||
            (at.scale == known.scale && fabs(at.offset) > fabs(known.offset)))
            best = corner;
    }
    return best;
}

/* False if a float only adds to the scale, or if the scale is never positive. */
static bool find_roles(quantizer *q)
{
    const int widest = widest_corner(q);
    const line wide = q->corners[widest];
    bool positive = wide.scale > 0, tied = false;
    for (int f = 0; f < q->field_count; f++) {
        line_field *each = &q->fields[f];
        const field_kind kind = each->field->kind;
        const bool real = field_is_real(each->field);
        const line flipped = q->corners[widest ^ 1 << f];
        each->widest = widest >> f & 1;
        if (!each->sets_scale) {
            q->free_offset |= kind != FIELD_SIGN;
            q->starts_below_zero |= kind == FIELD_UNSIGNED;
            continue;
        }
        if (real && flipped.scale != 0)
            return false;
        q->signed_scale =
            real ? kind != FIELD_E8M0 && kind != FIELD_UE4M3 : flipped.scale * wide.scale < 0;
        positive |= q->signed_scale;
        tied |= differ(flipped.offset, wide.offset);
    }
    q->ends_above_zero = tied && q->starts_below_zero;
    return positive;
}

/* An offset that only follows the scale, as in d * (code - 7.5), is a part of the levels. This
 * takes it out of the corners, and returns it in units of the scale. */
static double take_fixed_shift(quantizer *q)
{
    if (q->free_offset || q->traits->point_size)
        return 0;
    line *const end = q->corners + (1 << q->field_count);
    double mixed = 0, square = 0;
    for (const line *at = q->corners; at < end; at++) {
        mixed += at->offset * at->scale;
        square += at->scale * at->scale;
    }
    for (line *at = q->corners; at < end; at++)
        at->offset -= mixed / square * at->scale;
    return mixed / square;
}

/* Keeps the levels in order, each once. */
static void add_level(quantizer *q, float level, uint32_t code)
{
    int place = q->level_count;
    while (place > 0 && q->levels[place - 1] > level)
        place--;
    if (!isfinite(level) || (place > 0 && q->levels[place - 1] == level) ||
        q->level_count == QUANTIZER_LEVELS)
        return;
    for (int i = q->level_count++; i > place; i--) {
        q->levels[i] = q->levels[i - 1];
        q->codes[i] = q->codes[i - 1];
    }
    q->levels[place] = level;
    q->codes[place] = (uint8_t)code;
}

static void list_levels(quantizer *q, double shift)
{
    const format_traits *t = q->traits;
    const double *table = t->table ? t->format->entries + t->table->first : NULL;
    const uint32_t codes = t->code->ternary ? 3 : 1u << t->code->bits;
    for (uint32_t code = 0; code < codes * (uint32_t)(t->point_size ? t->point_size : 1); code++) {
        const double level = shift + (table ? table[code] : field_number(t->code, code) - t->zero);
        add_level(q, (float)level, code);
        if (t->sign)
            add_level(q, (float)-level, code);
    }
    q->even = true;
    for (int i = 1; i < QUANTIZER_LEVELS; i++) {
        const bool used = i < q->level_count;
        q->borders[i] = used ? q->levels[i - 1] / 2 + q->levels[i] / 2 : HUGE_VALF;
        q->even &= !used || q->levels[i] - q->levels[i - 1] == q->levels[1] - q->levels[0];
    }
}

static bool bundle_points(quantizer *q)
{
    const format_traits *t = q->traits;
    const int points = 1 << t->code->bits;
    q->bundle_count = (points + QUANTIZER_LANES - 1) / QUANTIZER_LANES;
    if (!(q->bundles = calloc((size_t)q->bundle_count, sizeof *q->bundles)))
        return false;
    for (int point = 0; point < q->bundle_count * QUANTIZER_LANES; point++) {
        point_bundle *bundle = &q->bundles[point / QUANTIZER_LANES];
        for (int i = 0; i < t->point_size; i++) {
            const float entry =
                (float)t->format->entries[t->table->first + point % points * t->point_size + i];
            bundle->coordinates[i][point % QUANTIZER_LANES] = entry;
            bundle->half_square[point % QUANTIZER_LANES] += entry * entry / 2;
        }
    }
    return true;
}

/* Then setting one value would change another. */
static bool shares_bits(const weight_format *format)
{
    uint8_t bits[FORMAT_MAX_BYTES] = {0}, digits[FORMAT_MAX_BYTES] = {0};
    bool shared = false;
    for (const format_field *f = format->fields; f < format->fields + format->field_count; f++) {
        for (int value = f->first; f->ternary && value < f->first + f->count; value++) {
            const digit_origin at = format->digits[value];
            shared |= bits[at.byte] || digits[at.byte] >> at.place & 1;
            digits[at.byte] |= (uint8_t)(1 << at.place);
        }
        for (int i = 0; f->plain && i < f->count * f->bits; i++) {
            const int at = format->origins[f->first + i / f->bits][i % f->bits];
            shared |= digits[at / 8] || bits[at / 8] >> at % 8 & 1;
            bits[at / 8] |= (uint8_t)(1 << at % 8);
        }
    }
    return shared;
}

const char *quantizer_make(const format_traits *traits, quantizer *q)
{
    *q = (quantizer){.traits = traits,
                     .group = traits->group ? traits->group : traits->format->elements};
    if (shares_bits(traits->format))
        return "two of its values read the same bits of the block";
    if (traits->bare)
        return NULL;
    if (q->group % (traits->point_size ? MAX_POINT : QUANTIZER_LANES))
        return "its groups are too short";
    if (!list_fields(q))
        return "its scale and offset have more than 4 fields";
    if (!measure_corners(q))
        return "its scale or offset multiplies a field by itself";
    if (!find_roles(q))
        return "its scale adds floats, or is never positive";
    list_levels(q, take_fixed_shift(q));
    if (q->level_count < 2)
        return "all of its codes mean the same";
    return traits->point_size && !bundle_points(q) ? "out of memory" : NULL;
}

void quantizer_free(quantizer *q)
{
    free(q->bundles);
}
