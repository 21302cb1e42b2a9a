/* The width of vectors as a knob: a CPU may slow down for its widest ones. Packed weights depend on
 * the width, so it is one choice for the device, which only bsk_tune makes. */
#pragma once

#include "runtime/run.h"

/* Gives a context that has no kernel yet the target that won a race, here or elsewhere. */
void width_recall(bsk_context *context);
/* Races the widths, if the run is a whole one with time for that, and stores the winner. A context
 * that has no kernel yet takes it at once. A race that fails or is disturbed changes nothing. */
void width_race(tuning_run *run);
