#include "runtime/attention/masks.h"

#include <string.h>

#include "templates/integers.h"

enum { HIDDEN = 0xfc00 }; /* minus infinity */
static const uint64_t four_hidden = 0xfc00fc00fc00fc00;

/* The part of `run` that the causal rule and the context's end leave to a token. */
static position_run reach(const attention_call *call, int64_t token, position_run run)
{
    const int64_t end = call->causal ? call->context - call->tokens + token + 1 : call->context;
    if (call->causal && call->window)
        run.first = max_i64(run.first, end - call->window);
    run.end = min_i64(run.end, end);
    return run;
}

static uint64_t biases_at(const uint8_t *row, int64_t position, size_t count)
{
    uint64_t bits = 0;
    memcpy(&bits, row + 2 * position, 2 * count);
    return bits;
}

static bool all_zero(const uint8_t *row, position_run run)
{
    uint64_t any = 0;
    int64_t at = run.first;
    for (; at + 32 <= run.end; at += 32)
        for (int i = 0; i < 32; i += 4)
            any |= biases_at(row, at + i, 4);
    for (; at < run.end; at++)
        any |= biases_at(row, at, 1);
    return !any;
}

static bool is_hidden(const uint8_t *row, int64_t position)
{
    uint16_t bias;
    memcpy(&bias, row + 2 * position, sizeof bias);
    return bias == HIDDEN;
}

static tile_view view_row(const uint8_t *row, position_run run)
{
    while (run.first + 4 <= run.end && biases_at(row, run.end - 4, 4) == four_hidden)
        run.end -= 4;
    while (run.first < run.end && is_hidden(row, run.end - 1))
        run.end--;
    while (run.first + 4 <= run.end && biases_at(row, run.first, 4) == four_hidden)
        run.first += 4;
    while (run.first < run.end && is_hidden(row, run.first))
        run.first++;
    return (tile_view){run, all_zero(row, run)};
}

static bool is_empty(position_run run)
{
    return run.first >= run.end;
}

static tile_view joined(tile_view x, tile_view y)
{
    if (is_empty(x.seen) || is_empty(y.seen))
        return (tile_view){is_empty(x.seen) ? y.seen : x.seen, false};
    const bool same = x.seen.first == y.seen.first && x.seen.end == y.seen.end;
    return (tile_view){{min_i64(x.seen.first, y.seen.first), max_i64(x.seen.end, y.seen.end)},
                       x.plain && y.plain && same};
}

static tile_view view_token(const query_run *queries, int64_t token, position_run tile)
{
    const attention_call *call = queries->call;
    const position_run run = reach(call, token, tile);
    if (!call->mask.base || is_empty(run))
        return (tile_view){run, true};
    const uint8_t *row =
        attention_row(&call->mask, queries->sequence, queries->kv_head * call->group, token);
    for (int64_t at = tile.end; call->tokens > 1 && at < 2 * tile.end - tile.first; at += 32)
        __builtin_prefetch(row + 2 * at); /* a token's next tile is far from the others' */
    tile_view view = view_row(row, run);
    for (int64_t head = 1; head < call->group && call->mask.head; head++)
        view = joined(view, view_row(row + head * call->mask.head, run));
    return view;
}

tile_view view_tile(const query_run *queries, position_run tile)
{
    const int64_t group = queries->call->group;
    int64_t token = queries->first / group;
    tile_view view = view_token(queries, token, tile);
    while (++token * group < queries->first + queries->count)
        view = joined(view, view_token(queries, token, tile));
    return view;
}

static void write_row(const attention_call *call, const uint8_t *row, int64_t token,
                      position_run positions, int64_t end, uint16_t *biases)
{
    const position_run run = reach(call, token, (position_run){positions.first, end});
    for (int64_t at = 0; at < positions.end - positions.first; at++)
        biases[at] = HIDDEN;
    if (is_empty(run))
        return;
    const size_t size = 2 * (size_t)(run.end - run.first);
    if (row)
        memcpy(biases + (run.first - positions.first), row + 2 * run.first, size);
    else
        memset(biases + (run.first - positions.first), 0, size);
}

void write_biases(const query_run *queries, int rows, position_run positions, int64_t end,
                  int pitch, uint16_t *biases)
{
    const attention_call *call = queries->call;
    int64_t token = queries->first / call->group, head = queries->first % call->group;
    for (int i = 0; i < rows; i++, biases += pitch) {
        const int64_t query_head = queries->kv_head * call->group + head;
        write_row(call,
                  call->mask.base ? attention_row(&call->mask, queries->sequence, query_head, token)
                                  : NULL,
                  token, positions, end, biases);
        if (i + 1 < queries->count && ++head == call->group) {
            head = 0;
            token++;
        }
    }
}
