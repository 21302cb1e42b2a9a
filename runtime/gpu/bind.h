/* What the GPU matmul does with a context. Each is the member of an `operation` that it names. */
#pragma once

#include "runtime/gpu/matmul.h"
#include "runtime/kernels.h"

bsk_status gpu_matmul_bind(bsk_context *context, const problem_space *space, const knob_set *knobs,
                           const kernel_entry *kernel, void *bound);
bsk_status gpu_check_matmul_here(bsk_context *context, const kernel_request *request,
                                 kernel_entry *kernel);
bsk_status gpu_check_packer_here(bsk_context *context, const kernel_request *request,
                                 kernel_entry *kernel);
