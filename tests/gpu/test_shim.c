/* The printed kernels, run on the host and compared with the reference. */
#include <math.h>

#include "templates/gpu/pack.h"
#include "tests/gpu/cases.h"
#include "tests/gpu/shim.h"

enum { POISON = 0xff };

static shim_module *load(char *source, const gpu_target *target)
{
    shim_module *module = shim_load(source, target);
    EXPECT(module, "gcc refused a kernel for %s", target->name);
    free(source);
    return module;
}

static guarded_buffer poisoned(int64_t size)
{
    guarded_buffer buffer;
    EXPECT_OK(guarded_allocate(&buffer, (size_t)(round_up(size, 16))));
    memset(buffer.bytes, POISON, (size_t)size);
    return buffer;
}

/* One for each layout, kept until the tests end. */
static shim_module *packers[64];

static void move_rows(const gpu_layout *layout, bool packing, const test_matrix *m, void *file,
                      void *panels)
{
    shim_module **packer = &packers[layout - case_layout(0)];
    if (!*packer)
        *packer = load(packer_source(layout, gpu_targets[0]), gpu_targets[0]);
    const gpu_launch launch = gpu_pack_launch(layout, packing, m->rows, m->cols);
    const char *fault = shim_run(*packer, &launch, (void *[GPU_BUFFERS]){file, panels}, packing);
    const gpu_launch measure = gpu_measure_launch(m->rows, m->cols);
    if (!fault && packing && layout->tail_bytes)
        fault = shim_run(*packer, &measure, (void *[GPU_BUFFERS]){file, panels}, false);
    EXPECT(!fault, "%s: %s", m->format->name, fault);
}

static guarded_buffer pack(const gpu_layout *layout, const test_matrix *m)
{
    guarded_buffer file, panels = poisoned(gpu_packed_bytes(layout, m->rows, m->cols));
    EXPECT_OK(guarded_allocate(&file, m->size));
    move_rows(layout, true, m, memcpy(file.bytes, m->bytes, m->size), panels.bytes);
    buffer_release(&file.pages);
    return panels;
}

/* About that many, in whole blocks of the format. */
static int64_t whole_blocks(const gpu_layout *layout, int64_t cols)
{
    return round_up(cols, layout->traits.format->elements);
}

/* Of the bytes that stand for the same ternary digits, unpacking gives the one that quantizers
 * write. */
static void make_canonical(const test_matrix *m)
{
    const weight_format *f = m->format;
    for (uint8_t *block = m->bytes; block < m->bytes + m->size; block += f->bytes) {
        for (const format_field *field = f->fields; field < f->fields + f->field_count; field++) {
            int numbers[FORMAT_MAX_BYTES] = {0};
            const digit_origin *digits = field->ternary ? f->digits + field->first : NULL;
            for (int i = 0; digits && i < field->count; i++)
                numbers[digits[i].byte] += random_between(0, 2) * (int)pow(3, 4 - digits[i].place);
            for (int i = 0; digits && i < field->count; i++)
                block[digits[i].byte] =
                    (uint8_t)ceil_div(256 * (int64_t)numbers[digits[i].byte], 243);
        }
    }
}

static void unpacking_undoes_packing(void **state)
{
    for (int i = 0; case_layout(i); i++) {
        const gpu_layout *layout = case_layout(i);
        const test_matrix m = matrix_make(layout->traits.format, random_between(1, 40),
                                          whole_blocks(layout, random_between(1, 500)));
        make_canonical(&m);
        guarded_buffer panels = pack(layout, &m), file;
        EXPECT_OK(guarded_allocate(&file, m.size));
        move_rows(layout, false, &m, memset(file.bytes, POISON, m.size), panels.bytes);
        EXPECT(memcmp(file.bytes, m.bytes, m.size) == 0, "%s does not come back", m.format->name);
        buffer_release(&file.pages);
        buffer_release(&panels.pages);
        matrix_free(&m);
    }
}

/* Returns NULL, or what a kernel did wrong. */
static const char *run_in_shim(const gpu_case *c, const shim_module *module, void *panels,
                               const test_product *p, bool reversed)
{
    const gpu_plan plan = gpu_make_plan(c->problem.layout, c->problem.target, &c->knobs);
    const gpu_call_sizes sizes = {p->matrix->rows, p->matrix->cols,  p->tokens,
                                  p->input_stride, p->output_stride, reversed ? 1 : 6};
    guarded_buffer scratch = poisoned(gpu_scratch_bytes(&plan, &sizes));
    gpu_launch launches[GPU_MAX_LAUNCHES];
    const int count = gpu_matmul_launches(&plan, &sizes, launches);
    memset(p->output, POISON, 4 * (size_t)((p->tokens - 1) * p->output_stride + sizes.rows));
    void *const buffers[] = {panels, p->input, p->output, scratch.bytes};
    const char *fault = NULL;
    for (int i = 0; i < count && !fault; i++)
        fault = shim_run(module, &launches[i], buffers, reversed);
    buffer_release(&scratch.pages);
    return fault;
}

static void multiply_in_shim(const gpu_case *c, const shim_module *module, void *panels,
                             const test_product *p, bool reversed)
{
    const char *fault = run_in_shim(c, module, panels, p, reversed);
    EXPECT(!fault, "%s: %s", c->name, fault);
}

static void expect_each_output(const gpu_case *c, const test_product *p, double tolerance)
{
    const test_matrix *m = p->matrix;
    double *expected = allocate(2 * m->rows, sizeof(double)), *magnitudes = expected + m->rows;
    for (int64_t token = 0; token < p->tokens; token++) {
        const float *output = p->output + token * p->output_stride;
        reference_matmul(m->values, m->rows, m->cols, p->input + token * p->input_stride, expected,
                         magnitudes);
        for (int64_t row = 0; row < m->rows; row++)
            EXPECT(fabs((double)output[row] - expected[row]) <= tolerance * magnitudes[row],
                   "%s: %g for %g at row %d of %d, token %d of %d, depth %d", c->name,
                   (double)output[row], expected[row], (int)row, (int)m->rows, (int)token,
                   (int)p->tokens, (int)m->cols);
        for (int64_t row = m->rows; row < p->output_stride && token + 1 < p->tokens; row++)
            EXPECT(isnan(output[row]), "%s wrote between tokens", c->name);
    }
    free(expected);
    EXPECT(product_error(p) <= tolerance, "%s has an error of %g", c->name, product_error(p));
}

/* More than one block each way, a ragged edge, and a depth that goes round the ring of stages.
 * One order splits the depth, if the knobs allow it, and the other does not. */
static void expect_right(const gpu_case *c)
{
    const gpu_plan plan = gpu_make_plan(c->problem.layout, c->problem.target, &c->knobs);
    const bool stream = c->knobs.value[GPU_KNOB_SKELETON] == SKELETON_STREAM;
    const int slabs = stream ? 2 * c->knobs.value[GPU_KNOB_WAVES] : plan.stages + 3;
    const bool wide = plan.rows * plan.tokens < 2048 || random_between(0, 1);
    const bool tall = plan.rows * plan.tokens < 2048 || !wide;
    const test_matrix m =
        matrix_make(plan.layout->traits.format, plan.rows + (tall ? 1 : -1) * random_between(1, 7),
                    whole_blocks(plan.layout, slabs * SLAB + random_between(1, SLAB)));
    guarded_buffer panels = pack(plan.layout, &m);
    shim_module *module = load(matmul_source(c), plan.target);
    const int tokens = plan.tokens + (wide ? random_between(1, 3) : 0);
    test_product p = product_make(&m, INPUT_EXACT, tokens, 3);
    for (int reversed = 0; reversed < 2; reversed++) {
        multiply_in_shim(c, module, panels.bytes, &p, reversed);
        expect_each_output(c, &p, plan.tolerance);
    }
    product_free(&p);
    shim_unload(module);
    buffer_release(&panels.pages);
    matrix_free(&m);
}

static const gpu_target *random_target(void)
{
    int count = 0;
    while (gpu_targets[count])
        count++;
    return gpu_targets[random_between(0, count - 1)];
}

/* Each format as integers, as 16-bit floats and as floats, or in a short run as one of those. */
static void every_format_decodes(void **state)
{
    static const char *const forms[] = {"activations=int8 rows=8 tokens=1 waves=2",
                                        "activations=half rows=16 tokens=16 waves=2",
                                        "activations=float32 rows=8 tokens=1 waves=2"};
    for (int i = 0; case_layout(i); i++) {
        const gpu_target *target = gpu_target_find(random_between(0, 1) ? "sm_80" : "gfx90a");
        const int first = random_between(0, COUNT(forms) - 1);
        gpu_case c;
        for (int form = 0, done = 0; form < COUNT(forms) && (!done || full_run()); form++) {
            if (random_case(case_layout(i), target, forms[(first + form) % COUNT(forms)], &c)) {
                expect_right(&c);
                done++;
            }
        }
    }
}

/* Each of the 256 bytes as an 8-bit float, whether weight or scale, against a token of one 1. */
static void narrow_floats_are_exact(void **state)
{
    static const char *const names[] = {"f8_e4m3", "nvfp4", "mxfp4"};
    for (int i = 0; i < COUNT(names); i++) {
        gpu_case c;
        assert_true(random_case(layout_named(names[i]), gpu_targets[0],
                                "activations=float32 rows=8 tokens=1 waves=2", &c));
        const weight_format *format = c.problem.layout->traits.format;
        const test_matrix m = matrix_make(format, 256, format->elements);
        for (int row = 0; row < 256; row++) {
            uint8_t *block =
                memset(m.bytes + (ptrdiff_t)row * format->bytes, 0x11, (size_t)format->bytes);
            *block = (uint8_t)row;
        }
        matrix_decode(&m);
        guarded_buffer panels = pack(c.problem.layout, &m);
        shim_module *module = load(matmul_source(&c), gpu_targets[0]);
        test_product p = product_make(&m, INPUT_ORDINARY, 1, 0);
        for (int col = 0; col < m.cols; col++)
            p.input[col] = col == 0;
        multiply_in_shim(&c, module, panels.bytes, &p, false);
        /* The last power of two is 2^128, which is no float. */
        for (int row = 0; row < 256 - (format->fields[0].kind == FIELD_E8M0); row++) {
            const double found = (double)p.output[row], expected = m.values[row * m.cols];
            EXPECT(found == expected || (isnan(found) && isnan(expected)),
                   "%s: %g for %g, at byte %d", names[i], found, expected, row);
        }
        product_free(&p);
        shim_unload(module);
        buffer_release(&panels.pages);
        matrix_free(&m);
    }
}

/* Draws formats until one suits. */
static bool family_case(const gpu_target *target, const char *family, gpu_case *c)
{
    if (!random_case(layout_named("q4_K"), target, family, c))
        return false;
    while (!random_case(case_layout(random_between(0, layout_count() - 1)), target, family, c))
        ;
    return true;
}

static void every_family_is_right(void **state)
{
    for (const char *const *family = families; *family; family++) {
        for (int round = 0; round < (full_run() ? 4 : 1); round++) {
            gpu_case c;
            while (!family_case(random_target(), *family, &c))
                ;
            expect_right(&c);
        }
    }
}

static void every_matrix_unit_is_right(void **state)
{
    for (const gpu_target *const *target = gpu_targets; *target; target++) {
        if (target > gpu_targets && target[0]->unit == target[-1]->unit && !full_run())
            continue;
        gpu_case c;
        const char *family = full_run() ? "activations=half" : "activations=half rows=64 tokens=32";
        assert_int_equal(family_case(*target, family, &c), (*target)->unit != NULL);
        if ((*target)->unit)
            expect_right(&c);
    }
}

/* With groups that are as deep as a chunk, half as deep, and shallower than any instruction. */
static void every_integer_unit_is_right(void **state)
{
    static const char *const names[] = {"q4_K", "q6_K", "groups8", "q8_0", "q2_K"};
    int turn = random_between(0, COUNT(names) - 1);
    for (const gpu_target *const *target = gpu_targets; *target; target++) {
        if (target > gpu_targets && target[0]->integer_unit == target[-1]->integer_unit)
            continue;
        for (int i = 0; i < (full_run() ? COUNT(names) : 1); i++) {
            gpu_case c;
            const bool found = random_case(layout_named(names[turn++ % COUNT(names)]), *target,
                                           "activations=int8 matrix=yes rows=32 tokens=16", &c);
            EXPECT(found == ((*target)->integer_unit != NULL), "no kernel on %s", (*target)->name);
            if (found)
                expect_right(&c);
        }
    }
}

/* The error of rounding activations to 8 bits in blocks of 32, the finest that any format's model
 * has. */
static double model_error(const test_product *p)
{
    const test_matrix *m = p->matrix;
    float *rounded = allocate(m->cols, sizeof(float));
    double *sums = allocate(2 * m->rows, sizeof(double));
    for (int64_t token = 0; token < p->tokens; token++) {
        reference_round(p->input + token * p->input_stride, m->cols, CHUNK, rounded);
        reference_matmul(m->values, m->rows, m->cols, rounded, sums, sums + m->rows);
        for (int64_t row = 0; row < m->rows; row++)
            p->output[token * p->output_stride + row] = (float)sums[row];
    }
    free(rounded);
    free(sums);
    return product_error(p);
}

/* Tokens far outside float16's range must neither saturate nor vanish, and a NaN stays in its own.
 */
static void rounding_is_inside_the_limit(void **state)
{
    static const char *const cases[][2] = {
        {"q4_K", "activations=int8 prepare=inline rows=16 tokens=2 waves=2"},
        {"q5_0", "activations=int8 prepare=separate rows=16 tokens=2 waves=2"},
        {"q4_1", "activations=int8 matrix=yes rows=16 tokens=8 waves=2"},
        {"q4_K", "activations=half rows=16 tokens=8 waves=2"},
        {"groups8", "activations=half rows=16 tokens=8 waves=2"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        gpu_case c;
        assert_true(random_case(layout_named(cases[i][0]), gpu_targets[0], cases[i][1], &c));
        const test_matrix m = matrix_make(c.problem.layout->traits.format, 32, 1024);
        guarded_buffer panels = pack(c.problem.layout, &m);
        shim_module *module = load(matmul_source(&c), gpu_targets[0]);
        for (int exponent = -60; exponent <= 60; exponent += 60) {
            test_product p = product_make(&m, exponent ? INPUT_ORDINARY : INPUT_OUTLIERS, 4, 0);
            for (int64_t k = 0; k < p.tokens * m.cols; k++)
                p.input[k] = ldexpf(p.input[k], exponent);
            const double limit = 1.1 * model_error(&p);
            multiply_in_shim(&c, module, panels.bytes, &p, false);
            EXPECT(product_error(&p) <= limit, "%s: %g over %g", c.name, product_error(&p), limit);
            p.input[m.cols + 77] = NAN;
            multiply_in_shim(&c, module, panels.bytes, &p, false);
            for (int64_t k = 0; k < p.tokens * m.rows; k++)
                assert_int_equal(!!isnan(p.output[k]), k / m.rows == 1);
            product_free(&p);
        }
        shim_unload(module);
        buffer_release(&panels.pages);
        matrix_free(&m);
    }
}

/* Normal weights of this deviation, from the library's own quantizer. */
static void quantize_normal(bsk_context *context, const test_matrix *m, double deviation)
{
    float *weights = allocate(m->rows * m->cols, sizeof(float));
    for (int64_t i = 0; i < m->rows * m->cols; i++)
        weights[i] = (float)(deviation * random_normal(&test_random));
    EXPECT_OK(
        bsk_quantize(context, m->format->name, weights, m->rows * m->cols, m->bytes, m->size));
    free(weights);
    matrix_decode(m);
}

/* The first are beyond float16, and the last have scales among its subnormals. */
static void float16_holds_real_weights(void **state)
{
    static const char *const names[] = {"q4_K", "q6_K", "iq4_xs"};
    static const double deviations[] = {1e5, 0.02, 0.0002};
    bsk_context *context = open_context((bsk_context_params){0});
    for (int i = 0; i < COUNT(names); i++) {
        gpu_case c;
        assert_true(random_case(layout_named(names[i]), gpu_targets[0],
                                "activations=half rows=16 tokens=8 waves=2", &c));
        const test_matrix m = matrix_make(c.problem.layout->traits.format, 16, 512);
        shim_module *module = load(matmul_source(&c), gpu_targets[0]);
        for (int k = 0; k < COUNT(deviations); k++) {
            quantize_normal(context, &m, deviations[k]);
            guarded_buffer panels = pack(c.problem.layout, &m);
            test_product p = product_make(&m, INPUT_ORDINARY, 8, 0);
            const double limit = model_error(&p) / 4;
            multiply_in_shim(&c, module, panels.bytes, &p, false);
            EXPECT(product_error(&p) <= limit, "%s at %g: %g over %g", names[i], deviations[k],
                   product_error(&p), limit);
            product_free(&p);
            buffer_release(&panels.pages);
        }
        shim_unload(module);
        matrix_free(&m);
    }
    bsk_context_destroy(context);
}

/* Gives each row's real fields a size of its own, from the largest that they hold to the least. */
static void spread_rows(const test_matrix *m)
{
    static const int ranges[][2] = {
        [FIELD_F16] = {-24, 15},  [FIELD_BF16] = {-70, 70}, [FIELD_F32] = {-70, 70},
        [FIELD_E8M0] = {-70, 70}, [FIELD_E4M3] = {-9, 7},   [FIELD_UE4M3] = {-9, 7}};
    const weight_format *f = m->format;
    for (int64_t block = 0, blocks = m->cols / f->elements; block < m->rows * blocks; block++) {
        for (const format_field *field = f->fields; field < f->fields + f->field_count; field++) {
            const int *range = ranges[field->kind];
            const int64_t up = (range[1] - range[0]) * (block / blocks) / (m->rows - 1);
            for (int i = 0; field_is_real(field) && field->plain && i < field->count; i++) {
                const double size = ldexp(1 + random_between(0, 99) / 100.0, range[0] + (int)up);
                format_set(f, field, i, field_encode(field, size), m->bytes + block * f->bytes);
            }
        }
    }
}

/* The row with the largest scales gets only zeros, if its table has one. */
static void clear_last_row(const format_traits *traits, const test_matrix *m)
{
    const weight_format *f = m->format;
    uint8_t *end = m->bytes + m->size, *row = end - format_row_bytes(f, m->cols);
    for (int code = 0; traits->kind == VALUE_TABLE && code < traits->table->count; code++)
        for (uint8_t *block = row; f->entries[traits->table->first + code] == 0 && block < end;
             block += f->bytes)
            for (int i = 0; i < traits->code->count; i++)
                format_set(f, traits->code, i, (uint32_t)code, block);
}

/* On the target that has the least range. */
static void expect_any_size(const gpu_layout *layout)
{
    gpu_case c;
    if (!random_case(layout, gpu_target_find("gfx90a"),
                     "skeleton=stream activations=half rows=16 tokens=16 waves=2", &c))
        return;
    const test_matrix m = matrix_make(layout->traits.format, 35, whole_blocks(layout, 500));
    spread_rows(&m);
    clear_last_row(&layout->traits, &m);
    matrix_decode(&m);
    guarded_buffer panels = pack(layout, &m);
    shim_module *module = load(matmul_source(&c), c.problem.target);
    test_product p = product_make(&m, INPUT_EXACT, 6, 0);
    multiply_in_shim(&c, module, panels.bytes, &p, false);
    expect_each_output(&c, &p, gpu_make_plan(layout, c.problem.target, &c.knobs).tolerance);
    product_free(&p);
    shim_unload(module);
    buffer_release(&panels.pages);
    matrix_free(&m);
}

static void huge_and_tiny_rows_share_a_matrix(void **state)
{
    static const char *const names[] = {"q4_K", "q8_0", "mxfp4", "nf4", "f16"};
    for (int i = 0; i < (full_run() ? layout_count() : COUNT(names)); i++)
        expect_any_size(full_run() ? case_layout(i) : layout_named(names[i]));
}

/* The shim is only worth its verdicts if it can fail. */
static void the_shim_shows_missing_waits(void **state)
{
    static const char *const cases[][2] = {
        {"    BARRIER();", "skeleton=tile copy=registers rows=64 waves=2"},
        {"    COPY_WAIT(", "skeleton=tile copy=async rows=64 waves=2"},
        {"                GATE_WAIT(", "skeleton=warpgroup rows=128 stages=3"},
    };
    const test_matrix m = matrix_make(layout_named("bf16")->traits.format, 128, 1024);
    guarded_buffer panels = pack(layout_named("bf16"), &m);
    for (int i = 0; i < COUNT(cases); i++) {
        char fixed[KNOBS_TEXT];
        snprintf(fixed, sizeof fixed, "%s activations=half tokens=8 split=0", cases[i][1]);
        gpu_case c;
        assert_true(random_case(layout_named("bf16"), gpu_target_find("sm_90a"), fixed, &c));
        char *source = matmul_source(&c);
        for (char *line; (line = strstr(source, cases[i][0]));)
            memset(line, ' ', strcspn(line, "\n"));
        shim_module *module = load(source, c.problem.target);
        test_product p = product_make(&m, INPUT_ORDINARY, 8, 0);
        bool shown = false;
        for (int reversed = 0; reversed < 2; reversed++)
            shown |=
                run_in_shim(&c, module, panels.bytes, &p, reversed) || !(product_error(&p) < 0.01);
        EXPECT(shown, "%s passes without %s", c.name, cases[i][0]);
        product_free(&p);
        shim_unload(module);
    }
    buffer_release(&panels.pages);
    matrix_free(&m);
}

static int start(void **state)
{
    const int result = support_start(state);
    draw_orders();
    return result;
}

static int end(void **state)
{
    for (int i = 0; i < COUNT(packers); i++)
        if (packers[i])
            shim_unload(packers[i]);
    return cases_end(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unpacking_undoes_packing),
        cmocka_unit_test(every_format_decodes),
        cmocka_unit_test(narrow_floats_are_exact),
        cmocka_unit_test(every_family_is_right),
        cmocka_unit_test(every_matrix_unit_is_right),
        cmocka_unit_test(every_integer_unit_is_right),
        cmocka_unit_test(rounding_is_inside_the_limit),
        cmocka_unit_test(float16_holds_real_weights),
        cmocka_unit_test(huge_and_tiny_rows_share_a_matrix),
        cmocka_unit_test(the_shim_shows_missing_waits),
    };
    cmocka_set_test_filter(getenv("BESPOKE_TEST_FILTER"));
    return cmocka_run_group_tests(tests, start, end);
}
