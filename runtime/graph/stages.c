#include "runtime/graph/stages.h"

#include <stdatomic.h>

enum {
    LINE = 64,
    FETCHED_AT_ONCE = 64 * LINE, /* about what a core can have on its way */
    NOTES_FETCHED = 64 * LINE,
    FETCHED_A_TURN = 8 * LINE,
    FETCHED_AT_MOST = 256 << 10, /* stays in the second cache */
};

typedef struct {
    const stage *stages, *end;
    work_shares *counters;
    const matmul_workspace *space;
    int64_t stride;
    int threads;
    atomic_bool led, fault;
    _Alignas(128) atomic_int_fast64_t done; /* items, of all stages */
} stage_run;

static void fetch(byte_run *run, int64_t size)
{
    for (; size > 0 && run->size > 0; size -= LINE, run->size -= LINE, run->bytes += LINE)
        __builtin_prefetch(run->bytes, 0, 2);
}

/* Memory would stand idle while a thread waits, and while it then prepares its input. */
static void await_turn(stage_run *run, int64_t start, byte_run ahead)
{
    ahead.size = min_i64(ahead.size, FETCHED_AT_MOST);
    fetch(&ahead, FETCHED_AT_ONCE);
    for (unsigned turns = 0; atomic_load_explicit(&run->done, memory_order_acquire) < start;) {
        if (ahead.size > 0)
            fetch(&ahead, FETCHED_A_TURN);
        else
            pool_wait(&turns);
    }
}

/* Weights have swept the plan out of every cache since its last run. */
static void fetch_notes(const stage_run *run, const stage *next)
{
    if (next == run->end)
        return;
    const byte_run parts[] = {
        next->notes,
        {(const uint8_t *)(next + 1), sizeof *next},
        {(const uint8_t *)&run->counters[next - run->stages], sizeof(work_shares)}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        fetch(&(byte_run){parts[i].bytes, parts[i].size}, NOTES_FETCHED);
}

static void take_shares(stage_run *run, const stage *s, int64_t start, runner *r)
{
    int64_t finished = 0;
    for (int64_t first, end;
         shares_take(&run->counters[s - run->stages], r->thread, &first, &end);) {
        if (!finished) {
            await_turn(run, start,
                       s->reads_first ? s->reads_first(s->work, first, end) : (byte_run){0});
            fetch_notes(run, s + 1);
        }
        s->run(s->work, first, end, r);
        finished += end - first;
    }
    if (finished)
        atomic_fetch_add_explicit(&run->done, finished, memory_order_release);
}

static bool is_shared(const stage *s, int threads)
{
    return threads > 1 && s->items >= 2 * max_i64(s->fewest, 1);
}

static void take_all(stage_run *run, const stage *s, int64_t start, runner *r)
{
    await_turn(run, start, (byte_run){0});
    fetch_notes(run, s + 1);
    s->run(s->work, 0, s->items, r);
    atomic_store_explicit(&run->done, start + s->items, memory_order_release);
}

/* The first thread to come runs each stage that has only one share, so that a chain of small stages
 * stays in one core's cache. */
static void take_part(void *work, int thread)
{
    stage_run *run = work;
    runner r = {.thread = thread,
                .scratch = run->space->scratch.bytes + thread * run->stride,
                .shared = run->space->activations.bytes};
    const bool leads = run->threads == 1 || !atomic_exchange(&run->led, true);
    int64_t start = 0;
    for (const stage *s = run->stages; s < run->end; start += s++->items) {
        r.kept = 0;
        if (is_shared(s, run->threads))
            take_shares(run, s, start, &r);
        else if (leads && s->items)
            take_all(run, s, start, &r);
    }
    if (r.fault)
        run->fault = true;
}

bool run_stages(thread_pool *pool, const stage *stages, work_shares *counters, int64_t count,
                const matmul_workspace *space, int64_t stride)
{
    stage_run run = {stages, stages + count, counters, space, stride, 1};
    const int threads = pool_threads(pool);
    for (const stage *s = stages; s < run.end; s++, counters++) {
        if (is_shared(s, threads)) {
            shares_start(counters, s->items, s->fewest, s->most, threads, s->spread);
            run.threads = threads;
        }
    }
    if (run.threads > 1)
        pool_run(pool, take_part, &run);
    else
        take_part(&run, 0);
    return !run.fault;
}
