/* Starting a search from what was tuned elsewhere. */
#pragma once

#include "runtime/problem.h"

enum { MAX_TRANSFERS = 3 };

/* The valid knobs that are closest to a text from another revision, device or shape. Knobs that it
 * lacks keep their defaults, and names that are unknown here are passed over. */
knob_set adapt_knobs(const problem_space *space, const char *text);
/* Another shape may rank close kernels differently, so a choice keeps those that came after the
 * first of `ranked`: for each the knobs in which it differs, and a semicolon. */
void print_runners_up(const knob_table *table, const knob_set *ranked, int count,
                      char text[CHOICE_RUNNERS_UP]);
/* The winners of the most similar problems, then the nearest one's runners-up, adapted. Returns
 * their count. */
int transfer_seeds(bsk_context *context, const tuning_problem *problem,
                   knob_set seeds[MAX_TRANSFERS]);
