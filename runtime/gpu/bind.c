#include "runtime/gpu/bind.h"

#include "runtime/gpu/check.h"

/* Scratch memory comes in powers of two and stays, because an app may have captured its address in
 * a graph. The sum of all sizes is under twice the largest. */
static bsk_status find_scratch(bsk_context *context, size_t size, void **scratch)
{
    int least = 20;
    while ((size_t)1 << least < size)
        least++;
    for (int power = least; power < GPU_SCRATCH_SIZES; power++)
        if ((*scratch = context->gpu_scratch[power]))
            return BSK_OK;
    const bsk_status status =
        context->gpu->backend->allocate(context->gpu, (size_t)1 << least, scratch);
    if (!status)
        context->gpu_scratch[least] = *scratch;
    return status;
}

bsk_status gpu_matmul_bind(bsk_context *context, const problem_space *space, const knob_set *knobs,
                           const kernel_entry *kernel, void *bound)
{
    const problem_sizes *sizes = &space->shape->sizes;
    const int next = space->bucket + 1;
    const int64_t tokens = next < GPU_BUCKET_COUNT ? gpu_buckets[next].first - 1 : GPU_MAX_TOKENS;
    gpu_matmul made = {gpu_make_plan(&space->shape->formats[0]->gpu_layout, space->gpu, knobs),
                       kernel->program};
    size_t size;
    bsk_status status =
        gpu_matmul_ready(&made,
                         (gpu_call_sizes){sizes->rows, sizes->cols, tokens, sizes->cols,
                                          sizes->rows, context->gpu->processors},
                         &size);
    if (!status && !(status = find_scratch(context, size, &made.scratch)))
        *(gpu_matmul *)bound = made;
    return status;
}

bsk_status gpu_check_packer_here(bsk_context *context, const kernel_request *request,
                                 kernel_entry *kernel)
{
    gpu_checker checker = {.device = context->gpu};
    const bsk_status status = gpu_check_packer(&checker, request->formats[0], kernel->program);
    gpu_checker_free(&checker);
    return status;
}

/* A kernel that faults here takes the app's GPU context along, so only fallbacks get this far. */
bsk_status gpu_check_matmul_here(bsk_context *context, const kernel_request *request,
                                 kernel_entry *kernel)
{
    const format_entry *format = request->formats[0];
    if (!gpu_is_fallback(&format->gpu_layout, context->gpu->target, &request->knobs))
        return FAIL(BSK_NO_KERNEL, "only a default kernel is checked in the app's process");
    kernel_entry *packer;
    bsk_status status =
        kernel_ready(context, &(kernel_request){request->operation->packer, {format}}, &packer);
    gpu_checker checker = {.device = context->gpu};
    double limit;
    if (!status)
        status = gpu_check_matmul(&checker, format, packer->program, kernel->program,
                                  &request->knobs, &kernel->error, &limit);
    gpu_checker_free(&checker);
    return status;
}
