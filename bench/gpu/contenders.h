/* Three ways to multiply by all of a model's matrices, back to back, on the first NVIDIA GPU. */
#pragma once

#include <bespoke.h>
#include <cuda.h>

enum { LAYER_MATRICES = 7, MOST_LAYERS = 16, MOST_MATRICES = LAYER_MATRICES * MOST_LAYERS };

typedef struct {
    bsk_context *context;
    CUstream stream;
    const char *format;
    bsk_shape shapes[MOST_MATRICES];
    int count;
    int64_t most_tokens, longest_side;
} race_model;

typedef struct {
    const char *name;
    /* Gives its weights, or NULL if it is not installed. */
    void *(*create)(const race_model *model);
    void (*destroy)(void *weights);
    /* Readies a pass for this many tokens, in place of the one before. */
    void (*ready)(void *weights, int64_t tokens);
    /* Runs that pass this many times, and waits. */
    void (*run)(void *weights, int passes);
} contender;

extern const contender bespoke_contender, cublas_contender, ggml_contender;

/* Ends the program unless `status` is 0. */
void insist(int status, const char *what);
#define INSIST(call) insist((int)(call), #call)
void *zeroed(size_t size);

/* Random values in a format, for the caller to free. `count` is a whole number of blocks. */
void *random_values(const race_model *model, const char *format, int64_t count, size_t *size);
