#include "runtime/graph/row_call.h"

enum { ELEMENTS_A_SHARE = 8192, ROW_COST = 32 /* in elements */ };
enum { PIECE = 4 * ROW_LONGEST_BLOCK }; /* elements of a long row that are one item */

/* In a transpose, a cache line serves this many rows. Narrow strips keep it until they come,
 * even at a stride that puts all lines in one set of the cache. */
enum { ROWS_A_LINE = 16, STRIP = 8 };

void row_call_run(const row_call *call, const row_box *box, const tile_set *tiles, runner *r)
{
    kernel_arg args[ROWS_MAX_ARGS];
    args[ROWS_WIDTH].number = box->count[0];
    args[ROWS_INNER].number = box->count[1];
    args[ROWS_OUTER].number = box->count[2];
    args[ROWS_TURNED].number = call->turned;
    args[ROWS_NUMBERS].pointer = call->numbers;
    args[ROWS_FAULT].pointer = &r->fault;
    kernel_arg *arg = args + ROWS_OPERANDS;
    for (int i = 0; i < call->operand_count; i++, arg += OPERAND_ARGS) {
        const bound_operand *o = &call->operands[i];
        const bool tiled = o->tile != IN_MEMORY;
        arg[OPERAND_DATA].pointer =
            tiled ? tiles->first + o->tile * tiles->spacing
                  : o->data + (box->first[0] >> o->block_shift) * o->stride[0] +
                        box->first[1] * o->stride[1] + box->first[2] * o->stride[2] +
                        box->first[3] * o->stride[3];
        arg[OPERAND_STEP].number = o->step;
        arg[OPERAND_INNER].number = tiled ? 4 * box->count[0] : o->stride[1];
        arg[OPERAND_OUTER].number = tiled ? tiles->stride : o->stride[2];
        arg[OPERAND_LIMIT].number = o->limit;
    }
    call->kernel(args);
}

row_box row_box_of(const int64_t size[4], int64_t row)
{
    if (row < size[1]) /* spares two divisions */
        return (row_box){{0, row}, {size[0], 1, 1}};
    const int64_t plane = row / size[1];
    return (row_box){{0, row % size[1], plane % size[2], plane / size[2]}, {size[0], 1, 1}};
}

static void run_in_strips(const row_call *call, int64_t strip, int64_t first, int64_t end,
                          runner *r)
{
    while (first < end) {
        row_box box = row_box_of(call->size, first);
        box.count[1] = min_i64(end - first, call->size[1] - box.first[1]);
        if (box.count[1] == call->size[1])
            box.count[2] = min_i64((end - first) / call->size[1], call->size[2] - box.first[2]);
        for (; box.first[0] < call->size[0]; box.first[0] += strip) {
            box.count[0] = min_i64(strip, call->size[0] - box.first[0]);
            row_call_run(call, &box, &(tile_set){0}, r);
        }
        first += box.count[1] * box.count[2];
    }
}

static void run_rows(const void *work, int64_t first, int64_t end, runner *r)
{
    const row_call *call = work;
    run_in_strips(call, call->size[0], first, end, r);
}

static void run_strips(const void *work, int64_t first, int64_t end, runner *r)
{
    const row_call *call = work;
    run_in_strips(call, max_i64(STRIP, call->block), first, end, r);
}

int64_t rows_a_share(int64_t width)
{
    return ceil_div(ELEMENTS_A_SHARE, width + ROW_COST);
}

static int64_t elements_of(const row_call *call)
{
    return call->size[0] * call->size[1] * call->size[2] * call->size[3];
}

static void run_pieces(const void *work, int64_t first, int64_t end, runner *r)
{
    const row_call *call = work;
    const int64_t start = first * PIECE, count = min_i64(end * PIECE, elements_of(call)) - start;
    row_call_run(call, &(row_box){{start}, {count, 1, 1}}, &(tile_set){0}, r);
}

/* In rows of one element, an index would pass for a dense operand. */
static bool is_one_row(const row_call *call)
{
    for (const bound_operand *o = call->operands; o < call->operands + call->operand_count; o++) {
        int64_t stride = o->stride[0] * (call->size[0] >> o->block_shift);
        for (int d = 1; d < 4; stride *= call->size[d++])
            if (call->size[d] > 1 && o->stride[d] != stride)
                return false;
    }
    return call->size[0] > 1;
}

static bool is_strided(const row_program *program)
{
    for (int i = 0; i < program->operand_count; i++)
        if (program->operands[i].access == ACCESS_STRIDED)
            return true;
    return false;
}

/* How many elements of a plain copy take as long as `width` of this program. Sharing a stage costs
 * up to a microsecond. */
static int64_t cost_of(const row_program *program, const row_call *call, int64_t width)
{
    bool slow = is_strided(program);
    for (const row_step *step = program->steps; step < program->steps + program->step_count; step++)
        slow |= step_is_slow(step->op) ||
                (step->op == STEP_STORE && call->operands[step->operand].block_shift);
    return width * program->operand_count / 2 + width * slow;
}

stage row_stage(const row_call *call, const row_program *program, bool whole_rows)
{
    if (!whole_rows && is_one_row(call))
        return (stage){run_pieces, call, ceil_div(elements_of(call), PIECE),
                       rows_a_share(cost_of(program, call, PIECE))};
    const int64_t rows = elements_of(call) / call->size[0],
                  fewest = rows_a_share(cost_of(program, call, call->size[0]));
    if (!whole_rows && is_strided(program) && rows >= 2 * (int64_t)ROWS_A_LINE)
        return (stage){run_strips, call, rows, max_i64(fewest, ROWS_A_LINE)};
    return (stage){run_rows, call, rows, fewest};
}
