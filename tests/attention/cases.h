#pragma once

#include "runtime/attention/trial.h"
#include "tests/support.h"

static inline trial_case random_trial_case(void)
{
    trial_case c = {.tokens = random_between(0, 1) ? 1 : random_between(2, 30)};
    c.context = random_between(1, random_between(0, 1) ? 20 : 300);
    c.sequences = random_between(1, 2);
    c.kv_heads = random_between(1, c.tokens > 1 ? 2 : 5);
    c.group = random_between(1, c.tokens > 1 ? 3 : 9);
    c.mask = (mask_kind)random_between(0, MASK_KINDS - 1);
    c.causal = random_between(0, 1);
    c.window = random_between(0, 1) ? 0 : random_between(1, 100);
    c.soft_cap = random_between(0, 3) ? 0 : (float)random_between(1, 30);
    c.sinks = random_between(0, 1);
    c.heads_apart = random_between(0, 1);
    return c;
}
