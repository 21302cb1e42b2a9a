/* A lone multiply: a matmul pass with nothing fused, for each batch of tokens. */
#include "runtime/graph/matmul_pass.h"

enum {
    BATCH_TOKENS = 528,       /* prepared at once */
    BATCH_BYTES = 48 << 20,   /* or fewer, for very long rows */
    SHARED_PRODUCTS = 100000, /* a smaller multiply is done before another thread could join */
};

matmul_kernel matmul_bind(const code_module *module, const packed_layout *layout,
                          const jit_target *target, const matmul_knobs *knobs)
{
    return (matmul_kernel){matmul_make_plan(layout, target, knobs),
                           module_function(module, "prepare"), module_function(module, "multiply")};
}

static int64_t batch_tokens(const matmul_plan *plan, int64_t cols)
{
    return min_i64(BATCH_TOKENS, ceil_div(BATCH_BYTES, prepared_token_bytes(plan, cols)));
}

bsk_status workspace_reserve(matmul_workspace *space, const matmul_plan *plan, int64_t cols,
                             int threads)
{
    const int64_t tokens = batch_tokens(plan, cols);
    const bsk_status status =
        buffer_reserve(&space->scratch,
                       (size_t)(scratch_stride(lone_matmul_scratch(plan, cols, tokens)) * threads));
    return status ? status
                  : buffer_reserve(&space->activations,
                                   (size_t)(tokens * prepared_token_bytes(plan, cols)));
}

void workspace_release(matmul_workspace *space)
{
    buffer_release(&space->activations);
    buffer_release(&space->scratch);
}

static void multiply_alone(const matmul_workspace *space, const matmul_kernel *kernel,
                           const matmul_call *call)
{
    const packed_matrix *m = call->weights;
    const prepared_tokens tokens = {space->activations.bytes, call->tokens, call->tokens};
    prepare_tokens(kernel, (strided_rows){(const uint8_t *)call->input, 4 * call->input_stride},
                   m->cols, &tokens);
    multiply_rows(kernel, m, 0, m->rows, &tokens,
                  (strided_rows){(const uint8_t *)call->output, 4 * call->output_stride},
                  space->scratch.bytes);
}

static void multiply_in_passes(thread_pool *pool, const matmul_workspace *space,
                               const matmul_kernel *kernel, const matmul_call *call)
{
    const packed_matrix *m = call->weights;
    const int64_t most = batch_tokens(&kernel->plan, m->cols),
                  batch = ceil_div(call->tokens, ceil_div(call->tokens, most)),
                  stride = scratch_stride(lone_matmul_scratch(&kernel->plan, m->cols, most));
    for (int64_t first = 0; first < call->tokens; first += batch) {
        matmul_pass pass = {
            .matmul_count = 1,
            .branch_count = 1,
            .weights = {m},
            .branches = {{.matmul_count = 1,
                          .rows = m->rows,
                          .output = (uint8_t *)(call->output + first * call->output_stride),
                          .output_stride = 4 * call->output_stride}},
            .choices = {{{kernel}}},
            .tokens = min_i64(batch, call->tokens - first),
            .input = (const uint8_t *)(call->input + first * call->input_stride),
            .input_stride = 4 * call->input_stride,
        };
        stage stages[PASS_MAX_STAGES];
        work_shares counters[PASS_MAX_STAGES];
        const int count = matmul_pass_settle(&pass, pool_threads(pool), stages);
        run_stages(pool, stages, counters, count, space, stride);
    }
}

void launch_matmul(thread_pool *pool, const matmul_workspace *space, const matmul_kernel *kernel,
                   const matmul_call *call)
{
    if (call->tokens <= kernel->plan.knobs.value[KNOB_TOKEN_BLOCK] &&
        call->weights->rows * call->weights->cols * call->tokens < SHARED_PRODUCTS)
        multiply_alone(space, kernel, call);
    else
        multiply_in_passes(pool, space, kernel, call);
}
