/* The GPU matmul template: output[token][row] = sum over columns of weights * input.
 *
 * It makes up to three kernels. "prepare" rounds activations and puts them in the order of use.
 * "multiply" takes a tile of rows and tokens over the depth, or over a share of it. "combine" then
 * adds those shares in a fixed order. Every size is a run-time argument.
 *
 * Where the target spells GPU_AWAIT_INPUTS, each of them may be launched so that it overlaps the
 * kernel before it (programmatic dependent launch), unless that one writes the weights. */
#pragma once

#include "templates/gpu/knobs.h"
#include "templates/gpu/launch.h"

/* The buffers of all three kernels. Weights and scratch are aligned to 16 bytes, floats to 4. */
enum { GPU_WEIGHTS, GPU_INPUT, GPU_OUTPUT, GPU_SCRATCH };
/* For one call. More tokens go in several. */
enum { GPU_MAX_TOKENS = 4096, GPU_MAX_LAUNCHES = 3 };
enum { RECORD_BITS = 10 };

/* What follows from a problem and its knobs. Making one builds no IR. */
typedef struct {
    const gpu_layout *layout;
    const gpu_target *target;
    knob_set knobs;
    int activations; /* as the knob */
    bool bfloat;     /* GPU_HALF is bfloat16, as the weights are */
    /* The most that rounding inside the kernel moves an output, as a share of the sum of
     * |products|, for activations that survive rounding to 8 bits. */
    double tolerance;

    /* The rest is for the template's own files. */
    int rows, tokens, threads, stages; /* of a block */
    int shared_bytes;
    bool amplifies; /* weights decode to float16, divided by the power of two of their row */
    /* Two warpgroups with the most sums need the registers of a third, which only copies. */
    bool lends_registers;
    /* The matrix instruction, or the same description of one thread's dot products. A team of
     * threads runs it on `row_tiles` by `token_tiles` of its shape. */
    const matrix_unit *unit;
    int team, row_tiles, token_tiles;
    int chunk_lanes; /* chunks of a row that a team takes at once */
    int thread_rows, sums;
    /* Prepared activations lie slab after slab, and in each slab token after token. */
    int token_bytes;
    /* Unless it is of 16 bits, a chunk is a string: its values, then if they are integers their
     * scale, each group's starting value, and each group's sum. These count words. */
    int scale_at, starts_at, sums_at, record_words;
    int start; /* of an integer sum, but for the centre */
    /* For 16 bits, the place in the slab of each bit of a word's index. */
    int record[RECORD_BITS];
} gpu_plan;

/* The knobs must fit. The layout and the target must outlive the plan. */
gpu_plan gpu_make_plan(const gpu_layout *layout, const gpu_target *target, const knob_set *knobs);
void gpu_matmul_build(ir_builder *b, const gpu_plan *plan);
/* Whether the "prepare" of one writes what the "multiply" of the other reads, for the same sizes.
 */
bool gpu_same_records(const gpu_plan *x, const gpu_plan *y);

typedef struct {
    int64_t rows, cols, tokens;
    int64_t input_stride, output_stride; /* in floats */
    int processors;                      /* of the device: its multiprocessors or compute units */
} gpu_call_sizes;

/* Enough for a call of this size, and for one with fewer tokens. Never 0. */
int64_t gpu_scratch_bytes(const gpu_plan *plan, const gpu_call_sizes *sizes);
/* The kernels of one call, in order. Returns their count. */
int gpu_matmul_launches(const gpu_plan *plan, const gpu_call_sizes *sizes,
                        gpu_launch launches[GPU_MAX_LAUNCHES]);
