/* Matmuls by matrices that lie in the app's memory in their file layout.
 *
 * A few tokens meet the rows where they lie. For many it pays to pack a tile of rows into scratch
 * memory, and to run the format's tuned kernel on that, unless they are floats in only a few rows.
 */
#pragma once

#include "runtime/graph/matmul_pass.h"
#include "runtime/graph/view.h"
#include "runtime/shapes.h"

typedef struct {
    view matrices, input, output;
    kernel_function *dots, *pack;

    /* Derived. An item is one matrix with a job of tokens and a unit of rows. */
    matmul_kernel kernel;    /* for this many tokens */
    int64_t run, run_stride; /* the input's tokens lie in runs of so many, this far apart */
    bool packs;
    int64_t job_tokens, jobs, unit_rows, units;
    int64_t prepared_at, packed_at, scratch_bytes;
} plain_matmul;

/* The shape whose kernels serve all plain matrices of a format. It is too small to get a search of
 * its own, so it takes the nearest that had one. */
bsk_shape plain_shape(const format_entry *format);
stage plain_matmul_settle(plain_matmul *work, const shape_entry *shape);
