/* What the two kernels of GPU attention share. */
#pragma once

#include "templates/attention/scores.h"
#include "templates/graph_gpu/attention.h"
#include "templates/graph_gpu/parts.h"

enum { CACHE_RUN = 4 }; /* elements that a thread loads at once */

#define COUNT(b, member) TABLE_COUNT(b, attention_table, member)

ir_val tensor_base(ir_builder *b, attention_operand tensor);
ir_val tensor_stride(ir_builder *b, attention_operand tensor, int which);
/* `from`, an address or an offset, moved to a row, a head and a sequence. */
ir_val tensor_row(ir_builder *b, attention_operand tensor, ir_val from, const ir_val place[3]);

/* attend_block.c */

enum { FLAG_BYTES = 16 };

/* Set the first five. */
typedef struct {
    ir_builder *b;
    const gpu_attention_plan *plan;
    int queries, positions; /* of the block, and of a tile */
    ir_val flags;           /* in shared memory */
    ir_val thread, first_query, kv_head, sequence, part;
    ir_val keys, values; /* the head's first rows */
    ir_val tile, end;    /* positions */
} attention_block;

/* A barrier must follow, before the first tile. */
void place_block(attention_block *k);
ir_val live_queries(const attention_block *k);
/* Gives the end of what the block's `query` may see. A ragged block repeats its last query. */
ir_val place_query(const attention_block *k, ir_val query, ir_val place[3]);
/* Opens the loop. */
void open_context_tiles(attention_block *k);
/* A row of the tile. What lies past the block's positions repeats the last. */
ir_val cache_row(const attention_block *k, attention_operand tensor, ir_val position);

/* One of a thread's scores. */
typedef struct {
    ir_val position;  /* in the tile */
    ir_val end, mask; /* of its query */
    ir_val bias;      /* what the mask adds, or minus infinity */
} score_place;

/* Fills the biases. After a barrier, it opens a branch that the whole block takes if any query sees
 * any position of the tile. */
void if_anything_is_seen(const attention_block *k, score_place *scores, int count);
/* Replaces variables by their values, capped and masked. */
void finish_scores(ir_builder *b, const score_place *places, int count, ir_val *scores);
/* A query's outputs for the block's part, given the offset of its row of TENSOR_PARTS. */
ir_val part_row(const attention_block *k, ir_val offset);
/* Takes a query's largest score and the sum of its weights. Gives the factor of its outputs. */
ir_val close_query(const attention_block *k, ir_val head, ir_val row, ir_val largest, ir_val sum);

/* attend.c and attend_matrix.c */
enum { MATRIX_TILE = 32 }; /* positions */
int attend_bytes(const gpu_attention_plan *plan);
int attend_matrix_bytes(const gpu_attention_plan *plan);
bool attend_fits(const gpu_attention_plan *plan);
bool attend_matrix_fits(const gpu_attention_plan *plan);
void build_attend(ir_builder *b, const gpu_attention_plan *plan);
void build_attend_matrix(ir_builder *b, const gpu_attention_plan *plan);
