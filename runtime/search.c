#include "runtime/search.h"

#include <math.h>
#include <stdio.h>

#include "tuner/tuner.h"

enum { FINALISTS = 4, SEARCH_ROUNDS = 3, FEWEST_FINAL_ROUNDS = 3, MOST_FINAL_ROUNDS = 15 };
/* Multiply-adds for each thread in one sample: a few milliseconds' worth, and more in the finals.
 */
static const double search_effort = 1.2e8, final_effort = 4e8;
static const double share_for_finals = 0.3;
/* A candidate may run this many seconds past the budget before it is killed. */
static const double grace = 0.9, longest_candidate = 15;

typedef struct {
    tuning_run *run;
    const tuning_problem *problem;
    int values[MAX_KNOBS][MAX_KNOB_VALUES];
    double deadline, effort;
    knob_set runners[TUNER_MAX_RUNNERS]; /* the first is the default */
    int samples, preempted;
} searcher;

bool run_goes_on(tuning_run *run, const tuning_problem *problem)
{
    if (!run->cancelled && run->params->progress) {
        char what[PROBLEM_NAME];
        problem_name(problem, what);
        const double done =
            run->budget > 0 ? fmin(1, (seconds_now() - run->start) / run->budget) : 1;
        run->cancelled = !run->params->progress(run->params->user, done, what);
    }
    return !run->cancelled;
}

static const knob_table *table_of(const searcher *s)
{
    return s->problem->shape->key.operation->knobs;
}

static bool time_is_up(void *user)
{
    searcher *s = user;
    return !run_goes_on(s->run, s->problem) || seconds_now() >= s->deadline;
}

static double sample_runner(void *user, int runner)
{
    searcher *s = user;
    const double left = s->run->start + s->run->budget + grace - seconds_now();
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

/* A candidate's cost is its time over the default's, taken turn about, because a machine's speed
 * drifts by more than candidates differ. */
static double measure_point(void *user, const tuner_point *point)
{
    searcher *s = user;
    s->runners[1] = knobs_at(s, point);
    if (knobs_equal(&s->runners[0], &s->runners[1]))
        return 1;
    if (!isfinite(sample_runner(s, 1))) /* compiles and checks it, outside the race */
        return HUGE_VAL;
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){2, SEARCH_ROUNDS, SEARCH_ROUNDS, sample_runner, NULL, s});
    s->run->context->measured++;
    char what[PROBLEM_NAME], knobs[KNOBS_TEXT];
    problem_name(s->problem, what);
    knobs_print(table_of(s), &s->runners[1], knobs);
    context_log(s->run->context, BSK_LOG_DEBUG, "%s: %s takes %.3f of the default's time", what,
                knobs, outcome.ratio[1]);
    return outcome.ratio[1] > 0 ? outcome.ratio[1] : HUGE_VAL;
}

static int find_finalists(searcher *s, knob_set *finalists)
{
    tuner_space space = {.knobs = table_of(s)->count,
                         .valid = is_valid,
                         .measure = measure_point,
                         .stop = time_is_up,
                         .user = s};
    const problem_space *problem = &s->problem->space;
    for (int knob = 0; knob < space.knobs; knob++)
        space.sizes[knob] = space_values(problem, knob, s->values[knob]);
    const operation *op = problem->shape->operation;
    knob_set starts[MAX_SEEDS + 2] = {s->runners[0]};
    int start_count = 1 + (op->seeds ? op->seeds(problem, starts + 1) : 0), seed_count = 0;
    starts[start_count++] = s->problem->knobs;
    tuner_point seeds[MAX_SEEDS + 2], best[FINALISTS];
    for (int i = 0; i < start_count; i++)
        if (space_holds(problem, &starts[i]))
            seeds[seed_count++] = point_of(s, &starts[i]);
    const int count = tuner_search(&space, seeds, seed_count, best, FINALISTS);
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
        runners, FEWEST_FINAL_ROUNDS, MOST_FINAL_ROUNDS, sample_runner, time_is_up, s});
    if (s->run->cancelled || !isfinite(outcome.cost[0]))
        return BSK_OK;
    s->run->context->measured += runners;
    problem->knobs = s->runners[outcome.winner];
    problem->record = (stored_choice){
        .seconds = outcome.cost[0] * outcome.ratio[outcome.winner],
        .default_seconds = outcome.cost[0],
        .effort = s->run->effort,
        .provisional = 2 * s->preempted > s->samples,
    };
    return problem_settle(s->run->context, problem, s->run->params->force);
}

bsk_status search_group(tuning_run *run, tuning_problem **problems, int count, double deadline)
{
    searcher s = {
        .run = run,
        .problem = problems[0],
        .effort = search_effort,
        .runners = {problems[0]->shape->key.operation->default_knobs(&problems[0]->space)}};
    s.deadline = deadline - share_for_finals * (deadline - seconds_now());
    if (!isfinite(sample_runner(&s, 0)))
        return BSK_OK; /* with no default to measure against, the caller's fallback decides */
    knob_set finalists[FINALISTS];
    const int found = find_finalists(&s, finalists);
    bsk_status status = BSK_OK;
    for (int i = 0;
         i < count && !status && !run->cancelled && seconds_now() < run->start + run->budget; i++) {
        s.deadline = seconds_now() + (deadline - seconds_now()) / (count - i);
        status = hold_finals(&s, problems[i], finalists, found);
    }
    return status;
}
