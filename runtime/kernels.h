/* Checked kernels: from this context's memory, else kernels.db, else the worker. */
#pragma once

#include "runtime/context.h"

typedef struct kernel_entry {
    struct kernel_entry *next;
    char key[64 + KNOBS_TEXT];
    kernel_binary binary;
    double error;
    bool stored;
    code_module module; /* loaded by kernel_adopt */
} kernel_entry;

/* Seconds that the worker gets for one job that the app cannot do without. */
enum { WORKER_PATIENCE = 120 };

/* Sends a job with this context's device and threads. `format` may be NULL. */
bsk_status ask_worker(bsk_context *context, worker_request request, const format_entry *format,
                      kernel_binary *binary, double patience, worker_reply *reply);

/* The matmul with these knobs, or with NULL knobs the format's packer. */
bsk_status kernel_obtain(bsk_context *context, const format_entry *format,
                         const matmul_knobs *knobs, double patience, kernel_entry **kernel);
/* Loads it into this process, and stores it for the next. */
bsk_status kernel_adopt(bsk_context *context, kernel_entry *kernel);
/* The format's packer, adopted. */
bsk_status packer_ready(bsk_context *context, const format_entry *format, kernel_entry **packer);
void free_kernels(bsk_context *context);
