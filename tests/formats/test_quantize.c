/* The quantizer, beside ggml's and on formats that ggml lacks. */
#include <float.h>
#include <math.h>

#include <ggml.h>

#include "runtime/formats/quantizer.h"
#include "tests/support.h"

enum { WEIGHTS = 1 << 14 };

typedef enum {
    NORMAL,
    HEAVY_TAILS,
    UNEVEN_GROUPS,
    SHIFTED,
    POSITIVE,
    NEGATIVE,
    LARGE,
    TERNARY,
    DATA_KINDS
} data_kind;

static float source[WEIGHTS];
static int count = WEIGHTS; /* that are in use */
static uint8_t bytes[4 * WEIGHTS];

static void fill(data_kind kind)
{
    double gain = 1;
    for (int i = 0; i < WEIGHTS; i++) {
        const double normal = 0.02 * random_normal(&test_random);
        gain = i % 16 ? gain : exp(random_normal(&test_random));
        const double values[DATA_KINDS] = {
            [NORMAL] = normal,
            [HEAVY_TAILS] = normal * exp(0.7 * random_normal(&test_random)),
            [UNEVEN_GROUPS] = normal * gain,
            [SHIFTED] = normal + 0.02,
            [POSITIVE] = normal + 0.2,
            [NEGATIVE] = normal - 0.2,
            [LARGE] = 500 * normal,
            [TERNARY] = 0.125 * random_between(-1, 1),
        };
        source[i] = (float)values[kind];
    }
}

/* Relative L2, of `bytes` against `source`. */
static double error_in(const weight_format *format)
{
    double error = 0, size = 0, decoded[FORMAT_MAX_ELEMENTS];
    for (ptrdiff_t block = 0; block < count / format->elements; block++) {
        format_decode(format, bytes + block * format->bytes, decoded);
        for (int i = 0; i < format->elements; i++) {
            const double weight = (double)source[block * format->elements + i];
            error += pow(decoded[i] - weight, 2);
            size += pow(weight, 2);
        }
    }
    return size > 0 ? sqrt(error / size) : error;
}

static double our_error(const weight_format *format)
{
    format_traits traits;
    quantizer q;
    EXPECT(!traits_derive(format, &traits) && !quantizer_make(&traits, &q), "%s is refused",
           format->name);
    for (ptrdiff_t block = 0; block < count / format->elements; block++)
        quantize_block(&q, source + block * format->elements, bytes + block * format->bytes);
    quantizer_free(&q);
    return error_in(format);
}

static void compare_with_ggml(const weight_format *format, enum ggml_type type)
{
    static float importance[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        importance[i] = 1;
    printf("%-8s", format->name);
    for (data_kind kind = 0; kind < DATA_KINDS; kind++) {
        fill(kind);
        ggml_quantize_chunk(type, source, bytes, 0, 1, WEIGHTS,
                            ggml_quantize_requires_imatrix(type) ? importance : NULL);
        const double theirs = error_in(format), ours = our_error(format);
        printf(" %5.3f", (ours + 1e-9) / (theirs + 1e-9));
        /* Weights that a format can hold exactly leave only the rounding of a 16-bit scale. */
        EXPECT(ours <= 1.05 * theirs + (kind == TERNARY && theirs < 1e-3 ? 1e-3 : 0),
               "%s, data %d: %g, and in ggml %g", format->name, kind, ours, theirs);
    }
    putchar('\n');
}

static bool has_grid(const weight_format *format)
{
    return format->entry_count > 256;
}

/* ggml takes seconds to index a grid, so a short run leaves those to the next test. */
static void errors_are_within_a_twentieth_of_ggmls(void **state)
{
    for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
        if (type != GGML_TYPE_F32 && !ggml_get_type_traits(type)->to_float)
            continue;
        weight_format *format = builtin_format(ggml_type_name(type));
        if (full_run() || !has_grid(format))
            compare_with_ggml(format, type);
        format_free(format);
    }
    ggml_quantize_free();
}

/* No code of so many bits a weight does better on normal data than 2^-bits. */
static void grids_come_near_the_least_error_of_their_bits(void **state)
{
    count = 2048;
    fill(NORMAL);
    for (const format_source *each = builtin_formats; each->name; each++) {
        weight_format *format = parse_format(each->text);
        const double least = exp2(-8.0 * format->bytes / format->elements);
        const double error = has_grid(format) ? our_error(format) : least;
        EXPECT(error < 1.6 * least, "%s: %g times the least", format->name, error / least);
        format_free(format);
    }
}

/* Each bound is 10% above the best evenly spaced quantizer of as many bits, for normal data. */
static void users_formats_get_what_their_bits_allow(void **state)
{
    static const struct {
        const char *name;
        double bound;
    } cases[] = {{"groups8", 0.38}, {"signed3", 0.213}, {"groups64", 0.019}, {"offset8", 0.0103}};
    count = WEIGHTS;
    fill(NORMAL);
    for (int i = 0; i < COUNT(cases); i++) {
        char *text = read_description(cases[i].name);
        weight_format *format = parse_format(text);
        free(text);
        const double error = our_error(format);
        EXPECT(error < cases[i].bound, "%s: %g", format->name, error);
        format_free(format);
    }
}

static weight_format *four_bits(const char *code, const char *weight)
{
    char text[512];
    snprintf(text, sizeof text,
             "format t block 32 elements 21 bytes field d f16 = u16(0) field m f16 = u16(2) "
             "field z u4 = bits(4, 0, 4) field c[32] u4 = %s "
             "table t = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] weight = %s",
             code, weight);
    return parse_format(text);
}

static void each_way_to_centre_the_codes_is_as_good(void **state)
{
    static const char *const weights[] = {
        "d * (c - 8)",     "d * (c - 7.5)",     "-0.5 * d * (c - 7)", "d * (t[c] - 7.5)",
        "d * (c - z)",     "d * (c - z - 1)",   "d * (c - m)",        "d * (c - 7.5) + m",
        "d * c - d * 7.5", "d * (c - z - 0.5)", "d * c - d * z",
    };
    count = WEIGHTS;
    fill(NORMAL);
    for (int i = 0; i < COUNT(weights); i++) {
        weight_format *format = four_bits("bits(5, 4 * i, 4)", weights[i]);
        const double error = our_error(format);
        EXPECT(error < 0.085, "%s: %g", weights[i], error);
        format_free(format);
    }
}

static void values_that_share_bits_are_refused(void **state)
{
    static const char *const codes[] = {"bits(4, 4 * i, 4)", "bits(5, 3 * i, 4)", "digit(5, i % 5)",
                                        "digit(4 + i / 5, i % 5)"};
    for (int i = 0; i < COUNT(codes); i++) {
        weight_format *format = four_bits(codes[i], "d * (c - z)");
        format_traits traits;
        quantizer q;
        assert_null(traits_derive(format, &traits));
        const char *problem = quantizer_make(&traits, &q);
        EXPECT(problem && strstr(problem, "same bits"), "'%s' is accepted", codes[i]);
        quantizer_free(&q);
        format_free(format);
    }
}

static void extreme_weights_stay_finite(void **state)
{
    static const float extremes[] = {0, 0x1p-149f, 1e-30f, 1e-7f, 1, 7e4f, 1e30f, FLT_MAX};
    count = 4096;
    for (const format_source *each = builtin_formats; each->name; each++) {
        weight_format *format = parse_format(each->text);
        for (int round = 0; round < 2; round++) {
            for (int i = 0; i < WEIGHTS; i++) {
                const int limit = i / 256 % COUNT(extremes);
                source[i] = (float)round * (i / 2048 % 2 ? extremes[limit]
                                                         : extremes[random_between(0, limit)] *
                                                               (float)random_between(-1, 1));
            }
            const double error = our_error(format);
            EXPECT(error <= round * 1.01, "%s, round %d: %g", format->name, round, error);
        }
        format_free(format);
    }
}

static void other_shapes_are_refused(void **state)
{
    static const char *const weights[] = {"d * d * c", "(d + m) * c", "d * c + m * m", "-2 * c"};
    for (int i = 0; i < COUNT(weights); i++) {
        char text[256];
        snprintf(text, sizeof text,
                 "format t block 8 elements 12 bytes field d f16 = u16(0) field m f16 = u16(2) "
                 "field c[8] u8 = u8(4 + i) weight = %s",
                 weights[i]);
        weight_format *format = parse_format(text);
        format_traits traits;
        quantizer q;
        assert_null(traits_derive(format, &traits));
        EXPECT(quantizer_make(&traits, &q), "'%s' is accepted", weights[i]);
        quantizer_free(&q);
        format_free(format);
    }
}

static void the_public_calls_agree_on_any_threads(void **state)
{
    enum { SIZE = WEIGHTS / 256 * 144 };
    static uint8_t made[SIZE];
    static float back[WEIGHTS], theirs[WEIGHTS];
    weight_format *format = builtin_format("q4_K");
    count = WEIGHTS;
    fill(HEAVY_TAILS);
    our_error(format);
    ggml_get_type_traits(GGML_TYPE_Q4_K)->to_float(bytes, theirs, WEIGHTS);
    for (int threads = 1; threads <= 3; threads += 2) {
        bsk_context *context = open_context((bsk_context_params){.threads = threads});
        random_fill(made, SIZE);
        random_fill(back, sizeof back);
        EXPECT_OK(bsk_quantize(context, "Q4_k", source, WEIGHTS, made, SIZE));
        assert_memory_equal(made, bytes, SIZE);
        EXPECT_OK(bsk_dequantize(context, "q4_K", made, SIZE, back, WEIGHTS));
        assert_memory_equal(back, theirs, sizeof back);
        bsk_context_destroy(context);
    }
    format_free(format);
}

static void bad_arguments_change_nothing(void **state)
{
    bsk_context *context = open_context((bsk_context_params){0});
    uint8_t block[18] = {7};
    float weights[32] = {[5] = NAN};
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", weights, 32, block, 18), BSK_INVALID,
                   "weight 5 is not a number");
    weights[5] = -INFINITY;
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", weights, 32, block, 18), BSK_INVALID, "infinite");
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", weights, 31, block, 18), BSK_INVALID,
                   "whole number");
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", weights, -32, block, 18), BSK_INVALID,
                   "whole number");
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", weights, 32, block, 17), BSK_INVALID,
                   "18 bytes, not 17");
    EXPECT_FAILURE(bsk_quantize(context, "q4_0", NULL, 32, block, 18), BSK_INVALID, "is NULL");
    EXPECT_FAILURE(bsk_dequantize(context, "q4", block, 18, weights, 32), BSK_UNSUPPORTED,
                   "no format");
    EXPECT_OK(bsk_quantize(context, "q4_0", weights, 0, block, 0));
    assert_int_equal(block[0], 7);
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_within_a_twentieth_of_ggmls),
        cmocka_unit_test(grids_come_near_the_least_error_of_their_bits),
        cmocka_unit_test(users_formats_get_what_their_bits_allow),
        cmocka_unit_test(each_way_to_centre_the_codes_is_as_good),
        cmocka_unit_test(values_that_share_bits_are_refused),
        cmocka_unit_test(extreme_weights_stay_finite),
        cmocka_unit_test(other_shapes_are_refused),
        cmocka_unit_test(the_public_calls_agree_on_any_threads),
        cmocka_unit_test(bad_arguments_change_nothing),
    };
    return RUN_TESTS(tests);
}
