#include "plans.h"

#include <err.h>
#include <ggml-impl.h>
#include <stdlib.h>

#include "../../plugins/ggml/nodes.h"

static void *in_place(void *user, const ggml_tensor *tensor)
{
    return tensor->data;
}

static bsk_weights *weights_from(bsk_context *context, const ggml_tensor *t)
{
    bsk_weights *weights;
    must(bsk_weights_create(context, ggml_type_name(t->type), ggml_nrows(t), t->ne[0], t->data,
                            ggml_nbytes(t), &weights));
    return weights;
}

bsk_plan *plan_layers(bsk_context *context, const layer *layers, struct ggml_cgraph *graph,
                      int layer_count)
{
    const int each = graph->n_nodes / layer_count;
    bsk_node *nodes = allocate((size_t)graph->n_nodes * sizeof *nodes), *node = nodes;
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *from = graph->nodes[i];
        if (ggml_op_is_empty(from->op))
            continue;
        const bool last = (i + 1) % each == 0;
        /* What is read of a sort is the view that follows it. */
        if (!node_describe(from, graph->nodes[i + !last]->ne[0],
                           layers->weights ? weights_from(context, from->src[0]) : NULL, in_place,
                           NULL, node))
            errx(1, "the C API has no %s", ggml_op_desc(from));
        node++->temporary = !last;
    }
    bsk_plan *plan;
    must(bsk_plan_create(context, nodes, (size_t)(node - nodes), &plan));
    free(nodes);
    return plan;
}

bsk_plan *plan_waker(bsk_context *context)
{
    static float numbers[1 << 14];
    const bsk_tensor all = {numbers, .size = {sizeof numbers / sizeof *numbers}};
    bsk_plan *plan;
    must(bsk_plan_create(context, &(bsk_node){BSK_OP_SIGMOID, .result = all, .source = {all}}, 1,
                         &plan));
    return plan;
}

void wake_threads(bsk_plan *waker)
{
    for (const double end = seconds_now() + 3e-4; seconds_now() < end;)
        must(bsk_plan_run(waker));
}
