/* What kernels see of a format: weight = scale * (value + shift) + offset.
 * Only the value differs between neighbouring elements. */
#pragma once

#include "templates/format.h"

enum { TRAITS_MAX_TERMS = 8 };

/* The factors of a product or the terms of a sum. None mentions the code. */
typedef struct {
    const expr *parts[TRAITS_MAX_TERMS];
    bool negated[TRAITS_MAX_TERMS];
    int count;
} expr_list;

typedef enum {
    VALUE_LINEAR, /* code - zero; the code may be a float, or a ternary digit */
    VALUE_TABLE,  /* table[code] */
    VALUE_GRID,   /* table[point_size * code + i % point_size], times a sign if there is one */
} value_kind;

typedef struct {
    const weight_format *format;
    value_kind kind;
    const format_field *code, *sign;
    const format_table *table;
    int zero, point_size;
    bool bare;     /* the code is a float, and is the weight */
    bool integral; /* values fit a byte, so they can meet 8-bit activations; else they are floats */
    int low, high; /* of integral values */
    expr_list real_scale, integer_scale; /* factors: the scale is the product of both */
    expr_list shift, offset;             /* terms */
    int group;                           /* elements that share all of those; 0 for all */
    int scale_group;                     /* the same, but for the shift */
    bool one_real_scale;                 /* the real factors hold for a whole block */
    int64_t largest_integer_scale;       /* in magnitude */
    /* If the offset is one real for the block times one integer field: those two. Else NULL. */
    const expr *offset_real, *offset_integer;
} format_traits;

/* Returns NULL, or what the kernels cannot do with this format. */
const char *traits_derive(const weight_format *format, format_traits *traits);
