#include "runtime/graph_gpu/trial_weights.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/gpu/matmul.h"
#include "runtime/graph/reference.h"
#include "runtime/worker/jobs.h"

extern const worker_operation worker_gpu_pack;

/* A request brings one packer at most, so the worker makes its own. A wrong one fails the check. */
static bsk_status find_packer(const worker_task *task, const format_entry *format,
                              gpu_program **packer)
{
    static struct {
        const format_entry *format;
        gpu_program *program;
    } kept[MAX_FORMATS];
    static int made;
    for (int i = 0; i < MAX_FORMATS; i++)
        if ((*packer = kept[i].program) && kept[i].format == format)
            return BSK_OK;
    const int slot = made++ % MAX_FORMATS;
    worker_task packing = *task;
    packing.formats[0] = kept[slot].format = format;
    gpu_program_unload(kept[slot].program);
    kept[slot].program = NULL;
    kernel_binary binary = {0};
    bsk_status status = job_compile(&worker_gpu_pack, &packing, &binary, &(worker_reply){0});
    if (!status)
        status = gpu_program_load(task->gpu, &binary, &kept[slot].program);
    free(binary.bytes);
    *packer = kept[slot].program;
    return status;
}

const void *mirror_weights(mirror *m, const worker_task *task, trial_weights *w)
{
    static random_source random = {1};
    const weight_format *format = w->format->format;
    const int64_t count = w->rows * w->cols, blocks = count / format->elements;
    gpu_matrix matrix = {m->device, NULL, &w->format->gpu_layout, w->rows, w->cols};
    const size_t size = (size_t)gpu_packed_bytes(matrix.layout, w->rows, w->cols);
    uint8_t *file = malloc((size_t)(blocks * format->bytes));
    void *packed = NULL;
    w->values = malloc((size_t)count * sizeof *w->values);
    if (!file || !w->values) {
        m->status = OUT_OF_MEMORY();
    } else if (mirror_fault(m) && !(m->status = find_packer(task, w->format, &matrix.packer)) &&
               !(m->status = sequence_memory(m->sequence, size, &packed))) {
        random_blocks(&random, format, blocks, file);
        reference_read(format, file, format->bytes, count, w->values);
        matrix.bytes = packed;
        m->status = gpu_pack(&matrix, file);
    }
    free(file);
    return packed;
}

/* A prologue's results do not round exactly. Their errors may add up to ten deviations of
 * independent ones, and to all of what a shared one gives. The tuned kernel has had a finer check.
 */
bsk_status judge_products(const trial_weights *w, const gpu_plan *plan, int64_t first, int64_t rows,
                          const float *input, const float *found)
{
    double step = 0;
    for (int64_t i = 0; input && i < w->cols; i++) {
        if (!(fabsf(input[i]) < 1e15f))
            return BSK_OK;
        if (plan->activations != GPU_FLOAT32)
            step = fmax(step, fabs((double)input[i]) / 127);
    }
    for (int64_t row = 0; row < rows; row++) {
        const double *weights = w->values + (first + row) * w->cols;
        double product = 0, magnitude = 0, sum = 0, squares = 0;
        if (input)
            reference_matmul(weights, 1, w->cols, input, &product, &magnitude);
        for (int64_t i = 0; step > 0 && i < w->cols; i++) {
            sum += weights[i];
            squares += weights[i] * weights[i];
        }
        const double limit =
            plan->tolerance * magnitude + step * (3 * sqrt(squares) + fabs(sum) / 2);
        if (!(fabs((double)found[row] - product) <= limit))
            return FAIL(BSK_NO_KERNEL, "a matmul gives %g, not %g, in row %d of %d",
                        (double)found[row], product, (int)row, (int)rows);
    }
    return BSK_OK;
}
