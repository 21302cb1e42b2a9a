/* Decodes any format where it lies, in its file layout, for SIMD CPUs: lanes are neighbouring
 * elements. It reads no byte outside the blocks that hold them, and computes in 32 bits. */
#pragma once

#include "jit/ir.h"
#include "templates/format.h"

/* `count` vectors of floats, from element `first` of the block at `block` on, which may run into
 * later blocks. A scale that neighbouring vectors share is read once. */
void decode_vectors(ir_builder *b, const weight_format *format, ir_address block, int first,
                    int count, ir_val *vectors);
