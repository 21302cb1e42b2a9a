/* llama.cpp's CPU matmul, on copies of one matrix. */
#pragma once

#include <ggml-backend.h>

typedef struct {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor **copies;
    int count, threads;
} peer_weights;

void peer_start(void);

/* Path 0 is the plain one; the others are its repacking buffers. False if the path does not exist
 * or does not take this matrix. */
bool peer_create(peer_weights *peer, int path, enum ggml_type type, int64_t rows, int64_t cols,
                 const void *bytes, int copies, int threads);
void peer_destroy(peer_weights *peer);

/* Multiplies `count` copies from `first` on, as one graph, like a model. Returns the seconds. */
double peer_multiply(const peer_weights *peer, int first, int count, float *input, int64_t tokens,
                     float *output);

double seconds_now(void);
/* Ends the program if there is no memory. */
void *allocate(size_t size);
