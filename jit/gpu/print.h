/* The printer: a module of GPU kernels as CUDA, HIP or OpenCL C. */
#pragma once

#include "jit/gpu/ops.h"

/* Source that includes nothing, for the caller to free; or NULL, with the reason in the builder.
 * HIP source needs no built-in header, and OpenCL source is version 1.2. If HOST_SHIM is defined,
 * the source leaves its types and operations to whoever includes it. */
char *gpu_print(ir_builder *module, const gpu_target *target);
