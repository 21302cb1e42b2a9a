/* What a first run stores, and what later ones make of it. */
#include "tests/support.h"

/* Ample, so that even a slow machine finishes a search. */
static const double budget = 10;
static const bsk_shape shape = {"q8_0", 256, 512};

/* An app's whole life: one matrix, multiplied in every bucket. */
static bsk_device_info run_app(const test_path *cache, int threads, double seconds)
{
    bsk_context *context = open_context(
        (bsk_context_params){.threads = threads, .cache = cache->text, .budget = seconds});
    weight_format *format = builtin_format(shape.format);
    const test_matrix m = matrix_make(format, shape.rows, shape.cols);
    bsk_weights *weights = create_weights(context, &m);
    bsk_device_info prepared, info;
    EXPECT_OK(bsk_prepare(context));
    EXPECT_OK(bsk_device_describe(context, &prepared));
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++)
        expect_right_multiply(weights, &m, token_buckets[bucket].first, 0);
    EXPECT_OK(bsk_device_describe(context, &info));
    assert_int_equal(info.compiled, prepared.compiled);
    bsk_weights_destroy(weights);
    matrix_free(&m);
    format_free(format);
    bsk_context_destroy(context);
    return info;
}

static void expect_warm_start(const test_path *cache, int threads)
{
    use_worker("/nowhere/bespoke-worker");
    const bsk_device_info info = run_app(cache, threads, budget);
    use_worker(NULL);
    assert_int_equal(info.compiled, 0);
    assert_int_equal(info.measured, 0);
}

static int64_t tuned_rows(const test_path *cache)
{
    return run_sql(cache, "tuning.db",
                   "SELECT count(*) FROM choices WHERE seconds > 0 AND operation = 'matmul'");
}

static void defaults_are_stored_too(void **state)
{
    const test_path cache = new_folder();
    const bsk_device_info first = run_app(&cache, 1, BSK_NO_SEARCH);
    assert_true(first.compiled > 0);
    assert_int_equal(first.measured, 0);
    assert_int_equal(tuned_rows(&cache), 0);
    expect_warm_start(&cache, 1);
}

static void a_search_serves_later_runs_at_any_thread_count(void **state)
{
    const test_path cache = new_folder();
    assert_true(run_app(&cache, 1, budget).measured > 0);
    const int64_t tuned = tuned_rows(&cache);
    assert_true(tuned > 0);
    expect_warm_start(&cache, 1);

    /* As if every bucket had had its turn, which a slow machine may not have managed. */
    run_sql(&cache, "tuning.db", "UPDATE choices SET seconds = 1 WHERE seconds = 0");
    expect_warm_start(&cache, 3);
    assert_int_equal(run_sql(&cache, "tuning.db",
                             "SELECT count(*) FROM choices a JOIN choices b USING (bucket, knobs) "
                             "WHERE a.threads = 1 AND b.threads = 3 AND b.seconds = 0"),
                     BUCKET_COUNT);
}

static void a_bad_row_costs_only_itself(void **state)
{
    static const char *const damage[] = {
        "UPDATE choices SET knobs = 'rubbish' WHERE bucket = 1",
        "UPDATE choices SET knobs = '' WHERE bucket = 1",
        "UPDATE choices SET knobs = knobs || ' panels=9999' WHERE bucket = 1",
    };
    const test_path cache = new_folder();
    run_app(&cache, 1, BSK_NO_SEARCH);
    const char *lengths = "SELECT sum(length(knobs)) FROM choices";
    const int64_t sound = run_sql(&cache, "tuning.db", lengths);
    for (int i = 0; i < COUNT(damage); i++) {
        run_sql(&cache, "tuning.db", damage[i]);
        assert_int_equal(run_app(&cache, 1, BSK_NO_SEARCH).compiled, 0);
        assert_int_equal(run_sql(&cache, "tuning.db", lengths), sound);
    }
    run_sql(&cache, "kernels.db", "UPDATE kernels SET binary = zeroblob(99) WHERE rowid = 2");
    assert_int_equal(run_app(&cache, 1, BSK_NO_SEARCH).compiled, 1);
    expect_warm_start(&cache, 1);
}

typedef struct {
    const test_path *cache;
    int results, tuned;
} observer;

static bool until_one_is_stored(void *user, double done, const char *problem)
{
    assert_true(done >= 0 && done <= 1);
    EXPECT_WORDS(problem, shape.format);
    return tuned_rows(((observer *)user)->cache) == 0;
}

static void count_result(void *user, const bsk_result *result)
{
    observer *o = user;
    o->results++;
    o->tuned += result->tuned;
    assert_true(!result->tuned || (result->seconds > 0 && result->ceiling_seconds > 0));
}

static void cancelling_keeps_what_is_finished(void **state)
{
    const test_path cache = new_folder();
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text});
    observer o = {&cache};
    bsk_tune_params params = {&shape, 1, 2 * budget, false, until_one_is_stored, count_result, &o};
    EXPECT_FAILURE(bsk_tune(context, &params), BSK_CANCELLED, "stopped");
    assert_int_equal(o.results, 1);
    assert_int_equal(o.tuned, 1);
    assert_int_equal(tuned_rows(&cache), 1);

    o = (observer){&cache};
    params.budget = BSK_NO_SEARCH;
    params.progress = NULL;
    EXPECT_OK(bsk_tune(context, &params));
    assert_int_equal(o.results, BUCKET_COUNT);
    assert_int_equal(o.tuned, 1);
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_stored_too),
        cmocka_unit_test(a_search_serves_later_runs_at_any_thread_count),
        cmocka_unit_test(a_bad_row_costs_only_itself),
        cmocka_unit_test(cancelling_keeps_what_is_finished),
    };
    return RUN_TESTS(tests);
}
