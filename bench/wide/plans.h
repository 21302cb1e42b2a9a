/* A graph of the sweep through the C API, without the plug-in. */
#pragma once

#include "point.h"

/* Plans the first `count` layers of the `layer_count` that the graph has, on their own memory.
 * The plan and its weights are never freed. */
bsk_plan *plan_layers(bsk_context *context, const layer *layers, struct ggml_cgraph *graph,
                      int count, int layer_count);
