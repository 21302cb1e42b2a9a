/* The graph's kernels, put through the vendors' compilers. scripts/gpu-tools installs those. */
#include "jit/gpu/print.h"
#include "runtime/context.h"
#include "runtime/gpu/compile.h"
#include "templates/graph_gpu/attention.h"
#include "tests/graph_gpu/first_pass.h"
#include "tests/support.h"

static bsk_context *context;

static const format_entry *format_named(const char *name)
{
    const format_entry *entry;
    EXPECT_OK(find_format(context, name, &entry));
    return entry;
}

static void build_attention(ir_builder *b, const gpu_target *target, const char *format, int bucket)
{
    shape_entry *entry;
    EXPECT_OK(
        find_shape(context, &(bsk_shape){format, 8, 128, 1, BSK_ATTENTION, .group = 4}, &entry));
    problem_shape shape = entry->key;
    shape.operation = operation_for(BSK_ATTENTION, true);
    const problem_space space = {&shape, .bucket = bucket, .gpu = target};
    const knob_set knobs = shape.operation->default_knobs(&space);
    const weight_format *cache = shape.formats[0]->format;
    EXPECT(space_holds(&space, &knobs), "the default does not fit %s", target->name);
    gpu_attention_build(b, &(gpu_attention_plan){cache, cache, 128, 128, knobs, target});
}

static void build_one_token(ir_builder *b, const gpu_target *target)
{
    build_attention(b, target, "q8_0", 0);
}

static void build_many_tokens(ir_builder *b, const gpu_target *target)
{
    build_attention(b, target, "f16", 2);
}

/* A head's norm and rotation, on their way into a cache; and the other untuned kernels. */
static void build_the_rest(ir_builder *b, const gpu_target *target)
{
    static const row_program program = {
        4,
        4,
        0,
        {{STEP_LOAD}, {STEP_RMS_NORM}, {STEP_TURN_HALVES, 1, 0, 1}, {STEP_STORE, 2, 0, 3}},
        {{0}, {0}, {ACCESS_INDEX64}, {ACCESS_DENSE, 1, true}}};
    const weight_format *formats[] = {format_named("f32")->format, format_named("f16")->format};
    gpu_rows_build(b, &program, formats);
    gpu_lone_build(b);
    gpu_picked_build(b, &format_named("q4_K")->gpu_layout);
}

static knob_set default_knobs(const gpu_target *target, int bucket)
{
    return gpu_default_knobs(&(gpu_problem){&format_named("q4_K")->gpu_layout, target, bucket});
}

static void build_fused(ir_builder *b, const gpu_target *target, int bucket)
{
    const format_entry *formats[MAX_FORMATS] = {format_named("q4_K"), format_named("q6_K"),
                                                format_named("f32"), format_named("f16")};
    fused_plan plan = {first_pass(4096)};
    fused_plan_fill(&plan, formats, target, (knob_set[]){default_knobs(target, bucket)});
    gpu_fused_build(b, &plan);
}

static void build_fused_token(ir_builder *b, const gpu_target *target)
{
    build_fused(b, target, 0);
}

static void build_fused_batch(ir_builder *b, const gpu_target *target)
{
    build_fused(b, target, 2);
}

static void build_sorted(ir_builder *b, const gpu_target *target)
{
    const knob_set knobs = default_knobs(target, 4);
    const gpu_plan plan = gpu_make_plan(&format_named("q4_K")->gpu_layout, target, &knobs);
    gpu_sorted_build(b, &plan);
}

static void expect_no_spills(void (*build)(ir_builder *, const gpu_target *),
                             const gpu_target *target)
{
    ir_builder b;
    kernel_binary binary;
    gpu_report report;
    ir_init(&b, NULL);
    build(&b, target);
    char *source = gpu_print(&b, target);
    EXPECT(source, "%s", b.error);
    EXPECT_OK(gpu_compile(target, target->name, source, &binary, &report));
    print_message("%s: %d registers\n", target->name, report.registers);
    EXPECT(report.spill_bytes <= 0, "%s spills %d bytes", target->name, report.spill_bytes);
    free(binary.bytes);
    free(source);
    ir_free(&b);
}

static void kernels_compile_without_spills(void **state)
{
    static const char *const names[] = {"sm_90a", "gfx942",  "dg2",     "sm_80",  "sm_120",
                                        "gfx90a", "gfx1030", "gfx1100", "gfx1201"};
    static void (*const builders[])(ir_builder *, const gpu_target *) = {
        build_fused_token, build_the_rest,    build_one_token,
        build_many_tokens, build_fused_batch, build_sorted};
    context = open_context((bsk_context_params){.threads = 1});
    for (int t = 0; t < (full_run() ? COUNT(names) : COUNT(builders)); t++)
        for (int i = 0; i < COUNT(builders); i++)
            if (full_run() || i == t)
                expect_no_spills(builders[i], gpu_target_find(names[t]));
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_compile_without_spills)};
    return RUN_TESTS(tests);
}
