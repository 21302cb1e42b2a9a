/* Large buffers, on huge pages where the system gives them. */
#pragma once

#include "runtime/pool.h"

typedef struct {
    uint8_t *bytes;
    size_t size;
} page_buffer;

/* Makes the buffer at least this large. Growing loses its contents; failing keeps it as it is. */
bsk_status buffer_reserve(page_buffer *buffer, size_t size);
void buffer_release(page_buffer *buffer);

/* Small matrices share regions, so that they get huge pages too. A zeroed heap is empty. */
typedef struct heap_region heap_region;
typedef struct {
    heap_region *current;
} weight_heap;

typedef struct {
    uint8_t *bytes;
    size_t size;
    heap_region *region;
} heap_block;

/* The pool may be put to bringing in pages. */
bsk_status heap_allocate(weight_heap *heap, thread_pool *pool, size_t size, heap_block *block);
void heap_free(weight_heap *heap, const heap_block *block);
