/* Items of work that threads take in shares. Shares start long, which keeps weights streaming, and
 * shrink, so that fast and slow threads end together. A thread starts on a part of its own, so what
 * a kernel prefetches past one share is the start of its next. */
#pragma once

#include <stdatomic.h>

#include "runtime/topology.h"

typedef struct {
    int64_t items, fewest, most, divisor;
    int parts, parts_a_node;
    struct {
        _Alignas(64) atomic_int_fast64_t next;
    } part[MAX_NODES];
} work_shares;

/* A share has at least `fewest` items, unless its part has fewer, and at most `most` unless that
 * is 0; if the two are equal, a node's items go out in order. With `spread`, the items are in the
 * order of memory that topology_spread has placed, and a thread takes those near it first. */
void shares_start(work_shares *shares, int64_t items, int64_t fewest, int64_t most, int threads,
                  bool spread);
/* The calling thread's next share, from `first` up to `end`. False when none is left. */
bool shares_take(work_shares *shares, int thread, int64_t *first, int64_t *end);
