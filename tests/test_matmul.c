/* Multiplying through the public API, against float64. */
#include <math.h>
#include <pthread.h>

#include "tests/support.h"

enum { CALLERS = 4, SAMPLE_STEP = 6 };

typedef void weights_check(bsk_context *context, const weight_format *format);

static void for_each_format(bsk_context_params params, weights_check *check)
{
    bsk_context *context = open_context(params);
    const int step = full_run() ? 1 : SAMPLE_STEP;
    for (int i = 0, first = random_between(0, step - 1); bsk_format_name(i); i++) {
        if (i % step != first)
            continue;
        weight_format *format = builtin_format(bsk_format_name(i));
        check(context, format);
        format_free(format);
    }
    bsk_context_destroy(context);
}

static void check_shape(bsk_context *context, const weight_format *format, int rows, int blocks)
{
    const test_matrix m = matrix_make(format, rows, (int64_t)blocks * format->elements);
    bsk_weights *weights = create_weights(context, &m);
    for (int bucket = 1; bucket < BUCKET_COUNT; bucket++)
        for (int step = -1; step <= 1; step++)
            expect_right_multiply(weights, &m, token_buckets[bucket].first + step,
                                  random_between(0, 1) ? 0 : random_between(1, 9));
    if (m.rows * m.cols < 50000)
        expect_right_multiply(weights, &m, random_between(529, 1100), 3);

    guarded_buffer copy;
    EXPECT_OK(guarded_allocate(&copy, m.size));
    EXPECT_OK(bsk_weights_read(weights, copy.bytes, m.size));
    assert_memory_equal(copy.bytes, m.bytes, m.size);
    buffer_release(&copy.pages);
    bsk_weights_destroy(weights);
    matrix_free(&m);
}

static void check_shapes(bsk_context *context, const weight_format *format)
{
    check_shape(context, format, 1, 1);
    check_shape(context, format, 2 * random_between(8, 90) + 1, 1);
    check_shape(context, format, 3, (int)ceil_div(random_between(4200, 9000), format->elements));
    for (int i = 0; i < (full_run() ? 12 : 2); i++) {
        const int rows = random_between(1, 150);
        check_shape(context, format, rows, random_between(1, 1600 / format->elements));
    }
}

static void any_shape_multiplies_and_reads_back(void **state)
{
    for_each_format((bsk_context_params){0}, check_shapes);
}

static void check_special_values(bsk_context *context, const weight_format *format)
{
    const test_matrix m = matrix_make(format, 21, 768);
    bsk_weights *weights = create_weights(context, &m);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        test_product p = product_make(&m, INPUT_EXACT, token_buckets[bucket].typical, 0);
        float *input = p.input + p.tokens / 2 * m.cols, *output = p.output + p.tokens / 2 * m.rows;
        for (int col = 0; col < m.cols; col++)
            input[col] = col % 3 ? 0x1p20f : -0x1p20f;
        EXPECT_OK(multiply(weights, &p));
        expect_exact_product(&p);

        memset(input, 0, (size_t)m.cols * sizeof *input);
        EXPECT_OK(multiply(weights, &p));
        expect_exact_product(&p);

        const int col = random_below(&test_random, (int)m.cols);
        input[col] = NAN;
        EXPECT_OK(multiply(weights, &p));
        for (int row = 0; row < m.rows; row++) {
            EXPECT(isnan(output[row]), "%s, bucket %d: a NaN became %g", format->name, bucket,
                   (double)output[row]);
            output[row] = 0;
        }
        input[col] = 0;
        expect_exact_product(&p);
        product_free(&p);
    }
    bsk_weights_destroy(weights);
    matrix_free(&m);
}

static void huge_zero_and_nan_tokens_keep_to_themselves(void **state)
{
    for_each_format((bsk_context_params){0}, check_special_values);
}

static void check_unrounded(bsk_context *context, const weight_format *format)
{

    const test_matrix m = matrix_make(format, 37, 1280);
    bsk_weights *weights = create_weights(context, &m);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        test_product p = product_make(&m, INPUT_OUTLIERS, token_buckets[bucket].typical, 0);
        EXPECT_OK(multiply(weights, &p));
        EXPECT(product_error(&p) <= 1e-5, "%s: an error of %g", format->name, product_error(&p));
        product_free(&p);
    }
    bsk_weights_destroy(weights);
    matrix_free(&m);
}

static void float_activations_are_not_rounded(void **state)
{
    for_each_format((bsk_context_params){.float_activations = true}, check_unrounded);
}

static void check_thread_counts(bsk_context *context, const weight_format *format)
{
    static const int counts[] = {2, 5};
    const test_matrix m = matrix_make(format, 301, 1024);
    bsk_weights *alone = create_weights(context, &m);
    for (int i = 0; i < COUNT(counts); i++) {
        bsk_context *other = open_context((bsk_context_params){.threads = counts[i]});
        bsk_weights *shared = create_weights(other, &m);
        for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
            test_product p = product_make(&m, INPUT_ORDINARY, token_buckets[bucket].typical, 0);
            float *expected = allocate(p.tokens * m.rows, sizeof *expected);
            EXPECT_OK(bsk_matmul(alone, p.input, p.tokens, expected));
            EXPECT_OK(multiply(shared, &p));
            assert_memory_equal(p.output, expected, (size_t)(p.tokens * m.rows) * sizeof *expected);
            free(expected);
            product_free(&p);
        }
        bsk_weights_destroy(shared);
        bsk_context_destroy(other);
    }
    bsk_weights_destroy(alone);
    matrix_free(&m);
}

static void the_bits_do_not_depend_on_the_threads(void **state)
{
    for_each_format((bsk_context_params){.threads = 1}, check_thread_counts);
}

typedef struct {
    bsk_context *context;
    test_matrix matrix;
    test_product product;
    pthread_t thread;
    bsk_status status;
} caller;

static void *create_and_multiply(void *user)
{
    caller *c = user;
    const test_matrix *m = &c->matrix;
    for (int round = 0; round < 25 && !c->status; round++) {
        bsk_weights *weights;
        c->status = bsk_weights_create(c->context, m->format->name, m->rows, m->cols, m->bytes,
                                       m->size, &weights);
        if (!c->status)
            c->status = multiply(weights, &c->product);
        bsk_weights_destroy(weights);
    }
    return NULL;
}

static void threads_share_a_context(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2});
    weight_format *format = builtin_format("q4_K");
    caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        caller *c = &callers[i];
        *c = (caller){context, matrix_make(format, 200 + i, 512)};
        c->product =
            product_make(&c->matrix, INPUT_EXACT, token_buckets[i % BUCKET_COUNT].typical, 0);
    }
    for (caller *c = callers; c < callers + CALLERS; c++)
        assert_int_equal(pthread_create(&c->thread, NULL, create_and_multiply, c), 0);
    for (caller *c = callers; c < callers + CALLERS; c++)
        pthread_join(c->thread, NULL);
    for (caller *c = callers; c < callers + CALLERS; c++) {
        assert_int_equal(c->status, BSK_OK);
        expect_exact_product(&c->product);
        product_free(&c->product);
        matrix_free(&c->matrix);
    }
    format_free(format);
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_shape_multiplies_and_reads_back),
        cmocka_unit_test(huge_zero_and_nan_tokens_keep_to_themselves),
        cmocka_unit_test(float_activations_are_not_rounded),
        cmocka_unit_test(the_bits_do_not_depend_on_the_threads),
        cmocka_unit_test(threads_share_a_context),
    };
    return RUN_TESTS(tests);
}
