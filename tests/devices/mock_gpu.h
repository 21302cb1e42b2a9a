/* A stand-in for the CUDA and HIP drivers and their compilers, which runs kernels in the host shim.
 *
 * It shows that the back ends keep the rules that the vendors' manuals give, as far as it knows
 * them. It cannot show that a real driver agrees. Work runs only when somebody waits for it.
 *
 * These variables steer it, in the worker too:
 *   MOCK_GPU_OWNER   the one process that may open the GPU, as in exclusive mode
 *   MOCK_GPU_REFUSES the compiler fails on a source that has this text
 *   MOCK_GPU_SPILLS  if set, the compiler reports that every kernel spills
 *   MOCK_GPU_FAULTS  "multiply" faults if its blocks have this many threads */
#pragma once

#include <stdbool.h>

/* The library's variable "mock_gpu". */
typedef struct {
    int objects;  /* that were made and not destroyed: memory, modules, streams, events, ... */
    int contexts; /* that this thread has pushed, on CUDA */
    int device;   /* the current one, on HIP */
    int launches, overlapping_launches;
    int broken_rules;
} mock_state;

/* Gives one of the mock's functions a vendor's name. */
// NOLINTBEGIN(*-macro-parentheses)
#define EXPORT(function, symbol)                                                                   \
    extern __typeof__(function) symbol __attribute__((alias(QUOTED(function))));
// NOLINTEND(*-macro-parentheses)
