#include "tests/graph_gpu/twin.h"

#include "runtime/weights.h"

typedef struct {
    bsk_context *gpu;
    const sketch *sketch;
    uint8_t *memory;
    bsk_weights *weights[SKETCH_MAX_WEIGHTS];
} twin;

static const bsk_weights *twin_weights(twin *t, const bsk_weights *original)
{
    int i = 0;
    while (t->sketch->weights[i] != original)
        i++;
    if (t->weights[i])
        return t->weights[i];
    const problem_shape *shape = &original->shape->key;
    const weight_format *format = shape->formats[0]->format;
    const int64_t size = shape->sizes.rows * format_row_bytes(format, shape->sizes.cols);
    void *bytes = allocate(size, 1);
    EXPECT_OK(bsk_weights_read(original, bytes, (size_t)size));
    EXPECT_OK(bsk_weights_create(t->gpu, format->name, shape->sizes.rows, shape->sizes.cols, bytes,
                                 (size_t)size, &t->weights[i]));
    free(bytes);
    return t->weights[i];
}

static void move_tensor(twin *t, bsk_tensor *tensor)
{
    if (tensor->weights)
        tensor->weights = twin_weights(t, tensor->weights);
    else if (tensor->data)
        tensor->data = t->memory + ((uint8_t *)tensor->data - t->sketch->memory.bytes);
}

bsk_status run_on_twin(bsk_context *gpu, const sketch *s, int runs)
{
    const int count = s->node_count;
    twin t = {gpu, s};
    void *memory;
    EXPECT_OK(bsk_memory_create(gpu, (size_t)s->bytes, &memory));
    t.memory = memory;
    bsk_node *nodes = allocate(count, sizeof *nodes);
    for (int i = 0; i < count; i++) {
        nodes[i] = s->nodes[i];
        move_tensor(&t, &nodes[i].result);
        for (int source = 0; source < BSK_MAX_SOURCES; source++)
            move_tensor(&t, &nodes[i].source[source]);
    }
    bsk_plan *plan;
    bsk_status status = BSK_OK;
    EXPECT_OK(bsk_plan_create(gpu, nodes, (size_t)count, &plan));
    for (int run = 0; run < runs; run++) {
        EXPECT_OK(bsk_memory_copy(gpu, memory, s->memory.bytes, (size_t)s->bytes));
        status = bsk_plan_run(plan);
    }
    EXPECT_OK(bsk_memory_copy(gpu, s->memory.bytes, memory, (size_t)s->bytes));
    bsk_plan_destroy(plan);
    for (int i = 0; i < s->weight_count; i++)
        bsk_weights_destroy(t.weights[i]);
    bsk_memory_destroy(gpu, memory);
    free(nodes);
    return status;
}
