/* Random graphs of every operation but attention. */
#pragma once

#include "tests/graph/sketch.h"

/* It is laid out. A seed gives the same nodes for any tokens and reuse, with other contents. */
sketch *random_graph(bsk_context *context, uint64_t seed, int tokens, int expert_rows,
                     reuse_kind reuse);
