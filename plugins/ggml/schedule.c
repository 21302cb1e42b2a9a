#include <stdlib.h>

#include "plugin.h"

/* llama.cpp repeats one graph, or a few when other devices split it. */
enum { KEPT_SCHEDULES = 8, NO_STEP = -1 };

/* A run of a graph's nodes. With no plan, ggml's CPU back end runs them. */
typedef struct {
    int first, end;
    bool ours;
    bsk_plan *plan;
} step;

typedef struct {
    uint64_t graph_id;
    step *steps;
    int count;
} schedule;

/* What is known of a node's result. */
typedef struct {
    const ggml_tensor *tensor;
    int uses;      /* by this graph's nodes, views included */
    int step;      /* that makes it */
    int64_t width; /* the leading elements of each row that are read */
    bool kept;     /* read from outside its step */
} result;

typedef struct {
    engine *engine;
    const ggml_cgraph *graph;
    schedule *made;
    result *results; /* by address, with gaps */
    size_t result_mask;
    bsk_node *nodes; /* one for each of the graph's */
} planner;

static schedule kept[KEPT_SCHEDULES];
static int oldest;

static bool does_work(const ggml_tensor *node)
{
    return !ggml_op_is_empty(node->op) && !ggml_is_empty(node) &&
           node->flags & GGML_TENSOR_FLAG_COMPUTE;
}

static result *result_of(const planner *p, const ggml_tensor *tensor)
{
    size_t slot = (uintptr_t)tensor / sizeof *tensor & p->result_mask;
    while (p->results[slot].tensor && p->results[slot].tensor != tensor)
        slot = (slot + 1) & p->result_mask;
    return &p->results[slot];
}

static void note_read(const planner *p, const ggml_tensor *view)
{
    const ggml_tensor *owner = owner_of(view);
    result *r = result_of(p, owner);
    const bool leading = view->data == owner->data && view->nb[0] == owner->nb[0] &&
                         view->nb[1] == owner->nb[1] && ggml_is_matrix(view);
    r->width = MAX(r->width, leading ? MIN(view->ne[0], owner->ne[0]) : owner->ne[0]);
}

/* A graph without an id is a piece of one, and whoever cut it may look at any result. Facts about
 * tensors that are not nodes land in empty slots, which nothing reads. What an idle node reads is
 * kept, so that a batch with no outputs needs no other kernels than one with some. */
static void find_readers(const planner *p)
{
    const ggml_cgraph *graph = p->graph;
    for (int i = 0; i < graph->n_nodes; i++)
        *result_of(p, graph->nodes[i]) = (result){graph->nodes[i], .step = NO_STEP};
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *node = graph->nodes[i];
        for (int s = 0; s < GGML_MAX_SRC; s++) {
            if (!node->src[s] || node->src[s] == node)
                continue;
            result_of(p, node->src[s])->uses++;
            if (does_work(node))
                note_read(p, node->src[s]);
            else if (!ggml_op_is_empty(node->op))
                result_of(p, owner_of(node->src[s]))->kept = true;
        }
    }
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *node = graph->nodes[i];
        const int uses = result_of(p, node)->uses;
        if (!graph->uid || !uses || node->flags & GGML_TENSOR_FLAG_OUTPUT ||
            (node->view_src && does_work(node)) || uses != ggml_node_get_use_count(graph, i)) {
            result_of(p, owner_of(node))->kept = true;
            note_read(p, node);
        }
    }
}

/* Packs what the graph multiplies by, unless the graph also writes to it. */
static bool pack_multiplied(engine *e, const ggml_cgraph *graph)
{
    const ggml_tensor **tensors =
        (const ggml_tensor **)calloc((size_t)graph->n_nodes, sizeof(void *));
    if (!tensors)
        return false;
    size_t count = 0;
    for (int i = 0; i < graph->n_nodes; i++)
        if (multiplies_weights(e, graph->nodes[i]))
            tensors[count++] = graph->nodes[i]->src[0];
    weights_pack(e, tensors, count);
    free((void *)tensors);
    for (int i = 0; i < graph->n_nodes; i++)
        if (graph->nodes[i]->view_src && does_work(graph->nodes[i]))
            weights_before_write(e, graph->nodes[i]);
    return true;
}

static void cut_into_steps(const planner *p)
{
    schedule *s = p->made;
    for (int i = 0; i < p->graph->n_nodes; i++) {
        const ggml_tensor *node = p->graph->nodes[i];
        if (!does_work(node))
            continue;
        result *r = result_of(p, node);
        const bool ours =
            translate(p->engine, node, r->width ? r->width : node->ne[0], &p->nodes[i]);
        if (!s->count || s->steps[s->count - 1].ours != ours)
            s->steps[s->count++] = (step){i, .ours = ours};
        s->steps[s->count - 1].end = i + 1;
        r->step = s->count - 1;
        for (int k = 0; k < GGML_MAX_SRC; k++) {
            result *source = node->src[k] ? result_of(p, owner_of(node->src[k])) : r;
            source->kept |= source->step != r->step;
        }
    }
}

/* Readies the memory that a step reads, other than through packed weights. */
static void expose_sources(const planner *p, const step *s, bool planned)
{
    for (int i = s->first; i < s->end; i++) {
        const ggml_tensor *node = p->graph->nodes[i];
        if (!does_work(node))
            continue;
        for (int k = planned && p->nodes[i].source[0].weights; k < GGML_MAX_SRC; k++)
            if (node->src[k])
                weights_before_read(p->engine, node->src[k]);
        if (!planned)
            host_log(BSK_LOG_PLAN, "left to ggml: %s %s", ggml_op_desc(node), node->name);
    }
}

/* Of a sort, only the first places are made. Gaps between its rows would keep alive whatever lay
 * there before, so where nothing outside the plan reads it, the rows close up. */
static void close_gaps(const planner *p, const ggml_tensor *tensor, bsk_tensor *described)
{
    const ggml_tensor *owner = owner_of(tensor);
    const result *r = result_of(p, owner);
    if (owner->op == GGML_OP_ARGSORT && r->tensor && !r->kept && r->width < owner->ne[0] &&
        ggml_is_matrix(owner))
        described->stride[1] = r->width * described->stride[0];
}

static bool make_plan(const planner *p, step *s)
{
    static bool warned;
    expose_sources(p, s, true);
    bsk_node *nodes = p->nodes + s->first;
    size_t count = 0;
    for (int i = s->first; i < s->end; i++) {
        const ggml_tensor *node = p->graph->nodes[i];
        if (!does_work(node))
            continue;
        p->nodes[i].temporary = !node->view_src && !result_of(p, node)->kept;
        close_gaps(p, node, &p->nodes[i].result);
        for (int k = 0; k < BSK_MAX_SOURCES; k++)
            if (node->src[k])
                close_gaps(p, node->src[k], &p->nodes[i].source[k]);
        nodes[count++] = p->nodes[i];
    }
    if (bsk_plan_create(p->engine->context, nodes, count, &s->plan) == BSK_OK)
        return true;
    if (!warned && !p->engine->is_gpu)
        host_log(BSK_LOG_WARNING, "ggml runs part of the graph: %s", bsk_last_error());
    warned = true;
    return false;
}

/* ggml's CPU back end cannot stand in for a GPU. */
static bool make_plans(const planner *p)
{
    for (step *s = p->made->steps; s < p->made->steps + p->made->count; s++) {
        if (s->ours && make_plan(p, s))
            continue;
        if (p->engine->is_gpu) {
            host_log(BSK_LOG_WARNING, "%s cannot run the graph from %s on: %s",
                     p->engine->info.name, p->graph->nodes[s->first]->name, bsk_last_error());
            return false;
        }
        expose_sources(p, s, false);
    }
    return true;
}

static void free_schedule(schedule *s)
{
    for (int i = 0; i < s->count; i++)
        bsk_plan_destroy(s->steps[i].plan);
    free(s->steps);
    *s = (schedule){0};
}

static bool make_schedule(engine *e, const ggml_cgraph *graph, schedule *made)
{
    const size_t count = (size_t)graph->n_nodes;
    size_t slots = 2;
    while (slots < 2 * count)
        slots *= 2;
    *made = (schedule){graph->uid, calloc(count, sizeof(step))};
    const planner p = {
        e, graph, made, calloc(slots, sizeof(result)), slots - 1, malloc(count * sizeof(bsk_node))};
    const int64_t start = ggml_time_us();
    bool ready = made->steps && p.results && p.nodes && pack_multiplied(e, graph);
    const int64_t packed = ggml_time_us();
    if (ready) {
        find_readers(&p);
        cut_into_steps(&p);
        ready = make_plans(&p);
        host_log(BSK_LOG_DEBUG, "%zu nodes in %d steps: %.2f ms to pack and %.2f ms to plan", count,
                 made->count, (double)(packed - start) / 1e3,
                 (double)(ggml_time_us() - packed) / 1e3);
    }
    if (!ready)
        free_schedule(made);
    free(p.results);
    free(p.nodes);
    return ready;
}

static enum ggml_status run_steps(const schedule *s, const ggml_cgraph *graph,
                                  ggml_abort_callback aborted, void *user)
{
    enum ggml_status status = GGML_STATUS_SUCCESS;
    for (const step *next = s->steps; !status && next < s->steps + s->count; next++) {
        if (aborted && aborted(user)) {
            status = GGML_STATUS_ABORTED;
        } else if (!next->plan) {
            status = host_compute(graph, next->first, next->end);
        } else if (bsk_plan_run(next->plan)) {
            host_log(BSK_LOG_WARNING, "%s", bsk_last_error());
            status = GGML_STATUS_FAILED;
        }
    }
    return status;
}

/* A graph's id changes whenever its nodes or their addresses do. */
enum ggml_status schedule_run(engine *e, const ggml_cgraph *graph, ggml_abort_callback aborted,
                              void *user)
{
    if (!graph->n_nodes)
        return GGML_STATUS_SUCCESS;
    for (int i = 0; graph->uid && i < KEPT_SCHEDULES; i++)
        if (kept[i].graph_id == graph->uid)
            return run_steps(&kept[i], graph, aborted, user);
    schedule made;
    if (!make_schedule(e, graph, &made))
        return GGML_STATUS_FAILED;
    free_schedule(&kept[oldest]);
    kept[oldest] = made;
    oldest = (oldest + 1) % KEPT_SCHEDULES;
    return run_steps(&made, graph, aborted, user);
}

void schedules_forget(void)
{
    for (int i = 0; i < KEPT_SCHEDULES; i++)
        free_schedule(&kept[i]);
}
