/* The CPU attention template. It makes five functions over two things, which a launcher walks.
 *
 * A block is a few queries that see the same keys and values: heads of one group, tokens, or both.
 * A tile is a run of positions in the cache. "update" adds one tile to one block's running softmax.
 * The code depends on the formats, the head sizes and the knobs, and on nothing else. */
#pragma once

#include "templates/attention/scores.h"
#include "templates/graph/encode.h"
#include "templates/knobs.h"

enum { ATTENTION_MAX_HEAD = 256, MAX_STRIPS = 8, MAX_BLOCK_QUERIES = 64, MAX_TILE = 128 };
enum { CACHE_LINE = 64 };

enum {
    ATTENTION_LANES,
    ATTENTION_PRODUCTS,
    ATTENTION_STRIPS, /* in a block */
    ATTENTION_TILE,   /* positions */
    /* The rest are the launcher's. */
    ATTENTION_QUERIES, /* the most that share each pass over a tile */
    ATTENTION_PARTS,   /* the most that the context is split into */
    ATTENTION_SPAN,    /* the fewest positions in a part */
    ATTENTION_PREFETCH,
    ATTENTION_KNOBS,
};

enum {
    LANES_ELEMENTS, /* a strip is one query, and the cache is decoded in registers */
    LANES_QUERIES,  /* a strip is a vector of queries, and a tile is first staged in scratch */
};
enum { PRODUCTS_FLOAT32, PRODUCTS_INT16, PRODUCTS_FLOAT16 };

/* Strides are in bytes. Scratch memory is aligned for vectors. */
enum {
    BEGIN_SOURCES, /* a pointer for each query of the block */
    BEGIN_SCALE,   /* points to a float */
    BEGIN_QUERIES, /* gets them, scaled and in the order of use */
    BEGIN_SUMS,    /* gets an empty softmax */
    BEGIN_ARGS,
};
/* For "stage", which only LANES_QUERIES has, and for "update". */
enum {
    TILE_KEYS,
    TILE_KEY_STRIDE,
    TILE_VALUES,
    TILE_VALUE_STRIDE,
    TILE_COUNT,  /* positions; an update with LANES_QUERIES takes whole vectors of them */
    TILE_STAGED, /* "stage" repeats the last position up to a whole vector of them */
    TILE_QUERIES,
    TILE_SUMS,
    TILE_SCRATCH,
    TILE_MASKED,
    TILE_MASK, /* if masked: float16 [query][tile], up to a whole vector of positions */
    TILE_CAPPED,
    TILE_CAP,   /* if capped: points to the soft cap, a float */
    TILE_AHEAD, /* for each position, the rows of one this much later are prefetched */
    TILE_ARGS,
};
enum { MERGE_INTO, MERGE_FROM, MERGE_ARGS };
enum {
    FINISH_SUMS,
    FINISH_SINKS,   /* a float for each query: a score that has no value */
    FINISH_OUTPUTS, /* a pointer for each query */
    FINISH_ARGS,
};

/* One row of keys or of values. Its last vector overlaps the one before, where it must. */
typedef struct {
    const weight_format *format;
    int size, vectors, bytes;
    int products; /* with LANES_ELEMENTS: the knob's, if the row can take those, else float32 */
    block_parts parts; /* with PRODUCTS_INT16 */
} cache_row;

/* What follows from a problem and its knobs. Making one builds no IR. */
typedef struct {
    knob_set knobs;
    cache_row key, value;
    int lanes, vector_bytes;
    bool staged;
    bool rounds; /* a product has 16-bit factors */
    int strips, queries, tile;
    /* Bytes for each strip. Its sums are the maximum score, the total weight, then the outputs. */
    int query_pitch, sum_pitch, score_pitch;
    int outputs; /* vectors in a strip's sums */
    /* A staged tile: keys, values, then for integers a float step for each key and each value. */
    int staged_key_pitch, staged_value_pitch, staged_values_at, key_steps_at, value_steps_at;
    int64_t query_bytes, sum_bytes, staged_bytes, scratch_bytes;
} attention_plan;

attention_plan attention_make_plan(const weight_format *keys, int key_size,
                                   const weight_format *values, int value_size,
                                   const jit_target *target, const knob_set *knobs);
void attention_build(ir_builder *b, const attention_plan *plan);
