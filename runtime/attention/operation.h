/* What the library's and the worker's halves of CPU attention agree on. */
#pragma once

#include "runtime/operation.h"

typedef struct {
    int32_t key_size, value_size;
} attention_spec;

/* The context at which a count of tokens is timed. */
static inline int64_t timed_context(int64_t tokens)
{
    return tokens < 64 ? 2048 : 512 + tokens;
}
