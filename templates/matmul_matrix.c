/* The register tile's products on a matrix instruction, which takes several tokens at once.
 *
 * With tile registers, a panel's steps are already the rows of the right-hand tile, and the tokens'
 * records those of the left-hand one. With PRIM_DOT8_2X2, a vector holds two steps of two rows or
 * of two tokens. Either way the sums come back with lanes for rows, and are scaled as any others.
 */
#include "templates/matmul_parts.h"

/* The sums of panel r are in tile r. */
enum { LEFT_TILE = MAX_PANELS, RIGHT_TILE, RIGHT_TILES = TILES - RIGHT_TILE };

bool takes_tiles(const weight_slice *s, int tokens)
{
    return s->plan->matrix == MATRIX_TILES && tokens == s->b->target->tile_rows;
}

/* Columns in one product of tiles. */
static int tile_depth(const matmul_plan *p)
{
    return p->integer ? p->codes.run * STEP : CHUNK;
}

tile_set start_tiles(ir_builder *b, const matmul_plan *p)
{
    const int tokens = b->target->tile_rows, steps = tile_depth(p) / p->columns;
    tile_shape shapes[TILES] = {[LEFT_TILE] = {tokens, 4 * steps}};
    for (int r = 0; r < p->panels; r++) {
        shapes[r] = (tile_shape){tokens, b->target->vector_bytes};
        shapes[RIGHT_TILE + r % RIGHT_TILES] = (tile_shape){steps, b->target->vector_bytes};
    }
    return tiles_start(b, shapes);
}

static void multiply_panel(const weight_slice *s, int panel, ir_address weights, int64_t stride)
{
    const int right = RIGHT_TILE + panel % RIGHT_TILES;
    tile_load(s->tiles, right, weights, stride);
    tile_multiply(s->tiles, s->plan->integer ? PRIM_DOT4 : PRIM_DOT2_BF16, panel, LEFT_TILE, right);
}

ir_val sum_group_in_tiles(const weight_slice *s, const weight_cursor *at, ir_val records, int group)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const int64_t stride = 4 * (int64_t)p->tile_rows;
    const ir_val cells = ir_stack(b, b->target->tile_rows * stride);
    tile_load(s->tiles, LEFT_TILE, ir_at(records, (int64_t)group * tile_depth(p)), p->token_bytes);
    for (int r = 0; r < p->panels; r++) {
        tile_zero(s->tiles, r);
        multiply_panel(s, r, unpacked_slot(s, at, r, group * p->codes.run), stride);
    }
    for (int r = 0; r < p->panels; r++)
        tile_store(s->tiles, r, vector_at(b, cells, r), stride);
    return cells;
}

void multiply_floats_in_tiles(const weight_slice *s, ir_val activations, ir_val sums)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const int64_t stride = 4 * (int64_t)p->tile_rows;
    for (int r = 0; r < p->panels; r++)
        tile_load(s->tiles, r, vector_at(b, sums, r), stride);
    const ir_val block = ir_repeat(b, s->blocks); /* a block of bare values is one chunk */
    const weight_cursor at = block_cursor(s, block);
    prefetch_weights(s, block, CHUNK);
    const ir_val records = ir_element(b, activations, block, ir_index(b, p->block_bytes));
    tile_load(s->tiles, LEFT_TILE, ir_at(records, 0), p->token_bytes);
    for (int r = 0; r < p->panels; r++)
        multiply_panel(s, r, ir_at(at.packed[r], 0), b->target->vector_bytes);
    ir_end(b);
    for (int r = 0; r < p->panels; r++)
        tile_store(s->tiles, r, vector_at(b, sums, r), stride);
}

/* The low or high halves of x and y, in turn, in units of `kind`. */
static ir_val interleave(ir_builder *b, ir_kind kind, ir_val x, ir_val y, int high)
{
    const int count = ir_vector(b, kind).lanes;
    ir_val sources[2], lanes[IR_MAX_LANES];
    sources[0] = ir_as(b, kind, x);
    sources[1] = ir_as(b, kind, y);
    for (int i = 0; i < count; i++)
        lanes[i] = ir_lane(b, sources[i % 2], (high * count + i) / 2);
    return ir_from_lanes(b, lanes, count);
}

void pair_steps(ir_builder *b, ir_val steps[2])
{
    const ir_val low_rows = interleave(b, IR_U32, steps[0], steps[1], 0);
    steps[1] = interleave(b, IR_U32, steps[0], steps[1], 1);
    steps[0] = low_rows;
}

/* Two steps of a token and of the next. The last of an odd count is paired with itself. */
static ir_val token_pair(const weight_slice *s, ir_val records, int token, int tokens, int step)
{
    ir_val four_steps[2];
    for (int i = 0; i < 2; i++) {
        const int64_t record = min_i64(token + i, tokens - 1) * s->plan->token_bytes;
        four_steps[i] = ir_load(s->b, ir_vector(s->b, IR_I64),
                                ir_past(vector_at(s->b, records, step / 4), record));
    }
    return interleave(s->b, IR_I64, four_steps[0], four_steps[1], step / 2 % 2);
}

void sum_group_in_pairs(const weight_slice *s, const weight_cursor *at, ir_val records, int tokens,
                        int group, ir_val *sums)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    /* For each pair of tokens and each panel: its low rows with both tokens, and its high ones. */
    ir_val squares[MAX_TILE_TOKENS / 2][MAX_PANELS][2] = {0};
    for (int step = group * p->codes.run; step < (group + 1) * p->codes.run; step += 2) {
        ir_val values[MAX_TILE_TOKENS / 2];
        for (int token = 0; token < tokens; token += 2)
            values[token / 2] = token_pair(s, records, token, tokens, step);
        for (int half = 0; half < 2 * p->panels; half++) {
            const ir_val weights = load_weights(s, at, half / 2, step + half % 2);
            for (int token = 0; token < tokens; token += 2) {
                ir_val *square = &squares[token / 2][half / 2][half % 2];
                const ir_val before = square->id ? *square : ir_splat(b, IR_I32, 0);
                *square = ir_accumulate(b, PRIM_DOT8_2X2, before, weights, values[token / 2]);
            }
        }
    }
    for (int cell = 0; cell < tokens * p->panels; cell++) {
        const int token = cell / p->panels;
        const ir_val *halves = squares[token / 2][cell % p->panels];
        sums[cell] = ir_apply2(b, token % 2 ? PRIM_ODDS : PRIM_EVENS, halves[0], halves[1]);
    }
}
