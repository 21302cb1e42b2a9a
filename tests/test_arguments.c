/* Every bad argument gets a status, and a message that names it. */
#include <math.h>

#include "tests/support.h"

#define EXPECT_INVALID(call, words) EXPECT_FAILURE(call, BSK_INVALID, words)

static const float six[6] = {1, 2, 3, 4, 5, 6};
static const bsk_shape shape = {"q4_0", 8, 64};

static int open_one(void **state)
{
    *state = open_context((bsk_context_params){0});
    return 0;
}

static int close_it(void **state)
{
    bsk_context_destroy(*state);
    return 0;
}

static bsk_status try_context(bsk_context_params params)
{
    bsk_context *context;
    const bsk_status status = bsk_context_create(&params, &context);
    assert_true(!context == (status != BSK_OK));
    bsk_context_destroy(context);
    return status;
}

static bsk_status try_variable(const char *name, const char *value)
{
    setenv(name, value, 1);
    const bsk_status status = try_context((bsk_context_params){0});
    unsetenv(name);
    return status;
}

static void contexts(void **state)
{
    EXPECT_INVALID(bsk_context_create(NULL, NULL), "context is NULL");
    EXPECT_FAILURE(try_context((bsk_context_params){.device = "abacus"}), BSK_UNSUPPORTED,
                   "'abacus'");
    EXPECT_OK(try_context((bsk_context_params){.device = "CPU"}));
    EXPECT_INVALID(try_context((bsk_context_params){.threads = -1}), "-1 threads");
    EXPECT_INVALID(try_context((bsk_context_params){.threads = BSK_MAX_THREADS + 1}),
                   "1025 threads");
    EXPECT_INVALID(try_context((bsk_context_params){.budget = -2}), "budget of -2");
    EXPECT_INVALID(try_context((bsk_context_params){.budget = (double)NAN}), "budget");
    static const char *const budgets[] = {"soon", "10s", "-1", "inf", "0,5"};
    for (int i = 0; i < COUNT(budgets); i++)
        EXPECT_INVALID(try_variable("BESPOKE_BUDGET", budgets[i]), "BESPOKE_BUDGET");
    EXPECT_OK(try_variable("BESPOKE_BUDGET", "0.5"));
    EXPECT_OK(try_variable("BESPOKE_BUDGET", ""));
    EXPECT_INVALID(try_variable("BESPOKE_ISA", "mmx"), "BESPOKE_ISA is 'mmx'");
    EXPECT_INVALID(try_context((bsk_context_params){.stream = state}), "a stream is for a GPU");
}

static void log_levels(void **state)
{
    EXPECT_INVALID(try_variable("BESPOKE_LOG", "loud"), "BESPOKE_LOG is 'loud'");
    EXPECT_INVALID(try_variable("BESPOKE_LOG", "plan info"), "BESPOKE_LOG");
    assert_true(bsk_log_wanted(BSK_LOG_WARNING) && !bsk_log_wanted(BSK_LOG_INFO));
    setenv("BESPOKE_LOG", " Plan\r\n", 1);
    assert_true(bsk_log_wanted(BSK_LOG_INFO) && bsk_log_wanted(BSK_LOG_PLAN));
    assert_false(bsk_log_wanted(BSK_LOG_DEBUG));
    unsetenv("BESPOKE_LOG");
}

static void memory_and_emitting(void **state)
{
    void *memory;
    float copy[6];
    EXPECT_INVALID(bsk_memory_create(*state, 0, &memory), "0 bytes");
    EXPECT_FAILURE(bsk_memory_create(*state, SIZE_MAX, &memory), BSK_NO_MEMORY, "cannot allocate");
    EXPECT_OK(bsk_memory_create(*state, sizeof six, &memory));
    EXPECT_INVALID(bsk_memory_copy(*state, memory, NULL, 4), "from is NULL");
    EXPECT_INVALID(bsk_memory_copy(*state, copy, copy + 1, 8), "overlap");
    EXPECT_OK(bsk_memory_copy(*state, memory, six, sizeof six));
    EXPECT_OK(bsk_context_wait(*state));
    EXPECT_OK(bsk_memory_copy(*state, copy, memory, sizeof six));
    assert_memory_equal(copy, six, sizeof six);
    bsk_memory_destroy(*state, memory);

    bsk_emission emission;
    EXPECT_INVALID(bsk_emit(*state, NULL, &emission), "params is NULL");
    EXPECT_INVALID(bsk_emit(*state, &(bsk_emit_params){NULL, shape, -1}, &emission), "-1 tokens");
    EXPECT_INVALID(bsk_emit(*state, &(bsk_emit_params){NULL, {"f32", 1, 1, .group = 2}}, &emission),
                   "only attention");
    assert_null(emission.text);
}

static void formats(void **state)
{
    bsk_format_info info;
    EXPECT_OK(bsk_format_describe(*state, "Q4_k", &info));
    assert_string_equal(info.name, "q4_K");
    assert_int_equal(info.block_elements, 256);
    assert_int_equal(info.block_bytes, 144);
    EXPECT_FAILURE(bsk_format_describe(*state, "q9", &info), BSK_UNSUPPORTED, "'q9'");
    EXPECT_WORDS(bsk_last_error(), "q6_K");
    EXPECT_INVALID(bsk_format_describe(*state, NULL, &info), "name is NULL");
    EXPECT_INVALID(bsk_format_describe(*state, "f32", NULL), "info is NULL");
    EXPECT_INVALID(bsk_format_describe(NULL, "f32", &info), "context is NULL");
    assert_null(bsk_format_name(-1));
}

static void weights(void **state)
{
    bsk_weights *w;
    EXPECT_INVALID(bsk_weights_create(NULL, "f32", 2, 3, six, 24, &w), "context is NULL");
    EXPECT_INVALID(bsk_weights_create(*state, NULL, 2, 3, six, 24, &w), "name is NULL");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 2, 3, NULL, 24, &w), "bytes is NULL");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 2, 3, six, 24, NULL), "weights is NULL");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 0, 3, six, 0, &w), "0x3");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 2, -3, six, 24, &w), "2x-3");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", INT64_MAX, 3, six, 24, &w), "rows");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 2, BSK_MAX_COLS + 1, six, 24, &w), "columns");
    EXPECT_INVALID(bsk_weights_create(*state, "q4_0", 1, 33, six, 18, &w), "whole number of q4_0");
    EXPECT_INVALID(bsk_weights_create(*state, "f32", 2, 3, six, 23, &w), "24 bytes, not 23");
    assert_null(w);
}

static void multiplies(void **state)
{
    bsk_weights *w;
    float out[8];
    EXPECT_OK(bsk_weights_create(*state, "f32", 2, 3, six, sizeof six, &w));
    EXPECT_INVALID(bsk_weights_read(NULL, out, 24), "weights is NULL");
    EXPECT_INVALID(bsk_weights_read(w, NULL, 24), "bytes is NULL");
    EXPECT_INVALID(bsk_weights_read(w, out, 32), "24 bytes, not 32");
    EXPECT_INVALID(bsk_matmul(NULL, six, 1, out), "weights is NULL");
    EXPECT_INVALID(bsk_matmul(w, NULL, 1, out), "input is NULL");
    EXPECT_INVALID(bsk_matmul(w, six, 1, NULL), "output is NULL");
    EXPECT_INVALID(bsk_matmul(w, six, -1, out), "-1 tokens");
    EXPECT_INVALID(bsk_matmul(w, six, INT64_MAX, out), "cannot be in memory");
    EXPECT_INVALID(bsk_matmul(w, out, 1, out + 2), "overlap");
    EXPECT_INVALID(bsk_matmul_strided(w, six, 2, 2, out, 2), "shorter");
    EXPECT_INVALID(bsk_matmul_strided(w, six, 3, 2, out, 1), "shorter");
    EXPECT_INVALID(bsk_matmul_strided(w, six, INT64_MAX, 2, out, 2), "cannot be in memory");
    EXPECT_OK(bsk_matmul(w, NULL, 0, NULL));
    EXPECT_INVALID(bsk_prepare(NULL), "context is NULL");
    bsk_weights_destroy(w);
}

static void tuning_and_inspection(void **state)
{
    const bsk_shape ragged = {"q4_K", 8, 100};
    EXPECT_INVALID(bsk_tune(NULL, &(bsk_tune_params){&shape, 1}), "context is NULL");
    EXPECT_INVALID(bsk_tune(*state, NULL), "params is NULL");
    EXPECT_INVALID(bsk_tune(*state, &(bsk_tune_params){NULL, 1}), "shapes is NULL");
    EXPECT_INVALID(bsk_tune(*state, &(bsk_tune_params){&shape, BSK_MAX_SHAPES + 1}), "4097 shapes");
    EXPECT_INVALID(bsk_tune(*state, &(bsk_tune_params){&shape, 1, -3}), "budget of -3");
    EXPECT_INVALID(bsk_tune(*state, &(bsk_tune_params){&ragged, 1}), "100 columns");
    bsk_status (*const calls[])(bsk_context *, const bsk_shape *, int64_t,
                                bsk_result *) = {bsk_bench, bsk_check};
    for (int i = 0; i < COUNT(calls); i++) {
        bsk_result result;
        EXPECT_INVALID(calls[i](NULL, &shape, 1, &result), "context is NULL");
        EXPECT_INVALID(calls[i](*state, NULL, 1, &result), "shape is NULL");
        EXPECT_INVALID(calls[i](*state, &shape, 1, NULL), "result is NULL");
        EXPECT_INVALID(calls[i](*state, &shape, 0, &result), "0 tokens");
        EXPECT_INVALID(calls[i](*state, &ragged, 1, &result), "100 columns");
    }
    EXPECT_INVALID(bsk_device_describe(NULL, &(bsk_device_info){0}), "context is NULL");
    EXPECT_INVALID(bsk_device_describe(*state, NULL), "info is NULL");
    EXPECT_INVALID(bsk_device_compiler(*state, NULL, 0), "name is NULL");
    EXPECT_INVALID(bsk_measure_ceilings(*state, NULL), "ceilings is NULL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contexts),
        cmocka_unit_test(log_levels),
        cmocka_unit_test_setup_teardown(memory_and_emitting, open_one, close_it),
        cmocka_unit_test_setup_teardown(formats, open_one, close_it),
        cmocka_unit_test_setup_teardown(weights, open_one, close_it),
        cmocka_unit_test_setup_teardown(multiplies, open_one, close_it),
        cmocka_unit_test_setup_teardown(tuning_and_inspection, open_one, close_it),
    };
    return RUN_TESTS(tests);
}
