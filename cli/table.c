#include "table.h"

#include <stdlib.h>
#include <string.h>

#include "devices.h"
#include "model.h"
#include "results.h"

/* From "a=1 b=2", either "a/b" or "1/2". */
static json_t *knob_halves(const char *knobs, bool values)
{
    char *text = allocated(strdup(knobs)), *end = text;
    bool in_value = false;
    for (const char *next = knobs; *next; next++) {
        if (*next == ' ' || *next == '=')
            in_value = *next == '=';
        if (*next == ' ')
            *end++ = '/';
        else if (*next != '=' && in_value == values)
            *end++ = *next;
    }
    json_t *halves = json_stringn(text, (size_t)(end - text));
    free(text);
    return halves;
}

/* Values alone, if the legend names them. */
static json_t *knobs_cell(const json_t *problem, const json_t *legend)
{
    const char *knobs = text_of(problem, "knobs");
    json_t *names = knob_halves(knobs, false);
    const bool named = json_equal(names, legend);
    json_decref(names);
    return named ? knob_halves(knobs, true) : json_string(knobs);
}

static json_t *cell(const json_t *problem, const table_column *column)
{
    const json_t *field = json_object_get(problem, column->key);
    if (json_is_boolean(field))
        return json_string(json_is_true(field) ? "yes" : "no");
    if (!json_is_number(field))
        return json_string("-");
    const double value = json_number_value(field) * column->scale;
    return column->decimals == SCIENTIFIC
               ? printable("%.2e", value)
               : printable("%.*f%s", column->decimals, value, column->unit);
}

static json_t *title_row(const table_column *columns, size_t count)
{
    json_t *row = json_pack("[sss]", "format", "shape", "tokens");
    for (size_t i = 0; i < count; i++)
        json_array_append_new(row, json_string(columns[i].title));
    json_array_append_new(row, json_string("knobs"));
    return row;
}

static json_t *problem_row(const json_t *problem, const table_column *columns, size_t count,
                           const json_t *legend)
{
    json_t *row = json_pack("[ooo]", problem_format(problem), problem_shape(problem),
                            printable("%.0f", number_of(problem, "tokens")));
    for (size_t i = 0; i < count; i++)
        json_array_append_new(row, cell(problem, &columns[i]));
    json_t *knobs = knobs_cell(problem, legend);
    json_array_append_new(row, printable("%s%s", json_string_value(knobs),
                                         flag_of(problem, "provisional") ? " *" : ""));
    json_decref(knobs);
    return row;
}

void table_print_rows(const json_t *rows)
{
    const size_t count = json_array_size(json_array_get(rows, 0));
    int *widths = allocated(calloc(count, sizeof *widths));
    const json_t *row, *text;
    for (size_t y = 0; (row = json_array_get(rows, y)); y++) {
        for (size_t x = 0; (text = json_array_get(row, x)); x++) {
            if (x + 1 < count && (int)json_string_length(text) > widths[x])
                widths[x] = (int)json_string_length(text);
        }
    }
    for (size_t y = 0; (row = json_array_get(rows, y)); y++) {
        for (size_t x = 0; (text = json_array_get(row, x)); x++) {
            const bool spaced = x && (x + 1 < count || json_string_length(text));
            printf("%s%*s", spaced ? "  " : "", x ? widths[x] : -widths[x],
                   json_string_value(text));
        }
        putchar('\n');
    }
    free(widths);
}

static void print_operation(const json_t *problems, bool attention, const table_column *columns,
                            size_t count)
{
    json_t *legend = NULL, *rows = json_pack("[o]", title_row(columns, count));
    const json_t *problem;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++) {
        if (problem_is_attention(problem) != attention)
            continue;
        legend = legend ? legend : knob_halves(text_of(problem, "knobs"), false);
        json_array_append_new(rows, problem_row(problem, columns, count, legend));
    }
    if (legend) {
        printf("%sknobs: %s\n\n",
               attention ? "\nattention, as cache heads x query heads for each x head size\n" : "",
               json_string_value(legend));
        table_print_rows(rows);
    }
    json_decref(rows);
    json_decref(legend);
}

bool table_print(const json_t *report, const table_column *columns, size_t count)
{
    const json_t *problems = json_object_get(report, "problems"), *problem;
    skipped_print(json_object_get(report, "skipped"));
    if (!json_array_size(problems))
        return false;
    device_print(json_object_get(report, "device"));
    print_operation(problems, false, columns, count);
    print_operation(problems, true, columns, count);
    bool provisional = false;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++)
        provisional |= flag_of(problem, "provisional");
    if (provisional)
        puts("* provisional: other work disturbed the tuning; 'bespoke tune --force' repeats it");
    return true;
}
