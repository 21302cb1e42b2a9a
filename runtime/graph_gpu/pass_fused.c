/* From a pass to its fused kernels. What one cannot take runs before or after it, as a row kernel.
 */
#include <string.h>

#include "runtime/graph_gpu/pass.h"
#include "runtime/kernels.h"

/* The buckets that get a kernel. Each also serves those before it that have none. */
static const int fused_buckets[] = {0, 2, 3};
enum { FUSED_BUCKETS = sizeof fused_buckets / sizeof *fused_buckets };

typedef struct {
    kernel_request request;
    fused_plan plan;
    bool full; /* of formats */
} fused_draft;

static uint8_t format_number(fused_draft *d, const format_entry *format)
{
    const uint8_t i = list_format(d->request.formats, format, &d->full);
    d->plan.formats[i] = format->format;
    return i;
}

static row_program renumbered(fused_draft *d, const row_draft *draft)
{
    row_program program = draft->program;
    for (row_operand *o = program.operands; o < program.operands + program.operand_count; o++)
        if (o->access < ACCESS_INDEX32)
            o->format = format_number(d, draft->formats[o->format]);
    return program;
}

/* The choice of the matmul with the most weights, if it streams and suits them all. */
static const knob_set *inherited_knobs(const gpu_pass *p, int bucket)
{
    const pass_matmul *largest = p->matmuls, *const end = p->matmuls + p->matmul_count;
    for (const pass_matmul *m = p->matmuls; m < end; m++)
        largest = m->matrix->rows > largest->matrix->rows ? m : largest;
    const knob_set *knobs = &largest->node->shape->choices[bucket].knobs;
    for (const pass_matmul *m = p->matmuls; m < end; m++) {
        const problem_space space = shape_space(p->context, m->node->shape, bucket);
        knob_set own = *knobs;
        own.value[GPU_KNOB_LAYOUT] = m->node->shape->choices[bucket].knobs.value[GPU_KNOB_LAYOUT];
        if (!space_holds(&space, &own))
            return NULL;
    }
    return knobs->value[GPU_KNOB_SKELETON] == SKELETON_STREAM ? knobs : NULL;
}

static void take_prologue(const gpu_pass *p, fused_draft *d)
{
    fused_spec *spec = &d->plan.spec;
    spec->prologue = renumbered(d, p->prologue);
    spec->prologue_tile = (uint8_t)tile_operand(p->prologue, 0);
    spec->cols = (int32_t)p->cols;
    if (p->prologue->size[1] > 1 || !fused_takes_prologue(&d->plan, &spec->prologue) ||
        !fused_fits(&d->plan)) {
        spec->prologue = (row_program){0};
        spec->cols = spec->prologue_tile = 0;
    }
}

/* False if the pass has no use for one. Experts' epilogues all run inside it, or none. */
static bool draft_kernel(const gpu_pass *p, const knob_set *knobs, fused_draft *d)
{
    fused_spec *spec = &d->plan.spec;
    memset(d, 0, sizeof *d);
    d->request = (kernel_request){&gpu_fused_operation, .spec = spec, sizeof *spec, *knobs};
    spec->routed = p->tokens.choices != NULL;
    spec->branch_count = (uint8_t)p->branch_count;
    spec->matmul_count = (uint8_t)p->matmul_count;
    for (int i = 0; i < p->matmul_count; i++) {
        spec->matmuls[i].kind = format_number(d, p->matmuls[i].node->shape->key.formats[0]);
        spec->matmuls[i].branch = (uint8_t)p->matmuls[i].branch;
        spec->kind_count = (uint8_t)max_i64(spec->kind_count, spec->matmuls[i].kind + 1);
    }
    fused_plan_fill(&d->plan, d->request.formats, p->context->gpu->target, knobs);
    for (int i = 0; i < p->matmul_count; i++) {
        const pass_matmul *m = &p->matmuls[i];
        const row_draft *epilogue = p->epilogues[m->branch];
        const row_program program = epilogue ? renumbered(d, epilogue) : (row_program){0};
        if (epilogue && fused_takes_epilogue(&d->plan, &program, epilogue->size[0])) {
            spec->epilogues[m->branch] = program;
            spec->matmuls[i].tile = (uint8_t)tile_operand(epilogue, m->tile);
        } else if (spec->routed) {
            return false;
        }
    }
    if (p->prologue)
        take_prologue(p, d);
    return !d->full && fused_fits(&d->plan) &&
           (p->matmul_count > 1 || spec->prologue.step_count || spec->epilogues->step_count);
}

/* Blocks that read the app's floats for themselves may meet what other blocks have stored. */
static bool serves(const gpu_pass *p, const fused_plan *plan, int bucket)
{
    const token_source *tokens = &p->tokens;
    const bool reads_late =
        !fused_has_front(plan) && (!p->prologue || plan->spec.prologue.step_count);
    if (reads_late && p->builder->draft.read_once)
        return false;
    if (tokens->choices) /* so few that they seldom share an expert */
        return tokens->count <= max_i64(tokens->slots, tokens->experts / 2) &&
               tokens->count <= GPU_MAX_TOKENS;
    return shape_bucket(p->matmuls->node->shape, tokens->count) <= bucket;
}

static bsk_status add_launches(const gpu_pass *p, const fused_plan *plan, gpu_program *program)
{
    const fused_spec *spec = &plan->spec;
    fused_table table = {p->tokens};
    int64_t rows[PASS_MAX_MATMULS];
    for (int i = 0; i < p->matmul_count; i++) {
        const pass_matmul *m = &p->matmuls[i];
        rows[i] = m->node->result.size[0];
        table.matmuls[i] = (fused_matmul){m->matrix->bytes, m->output, m->output_stride,
                                          gpu_packed_bytes(m->matrix->layout, rows[i], p->cols)};
        table.epilogues[m->branch] = p->bound_epilogues[m->branch].table;
    }
    table.prologue = p->bound_prologue.table;
    bsk_status status = p->prologue && !spec->prologue.step_count
                            ? gpu_add_rows(p->builder, &p->bound_prologue)
                            : BSK_OK;
    if (!status)
        status = sequence_add_fused(p->sequence, program, plan, rows, p->cols, &table);
    for (int i = 0; i < p->branch_count && !status; i++)
        if (p->epilogues[i] && !spec->epilogues[i].step_count)
            status = gpu_add_rows(p->builder, &p->bound_epilogues[i]);
    return status;
}

bsk_status add_fused_pass(const gpu_pass *p, bool *added)
{
    gpu_device *gpu = p->context->gpu;
    const int buckets = p->tokens.choices ? 1 : FUSED_BUCKETS;
    bsk_status status = BSK_OK;
    for (int i = 0; i < buckets && !status && !gpu->unfused; i++) {
        const int bucket = fused_buckets[i];
        const knob_set *knobs = inherited_knobs(p, bucket);
        fused_draft draft;
        kernel_entry *kernel;
        if (!knobs || !draft_kernel(p, knobs, &draft))
            continue;
        status = kernel_ready(p->context, &draft.request, &kernel);
        if (status == BSK_NO_KERNEL) {
            context_log(p->context, BSK_LOG_WARNING, "matmuls on %s are no longer fused: %s",
                        gpu->name, bsk_last_error());
            gpu->unfused = true;
            status = BSK_OK;
        } else if (!status && !*added && serves(p, &draft.plan, bucket)) {
            *added = true;
            status = add_launches(p, &draft.plan, kernel->program);
        }
    }
    return status;
}
