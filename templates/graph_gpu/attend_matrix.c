/* "attend" on the matrix unit, for a float16 cache. A wave takes one tile of the unit's rows as
 * queries, and keeps them and their outputs in registers.
 *
 * The unit's weights are first the queries and then the softmax's weights. For the scores, its
 * tokens are positions in such an order that each lane's sums are the weights that it needs next.
 */
#include <math.h>

#include "templates/gpu/parts.h"
#include "templates/graph/encode.h"
#include "templates/graph_gpu/attention_parts.h"

enum {
    TILE = MATRIX_TILE,
    DEPTH = 2 * UNIT_PAIRS,
    DEPTH_BITS = 4,
    RUN = CACHE_RUN,
    RUNS_IN_FLIGHT = 4
};
enum { MOST_WORDS = 1 << WORD_BITS, LANE_ROWS = 2, MOST_SCORES = TILE, MOST_OUTPUTS = 128 };

typedef struct {
    ir_val index, place[3], end, mask;
    ir_val factor;         /* of its scores */
    ir_val maximum, total; /* variables; the total is the lane's share */
} lane_query;

typedef struct {
    attention_block k;
    const matrix_unit *unit;
    int size, rows;            /* of a head, and of a lane */
    int positions[DEPTH_BITS]; /* of each bit of a token */
    ir_val lane, wave_query;   /* a wave with no query only helps to stage */
    ir_val keys, values;       /* in shared memory: pairs of elements, and pairs of positions */
    lane_query queries[LANE_ROWS];
    ir_val words[MOST_OUTPUTS];   /* the queries' fragments */
    ir_val outputs[MOST_OUTPUTS]; /* variables */
} matrix_state;

static int tokens_in(int place)
{
    return place % AT_PAIR / AT_TOKEN;
}

static int row_in(int place)
{
    return place % AT_TOKEN > 0;
}

/* The rows are padded so that a fragment's lanes meet different banks. */
static int key_pitch(int size)
{
    return 2 * size + 16;
}

static int value_pitch(int size)
{
    return 4 * size + 32;
}

int attend_matrix_bytes(const gpu_attention_plan *plan)
{
    return TILE * key_pitch(plan->key_size) + TILE / 2 * value_pitch(plan->key_size) + FLAG_BYTES;
}

static bool is_float16(const weight_format *format)
{
    return is_plain_float(format) && format->fields->kind == FIELD_F16;
}

bool attend_matrix_fits(const gpu_attention_plan *plan)
{
    enum { SPARE_REGISTERS = 40 };
    const gpu_target *target = plan->target;
    const matrix_unit *unit = target->unit;
    const int *knobs = plan->knobs.value, size = plan->key_size;
    if (!unit || !is_float16(plan->keys) || !is_float16(plan->values) || size % DEPTH ||
        size != plan->value_size || !gpu_spelling(target, GPU_SHUFFLE))
        return false;
    for (int i = 0; i < LANE_BITS; i++)
        if (!tokens_in(unit->sums.lane[i]) != (unit->weights.lane[i] < AT_PAIR))
            return false;
    const int outputs = unit->rows * size / target->wave, scores = unit->rows * TILE / target->wave;
    return knobs[GPU_ATTENTION_QUERIES] * target->wave ==
               knobs[GPU_ATTENTION_THREADS] * unit->rows &&
           outputs <= MOST_OUTPUTS &&
           outputs * 3 / 2 + 4 * scores + SPARE_REGISTERS <= target->registers;
}

/* Lanes that differ in token differ in depth. A lane's own tokens fill its pairs, then its words.
 */
static void order_positions(matrix_state *s)
{
    const fragment *sums = &s->unit->sums, *weights = &s->unit->weights;
    int own[1 + WORD_BITS] = {1}, count = 1;
    for (int i = 0; i < WORD_BITS; i++)
        if (weights->word[i] >= AT_PAIR)
            own[count++] = 2 * weights->word[i] / AT_PAIR;
    for (int i = 0; i < LANE_BITS; i++)
        if (tokens_in(sums->lane[i]))
            s->positions[bits_in(tokens_in(sums->lane[i]))] = 2 * weights->lane[i] / AT_PAIR;
    for (int bit = 0, next = 0; bit < DEPTH_BITS; bit++)
        if (!s->positions[bit])
            s->positions[bit] = own[next++];
}

static int position_of(const matrix_state *s, int token)
{
    return token / DEPTH * DEPTH + place_of(s->positions, token % DEPTH);
}

/* What a row, a position, a token and a pair each add to an offset. */
typedef struct {
    int row, position, token, pair;
} place_steps;

static int offset_of(const matrix_state *s, int place, place_steps steps)
{
    return place % AT_TOKEN * steps.row + position_of(s, tokens_in(place)) * steps.position +
           tokens_in(place) * steps.token + place / AT_PAIR * steps.pair;
}

static ir_val lane_offset(const matrix_state *s, const fragment *operand, place_steps steps)
{
    int offsets[LANE_BITS];
    for (int i = 0; i < LANE_BITS; i++)
        offsets[i] = offset_of(s, operand->lane[i], steps);
    return gpu_spread(s->k.b, s->lane, offsets, LANE_BITS);
}

/* The place of the nth of a run of fragments' words. Each fragment is `apart` from the last. */
static int nth_place(const fragment *operand, int n, int apart)
{
    return n / operand->words * apart + place_of(operand->word, n % operand->words);
}

static int sum_place_of(const matrix_state *s, int n)
{
    return nth_place(&s->unit->sums, n, s->unit->tokens * AT_TOKEN);
}

static int sums_for(const matrix_state *s, int tokens)
{
    return tokens / s->unit->tokens * s->unit->sums.words;
}

/* Over the lanes that share a query. */
static ir_val across_lanes(const matrix_state *s, combiner *combine, ir_val value)
{
    ir_builder *b = s->k.b;
    for (int i = 0; i < LANE_BITS; i++) {
        if (!tokens_in(s->unit->sums.lane[i]))
            continue;
        const ir_val other = ir_immediate(b, IR_XOR, s->lane, 1 << i);
        const ir_val bits = gpu_apply2(b, GPU_SHUFFLE, ir_as(b, IR_U32, value), other);
        value = combine(b, value, ir_as(b, ir_type_of(b, value).kind, bits));
    }
    return value;
}

/* A power of two brings each query into the range of float16. */
static void load_query(matrix_state *s, int row)
{
    ir_builder *b = s->k.b;
    const fragment *weights = &s->unit->weights;
    lane_query *q = &s->queries[row];
    const ir_val floats = tensor_row(b, TENSOR_Q, tensor_base(b, TENSOR_Q), q->place);
    const ir_val own = sum_of(b, floats, lane_offset(s, weights, (place_steps){.pair = 8}));
    ir_val values[2 * MOST_OUTPUTS];
    int words[MOST_OUTPUTS], count = 0;
    for (int n = 0; n < s->size / DEPTH * weights->words; n++) {
        const int place = nth_place(weights, n, UNIT_PAIRS * AT_PAIR);
        if (row_in(place) != row)
            continue;
        words[count / 2] = n;
        for (int64_t i = 0; i < 2; i++)
            values[count++] = load_float(b, ir_at(own, 8 * (int64_t)(place / AT_PAIR) + 4 * i));
    }
    const ir_val top = across_lanes(s, larger_of, largest_bits(b, values, count));
    const ir_val divisor = half_divisor(b, half_exponent(b, top)), gain = inverse_power(b, divisor);
    for (int i = 0; i < count; i += 2) {
        const ir_val low = ir_binary(b, IR_MUL, values[i], gain);
        s->words[words[i / 2]] =
            gpu_apply2(b, GPU_PACK_F16, low, ir_binary(b, IR_MUL, values[i + 1], gain));
    }
    const ir_val scale = times(b, TABLE_FLOAT(b, attention_table, scale), (float)M_LOG2E);
    q->factor = ir_binary(b, IR_MUL, scale, divisor);
}

static void start_queries(matrix_state *s)
{
    ir_builder *b = s->k.b;
    const fragment *sums = &s->unit->sums;
    const int second = place_of(sums->word, sums->words - 1) % AT_TOKEN;
    const ir_val wave = ir_immediate(b, IR_SHR, s->k.thread, bits_in(s->k.plan->target->wave));
    const ir_val in_wave = lane_offset(s, sums, (place_steps){.row = 1});
    s->wave_query = ir_immediate(b, IR_MUL, gpu_apply1(b, GPU_UNIFORM, wave), s->unit->rows);
    const ir_val first = sum_of(b, s->wave_query, in_wave);
    s->rows = second ? 2 : 1;
    for (int row = 0; row < s->rows; row++) {
        lane_query *q = &s->queries[row];
        q->index = ir_immediate(b, IR_ADD, first, row ? second : 0);
        q->end = place_query(&s->k, q->index, q->place);
        q->mask = tensor_row(b, TENSOR_MASK, tensor_base(b, TENSOR_MASK), q->place);
        q->maximum = ir_var(b, gpu_float(b, LOWEST_MAXIMUM));
        q->total = ir_var(b, gpu_float(b, 0));
        load_query(s, row);
    }
    for (int n = 0; n < sums_for(s, s->size); n++)
        s->outputs[n] = ir_var(b, gpu_float(b, 0));
}

/* A run of elements at two neighbouring positions. */
typedef struct {
    ir_val pair, run;
    ir_val keys[2], values[2];
} cache_piece;

static cache_piece fetch_piece(const matrix_state *s, ir_val number)
{
    ir_builder *b = s->k.b;
    cache_piece p = {.run = ir_min(b, number, gpu_int(b, TILE / 2 * s->size / RUN - 1))};
    p.pair = divide(b, &p.run, gpu_int(b, s->size / RUN));
    for (int i = 0; i < 4; i++) {
        const ir_val position = ir_element(b, gpu_int(b, i % 2), p.pair, gpu_int(b, 2));
        const ir_val row = cache_row(&s->k, i < 2 ? TENSOR_K : TENSOR_V, position);
        (i < 2 ? p.keys : p.values)[i % 2] =
            ir_load(b, (ir_type){IR_U32, 2}, word_at(b, row, p.run, 2 * RUN));
    }
    return p;
}

/* A value that is not finite must not meet a weight of zero. So it becomes zero, and its key a NaN,
 * which spoils just the queries that see it. */
static void stage_piece(const matrix_state *s, const cache_piece *p)
{
    ir_builder *b = s->k.b;
    const ir_val zero = gpu_word(b, 0);
    const ir_val keys = word_at(b, s->keys, p->pair, 2 * key_pitch(s->size)).base;
    ir_val values[2][2], woven[RUN];
    for (int64_t i = 0; i < 2; i++) {
        ir_val carries = {0}, key[2];
        for (int word = 0; word < 2; word++) {
            key[word] = ir_lane(b, p->keys[i], word);
            values[i][word] = ir_lane(b, p->values[i], word);
            const ir_val exponents = ir_immediate(b, IR_AND, values[i][word], 0x7c007c00);
            carries = ir_combine(b, IR_OR, carries, ir_immediate(b, IR_ADD, exponents, 0x04000400));
        }
        const ir_val wild = ir_immediate(b, IR_AND, carries, 0x80008000);
        for (int word = 0; word < 2; word++)
            values[i][word] = ir_choose(b, zero, wild, zero, values[i][word]);
        key[0] = ir_choose(b, zero, wild, gpu_word(b, 0x7e00), key[0]);
        const ir_address to = ir_past(word_at(b, keys, p->run, 2 * RUN), i * key_pitch(s->size));
        ir_store(b, to, ir_from_lanes(b, key, 2));
    }
    for (int i = 0; i < RUN; i++)
        woven[i] = gpu_apply3(b, GPU_PERMUTE, values[0][i / 2], values[1][i / 2],
                              gpu_word(b, i % 2 ? 0x7632 : 0x5410));
    const ir_val line = word_at(b, s->values, p->pair, value_pitch(s->size)).base;
    const ir_address to = word_at(b, line, p->run, 4 * RUN);
    ir_store(b, to, ir_from_lanes(b, woven, RUN));
}

static void stage_tile(const matrix_state *s, int threads)
{
    ir_builder *b = s->k.b;
    const int all = TILE / 2 * s->size / RUN;
    const int64_t each = min_i64(ceil_div(all, threads), RUNS_IN_FLIGHT);
    cache_piece pieces[RUNS_IN_FLIGHT];
    const ir_val first = ir_for(b, s->k.thread, gpu_int(b, all), each * threads);
    for (int64_t i = 0; i < each; i++)
        pieces[i] = fetch_piece(s, ir_immediate(b, IR_ADD, first, i * threads));
    for (int i = 0; i < each; i++)
        stage_piece(s, &pieces[i]);
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
}

/* sums += weights * what is staged, over that many tokens and columns. */
static void multiply_staged(const matrix_state *s, const ir_val *sums, const ir_val *weights,
                            ir_val staged, place_steps steps, int tokens, int depth)
{
    ir_builder *b = s->k.b;
    const matrix_unit *u = s->unit;
    const ir_val own = sum_of(b, staged, lane_offset(s, &u->activations, steps));
    for (int step = 0; step < depth / DEPTH; step++) {
        for (int tile = 0; tile < tokens / u->tokens; tile++) {
            const int first = tile * u->tokens * AT_TOKEN + step * UNIT_PAIRS * AT_PAIR;
            ir_val operands[3 * MOST_WORDS];
            int count = 0;
            for (int i = 0; i < u->sums.words; i++)
                operands[count++] = sums[tile * u->sums.words + i];
            for (int i = 0; i < u->weights.words; i++)
                operands[count++] = weights[step * u->weights.words + i];
            for (int i = 0; i < u->activations.words; i++) {
                const int offset = offset_of(s, first + place_of(u->activations.word, i), steps);
                operands[count++] = ir_load(b, ir_scalar(IR_U32), ir_at(own, offset));
            }
            gpu_call(b, GPU_MATRIX_F16, operands, count);
        }
    }
}

/* Leaves one query's weights at their positions, and decays what it has so far. */
static void weigh(const matrix_state *s, int row, const ir_val *scores, ir_val weights[TILE])
{
    ir_builder *b = s->k.b;
    const lane_query *q = &s->queries[row];
    const ir_val before = ir_get(b, q->maximum);
    ir_val largest = before;
    for (int n = 0; n < sums_for(s, TILE); n++)
        if (row_in(sum_place_of(s, n)) == row)
            largest = larger_of(b, scores[n], largest);
    const ir_val maximum = across_lanes(s, larger_of, largest);
    const ir_val decay = rescaling(b, before, maximum);
    ir_val total = ir_binary(b, IR_MUL, ir_get(b, q->total), decay);
    for (int n = 0; n < sums_for(s, TILE); n++) {
        if (row_in(sum_place_of(s, n)) != row)
            continue;
        const ir_val weight = power_of_two(b, ir_binary(b, IR_SUB, scores[n], maximum), true);
        weights[position_of(s, tokens_in(sum_place_of(s, n)))] = weight;
        total = sum_of(b, total, weight);
    }
    ir_set(b, q->maximum, maximum);
    ir_set(b, q->total, total);
    for (int n = 0; n < sums_for(s, s->size); n++)
        if (row_in(sum_place_of(s, n)) == row)
            ir_set(b, s->outputs[n], ir_binary(b, IR_MUL, ir_get(b, s->outputs[n]), decay));
}

static void attend_to_tile(const matrix_state *s, const score_place *places)
{
    ir_builder *b = s->k.b;
    const int count = sums_for(s, TILE);
    ir_val scores[MOST_SCORES] = {0}, weights[LANE_ROWS][TILE] = {0}, words[MOST_SCORES] = {0};
    for (int n = 0; n < count; n++)
        scores[n] = ir_var(b, gpu_float(b, 0));
    multiply_staged(s, scores, s->words, s->keys,
                    (place_steps){.position = key_pitch(s->size), .pair = 4}, TILE, s->size);
    for (int n = 0; n < count; n++) {
        const ir_val factor = s->queries[row_in(sum_place_of(s, n))].factor;
        ir_set(b, scores[n], ir_binary(b, IR_MUL, ir_get(b, scores[n]), factor));
    }
    finish_scores(b, places, count, scores);
    for (int row = 0; row < s->rows; row++)
        weigh(s, row, scores, weights[row]);
    for (int n = 0; n < count / 2; n++) {
        const int place = nth_place(&s->unit->weights, n, UNIT_PAIRS * AT_PAIR);
        words[n] = gpu_call(b, GPU_PACK_F16, &weights[row_in(place)][place / AT_PAIR << 1], 2);
    }
    multiply_staged(s, s->outputs, words, s->values,
                    (place_steps){.token = 4, .pair = value_pitch(s->size)}, s->size, TILE);
}

static void walk_tiles(matrix_state *s, int threads)
{
    ir_builder *b = s->k.b;
    score_place places[MOST_SCORES];
    const ir_val own = lane_offset(s, &s->unit->sums, (place_steps){.position = 1});
    const ir_val live = live_queries(&s->k);
    open_context_tiles(&s->k);
    for (int n = 0; n < sums_for(s, TILE); n++) {
        const int place = sum_place_of(s, n);
        const lane_query *q = &s->queries[row_in(place)];
        places[n] = (score_place){ir_immediate(b, IR_ADD, own, position_of(s, tokens_in(place))),
                                  q->end, q->mask};
    }
    if_anything_is_seen(&s->k, places, sums_for(s, TILE));
    stage_tile(s, threads);
    ir_if_less(b, s->wave_query, live);
    attend_to_tile(s, places);
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

static void write_query(const matrix_state *s, int row)
{
    ir_builder *b = s->k.b;
    const lane_query *q = &s->queries[row];
    const ir_val total = across_lanes(s, sum_of, ir_get(b, q->total));
    ir_val place[3];
    ir_if_less(b, q->index, live_queries(&s->k));
    place_query(&s->k, q->index, place);
    const ir_val floats = part_row(&s->k, tensor_row(b, TENSOR_PARTS, ir_index(b, 0), place));
    const ir_val factor = close_query(&s->k, place[1], floats, ir_get(b, q->maximum), total);
    const ir_val own = sum_of(b, floats, lane_offset(s, &s->unit->sums, (place_steps){.token = 4}));
    for (int n = 0; n < sums_for(s, s->size); n++)
        if (row_in(sum_place_of(s, n)) == row)
            ir_store(b, ir_at(own, 4 * (int64_t)tokens_in(sum_place_of(s, n))),
                     ir_binary(b, IR_MUL, ir_get(b, s->outputs[n]), factor));
    ir_end(b);
}

void build_attend_matrix(ir_builder *b, const gpu_attention_plan *plan)
{
    const int threads = plan->knobs.value[GPU_ATTENTION_THREADS], bytes = attend_matrix_bytes(plan);
    matrix_state s = {{b, plan, plan->knobs.value[GPU_ATTENTION_QUERIES], TILE},
                      plan->target->unit,
                      plan->key_size};
    order_positions(&s);
    open_kernel(b, "attend", threads, sizeof(attention_table));
    s.keys = ir_stack(b, bytes);
    s.values = ir_immediate(b, IR_ADD, s.keys, (int64_t)TILE * key_pitch(s.size));
    s.k.flags = ir_immediate(b, IR_ADD, s.keys, bytes - FLAG_BYTES);
    place_block(&s.k);
    s.lane = ir_immediate(b, IR_AND, s.k.thread, plan->target->wave - 1);
    start_queries(&s);
    gpu_apply0(b, GPU_BARRIER);
    walk_tiles(&s, threads);
    for (int row = 0; row < s.rows; row++)
        write_query(&s, row);
    close_kernel(b);
}
