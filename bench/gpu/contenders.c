/* Bespoke and cuBLAS. Each pass is captured as one graph, so that neither pays for launches. */
#include "contenders.h"

#include <cublas_v2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN_BLOCKS = 1021, CUBLAS_WORKSPACE = 32 << 20 };

void insist(int status, const char *what)
{
    if (!status)
        return;
    fprintf(stderr, "gpu-race: %s gave %d. %s\n", what, status, bsk_last_error());
    exit(EXIT_FAILURE);
}

void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    INSIST(memory == NULL);
    return memory;
}

void *random_values(const race_model *model, const char *format, int64_t count, size_t *size)
{
    bsk_format_info info;
    INSIST(bsk_format_describe(model->context, format, &info));
    const size_t elements = (size_t)info.block_elements * PATTERN_BLOCKS,
                 pattern = (size_t)info.block_bytes * PATTERN_BLOCKS;
    *size = (size_t)(count / info.block_elements * info.block_bytes);
    float *values = zeroed(elements * sizeof *values);
    char *bytes = zeroed(*size + pattern);
    for (size_t i = 0; i < elements; i++)
        values[i] = (float)(drand48() + drand48() - 1) / 16;
    INSIST(bsk_quantize(model->context, format, values, (int64_t)elements, bytes, pattern));
    for (size_t at = pattern; at < *size; at += pattern)
        memcpy(bytes + at, bytes, pattern);
    free(values);
    return bytes;
}

typedef struct {
    const race_model *model;
    void *matrices[MOST_MATRICES];
    void *input, *output;
    CUgraphExec pass;
    cublasHandle_t cublas;
    void *workspace;
} captured;

static void *device_values(const race_model *model, const char *format, int64_t count)
{
    size_t size;
    void *bytes = random_values(model, format, count, &size), *memory;
    INSIST(bsk_memory_create(model->context, size, &memory));
    INSIST(bsk_memory_copy(model->context, memory, bytes, size));
    free(bytes);
    return memory;
}

static captured *captured_create(const race_model *model, const char *activations)
{
    captured *c = zeroed(sizeof *c);
    c->model = model;
    c->input = device_values(model, activations, model->most_tokens * model->longest_side);
    c->output = device_values(model, activations, model->most_tokens * model->longest_side);
    return c;
}

static void captured_destroy(captured *c)
{
    if (c->pass)
        INSIST(cuGraphExecDestroy(c->pass));
    bsk_memory_destroy(c->model->context, c->input);
    bsk_memory_destroy(c->model->context, c->output);
    free(c);
}

/* The pass runs once before it is captured, for libraries that load kernels on first use. */
static void capture(captured *c, int64_t tokens,
                    void (*multiply)(const captured *c, int matrix, int64_t tokens))
{
    for (int capturing = 0; capturing < 2; capturing++) {
        if (capturing)
            INSIST(cuStreamBeginCapture(c->model->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        for (int i = 0; i < c->model->count; i++)
            multiply(c, i, tokens);
    }
    CUgraph graph;
    INSIST(cuStreamEndCapture(c->model->stream, &graph));
    if (c->pass)
        INSIST(cuGraphExecDestroy(c->pass));
    INSIST(cuGraphInstantiateWithFlags(&c->pass, graph, 0));
    INSIST(cuGraphDestroy(graph));
}

static void replay(void *weights, int passes)
{
    const captured *c = weights;
    for (int i = 0; i < passes; i++)
        INSIST(cuGraphLaunch(c->pass, c->model->stream));
    INSIST(cuStreamSynchronize(c->model->stream));
}

static void *bespoke_create(const race_model *model)
{
    captured *c = captured_create(model, "f32");
    for (int i = 0; i < model->count; i++) {
        const bsk_shape *shape = &model->shapes[i];
        size_t size;
        void *bytes = random_values(model, model->format, shape->rows * shape->cols, &size);
        bsk_weights *weights;
        INSIST(bsk_weights_create(model->context, model->format, shape->rows, shape->cols, bytes,
                                  size, &weights));
        c->matrices[i] = weights;
        free(bytes);
    }
    return c;
}

static void bespoke_destroy(void *weights)
{
    captured *c = weights;
    for (int i = 0; i < c->model->count; i++)
        bsk_weights_destroy(c->matrices[i]);
    captured_destroy(c);
}

static void bespoke_multiply(const captured *c, int matrix, int64_t tokens)
{
    INSIST(bsk_matmul(c->matrices[matrix], c->input, tokens, c->output));
}

static void bespoke_ready(void *weights, int64_t tokens)
{
    capture(weights, tokens, bespoke_multiply);
}

static void *cublas_create(const race_model *model)
{
    captured *c = captured_create(model, "f16");
    for (int i = 0; i < model->count; i++)
        c->matrices[i] = device_values(model, "f16", model->shapes[i].rows * model->shapes[i].cols);
    INSIST(bsk_memory_create(model->context, CUBLAS_WORKSPACE, &c->workspace));
    INSIST(cublasCreate(&c->cublas));
    INSIST(cublasSetStream(c->cublas, model->stream));
    INSIST(cublasSetWorkspace(c->cublas, c->workspace, CUBLAS_WORKSPACE));
    return c;
}

static void cublas_destroy(void *weights)
{
    captured *c = weights;
    INSIST(cublasDestroy(c->cublas));
    bsk_memory_destroy(c->model->context, c->workspace);
    for (int i = 0; i < c->model->count; i++)
        bsk_memory_destroy(c->model->context, c->matrices[i]);
    captured_destroy(c);
}

/* float16 in and out, with float32 sums. To cuBLAS, which goes by columns, a row is a column. */
static void cublas_multiply(const captured *c, int matrix, int64_t tokens)
{
    const int rows = (int)c->model->shapes[matrix].rows, cols = (int)c->model->shapes[matrix].cols;
    static const float one = 1, zero = 0;
    INSIST(cublasGemmEx(c->cublas, CUBLAS_OP_T, CUBLAS_OP_N, rows, (int)tokens, cols, &one,
                        c->matrices[matrix], CUDA_R_16F, cols, c->input, CUDA_R_16F, cols, &zero,
                        c->output, CUDA_R_16F, rows, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

static void cublas_ready(void *weights, int64_t tokens)
{
    capture(weights, tokens, cublas_multiply);
}

const contender bespoke_contender = {"Bespoke", bespoke_create, bespoke_destroy, bespoke_ready,
                                     replay};
const contender cublas_contender = {"cuBLAS", cublas_create, cublas_destroy, cublas_ready, replay};
