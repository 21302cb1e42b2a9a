/* What a block of queries sees of a tile, from the causal rule, the window and the mask. */
#pragma once

#include "runtime/attention/call.h"

/* A head of the cache has tokens * group queries, token after token. */
typedef struct {
    const attention_call *call;
    int64_t sequence, kv_head;
    int64_t first, count;
} query_run;

typedef struct {
    int64_t first, end;
} position_run;

typedef struct {
    position_run seen; /* all else is hidden from every query; empty if everything is */
    bool plain;        /* every query sees all of that, with nothing added */
} tile_view;

tile_view view_tile(const query_run *queries, position_run tile);
/* Writes `rows` rows of float16 biases, `pitch` apart, for some positions. Those from `end` on are
 * hidden. Rows past the last query repeat it. */
void write_biases(const query_run *queries, int rows, position_run positions, int64_t end,
                  int pitch, uint16_t *biases);
