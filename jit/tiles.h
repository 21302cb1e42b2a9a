/* Tile registers: small matrices that a target multiplies whole, as x86's AMX does. A tile has up
 * to the target's `tile_rows` rows, each of up to a vector's bytes. Where the target does not spell
 * the operations, their portable definitions keep the tiles in memory. */
#pragma once

#include "jit/primitives.h"

enum { TILES = 8 };

typedef struct {
    int rows, bytes; /* zeros for a tile that is not used */
} tile_shape;

typedef struct {
    ir_builder *b;
    tile_shape shapes[TILES];
    ir_val memory; /* of the portable definitions */
} tile_set;

/* A function that starts tiles must end them, which gives their state back to the system. */
tile_set tiles_start(ir_builder *b, const tile_shape shapes[TILES]);
void tiles_end(const tile_set *set);

void tile_zero(const tile_set *set, int tile);
/* `stride` is the bytes from row to row in memory. */
void tile_load(const tile_set *set, int tile, ir_address from, int64_t stride);
void tile_store(const tile_set *set, int tile, ir_address to, int64_t stride);
/* To each row of `sum`, adds the product of each row k of `right` with lane k of that row of `left`
 * in every lane. The product is PRIM_DOT4, with the uint8 on the right, or PRIM_DOT2_BF16. */
void tile_multiply(const tile_set *set, primitive product, int sum, int left, int right);
