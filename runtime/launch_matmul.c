/* A multiply is one parallel region, in which threads take work from counters. There are three ways
 * to share it, because moving prepared tokens between cores can cost more than preparing them. */
#include <stdatomic.h>

#include "runtime/launch.h"

enum {
    BATCH_TOKENS = 528,       /* prepared at once */
    BATCH_BYTES = 48 << 20,   /* or fewer, for very long rows */
    PREPARED_A_TURN = 8192,   /* activations */
    SHARED_PRODUCTS = 100000, /* a smaller multiply is done before another thread could join */
    SMALLEST_SHARE = 32768,   /* products that are worth a visit to the counter */
    TOKENS_A_TURN = 48,
    ROWS_A_TOKEN = 4, /* with fewer rows than this for each of its tokens, a thread takes all */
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

/* Room for the prepared tokens from the `first` of a batch on. */
static uint8_t *prepared_at(const matmul_work *w, int64_t first)
{
    return w->space->activations.bytes +
           first * prepared_token_bytes(&w->kernel->plan, w->call.weights->cols);
}

static void prepare(const matmul_work *w, uint8_t *prepared, int64_t first, int64_t count)
{
    const matmul_call *c = &w->call;
    const int64_t token_bytes = w->kernel->plan.token_bytes;
    w->kernel->prepare((kernel_arg[PREPARE_ARGS]){
        [PREPARE_INPUT].pointer = c->input + first * c->input_stride,
        [PREPARE_INPUT_STRIDE].number = c->input_stride * 4,
        [PREPARE_TOKENS].number = count,
        [PREPARE_COLS].number = c->weights->cols,
        [PREPARE_OUTPUT].pointer = prepared + first * token_bytes,
        [PREPARE_SLICE_STRIDE].number = c->tokens * token_bytes,
    });
}

static void multiply_items(const matmul_work *w, const uint8_t *prepared, int64_t item, int64_t end,
                           int thread)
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
        args[MULTIPLY_ACTIVATIONS].pointer = prepared + token * plan->token_bytes;
        args[MULTIPLY_TOKENS].number = min_i64(w->token_block, c->tokens - token);
        args[MULTIPLY_OUTPUT].pointer = c->output + token * c->output_stride + row;
        w->kernel->multiply(args);
    }
}

/* Shares start long, which keeps weights streaming, and shrink, so that threads end together. */
static void multiply_shares(matmul_work *w, const uint8_t *prepared, int thread)
{
    const int64_t item_products =
        w->kernel->plan.tile_rows * w->call.weights->cols * min_i64(w->token_block, w->call.tokens);
    const int64_t fewest = ceil_div(SMALLEST_SHARE, item_products);
    for (int_fast64_t first = w->next_item; first < w->items;) {
        const int64_t end =
            first + max_i64(ceil_div(w->items - first, 2 * (int64_t)w->threads - 1), fewest);
        if (atomic_compare_exchange_weak(&w->next_item, &first, end)) {
            multiply_items(w, prepared, first, min_i64(end, w->items), thread);
            first = w->next_item;
        }
    }
}

/* Threads prepare tokens until none is left, wait until all are done, then take rows. */
static void share_tokens_then_rows(void *work, int thread)
{
    matmul_work *w = work;
    const int64_t tokens = w->call.tokens, turn = ceil_div(PREPARED_A_TURN, w->call.weights->cols);
    for (int64_t first; (first = atomic_fetch_add(&w->next_token, turn)) < tokens;) {
        prepare(w, prepared_at(w, 0), first, min_i64(turn, tokens - first));
        w->prepared += min_i64(turn, tokens - first);
    }
    for (unsigned turns = 0; w->prepared < tokens;)
        pool_wait(&turns);
    multiply_shares(w, prepared_at(w, 0), thread);
}

/* For few activations: each thread prepares its own copy. */
static void share_rows(void *work, int thread)
{
    matmul_work *w = work;
    uint8_t *prepared = prepared_at(w, thread * w->call.tokens);
    prepare(w, prepared, 0, w->call.tokens);
    multiply_shares(w, prepared, thread);
}

/* The size of `parts` even shares of the tokens, in whole register tiles. */
static int64_t even_share(const matmul_kernel *kernel, int64_t tokens, int64_t parts)
{
    const int64_t tile = kernel->plan.knobs.value[KNOB_TOKENS];
    return ceil_div(ceil_div(tokens, parts), tile) * tile;
}

static void plan_work(matmul_work *w, const matmul_kernel *kernel, const matmul_workspace *space,
                      const matmul_call *call, int64_t first, int64_t most)
{
    const int64_t block = kernel->plan.knobs.value[KNOB_TOKEN_BLOCK];
    *w = (matmul_work){.kernel = kernel, .space = space, .call = *call, .threads = 1};
    w->call.input += first * call->input_stride;
    w->call.output += first * call->output_stride;
    w->call.tokens = min_i64(most, call->tokens - first);
    w->tiles = ceil_div(call->weights->rows, kernel->plan.tile_rows);
    w->token_block =
        min_i64(even_share(kernel, w->call.tokens, ceil_div(w->call.tokens, block)), block);
    w->items = w->tiles * ceil_div(w->call.tokens, w->token_block);
}

/* For few rows: a thread multiplies the tokens that it prepared, by all of them. */
static void share_tokens(void *work, int thread)
{
    matmul_work *w = work;
    const int64_t turn = min_i64(even_share(w->kernel, w->call.tokens, w->threads), TOKENS_A_TURN);
    for (int64_t first; (first = atomic_fetch_add(&w->next_token, turn)) < w->call.tokens;) {
        matmul_work part;
        plan_work(&part, w->kernel, w->space, &w->call, first, turn);
        prepare(&part, prepared_at(w, first), 0, part.call.tokens);
        multiply_items(&part, prepared_at(w, first), 0, part.items, thread);
    }
}

static pool_task *way_to_share(const matmul_work *w)
{
    const packed_matrix *m = w->call.weights;
    const int64_t tokens = w->call.tokens;
    if (m->rows * w->threads <= ROWS_A_TOKEN * min_i64(tokens, TOKENS_A_TURN * (int64_t)w->threads))
        return share_tokens;
    const bool copies_fit = tokens * w->threads <= batch_tokens(&w->kernel->plan, m->cols);
    return tokens * m->cols <= PREPARED_A_TURN && copies_fit ? share_rows : share_tokens_then_rows;
}

void launch_matmul(thread_pool *pool, const matmul_workspace *space, const matmul_kernel *kernel,
                   const matmul_call *call)
{
    const packed_matrix *m = call->weights;
    const int64_t batch =
        ceil_div(call->tokens, ceil_div(call->tokens, batch_tokens(&kernel->plan, m->cols)));
    for (int64_t first = 0; first < call->tokens; first += batch) {
        matmul_work w;
        plan_work(&w, kernel, space, call, first, batch);
        if (m->rows * m->cols * w.call.tokens < SHARED_PRODUCTS) {
            share_rows(&w, 0);
        } else {
            w.threads = pool_threads(pool);
            pool_run(pool, way_to_share(&w), &w);
        }
    }
}
