/* The graph API: check the nodes, trace their flow, cut them into passes, bind those to stages. */
#include "runtime/graph/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph_gpu/bind.h"
#include "runtime/tune.h"

enum { CHUNK_BYTES = 64 << 10, LINE = 64 };

struct plan_chunk {
    plan_chunk *next;
    size_t used, size;
    size_t noted; /* what earlier stages use */
    _Alignas(LINE) uint8_t bytes[];
};

void *plan_keep(bsk_plan *plan, const void *bytes, size_t size)
{
    const size_t room = (size_t)round_up((int64_t)size, LINE);
    plan_chunk *chunk = plan->chunks;
    if (!chunk || chunk->used + room > chunk->size) {
        const size_t capacity = room > CHUNK_BYTES ? room : CHUNK_BYTES;
        if (!(chunk = aligned_alloc(LINE, sizeof *chunk + capacity)))
            return NULL;
        *chunk = (plan_chunk){plan->chunks, 0, capacity};
        plan->chunks = chunk;
    }
    void *kept = chunk->bytes + chunk->used;
    chunk->used += room;
    return bytes ? memcpy(kept, bytes, size) : kept;
}

bsk_status plan_add_stage(bsk_plan *plan, stage added, int64_t scratch_bytes)
{
    if (plan->stage_count == plan->stage_capacity) {
        const int capacity = 2 * plan->stage_capacity + 16;
        stage *grown = realloc(plan->stages, (size_t)capacity * sizeof *grown);
        if (!grown)
            return OUT_OF_MEMORY();
        plan->stages = grown;
        plan->stage_capacity = capacity;
    }
    plan_chunk *chunk = plan->chunks;
    added.notes = (byte_run){chunk->bytes + chunk->noted, (int64_t)(chunk->used - chunk->noted)};
    chunk->noted = chunk->used;
    plan->stages[plan->stage_count++] = added;
    plan->scratch_bytes = max_i64(plan->scratch_bytes, scratch_bytes);
    return BSK_OK;
}

bsk_status bsk_node_check(bsk_context *context, const bsk_node *node)
{
    REQUIRE(context);
    REQUIRE(node);
    graph_node checked;
    context_enter(context);
    return context_leave(context, node_make(&(format_memo){context}, node, &checked));
}

static bsk_status check_nodes(bsk_context *context, const bsk_node *given, graph_node *nodes,
                              int count)
{
    format_memo memo = {context};
    for (int i = 0; i < count; i++) {
        const bsk_status status = node_make(&memo, &given[i], &nodes[i]);
        if (status && given[i].name)
            return FAIL(status, "node %d, '%.64s': %s", i, given[i].name, bsk_last_error());
        if (status)
            return FAIL(status, "node %d: %s", i, bsk_last_error());
    }
    return BSK_OK;
}

/* Weights count as users of their shapes already. The others count while they are readied. */
static void use_shapes(bsk_context *context, const graph_node *nodes, int count, int change)
{
    for (const graph_node *node = nodes; node < nodes + count; node++)
        if (node->shape && node->kind == NODE_ALONE)
            shape_use(context, node->shape, change);
}

static bsk_status ready_shapes(bsk_context *context, const graph_node *nodes, int count)
{
    bool ready = true;
    for (const graph_node *node = nodes; node < nodes + count; node++)
        ready &= !node->shape || node->shape->ready;
    if (ready)
        return BSK_OK;
    use_shapes(context, nodes, count, 1);
    const bsk_status status = prepare_shapes(context);
    use_shapes(context, nodes, count, -1);
    return status;
}

/* As "pass 4, nodes 9 to 13: rms_norm mul > matmul matmul silu* (ffn-0)". Branches stand between
 * bars, and a star marks what is written to memory. */
static void log_pass(const bsk_context *context, const pass_draft *draft, int number)
{
    char text[PASS_MAX_NODES * 20] = "";
    const char *joint = "";
    size_t length = 0;
    for (int group = 0; group <= draft->matmul_count; group++) {
        for (int i = 0; i < draft->count; i++) {
            if (draft->group_of[i] != group)
                continue;
            length += (size_t)snprintf(text + length, sizeof text - length, "%s %s%s", joint,
                                       op_describe(draft->nodes[draft->first + i].given->op)->name,
                                       draft->stored[i] ? "*" : "");
            joint = "";
        }
        if (draft->groups[group].node_count)
            joint = group ? " |" : " >";
    }
    const int last = draft->first + draft->count - 1;
    const char *name = draft->nodes[last].given->name;
    context_log(context, BSK_LOG_PLAN, "pass %d, nodes %d to %d:%s%s%.64s%s", number, draft->first,
                last, text, name ? " (" : "", name ? name : "", name ? ")" : "");
}

static bsk_status bind_passes(plan_builder *builder, int count)
{
    bsk_context *context = builder->plan->context;
    pass_draft *draft = &builder->draft;
    bsk_status status = find_format(context, "f32", &draft->floats);
    int passes = 0;
    for (draft->first = 0; draft->first < count && !status; draft->first += draft->count) {
        fuse_pass(draft, context->gpu ? gpu_pass_end(draft, count) : count);
        if (context_logs(context, BSK_LOG_PLAN))
            log_pass(context, draft, passes);
        passes++;
        status = (context->gpu ? gpu_bind_pass : bind_pass)(builder);
    }
    if (!status)
        context_log(context, BSK_LOG_PLAN, "%d nodes in %d passes, with %d stages", count, passes,
                    context->gpu ? sequence_length(builder->plan->sequence)
                                 : builder->plan->stage_count);
    return status;
}

static bsk_status reserve_workspace(bsk_plan *plan)
{
    bsk_context *context = plan->context;
    if (!(plan->counters = plan_keep(plan, NULL, (size_t)plan->stage_count * sizeof(work_shares))))
        return OUT_OF_MEMORY();
    const int64_t scratch = scratch_stride(plan->scratch_bytes) * pool_capacity(context->pool);
    const bsk_status status = buffer_reserve(&context->space.scratch, (size_t)scratch);
    return status ? status
                  : buffer_reserve(&context->space.activations, (size_t)plan->shared_bytes);
}

static bsk_status build(bsk_plan *plan, const bsk_node *given, int count)
{
    graph_node *nodes = malloc(((size_t)count + 1) * sizeof *nodes);
    plan_builder builder = {plan, .draft.nodes = nodes};
    bsk_status status = nodes ? check_nodes(plan->context, given, nodes, count) : OUT_OF_MEMORY();
    if (!status && plan->context->gpu)
        status = sequence_create(plan->context->gpu, &plan->sequence);
    if (!status && !(status = trace_flow(nodes, count)) &&
        !(status = ready_shapes(plan->context, nodes, count)))
        status = bind_passes(&builder, count);
    free(nodes);
    return status           ? status
           : plan->sequence ? sequence_finish(plan->sequence)
                            : reserve_workspace(plan);
}

static void free_plan(bsk_plan *plan)
{
    sequence_destroy(plan->sequence);
    for (plan_chunk *chunk = plan->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(plan->stages);
    free(plan);
}

bsk_status bsk_plan_create(bsk_context *context, const bsk_node *nodes, size_t count,
                           bsk_plan **plan)
{
    REQUIRE(plan);
    *plan = NULL;
    REQUIRE(context);
    if (count)
        REQUIRE(nodes);
    if (count > BSK_MAX_NODES)
        return FAIL(BSK_INVALID, "%zu nodes: a plan has at most %d", count, BSK_MAX_NODES);
    bsk_plan *made = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    made->context = context;
    context_enter(context);
    const bsk_status status = build(made, nodes, (int)count);
    if (status)
        free_plan(made);
    else
        *plan = made;
    return context_leave(context, status);
}

bsk_status bsk_plan_run(bsk_plan *plan)
{
    REQUIRE(plan);
    bsk_context *context = plan->context;
    context_enter(context);
    bool sound = true;
    if (plan->stage_count)
        sound = run_stages(context->pool, plan->stages, plan->counters, plan->stage_count,
                           &context->space, scratch_stride(plan->scratch_bytes));
    const bsk_status status = plan->sequence ? sequence_run(plan->sequence, &sound) : BSK_OK;
    return context_leave(context, sound ? status
                                        : FAIL(BSK_INVALID, "an index is out of range: the rows "
                                                            "that it picks were skipped"));
}

void bsk_plan_destroy(bsk_plan *plan)
{
    if (!plan)
        return;
    if (!plan->sequence) {
        free_plan(plan);
        return;
    }
    bsk_context *context = plan->context;
    context_enter(context);
    free_plan(plan);
    context_leave(context, BSK_OK);
}
