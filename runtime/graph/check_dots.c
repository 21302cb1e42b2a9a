/* The worker's entry for the dot template. */
#include <math.h>

#include "runtime/graph/reference.h"
#include "runtime/worker/fixture.h"
#include "runtime/worker/operation.h"
#include "templates/graph/dots.h"

/* A whole tile and each ragged one in each direction, with a gap after each token's outputs. */
enum { ROWS = 7, TOKENS = 7, MOST_COLS = 3 * ROW_LONGEST_BLOCK, OUTPUT_STRIDE = ROWS + 1 };

static bsk_status compare(const worker_task *task, int64_t cols, const uint8_t *matrix,
                          const float *input, int tokens)
{
    const weight_format *format = task->formats[0]->format;
    float output[TOKENS][OUTPUT_STRIDE] = {{0}};
    module_function(task->module, "dots")((kernel_arg[DOTS_ARGS]){
        [DOTS_MATRIX].pointer = matrix,
        [DOTS_MATRIX_STRIDE].number = format_row_bytes(format, cols),
        [DOTS_ROWS].number = ROWS,
        [DOTS_COLS].number = cols,
        [DOTS_INPUT].pointer = input,
        [DOTS_INPUT_STRIDE].number = 4 * cols,
        [DOTS_TOKENS].number = tokens,
        [DOTS_OUTPUT].pointer = output,
        [DOTS_OUTPUT_STRIDE].number = sizeof *output,
    });
    double weights[ROWS * MOST_COLS], expected[ROWS], sizes[ROWS];
    reference_read(format, matrix, format->bytes, ROWS * cols, weights);
    for (int token = 0; token < tokens; token++) {
        reference_matmul(weights, ROWS, cols, input + token * cols, expected, sizes);
        for (int row = 0; row < ROWS; row++)
            if (!(fabs((double)output[token][row] - expected[row]) <= 1e-5 * sizes[row]))
                return FAIL(BSK_NO_KERNEL, "a dot kernel gives %g, not %g, at row %d of token %d",
                            (double)output[token][row], expected[row], row, token);
        if (output[token][ROWS] != 0)
            return FAIL(BSK_NO_KERNEL, "a dot kernel writes outside its rows");
    }
    return BSK_OK;
}

static bsk_status check_dots(const worker_task *task, worker_reply *reply)
{
    const weight_format *format = task->formats[0]->format;
    const int64_t cols = format->elements > 1 ? 3 * format->elements : 37,
                  row_bytes = format_row_bytes(format, cols);
    guarded_buffer matrix = {0}, input = {0};
    bsk_status status = guarded_allocate(&matrix, (size_t)(ROWS * row_bytes));
    if (!status && !(status = guarded_allocate(&input, (size_t)(TOKENS * cols) * sizeof(float)))) {
        random_source random = {0};
        float *numbers = (float *)(void *)input.bytes;
        random_blocks(&random, format, ROWS * cols / format->elements, matrix.bytes);
        for (int i = 0; i < TOKENS * cols; i++)
            numbers[i] = (float)random_normal(&random);
        for (int skipped = 0; skipped < 3 && !status; skipped++)
            status = compare(task, cols, matrix.bytes, numbers + skipped * cols, TOKENS - skipped);
    }
    buffer_release(&matrix.pages);
    buffer_release(&input.pages);
    return status;
}

static void build_dots(ir_builder *b, const worker_task *task)
{
    dots_build(b, task->formats[0]->format);
}

const worker_operation worker_dots = {"dots", build_dots, check_dots};
