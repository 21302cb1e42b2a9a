/* The GPU packer and its inverse: the kernels "pack" and "unpack". Unpacking gives zeros for bits
 * of the file that no field reads. */
#pragma once

#include "templates/gpu/launch.h"
#include "templates/gpu/layout.h"

/* The buffers; the other two are unused. Rows lie back to back in the file, at any alignment. */
enum { GPU_PACK_FILE, GPU_PACK_PANELS };
/* For one launch. More rows go in several, each starting at a whole panel. */
enum { GPU_PACK_MAX_ROWS = 1 << 15 };

void gpu_pack_build(ir_builder *b, const gpu_layout *layout);
gpu_launch gpu_pack_launch(const gpu_layout *layout, bool packing, int64_t rows, int64_t cols);
/* The kernel "measure" writes the rows' exponents, once all panels of a matrix are packed. A layout
 * without them has no such kernel. */
gpu_launch gpu_measure_launch(int64_t rows, int64_t cols);
