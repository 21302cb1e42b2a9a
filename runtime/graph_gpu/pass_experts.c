/* Experts for many tokens: the device sorts them, and the epilogue finds each by an index. */
#include <string.h>

#include "runtime/graph_gpu/pass.h"
#include "runtime/kernels.h"

/* Smaller tiles than this bucket's would save nothing: the weights' bytes bound them all. */
enum { FIRST_BUCKET = 3 };

typedef struct {
    gpu_plan plan;
    gpu_program *program;
} sorted_kernel;

/* The shape's choice, or the plainest kernel if that fails its check here. */
static bsk_status ready_kernel(const gpu_pass *p, const pass_matmul *m, int bucket,
                               sorted_kernel *made)
{
    const shape_entry *shape = m->node->shape;
    kernel_request request = {
        &gpu_sorted_operation, {shape->key.formats[0]}, .knobs = shape->choices[bucket].knobs};
    request.knobs.value[GPU_KNOB_PREPARE] = PREPARE_SEPARATE;
    kernel_entry *kernel;
    bsk_status status = kernel_ready(p->context, &request, &kernel);
    if (status == BSK_NO_KERNEL) {
        context_log(p->context, BSK_LOG_WARNING, "experts take the plainest kernel: %s",
                    bsk_last_error());
        const problem_space space = shape_space(p->context, shape, bucket);
        request.knobs = shape->key.operation->simplest_knobs(&space);
        status = kernel_ready(p->context, &request, &kernel);
    }
    if (!status)
        *made = (sorted_kernel){
            gpu_make_plan(m->matrix->layout, p->context->gpu->target, &request.knobs),
            kernel->program};
    return status;
}

/* Readies every bucket, and gives the kernel whose tiles suit an expert's average share. */
static bsk_status choose_kernel(const gpu_pass *p, const pass_matmul *m, sorted_kernel *chosen)
{
    const int suits = shape_bucket(m->node->shape, ceil_div(p->tokens.count, p->tokens.experts));
    bsk_status status = ready_kernel(p, m, FIRST_BUCKET, chosen);
    for (int bucket = FIRST_BUCKET + 1; bucket < GPU_BUCKET_COUNT && !status; bucket++)
        status = ready_kernel(p, m, bucket, bucket == suits ? chosen : &(sorted_kernel){0});
    return status;
}

/* Puts an index before the tile's operand, which then has one token's rows. */
static void index_tile(row_draft *d, int tile, const token_source *tokens, const void *places)
{
    row_program *program = &d->program;
    const int at = tile_operand(d, tile);
    const size_t moved = (size_t)(program->operand_count++ - at);
    memmove(&program->operands[at + 1], &program->operands[at], moved * sizeof *program->operands);
    memmove(&d->operands[at + 1], &d->operands[at], moved * sizeof *d->operands);
    for (row_step *step = program->steps; step < program->steps + program->step_count; step++)
        if ((step->op <= STEP_STORE || step_turns(step->op)) && step->operand >= at)
            step->operand++;
    d->rope_table += d->rope_table >= at;
    int64_t *stride = d->operands[at + 1].stride;
    d->operands[at] = (bound_operand){
        places, {0, 0, 4, 4 * d->size[2]}, stride[2], tokens->count, .tile = IN_MEMORY};
    stride[2] = stride[3] = 0;
    program->operands[at] = (row_operand){ACCESS_INDEX32};
    program->operands[at + 1].indexed = true;
}

bsk_status add_sorted_pass(const gpu_pass *p, bool only_ready)
{
    const pass_matmul *const end = p->matmuls + p->matmul_count;
    sorted_table table = {p->tokens, .places = p->places};
    sorted_kernel kernel, before = {0};
    bsk_status status = BSK_OK;
    for (const pass_matmul *m = p->matmuls; m < end && !status; m++, before = kernel) {
        if ((status = choose_kernel(p, m, &kernel)) || only_ready)
            continue;
        const int64_t rows = m->node->result.size[0];
        const bool prepared = before.program && before.plan.tokens == kernel.plan.tokens &&
                              gpu_same_records(&before.plan, &kernel.plan);
        table.weights = m->matrix->bytes;
        table.output = m->output;
        table.expert_bytes = gpu_packed_bytes(m->matrix->layout, rows, p->cols);
        status = sequence_add_sorted(p->sequence, kernel.program, &kernel.plan, rows, p->cols,
                                     prepared, &table);
    }
    for (const pass_matmul *m = p->matmuls; m < end; m++)
        index_tile(p->epilogues[m->branch], m->tile, &p->tokens, p->places);
    for (int i = 0; i < p->branch_count && !status; i++) {
        bound_rows rows;
        if (!(status = gpu_ready_rows(p->builder, p->epilogues[i], &rows)) && !only_ready)
            status = gpu_add_rows(p->builder, &rows);
    }
    return status;
}
