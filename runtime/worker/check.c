#include "runtime/worker/check.h"

#include <math.h>
#include <string.h>

enum {
    POISON = 0xff,
    OUTPUT_STRIDE = FIXTURE_ROWS + 2,
    OUTPUTS = FIXTURE_TOKENS * OUTPUT_STRIDE - 2
};
/* Float32 rounding, as a share of the sum of |products|. One wrong code is far above it. */
static const double tolerance = 2e-5;

bsk_status check_data_make(check_data *data, const packed_layout *layout, int lanes)
{
    const int64_t block = layout->traits.format->elements, ragged = block < CHUNK ? 5 * block : 0;
    const bsk_status status =
        fixture_make(&data->shallow, layout, lanes, layout->elements + ragged);
    return status
               ? status
               : fixture_make(&data->deep, layout, lanes,
                              (int64_t)(4096 / layout->elements + 1) * layout->elements + ragged);
}

void check_data_free(check_data *data)
{
    fixture_free(&data->shallow);
    fixture_free(&data->deep);
}

static bsk_status check_round_trip(thread_pool *pool, const check_fixture *f,
                                   const code_module *packer, uint8_t *packed, uint8_t *file)
{
    packed_matrix matrix = f->matrix;
    const size_t size = matrix_bytes(&matrix);
    matrix.bytes = memset(packed, POISON, size);
    launch_pack(pool, packer, &matrix, f->file.bytes);
    if (memcmp(packed, f->matrix.bytes, size) != 0)
        return FAIL(BSK_NO_KERNEL, "the packer differs from the reference");
    /* Packing once more compares every bit that a field reads, and no padding. */
    launch_unpack(pool, packer, &matrix, memset(file, POISON, f->file_size));
    reference_pack(&matrix, file);
    bool undone = memcmp(packed, f->matrix.bytes, size) == 0;
    const size_t row_bytes = f->file_size / (size_t)matrix.rows;
    for (int64_t row = 0; undone && row < matrix.rows; row++) {
        unpack_row(module_function(packer, "unpack"), &f->matrix, row, packed);
        undone = memcmp(packed, file + (size_t)row * row_bytes, row_bytes) == 0;
    }
    return undone ? BSK_OK : FAIL(BSK_NO_KERNEL, "unpacking does not undo packing");
}

bsk_status check_packer(thread_pool *pool, const check_data *data, const code_module *packer)
{
    guarded_buffer packed, file = {0};
    bsk_status status = guarded_allocate(&packed, matrix_bytes(&data->deep.matrix));
    if (!status)
        status = guarded_allocate(&file, data->deep.file_size);
    if (!status)
        status = check_round_trip(pool, &data->deep, packer, packed.bytes, file.bytes);
    buffer_release(&packed.pages);
    buffer_release(&file.pages);
    return status;
}

typedef struct {
    thread_pool *pool;
    const matmul_workspace *space;
    matmul_kernel kernel;
    float *output;
} matmul_checker;

/* Multiplies the tokens from `first` on, so that the input and the output end at their guards. */
static void run(const matmul_checker *c, const check_fixture *f, input_kind kind, int64_t rows,
                int64_t first)
{
    packed_matrix matrix = f->matrix;
    matrix.rows = rows;
    memset(c->output, POISON, OUTPUTS * sizeof(float));
    launch_matmul(c->pool, c->space, &c->kernel,
                  &(matmul_call){&matrix, f->inputs[kind].values + first * matrix.cols,
                                 c->output + first * OUTPUT_STRIDE, FIXTURE_TOKENS - first,
                                 matrix.cols, OUTPUT_STRIDE});
}

static bsk_status check_elements(const matmul_checker *c, const check_fixture *f, int rows,
                                 int first)
{
    const fixture_input *input = &f->inputs[INPUT_EXACT];
    run(c, f, INPUT_EXACT, rows, first);
    for (int i = 0; i < OUTPUTS; i++) {
        const int token = i / OUTPUT_STRIDE, row = i % OUTPUT_STRIDE;
        uint32_t bits;
        memcpy(&bits, &c->output[i], sizeof bits);
        if (token < first || row >= rows) {
            if (bits != UINT32_MAX)
                return FAIL(BSK_NO_KERNEL, "the kernel wrote outside its output");
        } else if (!(fabs((double)c->output[i] - input->expected[token][row]) <=
                     tolerance * input->magnitudes[token][row])) {
            return FAIL(BSK_NO_KERNEL,
                        "the kernel gave %g for %g, at row %d of %d, token %d of %d, depth %lld",
                        (double)c->output[i], input->expected[token][row], row, rows, token - first,
                        FIXTURE_TOKENS - first, (long long)f->matrix.cols);
        }
    }
    return BSK_OK;
}

static bsk_status check_error(const matmul_checker *c, const check_fixture *f, input_kind kind,
                              double *error, double *limit)
{
    run(c, f, kind, FIXTURE_ROWS, 0);
    return fixture_judge(&f->inputs[kind], c->output, OUTPUT_STRIDE, c->kernel.plan.columns > 1,
                         error, limit);
}

bsk_status check_matmul(thread_pool *pool, matmul_workspace *space, const check_data *data,
                        const matmul_kernel *kernel, double *error, double *limit)
{
    matmul_checker c = {pool, space, *kernel, NULL};
    /* A binary serves every value of the run-time knobs. These reach all of its loops. */
    c.kernel.plan.knobs.value[KNOB_ROW_TILES] = 3;
    c.kernel.plan.knobs.value[KNOB_TOKEN_BLOCK] = 2 * MAX_TILE_TOKENS;
    guarded_buffer output = {0};
    bsk_status status =
        workspace_reserve(space, &c.kernel.plan, data->deep.matrix.cols, pool_threads(pool));
    if (!status)
        status = guarded_allocate(&output, OUTPUTS * sizeof(float));
    c.output = (float *)(void *)output.bytes;
    for (int first = 0; !status && first < FIXTURE_TOKENS; first++)
        status =
            check_elements(&c, &data->shallow, first % 2 ? 1 + 3 * first : FIXTURE_ROWS, first);
    if (!status)
        status = check_elements(&c, &data->deep, FIXTURE_ROWS, 0);
    if (!status)
        status = check_error(&c, &data->deep, INPUT_OUTLIERS, error, limit);
    if (!status)
        status = check_error(&c, &data->deep, INPUT_ORDINARY, error, limit);
    buffer_release(&output.pages);
    return status;
}
