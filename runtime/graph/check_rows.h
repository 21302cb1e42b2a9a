/* The check of a row program, for any kind of device. */
#pragma once

#include "runtime/worker/fixture.h"
#include "runtime/worker/operation.h"
#include "templates/graph/rows.h"

typedef struct {
    int64_t width, turned;
    int inner, outer; /* rows */
    bool positive;    /* inputs, so that roots and quotients are checked too */
} trial_sizes;

/* The strides are as a CPU's kernel takes them. */
typedef struct {
    guarded_buffer memory;
    const weight_format *format; /* NULL for an index */
    int64_t step, inner_stride;
    int64_t row_bytes, size;
    bool written;
} trial_operand;

/* Random operands for one run. What the program writes is poisoned. */
typedef struct {
    const row_program *program;
    trial_sizes sizes;
    random_source random;
    float numbers[ROW_MAX_STEPS][2];
    trial_operand operands[ROW_MAX_OPERANDS];
} rows_trial;

/* A zeroed trial, or one whose making failed, can be freed too. */
bsk_status rows_trial_make(rows_trial *trial, const row_program *program,
                           const format_entry *const *formats, trial_sizes sizes);
void rows_trial_free(rows_trial *trial);
uint8_t *rows_trial_row(const rows_trial *trial, int operand, int row);
/* Compares what was written with what the operands now give, and poisons it again. */
bsk_status rows_trial_judge(rows_trial *trial);

typedef bsk_status rows_runner(const worker_task *task, const rows_trial *trial);
/* For a task whose spec is the program. */
bsk_status check_rows_with(const worker_task *task, rows_runner *run);
