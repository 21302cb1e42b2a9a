/* A multiply is one parallel region: threads prepare tokens until none is left, wait until all are
 * done, then take tiles of rows. */
#include <stdatomic.h>

#include "runtime/launch.h"

enum {
    BATCH_TOKENS = 528,       /* prepared at once */
    BATCH_BYTES = 48 << 20,   /* or fewer, for very long rows */
    PREPARED_A_TURN = 8192,   /* activations */
    SHARED_PRODUCTS = 100000, /* a smaller multiply is done before another thread could join */
};

typedef struct {
    const matmul_kernel *kernel;
    const matmul_workspace *space;
    matmul_call call;
    int threads;
    int64_t tiles, token_block, items; /* an item is one tile of rows with one block of tokens */
    _Alignas(64) atomic_int_fast64_t next_token;
    atomic_int_fast64_t prepared, next_item;
} matmul_work;

matmul_kernel matmul_bind(const code_module *module, const packed_layout *layout,
                          const jit_target *target, const matmul_knobs *knobs)
{
    return (matmul_kernel){matmul_make_plan(layout, target, knobs),
                           module_function(module, "prepare"), module_function(module, "multiply")};
}

static int64_t prepared_token_bytes(const matmul_plan *plan, int64_t cols)
{
    return ceil_div(cols, (int64_t)plan->slice_blocks * plan->layout->elements) * plan->token_bytes;
}

static int64_t batch_tokens(const matmul_plan *plan, int64_t cols)
{
    return min_i64(BATCH_TOKENS, ceil_div(BATCH_BYTES, prepared_token_bytes(plan, cols)));
}

/* Whole pages, so that no prefetcher strays into another thread's. */
static int64_t thread_scratch_bytes(const matmul_plan *plan)
{
    const int *v = plan->knobs.value;
    return (matmul_scratch_bytes(plan, (int64_t)v[KNOB_ROW_TILES] * plan->tile_rows,
                                 v[KNOB_TOKEN_BLOCK]) /
                4096 +
            2) *
           4096;
}

bsk_status workspace_reserve(matmul_workspace *space, const matmul_plan *plan, int64_t cols,
                             int threads)
{
    const bsk_status status =
        buffer_reserve(&space->scratch, (size_t)(thread_scratch_bytes(plan) * threads));
    return status ? status
                  : buffer_reserve(&space->activations, (size_t)(batch_tokens(plan, cols) *
                                                                 prepared_token_bytes(plan, cols)));
}

void workspace_release(matmul_workspace *space)
{
    buffer_release(&space->activations);
    buffer_release(&space->scratch);
}

static void prepare_tokens(matmul_work *w)
{
    const matmul_call *c = &w->call;
    const int64_t token_bytes = w->kernel->plan.token_bytes,
                  turn = ceil_div(PREPARED_A_TURN, c->weights->cols);
    for (int64_t first; w->next_token < c->tokens &&
                        (first = atomic_fetch_add(&w->next_token, turn)) < c->tokens;) {
        const int64_t count = min_i64(turn, c->tokens - first);
        w->kernel->prepare((kernel_arg[PREPARE_ARGS]){
            [PREPARE_INPUT].pointer = c->input + first * c->input_stride,
            [PREPARE_INPUT_STRIDE].number = c->input_stride * 4,
            [PREPARE_TOKENS].number = count,
            [PREPARE_COLS].number = c->weights->cols,
            [PREPARE_OUTPUT].pointer = w->space->activations.bytes + first * token_bytes,
            [PREPARE_SLICE_STRIDE].number = c->tokens * token_bytes,
        });
        w->prepared += count;
    }
}

static void multiply_items(const matmul_work *w, int64_t item, int64_t end, int thread)
{
    const matmul_call *c = &w->call;
    const matmul_plan *plan = &w->kernel->plan;
    const int64_t tile_bytes = matrix_panel_bytes(c->weights) * plan->panels;
    kernel_arg args[MULTIPLY_ARGS] = {
        [MULTIPLY_BLOCKS].number = ceil_div(c->weights->cols, plan->layout->elements),
        [MULTIPLY_SLICE_STRIDE].number = c->tokens * plan->token_bytes,
        [MULTIPLY_OUTPUT_STRIDE].number = c->output_stride * 4,
        [MULTIPLY_SCRATCH].pointer = w->space->scratch.bytes + thread * thread_scratch_bytes(plan),
        [MULTIPLY_PREFETCH].number = plan->knobs.value[KNOB_PREFETCH],
    };
    for (int64_t tiles; item < end; item += tiles) {
        const int64_t tile = item % w->tiles, row = tile * plan->tile_rows,
                      token = item / w->tiles * w->token_block;
        tiles = min_i64(min_i64(end - item, w->tiles - tile), plan->knobs.value[KNOB_ROW_TILES]);
        args[MULTIPLY_WEIGHTS].pointer = c->weights->bytes + tile * tile_bytes;
        args[MULTIPLY_ROWS].number = min_i64(tiles * plan->tile_rows, c->weights->rows - row);
        args[MULTIPLY_ACTIVATIONS].pointer =
            w->space->activations.bytes + token * plan->token_bytes;
        args[MULTIPLY_TOKENS].number = min_i64(w->token_block, c->tokens - token);
        args[MULTIPLY_OUTPUT].pointer = c->output + token * c->output_stride + row;
        w->kernel->multiply(args);
    }
}

/* Shares start long, which keeps weights streaming, and shrink, so that threads end together. */
static void multiply_shares(void *work, int thread)
{
    matmul_work *w = work;
    prepare_tokens(w);
    for (unsigned turns = 0; w->prepared < w->call.tokens;)
        pool_wait(&turns);
    for (int_fast64_t first = w->next_item; first < w->items;) {
        const int64_t share = ceil_div(w->items - first, 2 * (int64_t)w->threads - 1);
        if (atomic_compare_exchange_weak(&w->next_item, &first, first + share)) {
            multiply_items(w, first, first + share, thread);
            first = w->next_item;
        }
    }
}

static void launch_batch(thread_pool *pool, const matmul_workspace *space,
                         const matmul_kernel *kernel, const matmul_call *call)
{
    const int *v = kernel->plan.knobs.value;
    const packed_matrix *m = call->weights;
    const int64_t even_share = ceil_div(call->tokens, ceil_div(call->tokens, v[KNOB_TOKEN_BLOCK]));
    matmul_work w = {
        .kernel = kernel,
        .space = space,
        .call = *call,
        .threads = m->rows * m->cols * call->tokens < SHARED_PRODUCTS ? 1 : pool_threads(pool),
        .tiles = ceil_div(m->rows, kernel->plan.tile_rows),
        .token_block =
            min_i64(ceil_div(even_share, v[KNOB_TOKENS]) * v[KNOB_TOKENS], v[KNOB_TOKEN_BLOCK]),
    };
    w.items = w.tiles * ceil_div(call->tokens, w.token_block);
    if (w.threads > 1)
        pool_run(pool, multiply_shares, &w);
    else
        multiply_shares(&w, 0);
}

void launch_matmul(thread_pool *pool, const matmul_workspace *space, const matmul_kernel *kernel,
                   const matmul_call *call)
{
    const int64_t batch = ceil_div(
        call->tokens, ceil_div(call->tokens, batch_tokens(&kernel->plan, call->weights->cols)));
    for (int64_t first = 0; first < call->tokens; first += batch) {
        matmul_call part = *call;
        part.input += first * call->input_stride;
        part.output += first * call->output_stride;
        part.tokens = min_i64(batch, call->tokens - first);
        launch_batch(pool, space, kernel, &part);
    }
}
