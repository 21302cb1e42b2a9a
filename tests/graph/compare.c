#include "tests/graph/compare.h"

#include <math.h>

#include "runtime/graph/node.h"

void run_nodes(const sketch *s, int first, int count)
{
    bsk_plan *plan;
    EXPECT_OK(bsk_plan_create(s->context, s->nodes + first, (size_t)count, &plan));
    EXPECT_OK(bsk_plan_run(plan));
    bsk_plan_destroy(plan);
}

/* Numbers that differ in float32's last bits can round to neighbouring codes. */
static double flip_allowance(const char *format)
{
    return !format || !strcmp(format, "i32") ? 0 : format[0] == 'q' ? 0.03 : 2e-3;
}

static void expect_close(const sketch *s, const double *expected, double tolerance, const char *way,
                         const char *label)
{
    int64_t starts[SKETCH_MAX_NODES + 1];
    double *got = sketch_results(s, starts);
    for (int i = 0; i < s->node_count; i++) {
        double error = 0, size = 0;
        for (int64_t at = starts[i]; at < starts[i + 1]; at++) {
            error += (got[at] - expected[at]) * (got[at] - expected[at]);
            size += expected[at] * expected[at] + 1e-6;
        }
        EXPECT(sqrt(error) <= (tolerance + flip_allowance(s->nodes[i].result.format)) * sqrt(size),
               "%s, %s: node %d (%s) is off by %g", label, way, i,
               op_describe(s->nodes[i].op)->name, sqrt(error / size));
    }
    free(got);
}

static void expect_same_on_one_thread(const sketch *s, const char *label)
{
    bsk_device_info device;
    EXPECT_OK(bsk_device_describe(s->context, &device));
    uint8_t *before = memcpy(allocate(s->bytes, 1), s->memory.bytes, (size_t)s->bytes);
    sketch_reset(s);
    EXPECT_OK(bsk_context_set_threads(s->context, 1));
    run_nodes(s, 0, s->node_count);
    EXPECT_OK(bsk_context_set_threads(s->context, device.threads));
    EXPECT(memcmp(before, s->memory.bytes, (size_t)s->bytes) == 0, "%s: one thread differs", label);
    free(before);
}

void expect_as_reference(const sketch *s, double tolerance, bool unfused, const char *label)
{
    int64_t starts[SKETCH_MAX_NODES + 1];
    sketch_reset(s);
    EXPECT_OK(reference_graph(s->context, s->nodes, (size_t)s->node_count));
    double *expected = sketch_results(s, starts);
    EXPECT(starts[s->node_count] > 0, "%s keeps nothing", label);
    if (unfused) {
        sketch_reset(s);
        for (int i = 0; i < s->node_count; i++)
            run_nodes(s, i, 1);
        expect_close(s, expected, tolerance, "unfused", label);
    }
    sketch_reset(s);
    run_nodes(s, 0, s->node_count);
    expect_close(s, expected, tolerance, "fused", label);
    expect_same_on_one_thread(s, label);
    free(expected);
}
