/* Finds the graph's edges from its addresses, by keeping for each byte the node that last wrote it.
 * A tensor with gaps counts as all that it spans, which can only add readers. */
#include <search.h>
#include <stdlib.h>

#include "runtime/graph/node.h"

enum { MOST_SPANS_READ = 3 };

typedef struct {
    uintptr_t low, high;
    int node;
} span;

typedef struct {
    graph_node *nodes;
    void *tree; /* of disjoint spans */
    span *unused;
    bool failed;
} memory_map;

/* Spans that overlap are equal. */
static int compare_spans(const void *first, const void *second)
{
    const span *x = first, *y = second;
    return x->high <= y->low ? -1 : x->low >= y->high;
}

static span *any_span_in(const memory_map *map, uintptr_t low, uintptr_t high)
{
    span *const *found = low < high ? tfind(&(span){low, high}, &map->tree, compare_spans) : NULL;
    return found ? *found : NULL;
}

static void add_span(memory_map *map, span s)
{
    *map->unused = s;
    map->failed |= !tsearch(map->unused++, &map->tree, compare_spans);
}

static void cover(memory_map *map, span with)
{
    for (span *s; (s = any_span_in(map, with.low, with.high));) {
        const span old = *s;
        if (old.low == with.low && old.high == with.high) {
            s->node = with.node;
            return;
        }
        if (old.low < with.low)
            s->high = with.low;
        else if (old.high > with.high)
            s->low = with.high;
        else
            tdelete(s, &map->tree, compare_spans);
        if (old.low < with.low && old.high > with.high)
            add_span(map, (span){with.high, old.high, old.node});
    }
    add_span(map, with);
}

/* Counts a reader of each span in a range, and raises read->node to the last of their nodes.
 * Returns how many there are. It goes no deeper than the tree. */
static int count_reader(const memory_map *map, uintptr_t low, uintptr_t high, span *read)
{
    const span *s = any_span_in(map, low, high);
    if (!s)
        return 0;
    map->nodes[s->node].readers++;
    read->node = s->node > read->node ? s->node : read->node;
    return 1 + count_reader(map, low, s->low, read) + count_reader(map, s->high, high, read);
}

/* Returns the last node that wrote any of the view. Results that are read together must all be
 * stored, so where they are many the last one stands for them, and the next such read is quick. */
static int note_read(memory_map *map, const view *v)
{
    span read = {v->low, v->high, NO_NODE};
    if (count_reader(map, v->low, v->high, &read) > MOST_SPANS_READ)
        cover(map, read);
    return read.node;
}

static void note_write(memory_map *map, const view *v, int node)
{
    if (!v->dense) /* what lies in its gaps lives on */
        note_read(map, v);
    cover(map, (span){v->low, v->high, node});
}

static bool holds_values(const view *v)
{
    return v->floats && v->dense && v->in_step;
}

static void keep(void *s)
{
}

bsk_status trace_flow(graph_node *nodes, int count)
{
    /* A write adds up to two spans. A read adds one in place of at least two others. */
    span *spans = malloc((4 * (size_t)count + 1) * sizeof *spans);
    memory_map map = {nodes, .unused = spans};
    if (!spans)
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
    tdestroy(map.tree, keep);
    free(spans);
    return map.failed ? OUT_OF_MEMORY() : BSK_OK;
}
