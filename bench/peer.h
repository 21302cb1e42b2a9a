/* llama.cpp's CPU back end: any graph, or its matmul on copies of one matrix. */
#pragma once

#include <ggml-backend.h>

#include "basics.h"

typedef struct {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor **copies;
    int count, threads;
} peer_weights;

void peer_start(void);

/* Returns once its threads run, spread over the cores. */
void peer_wake(int threads);
/* Returns the seconds. Both libraries' idle threads spin, so the peer starts once Bespoke's have
 * gone to sleep, with its own awake, and those are ended afterwards. */
double peer_compute(struct ggml_cgraph *graph, int threads);

/* Path 0 is the plain one, and the others repack weights. NULL past the last. */
ggml_backend_buffer_type_t peer_buffer_type(int path);
/* False if the path does not exist or does not take this matrix. */
bool peer_create(peer_weights *peer, int path, enum ggml_type type, int64_t rows, int64_t cols,
                 const void *bytes, int copies, int threads);
void peer_destroy(peer_weights *peer);

/* Multiplies `count` copies from `first` on, as one graph, like a model. Returns the seconds. */
double peer_multiply(const peer_weights *peer, int first, int count, float *input, int64_t tokens,
                     float *output);
