#include "runtime/sharing/transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A number becomes the nearest on offer. A label has no neighbours. */
static int offered_value(const problem_space *space, int knob, int wanted, int otherwise)
{
    int values[MAX_KNOB_VALUES], nearest = otherwise;
    const bool labelled = space->shape->operation->knobs->rows[knob].labels[0];
    for (int i = space_values(space, knob, values); i-- > 0;)
        if (labelled ? values[i] == wanted
                     : llabs((long long)values[i] - wanted) < llabs((long long)nearest - wanted))
            nearest = values[i];
    return nearest;
}

knob_set adapt_knobs(const problem_space *space, const char *text)
{
    const knob_table *table = space->shape->operation->knobs;
    knob_set fitting = space->shape->operation->default_knobs(space), wanted = fitting;
    char setting[KNOBS_TEXT];
    for (int used; sscanf(text, "%255s%n", setting, &used) == 1; text += used) {
        knob_set parsed = wanted;
        if (knobs_parse(table, setting, &parsed))
            wanted = parsed;
    }
    for (int knob = 0; knob < table->count; knob++)
        wanted.value[knob] = offered_value(space, knob, wanted.value[knob], fitting.value[knob]);
    if (space_holds(space, &wanted))
        return wanted;
    for (int step = 0; step < 2 * table->count; step++) { /* a later knob may make room */
        knob_set moved = fitting;
        moved.value[step % table->count] = wanted.value[step % table->count];
        if (space_holds(space, &moved))
            fitting = moved;
    }
    return fitting;
}

static void append(char text[CHOICE_RUNNERS_UP], const char *word)
{
    const size_t used = strlen(text);
    if (snprintf(text + used, CHOICE_RUNNERS_UP - used, "%s ", word) >=
        (int)(CHOICE_RUNNERS_UP - used))
        text[used] = '\0';
}

void print_runners_up(const knob_table *table, const knob_set *ranked, int count,
                      char text[CHOICE_RUNNERS_UP])
{
    text[0] = '\0';
    for (int place = 1; place < count && place < MAX_TRANSFERS; place++) {
        for (int knob = 0; knob < table->count; knob++) {
            const knob_set value = {{ranked[place].value[knob]}};
            char setting[KNOBS_TEXT];
            knobs_print(&(knob_table){&table->rows[knob], 1}, &value, setting);
            if (value.value[0] != ranked[0].value[knob])
                append(text, setting);
        }
        if (text[0])
            text[strlen(text) - 1] = ';';
    }
}

static int add_runners_up(const problem_space *space, const stored_choice *choice,
                          knob_set seeds[MAX_TRANSFERS], int count)
{
    for (const char *rest = choice->runners_up, *end;
         count < MAX_TRANSFERS && (end = strchr(rest, ';')); rest = end + 1) {
        char text[sizeof choice->knobs + CHOICE_RUNNERS_UP];
        snprintf(text, sizeof text, "%s %.*s", choice->knobs, (int)(end - rest), rest);
        seeds[count++] = adapt_knobs(space, text);
    }
    return count;
}

int transfer_seeds(bsk_context *context, const tuning_problem *problem,
                   knob_set seeds[MAX_TRANSFERS])
{
    stored_choice similar[MAX_TRANSFERS];
    const choice_key key = problem_key(context, &problem->space);
    const int count = cache_find_similar(context->cache, &key, similar, MAX_TRANSFERS);
    for (int i = 0; i < count; i++) {
        const choice_key *from = &similar[i].key;
        seeds[i] = adapt_knobs(&problem->space, similar[i].knobs);
        context_log(context, BSK_LOG_DEBUG,
                    "a seed from %s %lldx%lld on %s, %lld threads, revision %lld: %s",
                    similar[i].format, (long long)from->rows, (long long)from->cols, from->device,
                    (long long)from->threads, (long long)from->revision, similar[i].knobs);
    }
    return count ? add_runners_up(&problem->space, similar, seeds, count) : 0;
}
