/* Rows of the cache as blocks of integer codes, which meet int16 queries and weights in pairs.
 *
 * A tile's codes are first copied side by side, for one block of the row after another, and then
 * its scales. Keys are transposed from there, so that a lane is a position and nothing is summed
 * across lanes. For values, a lane is an element of two neighbouring positions. */
#include "templates/attention/parts.h"
#include "templates/integers.h"

/* A pass over the copy of a tile's keys or values. */
typedef struct {
    const tile_update *u;
    const cache_row *row;
    row_run rows;
    int blocks, run; /* in a row, and the bytes of one's codes */
    ir_val codes, scales;
} code_tile;

static void copy_bytes(ir_builder *b, ir_address to, ir_address from, int bytes)
{
    const ir_type part = {IR_U32, (int)min_i64(bytes, b->target->vector_bytes) / 4};
    for (int at = 0; at < bytes; at += ir_size(part))
        ir_store(b, ir_past(to, at), ir_load(b, part, ir_past(from, at)));
}

/* The last position is repeated up to a whole vector of them. */
static code_tile copy_tile(const tile_update *u, const cache_row *row, int argument)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    code_tile t = {u, row, row_argument(b, argument), row->size / CODES_A_BLOCK,
                   CODES_A_BLOCK * row->parts.code->bits / 8};
    t.codes = ir_immediate(b, IR_ADD, u->scores, (int64_t)p->strips * p->score_pitch);
    t.scales = ir_immediate(b, IR_ADD, t.codes, (int64_t)t.blocks * p->tile * t.run);
    const ir_val last = ir_immediate(b, IR_SUB, u->count, 1);
    const ir_val position = ir_repeat(b, ir_immediate(b, IR_MUL, u->steps, p->lanes));
    const ir_address from = ir_at(row_in_run(b, t.rows, ir_min(b, position, last)), 0);
    const ir_address codes = nth(b, t.codes, position, t.run);
    const ir_address scales = nth(b, t.scales, position, 2);
    for (int i = 0; i < t.blocks; i++) {
        const ir_address block = strip_of(from, i, row->format->bytes);
        copy_bytes(b, strip_of(codes, i, p->tile * t.run), ir_past(block, row->parts.codes_at),
                   t.run);
        ir_store(b, strip_of(scales, i, 2 * p->tile),
                 ir_load(b, ir_scalar(IR_U16), ir_past(block, row->parts.scale_at)));
    }
    ir_end(b);
    return t;
}

/* Of a block at a position. `table` is the codes or the scales, with `bytes` for each. */
static ir_address copied(const code_tile *t, ir_val table, int bytes, ir_val block, ir_val position)
{
    ir_builder *b = t->u->b;
    return nth(b, nth(b, table, block, t->u->plan->tile * bytes).base, position, bytes);
}

/* For a trip that does `count` of a pass's `units`, after `done`: its share of the next rows. */
static void prefetch_share(const code_tile *t, ir_val done, int count, int units_a_row)
{
    ir_builder *b = t->u->b;
    const ir_val first = ir_immediate(b, IR_DIV, done, units_a_row);
    for (int i = 0; i < ceil_div(count, units_a_row); i++)
        prefetch_row(b, t->row, t->rows, row_in_run(b, t->rows, ir_immediate(b, IR_ADD, first, i)));
}

/* The value of the code at bit `first` of each 16-bit lane, whose bits from `end` on are zero. */
static ir_val code_values(ir_builder *b, const cache_row *row, ir_val x, int first, int end)
{
    const int bits = row->parts.code->bits;
    if (!row->parts.zero)
        return shift_bits(b, shift_bits(b, ir_as(b, IR_I16, x), 16 - first - bits), bits - 16);
    x = shift_bits(b, ir_as(b, IR_U16, x), -first);
    if (first + bits < end)
        x = ir_immediate(b, IR_AND, x, (1 << bits) - 1);
    return ir_immediate(b, IR_SUB, x, row->parts.zero);
}

/* A word of codes has elements two apart in its halves, so each element gets such a partner. */
static void store_query(ir_builder *b, const attention_plan *p, const ir_val *vectors,
                        ir_address to)
{
    const ir_val partners = ir_immediate(b, IR_XOR, ir_lane_numbers(b, 0), 2);
    for (int v = 0; v < p->key.vectors; v++) {
        const ir_val other = ir_apply2(b, PRIM_PERMUTE, vectors[v], partners);
        ir_store(b, vectors_past(b, to, v), pack_pair(b, vectors[v], other, ir_floats(b, 1)));
    }
}

/* One block of a vector of keys, times each query. */
static void multiply_block(const code_tile *t, ir_address codes, ir_address queries, ir_val *sums)
{
    ir_builder *b = t->u->b;
    const attention_plan *p = t->u->plan;
    const int count = t->run / 4;
    ir_val words[CODES_A_BLOCK / 4] = {0};
    for (int i = 0; i < count; i++)
        words[i] = load_floats(b, vectors_past(b, codes, i));
    unzip(b, words, count, __builtin_ctz((unsigned)count));
    for (int s = 0; s < p->strips; s++)
        sums[s] = ir_splat(b, IR_I32, 0);
    for (int i = 0; i < count; i++) {
        for (int bit = 0; bit < 16; bit += t->row->parts.code->bits) {
            const ir_val pairs = code_values(b, t->row, words[i], bit, 16);
            const ir_address first = strip_of(queries, 4 * i + bit / 8 + bit % 8 / 4 * t->run, 4);
            for (int s = 0; s < p->strips; s++)
                sums[s] =
                    ir_accumulate(b, PRIM_DOT2_ADD, sums[s], pairs,
                                  ir_read(b, PRIM_BROADCAST, strip_of(first, s, p->query_pitch)));
        }
    }
}

static void score(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const code_tile t = copy_tile(u, &p->key, TILE_KEYS);
    ir_val totals[MAX_STRIPS], sums[MAX_STRIPS] = {0};
    const ir_val position = ir_for(b, ir_index(b, 0), u->count, p->lanes);
    for (int s = 0; s < p->strips; s++)
        totals[s] = ir_var(b, ir_floats(b, 0));
    const ir_val block = ir_repeat(b, ir_index(b, t.blocks));
    const ir_val earlier = ir_immediate(b, IR_MUL, position, t.blocks);
    prefetch_share(&t, ir_element(b, earlier, block, ir_index(b, p->lanes)), p->lanes, t.blocks);
    const ir_address queries = nth(b, u->queries, block, 4 * CODES_A_BLOCK);
    multiply_block(&t, copied(&t, t.codes, t.run, block, position), queries, sums);
    const ir_val scales = ir_read(b, PRIM_LOAD_F16, copied(&t, t.scales, 2, block, position));
    for (int s = 0; s < p->strips; s++) {
        const ir_val sum = ir_apply1(b, PRIM_TO_FLOAT, sums[s]);
        ir_set(b, totals[s], ir_fma(b, sum, scales, ir_get(b, totals[s])));
    }
    ir_end(b);
    const ir_address scores = nth(b, u->scores, position, 4);
    const ir_address steps = vectors_past(b, ir_at(u->queries, 0), p->key.vectors);
    for (int s = 0; s < p->strips; s++) {
        const ir_val step = load_floats(b, strip_of(steps, s, p->query_pitch));
        ir_store(b, strip_of(scores, s, p->score_pitch),
                 ir_binary(b, IR_MUL, ir_get(b, totals[s]), step));
    }
    ir_end(b);
}

/* Opens a loop over vectors of positions, and gives each strip's weights times a block's scales.
 * A weight of zero hides a scale that is not finite. */
static ir_val each_scaled_weight(const code_tile *t, ir_val block, ir_val *scaled)
{
    ir_builder *b = t->u->b;
    const attention_plan *p = t->u->plan;
    const ir_val position = ir_for(b, ir_index(b, 0), t->u->count, p->lanes);
    const ir_val scales = ir_read(b, PRIM_LOAD_F16, copied(t, t->scales, 2, block, position));
    const ir_address weights = nth(b, t->u->scores, position, 4);
    for (int s = 0; s < p->strips; s++) {
        const ir_val weight = load_floats(b, strip_of(weights, s, p->score_pitch));
        const ir_val unseen = ir_immediate(b, IR_SUB, ir_as(b, IR_I32, weight), 1);
        scaled[s] =
            ir_select_negative(b, unseen, ir_floats(b, 0), ir_binary(b, IR_MUL, weight, scales));
    }
    return position;
}

/* For one block: stores int16 [strip][tile], and a vector of its step for each strip. */
static void round_weights(const code_tile *t, ir_val block, ir_address weights, ir_address steps)
{
    ir_builder *b = t->u->b;
    const attention_plan *p = t->u->plan;
    const ir_val kept = ir_stack(b, 4 * (int64_t)p->strips * p->tile);
    ir_val largest[MAX_STRIPS], scaled[MAX_STRIPS] = {0}, factors[MAX_STRIPS];
    for (int s = 0; s < p->strips; s++)
        largest[s] = ir_var(b, ir_as(b, IR_I32, ir_floats(b, 1e-30f)));
    ir_address floats = nth(b, kept, each_scaled_weight(t, block, scaled), 4);
    for (int s = 0; s < p->strips; s++) {
        const ir_val size = magnitude(b, scaled[s]);
        ir_set(b, largest[s], ir_apply2(b, PRIM_MAX, ir_get(b, largest[s]), size));
        ir_store(b, strip_of(floats, s, 4 * p->tile), scaled[s]);
    }
    ir_end(b);
    for (int s = 0; s < p->strips; s++) {
        const ir_val most = ir_apply1(b, PRIM_MAX_LANES, ir_get(b, largest[s]));
        const ir_val step = times(b, ir_as(b, IR_F32, most), 1 / 32767.0f);
        ir_store(b, vectors_past(b, steps, s), step);
        factors[s] = ir_binary(b, IR_DIV, ir_floats(b, 1), step);
    }
    const ir_val position = ir_for(b, ir_index(b, 0), t->u->count, p->lanes);
    const ir_address to = nth(b, weights.base, position, 2);
    floats = nth(b, kept, position, 4);
    for (int s = 0; s < p->strips; s++) {
        const ir_val weight = load_floats(b, strip_of(floats, s, 4 * p->tile));
        ir_write(b, PRIM_STORE_I16, strip_of(to, s, 2 * p->tile),
                 ir_apply1(b, PRIM_ROUND, ir_binary(b, IR_MUL, weight, factors[s])));
    }
    ir_end(b);
}

/* A slice of a block is two codes for each lane, which add to two vectors of outputs. */
typedef ir_val slice_sums[MAX_STRIPS][2];

static void add_two_values(const code_tile *t, ir_address codes, ir_address weights,
                           slice_sums sums)
{
    ir_builder *b = t->u->b;
    const attention_plan *p = t->u->plan;
    const int bits = t->row->parts.code->bits;
    const primitive load = bits == 8 ? PRIM_LOAD_U16 : PRIM_LOAD_U8;
    const ir_val first = ir_read(b, load, codes);
    const ir_val both =
        ir_binary(b, IR_OR, first, shift_bits(b, ir_read(b, load, ir_past(codes, t->run)), 16));
    ir_val pairs[2];
    for (int i = 0; i < 2; i++)
        pairs[i] = code_values(b, t->row, both, i * bits, 2 * bits);
    for (int s = 0; s < p->strips; s++) {
        const ir_val weight = ir_read(b, PRIM_BROADCAST, strip_of(weights, s, 2 * p->tile));
        for (int i = 0; i < 2; i++)
            ir_set(b, sums[s][i],
                   ir_accumulate(b, PRIM_DOT2_ADD, ir_get(b, sums[s][i]), pairs[i], weight));
    }
}

static void add_slice(const code_tile *t, ir_val slice, ir_val weights, ir_val steps)
{
    ir_builder *b = t->u->b;
    const attention_plan *p = t->u->plan;
    const int slices = CODES_A_BLOCK / 2 / p->lanes, trip = (int)min_i64(8, p->lanes);
    const ir_val block = ir_immediate(b, IR_SHR, slice, __builtin_ctz((unsigned)slices));
    const ir_val codes =
        nth(b, t->codes, ir_immediate(b, IR_AND, slice, slices - 1), t->run / slices).base;
    const ir_val earlier = ir_binary(b, IR_MUL, slice, t->u->count);
    const ir_val own = nth(b, weights, block, 2 * p->strips * p->tile).base;
    slice_sums sums = {0};
    for (int i = 0; i < 2 * p->strips; i++)
        sums[i / 2][i % 2] = ir_var(b, ir_splat(b, IR_I32, 0));
    const ir_val position = ir_for(b, ir_index(b, 0), t->u->count, trip);
    prefetch_share(t, ir_binary(b, IR_ADD, earlier, position), trip, slices * t->blocks);
    const ir_address from = copied(t, codes, t->run, block, position);
    const ir_address factors = nth(b, own, position, 2);
    for (int i = 0; i < trip; i += 2)
        add_two_values(t, strip_of(from, i, t->run), strip_of(factors, i, 2), sums);
    ir_end(b);
    const ir_address outputs =
        vectors_past(b, nth(b, t->u->sums, slice, 2 * p->vector_bytes), SUM_OUTPUTS);
    const ir_address own_steps = nth(b, steps, block, p->strips * p->vector_bytes);
    for (int s = 0; s < p->strips; s++) {
        const ir_val step = load_floats(b, vectors_past(b, own_steps, s));
        for (int i = 0; i < 2; i++) {
            const ir_address at = strip_of(vectors_past(b, outputs, i), s, p->sum_pitch);
            const ir_val sum = ir_apply1(b, PRIM_TO_FLOAT, ir_get(b, sums[s][i]));
            ir_store(b, at, ir_fma(b, sum, step, load_floats(b, at)));
        }
    }
}

static void accumulate(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const code_tile t = copy_tile(u, &p->value, TILE_VALUES);
    const int weight_bytes = 2 * p->strips * p->tile, step_bytes = p->strips * p->vector_bytes;
    const ir_val weights = ir_stack(b, (int64_t)t.blocks * weight_bytes);
    const ir_val steps = ir_stack(b, (int64_t)t.blocks * step_bytes);
    const ir_val block = ir_repeat(b, ir_index(b, t.blocks));
    const ir_address own = nth(b, weights, block, weight_bytes);
    round_weights(&t, block, own, nth(b, steps, block, step_bytes));
    ir_end(b);
    add_slice(&t, ir_repeat(b, ir_index(b, p->outputs / 2)), weights, steps);
    ir_end(b);
}

/* A slice of bytes has its even elements, then its odd ones, and so many unzips are one zip.
 * A slice of nibbles has a vector of each half of its block. */
static void order(ir_builder *b, const attention_plan *p, ir_val *outputs)
{
    const int vectors = CODES_A_BLOCK / p->lanes;
    for (ir_val *block = outputs; block < outputs + p->outputs; block += vectors) {
        ir_val sliced[CODES_A_BLOCK / 4];
        for (int v = 0; v < vectors; v++)
            sliced[v] = block[v];
        for (int v = 0; v < vectors; v++)
            if (p->value.parts.code->bits == 4)
                block[v / 2 + v % 2 * vectors / 2] = sliced[v];
            else if (v % 2 == 0)
                unzip(b, block + v, 2, __builtin_ctz((unsigned)p->lanes));
    }
}

const row_scheme code_rows = {store_query, NULL, score, accumulate, order};
