/* Two kernels that are no steps of a row program: "angles" fills the table of a rotation, and
 * "ranking" finds the largest numbers of a row. Strides are in bytes. */
#pragma once

#include "jit/ir.h"
#include "templates/integers.h"

/* An element's turns for each position, in units of 2^-32, is a wrapping int32 plus a float from
 * -0.5 to 0.5. Both arrays can be read up to a whole vector. */
enum {
    ANGLES_WHOLE_RATES,
    ANGLES_FINE_RATES,
    ANGLES_WIDTH,
    ANGLES_POSITIONS, /* int32 */
    ANGLES_POSITION_STRIDE,
    ANGLES_TOKENS,
    ANGLES_GAIN, /* points to a float */
    ANGLES_ROWS, /* for each token, a cosine for each element and then a sine, times the gain */
    ANGLES_ARGS,
};

/* Of equals, the first wins. A NaN counts as minus infinity. */
enum {
    RANKING_NUMBERS,
    RANKING_NUMBER_STRIDE,
    RANKING_WIDTH,
    RANKING_PLACES, /* int32, the largest first */
    RANKING_PLACE_STRIDE,
    RANKING_COUNT,
    RANKING_SCRATCH,
    RANKING_ARGS,
};

enum { RANKING_CHUNK_BITS = 5 }; /* of the shortest chunk */

static inline int64_t ranking_scratch_bytes(int64_t width)
{
    return 8 * (width + (width >> RANKING_CHUNK_BITS)) + 4 * (int64_t)IR_MAX_LANES;
}

void lone_build(ir_builder *b);
