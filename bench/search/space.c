#include "bench/search/space.h"

#include <err.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_COLUMNS = TUNER_MAX_KNOBS + 1, LONGEST_VALUE = 63 };
static const char byte_order_mark[] = "\xef\xbb\xbf";

/* A knob's values in the order in which the file first has them. */
typedef struct {
    char texts[TUNER_MAX_VALUES][LONGEST_VALUE + 1];
} value_list;

/* Splits a line in place, and drops quotes and the spaces around each field. */
static int split(char *line, char *fields[MAX_COLUMNS + 1])
{
    int count = 0;
    for (bool more = true; more && count <= MAX_COLUMNS; count++) {
        char *end = fields[count] = line += strspn(line, " \t");
        for (bool quoted = false; *line && (quoted || *line != ','); line++) {
            if (*line == '"')
                quoted = !quoted;
            else
                *end++ = *line;
        }
        more = *line++ == ',';
        while (end > fields[count] && strchr(" \t\r\n", end[-1]))
            end--;
        *end = '\0';
    }
    return count;
}

static double number_in(const char *text)
{
    char *rest;
    const double number = strtod(text, &rest);
    return rest == text || *rest ? (double)NAN : number;
}

static int index_of(value_list *values, int *size, const char *text)
{
    for (int i = 0; i < *size; i++)
        if (strcmp(values->texts[i], text) == 0)
            return i;
    if (*size == TUNER_MAX_VALUES)
        errx(2, "a knob has over %d values", TUNER_MAX_VALUES);
    if (snprintf(values->texts[*size], LONGEST_VALUE + 1, "%s", text) > LONGEST_VALUE)
        errx(2, "a value has over %d characters: %s", LONGEST_VALUE, text);
    return (*size)++;
}

static void add_row(measured_space *space, value_list *values, char **fields, int knobs,
                    size_t line)
{
    if (!(space->count & (space->count + 1)) &&
        !(space->rows = reallocarray(space->rows, 2 * space->count + 1, sizeof *space->rows)))
        err(1, "reading a space");
    const char *time = fields[knobs];
    space_row row = {.cost = strcasecmp(time, "failed") == 0 ? HUGE_VAL : number_in(time)};
    if (!(row.cost > 0))
        errx(2, "line %zu: '%s' is neither a time nor 'failed'", line, time);
    for (int k = 0; k < knobs; k++)
        row.point.at[k] = (unsigned char)index_of(&values[k], &space->sizes[k], fields[k]);
    space->optimum = fmin(space->optimum, row.cost);
    space->rows[space->count++] = row;
}

/* Numbers by size, then words by spelling. */
static bool comes_before(const char *x, const char *y)
{
    const double first = number_in(x), second = number_in(y);
    if (!isnan(first) != !isnan(second))
        return !isnan(first);
    return isnan(first) || first == second ? strcmp(x, y) < 0 : first < second;
}

static void order_values(measured_space *space, int k, value_list *values)
{
    unsigned char place[TUNER_MAX_VALUES] = {0};
    space->whole[k] = true;
    for (int i = 0; i < space->sizes[k]; i++) {
        for (int other = 0; other < space->sizes[k]; other++)
            if (comes_before(values->texts[other], values->texts[i]))
                place[i]++;
        const double number = number_in(values->texts[i]);
        space->whole[k] &= number == floor(number) && fabs(number) <= INT_MAX;
        space->amounts[k][place[i]] = space->whole[k] ? (int)number : 0;
    }
    for (size_t row = 0; row < space->count; row++)
        space->rows[row].point.at[k] = place[space->rows[row].point.at[k]];
}

static int by_point(const void *x, const void *y)
{
    return memcmp(x, y, sizeof(tuner_point));
}

void space_read(const char *path, measured_space *space)
{
    FILE *file = fopen(path, "r");
    if (!file)
        err(2, "%s", path);
    *space = (measured_space){.optimum = HUGE_VAL};
    static value_list values[TUNER_MAX_KNOBS];
    char *line = NULL, *fields[MAX_COLUMNS + 1];
    for (size_t room = 0, number = 1; getline(&line, &room, file) >= 0; number++) {
        char *text = line + (strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0);
        if (!text[strspn(text, " \t\r\n,")])
            continue;
        const int count = split(text, fields);
        if (count < 2 || count > MAX_COLUMNS)
            errx(2, "line %zu: a row needs 1 to %d knobs and a time, parted by commas", number,
                 TUNER_MAX_KNOBS);
        if (!space->knobs && !isnan(number_in(fields[count - 1])))
            errx(2, "line %zu has a time, but the first must name the columns", number);
        if (!space->knobs)
            space->knobs = count - 1;
        else if (count == space->knobs + 1)
            add_row(space, values, fields, count - 1, number);
        else
            errx(2, "line %zu has %d fields, and the header %d", number, count, space->knobs + 1);
    }
    free(line);
    fclose(file);
    if (!space->rows || !isfinite(space->optimum))
        errx(2, "%s has no row with a time", path);
    for (int k = 0; k < space->knobs; k++)
        order_values(space, k, &values[k]);
    space->first = space->rows[0].point;
    qsort(space->rows, space->count, sizeof *space->rows, by_point);
    for (size_t row = 1; row < space->count; row++)
        if (by_point(&space->rows[row - 1], &space->rows[row]) == 0)
            errx(2, "%s has two rows with the same knobs", path);
}

const space_row *space_find(const measured_space *space, const tuner_point *point)
{
    return bsearch(point, space->rows, space->count, sizeof *space->rows, by_point);
}
