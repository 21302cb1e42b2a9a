/* The quantizer. Each group gets the scale and offset that suit it best; the fields are set, coarse
 * to fine, to come near those; then each field is adjusted while that lowers the true error. */
#include <math.h>
#include <string.h>

#include "runtime/formats/quantizer.h"

enum { MAX_GROUPS = FORMAT_MAX_ELEMENTS / QUANTIZER_LANES, REFINEMENTS = 2, CLIMBS = 3 };

/* Over a group, with each weight at its nearest level, and the residue that this leaves. */
typedef struct {
    double level, level_level, residue, residue_level, error;
} sums;

typedef struct {
    const quantizer *q;
    double unit; /* the block's largest magnitude: in such units, no square overflows */
    float weights[FORMAT_MAX_ELEMENTS];
    line goals[MAX_GROUPS];
    double positions[MAX_GROUPS][QUANTIZER_FIELDS];
    uint32_t bits[MAX_GROUPS][QUANTIZER_FIELDS];
} block_state;

static void find_levels(const block_state *b, int group, line at, int *choices,
                        float *restrict levels)
{
    const int count = b->q->group;
    const float offset = (float)at.offset, inverse = at.scale != 0 ? 1 / (float)at.scale : 0;
    for (int i = 0; i < count; i++)
        levels[i] = (b->weights[group * count + i] - offset) * inverse;
    round_to_levels(b->q, levels, choices);
}

static double total(float_lanes x)
{
    return (double)((x[0] + x[1]) + (x[2] + x[3]));
}

static sums try_line(const block_state *b, int group, line at)
{
    const int count = b->q->group;
    int choices[FORMAT_MAX_ELEMENTS];
    float levels[FORMAT_MAX_ELEMENTS];
    find_levels(b, group, at, choices, levels);
    float_lanes level = {0}, level_level = {0}, residue = {0}, residue_level = {0}, error = {0};
    for (int i = 0; i < count; i += QUANTIZER_LANES) {
        float_lanes l, r;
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
    const double share = b->q->free_offset ? 1.0 / b->q->group : 0;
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
    const quantizer *q = b->q;
    const float *weights = b->weights + (ptrdiff_t)group * q->group;
    float least = q->starts_below_zero ? 0 : 1, most = q->ends_above_zero ? 0 : -1;
    for (int i = 0; i < q->group; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a block has weights
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
    }
    const double low = (double)least, high = (double)most;
    const double first = (double)q->levels[0], last = (double)q->levels[q->level_count - 1];
    if (q->free_offset)
        return (line){(high - low) / (last - first), (low * last - high * first) / (last - first)};
    if (!q->signed_scale)
        return (line){reaching(low, high, first, last)};
    return (line){(-low > high ? low : high) / (-first > last ? first : last)};
}

static double middle_level(const quantizer *q)
{
    return (double)(q->levels[0] + q->levels[q->level_count - 1]) / 2;
}

/* Clipping the extremes, or leaving levels unused, often serves the other weights better. */
static line best_line(const block_state *b, int group)
{
    /* In steps at each end. At -0.5, the extremes lie on levels and so does their middle. */
    static const double stretches[] = {0, 0.2, -0.25, 0.4, -0.5, 0.6, -0.75, 0.8, 1, 1.4};
    const quantizer *q = b->q;
    const line covering = cover(b, group);
    line best = covering;
    double least = HUGE_VAL;
    for (size_t i = 0; i < sizeof stretches / sizeof *stretches; i++) {
        const double scale = covering.scale / (1 + 2 * stretches[i] / fmax(q->level_count - 1, 2));
        const double pivot = !q->free_offset        ? 0
                             : stretches[i] == -0.5 ? (double)q->levels[0]
                                                    : middle_level(q);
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
    double positions[QUANTIZER_FIELDS];
    memcpy(positions, b->positions[group], sizeof positions);
    positions[f] = position;
    const line at = quantizer_line(b->q, positions);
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
    const line_field *each = &b->q->fields[f];
    const double position =
        (field_number(each->field, bits) - each->low) / (each->high - each->low);
    for (int group = first; group < first + each->groups; group++) {
        b->bits[group][f] = bits;
        b->positions[group][f] = position;
    }
}

static void set_position(block_state *b, int first, int f, double position)
{
    const line_field *each = &b->q->fields[f];
    set_bits(b, first, f,
             field_encode(each->field, each->low + position * (each->high - each->low)));
}

/* The fields after `f` are still at their widest, so serving the largest goal leaves them room. */
static void aim(block_state *b, int first, int f)
{
    const quantizer *q = b->q;
    const bool sets_scale = q->fields[f].sets_scale;
    double largest = -1, position = 0;
    for (int group = first; group < first + q->fields[f].groups; group++) {
        const line goal = b->goals[group], start = line_with(b, group, f, 0),
                   end = line_with(b, group, f, 1);
        const double wanted =
            sets_scale ? goal.scale : goal.offset + (goal.scale - start.scale) * middle_level(q);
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
static bool is_fine(const line_field *each)
{
    return field_is_real(each->field) && each->field->bits > 8;
}

static double error_of(const block_state *b, int first, int count)
{
    double error = 0;
    for (int group = first; group < first + count; group++)
        error += try_line(b, group, line_of(b, group)).error;
    return error;
}

/* Tries a value's two neighbours. */
static bool climb_value(block_state *b, int first, int f)
{
    const line_field *each = &b->q->fields[f];
    const uint32_t start = b->bits[first][f], mask = (1u << each->field->bits) - 1;
    uint32_t best = start;
    double least = error_of(b, first, each->groups);
    for (uint32_t step = 0; step < (mask > 1 ? 2u : 1u); step++) {
        const uint32_t bits = (start + 2 * step - 1) & mask;
        if (field_encode(each->field, field_number(each->field, bits)) != bits)
            continue;
        set_bits(b, first, f, bits);
        const double tried = error_of(b, first, each->groups);
        if (tried < least) {
            least = tried;
            best = bits;
        }
    }
    set_bits(b, first, f, best);
    return best != start;
}

/* After the first round, a value is tried again only if one of its first group's has moved. */
static void climb(block_state *b)
{
    const quantizer *q = b->q;
    const int groups = q->traits->format->elements / q->group;
    uint8_t due[MAX_GROUPS] = {0}; /* the last round for each group */
    for (int round = 0; round < CLIMBS; round++)
        for (int f = 0; f < q->field_count; f++)
            for (int first = 0; !is_fine(&q->fields[f]) && first < groups;
                 first += q->fields[f].groups)
                if (due[first] >= round && climb_value(b, first, f))
                    memset(due + first, round + 1, (size_t)q->fields[f].groups);
}

static void refit(block_state *b, int first, int f)
{
    const quantizer *q = b->q;
    double pull = 0, stiffness = 0;
    for (int group = first; group < first + q->fields[f].groups; group++) {
        const sums m = try_line(b, group, line_of(b, group));
        const line slope = slope_of(b, group, f);
        pull += slope.scale * m.residue_level + slope.offset * m.residue;
        stiffness += slope.scale * (slope.scale * m.level_level + 2 * slope.offset * m.level) +
                     slope.offset * slope.offset * q->group;
    }
    if (stiffness > 0 && isfinite(pull))
        set_position(b, first, f, b->positions[first][f] + pull / stiffness);
}

static void write_group(const block_state *b, int group, uint8_t *block)
{
    const quantizer *q = b->q;
    int choices[FORMAT_MAX_ELEMENTS];
    float levels[FORMAT_MAX_ELEMENTS];
    find_levels(b, group, line_of(b, group), choices, levels);
    write_choices(q, choices, group * q->group, block);
    for (int f = 0; f < q->field_count; f++)
        if (group % q->fields[f].groups == 0)
            format_set(q->traits->format, q->fields[f].field, group / q->fields[f].groups,
                       b->bits[group][f], block);
}

static void take_weights(block_state *b, const float *weights)
{
    const int count = b->q->traits->format->elements;
    float largest = 0x1p-100f;
    for (int i = 0; i < count; i++)
        largest = fabsf(weights[i]) > largest ? fabsf(weights[i]) : largest;
    for (int i = 0; i < count; i++)
        b->weights[i] = weights[i] / largest;
    b->unit = (double)largest;
}

void quantize_block(const quantizer *q, const float *weights, uint8_t *block)
{
    const weight_format *format = q->traits->format;
    memset(block, 0, (size_t)format->bytes);
    if (q->traits->bare) {
        for (int i = 0; i < format->elements; i++)
            format_set(format, q->traits->code, i,
                       field_encode(q->traits->code, (double)weights[i]), block);
        return;
    }
    const int groups = format->elements / q->group;
    block_state b;
    b.q = q;
    take_weights(&b, weights);
    for (int group = 0; group < groups; group++) {
        b.goals[group] = best_line(&b, group);
        for (int f = 0; f < QUANTIZER_FIELDS; f++)
            b.positions[group][f] = q->fields[f].widest;
    }
    for (int f = 0; f < q->field_count; f++)
        for (int first = 0; first < groups; first += q->fields[f].groups)
            aim(&b, first, f);
    climb(&b);
    for (int f = 0; f < q->field_count; f++)
        for (int first = 0; is_fine(&q->fields[f]) && first < groups; first += q->fields[f].groups)
            refit(&b, first, f);
    for (int group = 0; group < groups; group++)
        write_group(&b, group, block);
}
