/* What only a mock driver can show: the drivers' rules are kept, and a GPU's troubles survived. */
#include <dlfcn.h>
#include <unistd.h>

#include "runtime/gpu/matmul.h"
#include "runtime/kernels.h"
#include "tests/devices/mock_gpu.h"
#include "tests/devices/on_device.h"

static const bsk_shape shape = {"q8_0", 5, 64};
static mock_state *mock;
static char messages[8192];

static int set_up(void **state)
{
    void *library = dlopen(getenv("BESPOKE_CUDA"), RTLD_NOW);
    mock = library ? dlsym(library, "mock_gpu") : NULL;
    return mock ? support_start(state) : -1;
}

static void keep_message(void *user, bsk_log_level level, const char *message)
{
    const size_t used = strlen(messages);
    snprintf(messages + used, sizeof messages - used, "%s\n", message);
}

static bsk_context *open_mock(const char *name, bool cold)
{
    const test_path cache = new_folder();
    device_name = name;
    messages[0] = '\0';
    return open_device(
        (bsk_context_params){.cache = cold ? cache.text : NULL, .log = keep_message});
}

static void close_mock(bsk_context *context)
{
    assert_int_equal(mock->contexts + mock->device, 0); /* as the app had them */
    bsk_context_destroy(context);
    assert_int_equal(mock->contexts + mock->device, 0);
    assert_int_equal(mock->objects, 0);
    assert_int_equal(mock->broken_rules, 0);
}

static int calm_the_mock(void **state)
{
    return unsetenv("MOCK_GPU_OWNER") | unsetenv("MOCK_GPU_SPILLS") | unsetenv("MOCK_GPU_FAULTS");
}

static void hip_checks_and_times_on_the_named_device(void **state)
{
    bsk_context *context = open_mock("hip:1", false);
    assert_string_equal(describe(context).target, "gfx90a");
    bsk_result result;
    EXPECT_OK(bsk_bench(context, &shape, 1, &result));
    assert_true(result.seconds > 0 && result.error > 0);
    close_mock(context);
    EXPECT_FAILURE(bsk_context_create(&(bsk_context_params){"hip:2"}, &context), BSK_UNSUPPORTED,
                   "the last is hip:1");
}

/* Several bytes of this format stand for the same digits, and unpacking gives only one of them. */
static void a_packer_is_judged_by_the_weights_that_come_back(void **state)
{
    weight_format *format = builtin_format("tq1_0");
    const test_matrix m = matrix_make(format, 1, format->elements);
    bsk_context *context = open_mock("cuda:0", false);
    bsk_weights_destroy(create_weights(context, &m));
    close_mock(context);
    matrix_free(&m);
    format_free(format);
}

static problem_space first_bucket(bsk_context *context)
{
    shape_entry *entry;
    EXPECT_OK(find_shape(context, &shape, &entry));
    return shape_space(context, entry, 0);
}

/* The default for one token, with another count of waves. */
static knob_set a_candidate(bsk_context *context)
{
    const problem_space space = first_bucket(context);
    knob_set knobs = gpu_matmul_operation.default_knobs(&space);
    const int *waves = knob_listed(&gpu_knob_table, GPU_KNOB_WAVES, 0);
    do
        assert_int_not_equal(knobs.value[GPU_KNOB_WAVES] = *waves++, KNOB_END);
    while (!space_holds(&space, &knobs) ||
           gpu_is_fallback(&space.shape->formats[0]->gpu_layout, space.gpu, &knobs));
    return knobs;
}

/* As in a search, the worker stays for the next call. */
static bsk_status obtain_candidate(bsk_context *context)
{
    const problem_space space = first_bucket(context);
    const knob_set knobs = a_candidate(context);
    problem_spec spec;
    const kernel_request request = space_request(&space, &knobs, &spec);
    kernel_entry *kernel;
    gpu_enter(context->gpu);
    const bsk_status status = kernel_obtain(context, &request, WORKER_PATIENCE, &kernel);
    gpu_leave(context->gpu);
    return status;
}

static void a_candidate_that_spills_is_dropped_but_a_default_is_not(void **state)
{
    setenv("MOCK_GPU_SPILLS", "1", 1);
    bsk_context *context = open_mock("cuda:0", true);
    EXPECT_FAILURE(obtain_candidate(context), BSK_NO_KERNEL, "spills 24 bytes");
    EXPECT_OK(bsk_check(context, &shape, 1, &(bsk_result){0}));
    close_mock(context);
}

static void a_candidate_that_faults_costs_only_the_worker(void **state)
{
    bsk_context *context = open_mock("cuda:0", false);
    char threads[16];
    snprintf(threads, sizeof threads, "%d", 32 * a_candidate(context).value[GPU_KNOB_WAVES]);
    setenv("MOCK_GPU_FAULTS", threads, 1);
    EXPECT_FAILURE(obtain_candidate(context), BSK_NO_KERNEL, "an illegal memory access");
    EXPECT_OK(bsk_check(context, &shape, 1, &(bsk_result){0}));
    close_mock(context);
}

static void expect_only_device_memory(bsk_context *context, const bsk_weights *weights)
{
    float on_host[64] = {0};
    void *there;
    EXPECT_OK(bsk_memory_create(context, sizeof on_host, &there));
    EXPECT_FAILURE(bsk_matmul(weights, on_host, 1, there), BSK_INVALID,
                   "the input is not in the memory of cuda:0");
    EXPECT_FAILURE(bsk_matmul(weights, there, 1, on_host), BSK_INVALID, "the output is not in");
    bsk_memory_destroy(context, there);
}

static void a_worker_that_cannot_open_the_gpu_only_compiles(void **state)
{
    char self[16];
    snprintf(self, sizeof self, "%d", getpid());
    setenv("MOCK_GPU_OWNER", self, 1);
    weight_format *format = builtin_format(shape.format);
    const test_matrix m = matrix_make(format, shape.rows, shape.cols);
    bsk_context *context = open_mock("cuda:0", true);
    bsk_weights *weights = create_weights(context, &m);
    const int launches = mock->launches;
    EXPECT_OK(bsk_prepare(context));
    assert_true(mock->launches > launches && mock->overlapping_launches > 0);
    EXPECT_WORDS(messages, "a gpu-matmul kernel is checked in this process");
    expect_only_device_memory(context, weights);
    expect_right_there(context, weights, &m, 3, 1);

    bsk_result result;
    EXPECT_FAILURE(obtain_candidate(context), BSK_NO_KERNEL, "only a default kernel");
    EXPECT_FAILURE(bsk_bench(context, &shape, 1, &result), BSK_NO_KERNEL, "the device is busy");
    bsk_weights_destroy(weights);
    close_mock(context);
    matrix_free(&m);
    format_free(format);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hip_checks_and_times_on_the_named_device),
        cmocka_unit_test(a_packer_is_judged_by_the_weights_that_come_back),
        cmocka_unit_test_teardown(a_candidate_that_spills_is_dropped_but_a_default_is_not,
                                  calm_the_mock),
        cmocka_unit_test_teardown(a_candidate_that_faults_costs_only_the_worker, calm_the_mock),
        cmocka_unit_test_teardown(a_worker_that_cannot_open_the_gpu_only_compiles, calm_the_mock),
    };
    return cmocka_run_group_tests(tests, set_up, support_end);
}
