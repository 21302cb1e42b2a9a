/* For many queries. Each lane is a query, so keys and values are broadcast from a staged tile as
 * they lie, and nothing is summed across lanes. Only queries, masks and outputs are transposed. */
#include "templates/attention/parts.h"
#include "templates/integers.h"

enum { MAX_COLUMNS = 8 };

/* Of a vector's worth of vectors. */
static void transpose(ir_builder *b, ir_val *vectors)
{
    const int count = ir_vector(b, IR_F32).lanes;
    unzip(b, vectors, count, __builtin_ctz((unsigned)count));
}

/* Opens a loop over a row's vectors. `offset` gets each one's bytes into a float32 row. */
static ir_val each_vector(ir_builder *b, const attention_plan *p, const cache_row *row,
                          ir_val *offset)
{
    const ir_val vector = ir_repeat(b, ir_index(b, row->vectors));
    const int64_t last = 4 * (int64_t)row_column(p, row, row->vectors - 1);
    *offset = ir_min(b, ir_immediate(b, IR_MUL, vector, p->vector_bytes), ir_index(b, last));
    return vector;
}

static ir_address lane_row(ir_builder *b, ir_val pointers, int lane, ir_val offset)
{
    return nth(b, ir_load(b, ir_scalar(IR_PTR), ir_at(pointers, 8 * (int64_t)lane)), offset, 1);
}

/* A strip's queries as a vector for each element. */
static void gather_queries(ir_builder *b, const attention_plan *p, ir_val sources, ir_val to)
{
    const ir_val scale = broadcast_float(b, ir_at(ir_arg(b, IR_PTR, BEGIN_SCALE), 0));
    ir_val offset, vectors[MAX_FLOAT_LANES] = {0};
    const ir_address first =
        nth(b, to, each_vector(b, p, &p->key, &offset), p->lanes * p->vector_bytes);
    for (int lane = 0; lane < p->lanes; lane++)
        vectors[lane] = load_part(b, lane_row(b, sources, lane, offset), p->key.size);
    transpose(b, vectors);
    for (int i = 0; i < p->lanes; i++)
        ir_store(b, vectors_past(b, first, i), ir_binary(b, IR_MUL, vectors[i], scale));
    ir_end(b);
    for (int i = 0; i < row_overlap(p, &p->key); i++)
        ir_store(b, vectors_past(b, ir_at(to, 0), (p->key.vectors - 1) * p->lanes + i),
                 ir_floats(b, 0));
}

/* Words in a staged key, and vectors in a strip's queries before their step. */
static int key_words(const attention_plan *p)
{
    return p->staged_key_pitch / 4;
}

static void round_queries(ir_builder *b, const attention_plan *p, ir_val floats, ir_val to)
{
    const ir_val squares = ir_var(b, ir_floats(b, 0)), largest = ir_var(b, ir_floats(b, 0));
    const ir_val element = ir_repeat(b, ir_index(b, 2 * (int64_t)key_words(p)));
    const ir_val size = magnitude(b, load_floats(b, nth(b, floats, element, p->vector_bytes)));
    ir_advance(b, squares, ir_binary(b, IR_MUL, size, size));
    ir_set(b, largest, ir_apply2(b, PRIM_FMAX, ir_get(b, largest), size));
    ir_end(b);
    ir_val steps[2] = {length_step(b, ir_get(b, squares), STAGED_QUERY_LENGTH)};
    steps[1] = times(b, ir_get(b, largest), 1 / 32767.0f);
    const ir_val step = largest_of(b, steps, 2);
    const ir_val factor = ir_binary(b, IR_DIV, ir_floats(b, 1), step);
    ir_store(b, vectors_past(b, ir_at(to, 0), key_words(p)), step);

    const ir_val word = ir_repeat(b, ir_index(b, key_words(p)));
    const ir_address pair = nth(b, floats, word, 2 * p->vector_bytes);
    const ir_val low = load_floats(b, pair), high = load_floats(b, vectors_past(b, pair, 1));
    const ir_val packed = pack_pair(b, low, high, factor);
    ir_store(b, nth(b, to, word, p->vector_bytes), packed);
    ir_end(b);
}

static void load_queries(ir_builder *b, const attention_plan *p)
{
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val sources = nth(b, ir_arg(b, IR_PTR, BEGIN_SOURCES), strip, 8 * p->lanes).base;
    const ir_val to = nth(b, ir_arg(b, IR_PTR, BEGIN_QUERIES), strip, p->query_pitch).base;
    const ir_val floats = p->rounds ? ir_stack(b, 2 * (int64_t)key_words(p) * p->vector_bytes) : to;
    gather_queries(b, p, sources, floats);
    if (p->rounds)
        round_queries(b, p, floats, to);
    ir_end(b);
}

/* Both products of attention: sum[column][strip] = the sum over steps of a broadcast word of the
 * staged tile times a vector of the strip. */
typedef struct {
    ir_address words;
    int word_column, word_step; /* bytes */
    ir_val vectors;
    int strip_pitch;
    ir_val steps;
} tile_product;
typedef ir_val register_tile[MAX_COLUMNS][MAX_STRIPS];

static int tile_columns(const tile_update *u)
{
    const attention_plan *p = u->plan;
    const bool wide = (MAX_COLUMNS + 1) * p->strips + 2 <= u->b->target->registers;
    return (int)min_i64(wide ? MAX_COLUMNS : MAX_COLUMNS / 2, p->lanes);
}

static void multiply(const tile_update *u, const tile_product *product, register_tile sums)
{
    enum { UNROLL = 2 };
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const int columns = tile_columns(u);
    for (int c = 0; c < columns; c++)
        for (int s = 0; s < p->strips; s++)
            sums[c][s] = ir_var(b, ir_splat(b, p->rounds ? IR_I32 : IR_F32, 0));
    const ir_val step = ir_for(b, ir_index(b, 0), product->steps, UNROLL);
    ir_address words =
        ir_past(nth(b, product->words.base, step, product->word_step), product->words.offset);
    const ir_address first = nth(b, product->vectors, step, p->vector_bytes);
    for (int i = 0; i < UNROLL; i++, words = ir_past(words, product->word_step)) {
        ir_val vectors[MAX_STRIPS];
        for (int s = 0; s < p->strips; s++)
            vectors[s] =
                load_floats(b, strip_of(vectors_past(b, first, i), s, product->strip_pitch));
        for (int c = 0; c < columns; c++) {
            const ir_val word =
                ir_read(b, PRIM_BROADCAST, strip_of(words, c, product->word_column));
            for (int s = 0; s < p->strips; s++) {
                const ir_val sum = ir_get(b, sums[c][s]);
                ir_set(b, sums[c][s],
                       p->rounds ? ir_accumulate(b, PRIM_DOT2_ADD, sum, vectors[s], word)
                                 : ir_fma(b, word, vectors[s], sum));
            }
        }
    }
    ir_end(b);
}

static ir_val tile_sum(const tile_update *u, ir_val variable)
{
    const ir_val sum = ir_get(u->b, variable);
    return u->plan->rounds ? ir_apply1(u->b, PRIM_TO_FLOAT, sum) : sum;
}

/* The cache is not read here, so the next tile's rows arrive at the pace of the products. */
static void prefetch_rows(const tile_update *u, const cache_row *row, int argument, ir_val first,
                          ir_val count)
{
    const row_run rows = row_argument(u->b, argument);
    const ir_val position = ir_for(u->b, first, ir_binary(u->b, IR_ADD, first, count), 1);
    prefetch_row(u->b, row, rows, row_in_run(u->b, rows, position));
    ir_end(u->b);
}

static void score(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val staged = ir_arg(b, IR_PTR, TILE_STAGED);
    const ir_val position = ir_for(b, ir_index(b, 0), u->count, tile_columns(u));
    const ir_address keys = nth(b, staged, position, p->staged_key_pitch);
    prefetch_rows(u, &p->key, TILE_KEYS, position, ir_index(b, tile_columns(u)));
    register_tile sums;
    multiply(u,
             &(tile_product){keys, p->staged_key_pitch, 4, u->queries, p->query_pitch,
                             ir_index(b, key_words(p))},
             sums);
    const ir_address scores = nth(b, u->scores, position, p->vector_bytes);
    const ir_address key_steps = ir_past(nth(b, staged, position, 4), p->key_steps_at);
    const ir_address query_steps = vectors_past(b, ir_at(u->queries, 0), key_words(p));
    for (int s = 0; s < p->strips; s++) {
        const ir_val query_step =
            p->rounds ? load_floats(b, strip_of(query_steps, s, p->query_pitch)) : (ir_val){0};
        for (int c = 0; c < tile_columns(u); c++) {
            ir_val sum = ir_combine(b, IR_MUL, tile_sum(u, sums[c][s]), query_step);
            if (p->rounds)
                sum = ir_binary(b, IR_MUL, sum, broadcast_float(b, strip_of(key_steps, c, 4)));
            ir_store(b, strip_of(vectors_past(b, scores, c), s, p->score_pitch), sum);
        }
    }
    ir_end(b);
}

static void mask(const tile_update *u, ir_val biases)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    ir_if_less(b, ir_index(b, 0), u->masked);
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val position = ir_for(b, ir_index(b, 0), u->count, p->lanes);
    const ir_address halves =
        nth(b, nth(b, biases, strip, 2 * p->tile * p->lanes).base, position, 2);
    const ir_address scores =
        nth(b, nth(b, u->scores, strip, p->score_pitch).base, position, p->vector_bytes);
    ir_val vectors[MAX_FLOAT_LANES] = {0};
    for (int lane = 0; lane < p->lanes; lane++)
        vectors[lane] = ir_read(b, PRIM_LOAD_F16, strip_of(halves, lane, 2 * p->tile));
    transpose(b, vectors);
    for (int i = 0; i < p->lanes; i++) {
        const ir_address at = vectors_past(b, scores, i);
        ir_store(b, at, masked_score(b, load_floats(b, at), vectors[i]));
    }
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

/* Opens a loop over pairs of positions, and gives a strip's two weights times their values' steps.
 */
static ir_val each_weight_pair(const tile_update *u, ir_val weights, ir_val scaled[2])
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val staged = ir_arg(b, IR_PTR, TILE_STAGED);
    const ir_val position = ir_for(b, ir_index(b, 0), u->count, 2);
    const ir_address first = nth(b, weights, position, p->vector_bytes);
    const ir_address steps = ir_past(nth(b, staged, position, 4), p->value_steps_at);
    for (int i = 0; i < 2; i++) {
        const ir_val step = broadcast_float(b, strip_of(steps, i, 4));
        scaled[i] = ir_binary(b, IR_MUL, step, load_floats(b, vectors_past(b, first, i)));
    }
    return position;
}

/* Rounds weights to pairs of int16, in place, and stores each strip's step. A query's weights add
 * up to so little that their products with any staged values fit an int32. */
static void round_weights(const tile_update *u, ir_val steps)
{
    static const int largest_total = INT32_MAX / LARGEST_STAGED_VALUE - MAX_TILE;
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_val weights = nth(b, u->scores, strip, p->score_pitch).base;
    const ir_val total = ir_var(b, ir_floats(b, 0)), largest = ir_var(b, ir_floats(b, 1e-33f));
    ir_val scaled[2];
    each_weight_pair(u, weights, scaled);
    ir_advance(b, total, ir_binary(b, IR_ADD, scaled[0], scaled[1]));
    const ir_val larger = ir_apply2(b, PRIM_FMAX, scaled[0], scaled[1]);
    ir_set(b, largest, ir_apply2(b, PRIM_FMAX, ir_get(b, largest), larger));
    ir_end(b);

    const ir_val by_total = times(b, ir_get(b, total), 1 / (float)largest_total);
    const ir_val step =
        ir_apply2(b, PRIM_FMAX, by_total, times(b, ir_get(b, largest), 1 / 32767.0f));
    const ir_val factor = ir_binary(b, IR_DIV, ir_floats(b, 1), step);
    ir_store(b, nth(b, steps, strip, p->vector_bytes), step);
    const ir_val position = each_weight_pair(u, weights, scaled);
    const ir_val packed = pack_pair(b, scaled[0], scaled[1], factor);
    ir_store(b, nth(b, weights, position, p->vector_bytes / 2), packed);
    ir_end(b);
    ir_end(b);
}

static void accumulate(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val steps = ir_stack(b, (int64_t)p->strips * p->vector_bytes);
    if (p->rounds)
        round_weights(u, steps);
    const ir_val staged = ir_arg(b, IR_PTR, TILE_STAGED);
    const ir_val words = ir_immediate(b, IR_SHR, u->count, p->rounds);
    const ir_val element = ir_for(b, ir_index(b, 0), ir_index(b, p->outputs), tile_columns(u));
    const ir_address values = ir_past(nth(b, staged, element, 4), p->staged_values_at);
    const int trips = p->outputs / tile_columns(u), share = (int)ceil_div(p->tile, trips);
    const ir_val trip = ir_immediate(b, IR_DIV, element, tile_columns(u));
    prefetch_rows(u, &p->value, TILE_VALUES, ir_immediate(b, IR_MUL, trip, share),
                  ir_index(b, share));
    register_tile sums;
    multiply(u, &(tile_product){values, 4, p->staged_value_pitch, u->scores, p->score_pitch, words},
             sums);
    const ir_address outputs =
        vectors_past(b, nth(b, u->sums, element, p->vector_bytes), SUM_OUTPUTS);
    for (int s = 0; s < p->strips; s++) {
        const ir_val step =
            p->rounds ? load_floats(b, vectors_past(b, ir_at(steps, 0), s)) : (ir_val){0};
        for (int c = 0; c < tile_columns(u); c++) {
            const ir_address at = strip_of(vectors_past(b, outputs, c), s, p->sum_pitch);
            const ir_val sum = ir_combine(b, IR_MUL, tile_sum(u, sums[c][s]), step);
            ir_store(b, at, ir_binary(b, IR_ADD, sum, load_floats(b, at)));
        }
    }
    ir_end(b);
}

static void store(ir_builder *b, const attention_plan *p, ir_address sums, ir_val factor,
                  ir_val outputs)
{
    ir_val offset, vectors[MAX_FLOAT_LANES] = {0};
    const ir_val vector = each_vector(b, p, &p->value, &offset);
    const ir_address first =
        ir_past(nth(b, sums.base, vector, p->lanes * p->vector_bytes), sums.offset);
    for (int i = 0; i < p->lanes; i++)
        vectors[i] = ir_binary(b, IR_MUL, load_floats(b, vectors_past(b, first, i)), factor);
    transpose(b, vectors);
    for (int lane = 0; lane < p->lanes; lane++)
        store_part(b, lane_row(b, outputs, lane, offset), p->value.size, vectors[lane]);
    ir_end(b);
}

const lane_scheme query_lanes = {load_queries, score, mask, accumulate, store};
