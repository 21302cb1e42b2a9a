#include "templates/knobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const int *knob_listed(const knob_table *table, int knob, int bucket)
{
    const knob_row *row = &table->rows[knob];
    while (bucket > 0 && !row->values[bucket][0] && !row->values[bucket][1])
        bucket--;
    return row->values[bucket];
}

int knob_values(knob_offer offer, int knob, int values[MAX_KNOB_VALUES])
{
    int count = 0;
    for (const int *value = knob_listed(offer.table, knob, offer.bucket); *value != KNOB_END;
         value++)
        if (offer.suits(offer.problem, knob, *value))
            values[count++] = *value;
    return count;
}

bool knob_is_offered(knob_offer offer, int knob, int value)
{
    const int *listed = knob_listed(offer.table, knob, offer.bucket);
    while (*listed != KNOB_END && *listed != value)
        listed++;
    return *listed != KNOB_END && offer.suits(offer.problem, knob, value);
}

bool knobs_are_offered(knob_offer offer, const knob_set *knobs)
{
    for (int knob = 0; knob < offer.table->count; knob++)
        if (!knob_is_offered(offer, knob, knobs->value[knob]))
            return false;
    return true;
}

bool knobs_equal(const knob_set *x, const knob_set *y)
{
    return memcmp(x, y, sizeof *x) == 0;
}

void knobs_print(const knob_table *table, const knob_set *knobs, char text[KNOBS_TEXT])
{
    size_t used = 0;
    text[0] = '\0';
    for (int knob = 0; knob < table->count && used < KNOBS_TEXT; knob++) {
        const knob_row *row = &table->rows[knob];
        const int value = knobs->value[knob];
        const char *label = value >= 0 && value < MAX_KNOB_LABELS ? row->labels[value] : NULL;
        char number[16];
        snprintf(number, sizeof number, "%d", value);
        used += (size_t)snprintf(text + used, KNOBS_TEXT - used, "%s%s=%s", knob ? " " : "",
                                 row->name, label ? label : number);
    }
}

static bool parse_value(const knob_row *row, const char *text, int *value)
{
    for (*value = 0; row->labels[*value]; ++*value)
        if (strcasecmp(row->labels[*value], text) == 0)
            return true;
    char *rest;
    const long number = strtol(text, &rest, 10);
    *value = (int)number;
    return !row->labels[0] && !*rest && number == *value && number >= 0;
}

bool knobs_parse(const knob_table *table, const char *text, knob_set *knobs)
{
    char name[32], value[32];
    for (int used; sscanf(text, " %31[^= ]=%31s%n", name, value, &used) == 2; text += used) {
        int knob = 0;
        while (knob < table->count && strcasecmp(table->rows[knob].name, name) != 0)
            knob++;
        if (knob == table->count || !parse_value(&table->rows[knob], value, &knobs->value[knob]))
            return false;
    }
    return !text[strspn(text, " ")];
}

knob_set knobs_unset(const knob_table *table)
{
    knob_set knobs = {0};
    for (int knob = 0; knob < table->count; knob++)
        knobs.value[knob] = KNOB_END;
    return knobs;
}

int bucket_among(const token_bucket *buckets, int count, int64_t tokens)
{
    int bucket = count - 1;
    while (bucket > 0 && tokens < buckets[bucket].first)
        bucket--;
    return bucket;
}
