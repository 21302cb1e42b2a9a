/* The reference evaluator: plain C in float64, and seeded data to feed it. */
#pragma once

#include "runtime/launch.h"

typedef struct {
    uint64_t state;
} random_source;

uint64_t random_bits(random_source *random);
/* From 0 to count - 1. */
int random_below(random_source *random, int count);
double random_normal(random_source *random);
/* Random blocks whose float fields are ordinary numbers. */
void random_blocks(random_source *random, const weight_format *format, int64_t count,
                   uint8_t *bytes);

/* Packs bit by bit, from the layout alone. */
void reference_pack(const packed_matrix *matrix, const uint8_t *file);

/* The rounding model: each `block` of a token becomes 8-bit multiples of its largest magnitude
 * over 127. `count` is a multiple of `block`, or the last block is short. */
void reference_round(const float *values, int64_t count, int block, float *rounded);
/* To that many significant bits, at any exponent. */
void reference_round_floats(const float *values, int64_t count, int bits, float *rounded);

/* One token against rows of decoded weights. `magnitudes` gets the sums of |products|. */
void reference_matmul(const double *weights, int64_t rows, int64_t cols, const float *input,
                      double *output, double *magnitudes);
