/* What an app's weights are inside. */
#pragma once

#include "runtime/context.h"
#include "runtime/gpu/matmul.h"

struct bsk_weights {
    bsk_context *context;
    shape_entry *shape;
    const shape_entry *given; /* the app's, which is another if the weights are in its twin */
    const code_module *packer;
    heap_block memory;
    packed_matrix matrix; /* on a GPU, only its sizes */
    gpu_matrix on_gpu;
};

/* Unpacks into the format of `shape`. The context must not be locked. */
bsk_status weights_unpack(const bsk_weights *weights, void *bytes);
