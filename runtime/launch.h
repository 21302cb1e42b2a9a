/* Running the templates' kernels on the pool's threads. */
#pragma once

#include "runtime/memory.h"
#include "runtime/module.h"
#include "runtime/pool.h"
#include "templates/matmul.h"

typedef struct {
    const packed_layout *layout;
    int lanes;
    int64_t rows, cols;
    uint8_t *bytes;
} packed_matrix;

static inline int64_t matrix_panel_bytes(const packed_matrix *m)
{
    return layout_panel_bytes(m->layout, m->lanes, m->cols);
}

static inline size_t matrix_bytes(const packed_matrix *m)
{
    return (size_t)(ceil_div(m->rows, m->lanes) * matrix_panel_bytes(m));
}

void launch_pack(thread_pool *pool, const code_module *packer, const packed_matrix *matrix,
                 const void *file);
/* On this thread, from rows that are `row_stride` bytes apart. */
void pack_alone(kernel_function *pack, const packed_matrix *matrix, const uint8_t *file,
                int64_t row_stride);
/* One row, in whole packed blocks, so the last may add zeros. */
void unpack_row(kernel_function *unpack, const packed_matrix *matrix, int64_t row, void *file);
void launch_unpack(thread_pool *pool, const code_module *packer, const packed_matrix *matrix,
                   void *file);

typedef struct {
    matmul_plan plan;
    kernel_function *prepare, *multiply;
} matmul_kernel;

typedef struct {
    page_buffer activations, scratch;
} matmul_workspace;

typedef struct {
    const packed_matrix *weights;
    const float *input;
    float *output;
    int64_t tokens;
    int64_t input_stride, output_stride; /* in floats */
} matmul_call;

matmul_kernel matmul_bind(const code_module *module, const packed_layout *layout,
                          const jit_target *target, const matmul_knobs *knobs);
/* Grows the workspace to serve this kernel at this depth, with any token count. Pages that no
 * call touches cost nothing. */
bsk_status workspace_reserve(matmul_workspace *space, const matmul_plan *plan, int64_t cols,
                             int threads);
void workspace_release(matmul_workspace *space);
/* Each output is summed by one thread in a fixed order, so the bits do not depend on the threads.
 */
void launch_matmul(thread_pool *pool, const matmul_workspace *space, const matmul_kernel *kernel,
                   const matmul_call *call);
