#include "runtime/worker/reference.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

uint64_t random_bits(random_source *random)
{
    random->state++;
    return XXH3_64bits(&random->state, sizeof random->state);
}

int random_below(random_source *random, int count)
{
    return (int)(random_bits(random) % (uint64_t)count);
}

/* The sum of four uniform numbers is close enough to normal, and quick. */
double random_normal(random_source *random)
{
    const uint64_t bits = random_bits(random);
    const uint64_t sum =
        (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((double)sum / 65535 - 2) * sqrt(3);
}

/* A random sign and fraction, with a magnitude from 2^-9 to 2^-5. */
static uint32_t ordinary_float(random_source *random, const format_field *field)
{
    const uint64_t bits = random_bits(random);
    const double size = ldexp(1 + (double)(bits >> 32) * 0x1p-32, (int)(bits % 4) - 9);
    const bool has_sign = field->kind != FIELD_E8M0 && field->kind != FIELD_UE4M3;
    return field_encode(field, has_sign && bits & 4 ? -size : size);
}

void random_blocks(random_source *random, const weight_format *format, int64_t count,
                   uint8_t *bytes)
{
    for (uint8_t *block = bytes; block < bytes + count * format->bytes; block += format->bytes) {
        for (int i = 0; i < format->bytes; i++)
            block[i] = (uint8_t)random_bits(random);
        for (const format_field *field = format->fields;
             field < format->fields + format->field_count; field++)
            for (int i = 0; field_is_real(field) && field->plain && i < field->count; i++)
                format_set(format, field, i, ordinary_float(random, field), block);
    }
}

/* One row's part of a packed block. Bits past `available` bytes of the file are zeros. */
static void pack_row(const packed_matrix *m, const int *origins, const uint8_t *file,
                     int64_t available, int lane, uint8_t *block)
{
    for (int word = 0, size; word < m->layout->bytes; word += size) {
        size = m->layout->word_bytes[word];
        for (int bit = 0; bit < 8 * size; bit++) {
            const int origin = origins[8 * word + bit];
            if (origin >= 0 && origin / 8 < available)
                block[word * m->lanes + lane * size + bit / 8] |=
                    (uint8_t)((file[origin / 8] >> origin % 8 & 1) << bit % 8);
        }
    }
}

void reference_pack(const packed_matrix *matrix, const uint8_t *file)
{
    const packed_layout *layout = matrix->layout;
    const int64_t row_bytes = format_row_bytes(layout->traits.format, matrix->cols);
    int origins[8 * FORMAT_MAX_BYTES];
    layout_origins(layout, origins);
    memset(matrix->bytes, 0, matrix_bytes(matrix));
    for (int64_t row = 0; row < matrix->rows; row++) {
        uint8_t *block = matrix->bytes + row / matrix->lanes * matrix_panel_bytes(matrix);
        for (int64_t at = 0; at < row_bytes;
             at += layout->file_bytes, block += (ptrdiff_t)layout->bytes * matrix->lanes)
            pack_row(matrix, origins, file + row * row_bytes + at, row_bytes - at,
                     (int)(row % matrix->lanes), block);
    }
}

void reference_round(const float *values, int64_t count, int block, float *rounded)
{
    for (int64_t first = 0; first < count; first += block) {
        const int64_t end = min_i64(first + block, count);
        double step = 0;
        for (int64_t i = first; i < end; i++)
            step = fmax(step, fabs((double)values[i]) / 127);
        for (int64_t i = first; i < end; i++)
            rounded[i] = step > 0 ? (float)(nearbyint((double)values[i] / step) * step) : 0;
    }
}

void reference_round_floats(const float *values, int64_t count, int bits, float *rounded)
{
    for (int64_t i = 0; i < count; i++) {
        int exponent;
        const float digits = nearbyintf(ldexpf(frexpf(values[i], &exponent), bits));
        rounded[i] = ldexpf(digits, exponent - bits);
    }
}

void reference_matmul(const double *weights, int64_t rows, int64_t cols, const float *input,
                      double *output, double *magnitudes)
{
    for (int64_t row = 0; row < rows; row++) {
        double sum = 0, magnitude = 0;
        for (int64_t col = 0; col < cols; col++) {
            const double product = weights[row * cols + col] * (double)input[col];
            sum += product;
            magnitude += fabs(product);
        }
        output[row] = sum;
        magnitudes[row] = magnitude;
    }
}
