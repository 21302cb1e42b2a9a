/* Checked kernels: from this context's memory, else kernels.db, else the worker. */
#pragma once

#include "runtime/context.h"

/* It lives as long as its context. */
struct kernel_entry {
    char key[96];
    kernel_binary binary;
    double error;
    bool stored;
    code_module module;   /* loaded by kernel_adopt, on a CPU */
    gpu_program *program; /* or on a GPU */
};

/* Seconds that the worker gets for one job that the app cannot do without. */
enum { WORKER_PATIENCE = 120 };

/* Kernels that only read or multiply. Timing them gives the device's ceilings. */
extern const operation probe_operation, gpu_probe_operation;

/* Sends a job with this context's threads, and its device unless the job names a target. */
bsk_status ask_worker(bsk_context *context, worker_request job, const kernel_request *request,
                      kernel_binary *binary, double patience, worker_reply *reply);

/* A kernel that has passed its check. It is neither loaded nor stored: it may only be a candidate.
 */
bsk_status kernel_obtain(bsk_context *context, const kernel_request *request, double patience,
                         kernel_entry **kernel);
/* Loads it into this process, and stores it for the next. */
bsk_status kernel_adopt(bsk_context *context, kernel_entry *kernel);
/* Both. */
bsk_status kernel_ready(bsk_context *context, const kernel_request *request, kernel_entry **kernel);
bsk_status packer_ready(bsk_context *context, const problem_shape *shape, kernel_entry **packer);
void free_kernels(bsk_context *context);
