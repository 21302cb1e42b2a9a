/* One ggml graph, run by the plug-in and by each path of ggml's CPU back end, on the same threads.
 */
#pragma once

#include "point.h"

/* These load the plug-in, which then keeps its kernels until the process ends. */

/* Seconds for one layer. `difference` gets the relative L2 distance between the two results. */
contest_result duel_time(const point *p, int rounds, double *difference);
void duel_compile(const point *p);
