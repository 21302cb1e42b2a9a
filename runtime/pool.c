#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu.h"

/* Long enough to span the gaps between a model's multiplies; waking from sleep costs far more. */
static const double spin_seconds = 1e-3;

struct thread_pool {
    /* What helpers poll has a cache line of its own, as has what they write. */
    _Alignas(128) atomic_uint generation;
    atomic_bool open, quit;
    atomic_int threads;
    pool_task *task;
    void *work;
    _Alignas(128) atomic_int inside;
    _Alignas(128) atomic_int sleepers;
    atomic_int named;
    pool_host *host;
    void *user;
    pthread_mutex_t lock;
    pthread_cond_t wake, needed;
    unsigned forks; /* the value of `forks` when the helpers started */
    int capacity, helpers;
    pthread_t ids[BSK_MAX_THREADS];
};

/* How many forks lie between the first process and this one. A fork copies no helper. */
static unsigned forks;

static void count_fork(void)
{
    forks++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

void pool_wait(unsigned *turns)
{
    if (++*turns % 1024)
        cpu_relax();
    else
        sched_yield(); /* with more threads than cores, the one we wait for needs this core */
}

static void await_task(thread_pool *pool, unsigned seen)
{
    const double give_up = seconds_now() + spin_seconds;
    for (unsigned turns = 0; turns % 256 != 255 || seconds_now() < give_up; pool_wait(&turns))
        if (pool->generation != seen)
            return;
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (pool->generation == seen)
        pthread_cond_wait(&pool->wake, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void await_need(thread_pool *pool, int thread)
{
    pthread_mutex_lock(&pool->lock);
    while (thread >= pool->threads && !pool->quit)
        pthread_cond_wait(&pool->needed, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void *help(void *argument)
{
    thread_pool *pool = argument;
    const int thread = ++pool->named;
    for (unsigned seen = 0; !pool->quit;) {
        await_task(pool, seen);
        seen = pool->generation;
        pool->inside++;
        if (pool->open && thread < pool->threads)
            pool->task(pool->work, thread);
        pool->inside--;
        if (thread >= pool->threads)
            await_need(pool, thread);
    }
    return NULL;
}

static void wake_all(thread_pool *pool, pthread_cond_t *condition)
{
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool->lock);
}

static void announce(thread_pool *pool)
{
    pool->generation++;
    if (pool->sleepers)
        wake_all(pool, &pool->wake);
}

/* Returns an errno. Whatever state the pool's earlier helpers left is discarded. */
static int start_helpers(thread_pool *pool)
{
    pool->forks = forks;
    pool->inside = pool->sleepers = pool->named = pool->helpers = 0;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->needed, NULL);
    sigset_t all, before; /* the app's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = 0;
    while (!pool->host && pool->helpers < pool->capacity - 1 &&
           !(error = pthread_create(&pool->ids[pool->helpers], NULL, help, pool)))
        pool->helpers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static void recover_from_fork(thread_pool *pool)
{
    if (pool->forks != forks)
        start_helpers(pool); /* tasks are right with however many it can start */
}

void pool_run(thread_pool *pool, pool_task *task, void *work)
{
    if (pool->threads == 1) {
        task(work, 0);
    } else if (pool->host) {
        pool->host(pool->user, pool->threads, task, work);
    } else {
        recover_from_fork(pool);
        pool->task = task;
        pool->work = work;
        pool->open = true;
        announce(pool);
        task(work, 0);
        pool->open = false;
        for (unsigned turns = 0; pool->inside;)
            pool_wait(&turns);
    }
}

typedef struct {
    void (*each)(const void *work, int64_t i);
    const void *work;
    int64_t count, turn;
    _Atomic int64_t next;
} loop;

static void take_turns(void *work, int thread)
{
    loop *l = work;
    for (int64_t first; (first = atomic_fetch_add(&l->next, l->turn)) < l->count;)
        for (int64_t i = first; i < first + l->turn && i < l->count; i++)
            l->each(l->work, i);
}

void pool_for(thread_pool *pool, int64_t count, int64_t turn,
              void (*each)(const void *work, int64_t i), const void *work)
{
    pool_run(pool, take_turns, &(loop){each, work, count, turn});
}

bsk_status pool_create_hosted(int threads, pool_host *host, void *user, thread_pool **pool)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!(*pool = aligned_alloc(_Alignof(thread_pool), sizeof **pool)))
        return OUT_OF_MEMORY();
    **pool = (thread_pool){.threads = threads, .host = host, .user = user, .capacity = threads};
    const int error = start_helpers(*pool);
    return error ? FAIL(BSK_NO_MEMORY, "cannot start %d threads: %s", threads, strerror(error))
                 : BSK_OK;
}

bsk_status pool_create(int threads, thread_pool **pool)
{
    return pool_create_hosted(threads, NULL, NULL, pool);
}

void pool_destroy(thread_pool *pool)
{
    if (pool && pool->forks == forks) {
        pool->quit = true;
        announce(pool);
        wake_all(pool, &pool->needed);
        for (int i = 0; i < pool->helpers; i++)
            pthread_join(pool->ids[i], NULL);
        pthread_cond_destroy(&pool->needed);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}

int pool_capacity(const thread_pool *pool)
{
    return pool->capacity;
}

int pool_threads(const thread_pool *pool)
{
    return pool->threads;
}

void pool_set_threads(thread_pool *pool, int threads)
{
    const int before = pool->threads;
    pool->threads = threads < 1 ? 1 : threads > pool->capacity ? pool->capacity : threads;
    if (pool->threads > before && pool->forks == forks)
        wake_all(pool, &pool->needed);
}
