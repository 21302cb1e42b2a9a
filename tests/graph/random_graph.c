#include "tests/graph/random_graph.h"

enum { MOST_VALUES = 64, EXPERTS = 5, USED = 2 };

/* Values are dense float32 [width, tokens]. `choice` shapes the graph, and the sketch's own source
 * fills it, so one graph can be made again for other tokens and memory. */
typedef struct {
    sketch *s;
    random_source choice;
    int64_t tokens, expert_rows;
    bsk_tensor values[MOST_VALUES], positions, experts;
    int count;
} generator;

typedef bsk_tensor move(generator *g, bsk_tensor x);

static const bsk_tensor none;

static int pick(generator *g, int count)
{
    return random_below(&g->choice, count);
}

static bsk_tensor remember(generator *g, bsk_tensor x)
{
    x = reshaped(g->s, x, SIZE(x.size[0] * x.size[1] * x.size[2] / g->tokens, g->tokens));
    g->values[g->count++] = x;
    if (pick(g, 6) == 0)
        sketch_keep(g->s, x);
    return x;
}

/* An earlier value, a new input, or something that broadcasts. */
static bsk_tensor partner(generator *g, bsk_tensor x)
{
    for (int i = g->count - 1 - pick(g, 3); i >= 0; i--)
        if (g->values[i].size[0] == x.size[0] && pick(g, 3))
            return g->values[i];
    const int kind = pick(g, 4);
    return sketch_numbers(g->s, kind == 3 ? "f16" : NULL,
                          SIZE(kind == 0 ? 1 : x.size[0], kind == 1 ? 1 : g->tokens), 0);
}

static bsk_tensor heads_of(generator *g, bsk_tensor x)
{
    static const int sizes[] = {32, 16, 10, 2};
    int i = pick(g, 2);
    while (x.size[0] % sizes[i])
        i++;
    return reshaped(g->s, x, SIZE(sizes[i], x.size[0] / sizes[i], g->tokens));
}

static bsk_tensor like(generator *g, bsk_tensor x, bsk_node node)
{
    node.source[0] = x;
    memcpy(node.result.size, x.size, sizeof x.size);
    return sketch_add(g->s, node);
}

static bsk_tensor combine(generator *g, bsk_tensor x)
{
    const bsk_op op = (bsk_op)(BSK_OP_ADD + pick(g, 4));
    return sketch_apply(g->s, op, x,
                        op == BSK_OP_DIV ? sketch_numbers(g->s, NULL, SIZE(x.size[0]), 1)
                                         : partner(g, x));
}

static bsk_tensor activate(generator *g, bsk_tensor x)
{
    const bsk_op op = (bsk_op)(BSK_OP_RELU + pick(g, BSK_OP_SQRT - BSK_OP_RELU + 1));
    if (op >= BSK_OP_EXP)
        x = like(g, x, (bsk_node){BSK_OP_CLAMP, .low = 0.1f, .high = 2});
    return sketch_apply(g->s, op, x, pick(g, 2) ? partner(g, x) : none);
}

static bsk_tensor rescale(generator *g, bsk_tensor x)
{
    return like(g, x, (bsk_node){BSK_OP_SCALE, .scale = -1.5f, .bias = 0.25f});
}

static bsk_tensor normalize(generator *g, bsk_tensor x)
{
    const bsk_op op = (bsk_op)(BSK_OP_RMS_NORM + pick(g, 3));
    x = pick(g, 2) ? heads_of(g, x) : x;
    const bool masked = op == BSK_OP_SOFTMAX && pick(g, 2);
    return like(
        g, x,
        (bsk_node){op, .epsilon = 0.01f, .scale = masked ? 0.7f : 0,
                   .source[1] = masked ? sketch_numbers(g->s, "f16", SIZE(x.size[0]), 0) : none});
}

static bsk_tensor rotate(generator *g, bsk_tensor x)
{
    x = heads_of(g, x);
    bsk_node node = {BSK_OP_ROPE, .source[1] = g->positions, .rope.neox = pick(g, 2)};
    if (pick(g, 3) == 0)
        node.rope.dims = 2 + 2 * pick(g, (int)x.size[0] / 2);
    if (pick(g, 3) == 0)
        node.source[2] = sketch_numbers(g->s, NULL, SIZE(x.size[0] / 2), 2);
    if (pick(g, 3) == 0)
        node.rope = (bsk_rope_params){node.rope.dims, node.rope.neox, 500, 0.25f, 1.1f, 1, 2, 9};
    return like(g, x, node);
}

static const char *weight_format_for(generator *g, bsk_tensor x)
{
    return x.size[0] % 32 == 0 && pick(g, 2) ? "q4_0" : "f32";
}

/* Siblings share the input. */
static bsk_tensor multiply_some(generator *g, bsk_tensor x)
{
    static const int rows[] = {32, 64, 70, 160, 256};
    int64_t count = rows[pick(g, COUNT(rows))];
    for (int siblings = pick(g, 3); siblings > 0; siblings--) {
        const bsk_tensor y = remember(g, sketch_matmul(g->s, weight_format_for(g, x), count, x));
        if (pick(g, 2))
            remember(g, pick(g, 2) ? combine(g, y) : rotate(g, y));
        count = pick(g, 3) ? count : rows[pick(g, COUNT(rows))];
    }
    return sketch_matmul(g->s, weight_format_for(g, x), count, x);
}

static bsk_tensor ask_experts(generator *g, bsk_tensor x)
{
    const int64_t parts = pick(g, 2) ? USED : 1;
    x = reshaped(g->s, x, SIZE(x.size[0] / parts, parts, g->tokens));
    bsk_tensor results[2];
    for (int i = 0; i < 2; i++) {
        const bsk_tensor weights =
            sketch_weights(g->s, weight_format_for(g, x), SIZE(x.size[0], g->expert_rows, EXPERTS));
        results[i] =
            sketch_add(g->s, (bsk_node){BSK_OP_EXPERT_MATMUL, .source = {weights, x, g->experts},
                                        .result.size = {g->expert_rows, USED, g->tokens}});
        if (pick(g, 3) == 0)
            return results[i];
    }
    return sketch_apply(g->s, BSK_OP_SILU, results[0], results[1]);
}

/* Through a table, which is kept. Only float32 comes back out, so that no rounding spreads. */
static bsk_tensor scatter_and_gather(generator *g, bsk_tensor x)
{
    static const char *const formats[] = {NULL, "f16", "bf16", "q8_0", "q4_0"};
    const char *format = formats[pick(g, x.size[0] % 32 ? 3 : 5)];
    const int rows = (int)g->tokens + 3;
    const bsk_tensor table = sketch_numbers(g->s, format, SIZE(x.size[0], rows), 0);
    const bsk_tensor index =
        sketch_indices(g->s, pick(g, 2) ? "i32" : "i64", SIZE(g->tokens), rows);
    sketch_keep(g->s, table);
    sketch_add(g->s, (bsk_node){BSK_OP_SCATTER, .result = table, .source = {x, index}});
    const bsk_tensor from = !format      ? table
                            : pick(g, 2) ? sketch_numbers(g->s, format, table.size, 0)
                                         : sketch_weights(g->s, format, table.size);
    return sketch_add(
        g->s, (bsk_node){BSK_OP_GATHER, .result.size = {x.size[0], g->tokens},
                         .source = {from, sketch_indices(g->s, "i32", SIZE(g->tokens), rows)}});
}

static bsk_tensor rearrange(generator *g, bsk_tensor x)
{
    const int64_t half = x.size[0] / 4 * 2;
    if (half && pick(g, 2))
        return sketch_apply(g->s, BSK_OP_GELU, sliced(x, 0, 0, half), sliced(x, 0, half, half));
    return sketch_add(g->s, (bsk_node){BSK_OP_COPY,
                                       .source = {swapped(heads_of(g, x), 0, 1 + pick(g, 2))},
                                       .result.size = {x.size[0], g->tokens}});
}

/* Writes into part of a value that others may have read, or will. */
static bsk_tensor overwrite(generator *g, bsk_tensor x)
{
    x = rescale(g, x);
    const bsk_tensor part = sliced(x, 0, 1, x.size[0] / 2);
    sketch_add(g->s, (bsk_node){BSK_OP_TANH, .result = part,
                                .source = {sketch_numbers(g->s, NULL, part.size, 0)}});
    return x;
}

static bsk_tensor summarize(generator *g, bsk_tensor x)
{
    const bsk_tensor fresh = sketch_numbers(g->s, NULL, SIZE(40, g->tokens), 0);
    sketch_keep(g->s,
                sketch_add(g->s, (bsk_node){BSK_OP_TOP_K, .source = {fresh},
                                            .result = {.format = "i32", .size = {7, g->tokens}}}));
    const bsk_tensor sum = sketch_add(
        g->s, (bsk_node){BSK_OP_SUM, .source = {sketch_apply(g->s, BSK_OP_SIGMOID, x, none)},
                         .result.size = {1, g->tokens}});
    return sketch_apply(g->s, BSK_OP_DIV, x, sum);
}

sketch *random_graph(bsk_context *context, uint64_t seed, int tokens, int expert_rows,
                     reuse_kind reuse)
{
    static move *const moves[] = {
        combine,   combine,     combine,   activate,      activate,          rescale,
        normalize, normalize,   rotate,    multiply_some, multiply_some,     multiply_some,
        rearrange, ask_experts, overwrite, summarize,     scatter_and_gather};
    generator g = {sketch_make(context, random_bits(&test_random)), {seed}, tokens, expert_rows};
    g.positions = sketch_indices(g.s, "i32", SIZE(tokens), 50000);
    g.experts = sketch_indices(g.s, "i32", SIZE(USED, tokens), EXPERTS);
    int32_t *experts = sketch_fill(g.s, g.experts);
    for (int i = 0; i < USED * tokens; i++)
        experts[i] = random_between(-1, EXPERTS - 1);
    remember(&g, sketch_numbers(g.s, NULL, SIZE(pick(&g, 3) ? 128 : 70, tokens), 0));
    for (int i = 0; i < 9; i++) {
        const bsk_tensor x = g.values[pick(&g, 5) ? g.count - 1 : pick(&g, g.count)];
        remember(&g, moves[pick(&g, COUNT(moves))](&g, x));
    }
    sketch_keep_unread(g.s);
    sketch_lay_out(g.s, reuse);
    return g.s;
}
