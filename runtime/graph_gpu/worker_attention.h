#pragma once

#include "runtime/attention/trial.h"
#include "runtime/graph_gpu/attention.h"

/* Runs a trial on the device's copies of its buffers. */
bsk_status run_trial_on_gpu(gpu_device *device, const gpu_attention *kernel,
                            const attention_trial *trial);
/* For trial_compare(). */
double gpu_attention_tolerance(const gpu_attention_plan *plan);
