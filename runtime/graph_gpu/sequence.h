/* Launches that are gathered once and then run many times, as one graph where the driver has them.
 * The device must be entered for every call. */
#pragma once

#include "runtime/gpu/matmul.h"

typedef struct gpu_sequence gpu_sequence;

bsk_status sequence_create(gpu_device *device, gpu_sequence **sequence);
/* Takes NULL. */
void sequence_destroy(gpu_sequence *sequence);

/* Device memory that lasts as long as the sequence. */
bsk_status sequence_memory(gpu_sequence *sequence, size_t size, void **memory);
/* The same, but later launches may use it for something else. */
bsk_status sequence_scratch(gpu_sequence *sequence, size_t size, void **memory);
/* Where kernels report an index that is out of range. */
const void *sequence_fault(const gpu_sequence *sequence);

/* A table, as in templates/graph_gpu/kernels.h. Of its first `addresses`, some may be NULL. */
typedef struct {
    const void *bytes;
    size_t size;
    int addresses;
} launch_table;

/* Copies the table. */
bsk_status sequence_add(gpu_sequence *sequence, gpu_program *program, gpu_launch launch,
                        launch_table table);
bsk_status sequence_add_matmul(gpu_sequence *sequence, const gpu_matmul *kernel,
                               const gpu_matmul_call *call);
int sequence_length(const gpu_sequence *sequence);
/* After the last addition. */
bsk_status sequence_finish(gpu_sequence *sequence);

/* Queues the launches one by one. It is a gpu_work. */
bsk_status sequence_queue(void *sequence);
/* Runs, waits, and says whether every index was in range. */
bsk_status sequence_run(gpu_sequence *sequence, bool *sound);
