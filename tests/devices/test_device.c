/* The whole path on one GPU back end: detect, pack, check, run, tune, cache and start warm. */
#include "runtime/gpu/check.h"
#include "runtime/kernels.h"
#include "runtime/sharing/setting.h"
#include "tests/devices/on_device.h"

static const bsk_shape shape = {"q4_0", 70, 288};
static weight_format *format;
static test_matrix matrix;

static int set_up(void **state)
{
    const int result = support_start(state);
    format = builtin_format(shape.format);
    matrix = matrix_make(format, shape.rows, shape.cols);
    return result;
}

static int tear_down(void **state)
{
    matrix_free(&matrix);
    format_free(format);
    return support_end(state);
}

static void the_device_describes_itself(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    const bsk_device_info info = describe(context);
    assert_string_equal(info.name, device_name);
    assert_true(info.model[0] && gpu_target_find(info.target));
    assert_true(info.processors > 0 && info.free_bytes > 0 && info.free_bytes <= info.memory_bytes);
    void *memory;
    EXPECT_OK(bsk_memory_create(context, 64 << 20, &memory));
    const int64_t less = describe(context).free_bytes;
    bsk_memory_destroy(context, memory);
    assert_true(less < info.free_bytes && less < describe(context).free_bytes);
    bsk_context_destroy(context);
}

static void weights_multiply_and_come_back(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    bsk_weights *weights = create_weights(context, &matrix);
    int64_t tokens;
    for (int i = 0; (tokens = bsk_device_bucket_tokens(context, BSK_MATMUL, i)); i++)
        expect_right_there(context, weights, &matrix, tokens + i % 2, i % 2 * 5);
    uint8_t *bytes = allocate(1, matrix.size);
    EXPECT_OK(bsk_weights_read(weights, bytes, matrix.size));
    assert_memory_equal(bytes, matrix.bytes, matrix.size);
    free(bytes);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
}

static void long_matrices_and_batches_go_in_parts(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    const test_matrix matrices[] = {matrix_make(format, 32768 + 33, 32),
                                    matrix_make(format, 3, 32)};
    for (int i = 0; i < COUNT(matrices); i++) {
        bsk_weights *weights = create_weights(context, &matrices[i]);
        expect_right_there(context, weights, &matrices[i], i ? GPU_MAX_TOKENS + 3 : 1, 1);
        bsk_weights_destroy(weights);
        matrix_free(&matrices[i]);
    }
    bsk_context_destroy(context);
}

/* The largest scale that the format has, and the least. */
static void weights_may_be_huge_or_tiny(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    const test_matrix m = matrix_make(format, 3, shape.cols);
    static const double scales[] = {65504, 0x1p-24};
    for (int i = 0; i < COUNT(scales); i++) {
        for (uint8_t *block = m.bytes; block < m.bytes + m.size; block += format->bytes)
            format_set(format, format->fields, 0, field_encode(format->fields, scales[i]), block);
        matrix_decode(&m);
        bsk_weights *weights = create_weights(context, &m);
        expect_right_there(context, weights, &m, 9, 0);
        bsk_weights_destroy(weights);
    }
    matrix_free(&m);
    bsk_context_destroy(context);
}

/* Gives the kernels that it compiled. */
static int64_t multiply_afresh(const test_product *p)
{
    bsk_context *context = open_device((bsk_context_params){0});
    bsk_weights *weights = create_weights(context, p->matrix);
    multiply_there(context, weights, p);
    const int64_t compiled = describe(context).compiled;
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    return compiled;
}

static void a_warm_start_needs_no_worker_and_gives_the_same_bits(void **state)
{
    test_product p = product_make(&matrix, INPUT_ORDINARY, 1, 0);
    const size_t size = (size_t)shape.rows * sizeof(float);
    multiply_afresh(&p);
    float *first = memcpy(allocate(1, size), p.output, size);
    memset(p.output, 0, size);
    use_worker("/nowhere/bespoke-worker");
    const int64_t compiled = multiply_afresh(&p);
    use_worker(NULL);
    assert_int_equal(compiled, 0);
    assert_memory_equal(first, p.output, size);
    free(first);
    product_free(&p);
}

/* A second handle on the device stands in for an app that has its own stream and memory. */
static void the_app_may_bring_its_stream_and_memory(void **state)
{
    gpu_device *app;
    EXPECT_OK(gpu_open(device_name, NULL, &app));
    test_product p = product_make(&matrix, INPUT_EXACT, 1, 0);
    const size_t input_size = (size_t)shape.cols * sizeof(float),
                 output_size = (size_t)shape.rows * sizeof(float);
    gpu_buffer memory = {0};
    EXPECT_OK(gpu_reserve(app, &memory, 4 + input_size + output_size + matrix.size));
    float *input = (float *)(void *)memory.bytes + 1, *output = input + shape.cols;
    test_matrix there = matrix;
    there.bytes = (uint8_t *)(output + shape.rows);
    EXPECT_OK(gpu_transfer(app, there.bytes, matrix.bytes, matrix.size));

    bsk_context *context = open_device((bsk_context_params){.stream = app->stream});
    bsk_weights *weights = create_weights(context, &there);
    EXPECT_OK(bsk_prepare(context));
    EXPECT_OK(app->backend->copy(app, input, p.input, input_size));
    EXPECT_OK(bsk_matmul(weights, input, 1, output));
    EXPECT_OK(gpu_transfer(app, p.output, output, output_size));
    expect_close_product(&p);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);

    EXPECT_OK(gpu_transfer(app, p.output, output, output_size));
    gpu_free(app, memory.bytes);
    gpu_close(app);
    product_free(&p);
}

static void running_out_of_memory_is_named_and_survived(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    void *memory;
    EXPECT_FAILURE(bsk_memory_create(context, (size_t)1 << 46, &memory), BSK_NO_MEMORY,
                   "is out of memory: 67108864.0 MiB are wanted");
    assert_null(memory);
    bsk_weights *weights = create_weights(context, &matrix);
    expect_right_there(context, weights, &matrix, 1, 0);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
}

static void templates_for_the_cpu_are_refused(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    kernel_entry *kernel;
    context_enter(context);
    const bsk_status status = kernel_ready(context, &(kernel_request){&probe_operation}, &kernel);
    EXPECT_FAILURE(context_leave(context, status), BSK_UNSUPPORTED, "only on a CPU");
    bsk_context_destroy(context);
}

/* The device's own table, and what is done to each "multiply" before it starts. */
static const gpu_backend *sound;
static void (*fault)(gpu_launch *launch, const void *buffers[GPU_BUFFERS]);

static bsk_status launch_with_fault(gpu_device *device, void *function, const gpu_launch *launch,
                                    const void *const buffers[GPU_BUFFERS], bool may_overlap)
{
    gpu_launch changed = *launch;
    const void *moved[GPU_BUFFERS];
    memcpy(moved, buffers, sizeof moved);
    if (fault && !strstr(launch->function, "pack") && strcmp(launch->function, "measure") != 0)
        fault(&changed, moved);
    return sound->launch(device, function, &changed, moved, may_overlap);
}

static void skips_a_block(gpu_launch *launch, const void *buffers[GPU_BUFFERS])
{
    launch->blocks[0] -= launch->blocks[0] > 1;
}

static void writes_too_early(gpu_launch *launch, const void *buffers[GPU_BUFFERS])
{
    buffers[GPU_OUTPUT] = (const float *)buffers[GPU_OUTPUT] - 1;
}

static void reads_too_far(gpu_launch *launch, const void *buffers[GPU_BUFFERS])
{
    buffers[GPU_INPUT] = (const float *)buffers[GPU_INPUT] + 1;
}

static void the_check_refuses_planted_faults(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    bsk_weights *weights = create_weights(context, &matrix);
    EXPECT_OK(bsk_prepare(context));
    context_enter(context);
    shape_entry *entry;
    kernel_entry *packer;
    EXPECT_OK(find_shape(context, &shape, &entry));
    EXPECT_OK(packer_ready(context, &entry->key, &packer));
    const shape_choice *choice = shape_choice_for(entry, 1);
    gpu_backend faulty = *(sound = context->gpu->backend);
    faulty.launch = launch_with_fault;
    context->gpu->backend = &faulty;
    gpu_checker checker = {.device = context->gpu};
    void (*const faults[])(gpu_launch *, const void **) = {NULL, skips_a_block, writes_too_early,
                                                           reads_too_far};
    static const char *const words[] = {"", "the kernel gave", "outside its output",
                                        "the kernel gave"};
    for (int i = 0; i < COUNT(faults); i++) {
        double error, limit;
        fault = faults[i];
        EXPECT_FAILURE(gpu_check_matmul(&checker, entry->key.formats[0], packer->program,
                                        choice->kernel->program, &choice->knobs, &error, &limit),
                       i ? BSK_NO_KERNEL : BSK_OK, words[i]);
    }
    gpu_checker_free(&checker);
    context->gpu->backend = sound;
    context_leave(context, BSK_OK);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
}

static void keep_tuned(void *user, const bsk_result *result)
{
    if (result->tuned)
        *(bsk_result *)user = *result;
}

static void tuning_stores_what_later_contexts_run(void **state)
{
    bsk_context *context = open_device((bsk_context_params){0});
    bsk_result tuned = {0}, timed;
    bsk_tune_params params = {&shape, 1, .tokens = 1, .result = keep_tuned, .user = &tuned};
    for (int seconds = 3; !tuned.tuned && seconds < 100;
         seconds *= 3) { /* the machine may be busy */
        params.budget = seconds;
        EXPECT_OK(bsk_tune(context, &params));
    }
    assert_true(tuned.seconds > 0 && tuned.ceiling_seconds > 0 && describe(context).measured > 0);
    bsk_context_destroy(context);

    context = open_device((bsk_context_params){0});
    bsk_weights *weights = create_weights(context, &matrix);
    expect_right_there(context, weights, &matrix, tuned.tokens, 0);
    assert_int_equal(describe(context).compiled, 0);
    EXPECT_OK(bsk_bench(context, &shape, tuned.tokens, &timed));
    assert_true(timed.tuned && timed.seconds > 0);
    assert_string_equal(timed.knobs, tuned.knobs);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
}

static void note_layout(void *user, bsk_log_level level, const char *message)
{
    *(bool *)user |= strstr(message, "so the layout is") != NULL;
}

static bool until_noted(void *user, double done, const char *problem)
{
    return !*(bool *)user;
}

/* Gives the stored order, and with `replace`, stores that as a race would. */
static int stored_order(bsk_context *context, const int *replace)
{
    const knob_row *row = &gpu_knob_table.rows[GPU_KNOB_LAYOUT];
    device_setting setting = {row->name, NULL, row->labels};
    context_enter(context);
    EXPECT_OK(find_format(context, shape.format, &setting.format));
    const int found = setting_find(context, &setting);
    if (replace)
        setting_store(&(tuning_run){context, &(bsk_tune_params){.force = true}}, &setting, *replace,
                      1, 1);
    context_leave(context, BSK_OK);
    return found;
}

static void expect_layout(bsk_context *context, const char *knob)
{
    bsk_weights *weights = create_weights(context, &matrix);
    for (int64_t tokens = 1; tokens < 200 && full_run(); tokens += 129) /* compiles every bucket */
        expect_right_there(context, weights, &matrix, tokens, 0);
    uint8_t *bytes = allocate(1, matrix.size);
    EXPECT_OK(bsk_weights_read(weights, bytes, matrix.size));
    assert_memory_equal(bytes, matrix.bytes, matrix.size);
    free(bytes);
    bsk_weights_destroy(weights);
    bsk_result result;
    EXPECT_OK(bsk_check(context, &shape, 1, &result));
    EXPECT_WORDS(result.knobs, knob);
}

static void tuning_chooses_the_layout_of_the_next_load(void **state)
{
    bool noted = false;
    bsk_context *context = open_device((bsk_context_params){.log = note_layout, .user = &noted});
    expect_layout(context, "layout=rows");
    assert_int_equal(stored_order(context, NULL), -1);
    const bsk_tune_params params = {&shape, 1, .budget = 2000, .progress = until_noted,
                                    .user = &noted};
    assert_int_equal(bsk_tune(context, &params), BSK_CANCELLED);
    assert_in_range(stored_order(context, &(int){ORDER_CHUNKS}), ORDER_ROWS, ORDER_CHUNKS);
    expect_layout(context, "layout=rows");
    bsk_context_destroy(context);

    context = open_device((bsk_context_params){0});
    expect_layout(context, "layout=chunks");
    bsk_context_destroy(context);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_describes_itself),
        cmocka_unit_test(weights_multiply_and_come_back),
        cmocka_unit_test(long_matrices_and_batches_go_in_parts),
        cmocka_unit_test(weights_may_be_huge_or_tiny),
        cmocka_unit_test(a_warm_start_needs_no_worker_and_gives_the_same_bits),
        cmocka_unit_test(the_app_may_bring_its_stream_and_memory),
        cmocka_unit_test(running_out_of_memory_is_named_and_survived),
        cmocka_unit_test(templates_for_the_cpu_are_refused),
        cmocka_unit_test(the_check_refuses_planted_faults),
        cmocka_unit_test(tuning_stores_what_later_contexts_run),
        cmocka_unit_test(tuning_chooses_the_layout_of_the_next_load),
    };
    cmocka_set_test_filter(getenv("BESPOKE_TEST_FILTER"));
    const int skipped = choose_device(argc, argv);
    return skipped ? skipped : cmocka_run_group_tests(tests, set_up, tear_down);
}
