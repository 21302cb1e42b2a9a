/* Threads that join the caller for one task at a time. One thread at a time may use a pool. */
#pragma once

#include "runtime/base.h"

typedef struct thread_pool thread_pool;

/* Takes work from a shared counter until none is left. The caller is thread 0. Any other thread
 * may come once, twice or not at all, so nobody waits for one that is slow to wake. */
typedef void pool_task(void *work, int thread);

/* An app's threads. Calls task(work, i) with i = 0 and with any of 1 to threads - 1, no i on two
 * threads at once, and returns when all those calls have. */
typedef void pool_host(void *user, int threads, pool_task *task, void *work);

bsk_status pool_create(int threads, thread_pool **pool);
/* With a host, the pool starts no thread of its own. A NULL host makes this pool_create. */
bsk_status pool_create_hosted(int threads, pool_host *host, void *user, thread_pool **pool);
void pool_destroy(thread_pool *pool);

/* The count at creation: size each thread's scratch by this one. */
int pool_capacity(const thread_pool *pool);
/* How many take part in a run now. */
int pool_threads(const thread_pool *pool);
/* Between runs; the count is clamped to 1 to pool_capacity. Threads that are left out sleep. */
void pool_set_threads(thread_pool *pool, int threads);

/* In the child of a fork, the first run starts the pool's threads again. */
void pool_run(thread_pool *pool, pool_task *task, void *work);
/* Calls each(work, i) once for every i below `count`. A thread takes `turn` of them at a time. */
void pool_for(thread_pool *pool, int64_t count, int64_t turn,
              void (*each)(const void *work, int64_t i), const void *work);
/* One turn of waiting for another thread. `turns` starts at 0. */
void pool_wait(unsigned *turns);
