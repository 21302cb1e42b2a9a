/* What the files of the matmul template share. */
#pragma once

#include "jit/tiles.h"
#include "templates/matmul.h"

enum { PACE_SHIFT = 16, PACE_ONE = 1 << PACE_SHIFT, EACH_BYTE = 0x01010101 };

/* The slice of one tile of rows that is being multiplied. */
typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    ir_val blocks; /* in the slice */
    int panels;
    ir_val packed[MAX_PANELS];      /* each panel's first block in it */
    ir_val panel_bytes, last_panel; /* a tile that reaches past the rows reads the last one again */
    ir_val unpacked;                /* scratch for the decoded slice */
    /* Every tile of tokens prefetches its share of the weights that come next, so that memory is
     * busy all the time. */
    ir_val lead;           /* from a panel's slice to this tile's share */
    ir_val pace;           /* bytes of that for each column, in 1/PACE_ONE */
    const tile_set *tiles; /* if the plan has tile registers */
} weight_slice;

/* A place in a slice: the start of a block, or of a chunk in it. */
typedef struct {
    ir_val packed[MAX_PANELS]; /* in a chunk, the block's address moved on by whole chunks */
    ir_val header;             /* decoded scales and offsets, as `header_slot` addresses them */
    ir_val unpacked;           /* decoded codes */
    /* In a block that is decoded as a whole: the chunk, and for a grid its points and signs. */
    int chunk;
    ir_val points[MAX_PANELS * STEPS], signs[MAX_PANELS];

} weight_cursor;

typedef enum {
    /* For each group of a chunk. A scale is a float, or an integer: see matmul_header.c. */
    SLOT_SCALE,
    SLOT_OFFSET,
    /* For the block. The first is its real scale, if the groups' scales are integers. */
    SLOT_BLOCK,
    SLOT_OFFSET_SCALE,
    SLOT_OFFSET_PAIR /* for each pair */
} header_part;

/* matmul_codes.c */

/* Gathers a value's pieces from the words `start` bytes a row into the packed block at `base`.
 * `repeat` spreads a mask over the values of a lane. */
ir_val join_pieces(ir_builder *b, const matmul_plan *p, ir_val base, int start,
                   const placement *value, uint32_t repeat);
ir_val header_word(const weight_slice *s, ir_val block, int offset);
/* Four values in the plan's form, or four codes if the values are not integral. */
ir_val decode_step(const weight_slice *s, const weight_cursor *at, int panel, int step);
/* One of them as a float. */
ir_val step_value(const weight_slice *s, ir_val step, int element);

/* matmul_grid.c */

/* Readies a chunk of a block that is decoded as a whole. */
void enter_chunk(const weight_slice *s, weight_cursor *at, int chunk);
ir_val grid_step(const weight_slice *s, const weight_cursor *at, int panel, int step);

/* matmul_matrix.c. `records` is the first token's chunk; sums are in the order [token][panel]. */

tile_set start_tiles(ir_builder *b, const matmul_plan *p);
/* Narrower tiles of tokens stay in vector registers. */
bool takes_tiles(const weight_slice *s, int tokens);
/* Returns the address of the sums. */
ir_val sum_group_in_tiles(const weight_slice *s, const weight_cursor *at, ir_val records,
                          int group);
/* As multiply_tile. */
void multiply_floats_in_tiles(const weight_slice *s, ir_val activations, ir_val sums);
/* Two steps of all rows become both steps of the low rows, and of the high ones. */
void pair_steps(ir_builder *b, ir_val steps[2]);
void sum_group_in_pairs(const weight_slice *s, const weight_cursor *at, ir_val records, int tokens,
                        int group, ir_val *sums);

/* matmul_weights.c */
ir_val panel_start(const weight_slice *s, ir_val panel);
weight_cursor block_cursor(const weight_slice *s, ir_val block);
/* Moves on by `index` runs of `elements`. */
weight_cursor advance_cursor(const weight_slice *s, const weight_cursor *from, ir_val index,
                             int elements);

ir_address header_slot(const weight_slice *s, const weight_cursor *at, header_part part, int group,
                       int panel);
ir_val load_header(const weight_slice *s, const weight_cursor *at, header_part part, int group,
                   int panel);
ir_address unpacked_slot(const weight_slice *s, const weight_cursor *at, int panel, int index);

void unpack_slice(const weight_slice *s);
/* The `index`th vector of weights as they are multiplied, from wherever the plan keeps them. */
ir_val load_weights(const weight_slice *s, const weight_cursor *at, int panel, int index);
/* For the `index`th run of `elements` in the slice. */
void prefetch_weights(const weight_slice *s, ir_val index, int elements);

/* Swaps the high 16 bits of each lane at `first` with the low 16 bits at `second`. */
void weave(ir_builder *b, ir_type type, ir_address first, ir_address second);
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
