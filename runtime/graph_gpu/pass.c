/* A pass with matmuls. For a few tokens it is fused. Otherwise the prologue and each epilogue is a
 * row kernel, and between them run the tuned kernels, which share what they round. */
#include "runtime/graph_gpu/pass.h"

#include <stdlib.h>

#include "runtime/gpu/matmul.h"

static token_source tokens_of(const gpu_pass *p, const graph_node *node)
{
    const view *input = &node->source[1], *choices = &node->source[2];
    const void *fault = sequence_fault(p->sequence);
    if (node->given->op == BSK_OP_MATMUL)
        return (token_source){fault, input->data, .input_stride[1] = input->stride[1],
                              .count = (int32_t)input->size[1]};
    return (token_source){fault,
                          input->data,
                          choices->data,
                          {input->stride[1], input->stride[2]},
                          {choices->stride[0], choices->stride[1]},
                          (int32_t)choices->size[0],
                          (int32_t)node->source[0].size[2],
                          (int32_t)element_count(choices->size)};
}

static void list_matmuls(gpu_pass *p, pass_draft *draft)
{
    for (int group = 1; group <= draft->matmul_count; group++) {
        if (!draft->groups[group].node_count)
            continue;
        for (int m = 0, tile = 0; m < draft->matmul_count; m++) {
            const graph_node *node = &draft->nodes[draft->first + draft->matmuls[m]];
            if (draft->group_of[draft->matmuls[m]] == group)
                p->matmuls[p->matmul_count++] =
                    (pass_matmul){node,
                                  &node->given->source[0].weights->on_gpu,
                                  p->branch_count,
                                  tile++,
                                  node->result.data,
                                  node->result.stride[1]};
        }
        row_draft *epilogue = &draft->drafts[group];
        p->epilogues[p->branch_count++] = epilogue->program.step_count ? epilogue : NULL;
    }
    p->prologue = draft->drafts->program.step_count ? draft->drafts : NULL;
    const graph_node *first = &draft->nodes[draft->first + draft->matmuls[0]];
    p->tokens = tokens_of(p, first);
    p->cols = first->source[1].size[0];
}

/* A lone matmul can write where the app meant it to, if its epilogue ends there anyway. */
static bool needs_scratch(const gpu_pass *p, const pass_matmul *m)
{
    const pass_draft *draft = &p->builder->draft;
    const graph_node *nodes = draft->nodes + draft->first;
    if (!p->epilogues[m->branch])
        return false;
    const bool lone = !m->tile && (m + 1 == p->matmuls + p->matmul_count || !m[1].tile);
    for (int i = 0; i < draft->count && lone && !p->tokens.choices; i++)
        if (draft->stored[i] && draft->group_of[i] == draft->group_of[m->node - nodes] &&
            views_coincide(&nodes[i].result, &m->node->result))
            return false;
    return true;
}

static void place_tile(row_draft *draft, int tile, const uint8_t *data, int64_t stride)
{
    bound_operand *operand = &draft->operands[tile_operand(draft, tile)];
    operand->data = data;
    operand->stride[1] = 4 * draft->size[0];
    operand->stride[2] = stride;
    operand->stride[3] = stride * draft->size[2];
}

static bsk_status place_tiles(gpu_pass *p)
{
    pass_matmul *const end = p->matmuls + p->matmul_count;
    int64_t width = p->prologue ? p->cols : p->tokens.choices != NULL;
    for (const pass_matmul *m = p->matmuls; m < end; m++)
        width += needs_scratch(p, m) ? m->node->result.size[0] : 0;
    void *memory;
    const bsk_status status =
        sequence_scratch(p->sequence, SCRATCH_OF_PASS, 4 * width * p->tokens.count, &memory);
    if (status)
        return status;
    uint8_t *next = memory;
    if (p->prologue) {
        p->tokens.input = next;
        p->tokens.input_stride[1] = 4 * p->cols;
        place_tile(p->prologue, 0, next, 4 * p->cols);
        next += 4 * p->cols * p->tokens.count;
    }
    for (pass_matmul *m = p->matmuls; m < end; m++) {
        if (needs_scratch(p, m)) {
            m->output = next;
            m->output_stride = 4 * m->node->result.size[0];
            next += m->output_stride * p->tokens.count;
        }
        if (p->epilogues[m->branch])
            place_tile(p->epilogues[m->branch], m->tile, m->output, m->output_stride);
    }
    p->places = next;
    return BSK_OK;
}

static bsk_status ready_programs(gpu_pass *p)
{
    bsk_status status =
        p->prologue ? gpu_ready_rows(p->builder, p->prologue, &p->bound_prologue) : BSK_OK;
    for (int i = 0; i < p->branch_count && !status; i++)
        if (p->epilogues[i])
            status = gpu_ready_rows(p->builder, p->epilogues[i], &p->bound_epilogues[i]);
    return status;
}

static const gpu_matmul *tuned_for(const gpu_pass *p, const pass_matmul *m)
{
    return shape_choice_for(m->node->shape, p->tokens.count)->bound;
}

static gpu_call_sizes sizes_of(const gpu_pass *p, const pass_matmul *m, int64_t tokens)
{
    return (gpu_call_sizes){m->matrix->rows,
                            p->cols,
                            tokens,
                            p->tokens.input_stride[1] / 4,
                            m->output_stride / 4,
                            p->context->gpu->processors};
}

static bsk_status add_batch(const gpu_pass *p, int64_t first, int64_t tokens, const void *scratch)
{
    const gpu_plan *prepared = NULL;
    bsk_status status = BSK_OK;
    for (const pass_matmul *m = p->matmuls; m < p->matmuls + p->matmul_count; m++) {
        const gpu_matmul *kernel = tuned_for(p, m);
        const gpu_call_sizes sizes = sizes_of(p, m, tokens);
        const void *const buffers[GPU_BUFFERS] = {
            [GPU_WEIGHTS] = m->matrix->bytes,
            [GPU_INPUT] = (const uint8_t *)p->tokens.input + first * p->tokens.input_stride[1],
            [GPU_OUTPUT] = m->output + first * m->output_stride,
            [GPU_SCRATCH] = scratch};
        gpu_launch launches[GPU_MAX_LAUNCHES];
        const int count = gpu_matmul_launches(&kernel->plan, &sizes, launches);
        const bool prepares = kernel->plan.knobs.value[GPU_KNOB_PREPARE] == PREPARE_SEPARATE;
        const bool shares = prepares && prepared && gpu_same_records(prepared, &kernel->plan);
        for (int i = shares; i < count && !status; i++)
            status = sequence_add_plain(p->sequence, kernel->program, &launches[i], buffers);
        prepared = prepares ? &kernel->plan : NULL;
    }
    return status;
}

static bsk_status add_tuned_matmuls(const gpu_pass *p)
{
    const pass_matmul *const end = p->matmuls + p->matmul_count;
    int64_t batch = p->tokens.count, bytes = 0;
    for (const pass_matmul *m = p->matmuls; m < end; m++)
        batch = min_i64(batch, tuned_for(p, m)->batch);
    for (const pass_matmul *m = p->matmuls; m < end; m++) {
        const gpu_call_sizes sizes = sizes_of(p, m, batch);
        bytes = max_i64(bytes, gpu_scratch_bytes(&tuned_for(p, m)->plan, &sizes));
    }
    void *scratch;
    bsk_status status = sequence_scratch(p->sequence, SCRATCH_OF_KERNEL, bytes, &scratch);
    for (int64_t first = 0; first < p->tokens.count && !status; first += batch)
        status = add_batch(p, first, min_i64(batch, p->tokens.count - first), scratch);
    return status;
}

static bsk_status add_in_steps(const gpu_pass *p)
{
    bsk_status status = p->prologue ? gpu_add_rows(p->builder, &p->bound_prologue) : BSK_OK;
    if (!status)
        status = add_tuned_matmuls(p);
    for (int i = 0; i < p->branch_count && !status; i++)
        if (p->epilogues[i])
            status = gpu_add_rows(p->builder, &p->bound_epilogues[i]);
    return status;
}

bsk_status gpu_bind_matmuls(plan_builder *builder)
{
    gpu_pass p = {builder, builder->plan->context, builder->plan->sequence};
    bool fused = false;
    bsk_status status;
    list_matmuls(&p, &builder->draft);
    if ((status = place_tiles(&p)) || (status = ready_programs(&p)) ||
        (status = add_fused_pass(&p, &fused)))
        return status;
    return p.tokens.choices ? add_sorted_pass(&p, fused) : fused ? BSK_OK : add_in_steps(&p);
}
