#include "runtime/gpu/matmul.h"

#include "templates/gpu/pack.h"

static const int64_t most_scratch = 128 << 20, most_staged = 32 << 20; /* bytes */

static bsk_status find_kernels(const gpu_matmul *kernel, const gpu_call_sizes *sizes)
{
    gpu_launch launches[GPU_MAX_LAUNCHES];
    const int count = gpu_matmul_launches(&kernel->plan, sizes, launches);
    bsk_status status = BSK_OK;
    for (int i = 0; i < count && !status; i++)
        status = gpu_program_find(kernel->program, &launches[i]);
    return status;
}

/* The fewest tokens split the depth the most, so they use every kernel that any count does. */
bsk_status gpu_matmul_ready(gpu_matmul *kernel, gpu_call_sizes sizes, size_t *scratch_bytes)
{
    sizes.tokens = min_i64(sizes.tokens, GPU_MAX_TOKENS);
    while (sizes.tokens > kernel->plan.tokens &&
           gpu_scratch_bytes(&kernel->plan, &sizes) > most_scratch)
        sizes.tokens = ceil_div(sizes.tokens, 2);
    kernel->batch = sizes.tokens;
    *scratch_bytes = (size_t)gpu_scratch_bytes(&kernel->plan, &sizes);
    sizes.tokens = 1;
    return find_kernels(kernel, &sizes);
}

bsk_status gpu_multiply(const gpu_matmul *kernel, const gpu_matmul_call *call)
{
    const char *await = gpu_spelling(kernel->plan.target, GPU_AWAIT_INPUTS);
    gpu_call_sizes sizes = call->sizes;
    bsk_status status = BSK_OK;
    for (int64_t first = 0; first < call->sizes.tokens && !status; first += kernel->batch) {
        sizes.tokens = min_i64(kernel->batch, call->sizes.tokens - first);
        const void *const buffers[GPU_BUFFERS] = {
            [GPU_WEIGHTS] = call->weights,
            [GPU_INPUT] = call->input + first * sizes.input_stride,
            [GPU_OUTPUT] = call->output + first * sizes.output_stride,
            [GPU_SCRATCH] = kernel->scratch};
        gpu_launch launches[GPU_MAX_LAUNCHES];
        const int count = gpu_matmul_launches(&kernel->plan, &sizes, launches);
        for (int i = 0; i < count && !status; i++)
            status = gpu_program_run(kernel->program, &launches[i], buffers, await && *await);
    }
    return status;
}

static bsk_status move_rows(const gpu_matrix *m, bool packing, const void *staged, int64_t first,
                            int64_t rows)
{
    const gpu_launch launch = gpu_pack_launch(m->layout, packing, rows, m->cols);
    const void *const buffers[GPU_BUFFERS] = {
        [GPU_PACK_FILE] = staged,
        [GPU_PACK_PANELS] = m->bytes + gpu_packed_bytes(m->layout, first, m->cols)};
    return gpu_program_run(m->packer, &launch, buffers, false);
}

static bsk_status measure_rows(const gpu_matrix *m)
{
    const gpu_launch launch = gpu_measure_launch(m->rows, m->cols);
    const void *const buffers[GPU_BUFFERS] = {[GPU_PACK_PANELS] = m->bytes};
    return gpu_program_run(m->packer, &launch, buffers, false);
}

/* A few panels at a time, so that a matrix needs little more memory than it keeps. */
static bsk_status move_matrix(const gpu_matrix *m, const uint8_t *source, uint8_t *destination)
{
    const gpu_backend *backend = m->device->backend;
    const int64_t row_bytes = format_row_bytes(m->layout->traits.format, m->cols);
    const int64_t turn =
        min_i64(ceil_div(most_staged, PANEL_ROWS * row_bytes) * PANEL_ROWS, GPU_PACK_MAX_ROWS);
    gpu_buffer staged = {0};
    bsk_status status =
        gpu_reserve(m->device, &staged, (size_t)(min_i64(turn, m->rows) * row_bytes));
    for (int64_t first = 0; first < m->rows && !status; first += turn) {
        const int64_t rows = min_i64(turn, m->rows - first);
        const size_t size = (size_t)(rows * row_bytes);
        if (source)
            status = backend->copy(m->device, staged.bytes, source + first * row_bytes, size);
        if (!status)
            status = move_rows(m, source, staged.bytes, first, rows);
        if (!status && destination)
            status = backend->copy(m->device, destination + first * row_bytes, staged.bytes, size);
    }
    if (!status && source && m->layout->tail_bytes)
        status = measure_rows(m);
    if (!status)
        status = backend->wait(m->device);
    gpu_free(m->device, staged.bytes);
    return status;
}

bsk_status gpu_pack(const gpu_matrix *matrix, const void *file)
{
    return move_matrix(matrix, file, NULL);
}

bsk_status gpu_unpack(const gpu_matrix *matrix, void *file)
{
    return move_matrix(matrix, NULL, file);
}

bool gpu_is_fallback(const gpu_layout *layout, const gpu_target *target, const knob_set *knobs)
{
    const knob_set code = gpu_code_knobs(knobs);
    for (int i = 0; i < 4 * GPU_BUCKET_COUNT; i++) {
        const gpu_problem problem = {layout, target, i / 4, i & 1};
        const knob_set fallback =
            i & 2 ? gpu_simplest_knobs(&problem) : gpu_default_knobs(&problem);
        const knob_set its_code = gpu_code_knobs(&fallback);
        if (knobs_equal(&code, &its_code))
            return true;
    }
    return false;
}
