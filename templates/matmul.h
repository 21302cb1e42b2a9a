/* The CPU matmul template: output[token][row] = sum over columns of weights * input.
 *
 * It makes two functions. "prepare" rounds activations and puts them in the order of use: slice
 * after slice of columns, and in each slice token after token. "multiply" takes a run of rows
 * against a run of prepared tokens. Every size is a run-time argument. */
#pragma once

#include "jit/ir.h"
#include "templates/matmul_knobs.h"

/* Strides are in bytes. */
enum {
    PREPARE_INPUT,
    PREPARE_INPUT_STRIDE,
    PREPARE_TOKENS,
    PREPARE_COLS,
    PREPARE_OUTPUT, /* the first token's place in the first slice */
    PREPARE_SLICE_STRIDE,
    PREPARE_ARGS,
};
enum {
    MULTIPLY_WEIGHTS, /* the first row's panel */
    MULTIPLY_ROWS,
    MULTIPLY_BLOCKS, /* packed blocks in a row */
    MULTIPLY_ACTIVATIONS,
    MULTIPLY_SLICE_STRIDE,
    MULTIPLY_TOKENS,
    MULTIPLY_OUTPUT,
    MULTIPLY_OUTPUT_STRIDE,
    MULTIPLY_SCRATCH,
    MULTIPLY_PREFETCH,
    MULTIPLY_ARGS,
};

/* How integral values meet integer activations. They are multiplied in a form that fits a byte. */
typedef struct {
    primitive product;
    int bias;       /* value = form + bias */
    bool is_signed; /* the form: int8, or else unsigned */
    int centre;     /* subtracted from the form through each run's starting value */
    int lowered;    /* a centre that unpacking subtracts instead, for a product of signed bytes */
    int residue;    /* value = form - centre + residue; it joins the offset */
    int run;        /* steps that add up before they are widened or scaled */
} code_plan;

/* What follows from a problem and its knobs. Making one builds no IR. */
typedef struct {
    const packed_layout *layout;
    matmul_knobs knobs;
    int lanes, panels, tile_rows;
    int chunks, groups; /* in a block, and in a chunk */
    int slice_blocks;
    bool integer;        /* activations */
    int columns;         /* in a lane of weights, as they are multiplied */
    bool block_scaled;   /* activations have one scale for a block */
    bool slice_scaled;   /* they are float16s, and one scale follows those of a slice */
    bool wide;           /* products add up in 32 bits, and not first in 16 */
    bool integer_scales; /* multiply integer sums, which then span a block */

    bool scaled_codes; /* unpacking multiplies each value by its integer scale, and adds the centre
                        */
    bool plain_sums;   /* so, or for lack of such scales, a block's sums are only added */
    matrix_kind matrix;
    bool unpacked, unrolled;
    /* Chunks that the tile sums at once. If 2, they are woven: the low 16 bits of each lane belong
     * to the first and the high to the second, so one multiply widens and scales both. */
    int weave;
    /* Offsets are decoded to a float for each group. Where that saves work and the
     * format allows, they stay integers instead, two groups to a lane. */
    bool has_offset, paired_offsets;
    code_plan codes;
    /* A chunk of one token, prepared: its 32 values, then if they are integers their scale, each
     * run's starting value, and for float offsets each group's sum. For paired offsets, a block's
     * chunks are followed by its groups' sums as int16. */
    int scale_at, starts_at, sums_at, chunk_bytes;
    int pairs, pairs_at, block_bytes;
    int token_bytes; /* in a slice */
    /* A block of a tile's weights, unpacked: the header's vectors, then the codes'. */
    int header_bytes, unpacked_chunk_bytes, unpacked_block_bytes;
} matmul_plan;

matmul_plan matmul_make_plan(const packed_layout *layout, const jit_target *target,
                             const matmul_knobs *knobs);
/* Whether what x's "prepare" writes serves y's "multiply". */
bool matmul_same_prepared(const matmul_plan *x, const matmul_plan *y);
/* What one call of "multiply" needs, aligned for vectors. */
int64_t matmul_scratch_bytes(const matmul_plan *plan, int64_t rows, int64_t tokens);

void matmul_build(ir_builder *b, const matmul_plan *plan);
