#include "runtime/graph_gpu/bind.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph_gpu/attention.h"
#include "runtime/kernels.h"
#include "templates/graph_gpu/fused.h"

enum { MOST_COUNTED = 1 << 30, MOST_ROPE_SCALE = 8 };

static bool is_attention(const graph_node *node)
{
    return node->given->op == BSK_OP_ATTENTION;
}

/* Of the result, for a `source` of -1. */
static const view *operand_of(const graph_node *node, int source)
{
    return source < 0 ? &node->result : &node->source[source];
}

static int64_t alignment_of(const graph_node *node, int source)
{
    const view *v = operand_of(node, source);
    if (is_attention(node) && (source == 1 || source == 2))
        return gpu_cache_alignment(v->format->format, (int)v->size[0]);
    return !v->format || is_one_word(v->format->format) ? v->bytes : 1;
}

static bsk_status check_operand(const graph_node *node, int source)
{
    const view *v = operand_of(node, source);
    const int64_t alignment = alignment_of(node, source);
    const int64_t first = v->stride[0] == v->bytes ? 0 : v->stride[0];
    const bool picked = source == (node->given->op == BSK_OP_GATHER ? 0 : -1) &&
                        (node->given->op == BSK_OP_GATHER || node->given->op == BSK_OP_SCATTER);
    if ((first | v->stride[1] | v->stride[2] | v->stride[3] | (picked ? node->picks.stride : 0)) %
        alignment)
        return FAIL(BSK_UNSUPPORTED, "on a GPU, a tensor's strides must be multiples of %d bytes",
                    (int)alignment);
    if (v->size[0] >= MOST_COUNTED || v->size[1] * v->size[2] * v->size[3] >= MOST_COUNTED)
        return FAIL(BSK_UNSUPPORTED, "on a GPU, rows and their elements must be fewer than 2^30");
    return BSK_OK;
}

static const char *refusal_of(const graph_node *node)
{
    const bsk_node *given = node->given;
    const bool packed = given->source[0].weights;
    if (given->op > BSK_OP_ATTENTION || (given->op == BSK_OP_MATMUL && !packed))
        return "there is no kernel for this operation without weights";
    if (given->source[5].data)
        return "attention takes no lists of rows";
    if (given->op == BSK_OP_GATHER && packed &&
        !(node->result.floats && node->result.stride[0] == 4))
        return "rows of weights are gathered into dense f32 rows";
    if (given->op == BSK_OP_EXPERT_MATMUL &&
        (node->result.size[0] % PANEL_ROWS || node->source[0].size[2] > SORTED_MOST_EXPERTS ||
         element_count(node->source[2].size) > SORTED_MOST_TOKENS))
        return "experts have a multiple of 32 rows, number at most 4,096, and are chosen at most "
               "2^20 times";
    if (given->op == BSK_OP_ROPE &&
        !(fabsf(given->rope.scale) <= MOST_ROPE_SCALE && fabsf(given->rope.yarn) <= 1 &&
          (given->rope.base == 0 || given->rope.base >= 1)))
        return "a rotation's scale is at most 8, its YaRN share at most 1, and its base at least 1";
    return NULL;
}

bsk_status gpu_node_check(const graph_node *node)
{
    const char *refusal = refusal_of(node);
    bsk_status status = refusal ? FAIL(BSK_UNSUPPORTED, "on a GPU, %s", refusal) : BSK_OK;
    for (int source = -1; source < node->source_count && !status; source++)
        if (operand_of(node, source)->data)
            status = check_operand(node, source);
    return status;
}

/* A kernel that faulted would end all of the app's work on the GPU. */
static bsk_status check_addresses(gpu_device *gpu, const graph_node *node, int number)
{
    for (int source = -1; source < node->source_count; source++) {
        const uint8_t *data = operand_of(node, source)->data;
        if (data && gpu->backend->reaches && !gpu->backend->reaches(gpu, data))
            return FAIL(BSK_INVALID,
                        "node %d: a tensor is not in the memory of %s: see "
                        "bsk_memory_create",
                        number, gpu->name);
        if (data && (int64_t)(uintptr_t)data % alignment_of(node, source))
            return FAIL(BSK_INVALID,
                        "node %d: on a GPU, a tensor's address must be a multiple of %d", number,
                        (int)alignment_of(node, source));
    }
    return BSK_OK;
}

/* An epilogue must have room for an index to each of its experts' results. Of its operands, such a
 * node then takes three, and any other at most two. */
int gpu_pass_end(const pass_draft *draft, int count)
{
    enum { MOST_NODES = (ROW_MAX_OPERANDS - PASS_MAX_MATMULS) / 2 };
    const bool experts = draft->nodes[draft->first].given->op == BSK_OP_EXPERT_MATMUL;
    return experts ? (int)min_i64(count, draft->first + MOST_NODES) : count;
}

static row_grid grid_of(int64_t inner, int64_t middle, int64_t outer)
{
    return (row_grid){(int32_t)(inner * middle * outer), (int32_t)inner, (int32_t)middle};
}

static bsk_status add_launch(const plan_builder *b, kernel_request request, gpu_launch launch,
                             launch_table table)
{
    kernel_entry *kernel;
    const bsk_status status = kernel_ready(b->plan->context, &request, &kernel);
    return status ? status : sequence_add(b->plan->sequence, kernel->program, &launch, 1, table);
}

static const operation gpu_rows = {.name = "gpu-rows", .on_gpu = true};
static const operation gpu_picked = {.name = "gpu-picked", .on_gpu = true};
static const operation gpu_lone = {.name = "gpu-lone", .on_gpu = true};

static bsk_status upload_rates(const bsk_plan *plan, const bsk_rope_params *params, void **there)
{
    const size_t pairs = (size_t)params->dims / 2;
    int64_t *rates = malloc(pairs * sizeof *rates);
    for (size_t pair = 0; rates && pair < pairs; pair++)
        rates[pair] = llround(ldexp(rope_rate(params, (int)pair), TURN_BITS));
    bsk_status status =
        rates ? sequence_memory(plan->sequence, pairs * sizeof *rates, there) : OUT_OF_MEMORY();
    if (!status)
        status = gpu_transfer(plan->context->gpu, *there, rates, pairs * sizeof *rates);
    free(rates);
    return status;
}

bsk_status gpu_add_rope_table(plan_builder *b, rope_table *rope)
{
    const bsk_rope_params *params = &rope->params;
    void *rows, *rates;
    bsk_status status;
    if ((status = sequence_memory(b->plan->sequence, (size_t)(8 * rope->tokens * params->dims),
                                  &rows)) ||
        (status = upload_rates(b->plan, params, &rates)))
        return status;
    rope->rows = rows;
    const angles_table table = {.positions = rope->positions,
                                .rows = rows,
                                .rates = rates,
                                .divisors = rope->divisors,
                                .position_stride = rope->position_stride,
                                .divisor_stride = rope->divisor_stride,
                                .tokens = (int32_t)rope->tokens,
                                .pairs = params->dims / 2,
                                .neox = params->neox,
                                .divided = rope->divisors != NULL,
                                .gain = params->gain};
    return add_launch(b, (kernel_request){&gpu_lone}, gpu_angles_launch(&table),
                      (launch_table){&table, sizeof table, 4});
}

bsk_status gpu_ready_rows(plan_builder *b, row_draft *draft, bound_rows *bound)
{
    const row_program *program = &draft->program;
    kernel_request request = {&gpu_rows, .spec = program, .spec_size = sizeof *program};
    const weight_format *formats[MAX_FORMATS] = {0};
    for (int i = 0; i < MAX_FORMATS && draft->formats[i]; i++)
        formats[i] = (request.formats[i] = draft->formats[i])->format;
    kernel_entry *kernel;
    bsk_status status = kernel_ready(b->plan->context, &request, &kernel);
    if (!status && draft->rope)
        status = find_rope_table(b, draft->rope, &draft->operands[draft->rope_table].data);
    if (status)
        return status;
    rows_table *table = &bound->table;
    *table = (rows_table){.fault = sequence_fault(b->plan->sequence),
                          .rows = grid_of(draft->size[1], draft->size[2], draft->size[3]),
                          .width = (int32_t)draft->size[0],
                          .turned = draft->rope ? (int32_t)rope_dims(draft->rope) : 0};
    memcpy(table->numbers, draft->numbers, program->step_count * sizeof *draft->numbers);
    for (int i = 0; i < program->operand_count; i++) {
        const bound_operand *operand = &draft->operands[i];
        table->data[i] = operand->data;
        memcpy(table->operands[i].stride, operand->stride + 1, sizeof table->operands[i].stride);
        table->operands[i].step = operand->step;
        table->operands[i].limit = operand->limit;
    }
    bound->launch = gpu_rows_launch(program, formats, table);
    bound->program = kernel->program;
    bound->operand_count = program->operand_count;
    return BSK_OK;
}

bsk_status gpu_add_rows(const plan_builder *b, const bound_rows *rows)
{
    return sequence_add(b->plan->sequence, rows->program, &rows->launch, 1,
                        (launch_table){&rows->table, sizeof rows->table, 1 + rows->operand_count});
}

static bsk_status bind_rows(plan_builder *b)
{
    bound_rows rows;
    const bsk_status status = gpu_ready_rows(b, b->draft.drafts, &rows);
    return status ? status : gpu_add_rows(b, &rows);
}

static bsk_status bind_ranking(const plan_builder *b, const graph_node *node)
{
    const view *numbers = node->source, *places = &node->result;
    ranking_table table = {.numbers = numbers->data,
                           .places = places->data,
                           .rows = grid_of(numbers->size[1], numbers->size[2], numbers->size[3]),
                           .width = (int32_t)numbers->size[0],
                           .k = (int32_t)places->size[0]};
    memcpy(table.number_stride, numbers->stride, sizeof table.number_stride);
    memcpy(table.place_stride, places->stride, sizeof table.place_stride);
    return add_launch(b, (kernel_request){&gpu_lone}, gpu_ranking_launch(&table),
                      (launch_table){&table, sizeof table, 2});
}

static bsk_status bind_gather(const plan_builder *b, const graph_node *node)
{
    const bsk_weights *weights = node->given->source[0].weights;
    const view *result = &node->result, *index = &node->source[1];
    picked_table table = {.fault = sequence_fault(b->plan->sequence),
                          .weights = weights->on_gpu.bytes,
                          .index = index->data,
                          .output = result->data,
                          .rows = grid_of(result->size[1], result->size[2], result->size[3]),
                          .cols = (int32_t)weights->on_gpu.cols,
                          .limit = (int32_t)node->picks.count,
                          .wide_index = index->bytes == 8};
    memcpy(table.index_stride, index->stride + 1, sizeof table.index_stride);
    memcpy(table.output_stride, result->stride + 1, sizeof table.output_stride);
    return add_launch(b, (kernel_request){&gpu_picked, {weights->shape->key.formats[0]}},
                      gpu_gather_launch(&table), (launch_table){&table, sizeof table, 4});
}

bsk_status gpu_bind_pass(plan_builder *builder)
{
    const pass_draft *draft = &builder->draft;
    const graph_node *node = &draft->nodes[draft->first];
    for (int i = 0; i < draft->count; i++) {
        const bsk_status status =
            check_addresses(builder->plan->context->gpu, node + i, draft->first + i);
        if (status)
            return status;
    }
    if (is_attention(node)) {
        const attention_call call = attention_call_of(node);
        return sequence_add_attention(builder->plan->sequence,
                                      shape_choice_for(node->shape, call.tokens)->bound, &call);
    }
    if (draft->matmul_count)
        return gpu_bind_matmuls(builder);
    if (node->given->op == BSK_OP_TOP_K)
        return bind_ranking(builder, node);
    return node->given->source[0].weights ? bind_gather(builder, node) : bind_rows(builder);
}
