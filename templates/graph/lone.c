#include "templates/graph/lone.h"

#include <math.h>

#include "jit/math.h"
#include "templates/graph/rows.h"

static ir_address word_of(ir_builder *b, ir_val array, ir_val index)
{
    return ir_at(ir_element(b, array, index, ir_index(b, 4)), 0);
}

/* Stores a vector at `first`, or what of it lies before `end`. */
static void store_within(ir_builder *b, ir_val array, ir_val first, ir_val end, ir_val vector)
{
    const ir_address to = word_of(b, array, first);
    const ir_val left = ir_binary(b, IR_SUB, end, first), word = ir_index(b, 4);
    ir_if_less(b, left, ir_index(b, ir_type_of(b, vector).lanes));
    const ir_val copy = ir_stack(b, b->target->vector_bytes);
    ir_store(b, ir_at(copy, 0), vector);
    copy_elements(b, to.base, word, copy, word, left, 4);
    ir_else(b);
    ir_store(b, to, vector);
    ir_end(b);
}

/* Angles are integers until they are within one turn, so that far positions lose nothing. */
static void build_angles(ir_builder *b)
{
    enum { DROPPED_BITS = 8 }; /* keeps the fine part within the reach of PRIM_ROUND */
    ir_function(b, "angles");
    const ir_val width = ir_arg(b, IR_I64, ANGLES_WIDTH), rows = ir_arg(b, IR_PTR, ANGLES_ROWS);
    const ir_val positions = ir_arg(b, IR_PTR, ANGLES_POSITIONS);
    const ir_val stride = ir_arg(b, IR_I64, ANGLES_POSITION_STRIDE);
    const ir_val wholes = ir_arg(b, IR_PTR, ANGLES_WHOLE_RATES);
    const ir_val fines = ir_arg(b, IR_PTR, ANGLES_FINE_RATES);
    const ir_val gain = ir_read(b, PRIM_BROADCAST, ir_at(ir_arg(b, IR_PTR, ANGLES_GAIN), 0));

    const ir_val token = ir_repeat(b, ir_arg(b, IR_I64, ANGLES_TOKENS));
    const ir_val position =
        ir_read(b, PRIM_BROADCAST, ir_at(ir_element(b, positions, token, stride), 0));
    const ir_val rough = ir_binary(b, IR_MUL, ir_apply1(b, PRIM_TO_FLOAT, position),
                                   ir_floats(b, 1.0f / (1 << DROPPED_BITS)));
    const ir_val cosines = ir_element(b, rows, token, ir_immediate(b, IR_MUL, width, 8));
    const ir_val sines = word_of(b, cosines, width).base;

    const ir_val i = ir_for(b, ir_index(b, 0), width, ir_vector(b, IR_F32).lanes);
    const ir_val whole = ir_load(b, ir_vector(b, IR_I32), word_of(b, wholes, i));
    const ir_val fine = ir_load(b, ir_vector(b, IR_F32), word_of(b, fines, i));
    const ir_val rest =
        shift_bits(b, ir_apply1(b, PRIM_ROUND, ir_binary(b, IR_MUL, fine, rough)), DROPPED_BITS);
    const ir_val phase = ir_binary(b, IR_ADD, ir_binary(b, IR_MUL, whole, position), rest);
    const ir_val factor = ir_fma(b, fine, ir_floats(b, 0), gain); /* keeps a NaN */
    const ir_val cosine = ir_sine(b, ir_immediate(b, IR_ADD, phase, 1 << 30));
    store_within(b, cosines, i, width, ir_binary(b, IR_MUL, cosine, factor));
    store_within(b, sines, i, width, ir_binary(b, IR_MUL, ir_sine(b, phase), factor));
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

/* Numbers with a tag each: the width less the number's place, or 0 once it is out of the running.
 * The count is whole vectors. */
typedef struct {
    ir_val numbers, tags, count;
} entrants;

static entrants entrants_at(ir_builder *b, ir_val memory, ir_val count)
{
    const int lanes = ir_vector(b, IR_F32).lanes;
    count = ir_immediate(b, IR_AND, ir_immediate(b, IR_ADD, count, lanes - 1), -lanes);
    return (entrants){memory, word_of(b, memory, count).base, count};
}

static void enter(ir_builder *b, const entrants *field, ir_val at, ir_val numbers, ir_val tags)
{
    ir_store(b, word_of(b, field->numbers, at), numbers);
    ir_store(b, word_of(b, field->tags, at), tags);
}

/* The largest tag that has the largest number, in every lane, and that number. */
static ir_val find_winner(ir_builder *b, const entrants *field, ir_val first, ir_val end,
                          ir_val *number)
{
    const ir_type words = ir_vector(b, IR_I32), floats = ir_vector(b, IR_F32);
    const ir_val largest = ir_var(b, ir_floats(b, -INFINITY)),
                 best = ir_var(b, ir_splat(b, IR_I32, 0));
    const ir_val seen =
        ir_load(b, floats, word_of(b, field->numbers, ir_for(b, first, end, words.lanes)));
    ir_set(b, largest, ir_apply2(b, PRIM_FMAX, ir_get(b, largest), seen));
    ir_end(b);
    *number = ir_apply1(b, PRIM_FMAX_LANES, ir_get(b, largest));

    const ir_val i = ir_for(b, first, end, words.lanes);
    const ir_val bits = ir_load(b, words, word_of(b, field->numbers, i));
    const ir_val differing = ir_binary(b, IR_XOR, bits, ir_as(b, IR_I32, *number));
    const ir_val unequal =
        ir_binary(b, IR_OR, differing, ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0), differing));
    const ir_val tags = ir_load(b, words, word_of(b, field->tags, i));
    const ir_val kept = ir_select_negative(b, unequal, ir_splat(b, IR_I32, 0), tags);
    ir_set(b, best, ir_apply2(b, PRIM_MAX, ir_get(b, best), kept));
    ir_end(b);
    return ir_apply1(b, PRIM_MAX_LANES, ir_get(b, best));
}

static void play_chunk(ir_builder *b, const entrants *all, const entrants *winners, ir_val chunk)
{
    const ir_val first = ir_immediate(b, IR_MUL, chunk, RANKING_CHUNK);
    const ir_val end = ir_min(b, ir_immediate(b, IR_ADD, first, RANKING_CHUNK), all->count);
    ir_val number;
    const ir_val tag = ir_lane(b, find_winner(b, all, first, end, &number), 0);
    enter(b, winners, chunk, ir_lane(b, number, 0), tag);
}

/* Equal numbers get equal bits. What is strided or ragged is copied first. */
static void enter_row(ir_builder *b, const entrants *all, ir_val width)
{
    const int lanes = ir_vector(b, IR_F32).lanes;
    const ir_val numbers = ir_arg(b, IR_PTR, RANKING_NUMBERS), zero = ir_index(b, 0);
    const ir_val stride = ir_arg(b, IR_I64, RANKING_NUMBER_STRIDE), word = ir_index(b, 4);
    const ir_val whole = ir_choose(b, stride, word, zero, ir_immediate(b, IR_AND, width, -lanes));
    const ir_val direct = ir_choose(b, word, stride, zero, whole);
    const ir_val to = word_of(b, all->numbers, direct).base,
                 from = word_of(b, numbers, direct).base;
    copy_elements(b, to, word, from, stride, ir_binary(b, IR_SUB, width, direct), 4);

    const ir_val i = ir_for(b, zero, width, lanes), lowest = ir_floats(b, -INFINITY);
    const ir_address at = word_of(b, ir_choose(b, i, direct, numbers, all->numbers), i);
    ir_val x = ir_binary(b, IR_ADD, ir_load(b, ir_vector(b, IR_F32), at), ir_floats(b, 0));
    const ir_val size = ir_immediate(b, IR_AND, ir_as(b, IR_I32, x), INT32_MAX);
    x = ir_select_negative(b, ir_immediate(b, IR_SUB, size, 0x7f800001), x, lowest);
    const ir_val left = ir_broadcast(b, ir_convert(b, IR_I32, ir_binary(b, IR_SUB, width, i)));
    const ir_val tags = ir_binary(b, IR_SUB, left, ir_lane_numbers(b, 0));
    const ir_val outside = ir_immediate(b, IR_SUB, tags, 1);
    x = ir_select_negative(b, outside, lowest, x);
    enter(b, all, i, x, ir_select_negative(b, outside, ir_splat(b, IR_I32, 0), tags));
    ir_end(b);
}

/* A tournament of two rounds. When its winner leaves, only that one's chunk plays again. */
static void build_ranking(ir_builder *b)
{
    ir_function(b, "ranking");
    const ir_val width = ir_arg(b, IR_I64, RANKING_WIDTH), zero = ir_index(b, 0);
    const ir_val places = ir_arg(b, IR_PTR, RANKING_PLACES);
    const ir_val stride = ir_arg(b, IR_I64, RANKING_PLACE_STRIDE);
    const ir_val chunks =
        ir_immediate(b, IR_DIV, ir_immediate(b, IR_ADD, width, RANKING_CHUNK - 1), RANKING_CHUNK);
    const entrants all = entrants_at(b, ir_arg(b, IR_PTR, RANKING_SCRATCH), width);
    const entrants winners = entrants_at(b, word_of(b, all.tags, all.count).base, chunks);
    const ir_val lowest = ir_floats(b, -INFINITY), none = ir_splat(b, IR_I32, 0);
    enter_row(b, &all, width);
    enter(b, &winners, ir_immediate(b, IR_SUB, winners.count, ir_type_of(b, none).lanes), lowest,
          none);
    play_chunk(b, &all, &winners, ir_repeat(b, chunks));
    ir_end(b);

    const ir_val rank = ir_repeat(b, ir_arg(b, IR_I64, RANKING_COUNT));
    const ir_val tag = ir_var(b, ir_load(b, ir_scalar(IR_I32), ir_at(winners.tags, 0)));
    ir_if_less(b, ir_index(b, 1), chunks);
    ir_val number;
    ir_set(b, tag, ir_lane(b, find_winner(b, &winners, zero, winners.count, &number), 0));
    ir_end(b);
    const ir_val place = ir_binary(b, IR_SUB, width, ir_convert(b, IR_I64, ir_get(b, tag)));
    const ir_address to = ir_at(ir_element(b, places, rank, stride), 0);
    ir_store(b, to, ir_convert(b, IR_I32, place));
    enter(b, &all, place, ir_lane(b, lowest, 0), ir_const(b, ir_scalar(IR_I32), 0));
    play_chunk(b, &all, &winners, ir_immediate(b, IR_DIV, place, RANKING_CHUNK));
    ir_end(b);
    ir_end(b);
}

void lone_build(ir_builder *b)
{
    build_angles(b);
    build_ranking(b);
}
