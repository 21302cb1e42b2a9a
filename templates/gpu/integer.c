/* Products with 8-bit activations. Each group of a chunk is summed as integers, and then scaled. */
#include <string.h>

#include "templates/gpu/parts.h"

enum { MOST_WORDS = 1 << WORD_BITS, MOST_INSTRUCTIONS = 2 };
/* A record starts with its steps, as parts of a string. */
enum { PART_STEPS = 4, PART_BYTES = 4 * PART_STEPS, STEPS_BYTES = 4 * STEPS };

static ir_val group_start(ir_builder *b, const gpu_plan *p, const ir_val *record, int group)
{
    return gpu_value_centre(p->layout) ? ir_as(b, IR_I32, record[p->starts_at + group])
                                       : gpu_int(b, p->start);
}

/* Adds the integer sums of one chunk's groups, for one row and one token, to the variable `sum`. */
static void add_groups(ir_builder *b, const gpu_plan *p, const ir_val *dots, const ir_val *scales,
                       const ir_val *offsets, const ir_val *record, ir_val sum)
{
    const ir_val start = ir_const(b, ir_scalar(IR_F32), p->start);
    ir_val total = {0};
    for (int group = 0; group < CHUNK / p->layout->group; group++) {
        const ir_val dot = p->start ? ir_binary(b, IR_SUB, ir_as(b, IR_F32, dots[group]), start)
                                    : gpu_apply1(b, GPU_TO_FLOAT, dots[group]);
        total = group ? gpu_apply3(b, GPU_FMA, dot, scales[group], total)
                      : ir_binary(b, IR_MUL, dot, scales[group]);
        if (offsets[group].id)
            add_to_sum(b, sum, offsets[group], ir_as(b, IR_F32, record[p->sums_at + group]));
    }
    add_to_sum(b, sum, total, ir_as(b, IR_F32, record[p->scale_at]));
}

void multiply_record(gpu_thread *t, chunk_decoder *rows, int token, const ir_val *record)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int steps = p->layout->group / STEP;
    for (int row = 0; row < p->thread_rows; row++) {
        ir_val dots[MAX_GROUPS] = {0};
        for (int step = 0; step < STEPS; step++) {
            ir_val *dot = &dots[step / steps];
            if (step % steps == 0)
                *dot = group_start(b, p, record, step / steps);
            *dot = gpu_apply3(b, GPU_DOT4, chunk_step(&rows[row], step), record[step], *dot);
        }
        add_groups(b, p, dots, rows[row].scale, rows[row].offset, record,
                   t->sums[row * p->token_tiles + token]);
    }
}

/* A matrix instruction sums across the lanes that differ in depth, so they must all hold the same
 * chunk. Each decodes a chunk of its own, and they trade steps. The unit's depth is permuted: in
 * the number of a step, the bits for a lane's words come first, then those for lanes. */
typedef struct {
    gpu_thread *t;
    int lane_steps, unit_steps; /* of one chunk that an instruction takes from a lane, and in all */
    int lane_places[LANE_BITS]; /* the bit of a lane's number for each bit of a chunk's */
    ir_val lane_step;           /* the first of this lane */
    ir_val steps[MAX_THREAD_ROWS][STEPS]; /* after trading, the bits for lanes name the chunk */
} trader;

/* The step at a place of one of the unit's operands. */
static int step_at(const matrix_unit *unit, int place)
{
    int step = 0, found = 0;
    for (int i = 0; i < WORD_BITS + LANE_BITS; i++) {
        const int bit = i < WORD_BITS ? unit->weights.word[i] : unit->weights.lane[i - WORD_BITS];
        if (bit >= AT_PAIR)
            step |= !!(place & bit) << found++;
    }
    return step;
}

static void trade(trader *x, ir_val *steps, int lane_bit, int step_bit)
{
    ir_builder *b = x->t->b;
    const ir_val zero = gpu_int(b, 0), upper = ir_immediate(b, IR_AND, x->t->lane, lane_bit);
    const ir_val partner = ir_immediate(b, IR_XOR, x->t->lane, lane_bit);
    for (int step = 0; step < STEPS; step++) {
        if (step & step_bit)
            continue;
        const ir_val low = steps[step], high = steps[step + step_bit];
        const ir_val got =
            gpu_apply2(b, GPU_SHUFFLE, ir_choose(b, zero, upper, low, high), partner);
        steps[step] = ir_choose(b, zero, upper, got, low);
        steps[step + step_bit] = ir_choose(b, zero, upper, high, got);
    }
}

static void start_trader(trader *x, gpu_thread *t, chunk_decoder *rows)
{
    const gpu_plan *p = t->plan;
    *x = (trader){t, .unit_steps = step_at(p->unit, -AT_PAIR) + 1};
    x->lane_steps = x->unit_steps / p->chunk_lanes;
    int steps[LANE_BITS];
    for (int i = 0, found = 0; i < LANE_BITS; i++)
        if ((steps[i] = step_at(p->unit, p->unit->weights.lane[i])))
            x->lane_places[found++] = 1 << i;
    x->lane_step = gpu_spread(t->b, t->lane, steps, LANE_BITS);
    for (int row = 0; row < p->thread_rows; row++) {
        for (int step = 0; step < STEPS; step++)
            x->steps[row][step] = chunk_step(&rows[row], step);
        for (int i = 0; 1 << i < p->chunk_lanes; i++)
            trade(x, x->steps[row], x->lane_places[i], x->lane_steps << i);
    }
}

/* A float of the lane that decoded a chunk of the pass. It may be no value. */
static ir_val from_decoder(const trader *x, int chunk, ir_val value)
{
    ir_builder *b = x->t->b;
    const int lanes = x->t->plan->chunk_lanes;
    if (lanes == 1 || !value.id)
        return value;
    const ir_val first = ir_immediate(b, IR_AND, x->t->lane, ~place_of(x->lane_places, lanes - 1));
    const ir_val lane = ir_immediate(b, IR_OR, first, place_of(x->lane_places, chunk));
    return ir_as(b, IR_F32, gpu_apply2(b, GPU_SHUFFLE, ir_as(b, IR_U32, value), lane));
}

/* A word of weights that is at `step` in the first lane, or 0 in lanes where it is outside the
 * group. An instruction that is deeper than a group runs once for each. */
static ir_val within_group(const trader *x, ir_val word, int step, int group)
{
    ir_builder *b = x->t->b;
    const int steps = x->t->plan->layout->group / STEP;
    if (steps >= x->unit_steps || x->lane_steps == x->unit_steps)
        return step / steps == group ? word : gpu_word(b, 0);
    const ir_val past =
        ir_as(b, IR_U32, ir_immediate(b, IR_ADD, x->lane_step, step - group * steps));
    return ir_choose(b, past, gpu_word(b, (uint32_t)steps), word, gpu_word(b, 0));
}

/* One chunk of a thread's rows. A group takes as many instructions as it spans. */
typedef struct {
    ir_val scales[MAX_THREAD_ROWS][MAX_GROUPS], offsets[MAX_THREAD_ROWS][MAX_GROUPS];
    ir_val words[MAX_THREAD_ROWS][MAX_GROUPS][MOST_INSTRUCTIONS][MOST_WORDS]; /* by tile */
} chunk_weights;

static bool takes_group(const trader *x, int instruction, int group)
{
    const int steps = x->t->plan->layout->group / STEP;
    const int span = steps > x->unit_steps ? steps : x->unit_steps;
    return instruction * x->unit_steps / span == group * steps / span;
}

static void gather_weights(const trader *x, const chunk_decoder *rows, int chunk, chunk_weights *w)
{
    const gpu_plan *p = x->t->plan;
    const fragment *operand = &p->unit->weights;
    for (int group = 0; group < CHUNK / p->layout->group; group++) {
        for (int row = 0; row < p->thread_rows; row++) {
            w->scales[row][group] = from_decoder(x, chunk, rows[row].scale[group]);
            w->offsets[row][group] = from_decoder(x, chunk, rows[row].offset[group]);
        }
        for (int n = 0; n < STEPS / x->unit_steps; n++) {
            for (int i = 0; takes_group(x, n, group) && i < p->row_tiles * operand->words; i++) {
                const int tile = i / operand->words,
                          place = place_of(operand->word, i % operand->words);
                const int step = n * x->unit_steps + step_at(p->unit, place);
                const ir_val word = x->steps[row_at(p, tile, place)][step + chunk * x->lane_steps];
                w->words[tile][group][n][i % operand->words] = within_group(x, word, step, group);
            }
        }
    }
}

/* One chunk of a tile of tokens: the lane's words, and its sums' records but for the steps. */
typedef struct {
    ir_val words[MOST_INSTRUCTIONS][MOST_WORDS];
    ir_val records[MOST_WORDS][CHUNK];
} chunk_activations;

/* From the start of a chunk's record in token 0. */
static int step_offset(const gpu_plan *p, int place, int first_step)
{
    const int step = first_step + step_at(p->unit, place), token = place % AT_PAIR / AT_TOKEN;
    return token * p->token_bytes + step / PART_STEPS * PART_BYTES * SLAB_CHUNKS +
           step % PART_STEPS * 4;
}

static void load_steps(const trader *x, ir_val records, ir_val chunk, int tile,
                       chunk_activations *a)
{
    ir_builder *b = x->t->b;
    const gpu_plan *p = x->t->plan;
    const fragment *operand = &p->unit->activations;
    const int run = operand->word[0] >= AT_PAIR ? operand->words : 1;
    int offsets[LANE_BITS];
    for (int i = 0; i < LANE_BITS; i++)
        offsets[i] = step_offset(p, operand->lane[i], 0);
    const ir_val lane =
        ir_binary(b, IR_ADD, records, gpu_spread(b, x->t->lane, offsets, LANE_BITS));
    const ir_address at = ir_at(ir_element(b, lane, chunk, gpu_int(b, PART_BYTES)),
                                (int64_t)tile * p->unit->tokens * p->token_bytes);
    for (int n = 0; n < STEPS / x->unit_steps; n++) {
        for (int word = 0; word < operand->words; word += run) {
            const int offset = step_offset(p, place_of(operand->word, word), n * x->unit_steps);
            const ir_val loaded = ir_load(b, (ir_type){IR_U32, run}, ir_past(at, offset));
            for (int i = 0; i < run; i++)
                a->words[n][word + i] = run > 1 ? ir_lane(b, loaded, i) : loaded;
        }
    }
}

/* Sums that differ only in their rows come last, and share the records of the first. */
static int sum_tokens(const matrix_unit *unit)
{
    return unit->sums.words / (place_of(unit->sums.word, unit->sums.words - 1) % AT_TOKEN ? 2 : 1);
}

static void load_scales(const gpu_thread *t, ir_val records, ir_val chunk, int tile,
                        chunk_activations *a)
{
    const gpu_plan *p = t->plan;
    const ir_val first = lane_part(t, &p->unit->sums, AT_TOKEN);
    records = ir_element(t->b, records, first, gpu_int(t->b, p->token_bytes));
    for (int i = 0; i < sum_tokens(p->unit); i++) {
        const int token = tile * p->unit->tokens + place_of(p->unit->sums.word, i) / AT_TOKEN;
        string_place s = record_string(p, records, token, chunk);
        s.at = ir_past(s.at, (int64_t)SLAB_CHUNKS * STEPS_BYTES);
        s.bytes -= STEPS_BYTES;
        load_string(t->b, &s, a->records[i] + STEPS);
    }
}

static void multiply_tile(const trader *x, const chunk_weights *w, int tile,
                          const chunk_activations *a, const ir_val *sums)
{
    ir_builder *b = x->t->b;
    const gpu_plan *p = x->t->plan;
    const int count = p->unit->sums.words, words = p->unit->weights.words,
              tokens = sum_tokens(p->unit);
    ir_val dots[MOST_WORDS][MAX_GROUPS] = {0}, operands[3 * MOST_WORDS];
    for (int group = 0; group < CHUNK / p->layout->group; group++) {
        for (int i = 0; i < count; i++)
            operands[i] = ir_var(b, group_start(b, p, a->records[i & (tokens - 1)], group));
        for (int n = 0; n < STEPS / x->unit_steps; n++) {
            memcpy(operands + count, w->words[tile][group][n], MOST_WORDS * sizeof *operands);
            memcpy(operands + count + words, a->words[n], MOST_WORDS * sizeof *operands);
            if (takes_group(x, n, group))
                gpu_call(b, GPU_MATRIX_I8, operands, count + words + p->unit->activations.words);
        }
        for (int i = 0; i < count; i++)
            dots[i][group] = ir_get(b, operands[i]);
    }
    for (int i = 0; i < count; i++) {
        const int row = row_at(p, tile, place_of(p->unit->sums.word, i));
        add_groups(b, p, dots[i], w->scales[row], w->offsets[row], a->records[i & (tokens - 1)],
                   sums[i]);
    }
}

static void multiply_on_unit(gpu_thread *t, chunk_decoder *rows, ir_val pass, ir_val records)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    trader x;
    start_trader(&x, t, rows);
    for (int in_pass = 0; in_pass < p->chunk_lanes; in_pass++) {
        const ir_val chunk = ir_element(b, gpu_int(b, in_pass), pass, gpu_int(b, p->chunk_lanes));
        gpu_apply0(b, GPU_KEEP_ORDER);
        chunk_weights w = {0};
        gather_weights(&x, rows, in_pass, &w);
        for (int tokens = 0; tokens < p->token_tiles; tokens++) {
            chunk_activations a = {0};
            load_steps(&x, records, chunk, tokens, &a);
            load_scales(t, records, chunk, tokens, &a);
            for (int tile = 0; tile < p->row_tiles; tile++)
                multiply_tile(&x, &w, tile, &a,
                              t->sums + (ptrdiff_t)(tile * p->token_tiles + tokens) *
                                            p->unit->sums.words);
        }
    }
}

void multiply_integers(gpu_thread *t, chunk_decoder *rows, ir_val pass, ir_val records)
{
    if (knob_of(t->plan, GPU_KNOB_MATRIX)) {
        multiply_on_unit(t, rows, pass, records);
        return;
    }
    for (int token = 0; token < t->plan->token_tiles; token++) {
        ir_val record[CHUNK];
        const string_place s = record_string(t->plan, records, token, rows->chunk);
        load_string(t->b, &s, record);
        multiply_record(t, rows, token, record);
    }
}
