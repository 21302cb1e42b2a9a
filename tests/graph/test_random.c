/* Random graphs, fused and unfused, against the reference, in memory that is reused. */
#include "tests/graph/compare.h"
#include "tests/graph/random_graph.h"

static void random_graphs_match_the_reference(void **state)
{
    static const int tokens[] = {1, 3, 23, 140};
    bsk_context *context =
        open_context((bsk_context_params){.threads = 3, .float_activations = true});
    for (int graph = 0; graph < (full_run() ? 50 : 10); graph++) {
        const uint64_t seed = random_bits(&test_random);
        for (int round = 0; round < 4; round++) {
            const reuse_kind reuse =
                (reuse_kind)(round == 3 ? graph % REUSE_KINDS : REUSE_FIRST_FIT + round % 2);
            const int count = tokens[(graph + round) % COUNT(tokens)];
            sketch *s = random_graph(context, seed, count, 48, reuse);
            char label[64];
            snprintf(label, sizeof label, "graph %d with %d tokens, reuse %d", graph, count, reuse);
            expect_as_reference(s, 2e-4, round == 0, label);
            sketch_free(s);
        }
    }
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_match_the_reference)};
    return RUN_TESTS(tests);
}
