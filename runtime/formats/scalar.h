/* A format as the quantizer sees it: in each group, weight = scale * level + offset. The code picks
 * the level, and the other fields set the scale and the offset. */
#pragma once

#include "templates/format.h"

enum { SCALAR_MAX_FIELDS = 4, SCALAR_MAX_LEVELS = 256, SCALAR_LANES = 4 };

typedef struct {
    double scale, offset;
} line;

/* A field's position is 0 when its value is `low`, and 1 when it is `high`. */
typedef struct {
    const format_field *field;
    double low, high;
    double widest; /* the position, 0 or 1, that gives the largest scale or offset */
    int groups;    /* that one value covers */
    bool sets_scale;
} scalar_field;

typedef struct {
    const weight_format *format;
    const format_field *code;
    bool bare; /* the weight is the code, and the rest is unset */
    int group, field_count, level_count;
    scalar_field fields[SCALAR_MAX_FIELDS]; /* those of the scale first; coarse before fine */
    line corners[1 << SCALAR_MAX_FIELDS];   /* bit f of the index is the position of field f */
    float levels[SCALAR_MAX_LEVELS];        /* ascending */
    float borders[SCALAR_MAX_LEVELS];       /* below each level; infinite past the last */
    uint8_t codes[SCALAR_MAX_LEVELS];
    bool even;         /* the levels are evenly spaced */
    bool signed_scale; /* a group can turn its levels upside down */
    bool has_offset;
    bool starts_below_zero, ends_above_zero; /* the offset cannot move the levels past zero */
} scalar_format;

/* Returns NULL, or why the format cannot be quantized to. */
const char *scalar_derive(const weight_format *format, scalar_format *scalar);
/* The scale and offset with each field at a position. */
line scalar_line(const scalar_format *scalar, const double *positions);

/* Fills one block from finite weights. */
void quantize_block(const scalar_format *scalar, const float *weights, uint8_t *block);
