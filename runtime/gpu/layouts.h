/* The order of a format's layout on a GPU: one setting for all of its shapes and token counts. */
#pragma once

#include "runtime/run.h"

/* Gives the shape's format the order that is stored for it, unless it keeps the one that it has. */
void layout_recall(bsk_context *context, const problem_shape *shape);
/* From now on, weights and kernels may depend on the order. */
void layout_keep(bsk_context *context, const problem_shape *shape);
/* Races the orders of the run's formats that have no stored one, in a part of its budget. */
void layout_race(tuning_run *run);
