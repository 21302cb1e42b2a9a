/* Running launches for a check, on the device's copies of the host's buffers. */
#pragma once

#include "runtime/graph/check_rows.h"
#include "runtime/graph_gpu/sequence.h"
#include "templates/graph_gpu/kernels.h"

enum { MIRROR_BUFFERS = 6 * ROW_MAX_OPERANDS };

/* Start with the first field. After a failure every call does nothing, and the last reports it. */
typedef struct {
    gpu_device *device;
    gpu_sequence *sequence;
    bsk_status status;
    struct {
        uint8_t *here, *there;
        size_t size;
    } buffers[MIRROR_BUFFERS];
    int count;
} mirror;

/* As sequence_fault(). After it, `sequence` exists unless `status` is set. */
const void *mirror_fault(mirror *m);
/* Gives the copy, which lies between margins of poison. */
const void *mirror_add(mirror *m, void *bytes, size_t size);
/* Adds the trial's operands. */
rows_table mirror_rows(mirror *m, const rows_trial *trial);
void mirror_launch(mirror *m, gpu_program *program, gpu_launch launch, launch_table table);
/* Runs the sequence, copies every buffer back, and frees the device's memory. Fails with
 * BSK_NO_KERNEL if a margin was written, or an index refused. */
bsk_status mirror_finish(mirror *m);
