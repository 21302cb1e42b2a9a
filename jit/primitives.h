/* What each primitive takes and gives, for lowerings and tests. */
#pragma once

#include "jit/ir.h"

typedef enum {
    MEMORY_NONE,
    MEMORY_READ,
    MEMORY_WRITE,
    MEMORY_HINT,
    MEMORY_TABLE, /* reads anywhere past the address; the kernel must not write there */
} memory_use;

typedef struct {
    const char *name;
    memory_use memory;
    int lane_bytes; /* memory for each 32-bit lane; 0 for four bytes in all */
    ir_kind result; /* unless it writes or hints */
    int inputs;     /* vectors */
    ir_kind input[3];
    ir_val (*portable)(ir_builder *b, ir_address at, const ir_val *input);
} primitive_info;

extern const primitive_info primitives[PRIM_COUNT];

/* Any primitive, in the target's spelling if it has one. */
ir_val ir_primitive(ir_builder *b, primitive which, ir_address at, const ir_val *input);
/* The dot products that add to a sum. */
ir_val ir_accumulate(ir_builder *b, primitive which, ir_val sum, ir_val x, ir_val y);
ir_val ir_gather(ir_builder *b, ir_val table, ir_val indexes);
