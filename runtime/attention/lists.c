#include "runtime/attention/lists.h"

#include <string.h>

#include "templates/integers.h"

enum { WIDEST_STEP = 1024 };

/* Whether the rows go up by `step` inside the cache. A negative one is hidden, so any serves. */
static bool evenly_spaced(const int32_t *rows, int32_t count, int64_t first, int64_t step,
                          int64_t cache_rows)
{
    if (step < 1 || step > WIDEST_STEP || first + (count - 1) * step >= cache_rows)
        return false;
    int32_t strays = 0;
    for (int32_t i = 0; i < count; i++)
        strays |= (rows[i] >= 0) & (rows[i] != (int32_t)first + i * (int32_t)step);
    return !strays;
}

static attention_tensor starting_at(int64_t position, const uint8_t *row, int64_t stride)
{
    return (attention_tensor){row - position * stride, stride};
}

bool follow_list(const attention_call *call, const attention_plan *plan, int64_t sequence,
                 int64_t head, position_run tile, uint8_t *copies, attention_tensor cache[2])
{
    const int32_t *rows = (const void *)attention_row(&call->list, sequence, 0, tile.first);
    const int32_t count = (int32_t)(tile.end - tile.first);
    const int64_t first = max_i64(rows[0], 0),
                  step = count > 1 && rows[1] >= 0 ? rows[1] - first : 1;
    const bool even = evenly_spaced(rows, count, first, step, call->cache_rows);
    for (int side = 0; side < 2; side++) {
        const attention_tensor *from = side ? &call->v : &call->k;
        const int64_t bytes = side ? plan->value.bytes : plan->key.bytes;
        if (even) {
            cache[side] =
                starting_at(tile.first, attention_row(from, sequence, 0, first), step * from->row);
            cache[side].head = from->head;
            continue;
        }
        for (int32_t i = 0; i < count; i++) {
            const int64_t row = rows[i] < 0 || rows[i] >= call->cache_rows ? 0 : rows[i];
            memcpy(copies + i * bytes, attention_row(from, sequence, head, row), (size_t)bytes);
        }
        cache[side] = starting_at(tile.first, copies, bytes);
        copies += count * bytes;
    }
    return even;
}
