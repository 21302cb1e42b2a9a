/* Writes floats in a format's file layout, for SIMD CPUs: plain floats, and blocks of integer codes
 * under one float16 scale, with or without a float16 offset. */
#pragma once

#include "jit/ir.h"
#include "templates/format.h"

/* weight = scale * (code - zero) + offset */
typedef struct {
    const format_field *code, *scale, *offset;
    int zero; /* without an offset, 0 means signed codes */
    /* Whether the fields lie whole at these bytes, with the codes as a run of bytes, or as one of
     * nibbles in which the low ones are the first half of the block. */
    bool in_order;
    int codes_at, scale_at, offset_at;
} block_parts;

/* The two kinds of format, and either of them. */
bool is_plain_float(const weight_format *format);
bool find_block_parts(const weight_format *format, block_parts *parts);
bool encode_possible(const weight_format *format);

/* `count` vectors of neighbouring elements, which fill whole blocks.
 *
 * With an offset, the codes span the block from its least to its greatest value. Without one,
 * signed codes put the largest magnitude at their top, and codes around a zero point put it at
 * code 0, so that the scale takes its sign and no code is wasted. */
void encode_vectors(ir_builder *b, const weight_format *format, ir_address block, int count,
                    const ir_val *vectors);
