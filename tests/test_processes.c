/* The library among processes: its worker, forks, and a container's share of the CPUs. */
#include <errno.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "runtime/cpu.h"
#include "runtime/kernels.h"
#include "tests/support.h"

static int restore_worker(void **state)
{
    use_worker(NULL);
    return 0;
}

static void expect_no_children(void)
{
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static void expect_mock_fails(const char *commands, double patience, const char *words)
{
    const test_path folder = new_folder(), script = path_in(&folder, "mock worker");
    char text[256];
    snprintf(text, sizeof text, "#!/bin/sh\n%s\n", commands);
    write_file(&script, text);
    assert_int_equal(chmod(script.text, 0700), 0);
    use_worker(script.text);
    worker_client worker = {0};
    kernel_binary binary = {0};
    worker_reply reply;
    const kernel_request probes = {&probe_operation};
    const worker_request request = {.target = "portable", .job = JOB_COMPILE, .threads = 1};
    EXPECT_FAILURE(worker_call(&worker, request, &probes, NULL, &binary, patience, &reply),
                   BSK_NO_KERNEL, words);
    assert_null(binary.bytes);
    expect_no_children();

    use_worker(NULL);
    EXPECT_OK(worker_call(&worker, request, &probes, NULL, &binary, 120, &reply));
    EXPECT_WORDS(reply.report.compiler, "gccjit");
    worker_stop(&worker);
    free(binary.bytes);
}

static void a_broken_worker_fails_one_call(void **state)
{
    expect_mock_fails("kill -TERM $$", 60, "the worker died");
    expect_mock_fails("exit 3", 60, "status 3");
    expect_mock_fails("exit 127", 60, "install libgccjit");
    expect_mock_fails("printf half >&3", 60, "no answer");
    expect_mock_fails("exec sleep 600", 0.3, "gave no answer in");
}

static void a_missing_worker_is_named(void **state)
{
    const test_path cache = new_folder();
    use_worker("/nowhere/bespoke-worker");
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text});
    bsk_weights *weights;
    EXPECT_FAILURE(bsk_weights_create(context, "f32", 1, 1, &(float){1}, 4, &weights),
                   BSK_NO_KERNEL, "install bespoke-worker");
    EXPECT_WORDS(bsk_last_error(), "/nowhere/bespoke-worker");
    bsk_context_destroy(context);
}

static bool multiply_in_own_context(int index, const void *matrix)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2});
    bsk_weights *weights = create_weights(context, matrix);
    expect_no_children();
    expect_right_multiply(weights, matrix, 9, 0);
    expect_no_children();
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    return true;
}

static void forked_children_open_their_own_contexts(void **state)
{
    weight_format *format = builtin_format("q4_0");
    const test_matrix m = matrix_make(format, 128, 256);
    bsk_context *context = open_context((bsk_context_params){.threads = 2});
    bsk_weights *weights = create_weights(context, &m);
    expect_of_children(2, multiply_in_own_context, &m);
    expect_right_multiply(weights, &m, 9, 0);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    matrix_free(&m);
    format_free(format);
}

/* An app's threads that come one after another, last first. */
static void in_turn(void *seen, int threads, void (*task)(void *work, int i), void *work)
{
    *(int *)seen = threads;
    for (int i = threads - 1; i >= 0; i--)
        task(work, i);
}

static void the_app_may_lend_its_threads_and_change_their_count(void **state)
{
    weight_format *format = builtin_format("q4_0");
    const test_matrix m = matrix_make(format, 512, 256);
    int seen = 0;
    bsk_context *context =
        open_context((bsk_context_params){.threads = 5, .parallel = in_turn, .user = &seen});
    bsk_weights *weights = create_weights(context, &m);
    static const int counts[] = {5, 2, 5};
    for (int i = 0; i < COUNT(counts); i++) {
        seen = 0;
        EXPECT_OK(bsk_context_set_threads(context, counts[i]));
        expect_right_multiply(weights, &m, 9, 0);
        assert_int_equal(seen, counts[i]);
    }
    EXPECT_FAILURE(bsk_context_set_threads(context, 6), BSK_INVALID, "created for 1 to 5");
    EXPECT_FAILURE(bsk_context_set_threads(context, 0), BSK_INVALID, "0 threads");
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    matrix_free(&m);
    format_free(format);
}

static void no_worker_outlives_a_call(void **state)
{
    bsk_context *context = open_context((bsk_context_params){0});
    char name[64];
    bsk_result result;
    EXPECT_OK(bsk_device_compiler(context, name, sizeof name));
    expect_no_children();
    EXPECT_OK(bsk_check(context, &(bsk_shape){"q4_0", 8, 64}, 1, &result));
    assert_true(result.error > 0 && result.error <= result.error_limit);
    expect_no_children();
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_broken_worker_fails_one_call, restore_worker),
        cmocka_unit_test_teardown(a_missing_worker_is_named, restore_worker),
        cmocka_unit_test(forked_children_open_their_own_contexts),
        cmocka_unit_test(the_app_may_lend_its_threads_and_change_their_count),
        cmocka_unit_test(no_worker_outlives_a_call),
    };
    return RUN_TESTS(tests);
}
