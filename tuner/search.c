/* Measures the point that the model finds most promising, refits the model, and repeats. The space
 * is never listed: candidates are the best trials with a knob or two changed, and random points. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/model.h"

/* Candidates for one step. */
enum { LEADERS = 3, MUTANTS = 100, STRANGERS = 30, CLIMBS = 3 };
/* At finding a valid point. */
enum { REPAIR_TRIES = 8, STRANGER_TRIES = 500, LAST_TRIES = 20000 };

typedef struct {
    const tuner_space *space;
    tuner_model *model;
    tuner_trial trials[TUNER_MAX_TRIALS], ranked[TUNER_MAX_TRIALS];
    int count;
    uint64_t random;
    tuner_point next;
    double promise; /* of `next`, for its price; negative while there is none */
} search;

static int draw(search *s, int limit)
{
    s->random = s->random * 6364136223846793005u + 1442695040888963407u;
    return (int)((s->random >> 32) * (uint64_t)limit >> 32);
}

static bool is_measured(const search *s, const tuner_point *point)
{
    for (int i = 0; i < s->count; i++)
        if (memcmp(&s->trials[i].point, point, sizeof *point) == 0)
            return true;
    return false;
}

static bool is_valid(const search *s, const tuner_point *point)
{
    return s->space->valid(s->space->user, point);
}

static void try_point(search *s, const tuner_point *point)
{
    const tuner_trial trial = {*point, s->space->measure(s->space->user, point)};
    int rank = s->count;
    for (; rank > 0 && trial.cost < s->ranked[rank - 1].cost; rank--)
        s->ranked[rank] = s->ranked[rank - 1];
    s->trials[s->count++] = s->ranked[rank] = trial;
}

/* Returns whether the point is valid. */
static bool consider(search *s, const tuner_point *point)
{
    if (!is_valid(s, point))
        return false;
    const double price = s->space->price ? s->space->price(s->space->user, point) : 1;
    const double promise =
        s->count ? model_promise(s->model, point, s->promise * price) / price : 0;
    if (promise > s->promise && !is_measured(s, point)) {
        s->promise = promise;
        s->next = *point;
    }
    return true;
}

static tuner_point changed(search *s, tuner_point point, int changes)
{
    for (int i = 0; i < changes; i++) {
        const int knob = draw(s, s->space->knobs);
        point.at[knob] = (unsigned char)draw(s, s->space->sizes[knob]);
    }
    return point;
}

/* Where a move alone is invalid, another knob may make room for it. */
static void consider_moves(search *s, tuner_point from)
{
    for (int knob = 0; knob < s->space->knobs; knob++) {
        tuner_point moved = from;
        for (int value = 0; value < s->space->sizes[knob]; value++) {
            moved.at[knob] = (unsigned char)value;
            tuner_point repaired = moved;
            for (int tries = 0;
                 value != from.at[knob] && tries < REPAIR_TRIES && !consider(s, &repaired);
                 tries++) {
                repaired = changed(s, moved, 1 + 2 * tries / REPAIR_TRIES);
                repaired.at[knob] = moved.at[knob];
            }
        }
    }
}

static void consider_random(search *s, int wanted, int tries)
{
    tuner_point point = {0};
    for (; tries > 0 && wanted > 0; tries--) {
        for (int knob = 0; knob < s->space->knobs; knob++)
            point.at[knob] = (unsigned char)draw(s, s->space->sizes[knob]);
        wanted -= consider(s, &point) && !is_measured(s, &point);
    }
}

static bool choose_next(search *s)
{
    s->promise = -1;
    if (s->count)
        model_fit(s->model, s->trials, s->count);
    for (int rank = 0; rank < s->count && rank < LEADERS; rank++)
        consider_moves(s, s->ranked[rank].point);
    for (int i = 0; s->count && i < MUTANTS; i++) {
        const int rank = draw(s, 1 + draw(s, s->count));
        const tuner_point point = changed(s, s->ranked[i % 2 ? rank : 0].point, 2 + i / 2 % 2);
        consider(s, &point);
    }
    consider_random(s, STRANGERS, STRANGER_TRIES);
    if (s->promise < 0)
        consider_random(s, 1, LAST_TRIES);
    double before = -1;
    for (int climbs = 0; climbs < CLIMBS && s->promise > before; climbs++) {
        before = s->promise;
        consider_moves(s, s->next);
    }
    return s->promise >= 0;
}

static bool may_go_on(const search *s)
{
    return s->count < TUNER_MAX_TRIALS && !s->space->stop(s->space->user);
}

static int pick_finalists(search *s, tuner_point *best, int keep)
{
    if (!s->count || !isfinite(s->ranked[0].cost))
        return 0;
    model_fit(s->model, s->trials, s->count);
    tuner_trial *trials = s->trials;
    int found = 0;
    for (; found < keep; found++) {
        int pick = -1;
        for (int i = 0; i < s->count; i++)
            if (isfinite(trials[i].cost) &&
                (pick < 0 || (found ? model_merit(s->model, i) > model_merit(s->model, pick)
                                    : trials[i].cost < trials[pick].cost)))
                pick = i;
        if (pick < 0)
            break;
        best[found] = trials[pick].point;
        trials[pick].cost = HUGE_VAL;
    }
    return found;
}

int tuner_search(const tuner_space *space, const tuner_point *seeds, int seed_count,
                 tuner_point *best, int keep)
{
    search s = {.space = space, .model = model_create(space), .random = space->random_seed};
    if (!s.model)
        return -1;
    for (int i = 0; i < seed_count && may_go_on(&s); i++)
        if (is_valid(&s, &seeds[i]) && !is_measured(&s, &seeds[i]))
            try_point(&s, &seeds[i]);
    while (may_go_on(&s) && choose_next(&s))
        try_point(&s, &s.next);
    const int found = pick_finalists(&s, best, keep);
    model_destroy(s.model);
    return found;
}
