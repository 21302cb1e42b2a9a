/* A graph's kernels on GPUs, but for the matmul and attention.
 *
 * They have more operands than a launch has room for, so buffer 0 is a table in device memory: one
 * of the structs below, which starts with its addresses. Strides are in bytes. Floats and indices
 * are aligned to their size. Counts fit an int32. */
#pragma once

#include "templates/gpu/launch.h"
#include "templates/gpu/layout.h"
#include "templates/graph/rows.h"

_Static_assert(sizeof(void *) == sizeof(int64_t), "a table's addresses have 64 bits");

/* The launch's argument that holds the table's own address. Others are reached from there. */
enum { TABLE_ADDRESS = GPU_BUFFERS };

/* Whether each element is loaded whole, and so must be aligned. */
static inline bool is_one_word(const weight_format *format)
{
    return format->elements == 1 && (format->bytes == 2 || format->bytes == 4);
}

/* Rows, counted through three outer dimensions. */
typedef struct {
    int32_t count, inner, middle;
} row_grid;

/* A row program. Its operands are as on a CPU. */
typedef struct {
    const void *fault; /* an int32, set to 1 when a row is skipped for its index */
    const void *data[ROW_MAX_OPERANDS];
    struct {
        int64_t stride[3], step, limit;
    } operands[ROW_MAX_OPERANDS];
    float numbers[ROW_MAX_STEPS][2];
    row_grid rows;
    int32_t width, turned;
    int32_t team_bits, sweep_bits; /* gpu_rows_launch() fills these */
} rows_table;

void gpu_rows_build(ir_builder *b, const row_program *program, const weight_format *const *formats);
gpu_launch gpu_rows_launch(const row_program *program, const weight_format *const *formats,
                           rows_table *table);

/* The rows that a rotation reads: see STEP_TURN_NEIGHBOURS. Each token has one. */
enum { TURN_BITS = 62 };
typedef struct {
    const void *positions, *rows;
    const void *rates; /* int64 for each pair: its turns a position, with TURN_BITS of fraction */
    const void *divisors; /* NULL, or a float for each rate, from 2^-17 up */
    int64_t position_stride, divisor_stride;
    int32_t tokens, pairs, neox, divided;
    float gain;
} angles_table;

/* The i32 places of each row's `k` largest floats. Of equals, the first wins. */
typedef struct {
    const void *numbers, *places;
    int64_t number_stride[4], place_stride[4];
    row_grid rows;
    int32_t width, k;
} ranking_table;

/* Both kernels. */
void gpu_lone_build(ir_builder *b);
gpu_launch gpu_angles_launch(const angles_table *table);
gpu_launch gpu_ranking_launch(const ranking_table *table);

/* Rows of packed weights, as floats. An index picks one for each row of the grid. */
typedef struct {
    const void *fault, *weights, *index, *output;
    int64_t index_stride[3], output_stride[3];
    row_grid rows;
    int32_t cols, limit, wide_index;
} picked_table;

void gpu_picked_build(ir_builder *b, const gpu_layout *layout);
gpu_launch gpu_gather_launch(const picked_table *table);
