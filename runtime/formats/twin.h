/* The wide twin of a grid format holds the same weights with a code for each. It takes more memory,
 * and its kernels need only a small table. The way there and back loses nothing. */
#pragma once

#include "runtime/context.h"

#define TWIN_SUFFIX "_wide"

typedef struct format_twin format_twin;

/* NULL if the format has none, or memory is short. */
format_twin *twin_make(const format_traits *traits);
/* Takes NULL. */
void twin_free(format_twin *twin);
const format_entry *twin_entry(const format_twin *twin);

/* Converts blocks of the grid format to the twin's if `widen`, else back. */
void twin_convert(thread_pool *pool, const format_twin *twin, bool widen, const uint8_t *source,
                  uint8_t *target, int64_t blocks);

/* The same matrix in its format's twin, or NULL if the context's growth does not allow one. */
shape_entry *twin_shape(bsk_context *context, const shape_entry *shape);
/* That shape, if both have been tuned for one token and it was faster. Else NULL. */
shape_entry *twin_if_faster(bsk_context *context, shape_entry *shape);
