/* The angles of a rotation, and the ranking of rows. */
#include <math.h>

#include "templates/graph_gpu/parts.h"

enum { ANGLE_THREADS = 64, RANKING_THREADS = 128, RATE_BITS = 44, HALF_BITS = RATE_BITS / 2 };

/* A pair's rate over its divisor, with RATE_BITS of fraction. Angles are integers until they are
 * within one turn, so that far positions lose nothing. */
static ir_val divided_rate(ir_builder *b, ir_val pair)
{
    const ir_val bits = ir_var(b, gpu_word(b, 127 << 23));
    ir_if_less(b, gpu_int(b, 0), TABLE_COUNT(b, angles_table, divided));
    const ir_val divisors = TABLE_POINTER(b, angles_table, divisors);
    const ir_val at = gpu_far(b, divisors, pair, TABLE_STRIDE(b, angles_table, divisor_stride));
    ir_set(b, bits, ir_load(b, ir_scalar(IR_U32), ir_at(at, 0)));
    ir_end(b);
    const ir_val divisor = ir_convert(b, IR_I64, ir_get(b, bits));
    const ir_val significand =
        ir_immediate(b, IR_OR, ir_immediate(b, IR_AND, divisor, 0x7fffff), 1 << 23);
    const ir_val rate =
        ir_load(b, ir_scalar(IR_I64), word_at(b, TABLE_POINTER(b, angles_table, rates), pair, 8));
    const ir_val quotient =
        ir_immediate(b, IR_MUL, ir_binary(b, IR_DIV, rate, significand), 1 << HALF_BITS);
    const ir_val distance = ir_immediate(b, IR_ADD, ir_immediate(b, IR_SHR, divisor, 23),
                                         TURN_BITS + HALF_BITS - RATE_BITS - 127 - 23);
    return ir_binary(b, IR_SHR, quotient,
                     ir_min(b, larger_of(b, distance, ir_index(b, 0)), ir_index(b, 63)));
}

/* The angle as a uint32, in which 2^32 is a turn. */
static ir_val phase_at(ir_builder *b, ir_val rate, ir_val position)
{
    ir_val halves[2];
    for (int i = 0; i < 2; i++) {
        const ir_val half = ir_immediate(b, IR_SHR, rate, (int64_t)i * HALF_BITS);
        halves[i] =
            ir_binary(b, IR_MUL, ir_immediate(b, IR_AND, half, (1 << HALF_BITS) - 1), position);
    }
    const ir_val low = ir_convert(b, IR_U32, ir_immediate(b, IR_SHR, halves[0], RATE_BITS - 32));
    return sum_of(b, low,
                  ir_immediate(b, IR_SHL, ir_convert(b, IR_U32, halves[1]), 32 - HALF_BITS));
}

static void build_angles(ir_builder *b)
{
    open_kernel(b, "angles", ANGLE_THREADS, sizeof(angles_table));
    const ir_val token = gpu_apply0(b, GPU_BLOCK_X), pairs = TABLE_COUNT(b, angles_table, pairs);
    const ir_val positions = TABLE_POINTER(b, angles_table, positions);
    const ir_val at = gpu_far(b, positions, token, TABLE_STRIDE(b, angles_table, position_stride));
    const ir_val position = ir_convert(b, IR_I64, ir_load(b, ir_scalar(IR_I32), ir_at(at, 0)));
    const ir_val half_row = ir_immediate(b, IR_MUL, ir_convert(b, IR_I64, pairs), 8);
    const ir_val rows = TABLE_POINTER(b, angles_table, rows);
    const ir_val cosines = gpu_far(b, rows, token, sum_of(b, half_row, half_row));
    const ir_val sines = sum_of(b, cosines, half_row), gain = TABLE_FLOAT(b, angles_table, gain);
    const ir_val neox = TABLE_COUNT(b, angles_table, neox);

    const ir_val pair = ir_for(b, gpu_apply0(b, GPU_THREAD), pairs, ANGLE_THREADS);
    const ir_val phase = phase_at(b, divided_rate(b, pair), position);
    const ir_val sine = ir_binary(b, IR_MUL, ir_sine(b, phase), gain);
    const ir_val cosine =
        ir_binary(b, IR_MUL, ir_sine(b, ir_immediate(b, IR_ADD, phase, 1 << 30)), gain);
    const ir_val one = ir_choose(b, gpu_int(b, 0), neox, pair, sum_of(b, pair, pair));
    const ir_val other = sum_of(b, one, ir_choose(b, gpu_int(b, 0), neox, pairs, gpu_int(b, 1)));
    const ir_val opposite = ir_binary(b, IR_SUB, gpu_float(b, 0), sine);
    ir_store(b, word_at(b, cosines, one, 4), cosine);
    ir_store(b, word_at(b, cosines, other, 4), cosine);
    ir_store(b, word_at(b, sines, one, 4), opposite);
    ir_store(b, word_at(b, sines, other, 4), sine);
    ir_end(b);
    close_kernel(b);
}

/* An int64 that is not negative, and orders as the number does, then as the place does in reverse.
 */
static ir_val rank_key(ir_builder *b, ir_val number, ir_val place)
{
    number = larger_of(b, number, gpu_float(b, -INFINITY));                   /* no NaN */
    const ir_val bits = ir_as(b, IR_U32, sum_of(b, number, gpu_float(b, 0))); /* no minus zero */
    const ir_val sign = gpu_word(b, 1u << 31);
    const ir_val flip = ir_choose(b, bits, sign, sign, gpu_word(b, UINT32_MAX));
    const ir_val ordered = ir_convert(b, IR_I64, ir_binary(b, IR_XOR, bits, flip));
    const ir_val high = ir_immediate(b, IR_SHL, ordered, 30);
    return ir_binary(b, IR_OR, high,
                     ir_convert(b, IR_I64, ir_immediate(b, IR_XOR, place, (1 << 30) - 1)));
}

/* Each round finds the largest key below the one before. */
static void build_ranking(ir_builder *b)
{
    ir_val place[3];
    open_kernel(b, "ranking", RANKING_THREADS, sizeof(ranking_table));
    const thread_team team = team_start(b, gpu_int(b, RANKING_THREADS));
    place_row(b, offsetof(ranking_table, rows), gpu_apply0(b, GPU_BLOCK_X), place);
    const ir_val numbers = row_address(b, offsetof(ranking_table, numbers),
                                       offsetof(ranking_table, number_stride[1]), place);
    const ir_val places = row_address(b, offsetof(ranking_table, places),
                                      offsetof(ranking_table, place_stride[1]), place);
    const ir_val number_step = TABLE_STRIDE(b, ranking_table, number_stride[0]);
    const ir_val place_step = TABLE_STRIDE(b, ranking_table, place_stride[0]);
    const ir_val width = TABLE_COUNT(b, ranking_table, width);
    const ir_val ceiling = ir_var(b, ir_index(b, INT64_MAX));

    const ir_val round = ir_for(b, gpu_int(b, 0), TABLE_COUNT(b, ranking_table, k), 1);
    const ir_val best = ir_var(b, ir_index(b, 0)), limit = ir_get(b, ceiling);
    const ir_val i = ir_for(b, team.thread, width, RANKING_THREADS);
    const ir_val key = rank_key(b, load_float(b, ir_at(gpu_far(b, numbers, i, number_step), 0)), i);
    const ir_val before = ir_get(b, best);
    ir_set(b, best, ir_choose(b, key, limit, larger_of(b, before, key), before));
    ir_end(b);
    const ir_val winner = team_reduce(b, &team, larger_of, ir_get(b, best));
    ir_set(b, ceiling, winner);
    ir_if_less(b, team.thread, gpu_int(b, 1));
    const ir_val low = ir_convert(b, IR_I32, ir_immediate(b, IR_AND, winner, (1 << 30) - 1));
    const ir_val found = ir_immediate(b, IR_XOR, low, (1 << 30) - 1);
    ir_store(b, ir_at(gpu_far(b, places, round, place_step), 0), found);
    ir_end(b);
    ir_end(b);
    close_kernel(b);
}

void gpu_lone_build(ir_builder *b)
{
    build_angles(b);
    build_ranking(b);
}

gpu_launch gpu_angles_launch(const angles_table *table)
{
    return (gpu_launch){"angles", {table->tokens, 1, 1}, ANGLE_THREADS};
}

gpu_launch gpu_ranking_launch(const ranking_table *table)
{
    return (gpu_launch){"ranking", {table->rows.count, 1, 1}, RANKING_THREADS, TEAM_SHARED_BYTES};
}
