/* The header of one GGUF file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    GGUF_MAX_HEADER = 1 << 28, /* bytes */
    GGUF_MAX_TENSORS = 1 << 18,
    GGUF_MAX_KEYS = 1 << 16,
    GGUF_MAX_SHARDS = 65535,
    GGUF_MAX_NAME = 255, /* bytes in a tensor's name */
    GGUF_MAX_NESTING = 8,
    GGUF_MAX_DIMENSIONS = 4,
    GGUF_TYPE_COUNT = 44,
};
#define GGUF_MAX_ELEMENTS ((uint64_t)1 << 48) /* in a tensor */

typedef struct {
    const char *name;
    unsigned block_elements, block_bytes;
} gguf_type;

typedef struct {
    char *name; /* any bytes, with '?' for a zero */
    uint32_t type;
    uint64_t extent[GGUF_MAX_DIMENSIONS]; /* columns first; 1 where the file gives none */
    uint64_t elements;
    uint64_t shard, offset; /* of its data: the file, and the place in that */
    bool fits; /* its type is known, and by that type's blocks it fills its place in the file */
} gguf_tensor;

/* The keys of the model's architecture, or 0. Of one with a value for each layer, the largest. */
typedef struct {
    uint64_t layers, width, heads, kv_heads, key_size, value_size, experts_used;
    uint64_t window_key_size, window_value_size; /* in layers with a sliding window */
} gguf_facts;

typedef struct {
    gguf_tensor *tensors; /* in the order of their data */
    size_t tensor_count;
    uint64_t shard, shard_count, model_tensors; /* the split.* keys, or 0; shards count from 0 */
    uint64_t bytes;                             /* of the file */
    gguf_facts facts;
    char error[512];
} gguf_header;

/* Reads from the start of a seekable file of `size` bytes. Free the header even on failure. */
bool gguf_read(FILE *file, uint64_t size, gguf_header *header);
void gguf_free(gguf_header *header);

/* NULL for a type that ggml does not define. */
const gguf_type *gguf_find_type(uint32_t id);
/* What a file that lacks the magic is instead, as a message. */
const char *gguf_sniff(FILE *file);
