#include "runtime/run.h"

#include <math.h>

static const double turn_seconds = 2;

double run_clock(const tuning_run *run)
{
    return seconds_now() - run->start;
}

static bool report(tuning_run *run, double spent, const char *what)
{
    const double done = run->budget > 0 ? fmin(1, spent / run->budget) : 1;
    if (!run->cancelled && run->params->progress)
        run->cancelled = !run->params->progress(run->params->user, done, what);
    return !run->cancelled;
}

bool run_goes_on(tuning_run *run, const tuning_problem *problem)
{
    turn_show_life(&run->turn);
    char what[PROBLEM_NAME] = "";
    if (run->params->progress)
        problem_name(problem, what);
    return report(run, run_clock(run), what);
}

typedef struct {
    tuning_run *run;
    double spent; /* before the wait */
} waiter;

static bool keeps_waiting(void *user)
{
    const waiter *w = user;
    tuning_run *run = w->run;
    if (!run->has_waited)
        context_log(run->context, BSK_LOG_INFO, "another tuner is at work, so we take turns");
    run->has_waited = true;
    return run->first_run ? run_clock(run) < run->budget
                          : report(run, w->spent, "waiting for another tuner");
}

void run_share_turn(tuning_run *run)
{
    waiter w = {run, run_clock(run)};
    if (w.spent < run->turn_ends)
        return;
    turn_end(&run->turn);
    turn_take(&run->turn, keeps_waiting, &w);
    if (!run->first_run)
        run->start = seconds_now() - w.spent;
    run->turn_ends = run_clock(run) + turn_seconds;
}
