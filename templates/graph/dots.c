#include "templates/graph/dots.h"

#include "jit/primitives.h"
#include "templates/graph/decode.h"
#include "templates/graph/ragged.h"

enum { MOST_ROWS = 4, MOST_TOKENS = 4, RUN = 32 /* elements that are decoded at once */ };
/* Rows are prefetched a tile ahead, and short ones further: a cache's keys lie too far apart for
 * the hardware to follow. */
enum { SHORT_ROW = 512, SHORT_ROWS_AHEAD = 16, LINE = 64 };

typedef struct {
    ir_builder *b;
    const weight_format *format;
    int lanes, trip, rows, tokens;
    ir_val row_numbers[MOST_ROWS], matrix[MOST_ROWS], ahead;
    ir_val sums[MOST_ROWS][MOST_TOKENS];
} dot_tile;

static void add_products(const dot_tile *t, const ir_val *matrix, const ir_val *input)
{
    ir_builder *b = t->b;
    const int run = t->trip < RUN ? t->trip : RUN;
    for (int first = 0; first < t->trip; first += run) {
        for (int r = 0; r < t->rows; r++) {
            ir_val weights[RUN / 4];
            decode_vectors(b, t->format, ir_at(matrix[r], 0), first, run / t->lanes, weights);
            for (int i = 0; i < run / t->lanes * t->tokens; i++) {
                const int vector = i / t->tokens, token = i % t->tokens;
                const ir_val x =
                    ir_load(b, ir_vector(b, IR_F32),
                            ir_at(input[token], 4 * (int64_t)(first + vector * t->lanes)));
                ir_set(b, t->sums[r][token],
                       ir_fma(b, weights[vector], x, ir_get(b, t->sums[r][token])));
            }
        }
    }
}

/* A copy of the last, few elements of a row, filled up to a vector with zeros. */
static ir_val padded(ir_builder *b, ir_val from, ir_val count, int bytes)
{
    const ir_val copy = ir_stack(b, b->target->vector_bytes);
    ir_store(b, ir_at(copy, 0), collect_elements(b, from, ir_index(b, bytes), count, bytes));
    return copy;
}

/* One trip from a column on. With `remaining`, a ragged one. */
static void add_columns(const dot_tile *t, const ir_val *inputs, ir_val column, ir_val remaining)
{
    ir_builder *b = t->b;
    const weight_format *f = t->format;
    const ir_val block = ir_immediate(b, IR_SHR, column, __builtin_ctz((unsigned)f->elements));
    ir_val matrix[MOST_ROWS] = {0}, input[MOST_TOKENS] = {0};
    for (int r = 0; r < t->rows; r++) {
        matrix[r] = ir_element(b, t->matrix[r], block, ir_index(b, f->bytes));
        const ir_val later = ir_binary(b, IR_ADD, matrix[r], t->ahead);
        for (int byte = 0; byte < t->trip / f->elements * f->bytes; byte += LINE)
            ir_read(b, PRIM_PREFETCH_FAR, ir_at(later, byte));
        matrix[r] = remaining.id ? padded(b, matrix[r], remaining, f->bytes) : matrix[r];
    }
    for (int i = 0; i < t->tokens; i++) {
        input[i] = ir_element(b, inputs[i], column, ir_index(b, 4));
        input[i] = remaining.id ? padded(b, input[i], remaining, 4) : input[i];
    }
    add_products(t, matrix, input);
}

static ir_val token_row(ir_builder *b, int base, int stride, ir_val first, int token)
{
    const ir_val start = ir_arg(b, IR_PTR, base), step = ir_arg(b, IR_I64, stride);
    return ir_element(b, start, ir_immediate(b, IR_ADD, first, token), step);
}

/* Vectors are folded in pairs, until each lane has one whole sum. */
static void store_tile(const dot_tile *t, ir_val first_token)
{
    ir_builder *b = t->b;
    ir_val sums[MOST_ROWS * MOST_TOKENS] = {0};
    for (int i = 0; i < t->rows * t->tokens; i++)
        sums[i] = ir_get(b, t->sums[i % t->rows][i / t->rows]);
    for (int width = t->lanes, count = t->rows * t->tokens; width > 1; width /= 2) {
        for (int i = 0; i < count; i += 2)
            sums[i / 2] = ir_apply2(b, PRIM_ADD_PAIRS, sums[i], sums[i + (i + 1 < count)]);
        count = (count + 1) / 2;
    }
    for (int token = 0, i = 0; token < t->tokens; token++) {
        const ir_val output = token_row(b, DOTS_OUTPUT, DOTS_OUTPUT_STRIDE, first_token, token);
        for (int r = 0; r < t->rows; r++, i++) {
            const ir_val sum = ir_lane(b, sums[i / t->lanes], i % t->lanes);
            ir_store(b, ir_at(ir_element(b, output, t->row_numbers[r], ir_index(b, 4)), 0), sum);
        }
    }
}

static void multiply_tile(dot_tile *t, ir_val first_token)
{
    ir_builder *b = t->b;
    ir_val inputs[MOST_TOKENS] = {0};
    for (int i = 0; i < t->tokens; i++) {
        inputs[i] = token_row(b, DOTS_INPUT, DOTS_INPUT_STRIDE, first_token, i);
        for (int r = 0; r < t->rows; r++)
            t->sums[r][i] = ir_var(b, ir_floats(b, 0));
    }
    const ir_val cols = ir_arg(b, IR_I64, DOTS_COLS),
                 whole = ir_immediate(b, IR_AND, cols, -t->trip);
    add_columns(t, inputs, ir_for(b, ir_index(b, 0), whole, t->trip), (ir_val){0});
    ir_end(b);
    if (t->format->elements == 1) {
        ir_if_less(b, whole, cols);
        add_columns(t, inputs, whole, ir_binary(b, IR_SUB, cols, whole));
        ir_end(b);
    }
    store_tile(t, first_token);
}

void dots_build(ir_builder *b, const weight_format *format)
{
    dot_tile t = {b, format, .lanes = ir_vector(b, IR_F32).lanes};
    t.trip = format->elements > 1 ? format->elements : t.lanes;
    t.rows = t.trip > RUN ? 1 : b->target->registers > 16 ? MOST_ROWS : MOST_ROWS / 2;
    ir_function(b, "dots");
    const ir_val rows = ir_arg(b, IR_I64, DOTS_ROWS), tokens = ir_arg(b, IR_I64, DOTS_TOKENS);
    const ir_val matrix = ir_arg(b, IR_PTR, DOTS_MATRIX),
                 stride = ir_arg(b, IR_I64, DOTS_MATRIX_STRIDE);
    const ir_val last = ir_immediate(b, IR_SUB, rows, 1), cols = ir_arg(b, IR_I64, DOTS_COLS);
    const ir_val short_row = ir_index(b, SHORT_ROW), near = ir_immediate(b, IR_MUL, stride, t.rows);
    t.ahead =
        ir_choose(b, cols, short_row, ir_immediate(b, IR_MUL, stride, SHORT_ROWS_AHEAD), near);
    const ir_val first = ir_for(b, ir_index(b, 0), rows, t.rows);
    for (int r = 0; r < t.rows; r++) { /* a tile that reaches past the rows does the last again */
        t.row_numbers[r] = ir_min(b, ir_immediate(b, IR_ADD, first, r), last);
        t.matrix[r] = ir_element(b, matrix, t.row_numbers[r], stride);
    }
    /* The decoding of blocks is too long to write out for every count of tokens. */
    const ir_val next = ir_var(b, ir_index(b, 0));
    for (t.tokens = MOST_TOKENS; t.tokens > 0;
         t.tokens -= format->elements > 1 ? MOST_TOKENS - 1 : 1) {
        const ir_val start = ir_get(b, next);
        const ir_val token =
            ir_for(b, start, ir_immediate(b, IR_SUB, tokens, t.tokens - 1), t.tokens);
        multiply_tile(&t, token);
        ir_set(b, next, ir_immediate(b, IR_ADD, token, t.tokens));
        ir_end(b);
    }
    ir_end(b);
    ir_end(b);
}
