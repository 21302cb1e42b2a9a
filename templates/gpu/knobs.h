/* The knobs of the GPU matmul template, and their space for one problem. */
#pragma once

#include "jit/gpu/target.h"
#include "templates/gpu/layout.h"
#include "templates/knobs.h"

/* Raise this when the same knobs stop meaning the same speed: stored choices are keyed by it. */
enum { GPU_MATMUL_REVISION = 2 };

typedef enum {
    GPU_KNOB_SKELETON,
    GPU_KNOB_ACTIVATIONS,
    GPU_KNOB_ROWS,        /* of a block */
    GPU_KNOB_TOKENS,      /* of a block */
    GPU_KNOB_WAVES,       /* in a block: a stream's share the depth, the others' the tile */
    GPU_KNOB_TOKEN_WAVES, /* of those, side by side along the tokens */
    GPU_KNOB_COPY,
    GPU_KNOB_STAGES, /* slabs in shared memory */
    GPU_KNOB_PREPARE,
    GPU_KNOB_SPLIT,    /* blocks for each processor, to be reached by splitting the depth */
    GPU_KNOB_PREFETCH, /* KiB of its weights that a block asks for as it starts */
    GPU_KNOB_MATRIX,   /* whether the target's matrix unit multiplies */
    GPU_KNOB_LAYOUT,   /* the slab_order of the problem's layout: no search changes it */
    GPU_KNOB_COUNT,
} gpu_knob;

enum {
    SKELETON_STREAM,    /* weights go from memory straight to registers */
    SKELETON_TILE,      /* both operands pass through shared memory */
    SKELETON_WARPGROUP, /* the same, with bulk copies and four waves to an instruction */
};
enum {
    GPU_FLOAT32,
    GPU_INT8, /* a scale for each chunk; integer dot products or matrix units */
    GPU_HALF, /* float16 with a scale for each token, or bfloat16; matrix units */
};
enum { COPY_REGISTERS, COPY_ASYNC };
enum { PREPARE_SEPARATE, PREPARE_INLINE };

enum { GPU_BUCKET_COUNT = 6, GPU_SEED_COUNT = 8 };
extern const token_bucket gpu_buckets[GPU_BUCKET_COUNT];
extern const knob_table gpu_knob_table;

typedef struct {
    const gpu_layout *layout;
    const gpu_target *target;
    int bucket;
    bool float_activations; /* only: the app allows no rounding */
} gpu_problem;

/* Whether values that the table lists go together, and suit the format and the target. */
bool gpu_knobs_fit(const gpu_problem *problem, const knob_set *knobs);
/* The untuned choice. It has no asynchronous copies. */
knob_set gpu_default_knobs(const gpu_problem *problem);
/* The candidate that is expected to be fastest. */
knob_set gpu_expected_knobs(const gpu_problem *problem);
/* The plainest kernel, for when the default fails its check. */
knob_set gpu_simplest_knobs(const gpu_problem *problem);
/* Where else a search starts: up to two kernels of each family. Returns their count. */
int gpu_seed_knobs(const gpu_problem *problem, knob_set seeds[GPU_SEED_COUNT]);
/* The same for all knobs that compile to the same code. */
knob_set gpu_code_knobs(const knob_set *knobs);
