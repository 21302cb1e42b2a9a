/* The packed layout for GPUs.
 *
 * A panel is 32 rows, stored slab after slab. A slab is 128 columns of a panel, and holds all that
 * decodes them: a value that covers more is repeated. A row of a slab is 4 chunks of 32 columns,
 * and one thread decodes one chunk.
 *
 * A chunk has a string of bytes of its own, and shares a second with the other chunks of its row.
 * A string is cut into parts of 16 bytes, then of 8, 4, 2 and 1. Each part lies side by side with
 * those of the slab's other chunks or rows, so a wave's loads coalesce.
 *
 * A chunk's bits are its fields' values, one after another. Its own string has the whole bytes, and
 * the odd bits of all four chunks start the shared one. Values that cover several chunks follow.
 *
 * Ternary codes take 52 bits. Digit p of byte k, as a fraction of 256, is element 4p + k for the
 * first four bytes, and 2p + k + 16 for the next two. The last two elements have two bits each.
 *
 * After a panel's slabs, each of its rows has a byte: the exponent, biased as a float's, of the
 * power of two by which its weights are divided on their way to float16. Of bare floats, only
 * float16 has them. */
#pragma once

#include "templates/layout.h"

#define GPU_LAYOUT_NAME "slabs"

enum { PANEL_ROWS = 32, SLAB = 128, SLAB_CHUNKS = SLAB / CHUNK };
enum { WORD_DIGITS = 20, BYTES_DIGITS = 30, DIGIT_BYTES = 6, TERNARY_BITS = 52 };
enum { MAX_STRING = 160, MAX_PERIOD = 768 }; /* bytes */

/* What lies side by side in a slab. One token is read a few rows at a time, straight from memory.
 * Many are read from shared memory, where lanes that differ only in their rows want other banks. */
typedef enum {
    ORDER_ROWS,   /* a row's four chunks */
    ORDER_CHUNKS, /* one chunk of all rows */
    SLAB_ORDERS,
} slab_order;

typedef struct {
    int run;   /* elements that one stored value covers: a power of two, at most SLAB */
    int first; /* bit, among the chunk's if run <= CHUNK, else in the shared string */
} slab_field;

typedef struct {
    format_traits traits;
    slab_order order; /* the one thing that is chosen: nothing else here depends on it */
    slab_field fields[FORMAT_MAX_FIELDS];
    /* The codes come first. If they are binary and in steps, byte k of each word belongs to the
     * elements k of the 8 steps, whose codes follow one another through those bytes. */
    bool in_steps;
    int own_bytes, odd_bits, shared_bytes;
    int slab_bytes;
    int tail_bytes; /* of a panel: its exponents, padded to keep large slabs on cache lines */
    int group;      /* elements of a chunk that share a scale */
    int period;     /* elements after which slabs and the file's blocks start together again */
} gpu_layout;

/* Returns NULL, or what the kernels cannot do with this format. */
const char *gpu_layout_derive(const weight_format *format, gpu_layout *layout);

/* The size of the part of a string of `bytes` that holds its byte `offset`. */
int gpu_part_bytes(int bytes, int offset);

/* The distances, in strings, between a slab's own strings of neighbouring rows and chunks. */
static inline int gpu_row_step(const gpu_layout *layout)
{
    return layout->order == ORDER_ROWS ? SLAB_CHUNKS : 1;
}

static inline int gpu_chunk_step(const gpu_layout *layout)
{
    return layout->order == ORDER_ROWS ? 1 : PANEL_ROWS;
}

/* Rows and columns are padded with zero bits to whole panels and slabs. */
static inline int64_t gpu_packed_bytes(const gpu_layout *layout, int64_t rows, int64_t cols)
{
    return ceil_div(rows, PANEL_ROWS) *
           (ceil_div(cols, SLAB) * layout->slab_bytes + layout->tail_bytes);
}
