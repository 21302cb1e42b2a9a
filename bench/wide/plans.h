/* A graph of the sweep through the C API, without the plug-in. */
#pragma once

#include "point.h"

/* Plans the graph on its own memory. The plan and its weights are never freed. */
bsk_plan *plan_layers(bsk_context *context, const layer *layers, struct ggml_cgraph *graph,
                      int layer_count);

/* A plan that is just large enough to need the context's threads, and runs of it until they are up.
 */
bsk_plan *plan_waker(bsk_context *context);
void wake_threads(bsk_plan *waker);
