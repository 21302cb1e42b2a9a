/* HTML text and SVG charts. Places are percentages, so that a chart takes any width and its text
 * keeps its size. The page's style gives the margins (.chart) and the colours (.c0 to .c7). */
#pragma once

#include <stdio.h>

#include "output.h"

enum { CHART_COLOURS = 8 };

/* Writes a JSON string as HTML text, and releases it. */
void html_text(FILE *out, json_t *text);

/* A linear axis starts at `low`. Drawing widens an axis to round numbers. */
typedef struct {
    const char *title;
    double base; /* of a logarithmic axis; 0 for a linear one */
    double low, high;
} chart_axis;

typedef struct {
    FILE *out;
    int height; /* pixels */
    chart_axis x, y;
} chart;

/* Makes room for a point, which is above zero on a logarithmic axis. */
void chart_include(chart *c, double x, double y);
/* Draws the axes. `name` is for screen readers. */
void chart_begin(chart *c, const char *name);
void chart_line(const chart *c, double x0, double y0, double x1, double y1, const char *classes);
/* Releases `tip`, which shows when the pointer is on the dot. */
void chart_dot(const chart *c, double x, double y, size_t colour, json_t *tip);
/* Text that ends just above a point. */
void chart_label(const chart *c, double x, double y, const char *text);
void chart_end(const chart *c);

/* The index of a name in a JSON array, which gains it if it is new. Releases `name`. */
size_t chart_series(json_t *names, json_t *name);
/* A name's colour is its index in `colours`. Releases `names`. */
void chart_legend(FILE *out, json_t *names, json_t *colours);
