#include "runtime/kernels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bsk_status ask_worker(bsk_context *context, worker_request request, const format_entry *format,
                      kernel_binary *binary, double patience, worker_reply *reply)
{
    snprintf(request.target, sizeof request.target, "%s", context->cpu.target->name);
    request.threads = context->params.threads;
    request.cache_bytes = context->cpu.last_cache_bytes;
    const bsk_status status =
        worker_call(&context->worker, request, format ? format->text : "", binary, patience, reply);
    context->compiled += reply->binary_size > 0;
    return status;
}

static void name_kernel(kernel_entry *kernel, const format_entry *format, const matmul_knobs *knobs)
{
    char what[KNOBS_TEXT] = "pack";
    if (knobs) {
        const matmul_knobs code = matmul_code_knobs(knobs);
        matmul_knobs_print(&code, what);
    }
    snprintf(kernel->key, sizeof kernel->key, "%s %016" PRIx64 " %s", build_id,
             format->format->hash, what);
}

static bsk_status compile_and_check(bsk_context *context, const format_entry *format,
                                    const matmul_knobs *knobs, double patience,
                                    kernel_entry *kernel)
{
    worker_request request = {.job = knobs ? JOB_MATMUL : JOB_PACKER};
    worker_reply reply;
    if (knobs)
        request.knobs = *knobs;
    const bsk_status status =
        ask_worker(context, request, format, &kernel->binary, patience, &reply);
    kernel->error = reply.error;
    return status;
}

bsk_status kernel_obtain(bsk_context *context, const format_entry *format,
                         const matmul_knobs *knobs, double patience, kernel_entry **kernel)
{
    kernel_entry made = {.next = context->kernels};
    name_kernel(&made, format, knobs);
    for (*kernel = context->kernels; *kernel; *kernel = (*kernel)->next)
        if (strcmp((*kernel)->key, made.key) == 0)
            return BSK_OK;
    size_t size;
    made.binary.bytes =
        cache_find_kernel(context->cache, made.key, context->device_key, &size, &made.error);
    made.stored = made.binary.bytes != NULL;
    made.binary.size = made.stored ? size : 0;
    bsk_status status =
        made.stored ? BSK_OK : compile_and_check(context, format, knobs, patience, &made);
    if (!status && !(*kernel = malloc(sizeof made)))
        status = OUT_OF_MEMORY();
    if (status) {
        free(made.binary.bytes);
        return status;
    }
    **kernel = made;
    context->kernels = *kernel;
    return BSK_OK;
}

bsk_status kernel_adopt(bsk_context *context, kernel_entry *kernel)
{
    if (!kernel->stored)
        cache_store_kernel(context->cache, kernel->key, context->device_key, kernel->binary.bytes,
                           kernel->binary.size, kernel->error);
    kernel->stored = true;
    return kernel->module.handle ? BSK_OK : module_load(&kernel->binary, &kernel->module);
}

bsk_status packer_ready(bsk_context *context, const format_entry *format, kernel_entry **packer)
{
    const bsk_status status = kernel_obtain(context, format, NULL, WORKER_PATIENCE, packer);
    return status ? status : kernel_adopt(context, *packer);
}

void free_kernels(bsk_context *context)
{
    for (kernel_entry *kernel = context->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        module_unload(&kernel->module);
        free(kernel->binary.bytes);
        free(kernel);
    }
}
