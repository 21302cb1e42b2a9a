/* Points through `bespoke bench`, which times matmuls and attention. */
#pragma once

#include "point.h"

/* The only context at which it times attention. */
static inline int64_t command_context(int64_t tokens)
{
    return tokens < 64 ? 2048 : 512 + tokens;
}

double command_seconds(const point *p);
