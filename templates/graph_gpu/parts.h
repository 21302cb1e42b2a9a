/* What the graph's GPU templates share. */
#pragma once

#include <stddef.h>

#include "jit/math.h"
#include "templates/graph_gpu/kernels.h"

/* parts.c */

enum { CACHE_LINE = 64 };

/* Opens a kernel in which a vector has one lane, so that the CPU's arithmetic serves it too. */
void open_kernel(ir_builder *b, const char *name, int threads, size_t table_size);
/* The same, but the caller says where it waits for the kernel before it. */
void open_ahead(ir_builder *b, const char *name, int threads, size_t table_size);
void close_kernel(ir_builder *b);

ir_val table_value(ir_builder *b, ir_kind kind, size_t offset);
/* The same, an IR_I32 count of bytes further on. */
ir_val table_value_past(ir_builder *b, ir_kind kind, ir_val bytes, size_t offset);
#define TABLE_COUNT(b, type, member) table_value(b, IR_I32, offsetof(type, member))
#define TABLE_STRIDE(b, type, member) table_value(b, IR_I64, offsetof(type, member))
#define TABLE_FLOAT(b, type, member) table_value(b, IR_F32, offsetof(type, member))
#define TABLE_POINTER(b, type, member) table_value(b, IR_PTR, offsetof(type, member))

/* Gives x / divisor, and leaves the remainder in x. Neither is negative. */
ir_val divide(ir_builder *b, ir_val *x, ir_val divisor);
/* A row's three indices in the row_grid at that offset of the table. */
void place_row(ir_builder *b, size_t grid, ir_val row, ir_val place[3]);
/* The address of that row, given the offsets of a pointer and of three strides. */
ir_val row_address(ir_builder *b, size_t pointer, size_t strides, const ir_val place[3]);
/* Sets the fault unless the int64 is from 0 up to the limit. Gives 1 if it is, else 0. */
ir_val check_index(ir_builder *b, ir_val index, ir_val limit, size_t fault);

typedef ir_val combiner(ir_builder *b, ir_val x, ir_val y);
ir_val sum_of(ir_builder *b, ir_val x, ir_val y);
/* With a NaN, y. */
ir_val larger_of(ir_builder *b, ir_val x, ir_val y);

/* Neighbouring threads, a power of two of them. */
enum { TEAM_THREADS = 256, TEAM_SHARED_BYTES = 16 * TEAM_THREADS };
typedef struct {
    ir_val shared, thread, lane, size;
    int threads; /* if the team is a whole block, else 0 */
} thread_team;

/* Takes the kernel's shared memory. */
thread_team team_start(ir_builder *b, ir_val size);
/* For values of 4 bytes. It needs 8 bytes of shared memory for each thread. */
thread_team whole_block(ir_builder *b, ir_val shared, int threads);
/* Gives each thread its team's result, in a fixed order. The whole block must call it. */
ir_val team_reduce(ir_builder *b, const thread_team *team, combiner *combine, ir_val value);

/* The sum of an IR_I32 over the threads of a whole block that come before this one, in some order.
 * It must be the block's last use of its shared memory. */
ir_val team_sum_before(ir_builder *b, const thread_team *team, ir_val value);

static inline ir_address word_at(ir_builder *b, ir_val base, ir_val index, int bytes)
{
    return ir_at(ir_element(b, base, index, gpu_int(b, bytes)), 0);
}

static inline ir_val load_float(ir_builder *b, ir_address from)
{
    return ir_load(b, ir_scalar(IR_F32), from);
}

/* elements.c: formats in their file layout, at places that are known only at run time. */

/* Element `index` of the block. */
ir_val read_element(ir_builder *b, const weight_format *format, ir_val block, ir_val index);
/* `count` elements of a dense row from `first`, a multiple of it, on. For plain floats they come in
 * one load, so they must be aligned together, and take at most 16 bytes. */
void read_elements(ir_builder *b, const weight_format *format, ir_val row, ir_val first, int count,
                   ir_val *values);
/* One block of a format that encode_possible() takes, by the rule in encode.h. */
void write_block(ir_builder *b, const weight_format *format, ir_val block, const ir_val *values);

/* rows.c: a row program as a part of another kernel. */

typedef struct {
    const row_program *program;
    const weight_format *const *formats;
    size_t table; /* the offset of its rows_table */
} row_part;

/* In both, `place` is as from place_row(), and an operand that has a value in `tiles` is floats at
 * that address. */

/* A whole block takes a row. The program stores no blocks, and does not turn. */
void emit_whole_row(ir_builder *b, const row_part *part, const thread_team *team,
                    const ir_val place[3], int width, const ir_val *tiles);
/* One thread takes row_piece_length() elements from `first` on. Where halves turn, it takes their
 * partners too, which in a tile are `span` floats further on. The program sums nothing. */
void emit_row_piece(ir_builder *b, const row_part *part, const ir_val place[3], ir_val first,
                    const ir_val *tiles, int span);

typedef struct {
    int block;  /* the longest that it stores */
    bool plain; /* no format has blocks */
    bool reduces, stores_twice;
    row_op turn; /* 0 if it does not */
} row_traits;

row_traits survey_rows(const row_program *program, const weight_format *const *formats);
int row_piece_length(const row_program *program, const weight_format *const *formats);

/* inline.c */

/* What stands in for a launch. Where there is no value, the kernel sees that of its host. */
typedef struct {
    ir_val argument[GPU_ARGUMENTS]; /* buffers are pointers, and the rest IR_I64 */
    ir_val block[3], shared;
    bool only_ahead; /* it ends where it would wait for the kernel before it */
} kernel_inputs;

/* Adds the body of one of the module's kernels, which must have the host's count of threads. It
 * neither waits for the kernel before, nor admits the next. */
void inline_kernel(ir_builder *b, const ir_builder *module, const char *name,
                   const kernel_inputs *inputs);
