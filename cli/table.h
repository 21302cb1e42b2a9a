/* A report's problems as text. */
#pragma once

#include "output.h"

/* A field of each problem. A number is scaled and rounded, a flag is yes or no, null is a dash. */
typedef struct {
    const char *title, *key, *unit;
    double scale;
    int decimals; /* or SCIENTIFIC */
} table_column;

enum { SCIENTIFIC = -1 };

/* An array of rows of strings. The first and last columns are flush left, the others right. */
void table_print_rows(const json_t *rows);

/* The skipped tensors, the device, and a row for each problem: its case, these columns and its
 * knobs. Returns whether there was a row. */
bool table_print(const json_t *report, const table_column *columns, size_t count);
