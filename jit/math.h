/* Vector functions that are built from the IR's operators and primitives. */
#pragma once

#include "jit/primitives.h"

/* A scalar in every lane. For 32 bits from memory, PRIM_BROADCAST is cheaper. */
ir_val ir_broadcast(ir_builder *b, ir_val scalar);
/* A constant int32 vector. */
ir_val ir_lanes(ir_builder *b, const int32_t *values);
/* The int32 lanes first, first + 1, ... */
ir_val ir_lane_numbers(ir_builder *b, int first);
/* Lane i takes lane i ^ distance. */
ir_val ir_mirror(ir_builder *b, ir_val x, int distance);
/* For each 32-bit lane, `yes` if the sign bit of `test` is set, else `no`. It has their type. */
ir_val ir_select_negative(ir_builder *b, ir_val test, ir_val yes, ir_val no);
/* Int32 lanes that order as the floats do. */
ir_val ir_ordered(ir_builder *b, ir_val x);
/* The sign bit is set in the lanes where int32 x is less than y. */
ir_val ir_less(ir_builder *b, ir_val x, ir_val y);
/* The highest power comes first. */
ir_val ir_polynomial(ir_builder *b, ir_val x, const float *coefficients, int count);
/* e^x to about 2e-7 of it. It is 0 below -87.7, -infinity included, and infinite above 88.4.
 * A NaN gives any value. */
ir_val ir_exp(ir_builder *b, ir_val x);
/* The sine of 32-bit lanes in which 2^32 is a turn, to about 2e-7. */
ir_val ir_sine(ir_builder *b, ir_val phase);
