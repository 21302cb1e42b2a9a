/* GPU targets: what a kind of chip can do, and how its language spells each operation. */
#pragma once

#include <stdbool.h>

/* What C's operators cannot say. ops.c gives each one's operands. */
typedef enum {
    GPU_THREAD, /* its index in the block */
    GPU_BLOCK_X,
    GPU_BLOCK_Y,
    GPU_BLOCK_Z,
    GPU_BARRIER,
    GPU_UNIFORM, /* x, which is the same in a whole wave; compilers make better code if told */
    GPU_TO_FLOAT,
    GPU_FROM_F16, /* the low 16 bits */
    GPU_ROUND,    /* to the nearest int32, ties to even */
    GPU_FMA,
    GPU_DOT4,    /* z + the products of the signed bytes of x and y */
    GPU_PERMUTE, /* byte n is the one of y:x that nibble n of z names, 0 to 7 */
    GPU_POPCOUNT,
    GPU_PACK_BF16,    /* x and y, rounded to nearest, in the low and the high half */
    GPU_STREAM,       /* 16 bytes that no kernel writes, and that are read only once */
    GPU_AWAIT_INPUTS, /* until the kernel before this one has ended */
    GPU_ADMIT_NEXT,   /* the next kernel may start, and run up to its GPU_AWAIT_INPUTS */
    GPU_KEEP_ORDER,   /* asks the compiler to move nothing past here, which saves registers */
    /* The rest have no portable spelling. A template asks before it uses one. */
    GPU_PREFETCH, /* global x, into the cache that all processors share */
    GPU_SHUFFLE,  /* x of lane y of this wave */
    GPU_PACK_F16,
    GPU_SUB_F16X2,
    GPU_FMA_F16X2,
    GPU_COPY,        /* starts copying 16 bytes from global y to shared x */
    GPU_COPY_COMMIT, /* ends a group of this thread's copies */
    GPU_COPY_WAIT,   /* until at most x groups, a constant, are unfinished */
    GPU_GATE_INIT,   /* the 8 shared bytes at x open after each y arrivals */
    GPU_GATE_ARRIVE,
    GPU_GATE_EXPECT,     /* arrives, and keeps the gate shut until y more bytes have been copied */
    GPU_GATE_WAIT,       /* for the opening whose count, from 0, has parity y */
    GPU_BULK_COPY,       /* starts copying z bytes from global y to shared x, counted by gate w */
    GPU_YIELD_REGISTERS, /* a warpgroup keeps x, a constant, for each thread */
    GPU_CLAIM_REGISTERS, /* a warpgroup waits until it has x for each thread */
    GPU_MATRIX_F16,      /* see matrix_unit */
    GPU_MATRIX_BF16,
    GPU_MATRIX_I8,
    GPU_WARPGROUP_F16, /* see gpu_warpgroup() */
    GPU_WARPGROUP_BF16,
    GPU_OPS,
} gpu_op;

/* A place in a matrix product, as a sum of multiples of these. A pair is the columns that share a
 * 32-bit word: two of 16 bits, or for GPU_MATRIX_I8 four. */
enum { AT_ROW = 1, AT_TOKEN = 1 << 8, AT_PAIR = 1 << 16 };
enum { LANE_BITS = 6, WORD_BITS = 3, UNIT_PAIRS = 8 };

/* How a wave holds an operand. Word w of lane l is at the sum of the places of the bits that are
 * set in l and w. Lanes that differ by a bit with no place hold the same. */
typedef struct {
    int words;
    int lane[LANE_BITS], word[WORD_BITS];
} fragment;

/* One instruction: sums[row][token] += weights[row][k] * activations[token][k], for 16 values of k
 * of a 16-bit type, or for 16 or 32 signed bytes with int32 sums. Its spelling takes the words of
 * the sums, the weights and the activations, as s0..., w0... and a0... A lane's sums are of the
 * rows whose weights it holds. */
typedef struct {
    int rows, tokens;
    fragment sums, weights, activations;
    const char *attribute; /* for kernels that use it, or NULL */
} matrix_unit;

typedef enum { GPU_CUDA, GPU_HIP, GPU_OPENCL, GPU_DIALECTS } gpu_dialect;

/* The bodies of macros, whose parameters ops.c names. The result is `r`. */
typedef struct gpu_spellings {
    const struct gpu_spellings *base; /* for those left out */
    const char *text[GPU_OPS];
    const char *declarations; /* that they need, or NULL */
} gpu_spellings;

typedef struct {
    const char *name;
    gpu_dialect dialect;
    int wave;         /* threads that shuffle, and that run a matrix instruction together */
    int threads;      /* most in a block */
    int registers;    /* 32-bit, for a thread */
    int shared_bytes; /* for a block */
    const gpu_spellings *spellings;
    const matrix_unit *unit;         /* or NULL */
    const matrix_unit *integer_unit; /* for GPU_MATRIX_I8, or NULL */
    const matrix_unit *warpgroup;    /* one wave's part of GPU_WARPGROUP_F16, or NULL */
    bool flushes;                    /* its matrix unit takes the subnormals of float16 for zeros */
} gpu_target;

/* sm_80, sm_90a, sm_120, gfx90a, gfx942, gfx1030, gfx1100, gfx1201, dg2, opencl; then NULL. */
extern const gpu_target *const gpu_targets[];

/* The table for a chip, as its compiler names it, in any letter case: its own, or else the nearest
 * one whose code it runs. The compiler is then given the chip's name, not the table's. NULL for a
 * chip older than every table, or a name of no GPU. */
const gpu_target *gpu_target_find(const char *chip);
/* NULL if the target lacks the operation. */
const char *gpu_spelling(const gpu_target *target, gpu_op op);
/* Types, and the macros that a printed kernel uses besides the operations. */
const char *gpu_prelude(gpu_dialect dialect);
