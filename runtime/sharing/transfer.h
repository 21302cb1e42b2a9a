/* Starting a search from what was tuned elsewhere. */
#pragma once

#include "runtime/problem.h"

enum { MAX_TRANSFERS = 3 };

/* The valid knobs that are closest to a text from another revision, device or shape. Knobs that it
 * lacks keep their defaults, and names that are unknown here are passed over. */
knob_set adapt_knobs(const problem_space *space, const char *text);
/* The winners of the most similar problems, adapted. Returns their count. */
int transfer_seeds(bsk_context *context, const tuning_problem *problem,
                   knob_set seeds[MAX_TRANSFERS]);
