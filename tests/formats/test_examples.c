/* The tutorial's formats as an app uses them, against decoders that share nothing with Bespoke's.
 */
#include <math.h>

#include "tests/support.h"

enum { ROWS = 24, COLS = 384, WEIGHTS = ROWS * COLS, TOKENS = 3 };

static double nf4_weight(const uint8_t *bytes, int index)
{
    static const double quantiles[] = {-1,       -0.69619, -0.52507, -0.39492, -0.28444, -0.18477,
                                       -0.09105, 0,        0.07958,  0.16093,  0.24611,  0.33792,
                                       0.44071,  0.56262,  0.72296,  1};
    const uint8_t *block = bytes + (ptrdiff_t)(index / 64) * 36, pair = block[4 + index % 64 / 2];
    float largest;
    memcpy(&largest, block, sizeof largest);
    return (double)largest * quantiles[index % 2 ? pair & 15 : pair >> 4];
}

/* The scale is a positive, normal f16 here. */
static double gptq3_weight(const uint8_t *bytes, int index)
{
    const uint8_t *block = bytes + (ptrdiff_t)(index / 128) * 51;
    const int half = block[0] | block[1] << 8;
    int code = 0;
    for (int bit = 3 * (index % 128) + 2; bit >= 3 * (index % 128); bit--)
        code = 2 * code + (block[3 + bit / 8] >> bit % 8 & 1);
    return ldexp(1024 + half % 1024, half / 1024 - 25) * (code - block[2]);
}

static void expect_products(const bsk_weights *weights, const double *decoded)
{
    float input[TOKENS][COLS], output[TOKENS][ROWS];
    for (int i = 0; i < TOKENS * COLS; i++)
        input[i / COLS][i % COLS] = (float)random_between(-1, 1);
    EXPECT_OK(bsk_matmul(weights, *input, TOKENS, *output));
    for (int i = 0; i < TOKENS * ROWS; i++) {
        double sum = 0;
        for (int col = 0; col < COLS; col++)
            sum += decoded[i % ROWS * COLS + col] * (double)input[i / ROWS][col];
        EXPECT(fabs((double)output[i / ROWS][i % ROWS] - sum) < 5e-3, "output %d is %g, not %g", i,
               (double)output[i / ROWS][i % ROWS], sum);
    }
}

static void use_format(const char *path, double (*decode)(const uint8_t *, int), double bound)
{
    static float floats[WEIGHTS];
    static double decoded[WEIGHTS];
    static uint8_t bytes[WEIGHTS], back[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        floats[i] = (float)random_normal(&test_random);
    bsk_context *context = open_context((bsk_context_params){0});
    char *text = read_description(path);
    bsk_format_info info;
    EXPECT_OK(bsk_format_add(context, text, strlen(text), path, &info));
    free(text);
    const size_t size = (size_t)(WEIGHTS / info.block_elements) * (size_t)info.block_bytes;
    EXPECT_OK(bsk_quantize(context, info.name, floats, WEIGHTS, bytes, size));
    double error = 0;
    for (int i = 0; i < WEIGHTS; i++)
        error += pow((decoded[i] = decode(bytes, i)) - (double)floats[i], 2) / WEIGHTS;
    EXPECT(sqrt(error) < bound, "%s has an error of %g", info.name, sqrt(error));

    bsk_weights *weights;
    EXPECT_OK(bsk_weights_create(context, info.name, ROWS, COLS, bytes, size, &weights));
    EXPECT_OK(bsk_weights_read(weights, back, size));
    assert_memory_equal(back, bytes, size);
    expect_products(weights, decoded);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
}

static void nf4_multiplies(void **state)
{
    use_format("../../examples/nf4", nf4_weight, 0.09);
}

static void gptq3_multiplies(void **state)
{
    use_format("../../examples/gptq3", gptq3_weight, 0.19);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nf4_multiplies),
        cmocka_unit_test(gptq3_multiplies),
    };
    return RUN_TESTS(tests);
}
