/* A sketch's twin on a GPU: its memory and its weights, at the device's addresses. */
#pragma once

#include "tests/graph/sketch.h"

/* Copies the memory over, runs its nodes as one plan `runs` times, and copies it back. Gives
 * the last run's status. */
bsk_status run_on_twin(bsk_context *gpu, const sketch *s, int runs);
