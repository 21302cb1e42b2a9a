/* There are three ways to share a pass, because moving prepared tokens between cores can cost more
 * than preparing them:
 *
 * - few activations: each thread prepares all of them for itself, and takes rows;
 * - few rows: a thread takes tokens, and multiplies what it prepared by all rows;
 * - otherwise one stage prepares the tokens, and in the next threads take rows.
 *
 * Each output is summed by one thread in a fixed order, so the bits do not depend on the threads.
 */
#include "runtime/graph/matmul_pass.h"

#include <string.h>

enum {
    PREPARED_A_TURN = 8192, /* activations */
    TOKENS_A_TURN = 48,
    ROWS_A_TOKEN = 4,     /* with fewer rows than this for each of its tokens, a thread takes all */
    TILE_ELEMENTS = 2048, /* that a tile grows to, if the kernel's own block is smaller */
    LINE = 64,
};

/* A job whose tokens are ready. */
typedef struct {
    matmul_job job;
    const kernel_choice *choice;
    uint8_t *prepared;
    int64_t room, place; /* tokens that the memory is laid out for, and the job's first there */
} ready_job;

int64_t prepared_token_bytes(const matmul_plan *plan, int64_t cols)
{
    return ceil_div(cols, (int64_t)plan->slice_blocks * plan->layout->elements) * plan->token_bytes;
}

static int64_t cols_of(const matmul_pass *pass)
{
    return pass->weights[0]->cols;
}

static int64_t rows_a_call(const matmul_plan *plan)
{
    return (int64_t)plan->knobs.value[KNOB_ROW_TILES] * plan->tile_rows;
}

void prepare_tokens(const matmul_kernel *kernel, strided_rows input, int64_t cols,
                    const prepared_tokens *tokens)
{
    kernel->prepare((kernel_arg[PREPARE_ARGS]){
        [PREPARE_INPUT].pointer = input.first,
        [PREPARE_INPUT_STRIDE].number = input.stride,
        [PREPARE_TOKENS].number = tokens->count,
        [PREPARE_COLS].number = cols,
        [PREPARE_OUTPUT].pointer = tokens->first,
        [PREPARE_SLICE_STRIDE].number = tokens->room * kernel->plan.token_bytes,
    });
}

/* `count` of a job's tokens, from its token `first` on, in a matmul's form. */
static prepared_tokens tokens_of(const ready_job *ready, int matmul, int64_t first, int64_t count)
{
    return (prepared_tokens){ready->prepared + ready->choice->form_at[matmul] * ready->room +
                                 (ready->place + first) *
                                     ready->choice->kernels[matmul]->plan.token_bytes,
                             count, ready->room};
}

static void prepare_forms(const matmul_pass *pass, const ready_job *ready, strided_rows input,
                          int64_t first, int64_t count)
{
    for (int m = 0; m < pass->matmul_count; m++) {
        const prepared_tokens tokens = tokens_of(ready, m, first, count);
        if (ready->choice->prepares[m])
            prepare_tokens(ready->choice->kernels[m], input, cols_of(pass), &tokens);
    }
}

static void prepare_job(const matmul_pass *pass, const ready_job *ready, runner *r)
{
    const matmul_job *job = &ready->job;
    const row_call *prologue = pass->prologue;
    if (!prologue && !pass->routes.experts) {
        prepare_forms(
            pass, ready,
            (strided_rows){pass->input + job->first * pass->input_stride, pass->input_stride}, 0,
            job->count);
        return;
    }
    for (int64_t i = 0; i < job->count; i++) {
        const uint8_t *input = r->scratch + pass->tiles_at;
        if (prologue) {
            const row_box box = {{0, 0, job->first + i}, {prologue->size[0], prologue->size[1], 1}};
            row_call_run(prologue, &box, &(tile_set){input}, r);
        } else {
            const int64_t slot = route_slots(pass, r)[job->first + i], used = pass->routes.used;
            input = pass->input + slot / used * pass->input_stride +
                    slot % used * pass->routes.used_stride;
        }
        prepare_forms(pass, ready, (strided_rows){input}, i, 1);
    }
}

static void prepare_shared(const void *work, int64_t first, int64_t end, runner *r)
{
    const matmul_pass *pass = work;
    const matmul_job job = {0, (int32_t)first, (int32_t)(end - first)};
    prepare_job(pass, &(ready_job){job, pass->choices, r->shared, pass->tokens, first}, r);
}

static ready_job ready_for(const matmul_pass *pass, int64_t index, runner *r)
{
    const int64_t first = index * pass->job_tokens;
    ready_job ready = {
        {0, (int32_t)first, (int32_t)min_i64(pass->job_tokens, pass->tokens - first)},
        pass->choices,
        r->shared,
        pass->tokens,
        first};
    if (pass->shares_tokens)
        return ready;
    if (pass->routes.experts) {
        ready.job = route_jobs(r)[index];
        ready.choice += ready.job.count ? bucket_of(ready.job.count) : 0;
    }
    ready.prepared = r->scratch + pass->prepared_at;
    ready.room = ready.job.count;
    ready.place = 0;
    if (r->kept != index + 1)
        prepare_job(pass, &ready, r);
    r->kept = index + 1;
    return ready;
}

static const uint8_t *weights_from(const packed_matrix *weights, int64_t row)
{
    return weights->bytes + row / weights->lanes * matrix_panel_bytes(weights);
}

void multiply_rows(const matmul_kernel *kernel, const packed_matrix *weights, int64_t first,
                   int64_t rows, const prepared_tokens *tokens, strided_rows output,
                   const uint8_t *scratch)
{
    const matmul_plan *plan = &kernel->plan;
    const int64_t most = rows_a_call(plan),
                  call_bytes = most / plan->lanes * matrix_panel_bytes(weights);
    const uint8_t *packed = weights_from(weights, first);
    kernel_arg args[MULTIPLY_ARGS] = {
        [MULTIPLY_BLOCKS].number = ceil_div(weights->cols, plan->layout->elements),
        [MULTIPLY_ACTIVATIONS].pointer = tokens->first,
        [MULTIPLY_SLICE_STRIDE].number = tokens->room * plan->token_bytes,
        [MULTIPLY_TOKENS].number = tokens->count,
        [MULTIPLY_OUTPUT_STRIDE].number = output.stride,
        [MULTIPLY_SCRATCH].pointer = scratch,
        [MULTIPLY_PREFETCH].number = plan->knobs.value[KNOB_PREFETCH],
    };
    for (int64_t row = 0, call = 0; row < rows; row += most, call++) {
        args[MULTIPLY_WEIGHTS].pointer = packed + call * call_bytes;
        args[MULTIPLY_ROWS].number = min_i64(most, rows - row);
        args[MULTIPLY_OUTPUT].pointer = output.first + 4 * row;
        kernel->multiply(args);
    }
}

static void multiply(const matmul_pass *pass, const ready_job *ready, int matmul, int64_t first,
                     int64_t rows, strided_rows output, const runner *r)
{
    const prepared_tokens tokens = tokens_of(ready, matmul, 0, ready->job.count);
    multiply_rows(ready->choice->kernels[matmul], pass->weights[matmul], first, rows, &tokens,
                  output, r->scratch);
}

static void finish_tiles(const matmul_pass *pass, const matmul_branch *branch,
                         const matmul_job *job, int64_t first, int64_t rows, tile_set tiles,
                         runner *r)
{
    const int64_t width = branch->epilogue->size[0];
    row_box box = branch->whole_rows
                      ? (row_box){{0, first / width, job->first}, {width, rows / width, job->count}}
                      : (row_box){{first, 0, job->first}, {rows, 1, job->count}};
    if (!pass->routes.experts) {
        row_call_run(branch->epilogue, &box, &tiles, r);
        return;
    }
    box.count[2] = 1;
    for (int64_t i = 0; i < job->count; i++, tiles.first += tiles.stride) {
        const int64_t slot = route_slots(pass, r)[job->first + i];
        box.first[2] = slot % pass->routes.used;
        box.first[3] = slot / pass->routes.used;
        row_call_run(branch->epilogue, &box, &tiles, r);
    }
}

static int64_t tile_stride(const matmul_branch *branch)
{
    return (ceil_div(4 * branch->tile_rows, LINE) | 1) * LINE;
}

static void run_branch(const matmul_pass *pass, const matmul_branch *branch, const ready_job *ready,
                       int64_t first, int64_t end, runner *r)
{
    const matmul_job *job = &ready->job;
    if (!branch->epilogue) {
        multiply(pass, ready, branch->matmuls[0], first, end - first,
                 (strided_rows){branch->output + job->first * branch->output_stride + 4 * first,
                                branch->output_stride},
                 r);
        return;
    }
    const int64_t stride = tile_stride(branch);
    for (; first < end; first += branch->tile_rows) {
        const int64_t rows = min_i64(branch->tile_rows, end - first);
        for (int i = 0; i < branch->matmul_count; i++) {
            uint8_t *tile = r->scratch + pass->tiles_at + i * pass->tile_bytes;
            if (job->expert == NO_EXPERT)
                memset(tile, 0, (size_t)(job->count * stride));
            else
                multiply(pass, ready, branch->matmuls[i], job->expert * branch->rows + first, rows,
                         (strided_rows){tile, stride}, r);
        }
        finish_tiles(pass, branch, job, first, rows,
                     (tile_set){r->scratch + pass->tiles_at, pass->tile_bytes, stride}, r);
    }
}

/* Turns a unit of the pass into one of its branch. */
static const matmul_branch *branch_of(const matmul_pass *pass, int64_t *unit)
{
    const matmul_branch *branch = pass->branches;
    for (; *unit >= branch->units; branch++)
        *unit -= branch->units;
    return branch;
}

static void run_items(const void *work, int64_t first, int64_t end, runner *r)
{
    const matmul_pass *pass = work;
    for (int64_t count; first < end; first += count) {
        int64_t unit = first % pass->units;
        const matmul_branch *branch = branch_of(pass, &unit);
        const ready_job ready = ready_for(pass, first / pass->units, r);
        count = min_i64(end - first, branch->units - unit);
        if (ready.job.count)
            run_branch(pass, branch, &ready, unit * branch->unit_rows,
                       min_i64((unit + count) * branch->unit_rows, branch->rows), r);
    }
}

static byte_run first_weights(const void *work, int64_t first, int64_t end)
{
    const matmul_pass *pass = work;
    int64_t unit = first % pass->units;
    const matmul_branch *branch = branch_of(pass, &unit);
    const packed_matrix *weights = pass->weights[branch->matmuls[0]];
    const int64_t row = unit * branch->unit_rows,
                  rows = min_i64((end - first) * branch->unit_rows, branch->rows - row);
    return (byte_run){weights_from(weights, row),
                      rows / weights->lanes * matrix_panel_bytes(weights)};
}

static int choice_count(const matmul_pass *pass)
{
    return pass->routes.experts ? BUCKET_COUNT : 1;
}

static void settle_forms(const matmul_pass *pass, kernel_choice *choice)
{
    choice->token_bytes = 0;
    for (int m = 0; m < pass->matmul_count; m++) {
        const matmul_plan *plan = &choice->kernels[m]->plan;
        int same = 0;
        while (same < m && !matmul_same_prepared(&choice->kernels[same]->plan, plan))
            same++;
        choice->prepares[m] = same == m;
        choice->form_at[m] = same < m ? choice->form_at[same] : choice->token_bytes;
        choice->token_bytes += same < m ? 0 : prepared_token_bytes(plan, cols_of(pass));
    }
}

static int64_t common_multiple(int64_t x, int64_t y)
{
    int64_t multiple = x;
    while (multiple % y)
        multiple += x;
    return multiple;
}

/* A unit is whole register tiles of every kernel, and whole rows or blocks of the epilogue. */
static void settle_units(const matmul_pass *pass, matmul_branch *branch)
{
    const row_call *epilogue = branch->epilogue;
    branch->unit_rows = !epilogue ? 1 : branch->whole_rows ? epilogue->size[0] : epilogue->block;
    for (const kernel_choice *c = pass->choices; c < pass->choices + choice_count(pass); c++)
        for (int i = 0; i < branch->matmul_count; i++)
            branch->unit_rows =
                common_multiple(branch->unit_rows, c->kernels[branch->matmuls[i]]->plan.tile_rows);
    branch->units = ceil_div(branch->rows, branch->unit_rows);
}

/* The size of `parts` even shares of the tokens, in whole register tiles. */
static int64_t even_share(const matmul_plan *plan, int64_t tokens, int64_t parts)
{
    const int64_t tile = plan->knobs.value[KNOB_TOKENS];
    return round_up(ceil_div(tokens, parts), tile);
}

/* Returns whether threads take whole jobs. */
static bool settle_jobs(matmul_pass *pass, const matmul_plan *plan, int64_t rows, int64_t threads)
{
    const int64_t tokens = pass->tokens, block = plan->knobs.value[KNOB_TOKEN_BLOCK];
    if (pass->routes.experts) {
        pass->job_tokens = min_i64(tokens, block);
        pass->jobs = routed_jobs(pass);
        return false;
    }
    const bool few_rows = rows * threads <= ROWS_A_TOKEN * min_i64(tokens, TOKENS_A_TURN * threads);
    const bool few_activations = tokens * cols_of(pass) <= PREPARED_A_TURN || tokens == 1;
    pass->shares_tokens = pass->read_once || (!few_rows && !few_activations);
    pass->job_tokens = few_rows ? min_i64(even_share(plan, tokens, threads), TOKENS_A_TURN)
                                : even_share(plan, tokens, ceil_div(tokens, block));
    pass->job_tokens = min_i64(min_i64(pass->job_tokens, block), tokens);
    pass->jobs = ceil_div(tokens, pass->job_tokens);
    return few_rows;
}

int64_t kernel_scratch(const matmul_plan *plan, int64_t tokens)
{
    return round_up(matmul_scratch_bytes(plan, rows_a_call(plan), tokens), LINE);
}

int64_t lone_matmul_scratch(const matmul_plan *plan, int64_t cols, int64_t tokens)
{
    const int64_t own = min_i64(tokens, max_i64(TOKENS_A_TURN, PREPARED_A_TURN / cols));
    return kernel_scratch(plan, plan->knobs.value[KNOB_TOKEN_BLOCK]) +
           round_up(own * prepared_token_bytes(plan, cols), LINE);
}

/* A thread's scratch is the kernels' own, then its prepared tokens, then the tiles. The prologue's
 * row lies on the tiles, which are not yet in use. */
static void settle_memory(matmul_pass *pass, const kernel_choice *usual)
{
    int64_t token_bytes = 0, tiles = 0;
    for (const kernel_choice *c = pass->choices; c < pass->choices + choice_count(pass); c++) {
        token_bytes = max_i64(token_bytes, c->token_bytes);
        for (int m = 0; m < pass->matmul_count; m++)
            pass->prepared_at =
                max_i64(pass->prepared_at, kernel_scratch(&c->kernels[m]->plan, pass->job_tokens));
    }
    for (matmul_branch *b = pass->branches; b < pass->branches + pass->branch_count; b++) {
        const int64_t rows = max_i64(rows_a_call(&usual->kernels[b->matmuls[0]]->plan),
                                     TILE_ELEMENTS / pass->job_tokens);
        b->tile_rows = min_i64(round_up(rows, b->unit_rows), b->rows);
        if (b->epilogue) {
            pass->tile_bytes = max_i64(pass->tile_bytes, pass->job_tokens * tile_stride(b));
            tiles = max_i64(tiles, b->matmul_count);
        }
    }
    pass->tiles_at = pass->prepared_at +
                     (pass->shares_tokens ? 0 : round_up(pass->job_tokens * token_bytes, LINE));
    pass->scratch_bytes =
        pass->tiles_at + max_i64(tiles * pass->tile_bytes, pass->prologue ? 4 * cols_of(pass) : 0);
    pass->shared_bytes = pass->shares_tokens ? pass->tokens * token_bytes : 0;
    if (pass->routes.experts) {
        pass->scratch_bytes = max_i64(pass->scratch_bytes, routes_scratch_bytes(pass));
        pass->shared_bytes = routes_shared_bytes(pass);
    }
}

int matmul_pass_settle(matmul_pass *pass, int threads, stage stages[PASS_MAX_STAGES])
{
    const expert_routes *routes = &pass->routes;
    int64_t rows = 0;
    for (int i = 0; i < choice_count(pass); i++)
        settle_forms(pass, &pass->choices[i]);
    for (matmul_branch *b = pass->branches; b < pass->branches + pass->branch_count; b++) {
        settle_units(pass, b);
        pass->units += b->units;
        rows += b->rows * b->matmul_count;
    }
    const kernel_choice *usual = &pass->choices[routes->experts ? bucket_of(pass->tokens) : 0];
    const bool whole_jobs = settle_jobs(pass, &usual->kernels[0]->plan, rows, threads);
    settle_memory(pass, usual);

    const packed_layout *layout = pass->weights[0]->layout;
    /* Reading a byte from memory takes about as long as two products. */
    const int64_t cols = cols_of(pass), reading = 2 * layout->bytes / layout->elements,
                  item_products =
                      ceil_div(rows, pass->units) * cols * max_i64(pass->job_tokens, reading);
    int count = 0;
    if (routes->experts)
        stages[count++] = (stage){route_tokens, pass, 1};
    else if (pass->shares_tokens)
        stages[count++] =
            (stage){prepare_shared, pass, pass->tokens, ceil_div(PREPARED_A_TURN, cols)};
    stages[count++] = (stage){run_items,
                              pass,
                              pass->jobs * pass->units,
                              whole_jobs ? pass->units : ceil_div(SMALLEST_SHARE, item_products),
                              whole_jobs || routes->experts ? pass->units : 0,
                              routes->experts ? NULL : first_weights,
                              pass->jobs == 1 && pass->branch_count == 1 && !routes->experts};
    return count;
}
