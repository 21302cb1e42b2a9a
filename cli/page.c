#include "page.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "chart.h"
#include "results.h"

enum { SMALL_HEIGHT = 160, LARGE_HEIGHT = 340 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none';style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root{color-scheme:light dark;--soft:#59636e;--line:#8884}\n"
    "@media(prefers-color-scheme:dark){:root{--soft:#a5adb8}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:1000px;margin:2em auto;padding:0 1em}\n"
    "h1{margin:0;font-size:1.6em;line-height:1.25;overflow-wrap:anywhere}\n"
    "h2{font-size:1.3em;margin:1.6em 0 0}h3{font-size:1em;margin:.5em 0 0}\n"
    "p{color:var(--soft);margin:.3em 0 .8em;overflow-wrap:anywhere}\n"
    ".panels{display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(230px,1fr))}\n"
    ".two{gap:1em 2em;grid-template-columns:repeat(auto-fit,minmax(min(400px,100%),1fr))}\n"
    ".chart{padding:26px 16px 40px 38px}svg{width:100%;display:block;overflow:visible}\n"
    "text{font-size:12px;fill:var(--soft);text-anchor:middle}\n"
    ".start{text-anchor:start}.end{text-anchor:end}\n"
    "line{stroke:var(--c);stroke-width:2;stroke-linecap:round}circle{fill:var(--c);opacity:.8}\n"
    ".grid{--c:var(--line);stroke-width:1}.roof{--c:var(--soft)}.dashed{stroke-dasharray:5 5}\n"
    ".legend{font-size:13px}.legend span{white-space:nowrap;margin-right:.6em}\n"
    "i{display:inline-block;background:var(--c);width:10px;height:10px;margin-right:4px}\n"
    ".c0{--c:#2878d0}.c1{--c:#e8710a}.c2{--c:#1a9e6f}.c3{--c:#cc4b9b}\n"
    ".c4{--c:#8662d6}.c5{--c:#b79a00}.c6{--c:#d6403a}.c7{--c:#24a5b8}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:13px}\n"
    "td,th{text-align:right;padding:2px 6px;white-space:nowrap;"
    "border-bottom:1px solid var(--line)}\n"
    "td:first-child,th:first-child,.left{text-align:left}.bar{width:35%}.bar i{margin:0}\n"
    ".knobs{white-space:normal;min-width:40em;font-size:11px;color:var(--soft)}\n"
    "</style>\n";

/* A format has one colour on the whole page. */
static json_t *format_name(const json_t *problem)
{
    json_t *format = problem_format(problem);
    json_t *name = printable("%s%s", problem_is_attention(problem) ? "attention " : "",
                             json_string_value(format));
    json_decref(format);
    return name;
}

static json_t *problem_name(const json_t *problem)
{
    json_t *format = format_name(problem), *shape = problem_shape(problem);
    json_t *name = printable("%s %s", json_string_value(format), json_string_value(shape));
    json_decref(format);
    json_decref(shape);
    return name;
}

static double speed_of(const json_t *problem)
{
    return number_of(problem, "gmac_per_second");
}

static const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

static json_t *speed_tip(const json_t *problem)
{
    const double tokens = number_of(problem, "tokens");
    json_t *name = problem_name(problem);
    json_t *tip = printable("%s, %.0f token%s: %.1f GMAC/s, %.0f%% of the ceiling",
                            json_string_value(name), tokens, plural(tokens), speed_of(problem),
                            100 * number_of(problem, "ceiling_share"));
    json_decref(name);
    return tip;
}

/* People pass the page on, so it leaves out the model's folder. */
static void write_heading(FILE *out, const json_t *report, const char *subject)
{
    const json_t *device = json_object_get(report, "device");
    const double threads = number_of(device, "threads");
    const char *model = json_string_value(json_array_get(json_object_get(report, "models"), 0));
    if (model)
        subject = strrchr(model, '/') ? strrchr(model, '/') + 1 : model;
    fputs("<title>", out);
    html_text(out, printable("Bespoke report: %s", subject));
    fputs("</title></head><body>\n<h1>", out);
    html_text(out, json_string(subject));
    fputs("</h1>\n<p>", out);
    html_text(out, printable("%s: %s, %s, %.0f thread%s. Bespoke %s.", text_of(device, "name"),
                             text_of(device, "model"), text_of(device, "target"), threads,
                             plural(threads), text_of(report, "version")));
    fputs("</p>\n", out);
}

/* A rate that the device has no measure of is 0, and has no roof. */
static void draw_roof(const chart *c, double bandwidth, double peak, const char *kind,
                      const char *classes)
{
    char label[64];
    if (peak <= 0)
        return;
    snprintf(label, sizeof label, "%s: %.0f GMAC/s", kind, peak);
    chart_line(c, fmax(peak / bandwidth, c->x.low), peak, c->x.high, peak, classes);
    chart_label(c, c->x.high, peak, label);
}

static void draw_slope(const chart *c, double bandwidth, double peak)
{
    const double start = fmax(c->x.low, c->y.low / bandwidth);
    const double end = fmin(c->x.high, (peak > 0 ? peak : c->y.high) / bandwidth);
    if (start < end)
        chart_line(c, start, start * bandwidth, end, end * bandwidth, "roof");
}

static double intensity_of(const json_t *problem)
{
    return speed_of(problem) / number_of(problem, "gb_per_second");
}

static void write_roofline(FILE *out, const json_t *ceilings, const json_t *problems,
                           json_t *colours)
{
    const double bandwidth = number_of(ceilings, "gb_per_second"),
                 integers = number_of(ceilings, "integer_gmac_per_second"),
                 floats = number_of(ceilings, "float_gmac_per_second");
    chart c = {out, LARGE_HEIGHT, {"multiply-adds for each byte read", 4}, {"GMAC/s", 2}};
    const json_t *problem;
    for (int i = 0; i < 2; i++) {
        const double peak = i ? integers : floats;
        if (peak > 0) {
            chart_include(&c, peak / bandwidth, peak);
            chart_include(&c, 4 * peak / bandwidth, 1.2 * peak);
        }
    }
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++)
        chart_include(&c, intensity_of(problem), speed_of(problem));
    fprintf(out,
            "<h2>Roofline</h2>\n<p>Each dot is a kernel at one token count; more tokens lie "
            "further right. The slope is the measured read bandwidth, %.1f GB/s, and the flat "
            "roofs are the measured multiply rates. The bandwidth of a shared machine changes, so "
            "a dot can lie above the slope.</p>\n",
            bandwidth);
    chart_begin(&c, "Roofline");
    draw_slope(&c, bandwidth, fmax(integers, floats));
    draw_roof(&c, bandwidth, integers, "8-bit integers", "roof");
    draw_roof(&c, bandwidth, floats, "floats", "roof dashed");
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++)
        chart_dot(&c, intensity_of(problem), speed_of(problem),
                  chart_series(colours, format_name(problem)), speed_tip(problem));
    chart_end(&c);
    chart_legend(out, json_incref(colours), colours);
}

static void draw_series_line(const chart *c, size_t series, double x0, double y0, double x1,
                             double y1)
{
    char classes[16];
    snprintf(classes, sizeof classes, "c%zu", series % CHART_COLOURS);
    chart_line(c, x0, y0, x1, y1, classes);
}

/* The problems of a shape come together, by rising tokens. */
static void write_speed_panel(chart c, const json_t *problems, json_t *format)
{
    fputs("<div><h3>", c.out);
    html_text(c.out, json_incref(format));
    fputs("</h3>\n", c.out);
    chart_begin(&c, "Speed against tokens");
    json_t *shapes = json_array();
    const json_t *problem, *last = NULL;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++) {
        json_t *name = format_name(problem);
        const bool belongs = json_equal(name, format);
        json_decref(name);
        if (!belongs)
            continue;
        const size_t known = json_array_size(shapes),
                     series = chart_series(shapes, problem_shape(problem));
        const double tokens = number_of(problem, "tokens");
        if (series < known)
            draw_series_line(&c, series, number_of(last, "tokens"), speed_of(last), tokens,
                             speed_of(problem));
        chart_dot(&c, tokens, speed_of(problem), series, speed_tip(problem));
        last = problem;
    }
    chart_end(&c);
    chart_legend(c.out, shapes, shapes);
    fputs("</div>\n", c.out);
}

static void write_speeds(FILE *out, const json_t *problems, const json_t *formats)
{
    chart c = {out, SMALL_HEIGHT, {"tokens", 4}, {"GMAC/s"}};
    json_t *each;
    for (size_t i = 0; (each = json_array_get(problems, i)); i++)
        chart_include(&c, number_of(each, "tokens"), speed_of(each));
    fputs("<h2>Speed against tokens</h2>\n<p>A line for each shape. That of a matrix is outputs by "
          "inputs. That of attention is the cache's heads, the query heads for each, and the size "
          "of a head.</p>\n<div class=\"panels\">\n",
          out);
    for (size_t i = 0; (each = json_array_get(formats, i)); i++)
        write_speed_panel(c, problems, each);
    fputs("</div>\n", out);
}

static double model_seconds(const json_t *problem)
{
    return number_of(problem, "seconds") * number_of(problem, "count");
}

static int by_falling_seconds(const void *x, const void *y)
{
    const double first = model_seconds(*(const json_t *const *)x),
                 second = model_seconds(*(const json_t *const *)y);
    return (first < second) - (first > second);
}

static void write_shares(FILE *out, const json_t *problems, double tokens, json_t *colours)
{
    const json_t **chosen = (const json_t **)allocated(
                     calloc(json_array_size(problems), sizeof(json_t *))),
                 *problem;
    size_t count = 0;
    double total = 0;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++)
        if (number_of(problem, "tokens") == tokens)
            total += model_seconds(chosen[count++] = problem);
    qsort((void *)chosen, count, sizeof(json_t *), by_falling_seconds);
    fprintf(out,
            "<div class=\"scroll\"><h3>%.0f token%s: %.1f "
            "ms</h3>\n<table><tr><th>kernel<th>count<th>ms<th>share<th>\n",
            tokens, plural(tokens), 1e3 * total);
    for (size_t i = 0; i < count; i++) {
        const double seconds = model_seconds(chosen[i]);
        fputs("<tr><td>", out);
        html_text(out, problem_name(chosen[i]));
        fprintf(out,
                "<td>%.0f<td>%.2f<td>%.0f%%<td class=\"bar left\"><i class=\"c%zu\" "
                "style=\"width:%.1f%%\"></i>\n",
                number_of(chosen[i], "count"), 1e3 * seconds, 100 * seconds / total,
                chart_series(colours, format_name(chosen[i])) % CHART_COLOURS,
                100 * seconds / model_seconds(chosen[0]));
    }
    fputs("</table></div>\n", out);
    free((void *)chosen);
}

static void write_time(FILE *out, const json_t *problems, json_t *colours)
{
    double fewest = HUGE_VAL, most = 0;
    const json_t *problem;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++) {
        fewest = fmin(fewest, number_of(problem, "tokens"));
        most = fmax(most, number_of(problem, "tokens"));
    }
    fputs("<h2>Where the time goes</h2>\n<p>Each kernel's measured time, multiplied by how often a "
          "token goes through it. Every token counts for the output matrix, and attention is timed "
          "on a long context. The steps between these kernels are left out.</p>\n"
          "<div class=\"panels two\">\n",
          out);
    write_shares(out, problems, fewest, colours);
    if (most > fewest)
        write_shares(out, problems, most, colours);
    fputs("</div>\n", out);
}

static const json_t *step_of(const json_t *search, size_t index)
{
    return json_array_get(json_object_get(search, "steps"), index);
}

static void draw_search(const chart *c, const json_t *search, size_t series)
{
    const double end = number_of(search, "candidates");
    double x = 0, y = 1;
    const json_t *step;
    for (size_t i = 0; (step = step_of(search, i)); i++) {
        const double next_x = number_of(step, "candidates"), next_y = number_of(step, "gain");
        draw_series_line(c, series, x, y, next_x, y);
        draw_series_line(c, series, next_x, y, next_x, next_y);
        x = next_x;
        y = next_y;
    }
    draw_series_line(c, series, x, y, end, y);
    chart_dot(c, end, y, series,
              printable("%s: %.2f times the default's speed, at candidate %.0f of %.0f",
                        text_of(search, "name"), y, x, end));
}

static void write_search_panel(chart c, const json_t *searches, double tokens, json_t *colours)
{
    fprintf(c.out, "<div><h3>from %.0f token%s</h3>\n", tokens, plural(tokens));
    chart_begin(&c, "Convergence of the search");
    json_t *names = json_array();
    const json_t *search;
    for (size_t i = 0; (search = json_array_get(searches, i)); i++) {
        if (number_of(search, "tokens") != tokens)
            continue;
        json_t *name = json_object_get(search, "name");
        chart_series(names, json_incref(name));
        draw_search(&c, search, chart_series(colours, json_incref(name)));
    }
    chart_end(&c);
    chart_legend(c.out, names, colours);
    fputs("</div>\n", c.out);
}

/* They come by rising tokens. */
static void write_searches(FILE *out, const json_t *searches, json_t *colours)
{
    chart c = {out, SMALL_HEIGHT, {"candidates timed"}, {"speed over the default's", 0, 1, 1.1}};
    const json_t *search, *step;
    for (size_t i = 0; (search = json_array_get(searches, i)); i++) {
        chart_include(&c, number_of(search, "candidates"), 1);
        for (size_t s = 0; (step = step_of(search, s)); s++)
            chart_include(&c, number_of(step, "candidates"), number_of(step, "gain"));
    }
    fprintf(out, "<h2>How the search converged</h2>\n<p>%s</p>\n<div class=\"panels\">\n",
            json_array_size(searches) ? "The best candidate so far, in each stored search. Shapes "
                                        "of one format share a search."
                                      : "No search is stored for these kernels. Run <code>bespoke "
                                        "tune</code>, then make this report again.");
    double tokens = 0;
    for (size_t i = 0; (search = json_array_get(searches, i)); i++)
        if (number_of(search, "tokens") > tokens)
            write_search_panel(c, searches, tokens = number_of(search, "tokens"), colours);
    fputs("</div>\n", out);
}

static void write_figure(FILE *out, double value, int decimals, const char *unit)
{
    value > 0 ? fprintf(out, "<td>%.*f%s", decimals, value, unit) : fputs("<td>-", out);
}

static void write_kernels(FILE *out, const json_t *problems)
{
    fputs("<h2>Kernels</h2>\n<p>The column <em>ceiling</em> is the speed as a share of the roof "
          "above it.</p>\n"
          "<div class=\"scroll\"><table>\n<tr><th>kernel<th>tokens<th>&micro;s<th>GMAC/s<th>GB/s"
          "<th>ceiling<th>tuned<th class=\"left\">knobs\n",
          out);
    const json_t *problem;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++) {
        fputs("<tr><td>", out);
        html_text(out, problem_name(problem));
        write_figure(out, number_of(problem, "tokens"), 0, "");
        write_figure(out, 1e6 * number_of(problem, "seconds"), 1, "");
        write_figure(out, speed_of(problem), 1, "");
        write_figure(out, number_of(problem, "gb_per_second"), 1, "");
        write_figure(out, 100 * number_of(problem, "ceiling_share"), 0, "%");
        fprintf(out, "<td>%s<td class=\"knobs left\">", flag_of(problem, "tuned") ? "yes" : "no");
        html_text(out, json_incref(json_object_get(problem, "knobs")));
        fputc('\n', out);
    }
    fputs("</table></div>\n", out);
}

static void write_skipped(FILE *out, const json_t *skipped)
{
    if (!json_array_size(skipped))
        return;
    fputs("<h2>Skipped tensors</h2>\n<div class=\"scroll\"><table>\n", out);
    const json_t *tensor;
    for (size_t i = 0; (tensor = json_array_get(skipped, i)); i++) {
        fputs("<tr><td>", out);
        html_text(out, json_incref(json_object_get(tensor, "name")));
        fputs("<td class=\"left\">", out);
        html_text(out, json_incref(json_object_get(tensor, "reason")));
        fputc('\n', out);
    }
    fputs("</table></div>\n", out);
}

void page_write(FILE *out, const json_t *report, const char *subject)
{
    const json_t *problems = json_object_get(report, "problems");
    json_t *colours = json_array();
    fputs(head, out);
    write_heading(out, report, subject);
    write_roofline(out, json_object_get(report, "ceilings"), problems, colours);
    write_speeds(out, problems, colours);
    write_time(out, problems, colours);
    write_searches(out, json_object_get(report, "searches"), colours);
    json_decref(colours);
    write_kernels(out, problems);
    write_skipped(out, json_object_get(report, "skipped"));
    fputs("</body></html>\n", out);
}
