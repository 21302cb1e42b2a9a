/* Kernels against the reference. A failure's message says where they differ. */
#pragma once

#include "runtime/worker/fixture.h"

/* Depth is a run-time argument, so two depths cover a kernel's paths: less than one slice, and
 * two of the longest slices with a ragged third. */
typedef struct {
    check_fixture shallow, deep;
} check_data;

bsk_status check_data_make(check_data *data, const packed_layout *layout, int lanes);
void check_data_free(check_data *data);

bsk_status check_packer(thread_pool *pool, const check_data *data, const code_module *packer);
/* First each element on inputs that round exactly, then the rounding error against its limit. */
bsk_status check_matmul(thread_pool *pool, matmul_workspace *space, const check_data *data,
                        const matmul_kernel *kernel, double *error, double *limit);
