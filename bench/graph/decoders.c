/* Times whole decoders with random weights: planning, the fused plan, a plan for each node, and
 * the read bandwidth, in turns. Usage: decoders MODEL FORMAT TOKENS [CONTEXT [SECONDS]] */
#include <math.h>

#include "runtime/weights.h"
#include "tests/graph/sketch.h"
#include "tuner/tuner.h"

enum { MOST_ROUNDS = 2000 };
enum { PLANNING, FUSED, UNFUSED, FIGURES };

/* The larger ones have fewer layers than their namesakes, and still exceed any cache. */
static const struct {
    const char *name;
    decoder_shape shape;
} models[] = {
    {"135m", {NULL, "f16", 30, 576, 64, 9, 3, 1536, 49152}},
    {"1b", {NULL, "f16", 4, 2048, 64, 32, 8, 8192, 32000}},
    {"experts",
     {NULL, "f16", 2, 2048, 128, 32, 4, 768, 32000, 64, 8, .head_norms = true, .neox = true}},
};

static bsk_plan *plan_of(const sketch *s, int first, int count)
{
    bsk_plan *plan;
    EXPECT_OK(bsk_plan_create(s->context, s->nodes + first, (size_t)count, &plan));
    return plan;
}

static double run_plans(bsk_plan *const *plans, int count)
{
    const double start = seconds_now();
    for (int i = 0; i < count; i++)
        EXPECT_OK(bsk_plan_run(plans[i]));
    return seconds_now() - start;
}

/* Returns the rounds. */
static int time_in_turns(const sketch *s, double seconds, double medians[FIGURES])
{
    static double samples[FIGURES][MOST_ROUNDS];
    static bsk_plan *parts[SKETCH_MAX_NODES];
    bsk_plan_destroy(plan_of(s, 0, s->node_count));
    for (int i = 0; i < s->node_count; i++)
        parts[i] = plan_of(s, i, 1);
    int rounds = 0;
    const double end = seconds_now() + seconds;
    for (; rounds < 3 || (rounds < MOST_ROUNDS && seconds_now() < end); rounds++) {
        const double start = seconds_now();
        bsk_plan *whole = plan_of(s, 0, s->node_count);
        samples[PLANNING][rounds] = seconds_now() - start;
        samples[UNFUSED][rounds] = run_plans(parts, s->node_count);
        samples[FUSED][rounds] = run_plans(&whole, 1);
        bsk_plan_destroy(whole);
    }
    for (int i = 0; i < s->node_count; i++)
        bsk_plan_destroy(parts[i]);
    for (int i = 0; i < FIGURES; i++)
        medians[i] = tuner_median(samples[i], rounds);
    return rounds;
}

/* For one token. */
static double bytes_read(const sketch *s, const decoder_shape *m, int positions)
{
    double bytes = 4.0 * m->layers * m->head * m->kv_heads * positions;
    for (const bsk_node *n = s->nodes; n < s->nodes + s->node_count; n++)
        if (n->op == BSK_OP_MATMUL || n->op == BSK_OP_EXPERT_MATMUL)
            bytes += (double)matrix_bytes(&n->source[0].weights->matrix) *
                     (n->op == BSK_OP_MATMUL ? 1 : (double)m->used / m->experts);
    return bytes;
}

static void report(const sketch *s, const decoder_shape *shape, int tokens, int positions,
                   double seconds)
{
    double times[FIGURES];
    const int rounds = time_in_turns(s, seconds, times);
    printf("%d nodes, medians of %d: planning %.0f us, fused %.3f ms (%.1f tokens/s), unfused %.3f "
           "ms (%.2fx)\n",
           s->node_count, rounds, 1e6 * times[PLANNING], 1e3 * times[FUSED], tokens / times[FUSED],
           1e3 * times[UNFUSED], times[UNFUSED] / times[FUSED]);
    if (tokens > 1)
        return;
    bsk_ceilings ceilings;
    EXPECT_OK(bsk_measure_ceilings(s->context, &ceilings));
    const double rate = bytes_read(s, shape, positions) / times[FUSED];
    printf("reads %.1f GB/s, %.0f%% of the measured %.1f\n", rate / 1e9,
           100 * rate / ceilings.read_bytes, ceilings.read_bytes / 1e9);
}

int main(int count, char **words)
{
    int m = 0;
    while (count > 3 && m < COUNT(models) && strcasecmp(models[m].name, words[1]) != 0)
        m++;
    const int tokens = count > 3 ? (int)strtol(words[3], NULL, 10) : 0;
    const int positions = count > 4 ? (int)strtol(words[4], NULL, 10) : tokens + 32;
    if (m == COUNT(models) || tokens < 1 || positions < tokens) {
        fputs("usage: decoders 135m|1b|experts FORMAT TOKENS [CONTEXT [SECONDS]]\n", stderr);
        return 2;
    }
    decoder_shape shape = models[m].shape;
    shape.format = words[2];
    use_worker(NULL);
    bsk_context *context;
    EXPECT_OK(bsk_context_create(NULL, &context));
    sketch *s = sketch_make(context, 1);
    sketch_decoder(s, &shape, tokens, positions);
    sketch_lay_out(s, REUSE_FIRST_FIT);
    report(s, &shape, tokens, positions, count > 5 ? strtod(words[5], NULL) : 1);
    sketch_free(s);
    bsk_context_destroy(context);
    return 0;
}
