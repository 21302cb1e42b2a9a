/* Against ggml: decoding bit for bit, and the error of a multiply. */
#include <math.h>

#include <ggml-cpu.h>
#include <ggml.h>

#include "tests/support.h"

/* Enough outputs that two errors of the same rounding differ by far less than the 10% allowed. */
enum { ROWS = 128, COLS = 2048, TOKENS = 64 };
enum { SAMPLE_STRIDE = 14 };

static enum ggml_type type_of(const weight_format *format)
{
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), format->name) != 0)
            continue;
        assert_int_equal(format->elements, ggml_blck_size(type));
        assert_int_equal(format->bytes, ggml_type_size(type));
        return type;
    }
    test_fail(__FILE__, __LINE__, "ggml has no type %s", format->name);
}

/* Quantized by ggml. That takes seconds to index a grid, so a short run leaves those random. */
static test_matrix usual_matrix(const weight_format *format, int64_t rows)
{
    const test_matrix m = matrix_make(format, rows, COLS);
    if (format->entry_count > 256 && !full_run())
        return m;
    float *source = allocate(rows * COLS, sizeof *source);
    for (int64_t i = 0; i < rows * COLS; i++)
        source[i] = (float)(0.02 * random_normal(&test_random));
    float importance[COLS];
    for (int i = 0; i < COLS; i++)
        importance[i] = 1;
    const enum ggml_type type = type_of(format);
    assert_int_equal(ggml_quantize_chunk(type, source, m.bytes, 0, rows, COLS,
                                         ggml_quantize_requires_imatrix(type) ? importance : NULL),
                     m.size);
    free(source);
    matrix_decode(&m);
    return m;
}

static void expect_same_values(const test_matrix *m)
{
    const int64_t count = m->rows * m->cols;
    float *theirs = allocate(count, sizeof *theirs);
    if (type_of(m->format) == GGML_TYPE_F32)
        memcpy(theirs, m->bytes, m->size);
    else
        ggml_get_type_traits(type_of(m->format))->to_float(m->bytes, theirs, count);
    for (int64_t i = 0; i < count; i++) {
        const float ours = (float)m->values[i];
        EXPECT(isnan(ours) ? isnan(theirs[i])
                           : ours == theirs[i] && !signbit(ours) == !signbit(theirs[i]),
               "%s, element %d: %a, and in ggml %a", m->format->name, (int)i, (double)ours,
               (double)theirs[i]);
    }
    free(theirs);
}

static void expect_decodes_as_ggml(const char *description)
{
    weight_format *format = parse_format(description);
    const test_matrix m = usual_matrix(format, 16);
    expect_same_values(&m);
    for (int round = 0; round < (full_run() ? 16 : 2); round++) {
        random_fill(m.bytes, m.size);
        matrix_decode(&m);
        expect_same_values(&m);
    }
    matrix_free(&m);
    format_free(format);
}

/* The other quantized types hold activations. */
static bool holds_weights(enum ggml_type type)
{
    return type == GGML_TYPE_F32 || (ggml_get_type_traits(type)->to_float &&
                                     type != GGML_TYPE_Q8_1 && type != GGML_TYPE_Q8_K);
}

static void every_weight_type_decodes_exactly(void **state)
{
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (!holds_weights(type))
            continue;
        char name[64];
        snprintf(name, sizeof name, "../../templates/formats/%s", ggml_type_name(type));
        char *text = read_description(name);
        expect_decodes_as_ggml(text);
        free(text);
    }
}

static double ggml_error(const test_product *p)
{
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
    struct ggml_tensor *weights =
        ggml_new_tensor_2d(context, type_of(p->matrix->format), COLS, ROWS);
    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, COLS, TOKENS);
    memcpy(weights->data, p->matrix->bytes, ggml_nbytes(weights));
    memcpy(input->data, p->input, ggml_nbytes(input));
    struct ggml_tensor *output = ggml_mul_mat(context, weights, input);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, output);
    assert_int_equal(ggml_graph_compute_with_ctx(context, graph, 1), GGML_STATUS_SUCCESS);
    memcpy(p->output, output->data, ggml_nbytes(output));
    ggml_free(context);
    return product_error(p);
}

/* The same tokens, in batches of a size that one bucket's kernel serves. */
static double our_error(const bsk_weights *weights, const test_product *p, int64_t batch)
{
    memset(p->output, 0, sizeof(float[TOKENS][ROWS]));
    for (int64_t first = 0; first < TOKENS; first += batch)
        EXPECT_OK(bsk_matmul(weights, p->input + first * COLS, min_i64(batch, TOKENS - first),
                             p->output + first * ROWS));
    return product_error(p);
}

static void errors_are_within_a_tenth_of_ggmls(void **state)
{
    bsk_context *context = open_context((bsk_context_params){0});
    const int sample = random_between(0, SAMPLE_STRIDE - 1);
    for (const format_source *source = builtin_formats; source->name; source++) {
        if (!full_run() && (source - builtin_formats) % SAMPLE_STRIDE != sample)
            continue;
        weight_format *format = parse_format(source->text);
        const test_matrix m = usual_matrix(format, ROWS);
        bsk_weights *weights = create_weights(context, &m);
        for (input_kind kind = INPUT_ORDINARY; kind <= INPUT_OUTLIERS; kind++) {
            test_product p = product_make(&m, kind, TOKENS, 0);
            const double theirs = ggml_error(&p);
            EXPECT(theirs < 0.1, "%s: ggml's error of %g is no yardstick", format->name, theirs);
            for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
                const double ours = our_error(weights, &p, token_buckets[bucket].typical);
                EXPECT(ours <= 1.1 * theirs + 1e-5, "%s, input %d, bucket %d: %g, and in ggml %g",
                       format->name, kind, bucket, ours, theirs);
            }
            product_free(&p);
        }
        bsk_weights_destroy(weights);
        matrix_free(&m);
        format_free(format);
    }
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_weight_type_decodes_exactly),
        cmocka_unit_test(errors_are_within_a_tenth_of_ggmls),
    };
    ggml_cpu_init();
    const int failures = RUN_TESTS(tests);
    ggml_quantize_free();
    return failures;
}
