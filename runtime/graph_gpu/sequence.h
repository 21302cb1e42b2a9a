/* Launches that are gathered once and then run many times, as one graph where the driver has them.
 * The device must be entered for every call. */
#pragma once

#include "runtime/gpu/device.h"

typedef struct gpu_sequence gpu_sequence;

bsk_status sequence_create(gpu_device *device, gpu_sequence **sequence);
/* Takes NULL. */
void sequence_destroy(gpu_sequence *sequence);

/* Device memory that lasts as long as the sequence. */
bsk_status sequence_memory(gpu_sequence *sequence, size_t size, void **memory);
/* The same, but the next call for that use may give it again. */
typedef enum { SCRATCH_OF_KERNEL, SCRATCH_OF_PASS, SCRATCH_USES } scratch_use;
bsk_status sequence_scratch(gpu_sequence *sequence, scratch_use use, int64_t size, void **memory);
/* Where kernels report an index that is out of range. */
const void *sequence_fault(const gpu_sequence *sequence);

/* A table, as in templates/graph_gpu/kernels.h, and the addresses in it. Some may be NULL. */
typedef struct {
    const void *bytes;
    size_t size;
    int address_count;
    const void *const *addresses; /* NULL if they start the table */
} launch_table;

/* Copies the table, which the launches share. */
bsk_status sequence_add(gpu_sequence *sequence, gpu_program *program, const gpu_launch *launches,
                        int count, launch_table table);
/* For a kernel that has buffers, and no table. */
bsk_status sequence_add_plain(gpu_sequence *sequence, gpu_program *program,
                              const gpu_launch *launch, const void *const buffers[GPU_BUFFERS]);
int sequence_length(const gpu_sequence *sequence);
/* After the last addition. */
bsk_status sequence_finish(gpu_sequence *sequence);

/* Queues the launches one by one. It is a gpu_work. */
bsk_status sequence_queue(void *sequence);
/* Runs, waits, and says whether every index was in range. */
bsk_status sequence_run(gpu_sequence *sequence, bool *sound);
