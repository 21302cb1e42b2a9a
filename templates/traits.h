/* What kernels see of a format: weight = scale * (code - zero) + offset. */
#pragma once

#include "templates/format.h"

enum { TRAITS_MAX_TERMS = 8 };

/* The factors of a product or the terms of a sum. None mentions the code. */
typedef struct {
    const expr *parts[TRAITS_MAX_TERMS];
    bool negated[TRAITS_MAX_TERMS];
    int count;
} expr_list;

typedef struct {
    const weight_format *format;
    const format_field *code;
    int zero;
    expr_list real_scale, integer_scale; /* factors: the scale is the product of both */
    expr_list offset;                    /* terms */
    int group;                           /* elements that share a scale and an offset; 0 for all */
    bool one_real_scale;                 /* the real factors hold for a whole block */
    int64_t largest_integer_scale;
    /* in magnitude */ /* If the offset is one real for the block times one integer field: those
                          two. Else NULL. */
    const expr *offset_real, *offset_integer;
} format_traits;

/* Returns NULL, or what the kernels cannot do with this format. */
const char *traits_derive(const weight_format *format, format_traits *traits);
