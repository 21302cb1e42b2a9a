/* Cutting a graph into passes. A pass is a run of neighbouring nodes, in groups.
 *
 * Each group becomes one row program. Group 0 is all of a pass without matmuls, and otherwise its
 * prologue. Each other group is a branch: matmuls, and the epilogue that their results meet in. */
#pragma once

#include "runtime/graph/matmul_pass.h"
#include "runtime/graph/node.h"
#include "runtime/operation.h"

enum { PASS_MAX_NODES = 32, PASS_MAX_GROUPS = 1 + PASS_MAX_MATMULS };

/* A row program and its operands, before it has a kernel. */
typedef struct {
    row_program program;
    const format_entry *formats[MAX_FORMATS];
    float numbers[ROW_MAX_STEPS][2];
    bound_operand operands[ROW_MAX_OPERANDS];
    int64_t size[4];
    int block;              /* the longest of its formats' */
    const graph_node *rope; /* whose table is operand `rope_table`, still without an address */
    int rope_table;
} row_draft;

typedef struct {
    int node_count;
    int64_t rows;  /* of a branch's matmuls */
    int64_t width; /* of the rows that a node needs whole; 0 if none does */
    bool turns;
} node_group;

typedef struct {
    const graph_node *nodes; /* of the whole graph */
    const format_entry *floats;
    int first, count;
    int group_of[PASS_MAX_NODES];
    bool stored[PASS_MAX_NODES];
    int matmuls[PASS_MAX_MATMULS], matmul_count; /* counted from `first` */
    node_group groups[PASS_MAX_GROUPS];
    bool read_once;                    /* as in matmul_pass */
    row_draft drafts[PASS_MAX_GROUPS]; /* with no steps where a group needs no program */
} pass_draft;

/* Given the first three fields, makes it the longest pass that ends before node `end`. */
void fuse_pass(pass_draft *pass, int end);

/* The place in the pass of the node whose result a source is, or NO_NODE. */
static inline int linked_node(const pass_draft *pass, const graph_node *node, int source)
{
    return node->producer[source] >= pass->first ? node->producer[source] - pass->first : NO_NODE;
}

/* lower.c: false if the group's nodes do not fit one program. */
bool lower_group(pass_draft *pass, int group);
/* The format's place in a kernel's list, which it joins if it is new. */
uint8_t list_format(const format_entry *formats[MAX_FORMATS], const format_entry *format,
                    bool *full);
