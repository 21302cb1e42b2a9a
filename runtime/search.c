#include "runtime/search.h"

#include <math.h>

#include "runtime/sharing/history.h"
#include "runtime/sharing/transfer.h"
#include "tuner/tuner.h"

enum { FEWEST_FINAL_ROUNDS = 3 };
/* A candidate that comes this close to the best so far gets a second, longer race. */
enum { FIRST_ROUNDS = 2, SECOND_ROUNDS = 5 };
static const double close_to_best = 1.08;
enum { PATIENCE = 100 }; /* candidates without a new best */
/* Multiply-adds for each thread in one sample: a few milliseconds' worth, and more in the finals.
 */
static const double search_effort = 1.2e8, final_effort = 4e8;
static const double share_for_finals = 0.3, enough_for_a_final = 1.5; /* seconds */
/* A candidate may run this many seconds past the budget before it is killed. */
static const double grace = 0.9, longest_candidate = 15;

typedef struct {
    tuning_run *run;
    const tuning_problem *problem;
    int values[MAX_KNOBS][MAX_KNOB_VALUES];
    double deadline, effort;
    double cutoff;                       /* for any one sample: then the worker is killed */
    knob_set runners[TUNER_MAX_RUNNERS]; /* the first is the default */
    int samples, preempted;

    int candidates, code_count;
    knob_set codes[TUNER_MAX_TRIALS]; /* what has been compiled */
    double start, compiling, timing;  /* seconds */
    search_history history;
} searcher;

static const knob_table *table_of(const searcher *s)
{
    return s->problem->shape->key.operation->knobs;
}

static bool time_is_up(void *user)
{
    searcher *s = user;
    return !run_goes_on(s->run, s->problem) || run_clock(s->run) >= s->deadline;
}

static const bsk_search_step *best_step(const searcher *s)
{
    return &s->history.steps[s->history.count - 1];
}

static bool search_is_over(void *user)
{
    searcher *s = user;
    run_share_turn(s->run);
    return s->candidates - best_step(s)->candidates >= PATIENCE || time_is_up(s);
}

static double sample_runner(void *user, int runner)
{
    searcher *s = user;
    const double left = s->cutoff - run_clock(s->run);
    worker_reply reply;
    if (left <= 0 || !run_goes_on(s->run, s->problem))
        return HUGE_VAL;
    if (problem_time(s->run->context, s->problem, &s->runners[runner], problem_tokens(s->problem),
                     s->effort, fmin(left, longest_candidate), &reply)) {
        context_log(s->run->context, BSK_LOG_INFO, "a candidate is dropped: %s", bsk_last_error());
        return HUGE_VAL;
    }
    s->samples++;
    s->preempted += reply.preempted;
    return reply.seconds;
}

static knob_set knobs_at(const searcher *s, const tuner_point *point)
{
    knob_set knobs = {0};
    for (int knob = 0; knob < table_of(s)->count; knob++)
        knobs.value[knob] = s->values[knob][point->at[knob]];
    return knobs;
}

/* The knobs must be valid. */
static tuner_point point_of(const searcher *s, const knob_set *knobs)
{
    tuner_point point = {0};
    for (int knob = 0; knob < table_of(s)->count; knob++)
        while (s->values[knob][point.at[knob]] != knobs->value[knob])
            point.at[knob]++;
    return point;
}

static bool is_valid(void *user, const tuner_point *point)
{
    const searcher *s = user;
    const knob_set knobs = knobs_at(s, point);
    return space_holds(&s->problem->space, &knobs);
}

static knob_set code_of(const searcher *s, const knob_set *knobs)
{
    const operation *op = s->problem->shape->key.operation;
    return op->code_knobs ? op->code_knobs(knobs) : *knobs;
}

static bool is_compiled(const searcher *s, const knob_set *knobs)
{
    const knob_set code = code_of(s, knobs);
    for (int i = 0; i < s->code_count; i++)
        if (knobs_equal(&s->codes[i], &code))
            return true;
    return false;
}

/* The root, because a new kernel also opens up its other run-time knobs. */
static double price_of(void *user, const tuner_point *point)
{
    const searcher *s = user;
    const knob_set knobs = knobs_at(s, point);
    if (s->code_count < 2 || !(s->timing > 0) || is_compiled(s, &knobs))
        return 1;
    return sqrt(1 + s->compiling / (s->code_count - 1) / (s->timing / s->candidates));
}

/* One stall would spoil the median of two rounds, so those compare their fastest samples. */
static double race_default(searcher *s, int rounds)
{
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){2, rounds, rounds, sample_runner, NULL, s});
    const double ratio = rounds > 2 ? outcome.ratio[1] : outcome.least[1] / outcome.least[0];
    return ratio > 0 ? ratio : HUGE_VAL;
}

/* A candidate's cost is its time over the default's, taken turn about, because a machine's speed
 * drifts by more than candidates differ. */
static double rate_candidate(searcher *s)
{
    double start = run_clock(s->run);
    if (!is_compiled(s, &s->runners[1])) {
        if (!isfinite(sample_runner(s, 1))) /* compiles and checks it, outside the race */
            return HUGE_VAL;
        s->codes[s->code_count++] = code_of(s, &s->runners[1]);
        s->compiling += run_clock(s->run) - start;
        start = run_clock(s->run);
    }
    double ratio = race_default(s, FIRST_ROUNDS);
    if (ratio < close_to_best * best_step(s)->ratio)
        ratio = race_default(s, SECOND_ROUNDS);
    s->timing += run_clock(s->run) - start;
    s->run->context->measured++;
    return ratio;
}

static double measure_point(void *user, const tuner_point *point)
{
    searcher *s = user;
    s->runners[1] = knobs_at(s, point);
    if (knobs_equal(&s->runners[0], &s->runners[1]))
        return 1;
    const double ratio = rate_candidate(s);
    s->candidates++;
    if (ratio < best_step(s)->ratio)
        history_add(&s->history,
                    (bsk_search_step){s->candidates, run_clock(s->run) - s->start, ratio});
    char what[PROBLEM_NAME], knobs[KNOBS_TEXT];
    problem_name(s->problem, what);
    knobs_print(table_of(s), &s->runners[1], knobs);
    context_log(s->run->context, BSK_LOG_DEBUG, "%s: %s takes %.3f of the default's time", what,
                knobs, ratio);
    return ratio;
}

enum { MAX_STARTS = 1 + MAX_TRANSFERS + MAX_SEEDS };

/* The default, then what won elsewhere, then the template's suggestions. */
static int find_seeds(const searcher *s, tuner_point seeds[MAX_STARTS])
{
    const problem_space *space = &s->problem->space;
    const operation *op = space->shape->operation;
    knob_set starts[MAX_STARTS] = {s->runners[0]};
    int count = 1 + transfer_seeds(s->run->context, s->problem, starts + 1), valid = 0;
    count += op->seeds ? op->seeds(space, starts + count) : 0;
    for (int i = 0; i < count; i++)
        if (space_holds(space, &starts[i]))
            seeds[valid++] = point_of(s, &starts[i]);
    return valid;
}

/* Their count is negative if memory ran out. */
static int find_finalists(searcher *s, knob_set *finalists)
{
    tuner_space space = {.knobs = table_of(s)->count,
                         .valid = is_valid,
                         .measure = measure_point,
                         .stop = search_is_over,
                         .user = s,
                         .price = price_of};
    for (int knob = 0; knob < space.knobs; knob++) {
        space.sizes[knob] = space_values(&s->problem->space, knob, s->values[knob]);
        space.amounts[knob] = table_of(s)->rows[knob].labels[0] ? NULL : s->values[knob];
    }
    s->codes[s->code_count++] = code_of(s, &s->runners[0]);
    history_add(&s->history, (bsk_search_step){.ratio = 1});
    tuner_point seeds[MAX_STARTS], best[TUNER_FINALISTS];
    const int count = tuner_search(&space, seeds, find_seeds(s, seeds), best, TUNER_FINALISTS);
    for (int i = 0; i < count; i++)
        finalists[i] = knobs_at(s, &best[i]);
    return count;
}

static int add_runner(searcher *s, int count, const knob_set *knobs)
{
    for (int i = 0; i < count; i++)
        if (knobs_equal(&s->runners[i], knobs))
            return count;
    s->runners[count] = *knobs;
    return count + 1;
}

/* The winner, then the others that did not fail, by their times. The default is left out of those,
 * because every search starts from it. */
static int rank_runners(const searcher *s, int runners, tuner_outcome outcome, knob_set *ranked)
{
    int count = 0;
    for (int next = outcome.winner; !count || isfinite(outcome.ratio[next]);) {
        ranked[count++] = s->runners[next];
        outcome.ratio[0] = outcome.ratio[next] = HUGE_VAL;
        for (int i = 1; i < runners; i++)
            next = outcome.ratio[i] < outcome.ratio[next] ? i : next;
    }
    return count;
}

/* The finalists and the problem's present choice challenge the default, on the problem's shape. */
static bsk_status hold_finals(searcher *s, tuning_problem *problem, const knob_set *finalists,
                              int count)
{
    s->runners[0] = problem->shape->key.operation->default_knobs(&problem->space);
    int runners = add_runner(s, 1, &problem->knobs);
    for (int i = 0; i < count; i++)
        if (space_holds(&problem->space, &finalists[i]))
            runners = add_runner(s, runners, &finalists[i]);
    s->problem = problem;
    s->effort = final_effort;
    s->samples = s->preempted = 0;
    const tuner_outcome outcome = tuner_run_race(&(tuner_race){
        runners, FEWEST_FINAL_ROUNDS, TUNER_MAX_ROUNDS, sample_runner, time_is_up, s});
    if (s->run->cancelled || !isfinite(outcome.cost[0]))
        return BSK_OK;
    s->run->context->measured += runners;
    problem->knobs = s->runners[outcome.winner];
    problem->record = (stored_choice){
        .seconds = outcome.cost[0] * outcome.ratio[outcome.winner],
        .default_seconds = outcome.cost[0],
        .effort = s->run->effort,
        .provisional = 2 * s->preempted > s->samples,
        .candidates = s->candidates,
    };
    history_print(&s->history, problem->record.history);
    knob_set ranked[TUNER_MAX_RUNNERS];
    print_runners_up(table_of(s), ranked, rank_runners(s, runners, outcome, ranked),
                     problem->record.runners_up);
    problem->searched = true;
    return problem_settle(s->run->context, problem, s->run->params->force);
}

bsk_status search_group(tuning_run *run, tuning_problem **problems, int count, double deadline)
{
    searcher s = {
        .run = run,
        .problem = problems[0],
        .effort = search_effort,
        .cutoff = run->budget + grace,
        .start = run_clock(run),
        .runners = {problems[0]->shape->key.operation->default_knobs(&problems[0]->space)}};
    s.deadline =
        deadline - fmin(share_for_finals * (deadline - run_clock(run)), count * enough_for_a_final);
    if (!isfinite(sample_runner(&s, 0)))
        return BSK_OK; /* with no default to measure against, the caller's fallback decides */
    knob_set finalists[TUNER_FINALISTS];
    /* A slow candidate may run into later groups' time, but must leave some for the finals. */
    s.cutoff = run->budget - (deadline - s.deadline) / 2;
    const int found = find_finalists(&s, finalists);
    s.cutoff = run->budget + grace;
    /* With little time, each final can afford only the likeliest few. */
    const int entered =
        deadline - run_clock(run) < count * enough_for_a_final / 8 && found > 3 ? 3 : found;
    bsk_status status = found < 0 ? OUT_OF_MEMORY() : BSK_OK;
    for (int i = 0; i < count && !status && !run->cancelled && run_clock(run) < run->budget; i++) {
        s.deadline = run_clock(run) + (deadline - run_clock(run)) / (count - i);
        status = hold_finals(&s, problems[i], finalists, entered);
    }
    return status;
}
