/* From GPU source to a binary. Only the worker links this: hipRTC aborts on a chip it does not
 * know. */
#pragma once

#include "runtime/gpu/device.h"

/* Of the module's hungriest kernel. */
typedef struct {
    int registers;   /* of a thread; -1 if the compiler does not say */
    int spill_bytes; /* that a thread keeps in memory for want of registers; -1 likewise */
    char compiler[96];
} gpu_report;

/* With NVRTC, hipRTC or Intel's ocloc, none of which needs a GPU. `chip` is a name that
 * gpu_target_find() gives this target for. Fails with BSK_UNSUPPORTED if the compiler is not
 * installed, and with BSK_NO_KERNEL and its first error if it refuses the source. */
bsk_status gpu_compile(const gpu_target *target, const char *chip, const char *source,
                       kernel_binary *binary, gpu_report *report);
/* With the compiler in the device's own driver, which must have one. */
bsk_status gpu_compile_on(gpu_device *device, const char *source, kernel_binary *binary,
                          gpu_report *report);
