/* Graphs on a GPU, against the reference. The program takes the device's name, and a pattern for
 * the tests that are run unless all are asked for. */
#include <math.h>

#include "runtime/attention/operation.h"
#include "runtime/graph_gpu/worker_attention.h"
#include "runtime/kernels.h"
#include "tests/attention/cases.h"
#include "tests/devices/on_device.h"
#include "tests/graph/compare.h"
#include "tests/graph/random_graph.h"
#include "tests/graph_gpu/first_pass.h"
#include "tests/graph_gpu/twin.h"

/* Sketches and their reference live on the CPU. */
static bsk_context *cpu, *gpu, *rounding;

static char last_plan[256], last_warning[512];

static void note(void *user, bsk_log_level level, const char *message)
{
    if (level == BSK_LOG_PLAN)
        snprintf(last_plan, sizeof last_plan, "%s", message);
    if (level == BSK_LOG_WARNING)
        snprintf(user ? user : last_warning, sizeof last_warning, "%s", message);
}

static int start(void **state)
{
    support_start(state);
    cpu = open_context((bsk_context_params){.threads = 1});
    gpu = open_device((bsk_context_params){.float_activations = true, .log = note});
    setenv("BESPOKE_LOG", "plan", 1);
    rounding = open_device((bsk_context_params){.log = note});
    unsetenv("BESPOKE_LOG");
    return 0;
}

static int end(void **state)
{
    bsk_context_destroy(rounding);
    bsk_context_destroy(gpu);
    bsk_context_destroy(cpu);
    return support_end(state);
}

/* Frees the sketch. The tolerance is on the relative L2 of each kept result. */
static void expect_right_on(bsk_context *context, sketch *s, double tolerance, const char *label)
{
    int64_t starts[SKETCH_MAX_NODES + 1];
    sketch_reset(s);
    EXPECT_OK(reference_graph(cpu, s->nodes, (size_t)s->node_count));
    double *expected = sketch_results(s, starts);
    sketch_reset(s);
    EXPECT_OK(run_on_twin(context, s, 2));
    EXPECT(!*last_warning, "%s: %s", label, last_warning);
    double *got = sketch_results(s, starts);
    EXPECT(starts[s->node_count] > 0, "%s keeps nothing", label);
    for (int node = 0; node < s->node_count; node++) {
        double miss = 0, length = 0;
        for (int64_t i = starts[node]; i < starts[node + 1]; i++) {
            miss = hypot(miss, got[i] - expected[i]);
            length = hypot(length, expected[i]);
        }
        EXPECT(miss <= tolerance * length, "%s: node %d is off by %g", label, node, miss / length);
    }
    free(expected);
    free(got);
    sketch_free(s);
}

static void expect_right_there_too(sketch *s, double tolerance, const char *label)
{
    sketch_keep_unread(s);
    sketch_lay_out(s, REUSE_FIRST_FIT);
    expect_right_on(gpu, s, tolerance, label);
}

static sketch *new_sketch(void)
{
    return sketch_make(cpu, random_bits(&test_random));
}

static const decoder_shape decoders[] = {
    {"q8_0", "f16", 2, 96, 32, 6, 2, 64, 50, .experts = 6, .used = 3},
    {"q4_0", "q8_0", 2, 96, 64, 4, 1, 160, 50, .biases = true, .neox = true},
    {"q8_0", "f16", 2, 96, 32, 6, 2, 160, 50, .head_norms = true, .post_norms = true},
    {"q8_0", "f16", 2, 96, 32, 6, 2, 160, 50},
};

static sketch *new_decoder(const decoder_shape *shape, int tokens, int context)
{
    sketch *s = new_sketch();
    sketch_decoder(s, shape, tokens, context);
    sketch_lay_out(s, REUSE_FIRST_FIT);
    return s;
}

/* The output's matmul takes only the last token. If that is all of them, it may join a pass. */
static void decoders_match_and_compile_once(void **state)
{
    static const int tokens[] = {2, 11, 29, 1};
    const int first = random_below(&test_random, COUNT(decoders));
    for (int round = 0; round < (full_run() ? COUNT(decoders) : 1); round++) {
        const decoder_shape *d = &decoders[(first + round) % COUNT(decoders)];
        print_message("decoder %d\n", (int)(d - decoders));
        int64_t compiled = 0;
        for (int i = 0; i < COUNT(tokens); i++) {
            expect_right_on(gpu, new_decoder(d, tokens[i], tokens[i] + 100 * i),
                            d->cache_format[0] == 'q' ? 0.03 : 3e-3, "a decoder");
            compiled = !i || (tokens[i] == 1 && (d->experts || d->post_norms))
                           ? describe(gpu).compiled
                           : compiled;
            EXPECT(describe(gpu).compiled == compiled, "%d tokens compile again", tokens[i]);
        }
    }
}

/* Passes and launches, as the log counts them. */
static void count_decoder(decoder_shape shape, int layers, int tokens, int counts[2])
{
    shape.layers = layers;
    expect_right_on(rounding, new_decoder(&shape, tokens, 32), 0.15, "a rounded decoder");
    EXPECT_WORDS(last_plan, " nodes in ");
    counts[0] = (int)strtol(strstr(last_plan, " in ") + 4, NULL, 10);
    counts[1] = (int)strtol(strstr(last_plan, " with ") + 6, NULL, 10);
}

/* One token is rounded inside its pass only where threads can shuffle. */
static void layers_are_five_passes(void **state)
{
    static const struct {
        int decoder, tokens, launches, without_shuffles;
    } cases[] = {{1, 1, 5, 9},    {1, 3, 9, 9}, {1, 12, 9, 9},
                 {1, 30, 20, 20}, {3, 1, 5, 9}, {2, 1, 9, 11}};
    const bool shuffles = gpu_spelling(rounding->gpu->target, GPU_SHUFFLE);
    for (int i = 0; i < (full_run() ? COUNT(cases) : 4); i++) {
        const int64_t compiled = describe(rounding).compiled;
        int fewer[2], more[2];
        count_decoder(decoders[cases[i].decoder], 1, cases[i].tokens, fewer);
        count_decoder(decoders[cases[i].decoder], 2, cases[i].tokens, more);
        EXPECT(more[0] - fewer[0] == 5 &&
                   more[1] - fewer[1] == (shuffles ? cases[i].launches : cases[i].without_shuffles),
               "case %d: a layer takes %d passes and %d launches", i, more[0] - fewer[0],
               more[1] - fewer[1]);
        EXPECT(!i || cases[i].decoder != cases[i - 1].decoder ||
                   describe(rounding).compiled == compiled,
               "%d tokens compile again", cases[i].tokens);
    }
}

/* The sum lands on the matmul's input, which blocks that come later have yet to read. */
static void inputs_are_read_before_they_are_overwritten(void **state)
{
    for (int tokens = 1; tokens < 4; tokens += 2) {
        sketch *s = new_sketch();
        const bsk_tensor x = sketch_numbers(s, NULL, SIZE(96, tokens), 0);
        const bsk_tensor product = sketch_matmul(s, decoders[1].format, 96, x);
        sketch_add(s, (bsk_node){BSK_OP_ADD, .result = x,
                                 .source = {product, sketch_numbers(s, NULL, x.size, 0)}});
        sketch_keep(s, x);
        sketch_lay_out(s, REUSE_NONE);
        expect_right_on(rounding, s, 0.02, "in place");
        EXPECT_WORDS(last_plan, "in 1 passes");
    }
}

static void passes_are_unfused_if_their_kernel_fails(void **state)
{
    if (!getenv("BESPOKE_NVRTC")) /* only the mock's compiler can be made to fail */
        skip();
    char warning[sizeof last_warning] = "";
    const test_path cache = new_folder();
    setenv("MOCK_GPU_REFUSES", " pass(", 1);
    bsk_context *context =
        open_device((bsk_context_params){.cache = cache.text, .log = note, .user = warning});
    sketch *s = new_sketch();
    const bsk_tensor x = sketch_numbers(s, NULL, SIZE(96), 0);
    sketch_keep(s, sketch_apply(s, BSK_OP_ADD, sketch_matmul(s, decoders[1].format, 96, x), x));
    sketch_lay_out(s, REUSE_NONE);
    expect_right_on(context, s, 0.02, "unfused");
    unsetenv("MOCK_GPU_REFUSES");
    EXPECT_WORDS(warning, "are no longer fused");
    bsk_context_destroy(context);
}

/* One binary, checked as what it is and as what it is not. */
static void wrong_fused_kernels_are_caught(void **state)
{
    static const char *const names[] = {"q4_K", "iq2_xxs", "f32", "f16", "q5_K", "bf16"};
    static const char *const complaints[] = {NULL, "a row kernel gives", "a row kernel gives",
                                             "a matmul gives"};
    const format_entry *formats[COUNT(names)];
    kernel_binary binary = {0};
    context_enter(gpu);
    for (int i = 0; i < COUNT(names); i++)
        EXPECT_OK(find_format(gpu, names[i], &formats[i]));
    for (int slip = 0; slip < COUNT(complaints); slip++) {
        fused_spec spec = first_pass(512);
        spec.prologue.steps[1].op = slip == 1 ? STEP_LAYER_NORM : STEP_RMS_NORM;
        const kernel_request request = {
            &gpu_fused_operation,
            {formats[slip == 3 ? 4 : 0], formats[1], formats[2], formats[slip == 2 ? 5 : 3]},
            &spec,
            sizeof spec,
            gpu_default_knobs(&(gpu_problem){&formats[0]->gpu_layout, gpu->gpu->target})};
        const bsk_status status = ask_worker(gpu, (worker_request){.job = JOB_CHECK}, &request,
                                             &binary, WORKER_PATIENCE, &(worker_reply){0});
        if (slip)
            EXPECT_FAILURE(status, BSK_NO_KERNEL, complaints[slip]);
        else
            EXPECT_OK(status);
    }
    context_leave(gpu, BSK_OK);
    free(binary.bytes);
}

static knob_set draw_knobs(const problem_space *space, int skeleton)
{
    knob_set knobs = {0};
    do {
        for (int knob = 0; knob < GPU_KNOB_COUNT; knob++) {
            int values[MAX_KNOB_VALUES];
            const int count = space_values(space, knob, values);
            knobs.value[knob] = values[random_below(&test_random, count)];
        }
        knobs.value[GPU_KNOB_SKELETON] = skeleton;
    } while (!space_holds(space, &knobs));
    return knobs;
}

/* A search may choose any of them. */
static void kernels_inherit_any_knobs(void **state)
{
    const gpu_target *target = rounding->gpu->target;
    shape_entry *shape;
    kernel_entry *kernel;
    context_enter(rounding);
    EXPECT_OK(find_shape(rounding, &(bsk_shape){"q4_K", 64, 512, 1}, &shape));
    kernel_request fused = {&gpu_fused_operation, {shape->key.formats[0], shape->key.formats[0]}};
    kernel_request sorted = {&gpu_sorted_operation, {shape->key.formats[0]}};
    EXPECT_OK(find_format(rounding, "f32", &fused.formats[2]));
    EXPECT_OK(find_format(rounding, "f16", &fused.formats[3]));
    for (int round = 0; round < 6; round++) {
        problem_space space = shape_space(rounding, shape, round % 3);
        fused_plan plan = {first_pass(512)};
        fused.knobs = draw_knobs(&space, SKELETON_STREAM);
        fused_plan_fill(&plan, fused.formats, target, &fused.knobs);
        if (!fused_takes_prologue(&plan, &plan.spec.prologue))
            plan.spec.cols = plan.spec.prologue.step_count = 0;
        fused.spec = &plan.spec;
        fused.spec_size = sizeof plan.spec;
        if (fused_fits(&plan))
            EXPECT_OK(kernel_ready(rounding, &fused, &kernel));
        space.bucket = 3 + round % 2;
        sorted.knobs = draw_knobs(&space, round % (target->warpgroup ? 3 : 2));
        sorted.knobs.value[GPU_KNOB_PREPARE] = PREPARE_SEPARATE;
        EXPECT_OK(kernel_ready(rounding, &sorted, &kernel));
    }
    context_leave(rounding, BSK_OK);
}

static void routes_are_ranked(void **state)
{
    sketch *s = new_sketch();
    sketch_add(s, (bsk_node){BSK_OP_TOP_K, .source = {sketch_numbers(s, NULL, SIZE(140, 3), 0)},
                             .result = {.format = "i32", .size = {7, 3}}});
    expect_right_there_too(s, 0, "a ranking");
}

/* Few tokens take the fused kernels, and many the tuned ones. */
static void any_graph_matches_the_reference(void **state)
{
    static const int tokens[] = {1, 3, 19, 140};
    for (int graph = 0; graph < (full_run() ? 12 : 1); graph++) {
        const uint64_t seed = random_bits(&test_random);
        const reuse_kind reuse = (reuse_kind)((graph + REUSE_FIRST_FIT) % REUSE_KINDS);
        for (int i = 0; i < COUNT(tokens); i++) {
            char label[64];
            snprintf(label, sizeof label, "graph %d with %d tokens", graph, tokens[i]);
            expect_right_on(gpu, random_graph(cpu, seed, tokens[i], 32, reuse), 2e-4, label);
        }
    }
}

/* From a token that has its experts to itself, to more tokens than the sorting has threads. */
static void experts_are_right_or_zeros(void **state)
{
    enum { EXPERTS = 3 };
    for (int tokens = 1; tokens < 200; tokens *= 13) {
        sketch *s = new_sketch();
        const bsk_tensor experts = sketch_indices(s, "i32", SIZE(2, tokens), EXPERTS);
        const bsk_tensor weights = sketch_weights(s, "q8_0", SIZE(96, 32, EXPERTS));
        int32_t *picks = sketch_fill(s, experts);
        for (int i = 0; i < 2 * tokens; i++)
            picks[i] = i == 1 ? -1 : random_between(-!!i, EXPERTS - 1);
        const bsk_tensor input = sketch_numbers(s, NULL, SIZE(96, 1, tokens), 0);
        sketch_add(s, (bsk_node){BSK_OP_EXPERT_MATMUL, .result.size = {32, 2, tokens},
                                 .source = {weights, input, experts}});
        sketch_keep_unread(s);
        sketch_lay_out(s, REUSE_NONE);
        picks[0] = EXPERTS;
        sketch_reset(s);
        EXPECT_FAILURE(run_on_twin(gpu, s, 1), BSK_INVALID, "out of range");
        picks[0] = 0;
        expect_right_on(gpu, s, 1e-5, "experts");
    }
}

/* From rows that share a block to rows that take several blocks, or several trips. */
static void rows_of_any_width_are_right(void **state)
{
    static const int widths[] = {2, 38, 1026, 300002};
    for (int i = 0; i < COUNT(widths); i++) {
        sketch *s = new_sketch();
        const int64_t *size = SIZE(widths[i], widths[i] > 2000 ? 1 : 7, 3);
        const bsk_tensor x = sketch_numbers(s, NULL, size, 0.5);
        const bsk_tensor normed = sketch_apply(s, BSK_OP_LAYER_NORM, x, (bsk_tensor){0});
        sketch_apply(s, BSK_OP_SOFTMAX, normed, sketch_numbers(s, "f16", SIZE(widths[i]), 0));
        const bsk_tensor gated = sketch_apply(s, BSK_OP_GELU, sketch_numbers(s, NULL, size, 0), x);
        sketch_add(s, (bsk_node){BSK_OP_ROPE, .result.size = {size[0], size[1], size[2]},
                                 .source = {gated, sketch_indices(s, "i32", SIZE(3), 1 << 18),
                                            sketch_numbers(s, NULL, SIZE(widths[i] / 2), 6)},
                                 .rope = {.dims = widths[i] > 2 ? widths[i] - 8 : 0,
                                          .neox = true,
                                          .scale = 0.25f,
                                          .yarn = 1,
                                          .yarn_low = 3,
                                          .yarn_high = 9}});
        expect_right_there_too(s, 2e-5, "rows");
    }
}

static void gather_both_ways(const char *format)
{
    sketch *s = new_sketch();
    const bsk_tensor picks = sketch_indices(s, "i64", SIZE(5), 37);
    const bsk_tensor tables[] = {sketch_numbers(s, format, SIZE(512, 37), 0),
                                 sketch_weights(s, format, SIZE(512, 37))};
    for (int i = 0; i < COUNT(tables); i++)
        sketch_add(
            s, (bsk_node){BSK_OP_GATHER, .result.size = {512, 5}, .source = {tables[i], picks}});
    expect_right_there_too(s, 1e-6, format);
}

static void formats_are_read_in_place(void **state)
{
    static const char *const formats[] = {"q4_K", "iq2_xxs", "tq1_0", "mxfp4", "q5_1", "bf16"};
    const int first = random_below(&test_random, COUNT(formats));
    for (int i = 0; i < (full_run() ? COUNT(formats) : 1); i++)
        gather_both_ways(formats[(first + i) % COUNT(formats)]);
}

static void a_bad_index_skips_its_row_and_fails_the_run(void **state)
{
    static const int32_t picks[] = {2, -1, 4, 0};
    sketch *s = new_sketch();
    const bsk_tensor index = sketch_indices(s, "i32", SIZE(4), 4);
    memcpy(sketch_fill(s, index), picks, sizeof picks);
    sketch_add(s, (bsk_node){BSK_OP_GATHER, .result.size = {9, 4},
                             .source = {sketch_numbers(s, NULL, SIZE(9, 4), 0), index}});
    sketch_keep_unread(s);
    sketch_lay_out(s, REUSE_NONE);
    sketch_reset(s);
    EXPECT_FAILURE(run_on_twin(gpu, s, 1), BSK_INVALID, "out of range");
    const float *table = s->nodes[0].source[0].data, *rows = s->nodes[0].result.data;
    for (int i = 0; i < 4 * 9; i++)
        EXPECT(i / 9 % 3 ? isnan(rows[i]) : rows[i] == table[picks[i / 9] * 9 + i % 9],
               "element %d is %g", i, (double)rows[i]);
    sketch_free(s);
}

static void misaligned_tensors_are_refused(void **state)
{
    void *memory;
    bsk_plan *plan;
    EXPECT_OK(bsk_memory_create(gpu, 1024, &memory));
    bsk_node node = {BSK_OP_RELU, .result = {memory, .size = {8, 2}},
                     .source = {{(char *)memory + 514, .size = {8, 2}}}};
    EXPECT_OK(bsk_node_check(gpu, &node));
    EXPECT_FAILURE(bsk_plan_create(gpu, &node, 1, &plan), BSK_INVALID, "a multiple of 4");
    node.result.stride[0] = 4;
    node.result.stride[1] = 34;
    EXPECT_FAILURE(bsk_node_check(gpu, &node), BSK_UNSUPPORTED, "multiples of 4 bytes");
    bsk_memory_destroy(gpu, memory);
}

/* The worker's check covers each kind of mask. Here a kernel meets random cases too. */
static void expect_right_attention(const bsk_shape *wanted, knob_set knobs)
{
    shape_entry *shape;
    kernel_entry *entry;
    problem_spec spec;
    context_enter(gpu);
    EXPECT_OK(find_shape(gpu, wanted, &shape));
    problem_space space = shape_space(gpu, shape, 0);
    space.float_activations = false;
    const kernel_request request = space_request(&space, &knobs, &spec);
    EXPECT(space_holds(&space, &knobs), "the knobs do not fit");
    EXPECT_OK(kernel_ready(gpu, &request, &entry));
    const attention_rows rows = {shape->key.formats[0]->format, shape->key.formats[1]->format,
                                 (int)wanted->cols, (int)wanted->value_cols};
    for (int round = 0; round < 8; round++) {
        const gpu_attention kernel = {
            {rows.keys, rows.values, rows.key_size, rows.value_size, knobs, space.gpu},
            entry->program,
            random_between(1, 100)};
        const trial_case c = random_trial_case();
        attention_trial trial;
        EXPECT_OK(trial_make(&trial, &rows, &c, &test_random));
        EXPECT_OK(run_trial_on_gpu(gpu->gpu, &kernel, &trial));
        EXPECT_OK(trial_compare(&trial, gpu_attention_tolerance(&kernel.plan)));
        trial_free(&trial);
    }
    context_leave(gpu, BSK_OK);
}

static void attention_matches_the_reference(void **state)
{
    static const struct {
        bsk_shape shape;
        knob_set knobs;
    } cases[] = {
        {{"q4_0", 1, 64, 1, BSK_ATTENTION, "bf16", 37}, {{4, 64, 4}}},
        {{"f16", 1, 256, 1, BSK_ATTENTION, "q8_0", 256}, {{16, 64, 2}}},
        {{"f32", 1, 3, 1, BSK_ATTENTION, "f16", 80}, {{8, 128, 8}}},
    };
    for (int i = 0; i < (full_run() ? COUNT(cases) : 1); i++)
        expect_right_attention(&cases[i].shape, cases[i].knobs);
    bsk_result result;
    EXPECT_OK(bsk_bench(gpu, &(bsk_shape){"f16", 2, 32, 1, BSK_ATTENTION, .group = 3}, 1, &result));
    EXPECT(result.seconds > 0, "no time for %s", result.knobs);
}

/* On a device whose unit suits. The others must refuse. */
static void matrix_units_are_right_in_attention(void **state)
{
    static const int sizes[] = {80, 16, 128, 192};
    const gpu_target *target = gpu->gpu->target;
    weight_format *halves = builtin_format("f16");
    for (int i = 0; i < (full_run() ? COUNT(sizes) : 1); i++) {
        const int waves = i % 2 ? 4 : 2;
        const knob_set knobs = {{16 * waves, target->wave * waves, 4, 1}};
        const bool suits =
            target->dialect != GPU_OPENCL && target->unit && target->unit->weights.words < 8;
        assert_int_equal(gpu_attention_fits(&(gpu_attention_plan){halves, halves, sizes[i],
                                                                  sizes[i], knobs, target}),
                         suits);
        if (suits)
            expect_right_attention(
                &(bsk_shape){"f16", 1, sizes[i], 1, BSK_ATTENTION, "f16", sizes[i]}, knobs);
    }
    format_free(halves);
}

static void infinite_values_are_seen_only_where_they_may_be(void **state)
{
    sketch *s = new_sketch();
    const bsk_tensor values = sketch_numbers(s, "f16", SIZE(32, 8), 0);
    ((uint16_t *)sketch_fill(s, values))[7 * 32 + 3] = 0x7c00;
    const bsk_tensor keys = sketch_numbers(s, "f16", SIZE(32, 8), 0);
    sketch_add(s, (bsk_node){BSK_OP_ATTENTION, .result.size = {32, 1, 2}, .causal = true,
                             .source = {sketch_numbers(s, NULL, SIZE(32, 2), 0), keys, values}});
    sketch_keep_unread(s);
    sketch_lay_out(s, REUSE_NONE);
    sketch_reset(s);
    EXPECT_OK(run_on_twin(rounding, s, 1));
    const float *outputs = s->nodes[0].result.data;
    for (int i = 0; i < 32; i++)
        assert_true(isfinite(outputs[i]));
    assert_true(!isfinite(outputs[32 + 3]));
    sketch_free(s);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_index_skips_its_row_and_fails_the_run),
        cmocka_unit_test(misaligned_tensors_are_refused),
        cmocka_unit_test(rows_of_any_width_are_right),
        cmocka_unit_test(formats_are_read_in_place),
        cmocka_unit_test(attention_matches_the_reference),
        cmocka_unit_test(matrix_units_are_right_in_attention),
        cmocka_unit_test(infinite_values_are_seen_only_where_they_may_be),
        cmocka_unit_test(any_graph_matches_the_reference),
        cmocka_unit_test(experts_are_right_or_zeros),
        cmocka_unit_test(layers_are_five_passes),
        cmocka_unit_test(inputs_are_read_before_they_are_overwritten),
        cmocka_unit_test(passes_are_unfused_if_their_kernel_fails),
        cmocka_unit_test(wrong_fused_kernels_are_caught),
        cmocka_unit_test(kernels_inherit_any_knobs),
        cmocka_unit_test(routes_are_ranked),
        cmocka_unit_test(decoders_match_and_compile_once),
    };
    const int skipped = choose_device(argc, argv);
    if (argc > 2 && !full_run())
        cmocka_set_test_filter(argv[2]);
    return skipped ? skipped : cmocka_run_group_tests(tests, start, end);
}
