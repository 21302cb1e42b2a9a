/* The worker's entry for row programs.
 *
 * A program may be any formula, so no fixed tolerance suits. The reference runs again with noise of
 * float32's size on each step, and a row may be off by a few times what that does to it. */
#include "runtime/graph/check_rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/reference.h"

enum { GAP = 8 /* bytes after each row; an index stays aligned */, NOISY_RUNS = 3 };
static const double noise = 1e-6, noise_allowed = 16;

/* A row for each step, twice, and two to spare. */
typedef struct {
    double *exact, *noisy, *spare;
    double spread[ROW_MAX_STEPS];
} judgement;

static int rows_of(const rows_trial *t)
{
    return t->sizes.inner * t->sizes.outer;
}

/* Every index reverses the rows. */
uint8_t *rows_trial_row(const rows_trial *t, int operand, int row)
{
    const trial_operand *o = &t->operands[operand];
    const int place = t->program->operands[operand].indexed ? rows_of(t) - 1 - row : row;
    return o->memory.bytes + place * (o->row_bytes + GAP);
}

static void fill_row(rows_trial *t, const trial_operand *o, uint8_t *row)
{
    const weight_format *f = o->format;
    for (uint8_t *at = row; at < row + o->row_bytes; at += o->step ? o->step : f->bytes) {
        random_blocks(&t->random, f, 1, at);
        const double number = random_normal(&t->random);
        if (f->weight->op == EXPR_FIELD && f->elements == 1 && f->fields->plain)
            format_set(f, f->fields, 0,
                       field_encode(f->fields, t->sizes.positive ? 0.5 + fabs(number) : number),
                       at);
    }
}

static bsk_status make_operand(rows_trial *t, int operand, const format_entry *const *formats,
                               bool turn_table)
{
    const row_access access = t->program->operands[operand].access;
    trial_operand *o = &t->operands[operand];
    o->row_bytes = access == ACCESS_INDEX64 ? 8 : 4;
    if (access < ACCESS_INDEX32) {
        const weight_format *f = o->format = formats[t->program->operands[operand].format]->format;
        o->step = access == ACCESS_ONE ? 0 : access == ACCESS_STRIDED ? 3 * f->bytes : f->bytes;
        o->row_bytes =
            ((turn_table ? 2 * t->sizes.turned : t->sizes.width) / f->elements - 1) * o->step +
            f->bytes;
    }
    o->size = rows_of(t) * (o->row_bytes + GAP) - GAP;
    if (t->program->operands[operand].indexed)
        o[-1].step = o->row_bytes + GAP;
    else
        o->inner_stride = o->row_bytes + GAP;
    const bsk_status status = guarded_allocate(&o->memory, (size_t)o->size);
    if (status)
        return status;
    memset(o->memory.bytes, 0xff, (size_t)o->size);
    for (int row = 0; row < rows_of(t); row++) {
        const int64_t wide = rows_of(t) - 1 - row;
        if (!o->format)
            memcpy(rows_trial_row(t, operand, row), &wide, (size_t)o->row_bytes);
        else if (!o->written)
            fill_row(t, o, rows_trial_row(t, operand, row));
    }
    return BSK_OK;
}

bsk_status rows_trial_make(rows_trial *t, const row_program *p, const format_entry *const *formats,
                           trial_sizes sizes)
{
    *t = (rows_trial){p, sizes, {(uint64_t)(sizes.width + sizes.positive)}};
    bsk_status status = BSK_OK;
    int table = -1;
    for (int i = 0; i < p->step_count; i++) {
        t->numbers[i][0] = p->steps[i].op >= STEP_RMS_NORM ? 0.01f : 0.6f + 0.01f * (float)i;
        t->numbers[i][1] = 1.5f;
        t->operands[p->steps[i].operand].written |= p->steps[i].op == STEP_STORE;
        table = step_turns(p->steps[i].op) ? p->steps[i].operand : table;
    }
    for (int i = 0; i < p->operand_count && !status; i++)
        status = make_operand(t, i, formats, i == table);
    return status;
}

void rows_trial_free(rows_trial *t)
{
    for (int i = 0; i < ROW_MAX_OPERANDS; i++)
        buffer_release(&t->operands[i].memory.pages);
}

static void turn(const rows_trial *t, row_step step, int row, const double *x, double *result,
                 double *table)
{
    const int64_t half = t->sizes.turned / 2;
    reference_read(t->operands[step.operand].format, rows_trial_row(t, step.operand, row), 4,
                   2 * t->sizes.turned, table);
    for (int64_t i = 0; i < t->sizes.width; i++) {
        const int64_t partner = step.op == STEP_TURN_HALVES ? (i + half) % t->sizes.turned : i ^ 1;
        result[i] =
            i < t->sizes.turned ? x[i] * table[i] + x[partner] * table[t->sizes.turned + i] : x[i];
    }
}

static double largest_of(const rows_trial *t, const double *values)
{
    double largest = 0;
    for (int64_t i = 0; i < t->sizes.width; i++)
        largest = fmax(largest, fabs(values[i]));
    return largest;
}

/* What float32 cannot hold becomes a NaN, which is not compared. */
static void evaluate(rows_trial *t, int row, double *values, double shake, double *spare)
{
    const int64_t width = t->sizes.width;
    for (int index = 0; index < t->program->step_count; index++) {
        const row_step step = t->program->steps[index];
        const trial_operand *o = &t->operands[step.operand];
        const double *x = values + step.x * width, *y = values + step.y * width;
        double *result = values + index * width;
        if (step.op == STEP_LOAD)
            reference_read(o->format, rows_trial_row(t, step.operand, row), o->step, width, result);
        else if (step.op == STEP_STORE)
            memcpy(result, x, (size_t)width * sizeof *result);
        else if (step_turns(step.op))
            turn(t, step, row, x, result, spare);
        else
            reference_step(step.op, x, y, t->numbers[index], width, result);
        for (int64_t i = 0; i < width; i++) {
            result[i] *= 1 + shake * random_normal(&t->random);
            if (fabs(result[i]) > 1e15 || (result[i] != 0 && fabs(result[i]) < 1e-15))
                result[i] = (double)NAN;
        }
    }
}

/* Half a step of the format, or a whole one where codes end one short on a side. */
static double rounding_of(const weight_format *format, const double *expected, int64_t i)
{
    double largest = 0;
    for (int64_t j = 0; j < format->elements; j++) {
        const double size = fabs(expected[i - i % format->elements + j]);
        largest = size > largest || isnan(size) ? size : largest;
    }
    const format_field *field = format->fields;
    while (field->count != format->elements)
        field++;
    if (format->elements > 1)
        return largest > 6e4 ? HUGE_VAL : largest * (ldexp(1.02, 1 - field->bits) + 1e-3) + 1e-5;
    if (field->kind == FIELD_F16)
        return largest > 6e4 ? HUGE_VAL : ldexp(largest, -11) + ldexp(1, -25);
    return ldexp(largest, field->kind == FIELD_BF16 ? -8 : -24);
}

static bsk_status compare_store(const rows_trial *t, const judgement *j, int index, int row)
{
    const int operand = t->program->steps[index].operand;
    const trial_operand *o = &t->operands[operand];
    const double *expected = j->exact + index * t->sizes.width;
    const double allowed = noise_allowed * (j->spread[index] + noise / 8 * largest_of(t, expected));
    uint8_t *at = rows_trial_row(t, operand, row);
    double *got = j->spare;
    reference_read(o->format, at, o->step, t->sizes.width, got);
    for (int64_t i = 0; i < t->sizes.width; i++) {
        const double limit = allowed + rounding_of(o->format, expected, i);
        if (isfinite(limit) && !(fabs(got[i] - expected[i]) <= limit))
            return FAIL(BSK_NO_KERNEL,
                        "a row kernel gives %g, not %g, at step %d, element %d of %d", got[i],
                        expected[i], index, (int)i, (int)t->sizes.width);
    }
    for (int64_t i = 0; i < t->sizes.width / o->format->elements; i++)
        memset(at + i * o->step, 0xff, (size_t)o->format->bytes);
    return BSK_OK;
}

static bsk_status compare_row(rows_trial *t, judgement *j, int row)
{
    const row_program *p = t->program;
    evaluate(t, row, j->exact, 0, j->spare);
    memset(j->spread, 0, sizeof j->spread);
    for (int run = 0; run < NOISY_RUNS; run++) {
        evaluate(t, row, j->noisy, noise, j->spare);
        for (int64_t index = 0, i = 0; index < p->step_count; index++)
            for (; i < (index + 1) * t->sizes.width; i++)
                j->spread[index] = fmax(j->spread[index], fabs(j->noisy[i] - j->exact[i]));
    }
    bsk_status status = BSK_OK;
    for (int index = 0; index < p->step_count && !status; index++)
        if (p->steps[index].op == STEP_STORE)
            status = compare_store(t, j, index, row);
    return status;
}

bsk_status rows_trial_judge(rows_trial *t)
{
    const int64_t values = t->program->step_count * t->sizes.width;
    judgement j = {calloc((size_t)(2 * (values + t->sizes.width)), sizeof(double))};
    if (!j.exact)
        return OUT_OF_MEMORY();
    j.noisy = j.exact + values;
    j.spare = j.noisy + values;
    bsk_status status = BSK_OK;
    for (int row = 0; row < rows_of(t) && !status; row++)
        status = compare_row(t, &j, row);
    free(j.exact);
    for (const trial_operand *o = t->operands; o < t->operands + t->program->operand_count; o++)
        for (int64_t i = 0; o->written && !status && i < o->size; i++)
            if (o->memory.bytes[i] != 0xff)
                status = FAIL(BSK_NO_KERNEL, "a row kernel writes outside its rows");
    return status;
}

/* Whole vectors and a ragged edge on each side of a turn, then the shortest rows. */
bsk_status check_rows_with(const worker_task *task, rows_runner *run)
{
    const row_program *program = task->spec;
    int64_t block = 1;
    for (int i = 0; i < MAX_FORMATS && task->formats[i]; i++)
        block = max_i64(block, task->formats[i]->format->elements);
    bsk_status status = BSK_OK;
    for (int round = 0; round < 3 && !status; round++) {
        const int64_t part = block > 1 ? block : round < 2 ? 37 : 3;
        const trial_sizes sizes = {(2 + program->partly_turned) * part, 2 * part, 2, 2, round > 0};
        rows_trial t;
        if (!(status = rows_trial_make(&t, program, task->formats, sizes)) &&
            !(status = run(task, &t)))
            status = rows_trial_judge(&t);
        rows_trial_free(&t);
    }
    return status;
}

static bsk_status run_on_cpu(const worker_task *task, const rows_trial *t)
{
    int32_t fault = 0;
    kernel_arg args[ROWS_MAX_ARGS] = {
        [ROWS_WIDTH].number = t->sizes.width, [ROWS_INNER].number = t->sizes.inner,
        [ROWS_OUTER].number = t->sizes.outer, [ROWS_TURNED].number = t->sizes.turned,
        [ROWS_NUMBERS].pointer = t->numbers,  [ROWS_FAULT].pointer = &fault};
    kernel_arg *arg = args + ROWS_OPERANDS;
    for (int i = 0; i < t->program->operand_count; i++, arg += OPERAND_ARGS) {
        const trial_operand *o = &t->operands[i];
        arg[OPERAND_DATA].pointer = o->memory.bytes;
        arg[OPERAND_STEP].number = o->step;
        arg[OPERAND_INNER].number = o->inner_stride;
        arg[OPERAND_OUTER].number = t->sizes.inner * o->inner_stride;
        arg[OPERAND_LIMIT].number = rows_of(t);
    }
    module_function(task->module, "rows")(args);
    return fault ? FAIL(BSK_NO_KERNEL, "a row kernel refuses a good index") : BSK_OK;
}

static bsk_status check_rows(const worker_task *task, worker_reply *reply)
{
    return check_rows_with(task, run_on_cpu);
}

static void build_rows(ir_builder *b, const worker_task *task)
{
    const weight_format *formats[MAX_FORMATS] = {0};
    for (int i = 0; i < MAX_FORMATS && task->formats[i]; i++)
        formats[i] = task->formats[i]->format;
    rows_build(b, task->spec, formats);
}

const worker_operation worker_rows = {"rows", build_rows, check_rows};
