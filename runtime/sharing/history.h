/* How a search converged, as the text that is stored with its choices: "CANDIDATES:MILLISECONDS:
 * THOUSANDTHS" for each new best kernel. Whole numbers read the same in every locale. */
#pragma once

#include "cache/cache.h"
#include "runtime/base.h"

enum { MAX_STEPS = 24 };

typedef struct {
    bsk_search_step steps[MAX_STEPS];
    int count;
} search_history;

/* When it is full, the step with the least gain goes. */
void history_add(search_history *history, bsk_search_step step);
void history_print(const search_history *history, char text[CHOICE_HISTORY]);
/* Up to the first step that is malformed. */
search_history history_parse(const char *text);
