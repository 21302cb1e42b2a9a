/* The worker's entries for the GPU matmul, its packer and the GPU's probe. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/check.h"
#include "runtime/worker/operation.h"
#include "templates/gpu/pack.h"

enum { MOST_CALLS = 256, FEWEST_ROWS = 256, COPIES = 5 };
static const int64_t fewest_streamed = 64 << 20; /* bytes */
static const double shortest_sample = 1e-3;
/* A sample may take a second for this many of the request's `effort`. */
static const double effort_a_second = 5e9;

static struct {
    gpu_checker checker;
    gpu_buffer weights; /* several times the last cache level, and read in rotation */
    const format_entry *filled_for;
    int64_t filled_cols;
    size_t next;
    gpu_buffer input, output, scratch;
    worker_request sized_for; /* the request and the format that set the last two */
    const format_entry *sized_in;
    int64_t timed_rows;
    double call_seconds;
} kept;

/* Repeats the first `filled` bytes up to the buffer's end. */
static bsk_status repeat_start(gpu_device *device, const gpu_buffer *buffer, size_t filled)
{
    bsk_status status = BSK_OK;
    for (; filled < buffer->size && !status; filled *= 2)
        status =
            device->backend->copy(device, buffer->bytes + filled, buffer->bytes,
                                  filled < buffer->size - filled ? filled : buffer->size - filled);
    return status;
}

static size_t streamed_bytes(const gpu_device *device)
{
    return (size_t)max_i64(min_i64(4 * device->cache_bytes, device->memory_bytes / 8),
                           fewest_streamed);
}

/* Any run of whole panels is a matrix, so one random panel is repeated for all counts of rows. */
static bsk_status fill_weights(const worker_task *task, size_t matrix_bytes)
{
    const format_entry *entry = task->formats[0];
    const gpu_layout *layout = &entry->gpu_layout;
    const int64_t cols = task->request->sizes.cols,
                  blocks = PANEL_ROWS * cols / entry->format->elements;
    if (kept.filled_for == entry && kept.filled_cols == cols && matrix_bytes <= kept.weights.size)
        return BSK_OK;
    const size_t streamed = streamed_bytes(task->gpu);
    uint8_t *file = malloc((size_t)(blocks * entry->format->bytes));
    bsk_status status = file ? gpu_reserve(task->gpu, &kept.weights,
                                           streamed > matrix_bytes ? streamed : matrix_bytes)
                             : OUT_OF_MEMORY();
    if (!status) {
        random_blocks(&(random_source){.state = 1}, entry->format, blocks, file);
        status = gpu_pack(
            &(gpu_matrix){task->gpu, task->packer, layout, PANEL_ROWS, cols, kept.weights.bytes},
            file);
    }
    if (!status)
        status = repeat_start(task->gpu, &kept.weights,
                              (size_t)gpu_packed_bytes(layout, PANEL_ROWS, cols));
    kept.filled_for = status ? NULL : entry;
    kept.filled_cols = cols;
    kept.next = 0;
    free(file);
    return status;
}

static bsk_status fill_input(gpu_device *device, size_t size)
{
    static float pattern[4099];
    if (size <= kept.input.size)
        return BSK_OK;
    random_source random = {2};
    for (size_t i = 0; i < sizeof pattern / sizeof *pattern; i++)
        pattern[i] = (float)random_normal(&random);
    bsk_status status = gpu_reserve(device, &kept.input, size + sizeof pattern);
    if (!status)
        status = gpu_transfer(device, kept.input.bytes, pattern, sizeof pattern);
    return status ? status : repeat_start(device, &kept.input, sizeof pattern);
}

typedef struct {
    gpu_matmul kernel;
    gpu_matmul_call call;
    size_t matrix_bytes;
    int calls;
} sample;

static bsk_status queue_calls(void *user)
{
    sample *s = user;
    bsk_status status = BSK_OK;
    for (int i = 0; i < s->calls && !status; i++) {
        if (kept.next + s->matrix_bytes > kept.weights.size)
            kept.next = 0;
        s->call.weights = kept.weights.bytes + kept.next;
        kept.next += s->matrix_bytes;
        status = gpu_multiply(&s->kernel, &s->call);
    }
    return status;
}

/* The seconds of one among `calls` multiplies back to back, each by other weights. */
static bsk_status time_rows(const worker_task *task, int64_t rows, int calls, double *seconds)
{
    gpu_device *device = task->gpu;
    const gpu_layout *layout = &task->formats[0]->gpu_layout;
    const int64_t cols = task->request->sizes.cols, tokens = task->request->tokens;
    sample s = {
        .kernel = {gpu_make_plan(layout, device->target, &task->request->knobs), task->program},
        .call.sizes = {rows, cols, tokens, cols, rows, device->processors},
        .matrix_bytes = (size_t)gpu_packed_bytes(layout, rows, cols),
        .calls = calls};
    size_t scratch_bytes;
    bsk_status status;
    if ((status = gpu_matmul_ready(&s.kernel, s.call.sizes, &scratch_bytes)) ||
        (status = gpu_reserve(device, &kept.scratch, scratch_bytes)) ||
        (status = gpu_reserve(device, &kept.output, (size_t)(tokens * rows) * sizeof(float))) ||
        (status = fill_input(device, (size_t)(tokens * cols) * sizeof(float))) ||
        (status = fill_weights(task, s.matrix_bytes)) || (status = device->backend->wait(device)))
        return status;
    s.kernel.scratch = kept.scratch.bytes;
    s.call.input = (void *)kept.input.bytes;
    s.call.output = (void *)kept.output.bytes;
    if ((status = device->backend->time(device, queue_calls, &s, seconds)))
        return status;
    *seconds /= calls;
    return *seconds > 0 ? BSK_OK
                        : FAIL(BSK_DEVICE_FAILED, "the clock of %s stands still", device->name);
}

/* All rows, unless the device is so slow that they would outlast the sample: then as many as fit,
 * and the time is scaled up. Every kernel for one case is timed on the same rows. */
static bsk_status choose_rows(const worker_task *task)
{
    const worker_request *request = task->request, *last = &kept.sized_for;
    if (memcmp(&request->sizes, &last->sizes, sizeof last->sizes) == 0 &&
        request->tokens == last->tokens && request->effort == last->effort &&
        kept.sized_in == task->formats[0])
        return BSK_OK;
    bsk_status status;
    int64_t rows = min_i64(FEWEST_ROWS, request->sizes.rows);
    while (!(status = time_rows(task, rows, 1, &kept.call_seconds)) && rows < request->sizes.rows &&
           4 * kept.call_seconds < request->effort / effort_a_second)
        rows = min_i64(4 * rows, request->sizes.rows);
    kept.timed_rows = rows;
    kept.sized_for = *request;
    kept.sized_in = status ? NULL : task->formats[0];
    return status;
}

static bsk_status time_multiply(const worker_task *task, worker_reply *reply)
{
    bsk_status status = BSK_OK;
    if (task->first_use) /* a driver may finish compiling or loading a kernel at its first launch */
        status = time_rows(task, 1, 1, &reply->seconds);
    if (status || (status = choose_rows(task)))
        return status;
    const int calls = (int)fmin(ceil(shortest_sample / kept.call_seconds), MOST_CALLS);
    status = time_rows(task, kept.timed_rows, calls, &reply->seconds);
    reply->seconds *= (double)task->request->sizes.rows / (double)kept.timed_rows;
    return status;
}

static void build_multiply(ir_builder *b, const worker_task *task)
{
    const gpu_plan plan =
        gpu_make_plan(&task->formats[0]->gpu_layout, task->gpu_target, &task->request->knobs);
    gpu_matmul_build(b, &plan);
}

/* A fallback that spills is still better than no kernel. */
static bsk_status check_multiply(const worker_task *task, worker_reply *reply)
{
    const format_entry *format = task->formats[0];
    const knob_set *knobs = &task->request->knobs;
    if (reply->report.spill_bytes > 0 &&
        !gpu_is_fallback(&format->gpu_layout, task->gpu_target, knobs))
        return FAIL(BSK_NO_KERNEL, "the kernel spills %d bytes a thread",
                    reply->report.spill_bytes);
    kept.checker.device = task->gpu;
    return gpu_check_matmul(&kept.checker, format, task->packer, task->program, knobs,
                            &reply->error, &reply->error_limit);
}

static void build_pack(ir_builder *b, const worker_task *task)
{
    gpu_pack_build(b, &task->formats[0]->gpu_layout);
}

static bsk_status check_pack(const worker_task *task, worker_reply *reply)
{
    kept.checker.device = task->gpu;
    return gpu_check_packer(&kept.checker, task->formats[0], task->program);
}

static void build_probe(ir_builder *b, const worker_task *task)
{
    gpu_function(b, "nothing", task->gpu_target->wave);
    ir_end(b);
}

static bsk_status queue_copy(void *user)
{
    gpu_device *device = user;
    const size_t half = kept.weights.size / 2;
    return device->backend->copy(device, kept.weights.bytes + half, kept.weights.bytes, half);
}

/* The bandwidth is that of the driver's own copy: the bytes that it reads and those that it writes.
 */
static bsk_status time_probe(const worker_task *task, worker_reply *reply)
{
    gpu_device *device = task->gpu;
    kept.filled_for = NULL;
    bsk_status status = gpu_reserve(device, &kept.weights, 2 * streamed_bytes(device));
    if (!status)
        status = device->backend->fill(device, kept.weights.bytes, 1, kept.weights.size);
    for (int i = 0; i < COPIES && !status; i++) {
        double seconds;
        if (!(status = device->backend->time(device, queue_copy, device, &seconds)) && seconds > 0)
            reply->ceilings.read_bytes =
                fmax(reply->ceilings.read_bytes, (double)kept.weights.size / seconds);
    }
    return status;
}

const worker_operation worker_gpu_matmul = {"gpu-matmul", build_multiply, check_multiply,
                                            time_multiply};
const worker_operation worker_gpu_pack = {"gpu-pack", build_pack, check_pack};
const worker_operation worker_gpu_probe = {"gpu-probe", build_probe, .time = time_probe};
