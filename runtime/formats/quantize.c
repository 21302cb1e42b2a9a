/* The quantizer. Each group gets the scale and offset that suit it best; the fields are set, coarse
 * to fine, to come near those; then each field is adjusted while that lowers the true error. */
#include <math.h>
#include <string.h>

#include "runtime/formats/scalar.h"

enum { MAX_GROUPS = FORMAT_MAX_ELEMENTS / SCALAR_LANES, REFINEMENTS = 2, CLIMBS = 3 };

typedef float lanes __attribute__((vector_size(SCALAR_LANES * sizeof(float))));

/* Over a group, with each weight at its nearest level, and the residue that this leaves. */
typedef struct {
    double level, level_level, residue, residue_level, error;
} sums;

typedef struct {
    const scalar_format *scalar;
    double unit; /* the block's largest magnitude: in such units, no square overflows */
    float weights[FORMAT_MAX_ELEMENTS];
    line goals[MAX_GROUPS];
    double positions[MAX_GROUPS][SCALAR_MAX_FIELDS];
    uint32_t bits[MAX_GROUPS][SCALAR_MAX_FIELDS];
} block_state;

/* Gives `low` for a NaN. */
static float clamp(float value, float low, float high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

static void find_levels(const block_state *b, int group, line at, int *restrict indices,
                        float *restrict levels)
{
    const scalar_format *s = b->scalar;
    const int count = s->group;
    const float *weights = b->weights + (ptrdiff_t)group * count;
    const float offset = (float)at.offset, inverse = at.scale != 0 ? 1 / (float)at.scale : 0;
    if (s->even) {
        const float first = s->levels[0], step = s->levels[1] - first, per_step = 1 / step;
        const float last = (float)(s->level_count - 1);
        for (int i = 0; i < count; i++) {
            indices[i] =
                (int)clamp(((weights[i] - offset) * inverse - first) * per_step + 0.5f, 0, last);
            levels[i] = first + step * (float)indices[i];
        }
        return;
    }
    for (int i = 0; i < count; i++) {
        indices[i] = 0;
        levels[i] = (weights[i] - offset) * inverse;
    }
    for (int half = 1 << (31 - __builtin_clz((unsigned)s->level_count - 1)); half; half /= 2)
        for (int i = 0; i < count; i++)
            indices[i] += half & -(levels[i] > s->borders[indices[i] + half]);
    for (int i = 0; i < count; i++)
        levels[i] = s->levels[indices[i]];
}

static double total(lanes x)
{
    return (double)((x[0] + x[1]) + (x[2] + x[3]));
}

static sums try_line(const block_state *b, int group, line at)
{
    const int count = b->scalar->group;
    int indices[FORMAT_MAX_ELEMENTS];
    float levels[FORMAT_MAX_ELEMENTS];
    find_levels(b, group, at, indices, levels);
    lanes level = {0}, level_level = {0}, residue = {0}, residue_level = {0}, error = {0};
    for (int i = 0; i < count; i += SCALAR_LANES) {
        lanes l, r;
        memcpy(&l, levels + i, sizeof l);
        memcpy(&r, &b->weights[group * count + i], sizeof r);
        r -= (float)at.scale * l + (float)at.offset;
        level += l;
        level_level += l * l;
        residue += r;
        residue_level += r * l;
        error += r * r;
    }
    return (sums){total(level), total(level_level), total(residue), total(residue_level),
                  total(error)};
}

/* Moves a line to the least squares of the levels that it picks. Returns the error there. */
static double refine(const block_state *b, int group, line *at)
{
    const sums m = try_line(b, group, *at);
    const double share = b->scalar->has_offset ? 1.0 / b->scalar->group : 0;
    const double spread = m.level_level - share * m.level * m.level;
    const double scale = spread > 1e-5 * m.level_level
                             ? (m.residue_level - share * m.level * m.residue) / spread
                             : 0;
    const double offset = share * (m.residue - scale * m.level);
    *at = (line){at->scale + scale, at->offset + offset};
    return m.error - scale * m.residue_level - offset * m.residue;
}

/* The least scale at which levels from `first` to `last` reach from `low` to `high`. */
static double reaching(double low, double high, double first, double last)
{
    return fmax(first < 0 ? low / first : 0, last > 0 ? high / last : 0);
}

/* A line whose levels just cover the group. */
static line cover(const block_state *b, int group)
{
    const scalar_format *s = b->scalar;
    const float *weights = b->weights + (ptrdiff_t)group * s->group;
    float least = s->starts_below_zero ? 0 : weights[0], most = s->ends_above_zero ? 0 : weights[0];
    for (int i = 0; i < s->group; i++) {
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
    }
    const double low = (double)least, high = (double)most;
    const double first = (double)s->levels[0], last = (double)s->levels[s->level_count - 1];
    if (s->has_offset)
        return (line){(high - low) / (last - first), (low * last - high * first) / (last - first)};
    if (!s->signed_scale)
        return (line){reaching(low, high, first, last)};
    return (line){(-low > high ? low : high) / (-first > last ? first : last)};
}

static double middle_level(const scalar_format *s)
{
    return (double)(s->levels[0] + s->levels[s->level_count - 1]) / 2;
}

/* Clipping the extremes, or leaving levels unused, often serves the other weights better. */
static line best_line(const block_state *b, int group)
{
    /* In steps at each end. At -0.5, the extremes lie on levels and so does their middle. */
    static const double stretches[] = {0, 0.2, -0.25, 0.4, -0.5, 0.6, -0.75, 0.8, 1, 1.4};
    const scalar_format *s = b->scalar;
    const line covering = cover(b, group);
    line best = covering;
    double least = HUGE_VAL;
    for (size_t i = 0; i < sizeof stretches / sizeof *stretches; i++) {
        const double scale = covering.scale / (1 + 2 * stretches[i] / fmax(s->level_count - 1, 2));
        const double pivot = !s->has_offset         ? 0
                             : stretches[i] == -0.5 ? (double)s->levels[0]
                                                    : middle_level(s);
        line at = {scale, covering.offset + (covering.scale - scale) * pivot};
        const double error = refine(b, group, &at);
        if (error < least - 1e-9) {
            least = error;
            best = at;
        }
    }
    for (int i = 0; i < REFINEMENTS; i++)
        refine(b, group, &best);
    return best;
}

/* That of a group as its fields now stand, but for field `f`. */
static line line_with(const block_state *b, int group, int f, double position)
{
    double positions[SCALAR_MAX_FIELDS];
    memcpy(positions, b->positions[group], sizeof positions);
    positions[f] = position;
    const line at = scalar_line(b->scalar, positions);
    return (line){at.scale / b->unit, at.offset / b->unit};
}

static line line_of(const block_state *b, int group)
{
    return line_with(b, group, 0, b->positions[group][0]);
}

/* The change of a group's line from position 0 of a field to position 1. */
static line slope_of(const block_state *b, int group, int f)
{
    const line start = line_with(b, group, f, 0), end = line_with(b, group, f, 1);
    return (line){end.scale - start.scale, end.offset - start.offset};
}

/* `first` is the first group that the value covers. */
static void set_bits(block_state *b, int first, int f, uint32_t bits)
{
    const scalar_field *each = &b->scalar->fields[f];
    const double position =
        (field_number(each->field, bits) - each->low) / (each->high - each->low);
    for (int group = first; group < first + each->groups; group++) {
        b->bits[group][f] = bits;
        b->positions[group][f] = position;
    }
}

static void set_position(block_state *b, int first, int f, double position)
{
    const scalar_field *each = &b->scalar->fields[f];
    set_bits(b, first, f,
             field_encode(each->field, each->low + position * (each->high - each->low)));
}

/* The fields after `f` are still at their widest, so serving the largest goal leaves them room. */
static void aim(block_state *b, int first, int f)
{
    const scalar_format *s = b->scalar;
    const bool sets_scale = s->fields[f].sets_scale;
    double largest = -1, position = 0;
    for (int group = first; group < first + s->fields[f].groups; group++) {
        const line goal = b->goals[group], start = line_with(b, group, f, 0),
                   end = line_with(b, group, f, 1);
        const double wanted =
            sets_scale ? goal.scale : goal.offset + (goal.scale - start.scale) * middle_level(s);
        const double from = sets_scale ? start.scale : start.offset,
                     to = sets_scale ? end.scale : end.offset;
        if (fabs(wanted) > largest && from != to) {
            largest = fabs(wanted);
            position = (wanted - from) / (to - from);
        }
    }
    set_position(b, first, f, position);
}

/* A float with enough bits for least squares to place it; others are tried step by step. */
static bool is_fine(const scalar_field *each)
{
    return field_is_real(each->field) && each->field->bits > 8;
}

static bool climb_field(block_state *b, int group, int f, double *error)
{
    const format_field *field = b->scalar->fields[f].field;
    const uint32_t start = b->bits[group][f], mask = (1u << field->bits) - 1;
    uint32_t best = start;
    for (uint32_t bits = start - 1, i = 0; i < 2; i++, bits += 2) {
        if (field_encode(field, field_number(field, bits & mask)) != (bits & mask))
            continue;
        set_bits(b, group, f, bits & mask);
        const double tried = try_line(b, group, line_of(b, group)).error;
        if (tried < *error) {
            *error = tried;
            best = bits & mask;
        }
    }
    set_bits(b, group, f, best);
    return best != start;
}

static void climb(block_state *b, int group)
{
    const scalar_format *s = b->scalar;
    double error = try_line(b, group, line_of(b, group)).error;
    bool moved = true;
    for (int round = 0; round < CLIMBS && moved; round++) {
        moved = false;
        for (int f = 0; f < s->field_count; f++)
            if (s->fields[f].groups == 1 && !is_fine(&s->fields[f]))
                moved |= climb_field(b, group, f, &error);
    }
}

static void refit(block_state *b, int first, int f)
{
    const scalar_format *s = b->scalar;
    double pull = 0, stiffness = 0;
    for (int group = first; group < first + s->fields[f].groups; group++) {
        const sums m = try_line(b, group, line_of(b, group));
        const line slope = slope_of(b, group, f);
        pull += slope.scale * m.residue_level + slope.offset * m.residue;
        stiffness += slope.scale * (slope.scale * m.level_level + 2 * slope.offset * m.level) +
                     slope.offset * slope.offset * s->group;
    }
    if (stiffness > 0 && isfinite(pull))
        set_position(b, first, f, b->positions[first][f] + pull / stiffness);
}

static void write_group(const block_state *b, int group, uint8_t *block)
{
    const scalar_format *s = b->scalar;
    int indices[FORMAT_MAX_ELEMENTS];
    float levels[FORMAT_MAX_ELEMENTS];
    find_levels(b, group, line_of(b, group), indices, levels);
    for (int i = 0; i < s->group; i++)
        format_set(s->format, s->code, group * s->group + i, s->codes[indices[i]], block);
    for (int f = 0; f < s->field_count; f++)
        if (group % s->fields[f].groups == 0)
            format_set(s->format, s->fields[f].field, group / s->fields[f].groups,
                       b->bits[group][f], block);
}

static void take_weights(block_state *b, const float *weights)
{
    const int count = b->scalar->format->elements;
    float largest = 0x1p-100f;
    for (int i = 0; i < count; i++)
        largest = fabsf(weights[i]) > largest ? fabsf(weights[i]) : largest;
    for (int i = 0; i < count; i++)
        b->weights[i] = weights[i] / largest;
    b->unit = (double)largest;
}

void quantize_block(const scalar_format *scalar, const float *weights, uint8_t *block)
{
    const weight_format *format = scalar->format;
    memset(block, 0, (size_t)format->bytes);
    if (scalar->bare) {
        for (int i = 0; i < format->elements; i++)
            format_set(format, scalar->code, i, field_encode(scalar->code, (double)weights[i]),
                       block);
        return;
    }
    const int groups = format->elements / scalar->group;
    block_state b;
    b.scalar = scalar;
    take_weights(&b, weights);
    for (int group = 0; group < groups; group++) {
        b.goals[group] = best_line(&b, group);
        for (int f = 0; f < SCALAR_MAX_FIELDS; f++)
            b.positions[group][f] = scalar->fields[f].widest;
    }
    for (int f = 0; f < scalar->field_count; f++)
        for (int first = 0; first < groups; first += scalar->fields[f].groups)
            aim(&b, first, f);
    for (int group = 0; group < groups; group++)
        climb(&b, group);
    for (int f = 0; f < scalar->field_count; f++)
        for (int first = 0; is_fine(&scalar->fields[f]) && first < groups;
             first += scalar->fields[f].groups)
            refit(&b, first, f);
    for (int group = 0; group < groups; group++)
        write_group(&b, group, block);
}
