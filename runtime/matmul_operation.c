/* The CPU matmul as an operation. Its shapes are bound to a matmul_kernel. */
#include "runtime/kernels.h"

static matmul_problem problem_of(const problem_space *space)
{
    return (matmul_problem){&space->shape->formats[0]->layout, space->target, space->bucket,
                            space->float_activations};
}

static bool suits(const problem_space *space, int knob, int value)
{
    const matmul_problem problem = problem_of(space);
    return matmul_knob_suits(&problem, knob, value);
}

static bool fit(const problem_space *space, const knob_set *knobs)
{
    const matmul_problem problem = problem_of(space);
    return matmul_knobs_valid(&problem, knobs);
}

static knob_set default_knobs(const problem_space *space)
{
    const matmul_problem problem = problem_of(space);
    return matmul_default_knobs(&problem);
}

static knob_set simplest_knobs(const problem_space *space)
{
    const matmul_problem problem = problem_of(space);
    return matmul_simplest_knobs(&problem);
}

static int seeds(const problem_space *space, knob_set starts[MAX_SEEDS])
{
    const matmul_problem problem = problem_of(space);
    matmul_seed_knobs(&problem, starts);
    return SEED_COUNT;
}

problem_cost matmul_cost(const problem_shape *shape, int64_t tokens, bool integer)
{
    const double rows = (double)shape->sizes.rows;
    return (problem_cost){
        .bytes = rows * (double)format_row_bytes(shape->formats[0]->format, shape->sizes.cols),
        .products = rows * (double)shape->sizes.cols * (double)tokens,
        .integer = integer};
}

static problem_cost cost(const problem_space *space, const knob_set *knobs, int64_t tokens)
{
    return matmul_cost(space->shape, tokens, knobs->value[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8);
}

static bsk_status bind_kernel(bsk_context *context, const problem_space *space,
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

const operation matmul_operation = {
    .name = "matmul",
    .kind = BSK_MATMUL,
    .revision = MATMUL_REVISION,
    .layout = LAYOUT_NAME,
    .buckets = token_buckets,
    .bucket_count = BUCKET_COUNT,
    .knobs = &matmul_knob_table,
    .suits = suits,
    .fit = fit,
    .default_knobs = default_knobs,
    .simplest_knobs = simplest_knobs,
    .seeds = seeds,
    .code_knobs = matmul_code_knobs,
    .cost = cost,
    .packer = &(const operation){.name = "pack"},
    .bind = bind_kernel,
    .bound_size = sizeof(matmul_kernel),
};
