/* From the bits of fields to numbers, in whole vectors of 32-bit lanes. */
#pragma once

#include "jit/ir.h"
#include "templates/format.h"

/* Floats for a real field, else int32. Not for FIELD_F16, which converts only from memory.
 * FIELD_SIGNS7 gives eight sign bits. The lanes' other bits must be zero. */
ir_val field_numbers(ir_builder *b, const format_field *field, ir_val bits);
/* A table's entries as floats, for indexes below `count`. */
ir_val look_up_floats(ir_builder *b, const weight_format *format, const format_table *table,
                      int count, ir_val index);
/* For each byte of `index`, from 0 to 15, the low byte of its entry. */
ir_val look_up_bytes(ir_builder *b, const int entries[16], ir_val index);
