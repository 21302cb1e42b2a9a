/* The check of a row program, for any kind of device. */
#pragma once

#include "runtime/worker/operation.h"

typedef struct {
    void *bytes;
    size_t size;
} trial_memory;

/* Runs the task's kernel as a CPU's would run on these arguments. `memory` has each operand's. */
typedef bsk_status rows_runner(const worker_task *task, const kernel_arg *args,
                               const trial_memory *memory);

bsk_status check_rows_with(const worker_task *task, rows_runner *run);
