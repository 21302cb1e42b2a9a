/* One decoder layer of a llama, with made-up weights, for one token after another.
 * BESPOKE_LOG=plan shows how its 19 nodes become 5 passes. */
#include <bespoke.h>
#include <stdio.h>

enum { HEAD = 32, HEADS = 8, KV_HEADS = 2, HIDDEN = 512, CONTEXT = 16 };
enum { WIDTH = HEAD * HEADS, KV_WIDTH = HEAD * KV_HEADS, MOST_NODES = 20 };

typedef struct {
    bsk_context *context;
    bsk_status status;
    bsk_node nodes[MOST_NODES];
    bsk_weights *weights[MOST_NODES];
    float results[MOST_NODES][HIDDEN];
    size_t count;
} graph;

static float state[WIDTH], gains[WIDTH];
static uint16_t keys[CONTEXT][KV_WIDTH], values[CONTEXT][KV_WIDTH], mask[CONTEXT];
static int32_t position;

/* Gives the node a result of its own, which only later nodes read, unless it has one. */
static bsk_tensor add(graph *g, bsk_node node)
{
    node.temporary = !node.result.data;
    if (node.temporary)
        node.result.data = g->results[g->count];
    g->nodes[g->count++] = node;
    return node.result;
}

static bsk_tensor apply(graph *g, bsk_op op, bsk_tensor a, bsk_tensor b)
{
    return add(g, (bsk_node){op, .result.size = {a.size[0]}, .source = {a, b}, .epsilon = 1e-5f});
}

static bsk_tensor norm(graph *g, bsk_tensor x)
{
    x = apply(g, BSK_OP_RMS_NORM, x, (bsk_tensor){0});
    return apply(g, BSK_OP_MUL, x, (bsk_tensor){gains, .size = {WIDTH}});
}

static bsk_tensor project(graph *g, int64_t rows, bsk_tensor x)
{
    static float numbers[HIDDEN * WIDTH];
    static uint8_t blocks[HIDDEN * WIDTH / 32 * 34];
    const int64_t cols = x.size[0];
    const size_t size = (size_t)(rows * cols / 32 * 34);
    bsk_weights **weights = &g->weights[g->count];
    for (int64_t i = 0; i < rows * cols; i++)
        numbers[i] = (float)(i * i % 101 - 50) / 1000;
    if (!g->status &&
        !(g->status = bsk_quantize(g->context, "q8_0", numbers, rows * cols, blocks, size)))
        g->status = bsk_weights_create(g->context, "q8_0", rows, cols, blocks, size, weights);
    return add(g, (bsk_node){BSK_OP_MATMUL, .result.size = {rows},
                             .source = {{.weights = *weights, .size = {cols, rows}}, x}});
}

/* A view is the same address with other sizes. */
static bsk_tensor rotate(graph *g, bsk_tensor x)
{
    const bsk_tensor heads = {x.data, .size = {HEAD, x.size[0] / HEAD}};
    x.data = add(g, (bsk_node){BSK_OP_ROPE, .result.size = {HEAD, heads.size[1]},
                               .source = {heads, {&position, .format = "i32", .size = {1}}}})
                 .data;
    return x;
}

/* Writes the token's row, and returns the whole cache as attention sees it. */
static bsk_tensor remember(graph *g, void *cache, bsk_tensor x)
{
    add(g,
        (bsk_node){BSK_OP_SCATTER, .result = {cache, .format = "f16", .size = {KV_WIDTH, CONTEXT}},
                   .source = {x, {&position, .format = "i32", .size = {1}}}});
    return (bsk_tensor){cache, .format = "f16", .size = {HEAD, CONTEXT, KV_HEADS},
                        .stride = {2, sizeof keys[0], sizeof keys[0] / KV_HEADS}};
}

static void describe_layer(graph *g)
{
    const bsk_tensor input = {state, .size = {WIDTH}};
    bsk_tensor x = norm(g, input);
    const bsk_tensor q = {rotate(g, project(g, WIDTH, x)).data, .size = {HEAD, 1, HEADS}};
    const bsk_tensor k = remember(g, keys, rotate(g, project(g, KV_WIDTH, x)));
    const bsk_tensor v = remember(g, values, project(g, KV_WIDTH, x));
    x.data = add(g, (bsk_node){BSK_OP_ATTENTION, .result.size = {HEAD, HEADS},
                               .source = {q, k, v, {mask, .format = "f16", .size = {CONTEXT}}}})
                 .data;
    const bsk_tensor middle = apply(g, BSK_OP_ADD, project(g, WIDTH, x), input);
    x = norm(g, middle);
    const bsk_tensor gate = project(g, HIDDEN, x);
    x = project(g, WIDTH, apply(g, BSK_OP_SILU, gate, project(g, HIDDEN, x)));
    add(g, (bsk_node){BSK_OP_ADD, .result = input, .source = {x, middle}});
}

static void show(void *user, bsk_log_level level, const char *message)
{
    if (bsk_log_wanted(level))
        fprintf(stderr, "%s\n", message);
}

int main(void)
{
    static graph g;
    bsk_plan *plan = NULL;
    for (int i = 0; i < WIDTH; i++) {
        state[i] = (float)(i % 7 - 3);
        gains[i] = 1;
    }
    g.status = bsk_context_create(&(bsk_context_params){.log = show}, &g.context);
    describe_layer(&g);
    if (!g.status)
        g.status = bsk_plan_create(g.context, g.nodes, g.count, &plan);
    /* The plan reads the position and the mask anew in each run. */
    for (position = 0; position < 3 && !g.status; position++) {
        for (int i = 0; i < CONTEXT; i++)
            mask[i] = i > position ? 0xfc00 : 0; /* float16's minus infinity */
        if (!(g.status = bsk_plan_run(plan)))
            printf("token %d: %.2f %.2f\n", position, (double)state[0], (double)state[1]);
    }
    if (g.status)
        fprintf(stderr, "%s\n", bsk_last_error());
    bsk_plan_destroy(plan);
    for (size_t i = 0; i < g.count; i++)
        bsk_weights_destroy(g.weights[i]);
    bsk_context_destroy(g.context);
    return g.status != BSK_OK;
}
