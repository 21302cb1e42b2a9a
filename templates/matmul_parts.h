/* What the files of the matmul template share. */
#pragma once

#include "templates/matmul.h"

enum { PACE_SHIFT = 16, PACE_ONE = 1 << PACE_SHIFT };

/* The slice of one tile of rows that is being multiplied. */
typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    ir_val blocks;             /* in the slice */
    ir_val packed[MAX_PANELS]; /* each panel's first block in it */
    ir_val unpacked;           /* scratch for the decoded slice */
    /* Every tile of tokens prefetches its share of the weights that come next, so that memory is
     * busy all the time. */
    ir_val lead; /* from a panel's slice to this tile's share */
    ir_val pace; /* bytes of that for each column, in 1/PACE_ONE */
} weight_slice;

/* A place in a slice: the start of a block, or of a chunk in it. */
typedef struct {
    ir_val packed[MAX_PANELS]; /* in a chunk, the block's address moved on by whole chunks */
    ir_val header;             /* decoded scales and offsets, as `header_slot` addresses them */
    ir_val unpacked;           /* decoded codes */
} weight_cursor;

/* The first two are for each group of a chunk. The others are for the block, the last for each
 * pair. */
typedef enum {
    SLOT_SCALE,
    SLOT_OFFSET,
    SLOT_BLOCK_SCALE,
    SLOT_OFFSET_SCALE,
    SLOT_OFFSET_PAIR
} header_part;

/* matmul_weights.c */
weight_cursor block_cursor(const weight_slice *s, ir_val block);
/* Moves on by `index` runs of `elements`. */
weight_cursor advance_cursor(const weight_slice *s, const weight_cursor *from, ir_val index,
                             int elements);
/* A scale is a float, or in a block-scaled plan an int16 twice. */
ir_address header_slot(const weight_slice *s, const weight_cursor *at, header_part part, int group,
                       int panel);

void unpack_slice(const weight_slice *s);
/* A step of integer codes or a column of floats, from wherever the plan keeps them. */
ir_val load_weights(const weight_slice *s, const weight_cursor *at, int panel, int index);
/* For the `index`th run of `elements` in the slice. */
void prefetch_weights(const weight_slice *s, ir_val index, int elements);

/* Swaps the high 16 bits of each lane at `first` with the low 16 bits at `second`. */
void weave(ir_builder *b, ir_type type, ir_address first, ir_address second);
/* Gathers a value's pieces from the words `start` bytes a row into the packed block at `base`.
 * `repeat` spreads a mask over the values of a lane. */
ir_val join_pieces(ir_builder *b, const matmul_plan *p, ir_val base, int start,
                   const placement *value, uint32_t repeat);
ir_val load_real(ir_builder *b, const format_field *field, ir_address at);

/* matmul_header.c */

/* One panel's header, read for the group that starts at `element`. */
typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    ir_val packed;
    int element;
    /* For each field, the value and the quad that were last read. */
    const placement *known[FORMAT_MAX_FIELDS], *known_quad[FORMAT_MAX_FIELDS];
    ir_val value[FORMAT_MAX_FIELDS], quad[FORMAT_MAX_FIELDS];
} header_reader;

header_reader start_header(const weight_slice *s, const weight_cursor *block, int panel);
/* These fill the slots of the next chunk's groups, those of the block, and all of both. */
void decode_chunk_header(const weight_slice *s, const weight_cursor *block, int panel,
                         header_reader *h);
void decode_block_header(const weight_slice *s, const weight_cursor *block, int panel,
                         header_reader *h);
void decode_header(const weight_slice *s, const weight_cursor *block);

/* matmul_tile.c: adds the slice's products with `tokens` tokens to sums[token][panel]. */
void multiply_tile(const weight_slice *s, int tokens, ir_val activations, ir_val sums);

/* matmul_prepare.c */
void build_prepare(ir_builder *b, const matmul_plan *plan);

/* matmul_nest.c */
void copy_floats(ir_builder *b, ir_val to, ir_val from, ir_val count);

/* The `index`th of the vectors that start at `base`. */
static inline ir_address vector_at(const ir_builder *b, ir_val base, int index)
{
    return ir_at(base, (int64_t)index * b->target->vector_bytes);
}
