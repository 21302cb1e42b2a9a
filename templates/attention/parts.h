/* What the attention template's files share. */
#pragma once

#include "jit/math.h"
#include "templates/attention/attention.h"

enum { MAX_FLOAT_LANES = IR_MAX_LANES / 4, MAX_ROW_VECTORS = ATTENTION_MAX_HEAD / 4 };
enum { SUM_MAXIMUM, SUM_TOTAL, SUM_OUTPUTS };
enum { CODES_A_BLOCK = 32 };

/* An update in progress. */
typedef struct {
    ir_builder *b;
    const attention_plan *plan;
    ir_val count, masked, queries, sums;
    ir_val scores; /* strip after strip; they become weights */
    ir_val steps;  /* vectors of scores in a strip */
} tile_update;

/* The two ways to fill the lanes. */
typedef struct {
    void (*load_queries)(ir_builder *b, const attention_plan *plan);
    void (*score)(const tile_update *u);
    void (*mask)(const tile_update *u, ir_val mask);
    void (*accumulate)(const tile_update *u);
    /* Writes a strip's `sums` times `factor` to its queries' `outputs`, an array of pointers. */
    void (*store)(ir_builder *b, const attention_plan *plan, ir_address sums, ir_val factor,
                  ir_val outputs);
} lane_scheme;
extern const lane_scheme element_lanes, query_lanes;

/* With element_lanes, the two ways to multiply the rows of the cache. */
typedef struct {
    /* Rounds and stores one query. Its step lies key.vectors past `to`. */
    void (*store_query)(ir_builder *b, const attention_plan *plan, const ir_val *vectors,
                        ir_address to);
    void (*mix_queries)(ir_builder *b, const attention_plan *plan, ir_val queries); /* or NULL */
    void (*score)(const tile_update *u);
    void (*accumulate)(const tile_update *u);
    /* Brings a strip's outputs into the order of the elements. May be NULL. */
    void (*order)(ir_builder *b, const attention_plan *plan, ir_val *outputs);
} row_scheme;
extern const row_scheme float_rows, code_rows;

static inline ir_address vectors_past(const ir_builder *b, ir_address address, int count)
{
    return ir_past(address, (int64_t)count * b->target->vector_bytes);
}

/* base + index * pitch */
static inline ir_address nth(ir_builder *b, ir_val base, ir_val index, int pitch)
{
    return ir_at(ir_element(b, base, index, ir_index(b, pitch)), 0);
}

static inline ir_address strip_of(ir_address first, int strip, int pitch)
{
    return ir_past(first, (int64_t)strip * pitch);
}

static inline ir_val load_floats(ir_builder *b, ir_address from)
{
    return ir_load(b, ir_vector(b, IR_F32), from);
}

static inline ir_val broadcast_float(ir_builder *b, ir_address from)
{
    return ir_as(b, IR_F32, ir_read(b, PRIM_BROADCAST, from));
}

static inline ir_address sum_slot(const tile_update *u, int strip, int slot)
{
    return vectors_past(u->b, strip_of(ir_at(u->sums, 0), strip, u->plan->sum_pitch), slot);
}

/* rows.c */

/* Lane by lane. Magnitudes compare as integers, so a NaN is the largest. */
ir_val largest_of(ir_builder *b, const ir_val *vectors, int count);
/* Of `count` vectors taken as one array: their even lanes, then their odd ones, `rounds` times. */
void unzip(ir_builder *b, ir_val *vectors, int count, int rounds);

/* The first element of a row's `vector`. */
int row_column(const attention_plan *plan, const cache_row *row, int vector);
/* Lanes of the last vector that repeat the one before. */
int row_overlap(const attention_plan *plan, const cache_row *row);
void decode_row(ir_builder *b, const attention_plan *plan, const cache_row *row, ir_val address,
                int first_vector, int count, ir_val *vectors);
/* A vector of a float32 row of `size`, or all of a shorter row and then zeros. */
ir_val load_part(ir_builder *b, ir_address from, int size);
void store_part(ir_builder *b, ir_address to, int size, ir_val vector);
typedef struct {
    ir_val first, stride, ahead;
} row_run;
/* For TILE_KEYS or TILE_VALUES. */
row_run row_argument(ir_builder *b, int argument);
ir_val row_in_run(ir_builder *b, row_run run, ir_val position);
/* Prefetches the row that lies ahead of the one at `address`. */
void prefetch_row(ir_builder *b, const cache_row *row, row_run run, ir_val address);
void prefetch_part(ir_builder *b, const cache_row *row, row_run run, ir_val address,
                   int first_vector, int count);

/* stage.c */

/* As int16, keys and queries are at most this long, so their dot products fit an int32. */
enum { STAGED_KEY_LENGTH = 32767, STAGED_QUERY_LENGTH = 65000 };
/* The unit in which a row with this sum of squares has that length. NaN if it is not finite. */
ir_val length_step(ir_builder *b, ir_val squares, int length);
/* Two vectors of floats, times `factor` and rounded, as the halves of each lane. */
ir_val pack_pair(ir_builder *b, ir_val low, ir_val high, ir_val factor);
enum { LARGEST_STAGED_VALUE = 16383 };
void build_stage(ir_builder *b, const attention_plan *plan);
