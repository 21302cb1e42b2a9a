/* Attention over lists of cache rows. Kernels take evenly spaced rows, and most of a list is. */
#pragma once

#include "runtime/attention/masks.h"
#include "templates/attention/attention.h"

static inline int64_t list_copy_bytes(const attention_plan *plan)
{
    return (int64_t)plan->tile * (plan->key.bytes + plan->value.bytes);
}

/* Gives keys and values that are right for this sequence and head at the tile's positions: in the
 * cache if they can be, and else in `copies`. Returns whether they serve every head. */
bool follow_list(const attention_call *call, const attention_plan *plan, int64_t sequence,
                 int64_t head, position_run tile, uint8_t *copies, attention_tensor cache[2]);
