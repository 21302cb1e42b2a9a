/* Checked nodes, and the flow of values between them. */
#pragma once

#include "runtime/graph/view.h"
#include "templates/graph/rows.h"

enum { NO_NODE = -1 };

typedef enum {
    NODE_ROWS,   /* steps of a row program, which may have others */
    NODE_MATMUL, /* by weights, with or without experts */
    NODE_ALONE,
} node_kind;

/* For a row program, each tensor of numbers has been broadcast or reshaped to `size`. So has an
 * index, whose tensor keeps the stride and the count of the rows to pick from in `picks`. */
typedef struct {
    const bsk_node *given;
    node_kind kind;
    int source_count; /* some may be absent */
    view result, source[BSK_MAX_SOURCES];
    int64_t size[4];
    struct {
        int64_t stride, count;
    } picks;
    shape_entry *shape; /* whose tuned kernels it runs */

    /* For each source, the last node to write into it, and the node whose float32 result it is. */
    int writer[BSK_MAX_SOURCES], producer[BSK_MAX_SOURCES];
    int readers; /* sources of later nodes that may see some of the result */
} graph_node;

typedef struct {
    const char *name;
    bsk_status (*check)(format_memo *memo, graph_node *node);
    /* A letter for each source: numbers, index, weights, either numbers or weights; capital if it
     * may be absent. */
    const char *sources;
    row_op step;
    bool whole_rows;
} op_info;

/* NULL for an unknown operation. */
const op_info *op_describe(bsk_op op);
bsk_status node_make(format_memo *memo, const bsk_node *given, graph_node *node);

static inline int64_t rope_dims(const graph_node *node)
{
    return node->given->rope.dims ? node->given->rope.dims : node->size[0];
}

/* flow.c: fills the writers, producers and readers. */
bsk_status trace_flow(graph_node *nodes, int count);
