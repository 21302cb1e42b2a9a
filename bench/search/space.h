/* A fully measured space of knobs, from a CSV file: a column for each knob, then the time or
 * "failed". A combination with no row is invalid. */
#pragma once

#include <stddef.h>

#include "tuner/tuner.h"

typedef struct {
    tuner_point point;
    double cost;
} space_row;

typedef struct {
    int knobs, sizes[TUNER_MAX_KNOBS];
    bool whole[TUNER_MAX_KNOBS]; /* all values are whole numbers, which `amounts` has in order */
    int amounts[TUNER_MAX_KNOBS][TUNER_MAX_VALUES];
    space_row *rows; /* sorted by point */
    size_t count;
    tuner_point first; /* in the file */
    double optimum;
} measured_space;

/* Exits with a message if the file is not such a table. */
void space_read(const char *path, measured_space *space);
/* NULL for an invalid point. */
const space_row *space_find(const measured_space *space, const tuner_point *point);
