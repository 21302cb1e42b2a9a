/* A row kernel with its operands, which can run on any box of its rows. */
#pragma once

#include "runtime/graph/stages.h"
#include "templates/graph/rows.h"

enum { IN_MEMORY = -1 };

typedef struct {
    const uint8_t *data;
    int64_t stride[4];   /* the first between blocks */
    int64_t step, limit; /* OPERAND_STEP and OPERAND_LIMIT */
    int block_shift;     /* log2 of the elements in a block */
    int tile;            /* the tile of scratch memory that stands in for it, or IN_MEMORY */
} bound_operand;

typedef struct {
    kernel_function *kernel;
    int64_t size[4], turned;
    int block; /* a box starts at a multiple of this */
    int operand_count;
    const bound_operand *operands;
    const float *numbers;
} row_call;

/* It is one deep in the last dimension. */
typedef struct {
    int64_t first[4], count[3];
} row_box;

/* Tiles hold just the box, densely but for `stride` bytes in its third dimension. */
typedef struct {
    const uint8_t *first;
    int64_t spacing, stride;
} tile_set;

void row_call_run(const row_call *call, const row_box *box, const tile_set *tiles, runner *r);
/* The box of one whole row, counted through all three outer dimensions. */
row_box row_box_of(const int64_t size[4], int64_t row);
/* All rows of a call that has no tiles. Rows that follow each other in every operand are
 * walked as one and shared in pieces, unless they must be whole. */
stage row_stage(const row_call *call, const row_program *program, bool whole_rows);
/* The fewest rows of a plain copy of this width that are worth a share. */
int64_t rows_a_share(int64_t width);
