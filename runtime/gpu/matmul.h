/* Running the GPU matmul template and its packer. */
#pragma once

#include "runtime/gpu/device.h"
#include "runtime/operation.h"
#include "templates/gpu/matmul.h"

/* What the shapes of a GPU context are bound to. */
typedef struct {
    gpu_plan plan;
    gpu_program *program;
    int64_t batch; /* the most tokens that its scratch memory serves at once */
    void *scratch;
} gpu_matmul;

typedef struct {
    const void *weights;
    const float *input;
    float *output;
    gpu_call_sizes sizes;
} gpu_matmul_call;

extern const operation gpu_matmul_operation;

/* Readies a kernel for calls up to this size, but for its scratch memory, whose size it gives. */
bsk_status gpu_matmul_ready(gpu_matmul *kernel, gpu_call_sizes sizes, size_t *scratch_bytes);
/* Queues one multiply, of any number of tokens. */
bsk_status gpu_multiply(const gpu_matmul *kernel, const gpu_matmul_call *call);

/* Whether these knobs compile to a default or to the simplest kernel, in any bucket. */
bool gpu_is_fallback(const gpu_layout *layout, const gpu_target *target, const knob_set *knobs);

typedef struct {
    gpu_device *device;
    gpu_program *packer;
    const gpu_layout *layout;
    int64_t rows, cols;
    uint8_t *bytes; /* on the device */
} gpu_matrix;

/* The file's bytes may be the host's or the device's. Both wait. */
bsk_status gpu_pack(const gpu_matrix *matrix, const void *file);
bsk_status gpu_unpack(const gpu_matrix *matrix, void *file);
