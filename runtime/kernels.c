#include "runtime/kernels.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

const operation probe_operation = {.name = "probe"};
const operation gpu_probe_operation = {.name = "gpu-probe", .on_gpu = true};

/* Only the device can pack a GPU's weights, so the worker needs the packer to run a matmul. */
bsk_status ask_worker(bsk_context *context, worker_request job, const kernel_request *request,
                      kernel_binary *binary, double patience, worker_reply *reply)
{
    const operation *op = request->operation;
    *reply = (worker_reply){0};
    if (!job.target[0]) {
        if (op->on_gpu != (context->gpu != NULL))
            return FAIL(BSK_UNSUPPORTED, "%s kernels run only on a %s", op->name,
                        op->on_gpu ? "GPU" : "CPU");
        snprintf(job.device, sizeof job.device, "%s", op->on_gpu ? context->gpu->name : "");
        snprintf(job.target, sizeof job.target, "%s",
                 op->on_gpu ? context->gpu->chip : context->cpu.target->name);
    }
    job.threads = context->params.threads;
    job.cache_bytes = context->cpu.last_cache_bytes;
    kernel_entry *packer = NULL;
    bsk_status status =
        op->on_gpu && op->packer && job.job >= JOB_CHECK
            ? kernel_ready(context, &(kernel_request){op->packer, {request->formats[0]}}, &packer)
            : BSK_OK;
    if (!status)
        status = worker_call(&context->worker, job, request, packer ? &packer->binary : NULL,
                             binary, patience, reply);
    context->compiled += reply->binary_size > 0 && job.job != JOB_PRINT;
    return status;
}

static void name_kernel(kernel_entry *kernel, const kernel_request *request)
{
    const operation *op = request->operation;
    struct {
        XXH128_hash_t spec;
        uint64_t formats[MAX_FORMATS];
        knob_set knobs;
    } parts = {.spec = XXH3_128bits(request->spec, request->spec_size),
               .knobs = op->code_knobs ? op->code_knobs(&request->knobs) : request->knobs};
    for (int i = 0; i < MAX_FORMATS && request->formats[i]; i++)
        parts.formats[i] =
            request->formats[i]->format->hash + request->formats[i]->gpu_layout.order;
    const XXH128_hash_t hash = XXH3_128bits(&parts, sizeof parts);
    snprintf(kernel->key, sizeof kernel->key, "%s %.31s %016" PRIx64 "%016" PRIx64, build_id,
             op->name, hash.high64, hash.low64);
}

/* An entry starts with its key. */
static int compare_keys(const void *x, const void *y)
{
    return strcmp(x, y);
}

static bsk_status load_kernel(bsk_context *context, kernel_entry *kernel)
{
    if (kernel->module.handle || kernel->program)
        return BSK_OK;
    return context->gpu ? gpu_program_load(context->gpu, &kernel->binary, &kernel->program)
                        : module_load(&kernel->binary, &kernel->module);
}

static bsk_status check_here(bsk_context *context, const kernel_request *request,
                             kernel_entry *kernel)
{
    context_log(context, BSK_LOG_INFO, "a %s kernel is checked in this process: %s",
                request->operation->name, bsk_last_error());
    const bsk_status status = load_kernel(context, kernel);
    return status ? status : request->operation->check_here(context, request, kernel);
}

static bsk_status find_binary(bsk_context *context, const kernel_request *request, double patience,
                              kernel_entry *kernel)
{
    size_t size;
    kernel->binary.bytes =
        cache_find_kernel(context->cache, kernel->key, context->driver_key, &size, &kernel->error);
    kernel->stored = kernel->binary.bytes != NULL;
    if (kernel->stored) {
        kernel->binary.size = size;
        return BSK_OK;
    }
    worker_reply reply;
    const bsk_status status = ask_worker(context, (worker_request){.job = JOB_CHECK}, request,
                                         &kernel->binary, patience, &reply);
    kernel->error = reply.error;
    if (reply.no_device && kernel->binary.size && request->operation->check_here)
        return check_here(context, request, kernel);
    return status;
}

static void free_kernel(void *entry)
{
    kernel_entry *kernel = entry;
    module_unload(&kernel->module);
    gpu_program_unload(kernel->program);
    free(kernel->binary.bytes);
    free(kernel);
}

bsk_status kernel_obtain(bsk_context *context, const kernel_request *request, double patience,
                         kernel_entry **kernel)
{
    if (request->spec_size > MAX_SPEC)
        return FAIL(BSK_UNSUPPORTED, "a %s kernel is too large to describe",
                    request->operation->name);
    kernel_entry named = {0};
    name_kernel(&named, request);
    kernel_entry *const *known = tfind(&named, &context->kernels, compare_keys);
    if (known) {
        *kernel = *known;
        return BSK_OK;
    }
    if (!(*kernel = malloc(sizeof named)))
        return OUT_OF_MEMORY();
    **kernel = named;
    bsk_status status = find_binary(context, request, patience, *kernel);
    if (!status && !tsearch(*kernel, &context->kernels, compare_keys))
        status = OUT_OF_MEMORY();
    if (status) {
        free_kernel(*kernel);
        *kernel = NULL;
    }
    return status;
}

bsk_status kernel_adopt(bsk_context *context, kernel_entry *kernel)
{
    if (!kernel->stored)
        cache_store_kernel(context->cache, kernel->key, context->driver_key, kernel->binary.bytes,
                           kernel->binary.size, kernel->error);
    kernel->stored = true;
    return load_kernel(context, kernel);
}

bsk_status kernel_ready(bsk_context *context, const kernel_request *request, kernel_entry **kernel)
{
    const bsk_status status = kernel_obtain(context, request, WORKER_PATIENCE, kernel);
    return status ? status : kernel_adopt(context, *kernel);
}

bsk_status packer_ready(bsk_context *context, const problem_shape *shape, kernel_entry **packer)
{
    return kernel_ready(context, &(kernel_request){shape->operation->packer, {shape->formats[0]}},
                        packer);
}

void free_kernels(bsk_context *context)
{
    tdestroy(context->kernels, free_kernel);
}
