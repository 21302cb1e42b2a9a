#include "runtime/sharing/history.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void history_add(search_history *history, bsk_search_step step)
{
    bsk_search_step *steps = history->steps;
    if (history->count == MAX_STEPS) {
        int least = 1;
        for (int i = 2; i < MAX_STEPS; i++)
            if (steps[i].ratio / steps[i - 1].ratio > steps[least].ratio / steps[least - 1].ratio)
                least = i;
        history->count--;
        memmove(&steps[least], &steps[least + 1], (size_t)(history->count - least) * sizeof step);
    }
    steps[history->count++] = step;
}

/* With these bounds a step takes at most 21 characters. */
void history_print(const search_history *history, char text[CHOICE_HISTORY])
{
    size_t used = 0;
    text[0] = '\0';
    for (const bsk_search_step *s = history->steps; s < history->steps + history->count; s++)
        used +=
            (size_t)snprintf(text + used, CHOICE_HISTORY - used, "%s%d:%ld:%ld", used ? " " : "",
                             s->candidates % 10000, lround(fmin(1e3 * s->seconds, 1e9 - 1)),
                             lround(fmin(1e3 * s->ratio, 99999)));
}

search_history history_parse(const char *text)
{
    search_history history = {0};
    while (history.count < MAX_STEPS) {
        long numbers[3];
        for (int i = 0; i < 3; i++) {
            const size_t digits = strspn(text, "0123456789");
            if (!digits || digits > 9 || (i < 2 && text[digits] != ':'))
                return history;
            numbers[i] = strtol(text, NULL, 10);
            text += digits + (text[digits] != '\0');
        }
        history.steps[history.count++] =
            (bsk_search_step){(int)numbers[0], (double)numbers[1] / 1e3, (double)numbers[2] / 1e3};
    }
    return history;
}
