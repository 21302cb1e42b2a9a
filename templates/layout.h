/* The packed layout for SIMD CPUs.
 *
 * A panel is as many rows as a vector has 32-bit lanes, and is stored block after block. A packed
 * block is a sequence of words of 1, 2 or 4 bytes. Each word is stored once for every row of the
 * panel, side by side, so one load gives each lane its own row. Offsets here are for one row:
 * multiply them by the lanes for an address.
 *
 * First comes the header, with every field but the codes. Then come the chunks, of 32 codes each.
 * Integer codes come in 8 steps: a step has 4 neighbouring codes at the same bits of a word's
 * 4 bytes. A long block's small header values come in such quads too. A bare float is a word of its
 * own, but bfloat16s come in twos.
 *
 * Points of a grid and ternary digits do not fill whole words in a chunk, so they are part of the
 * header, and such a block is decoded as a whole. Two neighbouring points lie at the same bits of a
 * word's halves. A chunk's signs are a word: see `sign_bit`. Digits stay in their bytes.
 */
#pragma once

#include "templates/integers.h"
#include "templates/traits.h"

#define LAYOUT_NAME "row-lanes"

enum { CHUNK = 32, STEP = 4, STEPS = CHUNK / STEP, MAX_HEADER_VALUES = 256, MAX_PIECES = 16 };
enum { MAX_LEVELS = 16, SPARE_SIGN_BITS = 4 };

/* `bits` bits of a value, from its bit `from`, kept at bit `shift` of the word at `offset`. */
typedef struct {
    int16_t offset;
    uint8_t shift, bits, from;
} piece;

typedef struct {
    int count;
    piece pieces[MAX_PIECES];
} placement;

typedef struct {
    format_traits traits;
    int elements;   /* of a packed block: as many of the file's blocks as fill a chunk */
    int file_bytes; /* those blocks' size in the file */
    int bytes, header_bytes, chunk_bytes;
    bool whole; /* the chunks are empty */
    int signs_at;
    /* A small shift of a grid is added to the values, and `traits` then has none. Else NULL. */
    const format_field *shift;

    int levels[MAX_LEVELS], level_count;           /* the numbers that a grid is made of */
    int16_t digits_at[FORMAT_MAX_ELEMENTS / STEP]; /* each step's word */
    int group;                                     /* elements of a chunk that share a scale */
    placement steps[STEPS];                        /* offsets count from the start of the chunk */
    int first_value[FORMAT_MAX_FIELDS];            /* each field's start in `header` */
    placement header[MAX_HEADER_VALUES];
    uint8_t word_bytes[FORMAT_MAX_BYTES]; /* of the word that starts at each offset */
} packed_layout;

/* Returns NULL, or what the kernels cannot do with this format. */
const char *layout_derive(const weight_format *format, packed_layout *layout);

/* Whether each 4 values of a header field lie at the same bits of a word's 4 bytes. */
bool layout_in_quads(const packed_layout *layout, const format_field *field);

/* The place of the value of a header field that covers an element of the packed block. */
const placement *layout_value(const packed_layout *layout, int field, int element);

/* Where a chunk's word of signs has an element's. If each eighth sign is the parity of seven, the
 * word's top SPARE_SIGN_BITS hold other fields instead. */
static inline int sign_bit(int element)
{
    return 8 * (element % STEP) + element / 8 + element / STEP % 2 * 4;
}

/* For each of the 8 * bytes bits of one row's packed block: its bit in the file, or -1. */
void layout_origins(const packed_layout *layout, int *origins);

static inline int64_t layout_panel_bytes(const packed_layout *layout, int lanes, int64_t cols)
{
    return ceil_div(cols, layout->elements) * layout->bytes * lanes;
}

static inline int64_t format_row_bytes(const weight_format *format, int64_t cols)
{
    return cols / format->elements * format->bytes;
}
