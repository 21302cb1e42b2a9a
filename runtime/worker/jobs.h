/* The two halves of a job, on either kind of device. */
#pragma once

#include "runtime/worker/operation.h"

/* Builds the task's kernel, and gives its binary, or for JOB_PRINT its text. */
bsk_status job_compile(const worker_operation *op, const worker_task *task, kernel_binary *binary,
                       worker_reply *reply);
/* Loads it, and checks or times it. `packer` may be empty. */
bsk_status job_run(const worker_operation *op, worker_task task, const kernel_binary *binary,
                   const kernel_binary *packer, worker_reply *reply);
