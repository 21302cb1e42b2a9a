/* From the sums of "multiply" to its outputs. */
#pragma once

#include "templates/gpu/parts.h"

/* A token's outputs, and one share of them in scratch. */
ir_val token_outputs(ir_builder *b, ir_val token);
ir_val share_outputs(ir_builder *b, ir_val share, ir_val token);

/* Where the outputs go, from one token and row of the block on. */
typedef struct {
    ir_builder *b;
    ir_val first, stride;
    ir_val rows, tokens; /* that exist from there on */
    ir_val scales;       /* of those tokens, or no value */
} output_tile;

output_tile find_outputs(const gpu_thread *t, ir_val token, ir_val row);
/* Undoes the token's gain. */
ir_val scaled_output(const output_tile *tile, int place, ir_val sum);
/* Does nothing outside the output. */
void store_output(const output_tile *tile, int place, ir_val sum);
/* Stores all of the thread's sums. */
void gpu_store_sums(const gpu_thread *t);
