/* Finds the graph's edges from its addresses, by keeping for each byte the node that last wrote it.
 * A tensor with gaps counts as all that it spans, which can only add readers. */
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/node.h"

typedef struct {
    uintptr_t low, high;
    int node;
} span;

/* Disjoint, and in order. */
typedef struct {
    graph_node *nodes;
    span *spans;
    int count;
} memory_map;

/* The first span that ends past an address. */
static int span_past(const memory_map *map, uintptr_t address)
{
    int first = 0;
    for (int count = map->count; count > 0;) {
        const int half = count / 2;
        const bool before = map->spans[first + half].high <= address;
        first += before ? half + 1 : 0;
        count = before ? count - half - 1 : half;
    }
    return first;
}

static bool holds_values(const view *v)
{
    return v->floats && v->dense && v->in_step;
}

/* Counts a reader of all that lies in the view. Returns the last node that wrote any of it. */
static int note_read(const memory_map *map, const view *v)
{
    int last = NO_NODE;
    for (int i = span_past(map, v->low); i < map->count && map->spans[i].low < v->high; i++) {
        map->nodes[map->spans[i].node].readers++;
        last = map->spans[i].node > last ? map->spans[i].node : last;
    }
    return last;
}

static void note_write(memory_map *map, const view *v, int node)
{
    if (!v->dense) /* what lies in its gaps lives on */
        note_read(map, v);
    const int first = span_past(map, v->low);
    int end = first, count = 0;
    while (end < map->count && map->spans[end].low < v->high)
        end++;
    span parts[3];
    if (first < end && map->spans[first].low < v->low)
        parts[count++] = (span){map->spans[first].low, v->low, map->spans[first].node};
    parts[count++] = (span){v->low, v->high, node};
    if (first < end && map->spans[end - 1].high > v->high)
        parts[count++] = (span){v->high, map->spans[end - 1].high, map->spans[end - 1].node};
    if (first + count != end)
        memmove(&map->spans[first + count], &map->spans[end],
                (size_t)(map->count - end) * sizeof(span));
    memcpy(&map->spans[first], parts, (size_t)count * sizeof(span));
    map->count += first + count - end;
}

bsk_status trace_flow(graph_node *nodes, int count)
{
    memory_map map = {nodes, malloc((2 * (size_t)count + 1) * sizeof(span))};
    if (!map.spans)
        return OUT_OF_MEMORY();
    for (graph_node *n = nodes; n < nodes + count; n++) {
        n->readers = 0;
        for (int i = 0; i < BSK_MAX_SOURCES; i++) {
            const view *v = &n->source[i];
            const int writer = i < n->source_count && v->data ? note_read(&map, v) : NO_NODE;
            const bool whole = writer != NO_NODE && holds_values(v) &&
                               holds_values(&nodes[writer].result) &&
                               views_coincide(v, &nodes[writer].result);
            n->writer[i] = writer;
            n->producer[i] = whole ? writer : NO_NODE;
        }
        note_write(&map, &n->result, (int)(n - nodes));
    }
    free(map.spans);
    return BSK_OK;
}
