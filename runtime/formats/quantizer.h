/* A format's traits as the quantizer needs them: in each group, weight = scale * level + offset.
 * The codes pick the levels, and the other fields set the scale and the offset. */
#pragma once

#include "templates/traits.h"

enum { QUANTIZER_FIELDS = 4, QUANTIZER_LEVELS = 256, QUANTIZER_LANES = 4, MAX_POINT = 8 };

typedef float float_lanes __attribute__((vector_size(QUANTIZER_LANES * sizeof(float))));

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
} line_field;

/* Neighbouring points of a grid, one in each lane. */
typedef struct {
    float_lanes half_square; /* of their lengths */
    float_lanes coordinates[MAX_POINT];
} point_bundle;

typedef struct {
    const format_traits *traits;
    int group, field_count, level_count, bundle_count;
    line_field fields[QUANTIZER_FIELDS]; /* those of the scale first; coarse before fine */
    line corners[1 << QUANTIZER_FIELDS]; /* bit f of the index is the position of field f */
    float levels[QUANTIZER_LEVELS];      /* ascending */
    float borders[QUANTIZER_LEVELS];     /* below each level; infinite past the last */
    uint8_t codes[QUANTIZER_LEVELS];     /* of the levels, unless there is a grid */
    point_bundle *bundles;
    bool even;         /* the levels are evenly spaced */
    bool signed_scale; /* a group can turn its levels upside down */
    bool free_offset;  /* a group can choose its offset, not just a sign for it */
    bool starts_below_zero, ends_above_zero; /* the offset cannot move the levels past zero */
} quantizer;

/* Returns NULL, or why the format cannot be quantized to. Free the quantizer either way. */
const char *quantizer_make(const format_traits *traits, quantizer *q);
void quantizer_free(quantizer *q);
/* The scale and offset with each field at a position. */
line quantizer_line(const quantizer *q, const double *positions);

/* Rounds one group's values, in place, to the nearest levels that its codes can give. */
void round_to_levels(const quantizer *q, float *restrict values, int *restrict choices);
/* Writes the choices that gave those, for the group that starts at an element. */
void write_choices(const quantizer *q, const int *choices, int first, uint8_t *block);

/* Fills one block from finite weights. */
void quantize_block(const quantizer *q, const float *weights, uint8_t *block);
