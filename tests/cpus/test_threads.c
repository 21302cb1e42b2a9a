/* The pool, and how work is shared, on a made-up machine with a memory node for each of two sets of
 * cores. Nothing here depends on how fast a thread is. */
#include <sched.h>
#include <unistd.h>

#include "runtime/pool.h"
#include "runtime/shares.h"
#include "tests/support.h"

enum { ITEMS = 1000, THREADS = 4, HUGE_PAGE = 2 << 20 };

typedef struct {
    int threads;
    atomic_uint came; /* a bit for each thread */
} meeting;

static void meet(void *work, int thread)
{
    meeting *m = work;
    m->came |= 1u << thread;
    for (unsigned turns = 0; __builtin_popcount(m->came) < m->threads;)
        pool_wait(&turns);
}

static bool all_come(thread_pool *pool)
{
    meeting m = {pool_threads(pool)};
    pool_run(pool, meet, &m);
    return m.came == (1u << m.threads) - 1;
}

static void the_count_changes_between_runs(void **state)
{
    thread_pool *pool;
    EXPECT_OK(pool_create(THREADS, &pool));
    for (int i = 0; i < 100; i++) {
        const int wanted = random_between(0, THREADS + 1);
        pool_set_threads(pool, wanted);
        assert_int_equal(pool_threads(pool), min_i64(max_i64(wanted, 1), THREADS));
        assert_true(all_come(pool));
    }
    pool_set_threads(pool, 2); /* so that it ends with threads that are left out */
    assert_true(all_come(pool));
    pool_destroy(pool);
}

static bool use_inherited_pool(int index, const void *user)
{
    thread_pool *pool = *(thread_pool *const *)user;
    const bool came = index == 0 || all_come(pool);
    pool_destroy(pool);
    return came;
}

static void a_pool_works_after_a_fork(void **state)
{
    thread_pool *pool;
    EXPECT_OK(pool_create(THREADS, &pool));
    assert_true(all_come(pool));
    expect_of_children(2, use_inherited_pool, &pool);
    assert_true(all_come(pool));
    pool_destroy(pool);
}

typedef struct {
    work_shares shares;
    atomic_int taken[ITEMS], done, stalled_items;
} job;

/* Thread 0 ends its first share only when the others have done all the rest. */
static void take_and_stall(void *work, int thread)
{
    job *j = work;
    unsigned turns = 0;
    while (thread && !j->stalled_items)
        pool_wait(&turns);
    for (int64_t first, end; shares_take(&j->shares, thread, &first, &end);
         j->done += (int)(end - first)) {
        for (int64_t item = first; item < end; item++)
            j->taken[item]++;
        if (thread == 0)
            j->stalled_items += (int)(end - first);
        while (thread == 0 && j->done + j->stalled_items < ITEMS)
            pool_wait(&turns);
    }
}

static void a_slow_thread_holds_back_half_an_even_share(void **state)
{
    thread_pool *pool;
    EXPECT_OK(pool_create(THREADS, &pool));
    for (int spread = 0; spread < 2; spread++) {
        job j = {0};
        shares_start(&j.shares, ITEMS, 3, 0, THREADS, spread);
        pool_run(pool, take_and_stall, &j);
        for (int item = 0; item < ITEMS; item++)
            assert_int_equal(j.taken[item], 1);
        assert_in_range(j.stalled_items, 1, ITEMS / (2 * THREADS - 1) + 1);
    }
    pool_destroy(pool);
}

static void a_thread_takes_its_own_nodes_items_first(void **state)
{
    assert_int_equal(topology()->nodes, 2);
    assert_int_equal(topology_usable_cores(), 512);
    cpu_set_t allowed, one;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (!CPU_ISSET(cpu, &allowed) || sched_setaffinity(0, sizeof one, &one) != 0)
            continue;
        work_shares shares;
        shares_start(&shares, ITEMS, 10, 10, THREADS, true);
        int64_t count = 0;
        for (int64_t first, end; shares_take(&shares, 0, &first, &end); count += 10)
            assert_int_equal(first, ((int64_t)cpu % 2 * ITEMS / 2 + count) % ITEMS);
        assert_int_equal(count, ITEMS);
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void parts_are_whole_huge_pages_near_their_items(void **state)
{
    for (int i = 0; i < 10000; i++) {
        const uintptr_t address = 64 * (uintptr_t)random_between(1, 1 << 20);
        const size_t size = (size_t)random_between(1, 1 << random_between(1, 30));
        const int count = random_between(2, MAX_NODES);
        size_t before = 0;
        for (int node = 0; node <= count; node++) {
            const size_t start = topology_part_start(address, size, node, count);
            assert_true(start >= before && (address + start) % HUGE_PAGE == 0);
            assert_true(llabs((int64_t)start - (int64_t)size * node / count) < HUGE_PAGE);
            before = start;
        }
        assert_true(before >= size);
    }
}

int main(void)
{
    /* Even logical CPUs are in the first node, and odd ones in the second. */
    setenv("HWLOC_SYNTHETIC", "package:2 numa:1 core:256 pu:2(indexes=package:core)", 1);
    alarm(200); /* what goes wrong here hangs */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_count_changes_between_runs),
        cmocka_unit_test(a_pool_works_after_a_fork),
        cmocka_unit_test(a_slow_thread_holds_back_half_an_even_share),
        cmocka_unit_test(a_thread_takes_its_own_nodes_items_first),
        cmocka_unit_test(parts_are_whole_huge_pages_near_their_items),
    };
    return RUN_TESTS(tests);
}
