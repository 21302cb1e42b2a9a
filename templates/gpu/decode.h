/* One thread's loading and decoding of one chunk of packed weights, in registers. */
#pragma once

#include "jit/gpu/ops.h"
#include "templates/gpu/layout.h"

enum { MAX_GROUPS = CHUNK / 8, MAX_WORDS = 80 };

/* strings.c */

/* A chunk's strings as they were loaded. A part of under 4 bytes has a word to itself. */
typedef struct {
    ir_val word[MAX_WORDS];
} chunk_words;

int chunk_word_count(const gpu_layout *layout);

/* String `index + past` of the `strings` that lie together at `at`. */
typedef struct {
    ir_address at;
    int bytes, strings;
    ir_val index;
    int past;
    bool once; /* as GPU_STREAM */
} string_place;

ir_address string_part(ir_builder *b, const string_place *s, int offset);
/* Returns the count of its words. */
int load_string(ir_builder *b, const string_place *s, ir_val *words);

/* Slab 0 of the panel that holds a row, and that row's exponent. The counts are IR_I32. */
ir_val panel_of(ir_builder *b, const gpu_layout *layout, ir_val matrix, ir_val slabs, ir_val row);
ir_address exponent_of(ir_builder *b, const gpu_layout *layout, ir_val matrix, ir_val slabs,
                       ir_val row);

/* A chunk of row `row + past` of a slab. */
typedef struct {
    ir_address slab;
    ir_val row, chunk;
    int past;
    bool once; /* as GPU_STREAM */
} chunk_place;

void load_chunk(ir_builder *b, const gpu_layout *layout, const chunk_place *place,
                chunk_words *words);

/* decode.c */

/* Integral values come as int8, which are the value plus this. */
int gpu_value_centre(const gpu_layout *layout);
bool gpu_has_offset(const gpu_layout *layout);

/* Decodes a chunk on demand, and each thing once: weight = scale * value + offset. */
typedef struct {
    ir_builder *b;
    const gpu_layout *layout;
    ir_val chunk;
    bool amplified;
    ir_val own[MAX_WORDS], shared[MAX_WORDS];
    ir_val step[STEPS];
    ir_val scale[MAX_GROUPS], offset[MAX_GROUPS];   /* floats; the offset may be no value */
    ir_val scales[MAX_GROUPS], offsets[MAX_GROUPS]; /* the same as two float16 */
} chunk_decoder;

/* `chunk` counts within the slab. */
void chunk_start(chunk_decoder *d, ir_builder *b, const gpu_layout *layout,
                 const chunk_words *words, ir_val chunk);
/* Loads and starts a chunk of a packed matrix. Here `chunk` counts within the row. */
void decoder_seek(chunk_decoder *d, ir_builder *b, const gpu_layout *layout, ir_val matrix,
                  ir_val slabs, ir_val row, ir_val chunk);
/* Multiplies all weights by a float. It comes before any use of them. */
void chunk_amplify(chunk_decoder *d, ir_val gain);
/* Four integral values, a byte each. */
ir_val chunk_step(chunk_decoder *d, int step);
ir_val chunk_weight(chunk_decoder *d, int element);
/* Two weights as float16, or in their own type if they are bare. */
ir_val chunk_pair(chunk_decoder *d, int pair);

/* range.c: a row of weights or of activations is divided by a power of two on its way to float16.
 * Magnitudes compare as integers, which ranks a NaN highest. */

/* `x` may be no value. */
ir_val larger(ir_builder *b, ir_val x, ir_val y);
/* The bits of the largest magnitude among some floats. */
ir_val largest_bits(ir_builder *b, const ir_val *values, int count);
/* The bits of a magnitude that no number on the way to chunk_pair() exceeds. */
ir_val chunk_bound(chunk_decoder *d);
/* The biased exponent of the divisor that brings such bits to between 2^14 and 2^15. */
ir_val half_exponent(ir_builder *b, ir_val top);
/* That divisor, as a float. */
ir_val half_divisor(ir_builder *b, ir_val exponent);
/* 1 / a float that is a power of two. */
ir_val inverse_power(ir_builder *b, ir_val power);
