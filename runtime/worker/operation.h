/* The worker's half of a template: see runtime/operation.h. Entries are listed in main.c.
 *
 * A worker serves one context and is killed when done, so an entry may keep its fixtures in static
 * variables and never free them. A format has the same address in all of a worker's tasks. */
#pragma once

#include "jit/ir.h"
#include "runtime/context.h"

typedef struct {
    const worker_request *request; /* the knobs; for timing also the sizes, tokens and effort */
    const format_entry *formats[MAX_FORMATS];
    const void *spec; /* aligned as by malloc; request->spec_size bytes */
    const jit_target *target;
    thread_pool *pool;
    const code_module *module; /* the compiled kernel; NULL while it is being built */

    /* In place of the last three, for a GPU. All but the first are NULL during a build. */
    const gpu_target *gpu_target;
    gpu_device *gpu;
    gpu_program *program, *packer;
    bool first_use; /* of the program, in this process */
} worker_task;

typedef struct {
    const char *name;
    /* Reports a failure through ir_fail(). */
    void (*build)(ir_builder *b, const worker_task *task);
    /* Compares the kernel with the reference on private data, and may fill the reply's `error`
     * and `error_limit`. Fails with BSK_NO_KERNEL and a message that says where they differ. */
    bsk_status (*check)(const worker_task *task, worker_reply *reply);
    /* One sample: fills `seconds`, for one run at the request's sizes and tokens, and `preempted`.
     * NULL for an untuned template. */
    bsk_status (*time)(const worker_task *task, worker_reply *reply);
} worker_operation;
