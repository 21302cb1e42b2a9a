/* The search on synthetic spaces, and the race on synthetic timings. */
#include <math.h>

#include "tests/support.h"
#include "tuner/tuner.h"

enum { KNOBS = 4, VALUES = 6, KEEP = 4, RUNNERS = 3 };

typedef struct landscape {
    double (*cost)(const struct landscape *l, const tuner_point *point);
    tuner_point optimum, measured[TUNER_MAX_TRIALS];
    int count, limit;
    bool has_invalid_corner;
} landscape;

static double bowl(const landscape *l, const tuner_point *point)
{
    double cost = 1;
    for (int knob = 0; knob < KNOBS; knob++)
        cost *= 1 + 0.1 * (knob + 1) * abs(point->at[knob] - l->optimum.at[knob]);
    return cost;
}

/* The first two knobs pay only when they move together. */
static double ridge(const landscape *l, const tuner_point *point)
{
    const bool both = point->at[0] == 1 && point->at[1] == 1;
    return (both ? 0.5 : 1 + 0.01 * (point->at[0] + point->at[1])) *
           (1 + point->at[2] + point->at[3]);
}

static double holed_bowl(const landscape *l, const tuner_point *point)
{
    return point->at[0] == 0 || point->at[1] == 2 ? HUGE_VAL : bowl(l, point);
}

static double nothing_works(const landscape *l, const tuner_point *point)
{
    return HUGE_VAL;
}

static bool is_valid(void *user, const tuner_point *point)
{
    return !((landscape *)user)->has_invalid_corner || point->at[0] + point->at[1] <= VALUES;
}

static double measure(void *user, const tuner_point *point)
{
    landscape *l = user;
    assert_true(is_valid(l, point));
    for (int knob = 0; knob < TUNER_MAX_KNOBS; knob++)
        assert_true(point->at[knob] < (knob < KNOBS ? VALUES : 1));
    for (int i = 0; i < l->count; i++)
        assert_memory_not_equal(&l->measured[i], point, sizeof *point);
    EXPECT(l->count < TUNER_MAX_TRIALS, "too many trials");
    l->measured[l->count++] = *point;
    return l->cost(l, point);
}

static bool is_at_limit(void *user)
{
    const landscape *l = user;
    return l->count >= (l->limit ? l->limit : 60);
}

/* The seeds are the origin twice, and a corner that may be invalid. */
static int search(landscape *l, tuner_point *best)
{
    const tuner_space space = {
        KNOBS, {VALUES, VALUES, VALUES, VALUES}, is_valid, measure, is_at_limit, l};
    const tuner_point seeds[] = {{{0}}, {{0}}, {{VALUES - 1, VALUES - 1}}};
    const int found = tuner_search(&space, seeds, COUNT(seeds), best, KEEP);
    for (int i = 0; i < found; i++) {
        assert_true(isfinite(l->cost(l, &best[i])));
        assert_true(l->cost(l, &best[0]) <= l->cost(l, &best[i]));
    }
    return found;
}

static void expect_optimum(landscape *l)
{
    tuner_point best[KEEP];
    assert_int_equal(search(l, best), KEEP);
    assert_memory_equal(&best[0], &l->optimum, sizeof l->optimum);
}

static void the_search_finds_the_bottom_of_a_bowl(void **state)
{
    for (int round = 0; round < 20; round++) {
        landscape l = {bowl, .has_invalid_corner = round % 2};
        do {
            for (int knob = 0; knob < KNOBS; knob++)
                l.optimum.at[knob] = (unsigned char)random_below(&test_random, VALUES);
        } while (!is_valid(&l, &l.optimum));
        expect_optimum(&l);
    }
}

static void the_search_leaves_a_local_optimum(void **state)
{
    expect_optimum(&(landscape){ridge, {{1, 1}}});
}

static void failures_are_passed_by_and_never_win(void **state)
{
    expect_optimum(&(landscape){holed_bowl, {{2, 4, 1, 3}}, .has_invalid_corner = true});
    tuner_point best[KEEP];
    assert_int_equal(search(&(landscape){nothing_works}, best), 0);
}

static void the_search_stops_when_told(void **state)
{
    for (int limit = 1; limit < 8; limit++) {
        landscape l = {bowl, {{3, 3, 3, 3}}, .limit = limit};
        tuner_point best[KEEP];
        assert_int_equal(search(&l, best), min_i64(limit, KEEP));
        assert_int_equal(l.count, limit);
    }
}

/* Seventeen knobs, of which three matter. Only one point in a million is valid. */
enum { MANY_KNOBS = 17, MANY_VALUES = 32, FREE_KNOBS = 13 };

static bool is_rare(void *user, const tuner_point *point)
{
    for (int knob = FREE_KNOBS; knob < MANY_KNOBS; knob++)
        if (point->at[knob])
            return false;
    return true;
}

static double measure_three(void *user, const tuner_point *point)
{
    landscape *l = user;
    l->count++;
    return 1 + (abs(point->at[1] - 20) + abs(point->at[6] - 9) + abs(point->at[11] - 27)) / 30.0;
}

static void the_search_learns_which_of_many_knobs_matter(void **state)
{
    landscape l = {.limit = 120};
    tuner_space space = {MANY_KNOBS, {0}, is_rare, measure_three, is_at_limit, &l};
    for (int knob = 0; knob < MANY_KNOBS; knob++)
        space.sizes[knob] = MANY_VALUES;
    tuner_point best;
    assert_int_equal(tuner_search(&space, &(tuner_point){0}, 1, &best, 1), 1);
    assert_true(measure_three(&l, &best) < 1.15);
}

static void a_small_space_is_searched_to_its_end(void **state)
{
    landscape l = {bowl, .limit = TUNER_MAX_TRIALS};
    const tuner_space space = {KNOBS, {3, 1, 2, 4}, is_valid, measure, is_at_limit, &l};
    tuner_point best;
    assert_int_equal(tuner_search(&space, NULL, 0, &best, 1), 1);
    assert_int_equal(l.count, 3 * 2 * 4);
}

static double first_knob_is_dear(void *user, const tuner_point *point)
{
    return point->at[0] ? 1e6 : 1;
}

static void cheap_points_come_first(void **state)
{
    landscape l = {bowl, {{3, 3, 3, 3}}, .limit = 6};
    const tuner_space space = {
        KNOBS, {VALUES, VALUES, VALUES, VALUES}, is_valid, measure, is_at_limit,
        &l,    .price = first_knob_is_dear};
    tuner_point best;
    assert_int_equal(tuner_search(&space, &(tuner_point){0}, 1, &best, 1), 1);
    for (int i = 0; i < l.count; i++)
        assert_int_equal(l.measured[i].at[0], 0);
}

typedef struct {
    double cost[RUNNERS];
    double wobble;     /* of the challengers, down and up in turn */
    double drift;      /* of the machine, with each sample */
    int failing_round; /* of runner 1; 0 for none */
    int order[RUNNERS * TUNER_MAX_ROUNDS], count, samples[RUNNERS];
} track;

static double sample(void *user, int runner)
{
    track *t = user;
    t->order[t->count++] = runner;
    const int round = ++t->samples[runner];
    if (runner == 1 && round == t->failing_round)
        return HUGE_VAL;
    return t->cost[runner] * (1 + (runner ? t->wobble : 0) * (round % 3 - 1)) *
           pow(1 + t->drift, t->count);
}

static tuner_outcome race(track *t, bool (*stop)(void *user))
{
    return tuner_run_race(&(tuner_race){RUNNERS, 3, 15, sample, stop, t});
}

static void a_challenger_must_beat_the_noise(void **state)
{
    const tuner_outcome clear = race(&(track){{2, 1.8, 1.6}, 0.02}, NULL);
    assert_int_equal(clear.winner, 2);
    assert_true(clear.cost[0] == 2 && clear.cost[2] == 1.6 && clear.ratio[2] == 0.8);
    assert_true(clear.least[0] == 2 && clear.least[2] == 1.6 * 0.98);
    assert_int_equal(race(&(track){{1, 0.95, 1.1}, 0.2}, NULL).winner, 0);
    assert_int_equal(race(&(track){{1, 0.95, 1.1}}, NULL).winner, 1);
    assert_int_equal(race(&(track){{1, 0.995, 1}}, NULL).winner, 0);
}

static void a_runner_that_fails_once_is_out(void **state)
{
    track t = {{1, 0.5, 1}, .failing_round = 12};
    const tuner_outcome outcome = race(&t, NULL);
    assert_int_equal(outcome.winner, 0);
    assert_true(isinf(outcome.cost[1]) && isinf(outcome.least[1]));
    assert_int_equal(t.samples[1], 12);
    assert_int_equal(race(&(track){{HUGE_VAL, HUGE_VAL, 9}}, NULL).winner, 2);
}

static void rounds_interleave_so_that_drift_picks_no_winner(void **state)
{
    track t = {{1, 1, 1}, .drift = -0.004};
    assert_int_equal(race(&t, NULL).winner, 0);
    assert_int_equal(t.count, 15 * RUNNERS);
    int starters = 0;
    for (const int *round = t.order; round < t.order + t.count; round += RUNNERS) {
        assert_int_equal(1 << round[0] | 1 << round[1] | 1 << round[2], 7);
        starters |= 1 << round[0];
    }
    assert_int_equal(starters, 7);
}

static bool at_once(void *user)
{
    return true;
}

static void a_race_stops_after_its_fewest_rounds(void **state)
{
    track t = {{1, 1, 1}};
    race(&t, at_once);
    assert_int_equal(t.count, 3 * RUNNERS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_search_finds_the_bottom_of_a_bowl),
        cmocka_unit_test(the_search_leaves_a_local_optimum),
        cmocka_unit_test(failures_are_passed_by_and_never_win),
        cmocka_unit_test(the_search_stops_when_told),
        cmocka_unit_test(the_search_learns_which_of_many_knobs_matter),
        cmocka_unit_test(a_small_space_is_searched_to_its_end),
        cmocka_unit_test(cheap_points_come_first),
        cmocka_unit_test(a_challenger_must_beat_the_noise),
        cmocka_unit_test(a_runner_that_fails_once_is_out),
        cmocka_unit_test(rounds_interleave_so_that_drift_picks_no_winner),
        cmocka_unit_test(a_race_stops_after_its_fewest_rounds),
    };
    return RUN_TESTS(tests);
}
