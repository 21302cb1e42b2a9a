#include "measure.h"

#include <err.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "duel.h"

static int rounds_for(const point *p)
{
    return point_work(p) > 3e9 ? 3 : point_work(p) > 5e8 ? 5 : 9;
}

static double command_seconds(const point *p)
{
    char shape[64], tokens[32], threads[32];
    snprintf(shape, sizeof shape, "%lldx%lld", (long long)p->size[ROWS], (long long)p->size[COLS]);
    snprintf(tokens, sizeof tokens, "%lld", (long long)p->size[TOKENS]);
    snprintf(threads, sizeof threads, "%lld", (long long)p->size[THREADS]);
    int ends[2];
    const pid_t child = pipe(ends) ? -1 : fork();
    if (child == 0 && dup2(ends[1], STDOUT_FILENO) >= 0)
        execl(COMMAND_PATH, "bespoke", "bench", "--json", "--format", p->format, "--shape", shape,
              "--tokens", tokens, "--threads", threads, NULL);
    if (child <= 0)
        err(1, "cannot run %s", COMMAND_PATH);
    close(ends[1]);
    double seconds;
    if (json_unpack(json_loadfd(ends[0], 0, NULL), "{s[{sF}]}", "problems", "seconds", &seconds))
        errx(1, "bespoke bench gave no time");
    waitpid(child, NULL, 0);
    return seconds;
}

/* The command cannot take turns, so the peer is timed before and after it. */
static contest_result race_matmul(const point *p)
{
    bsk_context *context;
    bsk_shape shape;
    contest c;
    point_shape(p, &shape);
    must(bsk_context_create(&(bsk_context_params){.threads = (int)p->size[THREADS]}, &context));
    contest_create(&c, context, NULL, &shape);
    if (p->via == VIA_API)
        return contest_time(&c, p->size[TOKENS], rounds_for(p));
    const contest_result before = contest_time(&c, p->size[TOKENS], 3);
    const double ours = command_seconds(p), after = contest_time(&c, p->size[TOKENS], 3).peer;
    return (contest_result){ours, sqrt(before.peer * after),
                            fmax(before.peer, after) / fmin(before.peer, after)};
}

static void race(const point *p, outcome *o)
{
    const contest_result time =
        p->via == VIA_PLUGIN ? duel_time(p, rounds_for(p), &o->difference) : race_matmul(p);
    o->seconds = time.ours;
    o->spread = time.spread;
    o->ratio = time.peer / time.ours;
}

/* As after one `bespoke tune`, which other thread counts inherit. */
static void tune(const point *p, double budget)
{
    bsk_context *context;
    bsk_shape shape;
    point_shape(p, &shape);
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
