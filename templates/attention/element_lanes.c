/* For few queries. Lanes are neighbouring elements of a row, which is decoded once, in registers,
 * for all queries of the block. Scores then have a position in each lane. */
#include "templates/attention/parts.h"
#include "templates/layout.h"

enum { SPARE_REGISTERS = 4 };

static ir_val lane_numbers(ir_builder *b, int first)
{
    int32_t numbers[MAX_FLOAT_LANES];
    for (int lane = 0; lane < MAX_FLOAT_LANES; lane++)
        numbers[lane] = first + lane;
    return ir_lanes(b, numbers);
}

static void load_queries(ir_builder *b, const attention_plan *p)
{
    const ir_val scale = broadcast_float(b, ir_at(ir_arg(b, IR_PTR, BEGIN_SCALE), 0));
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val source =
        ir_load(b, ir_scalar(IR_PTR), nth(b, ir_arg(b, IR_PTR, BEGIN_SOURCES), strip, 8));
    const ir_address to = nth(b, ir_arg(b, IR_PTR, BEGIN_QUERIES), strip, p->query_pitch);
    for (int v = 0; v < p->key.vectors; v++) {
        const ir_address from = ir_at(source, 4 * (int64_t)row_column(p, &p->key, v));
        ir_val query = ir_binary(b, IR_MUL, load_part(b, from, p->key.size), scale);
        if (v == p->key.vectors - 1 && row_overlap(p, &p->key))
            query = ir_select_negative(b, lane_numbers(b, -row_overlap(p, &p->key)),
                                       ir_floats(b, 0), query);
        ir_store(b, vectors_past(b, to, v), query);
    }
    ir_end(b);
}

/* Vectors of a row that are decoded at once, because they share a scale. */
static int decoded_together(const attention_plan *p, const cache_row *row)
{
    return (int)min_i64(ceil_div(row->format->elements, p->lanes), 4);
}

static ir_val load_query(const tile_update *u, int strip, int vector)
{
    const ir_address query = strip_of(ir_at(u->queries, 0), strip, u->plan->query_pitch);
    return load_floats(u->b, vectors_past(u->b, query, vector));
}

/* The pass over a tile's keys. */
typedef struct {
    const tile_update *u;
    row_run keys;
    ir_val last;               /* position; later ones repeat it, and mask() hides them */
    ir_val held[IR_MAX_LANES]; /* each query's first `held_vectors`, in registers */
    int held_vectors;
} key_pass;

/* The products of one key with each query, summed lane by lane. */
static void multiply_key(const key_pass *pass, ir_val position, ir_val *sums)
{
    ir_builder *b = pass->u->b;
    const attention_plan *p = pass->u->plan;
    const int run = decoded_together(p, &p->key);
    const ir_val key = row_in_run(b, pass->keys, ir_min(b, position, pass->last));
    ir_val vectors[MAX_ROW_VECTORS];
    prefetch_row(b, &p->key, pass->keys, key);
    for (int v = 0; v < p->key.vectors; v++) {
        if (v % run == 0)
            decode_row(b, p, &p->key, key, v, (int)min_i64(run, p->key.vectors - v), &vectors[v]);
        for (int s = 0; s < p->strips; s++) {
            const ir_val query =
                v < pass->held_vectors ? pass->held[v * p->strips + s] : load_query(pass->u, s, v);
            sums[s] =
                v ? ir_fma(b, vectors[v], query, sums[s]) : ir_binary(b, IR_MUL, vectors[v], query);
        }
    }
}

/* Half of the lanes then hold x's sums, and half y's. */
static ir_val fold(ir_builder *b, ir_val x, ir_val y)
{
    const ir_val evens = ir_as(b, IR_F32, ir_apply2(b, PRIM_EVENS, x, y));
    return ir_binary(b, IR_ADD, evens, ir_as(b, IR_F32, ir_apply2(b, PRIM_ODDS, x, y)));
}

static void multiply_keys(const key_pass *pass, ir_val position, int count, ir_val *sums)
{
    ir_builder *b = pass->u->b;
    if (count == 1) {
        multiply_key(pass, position, sums);
        return;
    }
    ir_val later[MAX_STRIPS] = {0};
    multiply_keys(pass, position, count / 2, sums);
    multiply_keys(pass, ir_immediate(b, IR_ADD, position, count / 2), count / 2, later);
    for (int s = 0; s < pass->u->plan->strips; s++)
        sums[s] = fold(b, sums[s], later[s]);
}

static ir_val fold_stored(ir_builder *b, ir_address vectors, int count)
{
    if (count == 1)
        return load_floats(b, vectors);
    const ir_val first = fold_stored(b, vectors, count / 2);
    return fold(b, first, fold_stored(b, vectors_past(b, vectors, count / 2), count / 2));
}

/* Keys that are folded in registers, where the shuffles overlap the products and the prefetches. */
static int keys_at_once(const ir_builder *b, const attention_plan *p)
{
    const int registers = b->target->registers - SPARE_REGISTERS;
    if (p->key.vectors <= 8 && 3 * p->strips <= registers)
        return 4;
    return p->key.vectors <= 16 && 2 * p->strips <= registers ? 2 : 1;
}

static void score(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const int at_once = keys_at_once(b, p), stored = p->lanes / at_once;
    const int room = b->target->registers - SPARE_REGISTERS - (1 + at_once / 2) * p->strips;
    const int pitch = stored * p->vector_bytes;
    key_pass pass = {.u = u, .held_vectors = (int)min_i64(room / p->strips, p->key.vectors)};
    pass.keys = row_argument(b, TILE_KEYS);
    pass.last = ir_immediate(b, IR_SUB, u->count, 1);
    for (int i = 0; i < pass.held_vectors * p->strips; i++)
        pass.held[i] = load_query(u, i % p->strips, i / p->strips);
    const ir_val partial = ir_stack(b, (int64_t)p->strips * pitch);

    const ir_val first = ir_for(b, ir_index(b, 0), u->count, p->lanes);
    const ir_val lane = ir_for(b, ir_index(b, 0), ir_index(b, p->lanes), at_once);
    ir_val sums[MAX_STRIPS] = {0};
    multiply_keys(&pass, ir_binary(b, IR_ADD, first, lane), at_once, sums);
    const ir_address slot = nth(b, partial, lane, p->vector_bytes / at_once);
    for (int s = 0; s < p->strips; s++)
        ir_store(b, strip_of(slot, s, pitch), sums[s]);
    ir_end(b);

    const ir_val scores = nth(b, u->scores, first, 4).base;
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val folded = fold_stored(b, nth(b, partial, strip, pitch), stored);
    ir_store(b, nth(b, scores, strip, p->score_pitch), folded);
    ir_end(b);
    ir_end(b);
}

static void hide_past_count(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val last = ir_immediate(b, IR_SUB, u->steps, 1);
    const ir_val live = ir_binary(b, IR_SUB, u->count, ir_immediate(b, IR_MUL, last, p->lanes));
    const ir_val limit = ir_broadcast(b, ir_convert(b, IR_I32, live));
    const ir_val inside = ir_binary(b, IR_SUB, lane_numbers(b, 0), limit);
    const ir_address first = nth(b, u->scores, last, p->vector_bytes);
    for (int s = 0; s < p->strips; s++) {
        const ir_address at = strip_of(first, s, p->score_pitch);
        ir_store(b, at,
                 ir_select_negative(b, inside, load_floats(b, at), ir_floats(b, HIDDEN_SCORE)));
    }
}

static void mask(const tile_update *u, ir_val biases)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    ir_if_less(b, ir_index(b, 0), u->masked);
    const ir_val step = ir_repeat(b, u->steps);
    const ir_address scores = nth(b, u->scores, step, p->vector_bytes);
    const ir_address halves = nth(b, biases, step, 2 * p->lanes);
    for (int s = 0; s < p->strips; s++) {
        const ir_address at = strip_of(scores, s, p->score_pitch);
        const ir_val bias = ir_read(b, PRIM_LOAD_F16, strip_of(halves, s, 2 * p->tile));
        ir_store(b, at, masked_score(b, load_floats(b, at), bias));
    }
    ir_end(b);
    ir_end(b);
    hide_past_count(u);
}

/* Some vectors of each strip's outputs, held in variables while the tile's values pass. */
typedef struct {
    int first, width;
    ir_val sums[MAX_STRIPS][MAX_ROW_VECTORS];
} value_pass;

/* Where a mask may hide a position, a weight of zero must not meet what its cell holds. */
static void add_values(const tile_update *u, const value_pass *pass, bool skip_zeros)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const row_run values = row_argument(b, TILE_VALUES);
    ir_val vectors[MAX_ROW_VECTORS];
    const ir_val position = ir_repeat(b, u->count);
    const ir_val value = row_in_run(b, values, position);
    prefetch_part(b, &p->value, values, value, pass->first, pass->width);
    decode_row(b, p, &p->value, value, pass->first, pass->width, vectors);
    const ir_address weights = nth(b, u->scores, position, 4);
    for (int s = 0; s < p->strips; s++) {
        const ir_address at = strip_of(weights, s, p->score_pitch);
        if (skip_zeros)
            ir_if_less(b, ir_const(b, ir_scalar(IR_U32), 0), ir_load(b, ir_scalar(IR_U32), at));
        const ir_val weight = broadcast_float(b, at);
        for (int v = 0; v < pass->width; v++)
            ir_set(b, pass->sums[s][v], ir_fma(b, weight, vectors[v], ir_get(b, pass->sums[s][v])));
        if (skip_zeros)
            ir_end(b);
    }
    ir_end(b);
}

static ir_address output_slot(const tile_update *u, int strip, int vector)
{
    const ir_address sums = strip_of(ir_at(u->sums, 0), strip, u->plan->sum_pitch);
    return vectors_past(u->b, sums, SUM_OUTPUTS + vector);
}

static void accumulate_all(const tile_update *u, bool skip_zeros)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    int widest = 8;
    while (widest > 1 && widest * (p->strips + 1) + 1 > b->target->registers)
        widest /= 2;
    for (value_pass pass = {0}; pass.first < p->outputs; pass.first += pass.width) {
        pass.width = (int)min_i64(widest, p->outputs - pass.first);
        for (int s = 0; s < p->strips; s++) {
            const ir_val decay = load_floats(b, vectors_past(b, ir_at(u->decay, 0), s));
            for (int v = 0; v < pass.width; v++) {
                const ir_val before = load_floats(b, output_slot(u, s, pass.first + v));
                pass.sums[s][v] = ir_var(b, ir_binary(b, IR_MUL, before, decay));
            }
        }
        add_values(u, &pass, skip_zeros);
        for (int s = 0; s < p->strips; s++)
            for (int v = 0; v < pass.width; v++)
                ir_store(b, output_slot(u, s, pass.first + v), ir_get(b, pass.sums[s][v]));
    }
}

static void accumulate(const tile_update *u)
{
    ir_if_less(u->b, ir_index(u->b, 0), u->masked);
    accumulate_all(u, true);
    ir_else(u->b);
    accumulate_all(u, false);
    ir_end(u->b);
}

static void store(ir_builder *b, const attention_plan *p, ir_address sums, ir_val factor,
                  ir_val outputs)
{
    const ir_val output = ir_load(b, ir_scalar(IR_PTR), ir_at(outputs, 0));
    for (int v = 0; v < p->outputs; v++) {
        const ir_val sum = load_floats(b, vectors_past(b, sums, v));
        store_part(b, ir_at(output, 4 * (int64_t)row_column(p, &p->value, v)), p->value.size,
                   ir_binary(b, IR_MUL, sum, factor));
    }
}

const lane_scheme element_lanes = {load_queries, score, mask, accumulate, store};
