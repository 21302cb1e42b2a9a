#include "runtime/graph/plain_matmul.h"

#include "templates/graph/dots.h"

enum {
    PACKING_TOKENS = 24, /* that repay packing */
    PACKING_ROWS = 32,   /* of floats, likewise */
    DOTS_UNIT = 16,      /* rows: a cache line of outputs */
    DOTS_TOKENS_A_JOB = 16,
    SHAPE_ROWS = 63,          /* fills the tallest tile, and stays under what gets a search */
    PACKED_BYTES = 128 << 10, /* in a unit, unless one register tile has more */
};

bsk_shape plain_shape(const format_entry *format)
{
    return (bsk_shape){format->format->name, SHAPE_ROWS, ROW_LONGEST_BLOCK};
}

/* A job's matrix, that matrix's input, and the output of the job's first token. */
typedef struct {
    const uint8_t *matrix, *input, *output;
    int64_t first, tokens;
} plain_job;

static plain_job locate_job(const plain_matmul *w, int64_t index)
{
    const view *a = &w->matrices, *b = &w->input, *c = &w->output;
    const int64_t first = index % w->jobs * w->job_tokens, j = index / w->jobs % b->size[2],
                  k = index / w->jobs / b->size[2];
    return (plain_job){a->data + j * a->size[2] / b->size[2] * a->stride[2] +
                           k * a->size[3] / b->size[3] * a->stride[3],
                       b->data + j * b->stride[2] + k * b->stride[3],
                       c->data + first * c->stride[1] + j * c->stride[2] + k * c->stride[3], first,
                       min_i64(w->job_tokens, b->size[1] - first)};
}

/* A job's tokens from its token `done` on, for as far as they lie evenly. Returns how many. */
static int64_t find_run(const plain_matmul *w, const plain_job *job, int64_t done,
                        strided_rows *input)
{
    const int64_t token = job->first + done, place = token % w->run, stride = w->input.stride[1];
    *input = (strided_rows){job->input + token / w->run * w->run_stride + place * stride, stride};
    return min_i64(w->run - place, job->tokens - done);
}

static void multiply_in_place(const plain_matmul *w, const plain_job *job, int64_t first,
                              int64_t end)
{
    for (int64_t done = 0, count; done < job->tokens; done += count) {
        strided_rows input;
        count = find_run(w, job, done, &input);
        w->dots((kernel_arg[DOTS_ARGS]){
            [DOTS_MATRIX].pointer = job->matrix + first * w->matrices.stride[1],
            [DOTS_MATRIX_STRIDE].number = w->matrices.stride[1],
            [DOTS_ROWS].number = end - first,
            [DOTS_COLS].number = w->matrices.size[0],
            [DOTS_INPUT].pointer = input.first,
            [DOTS_INPUT_STRIDE].number = input.stride,
            [DOTS_TOKENS].number = count,
            [DOTS_OUTPUT].pointer = job->output + done * w->output.stride[1] + 4 * first,
            [DOTS_OUTPUT_STRIDE].number = w->output.stride[1],
        });
    }
}

static void prepare_job(const plain_matmul *w, const plain_job *job, const prepared_tokens *all)
{
    for (int64_t done = 0, count; done < job->tokens; done += count) {
        strided_rows input;
        count = find_run(w, job, done, &input);
        prepare_tokens(
            &w->kernel, input, w->matrices.size[0],
            &(prepared_tokens){all->first + done * w->kernel.plan.token_bytes, count, all->room});
    }
}

static packed_matrix packed_unit(const plain_matmul *w, int64_t rows, uint8_t *bytes)
{
    return (packed_matrix){w->kernel.plan.layout, w->kernel.plan.lanes, rows, w->matrices.size[0],
                           bytes};
}

static void pack_and_multiply(const plain_matmul *w, const plain_job *job, int64_t first,
                              int64_t end, const prepared_tokens *tokens, const runner *r)
{
    for (const int64_t stride = w->matrices.stride[1]; first < end; first += w->unit_rows) {
        const packed_matrix unit =
            packed_unit(w, min_i64(w->unit_rows, end - first), r->scratch + w->packed_at);
        pack_alone(w->pack, &unit, job->matrix + first * stride, stride);
        multiply_rows(&w->kernel, &unit, 0, unit.rows, tokens,
                      (strided_rows){job->output + 4 * first, w->output.stride[1]}, r->scratch);
    }
}

static void run_items(const void *work, int64_t first, int64_t end, runner *r)
{
    const plain_matmul *w = work;
    for (int64_t count; first < end; first += count) {
        const int64_t index = first / w->units, unit = first % w->units;
        const plain_job job = locate_job(w, index);
        count = min_i64(end - first, w->units - unit);
        const int64_t row = unit * w->unit_rows,
                      end_row = min_i64((unit + count) * w->unit_rows, w->matrices.size[1]);
        if (!w->packs) {
            multiply_in_place(w, &job, row, end_row);
            continue;
        }
        const prepared_tokens tokens = {r->scratch + w->prepared_at, job.tokens, job.tokens};
        if (r->kept != index + 1)
            prepare_job(w, &job, &tokens);
        r->kept = index + 1;
        pack_and_multiply(w, &job, row, end_row, &tokens, r);
    }
}

/* Whether the tokens of one head go on into the next at the same stride. */
static bool lies_evenly(const view *v)
{
    return v->size[1] == 1 || v->stride[2] == v->size[1] * v->stride[1];
}

static void fold_heads(view *v, int64_t heads)
{
    v->stride[1] = v->stride[v->size[1] == 1 ? 2 : 1];
    v->size[1] *= heads;
    v->size[2] /= heads;
    v->stride[2] *= heads;
}

/* The tokens of heads that share a matrix become those of one multiply, which packs it once. */
static void fold_sharers(plain_matmul *w)
{
    const int64_t sharers = lies_evenly(&w->output) ? w->input.size[2] / w->matrices.size[2] : 1;
    w->run = w->input.size[1] * (lies_evenly(&w->input) ? sharers : 1);
    w->run_stride = w->input.stride[2];
    fold_heads(&w->input, sharers);
    fold_heads(&w->output, sharers);
}

static void settle_packing(plain_matmul *w)
{
    const matmul_plan *plan = &w->kernel.plan;
    const int64_t tokens = w->input.size[1];
    const packed_matrix tile = packed_unit(w, plan->tile_rows, NULL);
    const int64_t tiles = max_i64(PACKED_BYTES / (int64_t)matrix_bytes(&tile), 1);
    w->job_tokens = ceil_div(tokens, ceil_div(tokens, plan->knobs.value[KNOB_TOKEN_BLOCK]));
    w->unit_rows = tiles * plan->tile_rows;
    w->prepared_at = kernel_scratch(plan, w->job_tokens);
    w->packed_at = w->prepared_at + w->job_tokens * prepared_token_bytes(plan, tile.cols);
    w->scratch_bytes = w->packed_at + tiles * (int64_t)matrix_bytes(&tile);
}

stage plain_matmul_settle(plain_matmul *work, const shape_entry *shape)
{
    const int64_t *size = work->input.size;
    fold_sharers(work);
    work->kernel = *(const matmul_kernel *)shape_choice_for(shape, size[1])->bound;
    const bool thin = work->matrices.size[1] < PACKING_ROWS && work->matrices.elements == 1;
    work->packs = size[1] >= PACKING_TOKENS && !thin;
    work->job_tokens = thin ? min_i64(size[1], DOTS_TOKENS_A_JOB) : size[1];
    work->unit_rows = DOTS_UNIT;
    if (work->packs)
        settle_packing(work);
    work->jobs = ceil_div(size[1], work->job_tokens);
    work->units = ceil_div(work->matrices.size[1], work->unit_rows);
    return (stage){run_items, work, size[2] * size[3] * work->jobs * work->units,
                   ceil_div(SMALLEST_SHARE, work->unit_rows * size[0] * work->job_tokens)};
}
