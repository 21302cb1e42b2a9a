/* The dot template, "dots": a few tokens against rows in any format, decoded where they lie.
 * Lanes are columns, so each output ends in a sum across lanes. Nothing is rounded but to float32.
 */
#pragma once

#include "jit/ir.h"
#include "templates/format.h"

/* Strides are in bytes. */
enum {
    DOTS_MATRIX,
    DOTS_MATRIX_STRIDE,
    DOTS_ROWS,
    DOTS_COLS,
    DOTS_INPUT,
    DOTS_INPUT_STRIDE,
    DOTS_TOKENS,
    DOTS_OUTPUT,
    DOTS_OUTPUT_STRIDE,
    DOTS_ARGS,
};

/* The format is one that rows_take(). */
void dots_build(ir_builder *b, const weight_format *format);
