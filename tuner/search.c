/* Best-first search over one-knob moves. A move is expected to do what it did when last tried from
 * any other point, so a gain is carried to the best point at once and a loss is rarely repeated.
 * When the best point has no promising move left, the search goes on from the next best, which is
 * how it leaves a local optimum. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/tuner.h"

enum { PATIENCE = 48 };              /* trials without a new best */
static const double far_move = 1.02; /* expected cost of each value that an untried move skips */
static const float worst_move = 4, failed_move = 5; /* effects */

typedef struct {
    tuner_point point;
    double cost;
} trial;

typedef struct {
    const tuner_space *space;
    trial trials[TUNER_MAX_TRIALS];
    int count, best;
    float effect[TUNER_MAX_KNOBS][TUNER_MAX_VALUES][TUNER_MAX_VALUES]; /* from, to; 0 if untried */
} search;

static bool is_new(const search *s, const tuner_point *point)
{
    for (int i = 0; i < s->count; i++)
        if (memcmp(&s->trials[i].point, point, sizeof *point) == 0)
            return false;
    return s->space->valid(s->space->user, point);
}

/* The knob in which two points differ, or -1 unless there is exactly one. */
static int only_difference(const tuner_point *x, const tuner_point *y)
{
    int knob = -1, differences = 0;
    for (int i = 0; i < TUNER_MAX_KNOBS; i++) {
        if (x->at[i] != y->at[i]) {
            knob = i;
            differences++;
        }
    }
    return differences == 1 ? knob : -1;
}

static void try_point(search *s, const tuner_point *point)
{
    const trial new = {*point, s->space->measure(s->space->user, point)};
    for (const trial *old = s->trials; old < s->trials + s->count; old++) {
        const int knob = only_difference(&old->point, point);
        if (knob < 0 || !isfinite(old->cost))
            continue;
        const float effect =
            isfinite(new.cost) ? fminf((float)(new.cost / old->cost), worst_move) : failed_move;
        s->effect[knob][old->point.at[knob]][point->at[knob]] = effect;
        if (isfinite(new.cost))
            s->effect[knob][point->at[knob]][old->point.at[knob]] = 1 / effect;
    }
    s->trials[s->count] = new;
    if (new.cost < s->trials[s->best].cost)
        s->best = s->count;
    s->count++;
}

/* An untried move is expected to do what the longest known part of it did, and each value that it
 * goes beyond that costs a little. A value that failed says nothing about those behind it. */
static double expected_effect(const search *s, int knob, int from, int to)
{
    const float *effects = s->effect[knob][from];
    if (effects[to] > 0)
        return (double)effects[to];
    const int back = to > from ? -1 : 1;
    double beyond = 1;
    for (int known = to + back; known != from; known += back) {
        beyond *= far_move;
        if (effects[known] > 0 && effects[known] != failed_move)
            return (double)effects[known] * beyond;
    }
    return beyond;
}

static bool next_point(const search *s, tuner_point *next)
{
    double lowest = HUGE_VAL;
    for (const trial *from = s->trials; from < s->trials + s->count; from++) {
        for (int knob = 0; knob < s->space->knobs; knob++) {
            tuner_point moved = from->point;
            for (int value = 0; value < s->space->sizes[knob]; value++) {
                if (value == from->point.at[knob])
                    continue;
                moved.at[knob] = (unsigned char)value;
                const double expected =
                    fmin(from->cost, 1e300) * expected_effect(s, knob, from->point.at[knob], value);
                if (expected < lowest && is_new(s, &moved)) {
                    lowest = expected;
                    *next = moved;
                }
            }
        }
    }
    return isfinite(lowest);
}

static int by_cost(const void *x, const void *y)
{
    const double first = ((const trial *)x)->cost, second = ((const trial *)y)->cost;
    return (first > second) - (first < second);
}

static bool may_go_on(const search *s)
{
    return s->count < TUNER_MAX_TRIALS && s->count - s->best <= PATIENCE &&
           !s->space->stop(s->space->user);
}

int tuner_search(const tuner_space *space, const tuner_point *seeds, int seed_count,
                 tuner_point *best, int keep)
{
    search s = {.space = space};
    for (int i = 0; i < seed_count && may_go_on(&s); i++)
        if (is_new(&s, &seeds[i]))
            try_point(&s, &seeds[i]);
    for (tuner_point next; may_go_on(&s) && next_point(&s, &next);)
        try_point(&s, &next);
    qsort(s.trials, (size_t)s.count, sizeof *s.trials, by_cost);
    int found = 0;
    for (; found < keep && found < s.count && isfinite(s.trials[found].cost); found++)
        best[found] = s.trials[found].point;
    return found;
}
