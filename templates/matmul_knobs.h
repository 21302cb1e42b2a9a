/* The knobs of the CPU matmul template, and their space for one problem. */
#pragma once

#include "jit/target.h"
#include "templates/knobs.h"
#include "templates/layout.h"

/* Raise this when the same knobs stop meaning the same speed: stored choices are keyed by it. */
enum { MATMUL_REVISION = 1 };

enum {
    KNOB_ACTIVATIONS,
    KNOB_UNPACK,
    KNOB_PANELS,      /* of rows, in a register tile */
    KNOB_TOKENS,      /* in a register tile */
    KNOB_DEPTH,       /* columns in a slice */
    KNOB_PREFETCH,    /* bytes ahead in the weights; 0 for none */
    KNOB_ROW_TILES,   /* that share a slice of activations */
    KNOB_TOKEN_BLOCK, /* tokens that share a slice of weights */

    KNOB_MATRIX, /* whether products use the target's matrix instruction */
    KNOB_COUNT,
};

enum {
    ACTIVATIONS_FLOAT,
    ACTIVATIONS_BF16,
    ACTIVATIONS_F16,        /* a power of two scales each slice */
    ACTIVATIONS_INT8,       /* a scale for each chunk */
    ACTIVATIONS_INT8_BLOCK, /* a scale for each block of the format */
};
enum {
    UNPACK_UNROLLED, /* as the next, with a block's chunks written out: its scales stay in registers
                      */
    UNPACK_IN_LOOP,  /* weights are decoded in registers, for each tile of tokens */
    UNPACK_TO_SLICE, /* once, into scratch memory */
};
enum { MAX_PANELS = 4, MAX_TILE_TOKENS = 8, MAX_MATRIX_TOKENS = 16 };
typedef enum { MATRIX_NONE, MATRIX_PAIRS, MATRIX_TILES } matrix_kind; /* see matmul_matrix.c */

/* One line for each run of columns, which is all that a tile has to fetch if there are many. */
enum { PREFETCH_SPARSE = 64 };

typedef knob_set matmul_knobs;
extern const knob_table matmul_knob_table;

enum { BUCKET_COUNT = 4 };
extern const token_bucket token_buckets[BUCKET_COUNT];
int bucket_of(int64_t tokens);

typedef struct {
    const packed_layout *layout;
    const jit_target *target;
    int bucket;
    bool float_activations; /* only: the app allows no quantizing */
} matmul_problem;

/* `subject` is a matmul_problem. */
bool matmul_knob_suits(const void *subject, int knob, int value);
knob_offer matmul_offer(const matmul_problem *problem);
/* The target's best dot product of bytes. */
primitive matmul_product(const jit_target *target);
matrix_kind matmul_matrix(const jit_target *target);
/* Whether the products of a block, times their integer scales, add up in an int32. */
bool matmul_sums_stay_integers(const packed_layout *layout);

/* Whether each value is on offer, and they go together. */
bool matmul_knobs_valid(const matmul_problem *problem, const matmul_knobs *knobs);
/* The untuned choice. It rounds activations no more coarsely than the error limit's model. */
matmul_knobs matmul_default_knobs(const matmul_problem *problem);
/* Trades panels that a matrix of few rows would leave idle for tokens. */
matmul_knobs matmul_fit_rows(const matmul_problem *problem, matmul_knobs knobs, int64_t rows);
/* Where a search starts: the default, then kernels that are several knobs away from it, namely the
 * defaults for float activations and for the neighbouring buckets, and the one with a matrix
 * instruction. Some may repeat. */
enum { SEED_COUNT = 5 };
void matmul_seed_knobs(const matmul_problem *problem, matmul_knobs seeds[SEED_COUNT]);
/* The plainest kernel, for when the default fails its check. */
matmul_knobs matmul_simplest_knobs(const matmul_problem *problem);
/* The same for all knobs that compile to the same code. */
matmul_knobs matmul_code_knobs(const matmul_knobs *knobs);

/* Elements that share one activation scale in the default rounding model. */
static inline int model_activation_block(const packed_layout *layout)
{
    return layout->elements == 256 ? 256 : CHUNK;
}
