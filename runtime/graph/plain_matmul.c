#include "runtime/graph/plain_matmul.h"

#include "templates/graph/dots.h"

enum {
    PACKING_TOKENS = 24,      /* that repay packing */
    DOTS_UNIT = 16,           /* rows: a cache line of outputs */
    PACKED_BYTES = 128 << 10, /* in a unit, unless one register tile has more */
};

bsk_shape plain_shape(const format_entry *format)
{
    return (bsk_shape){format->format->name, 32, ROW_LONGEST_BLOCK};
}

/* A job's rows of a matrix, and its first token's input and output. */
typedef struct {
    const uint8_t *matrix, *input, *output;
    int64_t tokens;
} plain_job;

static plain_job locate_job(const plain_matmul *w, int64_t index)
{
    const view *a = &w->matrices, *b = &w->input, *c = &w->output;
    const int64_t first = index % w->jobs * w->job_tokens, j = index / w->jobs % b->size[2],
                  k = index / w->jobs / b->size[2];
    return (plain_job){a->data + j * a->size[2] / b->size[2] * a->stride[2] +
                           k * a->size[3] / b->size[3] * a->stride[3],
                       b->data + first * b->stride[1] + j * b->stride[2] + k * b->stride[3],
                       c->data + first * c->stride[1] + j * c->stride[2] + k * c->stride[3],
                       min_i64(w->job_tokens, b->size[1] - first)};
}

static void multiply_in_place(const plain_matmul *w, const plain_job *job, int64_t first,
                              int64_t end)
{
    w->dots((kernel_arg[DOTS_ARGS]){
        [DOTS_MATRIX].pointer = job->matrix + first * w->matrices.stride[1],
        [DOTS_MATRIX_STRIDE].number = w->matrices.stride[1],
        [DOTS_ROWS].number = end - first,
        [DOTS_COLS].number = w->matrices.size[0],
        [DOTS_INPUT].pointer = job->input,
        [DOTS_INPUT_STRIDE].number = w->input.stride[1],
        [DOTS_TOKENS].number = job->tokens,
        [DOTS_OUTPUT].pointer = job->output + 4 * first,
        [DOTS_OUTPUT_STRIDE].number = w->output.stride[1],
    });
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
            prepare_tokens(&w->kernel, (strided_rows){job.input, w->input.stride[1]},
                           w->matrices.size[0], &tokens);
        r->kept = index + 1;
        pack_and_multiply(w, &job, row, end_row, &tokens, r);
    }
}

/* Lone tokens that share a matrix become the tokens of one multiply. */
static void fold_sharers(view *v, int64_t sharers)
{
    v->size[1] = sharers;
    v->stride[1] = v->stride[2];
    v->size[2] /= sharers;
    v->stride[2] *= sharers;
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

stage plain_matmul_settle(plain_matmul *work)
{
    const int64_t *size = work->input.size, sharers = size[2] / work->matrices.size[2];
    work->packs = size[1] >= PACKING_TOKENS;
    if (size[1] == 1) {
        fold_sharers(&work->input, sharers);
        fold_sharers(&work->output, sharers);
    }
    work->job_tokens = size[1];
    work->unit_rows = DOTS_UNIT;
    if (work->packs)
        settle_packing(work);
    work->jobs = ceil_div(size[1], work->job_tokens);
    work->units = ceil_div(work->matrices.size[1], work->unit_rows);
    return (stage){run_items, work, size[2] * size[3] * work->jobs * work->units,
                   ceil_div(SMALLEST_SHARE, work->unit_rows * size[0] * work->job_tokens)};
}
