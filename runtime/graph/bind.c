/* From the draft of a pass to stages, with their kernels. */
#include <math.h>
#include <string.h>

#include "runtime/attention/launch.h"
#include "runtime/graph/plain_matmul.h"
#include "runtime/graph/plan.h"
#include "runtime/graph_gpu/bind.h"
#include "runtime/kernels.h"

static const operation rows_operation = {.name = "rows"};

static bsk_status find_row_kernel(plan_builder *b, const row_draft *draft,
                                  kernel_function **function)
{
    for (int i = 0; i < min_i64(b->kernel_count, MEMO_KERNELS); i++) {
        *function = b->kernels[i].function;
        if (memcmp(&b->kernels[i].program, &draft->program, sizeof draft->program) == 0 &&
            memcmp(b->kernels[i].formats, draft->formats, sizeof draft->formats) == 0)
            return BSK_OK;
    }
    kernel_request request = {&rows_operation, .spec = &draft->program,
                              .spec_size = sizeof draft->program};
    memcpy(request.formats, draft->formats, sizeof request.formats);
    kernel_entry *kernel;
    const bsk_status status = kernel_ready(b->plan->context, &request, &kernel);
    if (status)
        return status;
    const int i = b->kernel_count++ % MEMO_KERNELS;
    b->kernels[i].program = draft->program;
    memcpy(b->kernels[i].formats, draft->formats, sizeof draft->formats);
    b->kernels[i].function = *function = module_function(&kernel->module, "rows");
    return BSK_OK;
}

bsk_status find_rope_table(plan_builder *b, const graph_node *rope, const uint8_t **rows)
{
    const rope_table wanted = rope_table_for(rope);
    for (int i = 0; i < min_i64(b->table_count, MEMO_TABLES); i++) {
        *rows = (const uint8_t *)b->tables[i]->rows;
        if (rope_tables_equal(b->tables[i], &wanted))
            return BSK_OK;
    }
    rope_table *table = plan_keep(b->plan, &wanted, sizeof wanted);
    if (!table)
        return OUT_OF_MEMORY();
    const bsk_status status =
        b->plan->sequence ? gpu_add_rope_table(b, table) : add_rope_table(b->plan, table);
    *rows = (const uint8_t *)table->rows;
    b->tables[b->table_count++ % MEMO_TABLES] = table;
    return status;
}

/* Gives NULL for a group that needs no program. */
static bsk_status bind_rows(plan_builder *b, int group, const row_call **bound)
{
    row_draft *draft = &b->draft.drafts[group];
    const row_program *program = &draft->program;
    *bound = NULL;
    if (!program->step_count)
        return BSK_OK;
    row_call call = {.block = draft->block, .operand_count = program->operand_count};
    memcpy(call.size, draft->size, sizeof call.size);
    bsk_status status = find_row_kernel(b, draft, &call.kernel);
    if (!status && draft->rope) {
        call.turned = rope_dims(draft->rope);
        status = find_rope_table(b, draft->rope, &draft->operands[draft->rope_table].data);
    }
    if (status)
        return status;
    call.operands =
        plan_keep(b->plan, draft->operands, program->operand_count * sizeof(bound_operand));
    call.numbers = plan_keep(b->plan, draft->numbers, program->step_count * sizeof *draft->numbers);
    *bound = plan_keep(b->plan, &call, sizeof call);
    return call.operands && call.numbers && *bound ? BSK_OK : OUT_OF_MEMORY();
}

static const matmul_kernel *find_buckets(plan_builder *b, const shape_entry *shape)
{
    for (int i = 0; i < min_i64(b->shape_count, MEMO_SHAPES); i++)
        if (b->shapes[i].shape == shape)
            return b->shapes[i].buckets;
    matmul_kernel *buckets = plan_keep(b->plan, NULL, BUCKET_COUNT * sizeof *buckets);
    for (int i = 0; buckets && i < BUCKET_COUNT; i++)
        buckets[i] = *(const matmul_kernel *)shape->choices[i].bound;
    b->shapes[b->shape_count % MEMO_SHAPES].shape = shape;
    return b->shapes[b->shape_count++ % MEMO_SHAPES].buckets = buckets;
}

static matmul_pass pass_over(const graph_node *matmul)
{
    const view *input = &matmul->source[1], *choices = &matmul->source[2];
    if (matmul->given->op == BSK_OP_MATMUL)
        return (matmul_pass){
            .tokens = input->size[1], .input = input->data, .input_stride = input->stride[1]};
    return (matmul_pass){.tokens = input->size[2],
                         .input = input->data,
                         .input_stride = input->stride[2],
                         .routes = {matmul->source[0].size[2],
                                    choices->size[0],
                                    choices->data,
                                    {choices->stride[0], choices->stride[1]},
                                    input->stride[1]}};
}

static bsk_status bind_branch(plan_builder *b, int group, matmul_pass *pass)
{
    const pass_draft *draft = &b->draft;
    matmul_branch *branch = &pass->branches[pass->branch_count++];
    branch->rows = draft->groups[group].rows;
    branch->whole_rows = draft->groups[group].width != 0;
    for (int m = 0; m < draft->matmul_count; m++) {
        if (draft->group_of[draft->matmuls[m]] != group)
            continue;
        const graph_node *node = &draft->nodes[draft->first + draft->matmuls[m]];
        const matmul_kernel *buckets = find_buckets(b, node->shape);
        if (!buckets)
            return OUT_OF_MEMORY();
        for (int i = 0; i < BUCKET_COUNT; i++)
            pass->choices[i].kernels[m] =
                &buckets[pass->routes.experts ? i : bucket_of(pass->tokens)];
        pass->weights[m] = &node->given->source[0].weights->matrix;
        branch->matmuls[branch->matmul_count++] = m;
        branch->output = node->result.data;
        branch->output_stride = node->result.stride[1];
    }
    return bind_rows(b, group, &branch->epilogue);
}

static bsk_status bind_matmuls(plan_builder *b)
{
    const pass_draft *draft = &b->draft;
    matmul_pass *pass = plan_keep(b->plan, NULL, sizeof *pass);
    if (!pass)
        return OUT_OF_MEMORY();
    *pass = pass_over(&draft->nodes[draft->first + draft->matmuls[0]]);
    pass->matmul_count = draft->matmul_count;
    pass->read_once = draft->read_once;
    bsk_status status = bind_rows(b, 0, &pass->prologue);
    for (int group = 1; group <= draft->matmul_count && !status; group++)
        if (draft->groups[group].node_count)
            status = bind_branch(b, group, pass);
    stage stages[PASS_MAX_STAGES];
    const int count =
        status ? 0 : matmul_pass_settle(pass, pool_threads(b->plan->context->pool), stages);
    b->plan->shared_bytes = max_i64(b->plan->shared_bytes, pass->shared_bytes);
    for (int i = 0; i < count && !status; i++)
        status = plan_add_stage(b->plan, stages[i], pass->scratch_bytes);
    return status;
}

/* Readies both ways, so that no other count of tokens needs the compiler. */
static bsk_status bind_plain_matmul(bsk_plan *plan, const graph_node *node)
{
    static const operation dots_operation = {.name = "dots"};
    kernel_entry *dots, *packer;
    bsk_status status;
    if ((status = kernel_ready(
             plan->context, &(kernel_request){&dots_operation, {node->source[0].format}}, &dots)) ||
        (status = packer_ready(plan->context, &node->shape->key, &packer)))
        return status;
    const plain_matmul made = {node->source[0], node->source[1], node->result,
                               module_function(&dots->module, "dots"),
                               module_function(&packer->module, "pack")};
    plain_matmul *work = plan_keep(plan, &made, sizeof made);
    if (!work)
        return OUT_OF_MEMORY();
    const stage added = plain_matmul_settle(work, node->shape);
    return plan_add_stage(plan, added, work->scratch_bytes);
}

static attention_tensor rows_and_heads(const view *v)
{
    return (attention_tensor){v->data, v->stride[1], v->stride[2], v->stride[3]};
}

static void attend(const void *job, int64_t first, int64_t end, runner *r)
{
    for (; first < end; first++)
        attention_item(job, first, r->thread);
}

attention_call attention_call_of(const graph_node *node)
{
    const view *q = node->source, *k = q + 1, *list = q + 5, *result = &node->result;
    const bsk_node *given = node->given;
    return (attention_call){
        .q = rows_and_heads(q),
        .k = rows_and_heads(k),
        .v = rows_and_heads(q + 2),
        .mask = rows_and_heads(q + 3),
        .output = {result->data, result->stride[2], result->stride[1], result->stride[3]},
        .sinks = given->source[4].data,
        .tokens = q->size[1],
        .context = list->data ? list->size[0] : k->size[1],
        .sequences = q->size[3],
        .kv_heads = k->size[2],
        .group = q->size[2] / k->size[2],
        .causal = given->causal,
        .window = given->window,
        .scale = given->scale != 0 ? given->scale : 1 / sqrtf((float)q->size[0]),
        .soft_cap = given->soft_cap,
        .list = {list->data, 4, 0, list->data ? list->stride[1] : 0},
        .cache_rows = k->size[1]};
}

static bsk_status bind_attention(bsk_plan *plan, const graph_node *node)
{
    const attention_call call = attention_call_of(node);
    const attention_job job = attention_prepare(plan->context, node->shape, &call);
    const attention_job *kept = plan_keep(plan, &job, sizeof job);
    return kept ? plan_add_stage(plan, (stage){attend, kept, job.items, 1, 1}, 0) : OUT_OF_MEMORY();
}

static bsk_status bind_packed_gather(bsk_plan *plan, const graph_node *node, const row_call *call)
{
    const bsk_weights *weights = node->given->source[0].weights;
    const packed_gather gather = {&weights->matrix, module_function(weights->packer, "unpack"),
                                  node->source[1], call};
    const packed_gather *work = plan_keep(plan, &gather, sizeof gather);
    return work ? plan_add_stage(plan, packed_gather_stage(work), packed_gather_scratch(work))
                : OUT_OF_MEMORY();
}

bsk_status bind_pass(plan_builder *builder)
{
    const graph_node *node = &builder->draft.nodes[builder->draft.first];
    if (builder->draft.matmul_count)
        return bind_matmuls(builder);
    if (node->given->op == BSK_OP_ATTENTION)
        return bind_attention(builder->plan, node);
    if (node->given->op == BSK_OP_MATMUL)
        return bind_plain_matmul(builder->plan, node);
    if (node->given->op == BSK_OP_TOP_K)
        return add_ranking(builder->plan, node);
    const row_call *call;
    const bsk_status status = bind_rows(builder, 0, &call);
    if (status)
        return status;
    return node->given->source[0].weights
               ? bind_packed_gather(builder->plan, node, call)
               : plan_add_stage(builder->plan,
                                row_stage(call, &builder->draft.drafts[0].program,
                                          builder->draft.groups[0].width != 0),
                                0);
}
