/* GPU kernels against the reference, on private memory. A failure's message says where they differ.
 */
#pragma once

#include "runtime/gpu/matmul.h"
#include "runtime/worker/fixture.h"

enum { GPU_CHECK_DEPTHS = 2 };

/* It keeps the last format's answers. Start with only the device. */
typedef struct {
    gpu_device *device;
    const format_entry *format;
    check_fixture fixtures[GPU_CHECK_DEPTHS];
} gpu_checker;

void gpu_checker_free(gpu_checker *checker);

/* That unpacking undoes packing. Where the bits lie is checked by the matmuls that read them. */
bsk_status gpu_check_packer(gpu_checker *checker, const format_entry *format, gpu_program *packer);
/* First each element on inputs that round exactly, then the rounding error against its limit. */
bsk_status gpu_check_matmul(gpu_checker *checker, const format_entry *format, gpu_program *packer,
                            gpu_program *program, const knob_set *knobs, double *error,
                            double *limit);
