/* What every part of the runtime uses: errors, the clock, and the build's identity. */
#pragma once

#include "include/bespoke.h"

enum { MESSAGE_SIZE = 512 };

/* Sets this thread's bsk_last_error(), which may be among the arguments. */
__attribute__((format(printf, 1, 2))) void set_error(const char *format, ...);
#define FAIL(status, ...) (set_error(__VA_ARGS__), (bsk_status)(status))
#define OUT_OF_MEMORY() FAIL(BSK_NO_MEMORY, "out of memory")

double seconds_now(void);

/* A hash of the sources that kernels depend on. */
extern const char build_id[17];
