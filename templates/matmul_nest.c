/* The loops around the register tile, for one token and for many:
 *
 *     for each slice of columns
 *         for each tile of rows: unpack its slice, if the plan does
 *             for each tile of tokens: multiply, into sums[row tile][token][panel]
 *     store the sums
 *
 * The sums are in scratch memory, so only the last loop knows of ragged rows. */
#include "templates/matmul_parts.h"

typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    ir_val rows, tiles, tokens;
    ir_val blocks, panel_bytes; /* of a whole row, and of a whole panel */
    ir_val sums, tile_sums_bytes;
    ir_val token_pace; /* the prefetch pace of a tile of one token */
} nest;

void copy_floats(ir_builder *b, ir_val to, ir_val from, ir_val count)
{
    const ir_val offset = ir_for(b, ir_index(b, 0), ir_immediate(b, IR_MUL, count, 4), 4);
    const ir_val value =
        ir_load(b, ir_scalar(IR_U32), ir_at(ir_binary(b, IR_ADD, from, offset), 0));
    ir_store(b, ir_at(ir_binary(b, IR_ADD, to, offset), 0), value);
    ir_end(b);
}

static ir_val divide_up(ir_builder *b, ir_val x, int y)
{
    return ir_immediate(b, IR_DIV, ir_immediate(b, IR_ADD, x, y - 1), y);
}

static void clear_sums(const nest *n)
{
    ir_builder *b = n->b;
    const ir_val end = ir_element(b, n->sums, n->tiles, n->tile_sums_bytes);
    const ir_val cells = ir_for(b, n->sums, end, 4 * (int64_t)n->plan->tile_rows);
    for (int r = 0; r < n->plan->panels; r++)
        ir_store(b, vector_at(b, cells, r), ir_floats(b, 0));
    ir_end(b);
}

/* How far ahead in memory lie the weights that come next: the next tile's slice, or after the last
 * tile the first one's next columns, or after those the first columns of the next call's rows. */
static ir_val prefetch_lead(const nest *n, ir_val tile, ir_val slice_offset)
{
    ir_builder *b = n->b;
    const matmul_plan *p = n->plan;
    const int64_t slice_bytes = (int64_t)p->slice_blocks * p->layout->bytes * p->lanes;
    const ir_val tile_bytes = ir_immediate(b, IR_MUL, n->panel_bytes, p->panels);
    /* A slice that is unpacked or read again must be whole before its turn. Larger counts of tokens
     * are tuned that way, so they keep to it even where one tile takes them all. */
    const ir_val one_pass = ir_index(
        b, p->unpacked ? 0 : min_i64(p->knobs.value[KNOB_TOKENS], token_buckets[1].typical));
    /* So must a block that is decoded as a whole. */
    const int64_t whole_block = p->layout->whole ? slice_bytes / p->slice_blocks : 0;
    const ir_val whole_slice =
        ir_choose(b, one_pass, n->tokens, ir_index(b, slice_bytes), ir_index(b, whole_block));
    const ir_val distance = ir_binary(b, IR_ADD, ir_arg(b, IR_I64, MULTIPLY_PREFETCH), whole_slice);
    const ir_val in_first_tile =
        ir_binary(b, IR_SUB, distance, ir_binary(b, IR_MUL, tile, tile_bytes));
    const ir_val in_next_call =
        ir_binary(b, IR_ADD, distance, ir_binary(b, IR_SUB, tile_bytes, n->panel_bytes));
    const ir_val middle =
        ir_immediate(b, IR_ADD, ir_binary(b, IR_ADD, slice_offset, distance), slice_bytes / 2);
    const ir_val after_last = ir_choose(b, middle, n->panel_bytes, in_first_tile, in_next_call);
    return ir_choose(b, ir_immediate(b, IR_ADD, tile, 1), n->tiles, tile_bytes, after_last);
}

static weight_slice locate_slice(const nest *n, ir_val tile, ir_val first_block)
{
    ir_builder *b = n->b;
    const matmul_plan *p = n->plan;
    weight_slice s = {.b = b,
                      .plan = p,
                      .panels = p->panels,
                      .panel_bytes = n->panel_bytes,
                      .unpacked = ir_arg(b, IR_PTR, MULTIPLY_SCRATCH)};
    s.blocks =
        ir_min(b, ir_binary(b, IR_SUB, n->blocks, first_block), ir_index(b, p->slice_blocks));
    const ir_val offset =
        ir_immediate(b, IR_MUL, first_block, (int64_t)p->layout->bytes * p->lanes);
    const ir_val start = ir_binary(b, IR_ADD, ir_arg(b, IR_PTR, MULTIPLY_WEIGHTS), offset);
    const ir_val first = ir_immediate(b, IR_MUL, tile, p->panels);
    s.last_panel = ir_binary(
        b, IR_SUB, ir_immediate(b, IR_DIV, ir_immediate(b, IR_SUB, n->rows, 1), p->lanes), first);
    s.packed[0] = ir_element(b, start, first, n->panel_bytes);
    for (int r = 1; r < p->panels; r++)
        s.packed[r] = panel_start(&s, ir_index(b, r));
    s.lead = prefetch_lead(n, tile, offset);
    return s;
}

/* Whole tiles of tokens, then narrower ones for the rest. */
static void multiply_tokens(const nest *n, const weight_slice *s, ir_val activations, ir_val sums)
{
    ir_builder *b = n->b;
    const matmul_plan *p = n->plan;
    const ir_val done = ir_var(b, ir_index(b, 0));
    const ir_val columns = ir_immediate(b, IR_MUL, s->blocks, p->layout->elements);
    const ir_val token_share =
        ir_immediate(b, IR_SHR, ir_binary(b, IR_MUL, columns, n->token_pace), PACE_SHIFT);
    for (int width = p->knobs.value[KNOB_TOKENS]; width > 0; width = (int)min_i64(width - 1, 4)) {
        const ir_val end = ir_immediate(b, IR_SUB, n->tokens, width - 1);
        const ir_val token = ir_for(b, ir_get(b, done), end, width);
        const ir_val values = ir_element(b, activations, token, ir_index(b, p->token_bytes));
        weight_slice turn = *s;
        turn.lead = ir_element(b, s->lead, token, token_share);
        turn.pace = ir_immediate(b, IR_MUL, n->token_pace, width);
        multiply_tile(&turn, width, values,
                      ir_element(b, sums, token, ir_index(b, 4 * (int64_t)p->tile_rows)));
        ir_set(b, done, ir_immediate(b, IR_ADD, token, width));
        ir_end(b);
    }
}

static void store_sums(const nest *n)
{
    ir_builder *b = n->b;
    const matmul_plan *p = n->plan;
    const ir_val tile_bytes = ir_index(b, 4 * (int64_t)p->tile_rows);
    const ir_val output = ir_arg(b, IR_PTR, MULTIPLY_OUTPUT),
                 stride = ir_arg(b, IR_I64, MULTIPLY_OUTPUT_STRIDE);
    const ir_val token = ir_repeat(b, n->tokens);
    const ir_val token_output = ir_element(b, output, token, stride);
    const ir_val token_sums = ir_element(b, n->sums, token, tile_bytes);
    const ir_val tile = ir_repeat(b, n->tiles);
    const ir_val to = ir_element(b, token_output, tile, tile_bytes);
    const ir_val from = ir_element(b, token_sums, tile, n->tile_sums_bytes);
    const ir_val rows = ir_binary(b, IR_SUB, n->rows, ir_immediate(b, IR_MUL, tile, p->tile_rows));
    ir_if_less(b, rows, ir_index(b, p->tile_rows));
    copy_floats(b, to, from, rows);
    ir_else(b);
    for (int r = 0; r < p->panels; r++)
        ir_store(b, vector_at(b, to, r), ir_load(b, ir_vector(b, IR_F32), vector_at(b, from, r)));
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

static void build_multiply(ir_builder *b, const matmul_plan *p)
{
    ir_function(b, "multiply");
    nest n = {.b = b, .plan = p};
    n.rows = ir_arg(b, IR_I64, MULTIPLY_ROWS);
    n.tiles = divide_up(b, n.rows, p->tile_rows);
    n.tokens = ir_arg(b, IR_I64, MULTIPLY_TOKENS);
    n.blocks = ir_arg(b, IR_I64, MULTIPLY_BLOCKS);
    n.panel_bytes = ir_immediate(b, IR_MUL, n.blocks, (int64_t)p->layout->bytes * p->lanes);
    n.sums =
        ir_immediate(b, IR_ADD, ir_arg(b, IR_PTR, MULTIPLY_SCRATCH), matmul_scratch_bytes(p, 0, 0));
    n.tile_sums_bytes = ir_immediate(b, IR_MUL, n.tokens, 4 * (int64_t)p->tile_rows);
    const int64_t column_bytes =
        (int64_t)PACE_ONE * p->layout->bytes * p->lanes / p->layout->elements;
    n.token_pace = ir_binary(b, IR_DIV, ir_index(b, column_bytes), n.tokens);
    clear_sums(&n);
    const tile_set tiles = p->matrix == MATRIX_TILES ? start_tiles(b, p) : (tile_set){0};

    const ir_val activations = ir_var(b, ir_arg(b, IR_PTR, MULTIPLY_ACTIVATIONS));
    const ir_val first_block = ir_for(b, ir_index(b, 0), n.blocks, p->slice_blocks);
    const ir_val tile = ir_repeat(b, n.tiles);
    weight_slice slice = locate_slice(&n, tile, first_block);
    slice.tiles = &tiles;
    if (p->unpacked)
        unpack_slice(&slice);
    const ir_val sums = ir_element(b, n.sums, tile, n.tile_sums_bytes);
    multiply_tokens(&n, &slice, ir_get(b, activations), sums);
    ir_end(b);
    ir_advance(b, activations, ir_arg(b, IR_I64, MULTIPLY_SLICE_STRIDE));
    ir_end(b);

    if (p->matrix == MATRIX_TILES)
        tiles_end(&tiles);
    store_sums(&n);
    ir_end(b);
}

void matmul_build(ir_builder *b, const matmul_plan *plan)
{
    build_prepare(b, plan);
    build_multiply(b, plan);
}
