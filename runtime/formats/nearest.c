/* The codes nearest to some values. A choice is the index of a level or, with a grid, twice the
 * element's point, plus one if its sign is negative. */
#include <math.h>

#include "runtime/formats/quantizer.h"

typedef int32_t int_lanes __attribute__((vector_size(sizeof(float_lanes))));

/* Gives `low` for a NaN. */
static float clamp(float value, float low, float high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

static void round_evenly(const quantizer *q, float *restrict values, int *restrict choices)
{
    const float first = q->levels[0], step = q->levels[1] - first, per_step = 1 / step;
    const float last = (float)(q->level_count - 1);
    for (int i = 0, count = q->group; i < count; i++) {
        choices[i] = (int)clamp((values[i] - first) * per_step + 0.5f, 0, last);
        values[i] = first + step * (float)choices[i];
    }
}

static void round_by_halving(const quantizer *q, float *restrict values, int *restrict choices)
{
    const int count = q->group;
    for (int i = 0; i < count; i++)
        choices[i] = 0;
    for (int half = 1 << (31 - __builtin_clz((unsigned)q->level_count - 1)); half; half /= 2)
        for (int i = 0; i < count; i++)
            choices[i] += half & -(values[i] > q->borders[choices[i] + half]);
    for (int i = 0; i < count; i++)
        values[i] = q->levels[choices[i]];
}

/* The nearest point has the least half square, less its product with the values. */
static inline int nearest_point(const quantizer *q, const float *values, int size)
{
    float_lanes least = (float_lanes){0} + HUGE_VALF;
    int_lanes best = {0};
    for (int b = 0; b < q->bundle_count; b++) {
        const point_bundle *bundle = &q->bundles[b];
        float_lanes score = bundle->half_square;
        for (int i = 0; i < size; i++)
            score -= bundle->coordinates[i] * values[i];
        const int_lanes nearer = score < least;
        least = (float_lanes)((nearer & (int_lanes)score) | (~nearer & (int_lanes)least));
        best = (nearer & b) | (~nearer & best);
    }
    int lane = 0;
    for (int i = 1; i < QUANTIZER_LANES; i++)
        lane = least[i] < least[lane] ? i : lane;
    return best[lane] * QUANTIZER_LANES + lane;
}

/* Where signs must have even parity, the smallest value takes the wrong one. */
static void take_signs(const format_field *sign, float *values, int *negative)
{
    int smallest = 0, parity = 0;
    for (int i = 0; i < MAX_POINT; i++) {
        parity ^= negative[i] = sign && values[i] < 0;
        values[i] = negative[i] ? -values[i] : values[i];
        smallest = values[i] < values[smallest] ? i : smallest;
    }
    if (parity && sign->kind == FIELD_SIGNS7) {
        negative[smallest] ^= 1;
        values[smallest] = -values[smallest];
    }
}

static void round_to_grid(const quantizer *q, float *values, int *choices)
{
    const int size = q->traits->point_size;
    for (int first = 0; first < q->group; first += size) {
        if (first % MAX_POINT == 0)
            take_signs(q->traits->sign, values + first, choices + first);
        const int point = size == MAX_POINT ? nearest_point(q, values + first, MAX_POINT)
                                            : nearest_point(q, values + first, MAX_POINT / 2);
        for (int i = 0; i < size; i++) {
            const float entry =
                q->bundles[point / QUANTIZER_LANES].coordinates[i][point % QUANTIZER_LANES];
            values[first + i] = choices[first + i] ? -entry : entry;
            choices[first + i] += 2 * point;
        }
    }
}

void round_to_levels(const quantizer *q, float *restrict values, int *restrict choices)
{
    (q->bundles ? round_to_grid : q->even ? round_evenly : round_by_halving)(q, values, choices);
}

void write_choices(const quantizer *q, const int *choices, int first, uint8_t *block)
{
    const format_traits *t = q->traits;
    const int size = q->bundles ? t->point_size : 1;
    for (int i = 0; i < q->group; i += size)
        format_set(t->format, t->code, (first + i) / size,
                   q->bundles ? (uint32_t)choices[i] / 2 : q->codes[choices[i]], block);
    const int run = t->sign ? t->format->elements / t->sign->count : 0;
    for (int i = 0; t->sign && i < q->group; i += run) {
        uint32_t bits = 0;
        for (int bit = 0; bit < t->sign->bits; bit++)
            bits |= ((uint32_t)choices[i + bit] & 1) << bit;
        format_set(t->format, t->sign, (first + i) / run, bits, block);
    }
}
