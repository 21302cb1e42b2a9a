/* The matmul as an operation, for each kind of device. The shapes of a CPU are bound to a
 * matmul_kernel, and those of a GPU to a gpu_matmul. */
#include "runtime/gpu/bind.h"

/* A space as each template's problem. */
#define ON_CPU(space)                                                                              \
    &(matmul_problem)                                                                              \
    {                                                                                              \
        &(space)->shape->formats[0]->layout, (space)->target, (space)->bucket,                     \
            (space)->float_activations                                                             \
    }
#define ON_GPU(space)                                                                              \
    &(gpu_problem)                                                                                 \
    {                                                                                              \
        &(space)->shape->formats[0]->gpu_layout, (space)->gpu, (space)->bucket,                    \
            (space)->float_activations                                                             \
    }

static bsk_status admit_to_gpu(const problem_shape *shape, const jit_target *target)
{
    const format_entry *format = shape->formats[0];
    return format->gpu_problem ? FAIL(BSK_UNSUPPORTED, "format %s on a GPU: %s",
                                      format->format->name, format->gpu_problem)
                               : BSK_OK;
}

static const char *gpu_variant(const problem_shape *shape)
{
    return shape->formats[0]->gpu_layout.order == ORDER_CHUNKS ? " chunks" : "";
}

static bool suits(const problem_space *space, int knob, int value)
{
    return space->gpu
               ? knob != GPU_KNOB_LAYOUT || value == (int)space->shape->formats[0]->gpu_layout.order
               : matmul_knob_suits(ON_CPU(space), knob, value);
}

static bool fit(const problem_space *space, const knob_set *knobs)
{
    return space->gpu ? gpu_knobs_fit(ON_GPU(space), knobs)
                      : matmul_knobs_valid(ON_CPU(space), knobs);
}

static knob_set adapt_on_cpu(const problem_space *space, knob_set knobs)
{
    return matmul_fit_rows(ON_CPU(space), knobs, space->shape->sizes.rows);
}

static knob_set default_knobs(const problem_space *space)
{
    return space->gpu ? gpu_default_knobs(ON_GPU(space))
                      : adapt_on_cpu(space, matmul_default_knobs(ON_CPU(space)));
}

static knob_set expected_knobs(const problem_space *space)
{
    return space->gpu ? gpu_expected_knobs(ON_GPU(space)) : default_knobs(space);
}

static knob_set simplest_knobs(const problem_space *space)
{
    return space->gpu ? gpu_simplest_knobs(ON_GPU(space)) : matmul_simplest_knobs(ON_CPU(space));
}

static int seeds(const problem_space *space, knob_set starts[MAX_SEEDS])
{
    if (space->gpu)
        return gpu_seed_knobs(ON_GPU(space), starts);
    matmul_seed_knobs(ON_CPU(space), starts);
    return SEED_COUNT;
}

static problem_cost cost(const problem_space *space, const knob_set *knobs, int64_t tokens)
{
    const problem_shape *shape = space->shape;
    const double rows = (double)shape->sizes.rows;
    return (problem_cost){
        .bytes = rows * (double)format_row_bytes(shape->formats[0]->format, shape->sizes.cols),
        .products = rows * (double)shape->sizes.cols * (double)tokens,
        .integer = space->gpu ? knobs->value[GPU_KNOB_ACTIVATIONS] == GPU_INT8
                              : knobs->value[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8};
}

static bsk_status bind_on_cpu(bsk_context *context, const problem_space *space,
                              const knob_set *knobs, const kernel_entry *kernel, void *bound)
{
    const matmul_kernel made =
        matmul_bind(&kernel->module, &space->shape->formats[0]->layout, space->target, knobs);
    const bsk_status status = workspace_reserve(&context->space, &made.plan,
                                                space->shape->sizes.cols, context->params.threads);
    if (!status)
        *(matmul_kernel *)bound = made;
    return status;
}

#define ON_EITHER_DEVICE                                                                           \
    .kind = BSK_MATMUL, .suits = suits, .fit = fit, .default_knobs = default_knobs,                \
    .expected_knobs = expected_knobs, .simplest_knobs = simplest_knobs, .seeds = seeds,            \
    .cost = cost

const operation matmul_operation = {
    ON_EITHER_DEVICE,
    .name = "matmul",
    .revision = MATMUL_REVISION,
    .layout = LAYOUT_NAME,
    .buckets = token_buckets,
    .bucket_count = BUCKET_COUNT,
    .knobs = &matmul_knob_table,
    .adapt = adapt_on_cpu,
    .code_knobs = matmul_code_knobs,
    .packer = &(const operation){.name = "pack"},
    .bind = bind_on_cpu,
    .bound_size = sizeof(matmul_kernel),
};

const operation gpu_matmul_operation = {
    ON_EITHER_DEVICE,
    .name = "gpu-matmul",
    .on_gpu = true,
    .check_here = gpu_check_matmul_here,
    .revision = GPU_MATMUL_REVISION,
    .layout = GPU_LAYOUT_NAME,
    .variant = gpu_variant,
    .buckets = gpu_buckets,
    .bucket_count = GPU_BUCKET_COUNT,
    .knobs = &gpu_knob_table,
    .admit = admit_to_gpu,
    .code_knobs = gpu_code_knobs,
    .packer =
        &(const operation){.name = "gpu-pack", .on_gpu = true, .check_here = gpu_check_packer_here},
    .bind = gpu_matmul_bind,
    .bound_size = sizeof(gpu_matmul),
};
