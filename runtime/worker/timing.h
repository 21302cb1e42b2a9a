/* Timing kernels, and the device's ceilings, on private data. */
#pragma once

#include "runtime/launch.h"
#include "runtime/protocol.h"

/* Zeroed, it is empty. */
typedef struct {
    page_buffer weights; /* several times the last cache level, and read in rotation */
    uint64_t filled_for; /* the hash of the format that they are in */
    size_t next;
    page_buffer input, output;
    size_t input_filled;
} timing_data;

/* A size that the last cache level cannot hold. */
size_t streamed_bytes(int64_t cache_bytes);
/* Calls run(user) for a short while. Fills `seconds`, for one call, and `preempted`. */
void time_calls(thread_pool *pool, void (*run)(void *user), void *user, worker_reply *reply);

/* One sample: fills `seconds` and `preempted`. A large shape is timed on a part and scaled up. */
bsk_status time_matmul(thread_pool *pool, matmul_workspace *space, timing_data *data,
                       const matmul_kernel *kernel, const worker_request *request,
                       worker_reply *reply);
bsk_status measure_ceilings(thread_pool *pool, timing_data *data, const code_module *probes,
                            int vector_bytes, int64_t cache_bytes, bsk_ceilings *ceilings);
