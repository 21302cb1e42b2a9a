/* The GPU matmul as an operation. */
#include "runtime/gpu/check.h"
#include "runtime/kernels.h"

static gpu_problem problem_of(const problem_space *space)
{
    return (gpu_problem){&space->shape->formats[0]->gpu_layout, space->gpu, space->bucket,
                         space->float_activations};
}

static bsk_status admit(const problem_shape *shape, const jit_target *target)
{
    const format_entry *format = shape->formats[0];
    return format->gpu_problem ? FAIL(BSK_UNSUPPORTED, "format %s on a GPU: %s",
                                      format->format->name, format->gpu_problem)
                               : BSK_OK;
}

static bool fit(const problem_space *space, const knob_set *knobs)
{
    const gpu_problem problem = problem_of(space);
    return gpu_knobs_fit(&problem, knobs);
}

static knob_set default_knobs(const problem_space *space)
{
    const gpu_problem problem = problem_of(space);
    return gpu_default_knobs(&problem);
}

static knob_set expected_knobs(const problem_space *space)
{
    const gpu_problem problem = problem_of(space);
    return gpu_expected_knobs(&problem);
}

static knob_set simplest_knobs(const problem_space *space)
{
    const gpu_problem problem = problem_of(space);
    return gpu_simplest_knobs(&problem);
}

static int seeds(const problem_space *space, knob_set starts[MAX_SEEDS])
{
    const gpu_problem problem = problem_of(space);
    return gpu_seed_knobs(&problem, starts);
}

static problem_cost cost(const problem_space *space, const knob_set *knobs, int64_t tokens)
{
    return matmul_cost(space->shape, tokens, knobs->value[GPU_KNOB_ACTIVATIONS] == GPU_INT8);
}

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

static bsk_status bind_kernel(bsk_context *context, const problem_space *space,
                              const knob_set *knobs, const kernel_entry *kernel, void *bound)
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

static bsk_status check_pack_here(bsk_context *context, const kernel_request *request,
                                  kernel_entry *kernel)
{
    gpu_checker checker = {.device = context->gpu};
    const bsk_status status = gpu_check_packer(&checker, request->formats[0], kernel->program);
    gpu_checker_free(&checker);
    return status;
}

/* A kernel that faults here takes the app's GPU context along, so only fallbacks get this far. */
static bsk_status check_here(bsk_context *context, const kernel_request *request,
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

static const operation packer = {.name = "gpu-pack", .on_gpu = true, .check_here = check_pack_here};

const operation gpu_matmul_operation = {
    .name = "gpu-matmul",
    .on_gpu = true,
    .check_here = check_here,
    .kind = BSK_MATMUL,
    .revision = GPU_MATMUL_REVISION,
    .layout = GPU_LAYOUT_NAME,
    .buckets = gpu_buckets,
    .bucket_count = GPU_BUCKET_COUNT,
    .knobs = &gpu_knob_table,
    .admit = admit,
    .fit = fit,
    .default_knobs = default_knobs,
    .expected_knobs = expected_knobs,
    .simplest_knobs = simplest_knobs,
    .seeds = seeds,
    .code_knobs = gpu_code_knobs,
    .cost = cost,
    .packer = &packer,
    .bind = bind_kernel,
    .bound_size = sizeof(gpu_matmul),
};
