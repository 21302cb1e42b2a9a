#include "measure.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "duel.h"

static int rounds_for(const point *p)
{
    return point_work(p) > 3e9 ? 3 : point_work(p) > 5e8 ? 5 : 9;
}

/* A matmul has calls of its own in the C API. All else is a graph. */
typedef struct {
    contest matrix;
    duel *graph;
} rivals;

static void meet(rivals *r, const point *p, double *difference)
{
    if (!point_is_matmul(p) || p->via == VIA_PLUGIN) {
        r->graph = duel_create(p, difference);
        return;
    }
    const bsk_shape shape = point_shape(p);
    contest_create(&r->matrix, point_context(p), NULL, &shape);
}

static contest_result time_rivals(rivals *r, const point *p, int rounds)
{
    return r->graph ? duel_time(r->graph, rounds)
                    : contest_time(&r->matrix, p->size[TOKENS], rounds);
}

/* The command cannot take turns, so the peer is timed before and after it. */
static contest_result time_command(rivals *r, const point *p)
{
    const double before = time_rivals(r, p, 3).peer, ours = command_seconds(p),
                 after = time_rivals(r, p, 3).peer;
    return (contest_result){ours, sqrt(before * after), fmax(before, after) / fmin(before, after)};
}

static void race(const point *p, outcome *o)
{
    rivals r = {0};
    meet(&r, p, &o->difference);
    const contest_result time =
        p->via == VIA_COMMAND ? time_command(&r, p) : time_rivals(&r, p, rounds_for(p));
    o->seconds = time.ours;
    o->spread = time.spread;
    o->ratio = time.peer / time.ours;
}

/* As after one `bespoke tune`, which other thread counts inherit. */
static void tune(const point *p, double budget)
{
    bsk_context *context;
    const bsk_shape shape = point_shape(p);
    must(bsk_context_create(NULL, &context));
    must(bsk_tune(context, &(bsk_tune_params){&shape, 1, budget, .force = budget > 0,
                                              .tokens = budget > 0 ? p->size[TOKENS] : 0}));
}

/* True in the child, which must exit. The parent returns once it has. */
static bool in_child(bool tuned)
{
    fflush(stdout);
    const pid_t child = fork();
    if (child < 0)
        err(1, "cannot start a process");
    if (child) {
        waitpid(child, NULL, 0);
        return false;
    }
    setenv("BESPOKE_CACHE", tuned ? BENCH_PATH "/wide/tuned" : BENCH_PATH "/wide/untuned", 1);
    setenv("BESPOKE_BUDGET", "0", 1);
    unsetenv("BESPOKE_SHARED");
    return true;
}

outcome measure(const point *p, bool tuned)
{
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(1, "cannot share memory");
    if (in_child(tuned)) {
        race(p, shared);
        _exit(0);
    }
    const outcome result = *shared;
    munmap(shared, sizeof *shared);
    return result;
}

void measure_tune(const point *p, double budget)
{
    if (in_child(true)) {
        tune(p, budget);
        _exit(0);
    }
}

void measure_compile(const point *p, bool tuned)
{
    if (!in_child(tuned))
        return;
    if (point_is_matmul(p))
        tune(p, BSK_NO_SEARCH);
    else
        duel_compile(p);
    _exit(0);
}
