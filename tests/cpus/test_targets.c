/* Each target of this architecture: its matmul kernels run natively if this CPU can, within
 * BESPOKE_ISA, and otherwise on portable definitions, with their native form disassembled. */
#include "jit/primitives.h"
#include "runtime/cpu.h"
#include "runtime/worker/check.h"
#include "runtime/worker/compile.h"
#include "tests/support.h"

static bool is_allowed(const jit_target *target)
{
    cpu_info cpu;
    EXPECT_OK(cpu_detect(&cpu));
    const jit_target *const *each = target_list;
    while (*each != cpu.target && *each != target)
        each++;
    return *each == cpu.target && cpu_runs(target);
}

/* The same capabilities, with only the spellings of the nearest base that this CPU runs. */
static jit_target stand_in(const jit_target *target)
{
    jit_target made = *target;
    while (made.base && !is_allowed(made.base))
        made.base = made.base->base;
    made.options = (made.base ? made.base : &target_portable)->options;
    memset(made.spellings, 0, sizeof made.spellings);
    return made;
}

/* Vectors that are wider than the CPU's take GCC seconds a kernel, so the sample shrinks. */
static bool is_costly(const jit_target *target)
{
    return !full_run() && target->vector_bytes == 64 && !is_allowed(&target_avx512);
}

static ir_builder build(const jit_target *target, const matmul_plan *plan)
{
    ir_builder b;
    ir_init(&b, target);
    matmul_build(&b, plan);
    return b;
}

/* For the caller to free. */
static char *disassemble(ir_builder b)
{
    kernel_binary binary;
    EXPECT_OK(compile_module(&b, &binary));
    const test_path folder = new_folder(), code = path_in(&folder, "kernel.so"),
                    listing = path_in(&folder, "listing");
    FILE *file = fopen(code.text, "wb");
    assert_true(file && fwrite(binary.bytes, binary.size, 1, file) == 1 && fclose(file) == 0);
    free(binary.bytes);
    setenv("CODE", code.text, 1);
    setenv("LISTING", listing.text, 1);
    // NOLINTNEXTLINE(cert-env33-c)
    assert_int_equal(system("objdump -d -M intel \"$CODE\" >\"$LISTING\""), 0);
    char *text = read_file(listing.text, NULL);
    EXPECT(!strstr(text, "(bad)"), "objdump cannot read an instruction");
    return text;
}

/* In Intel's own notation, which has the operands in the manual's order. */
static void expect_instructions(const jit_target *target, const matmul_plan *plan)
{
    char *text = disassemble(build(target, plan));
    if (plan->matrix == MATRIX_TILES) {
        EXPECT_WORDS(text, plan->integer ? "tdpbsud tmm0,tmm4,tmm5" : "tdpbf16ps tmm0,tmm4,tmm5");
        const char *const order[] = {"ldtilecfg", "tileloadd tmm4", "tilestored", "tilerelease"};
        for (int i = 0; i < COUNT(order); i++)
            EXPECT_WORDS(text, order[i]);
    } else {
        EXPECT(!strstr(text, "tmm"), "a kernel without the knob uses tile registers");
        EXPECT_WORDS(text, !plan->integer     ? "vdpbf16ps zmm"
                           : !plan->wide      ? "vpmaddubsw"
                           : plan->lanes == 8 ? "{vex} vpdpbusd ymm"
                                              : "vpdpbusd zmm");
    }
    EXPECT(plan->lanes == 16 || !strstr(text, "zmm"), "%s uses AVX-512", target->name);
    free(text);
}

static void check_kernel(const matmul_problem *problem, const matmul_knobs *knobs)
{
    const jit_target *target = problem->target, substitute = stand_in(target);
    const bool native = is_allowed(target);
    char text[KNOBS_TEXT];
    knobs_print(&matmul_knob_table, knobs, text);
    print_message("%s%s, %s: %s\n", target->name, native ? "" : " on portable definitions",
                  problem->layout->traits.format->name, text);
    const matmul_plan plan = matmul_make_plan(problem->layout, target, knobs);
    if (!native)
        expect_instructions(target, &plan);
    ir_builder b = build(native ? target : &substitute, &plan);
    code_module module = load_module(&b);
    const matmul_kernel kernel = matmul_bind(&module, problem->layout, target, knobs);

    thread_pool *pool;
    check_data *data = allocate(1, sizeof *data);
    matmul_workspace space = {0};
    double error, limit;
    EXPECT_OK(pool_create(2, &pool));
    EXPECT_OK(check_data_make(data, problem->layout, plan.lanes));
    EXPECT_OK(check_matmul(pool, &space, data, &kernel, &error, &limit));
    workspace_release(&space);
    check_data_free(data);
    free(data);
    pool_destroy(pool);
    module_unload(&module);
}

/* Returns whether the format has such a kernel. */
static bool check_format(const jit_target *target, weight_format *format, int bucket, bool matrix)
{
    const packed_layout layout = lay_out(format);
    const matmul_problem problem = {&layout, target, bucket};
    matmul_knobs seeds[SEED_COUNT];
    matmul_seed_knobs(&problem, seeds);
    matmul_knobs *knobs = &seeds[matrix ? SEED_COUNT - 1 : 0];
    const bool exists = !matrix || knobs->value[KNOB_MATRIX];
    if (is_costly(target))
        knobs->value[KNOB_PANELS] = 1;
    else if (exists && matrix && target->tile_rows && layout.traits.integral)
        knobs->value[KNOB_PANELS] = random_between(1, 2);
    if (exists)
        check_kernel(&problem, knobs);
    format_free(format);
    return exists;
}

/* test-templates has those that it runs. Emulators have their own CPUs for the others. */
static void x86_targets_that_this_cpu_lacks(void **state)
{
    for (const jit_target *const *t = target_list; *t && target_is_native(&target_avx2); t++) {
        if (!target_is_native(*t) || (is_allowed(*t) && !full_run()) || !(*t)->architecture)
            continue;
        const int pick = is_costly(*t) ? 0 : random_between(0, 1);
        for (int i = 0; i < (full_run() ? 4 : 1); i++)
            check_format(*t, builtin_format(i % 2 == pick ? "q8_0" : "q4_K"),
                         i / 2 == pick ? 0 : BUCKET_COUNT - 1, false);
        if ((*t)->spellings[PRIM_DOT2_BF16].text)
            check_format(*t, builtin_format("bf16"), 0, false);
    }
}

static void check_matrix_kernels(const jit_target *target)
{
    /* A scale for the block, a zero point, groups of 16, and floats. */
    const char *const sample[] = {"q4_K", "q4_0", "q6_K", "bf16"};
    const int pick = is_costly(target) ? random_between(0, 2) : -1;
    for (int i = 0; i < COUNT(sample) - !target->tile_rows; i++)
        if (pick < 0 || i == pick || i == 3)
            assert_true(check_format(target, builtin_format(sample[i]), BUCKET_COUNT - 1, true));
    if (pick >= 0)
        return;
    for (int i = 0; full_run() && bsk_format_name(i); i++)
        check_format(target, builtin_format(bsk_format_name(i)), 2, true);
    char *text = read_description("groups8");
    assert_true(check_format(target, parse_format(text), 2, true));
    free(text);
}

static void matrix_instructions(void **state)
{
    const jit_target *target = target_is_native(&target_amx) ? &target_amx : &target_neon_i8mm;
    if (target->tile_rows || is_allowed(target))
        check_matrix_kernels(target);
}

/* The check has a token of values that are far beyond a float16. */
static void float16s_multiply_without_widening_first(void **state)
{
    weight_format *format = builtin_format("f16");
    const packed_layout layout = lay_out(format);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        matmul_problem problem = {&layout, &target_neon_dotprod, bucket};
        assert_int_equal(matmul_default_knobs(&problem).value[KNOB_ACTIVATIONS], ACTIVATIONS_FLOAT);
        problem.target = &target_neon_fp16;
        const matmul_knobs knobs = matmul_default_knobs(&problem);
        assert_int_equal(knobs.value[KNOB_ACTIVATIONS], ACTIVATIONS_F16);
        if (is_allowed(problem.target) && (full_run() || bucket == BUCKET_COUNT - 1))
            check_kernel(&problem, &knobs);
    }
    format_free(format);
}

static void small_scales_are_multiplied_into_the_codes(void **state)
{
    /* Scaled, q3_K's values run from -124 to 128: an unsigned byte holds that, but no signed one.
     */
    const struct {
        const char *format;
        const jit_target *target;
        bool scaled;
    } cases[] = {{"q2_K", &target_avx512_vnni, true},  {"q3_K", &target_avx512_vnni, true},
                 {"q4_K", &target_avx512_vnni, false}, {"q2_K", &target_neon_i8mm, true},
                 {"q3_K", &target_neon_i8mm, false},   {"q2_K", &target_avx2, false}};
    for (int i = 0; i < COUNT(cases); i++) {
        weight_format *format = builtin_format(cases[i].format);
        const packed_layout layout = lay_out(format);
        const matmul_problem problem = {&layout, cases[i].target, BUCKET_COUNT - 1};
        const matmul_knobs knobs = matmul_default_knobs(&problem);
        assert_int_equal(matmul_make_plan(&layout, problem.target, &knobs).scaled_codes,
                         cases[i].scaled);
        if (cases[i].scaled && is_allowed(problem.target))
            check_kernel(&problem, &knobs);
        format_free(format);
    }
}

static void tile_registers_are_never_a_default(void **state)
{
    for (int i = 0; bsk_format_name(i); i++) {
        weight_format *format = builtin_format(bsk_format_name(i));
        const packed_layout layout = lay_out(format);
        for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
            const matmul_problem problem = {&layout, &target_amx, bucket};
            assert_false(matmul_default_knobs(&problem).value[KNOB_MATRIX]);
        }
        format_free(format);
    }
}

/* Both factors in turn are one scalar in every lane, against the same from whole vectors. */
static void build_by_element(ir_builder *b, primitive which)
{
    const int first = which != PRIM_FMA;
    const ir_type words = ir_vector(b, IR_U32);
    ir_function(b, primitives[which].name);
    const ir_val data = ir_arg(b, IR_PTR, 0);
    for (int form = 0; form < 4; form++) {
        ir_val in[3];
        for (int i = 0; i < 3; i++)
            in[i] = ir_load(b, words, ir_at(data, (int64_t)i * IR_MAX_LANES));
        const ir_address repeated = ir_at(data, 3 * (int64_t)IR_MAX_LANES);
        in[first + form / 2] =
            form % 2 ? ir_load(b, words, repeated) : ir_read(b, PRIM_BROADCAST, repeated);
        ir_store(b, ir_at(data, (int64_t)(4 + form) * IR_MAX_LANES),
                 ir_primitive(b, which, (ir_address){0}, in));
    }
    ir_end(b);
}

static void products_by_an_element_equal_those_by_a_vector(void **state)
{
    const primitive products[] = {PRIM_FMA, PRIM_DOT4_I8, PRIM_DOT2_BF16};
    cpu_info cpu;
    EXPECT_OK(cpu_detect(&cpu));
    ir_builder b;
    ir_init(&b, cpu.target);
    for (int i = 0; i < COUNT(products); i++)
        build_by_element(&b, products[i]);
    code_module module = load_module(&b);
    for (int i = 0; i < COUNT(products); i++) {
        float data[8][IR_MAX_LANES / 4] = {{0}};
        for (int lane = 0; lane < COUNT(data[0]); lane++)
            for (int vector = 0; vector < 4; vector++) /* none of these has a byte of -128 */
                data[vector][lane] = vector < 3 ? (float)random_between(33, 63) : 37;
        module_function(&module, primitives[products[i]].name)((kernel_arg[]){{.pointer = data}});
        assert_memory_not_equal(data[4], data[6], 16);
        for (int form = 0; form < 4; form += 2)
            assert_memory_equal(data[4 + form], data[5 + form], sizeof *data);
    }
    module_unload(&module);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_targets_that_this_cpu_lacks),
        cmocka_unit_test(matrix_instructions),
        cmocka_unit_test(small_scales_are_multiplied_into_the_codes),
        cmocka_unit_test(float16s_multiply_without_widening_first),
        cmocka_unit_test(tile_registers_are_never_a_default),
        cmocka_unit_test(products_by_an_element_equal_those_by_a_vector),
    };
    return RUN_TESTS(tests);
}
