/* Rows of any length as whole vectors, with no access outside them. */
#include <string.h>

#include "templates/attention/parts.h"
#include "templates/graph/decode.h"
#include "templates/integers.h"

ir_val largest_of(ir_builder *b, const ir_val *vectors, int count)
{
    ir_val largest = magnitude(b, vectors[0]);
    for (int v = 1; v < count; v++)
        largest = ir_apply2(b, PRIM_MAX, largest, magnitude(b, vectors[v]));
    return ir_as(b, IR_F32, largest);
}

void unzip(ir_builder *b, ir_val *vectors, int count, int rounds)
{
    for (; rounds > 0; rounds--) {
        ir_val next[MAX_FLOAT_LANES];
        for (int i = 0; i < count; i += 2) {
            next[i / 2] = ir_apply2(b, PRIM_EVENS, vectors[i], vectors[i + 1]);
            next[(count + i) / 2] = ir_apply2(b, PRIM_ODDS, vectors[i], vectors[i + 1]);
        }
        memcpy(vectors, next, (size_t)count * sizeof *next);
    }
}

int row_column(const attention_plan *plan, const cache_row *row, int vector)
{
    return (int)max_i64(0, min_i64((int64_t)vector * plan->lanes, row->size - plan->lanes));
}

int row_overlap(const attention_plan *plan, const cache_row *row)
{
    return (row->vectors - 1) * plan->lanes - row_column(plan, row, row->vectors - 1);
}

/* A row that is shorter than a vector, with its blocks repeated to fill one. */
static ir_val repeated_row(ir_builder *b, const attention_plan *plan, const cache_row *row,
                           ir_val address)
{
    const int64_t bytes = ceil_div(plan->lanes, row->format->elements) * row->format->bytes;
    const ir_val copy = ir_stack(b, bytes);
    for (int64_t at = 0; at < bytes; at++)
        ir_store(b, ir_at(copy, at), ir_load(b, ir_scalar(IR_U8), ir_at(address, at % row->bytes)));
    return copy;
}

void decode_row(ir_builder *b, const attention_plan *plan, const cache_row *row, ir_val address,
                int first_vector, int count, ir_val *vectors)
{
    if (row->size < plan->lanes)
        address = repeated_row(b, plan, row, address);
    const int last = first_vector + count - 1;
    const bool overlaps = last == row->vectors - 1 && row_overlap(plan, row);
    decode_vectors(b, row->format, ir_at(address, 0), first_vector * plan->lanes, count - overlaps,
                   vectors);
    if (overlaps)
        decode_vectors(b, row->format, ir_at(address, 0), row_column(plan, row, last), 1,
                       &vectors[count - 1]);
}

ir_val load_part(ir_builder *b, ir_address from, int size)
{
    const int count = ir_vector(b, IR_F32).lanes;
    if (size >= count)
        return load_floats(b, from);
    ir_val lanes[MAX_FLOAT_LANES];
    for (int lane = 0; lane < count; lane++, from = ir_past(from, 4))
        lanes[lane] =
            lane < size ? ir_load(b, ir_scalar(IR_F32), from) : ir_const(b, ir_scalar(IR_F32), 0);
    return ir_from_lanes(b, lanes, count);
}

void store_part(ir_builder *b, ir_address to, int size, ir_val vector)
{
    if (size >= ir_vector(b, IR_F32).lanes)
        ir_store(b, to, vector);
    else
        for (int lane = 0; lane < size; lane++, to = ir_past(to, 4))
            ir_store(b, to, ir_lane(b, vector, lane));
}

row_run row_argument(ir_builder *b, int argument)
{
    const ir_val first = ir_arg(b, IR_PTR, argument), stride = ir_arg(b, IR_I64, argument + 1);
    return (row_run){first, stride, ir_binary(b, IR_MUL, stride, ir_arg(b, IR_I64, TILE_AHEAD))};
}

ir_val row_in_run(ir_builder *b, row_run run, ir_val position)
{
    return ir_element(b, run.first, position, run.stride);
}

/* Into the second level only: a prefetch to the first holds one of its few miss buffers until
 * memory answers, and the loads of the present tile then wait for those. */
void prefetch_part(ir_builder *b, const cache_row *row, row_run run, ir_val address,
                   int first_vector, int count)
{
    const ir_val ahead = ir_binary(b, IR_ADD, address, run.ahead);
    const int first = row->bytes * first_vector / row->vectors;
    const int end = row->bytes * (first_vector + count) / row->vectors;
    for (int at = 0; at < end; at += CACHE_LINE)
        if (at >= first)
            ir_read(b, PRIM_PREFETCH_FAR, ir_at(ahead, at));
    if (end == row->bytes && end % CACHE_LINE) /* such rows start inside lines */
        ir_read(b, PRIM_PREFETCH_FAR, ir_at(ahead, end - 1));
}

void prefetch_row(ir_builder *b, const cache_row *row, row_run run, ir_val address)
{
    prefetch_part(b, row, run, address, 0, row->vectors);
}
