/* For few queries. Each row of the cache is decoded once, in registers, for all queries of the
 * block. Scores have a position in each lane, and outputs an element. */
#include "templates/attention/parts.h"

static const row_scheme *scheme_of(const cache_row *row)
{
    return row->products == PRODUCTS_INT16 ? &code_rows : &float_rows;
}

/* Brings a query's largest magnitude to between 2^13 and 2^14, and returns the step: a power of
 * two, so that rounding to float16 is as in the model, or NaN if the query is not finite. */
static ir_val normalise(ir_builder *b, ir_val *vectors, int count)
{
    const ir_val largest = ir_apply1(b, PRIM_MAX_LANES, largest_of(b, vectors, count));
    const ir_val bounded = ir_apply2(b, PRIM_MAX, largest, ir_floats(b, 0x1p-100f));
    const ir_val power = ir_as(b, IR_F32, ir_immediate(b, IR_AND, bounded, 0x7f800000));
    const ir_val factor = ir_binary(b, IR_DIV, ir_floats(b, 0x1p13f), power);
    for (int v = 0; v < count; v++)
        vectors[v] = ir_binary(b, IR_MUL, vectors[v], factor);
    return ir_fma(b, power, ir_floats(b, 0), times(b, power, 0x1p-13f));
}

static void load_queries(ir_builder *b, const attention_plan *p)
{
    const ir_val scale = broadcast_float(b, ir_at(ir_arg(b, IR_PTR, BEGIN_SCALE), 0));
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val source =
        ir_load(b, ir_scalar(IR_PTR), nth(b, ir_arg(b, IR_PTR, BEGIN_SOURCES), strip, 8));
    const ir_address to = nth(b, ir_arg(b, IR_PTR, BEGIN_QUERIES), strip, p->query_pitch);
    const int count = p->key.vectors, overlap = row_overlap(p, &p->key);
    ir_val vectors[MAX_ROW_VECTORS] = {0};
    for (int v = 0; v < count; v++) {
        const ir_address from = ir_at(source, 4 * (int64_t)row_column(p, &p->key, v));
        vectors[v] = load_part(b, from, p->key.size);
        if (p->key.products == PRODUCTS_FLOAT32)
            vectors[v] = ir_binary(b, IR_MUL, vectors[v], scale);
        if (v == count - 1 && overlap)
            vectors[v] =
                ir_select_negative(b, ir_lane_numbers(b, -overlap), ir_floats(b, 0), vectors[v]);
    }
    if (p->key.products != PRODUCTS_FLOAT32)
        ir_store(b, vectors_past(b, to, count),
                 ir_binary(b, IR_MUL, normalise(b, vectors, count), scale));
    scheme_of(&p->key)->store_query(b, p, vectors, to);
    ir_end(b);
    if (scheme_of(&p->key)->mix_queries)
        scheme_of(&p->key)->mix_queries(b, p, ir_arg(b, IR_PTR, BEGIN_QUERIES));
}

static void score(const tile_update *u)
{
    scheme_of(&u->plan->key)->score(u);
}

static void hide_past_count(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val last = ir_immediate(b, IR_SUB, u->steps, 1);
    const ir_val live = ir_binary(b, IR_SUB, u->count, ir_immediate(b, IR_MUL, last, p->lanes));
    const ir_val limit = ir_broadcast(b, ir_convert(b, IR_I32, live));
    const ir_val inside = ir_binary(b, IR_SUB, ir_lane_numbers(b, 0), limit);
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

static void accumulate(const tile_update *u)
{
    scheme_of(&u->plan->value)->accumulate(u);
}

static void store(ir_builder *b, const attention_plan *p, ir_address sums, ir_val factor,
                  ir_val outputs)
{
    const ir_val output = ir_load(b, ir_scalar(IR_PTR), ir_at(outputs, 0));
    ir_val vectors[MAX_ROW_VECTORS] = {0};
    for (int v = 0; v < p->outputs; v++)
        vectors[v] = ir_binary(b, IR_MUL, load_floats(b, vectors_past(b, sums, v)), factor);
    if (scheme_of(&p->value)->order)
        scheme_of(&p->value)->order(b, p, vectors);
    for (int v = 0; v < p->outputs; v++)
        store_part(b, ir_at(output, 4 * (int64_t)row_column(p, &p->value, v)), p->value.size,
                   vectors[v]);
}

const lane_scheme element_lanes = {load_queries, score, mask, accumulate, store};
