/* Stages of work, run in order in one parallel region.
 *
 * A thread takes shares of a stage until none is left, then goes on to the next. A share starts
 * when every item of the stages before it is done, so a thread waits only for work in hand, never
 * for a thread. */
#pragma once

#include "runtime/launch.h"
#include "runtime/shares.h"

/* A thread in one run. */
typedef struct {
    int thread;
    uint8_t *scratch; /* its own */
    uint8_t *shared;  /* for one stage to hand to the next */
    int32_t fault;    /* an index was out of range */
    /* What its scratch holds from an earlier share of this stage; 0 for nothing. */
    int64_t kept;
} runner;

typedef struct {
    const uint8_t *bytes;
    int64_t size;
} byte_run;

typedef struct {
    void (*run)(const void *work, int64_t first, int64_t end, runner *r);
    const void *work;
    int64_t items;
    int64_t fewest, most; /* items in a share, where threads share the stage; 0 for no limit */
    /* Constant memory that a share reads first, to fetch while it waits. May be NULL. */
    byte_run (*reads_first)(const void *work, int64_t first, int64_t end);
    bool spread;    /* as in shares_start */
    byte_run notes; /* where `work` and what it points to lie, to fetch a stage ahead */
} stage;

/* Whole pages with a gap, so that no prefetcher strays into another thread's. */
static inline int64_t scratch_stride(int64_t bytes)
{
    return (bytes / 4096 + 2) * 4096;
}

/* The workspace has `stride` bytes of scratch for each thread, and each stage has a counter.
 * Returns false if an index was out of range. */
bool run_stages(thread_pool *pool, const stage *stages, work_shares *counters, int64_t count,
                const matmul_workspace *space, int64_t stride);
