/* How to start one kernel of a GPU template. */
#pragma once

#include "jit/gpu/ops.h"

typedef struct {
    const char *function;
    int blocks[3];    /* OpenCL's global size is {blocks[0] * threads, blocks[1], blocks[2]} */
    int threads;      /* in a block, along the first dimension */
    int shared_bytes; /* CUDA's dynamic shared memory; HIP and OpenCL kernels declare their own */
    gpu_arguments arguments; /* the buffers' offsets are 0, for the caller to fill */
} gpu_launch;
