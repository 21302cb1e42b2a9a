#include "tests/devices/on_device.h"

#include <math.h>

enum { SKIPPED = 77 };

const char *device_name;

int choose_device(int argc, char **argv)
{
    device_name = argc > 1 ? argv[1] : "opencl:0";
    for (int i = 0; bsk_device_name(i); i++)
        if (strcmp(bsk_device_name(i), device_name) == 0)
            return 0;
    printf("skipped: there is no %s\n", device_name);
    for (int i = 0; bsk_device_missing(i); i++)
        puts(bsk_device_missing(i));
    return SKIPPED;
}

bsk_context *open_device(bsk_context_params params)
{
    params.device = device_name;
    return open_context(params);
}

bsk_device_info describe(bsk_context *context)
{
    bsk_device_info info;
    EXPECT_OK(bsk_device_describe(context, &info));
    return info;
}

static size_t bytes_of(int64_t tokens, int64_t stride, int64_t width)
{
    return (size_t)((tokens - 1) * stride + width) * sizeof(float);
}

static void *send_there(bsk_context *context, const void *bytes, size_t size)
{
    void *memory;
    EXPECT_OK(bsk_memory_create(context, size, &memory));
    EXPECT_OK(bsk_memory_copy(context, memory, bytes, size));
    return memory;
}

void multiply_there(bsk_context *context, const bsk_weights *weights, const test_product *p)
{
    const size_t size = bytes_of(p->tokens, p->output_stride, p->matrix->rows);
    test_product there = *p;
    there.input =
        send_there(context, p->input, bytes_of(p->tokens, p->input_stride, p->matrix->cols));
    there.output = send_there(context, p->output, size);
    EXPECT_OK(multiply(weights, &there));
    EXPECT_OK(bsk_memory_copy(context, p->output, there.output, size));
    bsk_memory_destroy(context, there.input);
    bsk_memory_destroy(context, there.output);
}

void expect_close_product(const test_product *p)
{
    const double error = product_error(p);
    EXPECT(error < 4e-3, "%s, %d tokens: an error of %g", p->matrix->format->name, (int)p->tokens,
           error);
    for (int64_t token = 0; token + 1 < p->tokens; token++)
        for (int64_t row = p->matrix->rows; row < p->output_stride; row++)
            assert_true(isnan(p->output[token * p->output_stride + row]));
}

void expect_right_there(bsk_context *context, const bsk_weights *weights, const test_matrix *m,
                        int64_t tokens, int gap)
{
    test_product p = product_make(m, INPUT_EXACT, tokens, gap);
    multiply_there(context, weights, &p);
    expect_close_product(&p);
    product_free(&p);
}
