/* The printed kernels, put through the vendors' compilers and disassemblers. scripts/gpu-tools
 * installs those. */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/gpu/compile.h"
#include "tests/gpu/cases.h"

enum { SKIPPED = 77 };

/* What each target's disassembly shows for a load of 16 bytes, a dot product, and its matrix
 * unit on 16 and 8 bits. */
typedef struct {
    const char *target, *wide_load, *dot, *matrix, *integer_matrix;
} mnemonics;

static mnemonics targets[] = {
    {"sm_80", ".128", "IDP.4A", "HMMA.16816", "IMMA.16832.S8.S8"},
    {"sm_90a", ".128", "IDP.4A", "HMMA.16816", "IMMA.16832.S8.S8"},
    {"sm_120", ".128", "IDP.4A", "HMMA.16816", "IMMA.16832.S8.S8"},
    {"gfx90a", "global_load_dwordx4", "v_dot4", "v_mfma_f32_16x16x16", "v_mfma_i32_16x16x16i8"},
    {"gfx942", "global_load_dwordx4", "v_dot4", "v_mfma_f32_16x16x16", "v_mfma_i32_16x16x32_i8"},
    {"gfx1030", "global_load_dwordx4", "v_dot4"},
    {"gfx1100", "global_load_b128", "v_dot4_i32_iu8", "v_wmma_f32_16x16x16",
     "v_wmma_i32_16x16x16_iu8"},
    {"gfx1201", "global_load_b128", "v_dot4_i32_iu8", "v_wmma_f32_16x16x16",
     "v_wmma_i32_16x16x16_iu8"},
    {"dg2", "with xyzw", "dp4a", "dpas.8x8", "dpas.8x8"},
};

static bool anything_skipped;
static int spills; /* counted, so that one run names them all */

static void skip_for(const char *reason)
{
    print_message("skipped: %s\n", reason);
    anything_skipped = true;
    skip();
}

static kernel_binary compile(char *source, const gpu_target *target, const char *name,
                             gpu_report *report)
{
    kernel_binary binary;
    const bsk_status status = gpu_compile(target, target->name, source, &binary, report);
    free(source);
    if (status == BSK_UNSUPPORTED)
        skip_for(bsk_last_error());
    EXPECT(!status, "%s: %s", name, bsk_last_error());
    return binary;
}

/* For the caller to free. */
static char *disassemble(const gpu_target *target, const kernel_binary *binary)
{
    static char *const commands[GPU_DIALECTS] = {
        [GPU_CUDA] = "\"${BESPOKE_NVDISASM:-nvdisasm}\" -c binary",
        [GPU_HIP] = "llvm-objdump-19 -d binary",
        [GPU_OPENCL] = "ocloc disasm -q -file binary -device dg2 -dump parts && cat parts/*.asm",
    };
    test_path folder = new_folder();
    FILE *file = fopen(path_in(&folder, "binary").text, "wb");
    assert_true(file && fwrite(binary->bytes, binary->size, 1, file) == 1 && fclose(file) == 0);
    char *arguments[] = {
        "sh", "-c", "cd \"$0\" && eval \"$1\" >text", folder.text, commands[target->dialect], NULL};
    pid_t child;
    int status = 0;
    assert_int_equal(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WEXITSTATUS(status) == 127)
        skip_for("the disassembler is not installed");
    assert_int_equal(status, 0);
    return read_file(path_in(&folder, "text").text, NULL);
}

static void expect_instruction(const gpu_case *c, const char *text, bool wanted, const char *name)
{
    EXPECT(!wanted || (name && strstr(text, name)), "%s has no %s", c->name, name);
}

static void expect_instructions(const gpu_case *c, const mnemonics *names, const char *text)
{
    const gpu_plan plan = gpu_make_plan(c->problem.layout, c->problem.target, &c->knobs);
    const int skeleton = c->knobs.value[GPU_KNOB_SKELETON];
    const bool grouped = skeleton == SKELETON_WARPGROUP;
    const bool async = c->knobs.value[GPU_KNOB_COPY] == COPY_ASYNC;
    expect_instruction(c, text, plan.layout->own_bytes >= 16, names->wide_load);
    expect_instruction(c, text, plan.activations == GPU_INT8,
                       c->knobs.value[GPU_KNOB_MATRIX] ? names->integer_matrix : names->dot);
    expect_instruction(c, text, plan.activations == GPU_HALF, grouped ? "HGMMA" : names->matrix);
    expect_instruction(c, text, async, grouped ? "UBLKCP" : "LDGSTS");
    expect_instruction(c, text, plan.lends_registers, "USETMAXREG");
}

/* Any knobs that fit must compile. Those that the library itself picks must not spill either. */
static void expect_compiles(const gpu_case *c, const mnemonics *names, bool picked)
{
    const gpu_target *target = c->problem.target;
    gpu_report report;
    const kernel_binary binary = compile(matmul_source(c), target, c->name, &report);
    if (picked && report.spill_bytes) {
        print_error("%s spills %d bytes\n", c->name, report.spill_bytes);
        spills++;
    }
    /* With fewer at the start, the claim would never be met. */
    if (gpu_make_plan(c->problem.layout, target, &c->knobs).lends_registers)
        assert_int_equal(report.registers, 168);
    if (picked) {
        char *text = disassemble(target, &binary);
        expect_instructions(c, names, text);
        free(text);
    }
    free(binary.bytes);
}

static const gpu_layout *random_layout(void)
{
    return case_layout(random_between(0, layout_count() - 1));
}

static void expect_default(const gpu_layout *layout, const mnemonics *names, int bucket)
{
    const gpu_problem problem = {layout, gpu_target_find(names->target), bucket};
    const gpu_case c = case_make(&problem, gpu_default_knobs(&problem));
    expect_compiles(&c, names, true);
}

/* A search starts from an 8-bit matrix kernel wherever the target has one. */
static void expect_integer_seed(const gpu_layout *layout, const mnemonics *names, int bucket)
{
    const gpu_problem problem = {layout, gpu_target_find(names->target), bucket};
    knob_set seeds[GPU_SEED_COUNT];
    const knob_set *seed = seeds, *end = seeds + gpu_seed_knobs(&problem, seeds);
    while (seed < end &&
           !(seed->value[GPU_KNOB_MATRIX] && seed->value[GPU_KNOB_ACTIVATIONS] == GPU_INT8))
        seed++;
    assert_int_equal(seed < end, names->integer_matrix != NULL);
    if (seed < end) {
        const gpu_case c = case_make(&problem, *seed);
        expect_compiles(&c, names, true);
    }
}

static void expect_drawn(const gpu_layout *layout, const mnemonics *names)
{
    int count = 0;
    while (families[count])
        count++;
    gpu_layout drawn = *layout;
    drawn.order = (slab_order)random_between(0, SLAB_ORDERS - 1);
    gpu_case c;
    while (!random_case(&drawn, gpu_target_find(names->target),
                        families[random_between(0, count - 1)], &c))
        ;
    expect_compiles(&c, names, false);
}

/* Neighbouring buckets often have the same. */
static void expect_defaults(const gpu_layout *layout, const mnemonics *names)
{
    gpu_problem problem = {layout, gpu_target_find(names->target)};
    for (knob_set last = {0}; problem.bucket < GPU_BUCKET_COUNT; problem.bucket++) {
        const knob_set knobs = gpu_default_knobs(&problem), code = gpu_code_knobs(&knobs);
        if (!knobs_equal(&code, &last))
            expect_default(layout, names, problem.bucket);
        last = code;
    }
}

static void target_compiles(void **state)
{
    const mnemonics *names = *state;
    const gpu_target *target = gpu_target_find(names->target);
    gpu_report report;
    free(compile(packer_source(random_layout(), target), target, "a packer", &report).bytes);
    expect_default(layout_named("q4_K"), names, 0);
    expect_default(layout_named("q4_K"), names, GPU_BUCKET_COUNT - 1);
    expect_drawn(random_layout(), names);
    expect_integer_seed(layout_named("q4_K"), names, random_between(2, GPU_BUCKET_COUNT - 1));
    for (int i = 0; case_layout(i) && full_run(); i++) {
        expect_defaults(case_layout(i), names);
        expect_drawn(case_layout(i), names);
    }
}

static void expected_candidates_copy_asynchronously(void **state)
{
    for (const mnemonics *names = targets; names < targets + 2; names++) {
        const gpu_problem problem = {layout_named("q4_K"), gpu_target_find(names->target),
                                     GPU_BUCKET_COUNT - 1};
        const gpu_case c = case_make(&problem, gpu_expected_knobs(&problem));
        assert_int_equal(c.knobs.value[GPU_KNOB_COPY], COPY_ASYNC);
        assert_int_equal(c.knobs.value[GPU_KNOB_SKELETON],
                         problem.target->warpgroup ? SKELETON_WARPGROUP : SKELETON_TILE);
        expect_compiles(&c, names, true);
    }
}

static void expect_offered(const gpu_problem *problem, knob_set knobs)
{
    const gpu_case c = case_make(problem, knobs);
    EXPECT(gpu_knobs_fit(problem, &knobs), "%s does not fit", c.name);
    for (int knob = 0; knob < GPU_KNOB_COUNT; knob++) {
        const int *listed = knob_listed(&gpu_knob_table, knob, problem->bucket);
        while (*listed != KNOB_END && *listed != knobs.value[knob])
            listed++;
        EXPECT(*listed != KNOB_END, "%s is outside bucket %d", c.name, problem->bucket);
    }
}

static void expect_sound_picks(const gpu_problem *problem)
{
    const knob_set chosen = gpu_default_knobs(problem), simplest = gpu_simplest_knobs(problem);
    knob_set seeds[GPU_SEED_COUNT];
    for (int i = gpu_seed_knobs(problem, seeds) - 1; i >= 0; i--)
        expect_offered(problem, seeds[i]);
    expect_offered(problem, gpu_expected_knobs(problem));
    expect_offered(problem, simplest);
    expect_offered(problem, chosen);
    assert_int_equal(chosen.value[GPU_KNOB_COPY], COPY_REGISTERS);
    EXPECT(!knobs_equal(&chosen, &simplest), "bucket %d has only %s", problem->bucket,
           case_make(problem, chosen).name);
    if (problem->float_activations)
        assert_int_equal(chosen.value[GPU_KNOB_ACTIVATIONS], GPU_FLOAT32);
}

static void every_problem_has_sound_picks(void **state)
{
    for (const gpu_target *const *target = gpu_targets; *target; target++)
        for (int i = 0; case_layout(i); i++)
            for (int bucket = 0; bucket < 2 * GPU_BUCKET_COUNT; bucket++)
                expect_sound_picks(&(gpu_problem){case_layout(i), *target, bucket / 2, bucket % 2});
}

static void packed_formats_stay_compact(void **state)
{
    for (const format_source *source = builtin_formats; source->name; source++) {
        const gpu_layout *layout = layout_named(source->name);
        const int64_t file = PANEL_ROWS * format_row_bytes(layout->traits.format, 1280);
        const double growth = (double)gpu_packed_bytes(layout, PANEL_ROWS, 1280) / (double)file;
        EXPECT(growth <= 1.05, "%s grows to %g", source->name, growth);
    }
}

static void formats_past_the_limits_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"format a block 32 elements 34 bytes field d f16 = u16(31) "
         "field code[32] u2 = digit(i, 0) weight = d * code",
         "another field"},
        {"format b block 992 elements 498 bytes field d f16 = u16(0) "
         "field code[992] u4 = bits(2, 4 * i, 4) weight = d * code",
         "768 bytes"},
        {"format c block 4 elements 6 bytes field d f16 = u16(0) "
         "field code[4] i8 = u8(2 + i) weight = d * code",
         "multiple of 8"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        weight_format *format = parse_format(cases[i][0]);
        gpu_layout layout;
        const char *refusal = gpu_layout_derive(format, &layout);
        EXPECT(refusal, "format %s is taken", format->name);
        EXPECT_WORDS(refusal, cases[i][1]);
        format_free(format);
    }
}

static void chips_take_the_nearest_table(void **state)
{
    static const char *const tables[][2] = {
        {"sm_86", "sm_80"},
        {"sm_89", "sm_80"},
        {"SM_90", "sm_90a"},
        {"sm_100a", "sm_120"},
        {"gfx950", "gfx942"},
        {"gfx90a:sramecc+:xnack-", "gfx90a"},
        {"gfx1032", "gfx1030"},
        {"gfx1151", "gfx1100"},
        {"gfx1200", "gfx1201"},
        {"sm_75"},
        {"gfx908"},
        {"gfx1010"},
        {"sm_"},
        {"sm_80 -G"},
        {"avx2"},
        {""},
    };
    for (int i = 0; i < COUNT(tables); i++) {
        const gpu_target *found = gpu_target_find(tables[i][0]);
        assert_string_equal(found ? found->name : "none", tables[i][1] ? tables[i][1] : "none");
    }
}

/* An argument names a target to leave out. */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    cmocka_set_test_filter(getenv("BESPOKE_TEST_FILTER"));
    enum { FIXED = 5 };
    struct CMUnitTest tests[FIXED + COUNT(targets)] = {
        cmocka_unit_test(chips_take_the_nearest_table),
        cmocka_unit_test(packed_formats_stay_compact),
        cmocka_unit_test(formats_past_the_limits_are_refused),
        cmocka_unit_test(every_problem_has_sound_picks),
        cmocka_unit_test(expected_candidates_copy_asynchronously),
    };
    for (int i = 0; i < COUNT(targets); i++)
        tests[FIXED + i] =
            (struct CMUnitTest){targets[i].target, target_compiles, .initial_state = &targets[i]};
    const int failed = cmocka_run_group_tests(tests, support_start, cases_end);
    return failed || spills ? 1 : anything_skipped ? SKIPPED : 0;
}
