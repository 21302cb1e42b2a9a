#include "templates/graph/lone.h"

#include <math.h>

#include "jit/math.h"
#include "templates/graph/ragged.h"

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
    const ir_val lowest = ir_floats(b, -INFINITY), none = ir_splat(b, IR_I32, 0);
    const ir_val largest = ir_var(b, lowest), best = ir_var(b, none);
    ir_val i = ir_for(b, first, end, words.lanes);
    const ir_val seen = ir_load(b, floats, word_of(b, field->numbers, i));
    ir_set(b, largest, ir_apply2(b, PRIM_FMAX, ir_get(b, largest), seen));
    ir_end(b);
    *number = ir_apply1(b, PRIM_FMAX_LANES, ir_get(b, largest));

    i = ir_for(b, first, end, words.lanes);
    const ir_val bits = ir_load(b, words, word_of(b, field->numbers, i));
    const ir_val differing = ir_binary(b, IR_XOR, bits, ir_as(b, IR_I32, *number));
    const ir_val unequal = ir_binary(b, IR_OR, differing, ir_binary(b, IR_SUB, none, differing));
    const ir_val tags = ir_load(b, words, word_of(b, field->tags, i));
    const ir_val kept = ir_select_negative(b, unequal, none, tags);
    ir_set(b, best, ir_apply2(b, PRIM_MAX, ir_get(b, best), kept));
    ir_end(b);
    return ir_apply1(b, PRIM_MAX_LANES, ir_get(b, best));
}

/* It writes a whole vector, because the next load would have to wait for a narrower store. */
static void replace(ir_builder *b, const entrants *field, ir_val place, ir_val number, ir_val tag)
{
    const ir_type words = ir_vector(b, IR_I32);
    const ir_val at = ir_immediate(b, IR_AND, place, -words.lanes);
    const ir_val mask = element_mask(b, ir_immediate(b, IR_AND, place, words.lanes - 1), 4);
    const ir_val numbers = ir_accumulate(
        b, PRIM_MERGE, ir_load(b, words, word_of(b, field->numbers, at)), number, mask);
    enter(b, field, at, numbers,
          ir_accumulate(b, PRIM_MERGE, ir_load(b, words, word_of(b, field->tags, at)), tag, mask));
}

typedef struct {
    entrants all, winners;
    ir_val width, chunk_bits;
} tournament;

/* Returns its winner's tag. */
static ir_val play_chunk(ir_builder *b, const tournament *t, ir_val chunk)
{
    const ir_val first = ir_binary(b, IR_SHL, chunk, t->chunk_bits);
    const ir_val next = ir_binary(b, IR_SHL, ir_immediate(b, IR_ADD, chunk, 1), t->chunk_bits);
    ir_val number;
    const ir_val tag = find_winner(b, &t->all, first, ir_min(b, next, t->all.count), &number);
    replace(b, &t->winners, chunk, number, tag);
    return tag;
}

static ir_val place_of(ir_builder *b, const tournament *t, ir_val tag)
{
    return ir_binary(b, IR_SUB, t->width, ir_convert(b, IR_I64, ir_lane(b, tag, 0)));
}

/* Equal numbers get equal bits. */
static void enter_row(ir_builder *b, const entrants *all, ir_val width)
{
    const ir_type floats = ir_vector(b, IR_F32);
    const ir_val numbers = ir_arg(b, IR_PTR, RANKING_NUMBERS), zero = ir_index(b, 0);
    const ir_val stride = ir_arg(b, IR_I64, RANKING_NUMBER_STRIDE), word = ir_index(b, 4);
    const ir_val whole =
        ir_choose(b, stride, word, zero, ir_immediate(b, IR_AND, width, -floats.lanes));
    const ir_val direct = ir_choose(b, word, stride, zero, whole);

    const ir_val i = ir_for(b, zero, width, floats.lanes), lowest = ir_floats(b, -INFINITY);
    const ir_val from = ir_element(b, numbers, i, stride), count = ir_binary(b, IR_SUB, width, i);
    const ir_val read = ir_var(b, lowest);
    ir_if_less(b, i, direct);
    ir_set(b, read, ir_load(b, floats, ir_at(from, 0)));
    ir_else(b);
    ir_set(b, read,
           collect_elements(b, from, stride, ir_min(b, count, ir_index(b, floats.lanes)), 4));
    ir_end(b);
    ir_val x = ir_binary(b, IR_ADD, ir_get(b, read), ir_floats(b, 0));
    const ir_val size = ir_immediate(b, IR_AND, ir_as(b, IR_I32, x), INT32_MAX);
    x = ir_select_negative(b, ir_immediate(b, IR_SUB, size, 0x7f800001), x, lowest);
    const ir_val left = ir_broadcast(b, ir_convert(b, IR_I32, count));
    const ir_val tags = ir_binary(b, IR_SUB, left, ir_lane_numbers(b, 0));
    const ir_val outside = ir_immediate(b, IR_SUB, tags, 1);
    x = ir_select_negative(b, outside, lowest, x);
    enter(b, all, i, x, ir_select_negative(b, outside, ir_splat(b, IR_I32, 0), tags));
    ir_end(b);
}

/* A short row is one chunk. In others, the two rounds have about the same length. */
static ir_val choose_chunk_bits(ir_builder *b, ir_val width)
{
    enum { SHORT_BITS = 6, LONG_BITS = 8, LONG_ROW = 4096 };
    const ir_val bits = ir_choose(b, width, ir_index(b, LONG_ROW), ir_index(b, RANKING_CHUNK_BITS),
                                  ir_index(b, LONG_BITS));
    return ir_choose(b, ir_index(b, 1 << SHORT_BITS), width, bits, ir_index(b, SHORT_BITS));
}

static ir_address place_at(ir_builder *b, ir_val rank)
{
    const ir_val places = ir_arg(b, IR_PTR, RANKING_PLACES);
    return ir_at(ir_element(b, places, rank, ir_arg(b, IR_I64, RANKING_PLACE_STRIDE)), 0);
}

/* A tournament of two rounds. When its winner leaves, only that one's chunk plays again. */
static void rank_by_tournament(ir_builder *b, const entrants *all, ir_val width)
{
    tournament t = {*all, .width = width, .chunk_bits = choose_chunk_bits(b, width)};
    const ir_val last = ir_binary(b, IR_SHR, ir_immediate(b, IR_SUB, width, 1), t.chunk_bits);
    const ir_val past_all = word_of(b, all->tags, all->count).base, zero = ir_index(b, 0);
    t.winners = entrants_at(b, past_all, ir_immediate(b, IR_ADD, last, 1));
    const ir_val lowest = ir_floats(b, -INFINITY), none = ir_splat(b, IR_I32, 0);
    enter(b, &t.winners, ir_immediate(b, IR_SUB, t.winners.count, ir_type_of(b, none).lanes),
          lowest, none);
    play_chunk(b, &t, ir_repeat(b, last));
    ir_end(b);

    const ir_val chunk = ir_var(b, last), rank = ir_repeat(b, ir_arg(b, IR_I64, RANKING_COUNT));
    const ir_val place = ir_var(b, place_of(b, &t, play_chunk(b, &t, ir_get(b, chunk))));
    ir_if_less(b, zero, last);
    ir_val number;
    ir_set(b, place, place_of(b, &t, find_winner(b, &t.winners, zero, t.winners.count, &number)));
    ir_set(b, chunk, ir_binary(b, IR_SHR, ir_get(b, place), t.chunk_bits));
    ir_end(b);
    const ir_address to = place_at(b, rank);
    ir_store(b, to, ir_convert(b, IR_I32, ir_get(b, place)));
    replace(b, all, ir_get(b, place), lowest, none);
    ir_end(b);
}

static ir_val sign_bits(ir_builder *b, ir_val x)
{
    return ir_as(b, IR_I32, shift_bits(b, ir_as(b, IR_U32, x), -31));
}

/* For a row of one vector, where a tournament would only wait for its own results. A number's rank
 * is the count of those that beat it. */
static void rank_by_counting(ir_builder *b, const entrants *all, ir_val width)
{
    const ir_type word = ir_scalar(IR_I32);
    const ir_val keys = ir_ordered(b, ir_load(b, ir_vector(b, IR_F32), ir_at(all->numbers, 0)));
    const ir_val ranks = ir_var(b, ir_splat(b, IR_I32, 0));
    /* The rival's place less each lane's. An earlier rival is raised by 1, to win a tie. */
    const ir_val gaps =
        ir_var(b, ir_binary(b, IR_SUB, ir_splat(b, IR_I32, 0), ir_lane_numbers(b, 0)));
    ir_store(b, ir_at(all->numbers, 0), keys);
    const ir_val rival = ir_read(b, PRIM_BROADCAST, word_of(b, all->numbers, ir_repeat(b, width)));

    const ir_val raised = ir_binary(b, IR_ADD, rival, sign_bits(b, ir_get(b, gaps)));
    ir_advance(b, ranks, sign_bits(b, ir_less(b, keys, raised)));
    ir_advance(b, gaps, ir_splat(b, IR_I32, 1));
    ir_end(b);
    ir_store(b, ir_at(all->numbers, 0), ir_get(b, ranks));

    const ir_val place = ir_repeat(b, width);
    const ir_val rank = ir_convert(b, IR_I64, ir_load(b, word, word_of(b, all->numbers, place)));
    const ir_address in_order = word_of(b, all->tags, rank);
    ir_store(b, in_order, ir_convert(b, IR_I32, place));
    ir_end(b);
    const ir_val wanted = ir_repeat(b, ir_arg(b, IR_I64, RANKING_COUNT));
    const ir_address to = place_at(b, wanted);
    ir_store(b, to, ir_load(b, word, word_of(b, all->tags, wanted)));
    ir_end(b);
}

static void build_ranking(ir_builder *b)
{
    ir_function(b, "ranking");
    const ir_val width = ir_arg(b, IR_I64, RANKING_WIDTH);
    const entrants all = entrants_at(b, ir_arg(b, IR_PTR, RANKING_SCRATCH), width);
    enter_row(b, &all, width);
    ir_if_less(b, ir_index(b, ir_vector(b, IR_F32).lanes), width);
    rank_by_tournament(b, &all, width);
    ir_else(b);
    rank_by_counting(b, &all, width);
    ir_end(b);
    ir_end(b);
}

void lone_build(ir_builder *b)
{
    build_angles(b);
    build_ranking(b);
}
