/* Graphs for tests and benchmarks. Tensors get stand-in addresses, and real ones when the graph is
 * laid out, with memory reused as an app's allocator would. */
#pragma once

#include "tests/support.h"

enum { SKETCH_MAX_NODES = 1200, SKETCH_MAX_VALUES = 2400, SKETCH_MAX_WEIGHTS = 400 };

typedef struct {
    int64_t bytes, offset;
    int last_use;
    bool kept;     /* past the graph's end */
    bool placed;   /* it holds memory now */
    uint8_t *fill; /* of an input */
} sketch_value;

typedef struct {
    bsk_context *context;
    random_source random;
    bsk_node nodes[SKETCH_MAX_NODES];
    sketch_value values[SKETCH_MAX_VALUES];
    bsk_weights *weights[SKETCH_MAX_WEIGHTS];
    int node_count, value_count, weight_count;
    guarded_buffer memory;
    int64_t bytes;
} sketch;

typedef enum {
    REUSE_NONE,
    REUSE_FIRST_FIT, /* and in place where an operation allows, as in ggml */
    REUSE_ANYWHERE,  /* any free place, so that results straddle dead sources */
    REUSE_KINDS,
} reuse_kind;

#define SIZE(...) ((const int64_t[4]){__VA_ARGS__})

sketch *sketch_make(bsk_context *context, uint64_t seed);
void sketch_free(sketch *s);

/* Inputs: numbers around `mean`, in any format; indices below `limit`, all different if they fit.
 */
bsk_tensor sketch_numbers(sketch *s, const char *format, const int64_t size[4], double mean);
bsk_tensor sketch_indices(sketch *s, const char *format, const int64_t size[4], int limit);
bsk_tensor sketch_weights(sketch *s, const char *format, const int64_t size[4]);
/* An input's bytes, to change before the graph is laid out. */
void *sketch_fill(const sketch *s, bsk_tensor input);
/* Adds the node. If its result has a size but no address, it gets a new, dense tensor. */
bsk_tensor sketch_add(sketch *s, bsk_node node);
/* The same for a result of the first source's size. The second may be zeroed. */
bsk_tensor sketch_apply(sketch *s, bsk_op op, bsk_tensor a, bsk_tensor b);
bsk_tensor sketch_matmul(sketch *s, const char *format, int64_t rows, bsk_tensor input);
void sketch_keep(sketch *s, bsk_tensor tensor);
void sketch_keep_unread(sketch *s);

/* reference.c: writes a row in a format that encode_possible() takes, by the rule in encode.h. */
void reference_write(const weight_format *format, const double *numbers, int64_t width,
                     uint8_t *row, int64_t stride);

/* Views. The first takes a dense tensor. */
bsk_tensor reshaped(const sketch *s, bsk_tensor tensor, const int64_t size[4]);
bsk_tensor swapped(bsk_tensor tensor, int first, int second);
bsk_tensor sliced(bsk_tensor tensor, int dimension, int64_t first, int64_t count);

void sketch_lay_out(sketch *s, reuse_kind reuse);
/* Puts the inputs in memory, and NaNs everywhere else. */
void sketch_reset(const sketch *s);
/* The numbers of all kept results, for the caller to free. `starts` has a place for each node and
 * one more, and gets where each node's begin. */
double *sketch_results(const sketch *s, int64_t *starts);

/* A decoder as llama.cpp builds it. */
typedef struct {
    const char *format, *cache_format;
    int layers, width, head, heads, kv_heads, hidden, vocabulary;
    int experts, used;
    bool biases, head_norms, post_norms, neox;
} decoder_shape;

void sketch_decoder(sketch *s, const decoder_shape *shape, int tokens, int context);
