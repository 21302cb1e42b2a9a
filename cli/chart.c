#include "chart.h"

#include <math.h>

enum { LINEAR_TICKS = 5 };

void html_text(FILE *out, json_t *text)
{
    for (const char *next = json_string_value(text); next && *next; next++) {
        if (*next == '<' || *next == '>' || *next == '&' || *next == '"')
            fprintf(out, "&#%d;", *next);
        else
            fputc(*next, out);
    }
    json_decref(text);
}

static void include(chart_axis *axis, double value)
{
    axis->low = axis->base > 0 && axis->high == 0 ? value : fmin(axis->low, value);
    axis->high = fmax(axis->high, value);
}

void chart_include(chart *c, double x, double y)
{
    include(&c->x, x);
    include(&c->y, y);
}

static double spread(const chart_axis *axis, double value)
{
    return axis->base > 0 ? log(value) / log(axis->base) : value;
}

/* Widens an axis, and returns how many steps it has between its ticks. */
static int round_off(chart_axis *axis)
{
    const double low = spread(axis, axis->low), high = spread(axis, axis->high);
    const double least = fmax(high - low, 0.01) / LINEAR_TICKS,
                 power = pow(10, floor(log10(least)));
    const double step = axis->base > 0 ? 1
                                       : power * (least <= power       ? 1
                                                  : least <= 2 * power ? 2
                                                  : least <= 5 * power ? 5
                                                                       : 10);
    const double first = floor(low / step + 1e-9), last = fmax(ceil(high / step - 1e-9), first + 1);
    axis->low = axis->base > 0 ? pow(axis->base, first) : first * step;
    axis->high = axis->base > 0 ? pow(axis->base, last) : last * step;
    return (int)(last - first);
}

static double tick(const chart_axis *axis, double share)
{
    return axis->base > 0 ? axis->low * pow(axis->high / axis->low, share)
                          : axis->low + share * (axis->high - axis->low);
}

static double share_of(const chart_axis *axis, double value)
{
    const double low = spread(axis, axis->low);
    return (spread(axis, value) - low) / (spread(axis, axis->high) - low);
}

static double across(const chart *c, double x)
{
    return 100 * share_of(&c->x, x);
}

static double down(const chart *c, double y)
{
    return 100 - 100 * share_of(&c->y, y);
}

void chart_line(const chart *c, double x0, double y0, double x1, double y1, const char *classes)
{
    fprintf(c->out,
            "<line class=\"%s\" x1=\"%.2f%%\" y1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%.2f%%\"/>\n",
            classes, across(c, x0), down(c, y0), across(c, x1), down(c, y1));
}

void chart_begin(chart *c, const char *name)
{
    const int columns = round_off(&c->x), rows = round_off(&c->y);
    fprintf(c->out, "<div class=\"chart\"><svg height=\"%d\" role=\"img\" aria-label=\"%s\">\n",
            c->height, name);
    for (int i = 0; i <= columns; i++) {
        const double x = tick(&c->x, (double)i / columns);
        chart_line(c, x, c->y.low, x, c->y.high, "grid");
        fprintf(c->out, "<text x=\"%.2f%%\" y=\"100%%\" dy=\"17\">%g</text>\n", across(c, x), x);
    }
    for (int i = 0; i <= rows; i++) {
        const double y = tick(&c->y, (double)i / rows);
        chart_line(c, c->x.low, y, c->x.high, y, "grid");
        fprintf(c->out, "<text class=\"end\" x=\"-8\" y=\"%.2f%%\" dy=\"4\">%g</text>\n",
                down(c, y), y);
    }
    fprintf(c->out, "<text x=\"50%%\" y=\"100%%\" dy=\"34\">%s</text>\n", c->x.title);
    fprintf(c->out, "<text class=\"start\" y=\"-9\">%s</text>\n", c->y.title);
}

void chart_dot(const chart *c, double x, double y, size_t colour, json_t *tip)
{
    fprintf(c->out, "<circle class=\"c%zu\" cx=\"%.2f%%\" cy=\"%.2f%%\" r=\"4\"><title>",
            colour % CHART_COLOURS, across(c, x), down(c, y));
    html_text(c->out, tip);
    fputs("</title></circle>\n", c->out);
}

void chart_label(const chart *c, double x, double y, const char *text)
{
    fprintf(c->out, "<text class=\"end\" x=\"%.2f%%\" y=\"%.2f%%\" dx=\"-6\" dy=\"-6\">%s</text>\n",
            across(c, x), down(c, y), text);
}

void chart_end(const chart *c)
{
    fputs("</svg></div>\n", c->out);
}

size_t chart_series(json_t *names, json_t *name)
{
    size_t index = 0;
    while (index < json_array_size(names) && !json_equal(json_array_get(names, index), name))
        index++;
    if (index == json_array_size(names))
        json_array_append(names, name);
    json_decref(name);
    return index;
}

void chart_legend(FILE *out, json_t *names, json_t *colours)
{
    fputs("<p class=\"legend\">", out);
    json_t *name;
    for (size_t i = 0; (name = json_array_get(names, i)); i++) {
        fprintf(out, "<span><i class=\"c%zu\"></i>",
                chart_series(colours, json_incref(name)) % CHART_COLOURS);
        html_text(out, json_incref(name));
        fputs("</span> ", out);
    }
    fputs("</p>\n", out);
    json_decref(names);
}
