/* Weights, and multiplying by them. */
#include "runtime/weights.h"

#include <stdlib.h>

#include "runtime/formats/twin.h"
#include "runtime/kernels.h"
#include "runtime/tune.h"

static int64_t blocks_of(const shape_entry *shape)
{
    return shape->key.sizes.rows *
           (shape->key.sizes.cols / shape->key.formats[0]->format->elements);
}

static size_t file_bytes(const shape_entry *shape)
{
    return (size_t)(blocks_of(shape) * shape->key.formats[0]->format->bytes);
}

static bsk_status check_size(const shape_entry *shape, size_t size)
{
    const problem_sizes *sizes = &shape->key.sizes;
    if (size == file_bytes(shape))
        return BSK_OK;
    return FAIL(BSK_INVALID, "%lldx%lld in %s takes %zu bytes, not %zu", (long long)sizes->rows,
                (long long)sizes->cols, shape->key.formats[0]->format->name, file_bytes(shape),
                size);
}

static bsk_status pack_on_cpu(bsk_weights *w, const kernel_entry *packer, const void *bytes)
{
    bsk_context *context = w->context;
    w->packer = &packer->module;
    w->matrix.layout = &w->shape->key.formats[0]->layout;
    w->matrix.lanes = context->cpu.target->vector_bytes / 4;
    const bsk_status status =
        heap_allocate(&context->heap, context->pool, matrix_bytes(&w->matrix), &w->memory);
    w->matrix.bytes = w->memory.bytes;
    if (!status)
        launch_pack(context->pool, w->packer, &w->matrix, bytes);
    return status;
}

static bsk_status pack_on_gpu(bsk_weights *w, const kernel_entry *packer, const void *bytes)
{
    gpu_matrix *m = &w->on_gpu;
    *m = (gpu_matrix){w->context->gpu, packer->program, &w->shape->key.formats[0]->gpu_layout,
                      w->matrix.rows, w->matrix.cols};
    gpu_buffer memory = {0};
    bsk_status status =
        gpu_reserve(m->device, &memory, (size_t)gpu_packed_bytes(m->layout, m->rows, m->cols));
    m->bytes = memory.bytes;
    if (!status && (status = gpu_pack(m, bytes)))
        gpu_free(m->device, m->bytes);
    return status;
}

/* Returns the bytes in the format's twin if that is to be used, and else NULL. */
static uint8_t *widen(bsk_weights *w, const void *bytes)
{
    shape_entry *twin = twin_if_faster(w->context, w->shape);
    uint8_t *wide = twin ? malloc(file_bytes(twin)) : NULL;
    if (!wide)
        return NULL;
    const format_entry *format = w->shape->key.formats[0];
    twin_convert(w->context->pool, format->twin, true, bytes, wide, blocks_of(twin));
    if (!twin->users)
        context_log(w->context, BSK_LOG_INFO, "%s %lldx%lld takes %.0f%% more memory, for speed",
                    format->format->name, (long long)twin->key.sizes.rows,
                    (long long)twin->key.sizes.cols,
                    100.0 * (double)file_bytes(twin) / (double)file_bytes(w->shape) - 100);
    w->shape = twin;
    return wide;
}

static bsk_status pack_weights(bsk_weights *w, const bsk_shape *shape, const void *bytes,
                               size_t size)
{
    bsk_context *context = w->context;
    kernel_entry *packer;
    bsk_status status;
    if ((status = find_shape(context, shape, &w->shape)) || (status = check_size(w->shape, size)))
        return status;
    w->given = w->shape;
    w->matrix = (packed_matrix){.rows = shape->rows, .cols = shape->cols};
    uint8_t *wide = widen(w, bytes);
    if (!(status = packer_ready(context, &w->shape->key, &packer)) &&
        !(status = (context->gpu ? pack_on_gpu : pack_on_cpu)(w, packer, wide ? wide : bytes)))
        shape_use(context, w->shape, 1);
    free(wide);
    return status;
}

bsk_status bsk_weights_create(bsk_context *context, const char *format, int64_t rows, int64_t cols,
                              const void *bytes, size_t size, bsk_weights **weights)
{
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(context);
    REQUIRE(bytes);
    bsk_weights *made = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    made->context = context;
    context_enter(context);
    const bsk_status status = pack_weights(made, &(bsk_shape){format, rows, cols, 1}, bytes, size);
    if (status)
        free(made);
    else
        *weights = made;
    return context_leave(context, status);
}

bsk_status weights_unpack(const bsk_weights *weights, void *bytes)
{
    bsk_status status = BSK_OK;
    context_enter(weights->context);
    if (weights->context->gpu)
        status = gpu_unpack(&weights->on_gpu, bytes);
    else
        launch_unpack(weights->context->pool, weights->packer, &weights->matrix, bytes);
    return context_leave(weights->context, status);
}

bsk_status bsk_weights_read(const bsk_weights *weights, void *bytes, size_t size)
{
    REQUIRE(weights);
    REQUIRE(bytes);
    bsk_status status = check_size(weights->given, size);
    if (status || weights->shape == weights->given)
        return status ? status : weights_unpack(weights, bytes);
    uint8_t *wide = malloc(file_bytes(weights->shape));
    if (!(status = wide ? weights_unpack(weights, wide) : OUT_OF_MEMORY())) {
        context_enter(weights->context);
        twin_convert(weights->context->pool, weights->given->key.formats[0]->twin, false, wide,
                     bytes, blocks_of(weights->shape));
        context_leave(weights->context, BSK_OK);
    }
    free(wide);
    return status;
}

void bsk_weights_destroy(bsk_weights *weights)
{
    if (!weights)
        return;
    context_enter(weights->context);
    shape_use(weights->context, weights->shape, -1);
    if (weights->context->gpu)
        gpu_free(weights->context->gpu, weights->on_gpu.bytes);
    else
        heap_free(&weights->context->heap, &weights->memory);
    context_leave(weights->context, BSK_OK);
    free(weights);
}

/* The bytes from the first token's start to the last one's end; false past the address space. */
static bool extent_of(int64_t tokens, int64_t stride, int64_t width, uintptr_t *bytes)
{
    int64_t floats;
    if (__builtin_mul_overflow(tokens, stride, &floats) || floats > PTRDIFF_MAX / 8)
        return false;
    *bytes = (uintptr_t)(floats - stride + width) * sizeof(float);
    return true;
}

static bsk_status check_call(const matmul_call *c)
{
    const packed_matrix *m = c->weights;
    if (c->input_stride < m->cols || c->output_stride < m->rows)
        return FAIL(BSK_INVALID,
                    "strides of %lld and %lld floats are shorter than %lld columns and %lld rows",
                    (long long)c->input_stride, (long long)c->output_stride, (long long)m->cols,
                    (long long)m->rows);
    uintptr_t input_bytes, output_bytes;
    if (c->tokens < 0 || !extent_of(c->tokens, c->input_stride, m->cols, &input_bytes) ||
        !extent_of(c->tokens, c->output_stride, m->rows, &output_bytes))
        return FAIL(BSK_INVALID, "%lld tokens with these strides cannot be in memory",
                    (long long)c->tokens);
    const uintptr_t input = (uintptr_t)c->input, output = (uintptr_t)c->output;
    if (input < output + output_bytes && output < input + input_bytes)
        return FAIL(BSK_INVALID, "the input and the output overlap");
    return BSK_OK;
}

/* A kernel that touched the host's memory would fault, and end all of the app's work on the GPU. */
static bsk_status multiply_on_gpu(const gpu_matrix *m, const gpu_matmul *kernel,
                                  const matmul_call *c)
{
    gpu_device *gpu = m->device;
    const bool input_is_there = !gpu->backend->reaches || gpu->backend->reaches(gpu, c->input);
    if (!input_is_there || (gpu->backend->reaches && !gpu->backend->reaches(gpu, c->output)))
        return FAIL(BSK_INVALID, "the %s is not in the memory of %s: see bsk_memory_create",
                    input_is_there ? "output" : "input", gpu->name);
    return gpu_multiply(kernel, &(gpu_matmul_call){m->bytes,
                                                   c->input,
                                                   c->output,
                                                   {m->rows, m->cols, c->tokens, c->input_stride,
                                                    c->output_stride, gpu->processors}});
}

bsk_status bsk_matmul_strided(const bsk_weights *weights, const float *input, int64_t input_stride,
                              int64_t tokens, float *output, int64_t output_stride)
{
    REQUIRE(weights);
    if (tokens == 0)
        return BSK_OK;
    REQUIRE(input);
    REQUIRE(output);
    bsk_context *context = weights->context;
    const matmul_call call = {&weights->matrix, input, output, tokens, input_stride, output_stride};
    bsk_status status = check_call(&call);
    if (status)
        return status;
    context_enter(context);
    if (!weights->shape->ready && (status = prepare_shapes(context)))
        return context_leave(context, status);
    const void *kernel = shape_choice_for(weights->shape, tokens)->bound;
    if (context->gpu)
        status = multiply_on_gpu(&weights->on_gpu, kernel, &call);
    else
        launch_matmul(context->pool, &context->space, kernel, &call);
    return context_leave(context, status);
}

bsk_status bsk_matmul(const bsk_weights *weights, const float *input, int64_t tokens, float *output)
{
    REQUIRE(weights);
    return bsk_matmul_strided(weights, input, weights->matrix.cols, tokens, output,
                              weights->matrix.rows);
}
