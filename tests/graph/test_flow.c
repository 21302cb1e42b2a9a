/* The edges that are found from addresses, against a record of who wrote each byte. */
#include "runtime/graph/node.h"
#include "tests/support.h"

enum { BYTES = 48, NODES = 60, GRAPHS = 2000 };

static view random_view(void)
{
    static uint8_t memory[BYTES];
    const int size = random_between(0, 4) ? 2 * random_between(1, 2) : random_between(1, BYTES);
    uint8_t *first = memory + (ptrdiff_t)2 * random_between(0, (BYTES - size) / 2);
    return (view){first,
                  .low = (uintptr_t)(first - memory),
                  .high = (uintptr_t)(first - memory + size),
                  .floats = true,
                  .dense = true,
                  .in_step = true};
}

/* A producer must have written all of its source. Any other writer is read from memory. */
static void check_source(const graph_node *n, const int *writers, int *uses, bool *stored)
{
    for (uintptr_t byte = n->source->low; byte < n->source->high; byte++) {
        EXPECT(n->writer[0] >= writers[byte], "a later write is missed");
        if (n->producer[0] != NO_NODE)
            EXPECT(n->producer[0] == writers[byte], "a producer did not write its source");
        else if (writers[byte] != NO_NODE)
            stored[writers[byte]] = true;
    }
    if (n->producer[0] != NO_NODE)
        uses[n->producer[0]]++;
}

static void no_reader_or_writer_is_missed(void **state)
{
    static graph_node nodes[NODES];
    int edges = 0;
    for (int graph = 0; graph < GRAPHS; graph++) {
        int writers[BYTES], uses[NODES] = {0};
        bool stored[NODES] = {0};
        for (int i = 0; i < NODES; i++) {
            nodes[i] = (graph_node){.source_count = 1, .result = random_view()};
            nodes[i].source[0] = random_view();
        }
        EXPECT_OK(trace_flow(nodes, NODES));
        for (int byte = 0; byte < BYTES; byte++)
            writers[byte] = NO_NODE;
        for (int i = 0; i < NODES; i++) {
            check_source(&nodes[i], writers, uses, stored);
            for (uintptr_t byte = nodes[i].result.low; byte < nodes[i].result.high; byte++)
                writers[byte] = i;
        }
        for (int i = 0; i < NODES; i++) {
            EXPECT(nodes[i].readers >= uses[i] + stored[i], "node %d has a reader too few", i);
            edges += uses[i];
        }
    }
    EXPECT(edges > GRAPHS, "only %d edges were found", edges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_reader_or_writer_is_missed)};
    return RUN_TESTS(tests);
}
