/* The worker's entries for the kernels around the tuned matmul.
 *
 * A fused kernel is told to write out what it would keep in shared memory. Its prologue, matmuls
 * and epilogues are then each judged on the inputs that they really had. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph_gpu/fused.h"
#include "runtime/graph_gpu/trial_weights.h"

enum { EXPERTS = 3, SLOTS = 2, HEADS = 2, GAP = 3 /* floats after a token */ };

/* Tokens, and the outputs of their matmuls. */
typedef struct {
    int count;
    int64_t cols, stride;
    float *floats;    /* NULL where a prologue makes them */
    int32_t *choices; /* or NULL */
    trial_weights weights[FUSED_MATMULS];
    float *outputs[FUSED_MATMULS];
} product_trial;

/* Poisoned, and for the caller to free. */
static void *mirror_new(mirror *m, int64_t words, void (*fill)(const product_trial *, void *),
                        const product_trial *t, const void **there)
{
    void *bytes = malloc(4 * (size_t)words);
    if (!bytes) {
        m->status = OUT_OF_MEMORY();
        return NULL;
    }
    memset(bytes, 0xff, 4 * (size_t)words);
    if (fill)
        fill(t, bytes);
    *there = mirror_add(m, bytes, 4 * (size_t)words);
    return bytes;
}

static void fill_floats(const product_trial *t, void *bytes)
{
    random_source random = {1};
    for (int64_t i = 0; i < t->count * t->cols; i++)
        ((float *)bytes)[i / t->cols * t->stride + i % t->cols] = (float)random_normal(&random) / 4;
}

/* Most go to the last expert, and none to the one before it. */
static void fill_choices(const product_trial *t, void *bytes)
{
    static const int32_t turns[] = {EXPERTS - 1, -1, 0, EXPERTS - 1, EXPERTS - 1};
    for (int i = 0; i < t->count; i++)
        ((int32_t *)bytes)[i] = turns[i % (int)(sizeof turns / sizeof *turns)];
}

static token_source mirror_tokens(mirror *m, product_trial *t, bool routed)
{
    t->stride = t->cols + GAP;
    token_source tokens = {mirror_fault(m),
                           .input_stride = {4 * t->stride, 4 * t->stride * (routed ? SLOTS : 1)},
                           .choice_stride = {4, 4 * (int64_t)SLOTS},
                           .slots = SLOTS,
                           .experts = EXPERTS,
                           .count = t->count};
    t->floats = mirror_new(m, t->count * t->stride, fill_floats, t, &tokens.input);
    if (routed)
        t->choices = mirror_new(m, t->count, fill_choices, t, &tokens.choices);
    return tokens;
}

static bsk_status judge_token(const product_trial *t, const gpu_plan *plan, int matmul, int token,
                              const float *input, int64_t place)
{
    const int64_t rows = t->weights[matmul].rows / (t->choices ? EXPERTS : 1);
    const int expert = t->choices ? t->choices[token] : 0;
    return judge_products(&t->weights[matmul], plan, max_i64(expert, 0) * rows, rows,
                          expert < 0 ? NULL : input, t->outputs[matmul] + place * rows);
}

static void free_products(const product_trial *t)
{
    free(t->floats);
    free(t->choices);
    for (int i = 0; i < FUSED_MATMULS; i++) {
        free(t->weights[i].values);
        free(t->outputs[i]);
    }
}

/* The fewest whole blocks of every kind that pass `slabs`. */
static int64_t depth_past(const worker_task *task, int kinds, int64_t slabs)
{
    int64_t unit = 1;
    for (int kind = 0; kind < kinds; kind++)
        for (const int64_t step = unit; unit % task->formats[kind]->format->elements;)
            unit += step;
    return round_up(slabs * SLAB + 1, unit);
}

typedef struct {
    fused_plan plan;
    product_trial products;
    rows_trial prologue, epilogues[FUSED_MATMULS];
    int64_t rows[FUSED_MATMULS];
    fused_table table;
} fused_trial;

static void plan_fused(fused_plan *plan, const worker_task *task)
{
    plan->spec = *(const fused_spec *)task->spec;
    fused_plan_fill(plan, task->formats, task->gpu_target, &task->request->knobs);
}

static void build_fused(ir_builder *b, const worker_task *task)
{
    fused_plan plan;
    plan_fused(&plan, task);
    gpu_fused_build(b, &plan);
}

/* Several blocks, and a ragged one where the branch allows that. Gives its rows. */
static int64_t mirror_epilogue(mirror *m, const worker_task *task, fused_trial *t, int branch)
{
    const row_program *program = &t->plan.spec.epilogues[branch];
    const int span = fused_span(&t->plan, program);
    int64_t part = t->plan.spec.routed ? max_i64(span, PANEL_ROWS) : span;
    if (!t->plan.spec.routed && fused_takes_epilogue(&t->plan, program, span + 2))
        part += 2;
    const trial_sizes sizes = {(2 + program->partly_turned) * part, 2 * part, HEADS,
                               t->products.count, true};
    if (!m->status &&
        !(m->status = rows_trial_make(&t->epilogues[branch], program, task->formats, sizes)))
        t->table.epilogues[branch] = mirror_rows(m, &t->epilogues[branch]);
    return HEADS * sizes.width;
}

static void mirror_prologue(mirror *m, const worker_task *task, fused_trial *t)
{
    const fused_spec *spec = &t->plan.spec;
    const trial_sizes sizes = {t->products.cols, 0, 1, t->products.count, true};
    if (m->status ||
        (m->status = rows_trial_make(&t->prologue, &spec->prologue, task->formats, sizes)))
        return;
    t->table.prologue = mirror_rows(m, &t->prologue);
    t->table.tokens =
        (token_source){mirror_fault(m), t->table.prologue.data[spec->prologue_tile],
                       .input_stride[1] = t->prologue.operands[spec->prologue_tile].inner_stride,
                       .count = t->products.count};
}

static bsk_status run_fused(const worker_task *task, fused_trial *t)
{
    const fused_spec *spec = &t->plan.spec;
    product_trial *p = &t->products;
    mirror m = {task->gpu};
    int64_t branch_rows[FUSED_MATMULS];
    t->table.witnessed = true;
    if (spec->prologue.step_count)
        mirror_prologue(&m, task, t);
    else
        t->table.tokens = mirror_tokens(&m, p, spec->routed);
    for (int branch = 0; branch < spec->branch_count; branch++)
        branch_rows[branch] = mirror_epilogue(&m, task, t, branch);
    for (int i = 0; i < spec->matmul_count; i++) {
        const format_entry *format = task->formats[spec->matmuls[i].kind];
        const int64_t rows = t->rows[i] = branch_rows[spec->matmuls[i].branch];
        fused_matmul *matmul = &t->table.matmuls[i];
        p->weights[i] = (trial_weights){format, rows * (spec->routed ? EXPERTS : 1), p->cols};
        matmul->weights = mirror_weights(&m, task, &p->weights[i]);
        p->outputs[i] = mirror_new(&m, p->count * rows, NULL, p, &matmul->output);
        matmul->output_stride = 4 * rows;
        matmul->expert_bytes = gpu_packed_bytes(&format->gpu_layout, rows, p->cols);
    }
    if (!m.status)
        m.status =
            sequence_add_fused(m.sequence, task->program, &t->plan, t->rows, p->cols, &t->table);
    return mirror_finish(&m);
}

/* Hands the outputs on to the epilogue's trial. */
static bsk_status judge_matmul(const fused_trial *t, int matmul)
{
    const fused_spec *spec = &t->plan.spec;
    const product_trial *p = &t->products;
    const rows_trial *epilogue = &t->epilogues[spec->matmuls[matmul].branch];
    const gpu_plan *plan = &t->plan.kinds[spec->matmuls[matmul].kind];
    bsk_status status = BSK_OK;
    for (int token = 0; token < p->count && !status; token++) {
        const void *input = p->floats ? (void *)(p->floats + token * p->stride)
                                      : rows_trial_row(&t->prologue, spec->prologue_tile, token);
        status = judge_token(p, plan, matmul, token, input, token);
    }
    for (int row = 0; epilogue->program->step_count && row < HEADS * p->count; row++)
        memcpy(rows_trial_row(epilogue, spec->matmuls[matmul].tile, row),
               p->outputs[matmul] + row * epilogue->sizes.width, 4 * (size_t)epilogue->sizes.width);
    return status;
}

/* Two tiles of tokens, and a second slab for some of a block's waves. */
static bsk_status check_fused(const worker_task *task, worker_reply *reply)
{
    fused_trial *t = calloc(1, sizeof *t);
    if (!t)
        return OUT_OF_MEMORY();
    plan_fused(&t->plan, task);
    const fused_spec *spec = &t->plan.spec;
    t->products.count = spec->routed ? 2 * SLOTS : t->plan.kinds->tokens + 1;
    t->products.cols =
        spec->cols ? spec->cols
                   : depth_past(task, spec->kind_count, task->request->knobs.value[GPU_KNOB_WAVES]);
    bsk_status status = run_fused(task, t);
    for (int i = 0; i < spec->matmul_count && !status; i++)
        status = judge_matmul(t, i);
    if (!status && spec->prologue.step_count)
        status = rows_trial_judge(&t->prologue);
    rows_trial_free(&t->prologue);
    for (int branch = 0; branch < spec->branch_count; branch++) {
        if (!status)
            status = rows_trial_judge(&t->epilogues[branch]);
        rows_trial_free(&t->epilogues[branch]);
    }
    free_products(&t->products);
    free(t);
    return status;
}

static gpu_plan plan_sorted(const worker_task *task)
{
    return gpu_make_plan(&task->formats[0]->gpu_layout, task->gpu_target, &task->request->knobs);
}

static void build_sorted(ir_builder *b, const worker_task *task)
{
    gpu_sorted_build(b, (gpu_plan[]){plan_sorted(task)});
}

/* One expert's tokens take more than a tile, and the depth more than a lap of the stages. */
static bsk_status check_sorted(const worker_task *task, worker_reply *reply)
{
    const gpu_plan plan = plan_sorted(task);
    const int64_t rows = round_up(plan.rows + 1, PANEL_ROWS);
    product_trial t = {SLOTS * (plan.tokens + 2), depth_past(task, 1, plan.stages)};
    *t.weights = (trial_weights){task->formats[0], EXPERTS * rows, t.cols};
    mirror m = {task->gpu};
    sorted_table table = {mirror_tokens(&m, &t, true)};
    table.weights = mirror_weights(&m, task, t.weights);
    table.expert_bytes = gpu_packed_bytes(plan.layout, rows, t.cols);
    *t.outputs = mirror_new(&m, t.count * rows, NULL, &t, &table.output);
    int32_t *places = mirror_new(&m, t.count, NULL, &t, &table.places);
    if (!m.status)
        m.status =
            sequence_add_sorted(m.sequence, task->program, &plan, rows, t.cols, false, &table);
    bsk_status status = mirror_finish(&m);
    for (int token = 0; token < t.count && !status; token++)
        status = places[token] < 0 || places[token] >= t.count
                     ? FAIL(BSK_NO_KERNEL, "token %d has no place among the sorted", token)
                     : judge_token(&t, &plan, 0, token, t.floats + token * t.stride, places[token]);
    free(places);
    free_products(&t);
    return status;
}

const worker_operation worker_gpu_fused = {"gpu-fused", build_fused, check_fused};
const worker_operation worker_gpu_sorted = {"gpu-sorted", build_sorted, check_sorted};
