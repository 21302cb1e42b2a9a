/* Stages that are neither a matmul nor only a row program. */
#pragma once

#include "runtime/graph/node.h"
#include "runtime/graph/row_call.h"

/* The table that a rotation reads: see STEP_TURN_NEIGHBOURS. It has a row for each token. */
typedef struct {
    bsk_rope_params params; /* with its defaults */
    const uint8_t *positions, *divisors;
    int64_t tokens, position_stride, divisor_stride;
    int64_t writers[2]; /* of those two, so that equal tables have equal contents */
    float *rows;
    const double *rates; /* on a CPU: of each pair */
    kernel_function *kernel;
} rope_table;

rope_table rope_table_for(const graph_node *rope);
bool rope_tables_equal(const rope_table *x, const rope_table *y);
/* A pair's turns for each position, before its divisor. */
double rope_rate(const bsk_rope_params *params, int pair);
int64_t rope_scratch_bytes(const rope_table *table);
/* The run of a rope_table's stage. Its items are tokens. */
void fill_rope_rows(const void *work, int64_t first, int64_t end, runner *r);
/* Gives the table its rows, and the plan a stage that fills them. */
bsk_status add_rope_table(bsk_plan *plan, rope_table *table);

bsk_status add_ranking(bsk_plan *plan, const graph_node *top_k);

/* Rows of packed weights. Each one is unpacked, and `convert` takes it from its tile. */
typedef struct {
    const packed_matrix *weights;
    kernel_function *unpack;
    view index;
    const row_call *convert;
} packed_gather;

stage packed_gather_stage(const packed_gather *work);
int64_t packed_gather_scratch(const packed_gather *work);
