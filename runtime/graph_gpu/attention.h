/* Attention on a GPU. Its shapes are bound to a gpu_attention, and its spec is the CPU's. */
#pragma once

#include "runtime/attention/call.h"
#include "runtime/graph_gpu/sequence.h"
#include "templates/graph_gpu/attention.h"

typedef struct {
    gpu_attention_plan plan;
    gpu_program *program;
    int processors; /* of the device */
} gpu_attention;

bsk_status sequence_add_attention(gpu_sequence *sequence, const gpu_attention *kernel,
                                  const attention_call *call);
