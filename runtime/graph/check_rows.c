/* The worker's entry for row programs.
 *
 * A program may be any formula, so no fixed tolerance suits. The reference runs again with noise of
 * float32's size on each step, and a row may be off by a few times what that does to it. */
#include "runtime/graph/check_rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/reference.h"
#include "runtime/worker/fixture.h"

enum {
    INNER = 2,
    OUTER = 2,
    ROWS = INNER * OUTER,
    WIDEST = 4 * ROW_LONGEST_BLOCK,
    GAP = 8, /* bytes after each row; an index stays aligned */
    NOISY_RUNS = 3,
};
static const double noise = 1e-6, noise_allowed = 16;

typedef struct {
    guarded_buffer memory;
    const weight_format *format; /* NULL for an index */
    int64_t step, row_bytes, size;
    bool written;
} trial_operand;

typedef struct {
    const row_program *program;
    rows_runner *run;
    random_source random;
    int64_t width, turned;
    bool positive; /* inputs, so that roots and quotients are checked too */
    float numbers[ROW_MAX_STEPS][2];
    trial_operand operands[ROW_MAX_OPERANDS];
    double exact[ROW_MAX_STEPS][WIDEST], noisy[ROW_MAX_STEPS][WIDEST], spread[ROW_MAX_STEPS];
} trial;

/* Every index reverses the rows. */
static uint8_t *row_at(const trial *t, int operand, int row)
{
    const trial_operand *o = &t->operands[operand];
    return o->memory.bytes +
           (t->program->operands[operand].indexed ? ROWS - 1 - row : row) * (o->row_bytes + GAP);
}

static void fill_row(trial *t, const trial_operand *o, uint8_t *row)
{
    const weight_format *f = o->format;
    for (uint8_t *at = row; at < row + o->row_bytes; at += o->step ? o->step : f->bytes) {
        random_blocks(&t->random, f, 1, at);
        const double number = random_normal(&t->random);
        if (f->weight->op == EXPR_FIELD && f->elements == 1 && f->fields->plain)
            format_set(f, f->fields, 0,
                       field_encode(f->fields, t->positive ? 0.5 + fabs(number) : number), at);
    }
}

static bsk_status make_operand(trial *t, int operand, const worker_task *task, bool turn_table)
{
    const row_access access = t->program->operands[operand].access;
    trial_operand *o = &t->operands[operand];
    o->row_bytes = access == ACCESS_INDEX64 ? 8 : 4;
    if (access < ACCESS_INDEX32) {
        const weight_format *f = o->format =
            task->formats[t->program->operands[operand].format]->format;
        o->step = access == ACCESS_ONE ? 0 : access == ACCESS_STRIDED ? 3 * f->bytes : f->bytes;
        o->row_bytes =
            ((turn_table ? 2 * t->turned : t->width) / f->elements - 1) * o->step + f->bytes;
    }
    o->size = ROWS * (o->row_bytes + GAP) - GAP;
    const bsk_status status = guarded_allocate(&o->memory, (size_t)o->size);
    if (status)
        return status;
    memset(o->memory.bytes, 0xff, (size_t)o->size);
    for (int row = 0; row < ROWS; row++) {
        const int64_t wide = ROWS - 1 - row;
        if (!o->format)
            memcpy(row_at(t, operand, row), &wide, (size_t)o->row_bytes);
        else if (!o->written)
            fill_row(t, o, row_at(t, operand, row));
    }
    return BSK_OK;
}

static bsk_status run_kernel(const trial *t, const worker_task *task)
{
    trial_memory memory[ROW_MAX_OPERANDS];
    int32_t fault = 0;
    kernel_arg args[ROWS_MAX_ARGS] = {
        [ROWS_WIDTH].number = t->width,      [ROWS_INNER].number = INNER,
        [ROWS_OUTER].number = OUTER,         [ROWS_TURNED].number = t->turned,
        [ROWS_NUMBERS].pointer = t->numbers, [ROWS_FAULT].pointer = &fault};
    kernel_arg *arg = args + ROWS_OPERANDS;
    for (int i = 0; i < t->program->operand_count; i++, arg += OPERAND_ARGS) {
        const trial_operand *o = &t->operands[i];
        memory[i] = (trial_memory){o->memory.bytes, (size_t)o->size};
        arg[OPERAND_DATA].pointer = o->memory.bytes;
        arg[OPERAND_STEP].number = o->format ? o->step : o[1].row_bytes + GAP;
        arg[OPERAND_INNER].number = t->program->operands[i].indexed ? 0 : o->row_bytes + GAP;
        arg[OPERAND_OUTER].number = INNER * arg[OPERAND_INNER].number;
        arg[OPERAND_LIMIT].number = ROWS;
    }
    const bsk_status status = t->run(task, args, memory);
    return fault ? FAIL(BSK_NO_KERNEL, "a row kernel refuses a good index") : status;
}

static void turn(const trial *t, row_step step, int row, const double *x, double *result)
{
    double table[2 * WIDEST];
    const int64_t half = t->turned / 2;
    reference_read(t->operands[step.operand].format, row_at(t, step.operand, row), 4, 2 * t->turned,
                   table);
    for (int64_t i = 0; i < t->width; i++) {
        const int64_t partner = step.op == STEP_TURN_HALVES ? (i + half) % t->turned : i ^ 1;
        result[i] = i < t->turned ? x[i] * table[i] + x[partner] * table[t->turned + i] : x[i];
    }
}

static double largest_of(const trial *t, const double *values)
{
    double largest = 0;
    for (int64_t i = 0; i < t->width; i++)
        largest = fmax(largest, fabs(values[i]));
    return largest;
}

/* What float32 cannot hold becomes a NaN, which is not compared. */
static void evaluate(trial *t, int row, double (*values)[WIDEST], double shake)
{
    for (int index = 0; index < t->program->step_count; index++) {
        const row_step step = t->program->steps[index];
        const trial_operand *o = &t->operands[step.operand];
        double *result = values[index];
        if (step.op == STEP_LOAD)
            reference_read(o->format, row_at(t, step.operand, row), o->step, t->width, result);
        else if (step.op == STEP_STORE)
            memcpy(result, values[step.x], (size_t)t->width * sizeof *result);
        else if (step_turns(step.op))
            turn(t, step, row, values[step.x], result);
        else
            reference_step(step.op, values[step.x], values[step.y], t->numbers[index], t->width,
                           result);
        for (int64_t i = 0; i < t->width; i++) {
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

static bsk_status compare_store(const trial *t, int index, int row)
{
    const int operand = t->program->steps[index].operand;
    const trial_operand *o = &t->operands[operand];
    const double *expected = t->exact[index];
    const double allowed = noise_allowed * (t->spread[index] + noise / 8 * largest_of(t, expected));
    uint8_t *at = row_at(t, operand, row);
    double got[WIDEST];
    reference_read(o->format, at, o->step, t->width, got);
    for (int64_t i = 0; i < t->width; i++) {
        const double limit = allowed + rounding_of(o->format, expected, i);
        if (isfinite(limit) && !(fabs(got[i] - expected[i]) <= limit))
            return FAIL(BSK_NO_KERNEL,
                        "a row kernel gives %g, not %g, at step %d, element %d of %d", got[i],
                        expected[i], index, (int)i, (int)t->width);
    }
    for (int64_t i = 0; i < t->width / o->format->elements; i++)
        memset(at + i * o->step, 0xff, (size_t)o->format->bytes);
    return BSK_OK;
}

static bsk_status compare_row(trial *t, int row)
{
    const row_program *p = t->program;
    evaluate(t, row, t->exact, 0);
    memset(t->spread, 0, sizeof t->spread);
    for (int run = 0; run < NOISY_RUNS; run++) {
        evaluate(t, row, t->noisy, noise);
        for (int index = 0; index < p->step_count; index++)
            for (int64_t i = 0; i < t->width; i++)
                t->spread[index] =
                    fmax(t->spread[index], fabs(t->noisy[index][i] - t->exact[index][i]));
    }
    bsk_status status = BSK_OK;
    for (int index = 0; index < p->step_count && !status; index++)
        if (p->steps[index].op == STEP_STORE)
            status = compare_store(t, index, row);
    return status;
}

static bsk_status run_trial(trial *t, const worker_task *task)
{
    const row_program *p = t->program;
    bsk_status status = BSK_OK;
    int table = -1;
    for (int i = 0; i < p->step_count; i++) {
        t->numbers[i][0] = p->steps[i].op >= STEP_RMS_NORM ? 0.01f : 0.6f + 0.01f * (float)i;
        t->numbers[i][1] = 1.5f;
        t->operands[p->steps[i].operand].written |= p->steps[i].op == STEP_STORE;
        table = step_turns(p->steps[i].op) ? p->steps[i].operand : table;
    }
    for (int i = 0; i < p->operand_count && !status; i++)
        status = make_operand(t, i, task, i == table);
    if (!status)
        status = run_kernel(t, task);
    for (int row = 0; row < ROWS && !status; row++)
        status = compare_row(t, row);
    for (const trial_operand *o = t->operands; o < t->operands + p->operand_count; o++)
        for (int64_t i = 0; o->written && !status && i < o->size; i++)
            if (o->memory.bytes[i] != 0xff)
                status = FAIL(BSK_NO_KERNEL, "a row kernel writes outside its rows");
    return status;
}

/* Whole vectors and a ragged edge on each side of a turn, then the shortest rows. */
bsk_status check_rows_with(const worker_task *task, rows_runner *run)
{
    trial *t = calloc(1, sizeof *t);
    if (!t)
        return OUT_OF_MEMORY();
    t->program = task->spec;
    t->run = run;
    int64_t block = 1;
    for (int i = 0; i < MAX_FORMATS && task->formats[i]; i++)
        block = max_i64(block, task->formats[i]->format->elements);
    bsk_status status = BSK_OK;
    for (int round = 0; round < 3 && !status; round++) {
        const int64_t part = block > 1 ? block : round < 2 ? 37 : 3;
        t->turned = 2 * part;
        t->width = (t->program->partly_turned ? 3 : 2) * part;
        t->positive = round > 0;
        memset(t->operands, 0, sizeof t->operands);
        status = run_trial(t, task);
        for (int i = 0; i < ROW_MAX_OPERANDS; i++)
            buffer_release(&t->operands[i].memory.pages);
    }
    free(t);
    return status;
}

static bsk_status run_on_cpu(const worker_task *task, const kernel_arg *args,
                             const trial_memory *memory)
{
    module_function(task->module, "rows")(args);
    return BSK_OK;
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
