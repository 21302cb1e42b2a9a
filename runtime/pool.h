/* Threads that join the caller for one task at a time. */
#pragma once

#include "runtime/base.h"

typedef struct thread_pool thread_pool;

/* Takes work from a shared counter until none is left. The caller is thread 0. Any other thread
 * may come once, twice or not at all, so nobody waits for one that is slow to wake. */
typedef void pool_task(void *work, int thread);

bsk_status pool_create(int threads, thread_pool **pool);
void pool_destroy(thread_pool *pool);
int pool_threads(const thread_pool *pool);
void pool_run(thread_pool *pool, pool_task *task, void *work);
/* One turn of waiting for another thread. `turns` starts at 0. */
void pool_wait(unsigned *turns);
