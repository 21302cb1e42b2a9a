/* The worker's entry for GPU attention. */
#include "runtime/graph_gpu/worker_attention.h"

#include <math.h>

#include "runtime/attention/operation.h"
#include "runtime/graph_gpu/mirror.h"
#include "runtime/worker/operation.h"

enum {
    LEAST_TILE = 32,
    CALLS = 8,
    SMALL_NUMBER = 0x2c
}; /* that byte, repeated, is one in every float format */
static const int64_t fewest_streamed = 64 << 20;

static struct {
    attention_check check;
    gpu_buffer caches, tokens;
    int64_t turn;
} kept;

bsk_status run_trial_on_gpu(gpu_device *device, const gpu_attention *kernel,
                            const attention_trial *trial)
{
    mirror m = {device};
    const void *copies[TRIAL_BUFFERS] = {0};
    for (int i = 0; i < TRIAL_BUFFERS; i++)
        if (trial->sizes[i])
            copies[i] = mirror_add(&m, trial->buffers[i].bytes, trial->sizes[i]);
    attention_call call = trial->call;
    call.q.base = copies[TRIAL_Q];
    call.k.base = copies[TRIAL_K];
    call.v.base = copies[TRIAL_V];
    call.output.base = copies[TRIAL_OUTPUT];
    call.mask.base = copies[TRIAL_MASK];
    call.sinks = call.sinks ? copies[TRIAL_SINKS] : NULL;
    if (!m.status)
        m.status = sequence_add_attention(m.sequence, kernel, &call);
    return mirror_finish(&m);
}

double gpu_attention_tolerance(const gpu_attention_plan *plan)
{
    return plan->knobs.value[GPU_ATTENTION_MATRIX] ? ROUNDED_TOLERANCE : FLOAT_TOLERANCE;
}

static gpu_attention kernel_of(const worker_task *task)
{
    const attention_spec *spec = task->spec;
    return (gpu_attention){{task->formats[0]->format, task->formats[1]->format, spec->key_size,
                            spec->value_size, task->request->knobs, task->gpu_target},
                           task->program,
                           task->gpu ? task->gpu->processors : 0};
}

static void build(ir_builder *b, const worker_task *task)
{
    const gpu_attention kernel = kernel_of(task);
    gpu_attention_build(b, &kernel.plan);
}

/* Whole, and then split as far as it goes. The first run's output must be right too. */
static bsk_status run_trial(void *user, const attention_trial *trial)
{
    const worker_task *task = user;
    gpu_attention kernel = kernel_of(task);
    kernel.processors = 0;
    bsk_status status = run_trial_on_gpu(task->gpu, &kernel, trial);
    if (status || trial->call.context <= LEAST_TILE ||
        (status = trial_compare(trial, gpu_attention_tolerance(&kernel.plan))))
        return status;
    trial_poison_output(trial);
    kernel.processors = 1 << 12;
    return run_trial_on_gpu(task->gpu, &kernel, trial);
}

static bsk_status check(const worker_task *task, worker_reply *reply)
{
    const gpu_attention_plan plan = kernel_of(task).plan;
    const attention_rows rows = {plan.keys, plan.values, plan.key_size, plan.value_size};
    worker_task own = *task;
    return check_attention(&kept.check, &rows, plan.knobs.value[GPU_ATTENTION_MATRIX], run_trial,
                           &own, &reply->error, &reply->error_limit);
}

static bsk_status ready_buffer(gpu_device *device, gpu_buffer *buffer, int64_t size)
{
    if ((size_t)size <= buffer->size)
        return BSK_OK;
    const bsk_status status = gpu_reserve(device, buffer, (size_t)size);
    return status ? status
                  : device->backend->fill(device, buffer->bytes, SMALL_NUMBER, buffer->size);
}

/* The seconds of one among `calls`, each over another copy of the cache. */
static bsk_status time_call(const worker_task *task, attention_call call, int calls,
                            double *seconds)
{
    gpu_device *device = task->gpu;
    const gpu_attention kernel = kernel_of(task);
    const int64_t keys = call.context * call.k.row, copy = keys + call.context * call.v.row;
    const int64_t queries = call.tokens * call.q.row;
    const int64_t streamed = min_i64(4 * device->cache_bytes, device->memory_bytes / 8);
    gpu_sequence *sequence = NULL;
    bsk_status status;
    if (!(status = ready_buffer(device, &kept.caches, max_i64(streamed, fewest_streamed) + copy)) &&
        !(status = ready_buffer(device, &kept.tokens, queries + call.tokens * call.output.row)))
        status = sequence_create(device, &sequence);
    for (int i = 0; i < calls && !status; i++) {
        const uint8_t *cache =
            kept.caches.bytes + kept.turn++ % ((int64_t)kept.caches.size / copy) * copy;
        call.k.base = cache;
        call.v.base = cache + keys;
        call.q.base = kept.tokens.bytes;
        call.output.base = kept.tokens.bytes + queries;
        status = sequence_add_attention(sequence, &kernel, &call);
    }
    if (!status && !(status = sequence_finish(sequence)))
        status = device->backend->time(device, sequence_queue, sequence, seconds);
    *seconds /= calls;
    sequence_destroy(sequence);
    return status;
}

/* A device with few processors, such as a CPU behind OpenCL, gets a part of the problem. */
static bsk_status time_sample(const worker_task *task, worker_reply *reply)
{
    enum { FEW_PROCESSORS = 8 };
    const gpu_attention_plan plan = kernel_of(task).plan;
    const bool small = task->gpu->processors < FEW_PROCESSORS;
    const worker_request *request = task->request;
    double share;
    const attention_call call = timed_call(plan.keys, plan.values, &request->sizes, request->tokens,
                                           small ? request->effort : HUGE_VAL, &share);
    /* A driver may finish compiling or loading a kernel at its first launch. */
    bsk_status status = task->first_use ? time_call(task, call, 1, &reply->seconds) : BSK_OK;
    if (!status)
        status = time_call(task, call, small ? 1 : CALLS, &reply->seconds);
    reply->seconds /= share;
    return status;
}

const worker_operation worker_gpu_attention = {"gpu-attention", build, check, time_sample};
