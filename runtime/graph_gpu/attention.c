#include "runtime/graph_gpu/attention.h"

#include <string.h>

#include "runtime/attention/operation.h"
#include "runtime/kernels.h"

static attention_table table_of(const attention_call *call)
{
    const attention_tensor *tensors[] = {[TENSOR_Q] = &call->q,
                                         [TENSOR_K] = &call->k,
                                         [TENSOR_V] = &call->v,
                                         [TENSOR_MASK] = &call->mask,
                                         [TENSOR_SINKS] = &(attention_tensor){call->sinks},
                                         [TENSOR_OUTPUT] = &call->output};
    const bool windowed = call->causal && call->window && call->window < call->context;
    attention_table table = {.tokens = (int32_t)call->tokens,
                             .context = (int32_t)call->context,
                             .kv_heads = (int32_t)call->kv_heads,
                             .group = (int32_t)call->group,
                             .sequences = (int32_t)call->sequences,
                             .causal = call->causal,
                             .window = windowed ? (int32_t)call->window : INT32_MAX,
                             .masked = call->mask.base != NULL,
                             .sinks = call->sinks != NULL,
                             .capped = call->soft_cap != 0,
                             .scale = call->scale,
                             .soft_cap = call->soft_cap};
    for (int i = 0; i < TENSOR_PARTS; i++) {
        const attention_tensor *t = tensors[i];
        table.data[i] = t->base;
        memcpy(table.strides[i], (int64_t[]){t->row, t->head, t->sequence}, sizeof *table.strides);
    }
    return table;
}

bsk_status sequence_add_attention(gpu_sequence *sequence, const gpu_attention *kernel,
                                  const attention_call *call)
{
    attention_table table = table_of(call);
    const int64_t bytes = gpu_attention_split(&kernel->plan, kernel->processors, &table);
    bsk_status status = BSK_OK;
    if (bytes) {
        void *parts;
        status = sequence_scratch(sequence, SCRATCH_OF_KERNEL, bytes, &parts);
        table.data[TENSOR_PARTS] = parts;
    }
    gpu_launch launches[2];
    const int count = gpu_attention_launches(&kernel->plan, &table, launches);
    return status ? status
                  : sequence_add(sequence, kernel->program, launches, count,
                                 (launch_table){&table, sizeof table, TENSORS});
}

static const token_bucket buckets[] = {{1, 1, 1}, {2, 16, 0.1}, {48, 256, 1}};

static const knob_row knob_rows[GPU_ATTENTION_KNOBS] = {
    [GPU_ATTENTION_QUERIES] = {"queries", {0}, {{4, 8, 16, 32, 64, 128, KNOB_END}}},
    [GPU_ATTENTION_THREADS] = {"threads", {0}, {{64, 128, 256, KNOB_END}}},
    [GPU_ATTENTION_SPLIT] = {"split", {0}, {{1, 2, 4, 8, KNOB_END}}},
    [GPU_ATTENTION_MATRIX] = {"matrix", {"no", "yes"}, {{0, 1, KNOB_END}}},
};

static gpu_attention_plan plan_of(const problem_space *space, const knob_set *knobs)
{
    const problem_shape *shape = space->shape;
    return (gpu_attention_plan){shape->formats[0]->format,
                                shape->formats[1]->format,
                                (int)shape->sizes.cols,
                                (int)shape->sizes.value_cols,
                                *knobs,
                                space->gpu};
}

static bool fit(const problem_space *space, const knob_set *knobs)
{
    const gpu_attention_plan plan = plan_of(space, knobs);
    return gpu_attention_fits(&plan) &&
           !(space->float_activations && knobs->value[GPU_ATTENTION_MATRIX]);
}

static knob_set simplest_knobs(const problem_space *space)
{
    return (knob_set){
        {[GPU_ATTENTION_QUERIES] = 4, [GPU_ATTENTION_THREADS] = 64, [GPU_ATTENTION_SPLIT] = 4}};
}

/* Blocks of 16 queries spill registers on some chips, so only a search picks them. */
static knob_set float_knobs(const problem_space *space)
{
    const int64_t queries = buckets[space->bucket].typical * space->shape->sizes.group;
    knob_set knobs = simplest_knobs(space);
    knobs.value[GPU_ATTENTION_QUERIES] = queries <= 4 ? 4 : 8;
    knobs.value[GPU_ATTENTION_THREADS] = 128;
    if (!fit(space, &knobs))
        knobs.value[GPU_ATTENTION_THREADS] = 64;
    return knobs;
}

/* The matrix unit, even for one token: a tile's loads are then all in flight at once. */
static knob_set default_knobs(const problem_space *space)
{
    const knob_set knobs = {{[GPU_ATTENTION_QUERIES] = 64,
                             [GPU_ATTENTION_THREADS] = 4 * space->gpu->wave,
                             [GPU_ATTENTION_SPLIT] = 2,
                             [GPU_ATTENTION_MATRIX] = 1}};
    return space_holds(space, &knobs) ? knobs : float_knobs(space);
}

static int seeds(const problem_space *space, knob_set starts[MAX_SEEDS])
{
    starts[0] = float_knobs(space);
    return 1;
}

static knob_set code_knobs(const knob_set *knobs)
{
    knob_set code = *knobs;
    code.value[GPU_ATTENTION_SPLIT] = 1;
    return code;
}

static problem_cost cost(const problem_space *space, const knob_set *knobs, int64_t tokens)
{
    return attention_cost(space->shape, tokens);
}

static bsk_status bind_kernel(bsk_context *context, const problem_space *space,
                              const knob_set *knobs, const kernel_entry *kernel, void *bound)
{
    *(gpu_attention *)bound =
        (gpu_attention){plan_of(space, knobs), kernel->program, context->gpu->processors};
    return BSK_OK;
}

const operation gpu_attention_operation = {
    .name = "gpu-attention",
    .on_gpu = true,
    .kind = BSK_ATTENTION,
    .revision = 2,
    .layout = "file",
    .buckets = buckets,
    .bucket_count = sizeof buckets / sizeof *buckets,
    .knobs = &(const knob_table){knob_rows, GPU_ATTENTION_KNOBS},
    .admit = attention_admit,
    .fit = fit,
    .default_knobs = default_knobs,
    .simplest_knobs = simplest_knobs,
    .seeds = seeds,
    .code_knobs = code_knobs,
    .describe = attention_describe,
    .cost = cost,
    .bind = bind_kernel,
    .bound_size = sizeof(gpu_attention),
};
