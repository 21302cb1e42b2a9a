/* Building GPU kernels. The builder has no CPU target: start it with ir_init(b, NULL).
 *
 * A value belongs to one thread. It is a scalar, or 2 or 4 IR_U32 lanes on their way to or from
 * memory. Loads and stores are aligned to their size. ir_stack() is the block's shared memory, and
 * is called at most once in a kernel, outside any loop or branch. */
#pragma once

#include "jit/gpu/target.h"
#include "jit/ir.h"

/* Every kernel takes GPU_BUFFERS pointers, then a gpu_arguments by value. The first values are
 * added to those pointers, in bytes, because an OpenCL buffer has no address to add to. */
enum { GPU_BUFFERS = 4, GPU_ARGUMENTS = 16 };
typedef struct {
    int64_t value[GPU_ARGUMENTS];
} gpu_arguments;

typedef struct {
    const char *name;
    const char *operands; /* a letter each; NULL for a matrix instruction */
    bool has_result;
    ir_kind result;
    int lanes; /* of the result; 0 for a scalar */
} gpu_op_info;

extern const gpu_op_info gpu_ops[GPU_OPS];

/* Opens a kernel whose blocks have this many threads. */
void gpu_function(ir_builder *b, const char *name, int threads);
/* An operation on `count` values. One that adds to sums is given their variables. */
ir_val gpu_call(ir_builder *b, gpu_op op, const ir_val *operands, int count);
ir_val gpu_apply0(ir_builder *b, gpu_op op);
ir_val gpu_apply1(ir_builder *b, gpu_op op, ir_val x);
ir_val gpu_apply2(ir_builder *b, gpu_op op, ir_val x, ir_val y);
ir_val gpu_apply3(ir_builder *b, gpu_op op, ir_val x, ir_val y, ir_val z);

/* Four waves multiply their rows by WARPGROUP_STEPS * 16 columns, and wait for the result.
 * `weights` are the fragments of each step. The activations lie in shared memory: for each 8
 * tokens, for each 8 columns, 16 bytes a token. */
enum { WARPGROUP_WAVES = 4, WARPGROUP_STEPS = 8, WARPGROUP_WORDS = 4 * WARPGROUP_STEPS };
enum { GPU_MAX_SUMS = 128 };
void gpu_warpgroup(ir_builder *b, gpu_op op, const ir_val *sums, int count,
                   const ir_val weights[WARPGROUP_WORDS], ir_val activations);

ir_val gpu_int(ir_builder *b, int value);       /* IR_I32 */
ir_val gpu_word(ir_builder *b, uint32_t value); /* IR_U32 */
ir_val gpu_float(ir_builder *b, float value);
/* An argument as IR_I32. */
ir_val gpu_count(ir_builder *b, int argument);
/* base + index * stride in 64 bits, from an IR_I32 index. */
ir_val gpu_far(ir_builder *b, ir_val base, ir_val index, ir_val stride);
/* The sum of places[n] for each of the `count` low bits n that is set in an IR_I32. */
ir_val gpu_spread(ir_builder *b, ir_val bits, const int *places, int count);
