/* What an app's weights are inside. */
#pragma once

#include "runtime/context.h"
#include "runtime/gpu/matmul.h"

struct bsk_weights {
    bsk_context *context;
    shape_entry *shape;
    const code_module *packer;
    heap_block memory;
    packed_matrix matrix; /* on a GPU, only its sizes */
    gpu_matrix on_gpu;
};
