#include "runtime/worker/fixture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bsk_status guarded_allocate(guarded_buffer *buffer, size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), span = (size + page - 1) / page * page;
    *buffer = (guarded_buffer){0};
    const bsk_status status = buffer_reserve(&buffer->pages, span + page);
    if (status)
        return status;
    mprotect(buffer->pages.bytes + span, page, PROT_NONE);
    buffer->bytes = buffer->pages.bytes + span - size;
    return BSK_OK;
}

/* The first rows hold only the codes at the ends of the range, signed and unsigned. Against the
 * first tokens, they give the largest sums that a kernel can meet. */
static void plant_extremes(const check_fixture *f)
{
    const weight_format *format = f->matrix.layout->traits.format;
    const format_field *code = f->matrix.layout->traits.code;
    if (field_is_real(code) || code->ternary)
        return;
    const uint32_t top = 1u << (code->bits - 1), extremes[] = {0, 2 * top - 1, top, top - 1};
    const int64_t blocks = f->matrix.cols / format->elements;
    for (int64_t block = 0; block < 4 * blocks; block++)
        for (int i = 0; i < code->count; i++)
            format_set(format, code, i, extremes[block / blocks],
                       f->file.bytes + block * format->bytes);
}

/* Whole numbers with a 127 in each chunk, times a power of two that changes with the block. */
static float exact_value(random_source *random, int token, int64_t col, int block)
{
    static const int constants[] = {127, -127, 0};
    const int code = token < 3                  ? constants[token]
                     : col % CHUNK == token % 5 ? 127
                                                : random_below(random, 255) - 127;
    return ldexpf((float)code, (int)((token + col / block) % 3) + (token == 3 ? 12 : -6));
}

static void fill_input(const check_fixture *f, input_kind kind, random_source *random)
{
    const int64_t cols = f->matrix.cols;
    for (int token = 0; token < FIXTURE_TOKENS; token++) {
        for (int64_t col = 0; col < cols; col++) {
            const double gain = kind == INPUT_OUTLIERS && col % 331 == 3 ? 60 : 1;
            f->inputs[kind].values[token * cols + col] =
                kind == INPUT_EXACT ? exact_value(random, token, col, f->matrix.layout->elements)
                                    : (float)(gain * random_normal(random));
        }
    }
}

static void evaluate_input(const packed_matrix *m, const double *weights, fixture_input *input,
                           float *rounded)
{
    double difference = 0, size = 0;
    for (int token = 0; token < FIXTURE_TOKENS; token++) {
        const float *values = input->values + token * m->cols;
        double modelled[FIXTURE_ROWS], unused[FIXTURE_ROWS];
        reference_matmul(weights, FIXTURE_ROWS, m->cols, values, input->expected[token],
                         input->magnitudes[token]);
        if (m->layout->traits.integral)
            reference_round(values, m->cols, model_activation_block(m->layout), rounded);
        else
            reference_round_floats(values, m->cols,
                                   m->layout->traits.code->kind == FIELD_F16 ? 11 : 8, rounded);
        reference_matmul(weights, FIXTURE_ROWS, m->cols, rounded, modelled, unused);
        for (int row = 0; row < FIXTURE_ROWS; row++) {
            difference += pow(modelled[row] - input->expected[token][row], 2);
            size += pow(input->expected[token][row], 2);
        }
    }
    input->model_error = sqrt(difference / size);
}

static void fill(check_fixture *f, double *weights, float *rounded)
{
    const weight_format *format = f->matrix.layout->traits.format;
    const int64_t blocks = (int64_t)f->file_size / format->bytes;
    random_source random = {(uint64_t)f->matrix.cols << 32};
    random_blocks(&random, format, blocks, f->file.bytes);
    plant_extremes(f);
    reference_pack(&f->matrix, f->file.bytes);
    for (int64_t block = 0; block < blocks; block++)
        format_decode(format, f->file.bytes + block * format->bytes,
                      weights + block * format->elements);
    for (input_kind kind = 0; kind < INPUT_KINDS; kind++) {
        f->inputs[kind].values = (float *)(void *)f->inputs[kind].memory.bytes;
        fill_input(f, kind, &random);
        evaluate_input(&f->matrix, weights, &f->inputs[kind], rounded);
    }
}

bsk_status fixture_make(check_fixture *f, const packed_layout *layout, int lanes, int64_t cols)
{
    f->matrix = (packed_matrix){layout, lanes, FIXTURE_ROWS, cols, NULL};
    f->file_size = (size_t)(FIXTURE_ROWS * format_row_bytes(layout->traits.format, cols));
    double *weights = calloc((size_t)(FIXTURE_ROWS * cols), sizeof *weights);
    float *rounded = calloc((size_t)cols, sizeof *rounded);
    bool allocated = weights && rounded && !guarded_allocate(&f->file, f->file_size) &&
                     !guarded_allocate(&f->packed, matrix_bytes(&f->matrix));
    for (input_kind kind = 0; kind < INPUT_KINDS; kind++)
        allocated = allocated && !guarded_allocate(&f->inputs[kind].memory,
                                                   (size_t)(FIXTURE_TOKENS * cols) * sizeof(float));
    f->matrix.bytes = f->packed.bytes;
    if (allocated)
        fill(f, weights, rounded);
    free(weights);
    free(rounded);
    return allocated ? BSK_OK : OUT_OF_MEMORY();
}

void fixture_free(check_fixture *fixture)
{
    buffer_release(&fixture->file.pages);
    buffer_release(&fixture->packed.pages);
    for (input_kind kind = 0; kind < INPUT_KINDS; kind++)
        buffer_release(&fixture->inputs[kind].memory.pages);
    memset(fixture, 0, sizeof *fixture);
}

bsk_status fixture_judge(const fixture_input *input, const float *output, int64_t stride,
                         bool rounds, double *error, double *limit)
{
    double difference = 0, size = 0;
    for (int token = 0; token < FIXTURE_TOKENS; token++) {
        for (int row = 0; row < FIXTURE_ROWS; row++) {
            difference +=
                pow((double)output[token * stride + row] - input->expected[token][row], 2);
            size += pow(input->expected[token][row], 2);
        }
    }
    *error = sqrt(difference / size);
    *limit = 1.1 * (rounds ? input->model_error : 0) + 1e-5;
    return *error <= *limit
               ? BSK_OK
               : FAIL(BSK_NO_KERNEL, "the kernel's error of %.2e is over the limit of %.2e", *error,
                      *limit);
}
