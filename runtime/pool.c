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
    atomic_uint generation;
    atomic_bool open, quit;
    atomic_int inside, sleepers, named;
    pool_task *task;
    void *work;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int helpers;
    pthread_t ids[];
};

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

static void *help(void *argument)
{
    thread_pool *pool = argument;
    const int thread = ++pool->named;
    for (unsigned seen = 0; !pool->quit;) {
        await_task(pool, seen);
        seen = pool->generation;
        pool->inside++;
        if (pool->open)
            pool->task(pool->work, thread);
        pool->inside--;
    }
    return NULL;
}

static void announce(thread_pool *pool)
{
    pool->generation++;
    if (pool->sleepers) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

void pool_run(thread_pool *pool, pool_task *task, void *work)
{
    pool->task = task;
    pool->work = work;
    pool->open = true;
    announce(pool);
    task(work, 0);
    pool->open = false;
    for (unsigned turns = 0; pool->inside;)
        pool_wait(&turns);
}

bsk_status pool_create(int threads, thread_pool **pool)
{
    thread_pool *p = *pool = calloc(1, sizeof *p + (size_t)threads * sizeof(pthread_t));
    if (!p)
        return OUT_OF_MEMORY();
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->wake, NULL);
    sigset_t all, before; /* the app's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = 0;
    while (p->helpers < threads - 1 &&
           !(error = pthread_create(&p->ids[p->helpers], NULL, help, p)))
        p->helpers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? FAIL(BSK_NO_MEMORY, "cannot start %d threads: %s", threads, strerror(error))
                 : BSK_OK;
}

void pool_destroy(thread_pool *pool)
{
    if (!pool)
        return;
    pool->quit = true;
    announce(pool);
    for (int i = 0; i < pool->helpers; i++)
        pthread_join(pool->ids[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int pool_threads(const thread_pool *pool)
{
    return pool->helpers + 1;
}
