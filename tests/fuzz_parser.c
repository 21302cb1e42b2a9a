/* For libFuzzer: a description that parses decodes any bytes, and is laid out without a fault. */
#include <stdlib.h>

#include "templates/layout.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* Buffers have their exact sizes, so that the sanitizer sees any overrun. */
static void decode(const weight_format *format)
{
    uint8_t *block = malloc((size_t)format->bytes);
    double *weights = malloc((size_t)format->elements * sizeof *weights);
    require(block && weights);
    uint64_t state = format->hash;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < format->bytes; i++) {
            state = state * 6364136223846793005u + 1;
            block[i] = round == 0 ? 0 : round == 1 ? UINT8_MAX : (uint8_t)(state >> 56);
        }
        format_decode(format, block, weights);
    }
    free(block);
    free(weights);
}

static void lay_out(const weight_format *format)
{
    static packed_layout layout;
    if (layout_derive(format, &layout))
        return;
    int *origins = calloc((size_t)layout.bytes, 8 * sizeof *origins);
    require(origins);
    layout_origins(&layout, origins);
    for (int bit = 0; bit < 8 * layout.bytes; bit++)
        require(origins[bit] >= -1 && origins[bit] < 8 * layout.file_bytes);
    free(origins);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    format_error error;
    weight_format *format = format_parse((const char *)data, size, &error);
    require(!format == (error.text[0] != '\0'));
    if (format) {
        decode(format);
        lay_out(format);
    }
    format_free(format);
    return 0;
}
