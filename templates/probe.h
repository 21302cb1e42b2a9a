/* Kernels that do nothing but read or multiply, to find a device's ceilings. */
#pragma once

#include "jit/ir.h"

/* "read" walks PROBE_STREAMS pointers that start PROBE_GAP bytes apart. On each of PROBE_TRIPS
 * trips it reads PROBE_LINE bytes at each, prefetches PROBE_AHEAD bytes on, and moves them all
 * PROBE_STEP bytes. "integers" and "floats" do PROBE_PRODUCTS vector multiply-adds a trip.
 * Each function stores a vector at PROBE_RESULT. */
enum { PROBE_DATA, PROBE_TRIPS, PROBE_GAP, PROBE_STEP, PROBE_AHEAD, PROBE_RESULT, PROBE_ARGS };
enum { PROBE_STREAMS = 4, PROBE_LINE = 128, PROBE_PRODUCTS = 24 };

void probe_build(ir_builder *b);
