/* The reference for row programs: plain C in float64, sharing nothing with the templates. */
#pragma once

#include "runtime/context.h"
#include "templates/graph/rows.h"

/* Any step but a load, a store or a turn, on one row. `result` may be x. */
void reference_step(row_op op, const double *x, const double *y, const float numbers[2],
                    int64_t width, double *result);

/* A row in any format, whose blocks are `stride` bytes apart. */
void reference_read(const weight_format *format, const uint8_t *row, int64_t stride, int64_t width,
                    double *numbers);
