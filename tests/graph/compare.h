/* Running a laid-out sketch in each way, and comparing what it keeps. */
#pragma once

#include "tests/graph/sketch.h"

/* reference.c: runs nodes that pass bsk_node_check one by one, with every index in range, and
 * writes every result. The context's lock must be free. */
bsk_status reference_graph(bsk_context *context, const bsk_node *nodes, size_t count);

/* Runs `count` nodes as one plan. */
void run_nodes(const sketch *s, int first, int count);

/* Each kept result of the fused plan, and with `unfused` of a plan for each node, is within this
 * relative L2 of the reference's. The fused plan gives the same bits on one thread. */
void expect_as_reference(const sketch *s, double tolerance, bool unfused, const char *label);
