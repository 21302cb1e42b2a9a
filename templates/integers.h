/* Arithmetic on sizes and counts. */
#pragma once

#include <stdint.h>

static inline int64_t ceil_div(int64_t x, int64_t y)
{
    return (x + y - 1) / y;
}

static inline int64_t round_up(int64_t x, int64_t unit)
{
    return ceil_div(x, unit) * unit;
}

static inline int64_t min_i64(int64_t x, int64_t y)
{
    return x < y ? x : y;
}

static inline int64_t max_i64(int64_t x, int64_t y)
{
    return x > y ? x : y;
}
