/* The packer: moves one panel's bits between the file's layout and the packed one. */
#pragma once

#include "jit/ir.h"
#include "templates/layout.h"

/* The arguments of both functions, "pack" and "unpack". They take a whole panel of rows, but
 * unpacking may leave some out: PACK_FILE then gets the rest, from PACK_FIRST_ROW on. Unpacking
 * gives zeros for bits of the file that no field reads. */
enum {
    PACK_FILE,
    PACK_ROW_BYTES,
    PACK_PANEL,
    PACK_BLOCKS,
    PACK_FIRST_ROW,
    PACK_LEFT_OUT,
    PACK_ARGS
};

void pack_build(ir_builder *b, const packed_layout *layout);

/* One word of each row of a packed block, zero-extended. */
ir_val load_word(ir_builder *b, ir_address at, int word_bytes);
