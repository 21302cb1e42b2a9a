/* One ggml graph, run by Bespoke and by each path of ggml's CPU back end, on as many threads.
 * Bespoke gets it through the plug-in or as a plan. All of it lasts until the process ends. */
#pragma once

#include "point.h"

typedef struct duel duel;

/* `difference` gets the relative L2 distance between the two results. */
duel *duel_create(const point *p, double *difference);
/* Seconds for one layer. */
contest_result duel_time(duel *d, int rounds);
void duel_compile(const point *p);
