/* The worker's entries for the graph's untuned GPU kernels. */
#include <math.h>
#include <stdlib.h>

#include "runtime/graph/check_lone.h"
#include "runtime/graph_gpu/trial_weights.h"

static void list_formats(const worker_task *task, const weight_format *formats[MAX_FORMATS])
{
    for (int i = 0; i < MAX_FORMATS; i++)
        formats[i] = task->formats[i] ? task->formats[i]->format : NULL;
}

static void build_rows(ir_builder *b, const worker_task *task)
{
    const weight_format *formats[MAX_FORMATS];
    list_formats(task, formats);
    gpu_rows_build(b, task->spec, formats);
}

/* Every other run gets too few threads for its rows, which then take several trips. */
static bsk_status run_rows(const worker_task *task, const rows_trial *trial)
{
    static unsigned runs;
    const weight_format *formats[MAX_FORMATS];
    list_formats(task, formats);
    mirror m = {task->gpu};
    rows_table table = mirror_rows(&m, trial);
    table.width /= runs++ % 2 ? 4 : 1;
    const gpu_launch launch = gpu_rows_launch(trial->program, formats, &table);
    table.width = (int32_t)trial->sizes.width;
    mirror_launch(&m, task->program, launch,
                  (launch_table){&table, sizeof table, 1 + trial->program->operand_count});
    return mirror_finish(&m);
}

static bsk_status check_rows(const worker_task *task, worker_reply *reply)
{
    return check_rows_with(task, run_rows);
}

static void build_lone(ir_builder *b, const worker_task *task)
{
    gpu_lone_build(b);
}

static bsk_status run_angles(const worker_task *task, angles_trial *t)
{
    int64_t rates[ANGLE_PAIRS];
    for (int pair = 0; pair < ANGLE_PAIRS; pair++)
        rates[pair] = llround(ldexp(t->rates[pair], TURN_BITS));
    mirror m = {task->gpu};
    angles_table table = {.position_stride = 4,
                          .divisor_stride = 4,
                          .tokens = ANGLE_TOKENS,
                          .pairs = ANGLE_PAIRS,
                          .neox = t->neox,
                          .divided = t->neox,
                          .gain = t->gain};
    table.positions = mirror_add(&m, t->positions, sizeof t->positions);
    table.rows = mirror_add(&m, t->rows, sizeof t->rows);
    table.rates = mirror_add(&m, rates, sizeof rates);
    table.divisors = t->neox ? mirror_add(&m, t->divisors, sizeof t->divisors) : NULL;
    mirror_launch(&m, task->program, gpu_angles_launch(&table),
                  (launch_table){&table, sizeof table, 4});
    return mirror_finish(&m);
}

static bsk_status run_ranking(const worker_task *task, ranking_trial *t)
{
    mirror m = {task->gpu};
    ranking_table table = {.number_stride = {4 * (int64_t)t->step, sizeof *t->numbers},
                           .place_stride = {4, sizeof *t->places},
                           .rows = {RANKED_ROWS, RANKED_ROWS, 1},
                           .width = t->width,
                           .k = t->count};
    table.numbers = mirror_add(&m, t->numbers, sizeof t->numbers);
    table.places = mirror_add(&m, t->places, sizeof t->places);
    mirror_launch(&m, task->program, gpu_ranking_launch(&table),
                  (launch_table){&table, sizeof table, 2});
    return mirror_finish(&m);
}

static bsk_status check_lone(const worker_task *task, worker_reply *reply)
{
    return check_lone_with(task, run_angles, run_ranking);
}

static void build_picked(ir_builder *b, const worker_task *task)
{
    gpu_picked_build(b, &task->formats[0]->gpu_layout);
}

/* Rows of two panels, with more chunks than a block has threads. */
static bsk_status check_picked(const worker_task *task, worker_reply *reply)
{
    enum { ROWS = 40, PICKS = 2, LEAST_COLS = 65 * CHUNK + 1 };
    enum { MOST_COLS = LEAST_COLS + FORMAT_MAX_ELEMENTS };
    const int64_t block = task->formats[0]->format->elements;
    trial_weights weights = {task->formats[0], ROWS, ceil_div(LEAST_COLS, block) * block};
    int64_t picks[PICKS] = {ROWS - 1, 5};
    float gathered[PICKS][MOST_COLS] = {0};
    mirror m = {task->gpu};
    picked_table table = {.index_stride = {sizeof *picks},
                          .output_stride = {sizeof *gathered},
                          .rows = {PICKS, PICKS, 1},
                          .cols = (int32_t)weights.cols,
                          .limit = ROWS,
                          .wide_index = true};
    table.fault = mirror_fault(&m);
    table.weights = mirror_weights(&m, task, &weights);
    table.index = mirror_add(&m, picks, sizeof picks);
    table.output = mirror_add(&m, gathered, sizeof gathered);
    mirror_launch(&m, task->program, gpu_gather_launch(&table),
                  (launch_table){&table, sizeof table, 4});
    bsk_status status = mirror_finish(&m);
    for (int pick = 0; pick < PICKS && !status; pick++) {
        const double *row = weights.values + picks[pick] * weights.cols;
        double largest = 0;
        for (int64_t i = 0; i < weights.cols; i++)
            largest = fmax(largest, fabs(row[i]));
        for (int i = 0; i < MOST_COLS && !status; i++)
            if (!(fabs((double)gathered[pick][i] - (i < weights.cols ? row[i] : 0)) <=
                  1e-6 * largest))
                status = FAIL(BSK_NO_KERNEL, "column %d of a gathered row is wrong", i);
    }
    free(weights.values);
    return status;
}

const worker_operation worker_gpu_rows = {"gpu-rows", build_rows, check_rows};
const worker_operation worker_gpu_lone = {"gpu-lone", build_lone, check_lone};
const worker_operation worker_gpu_picked = {"gpu-picked", build_picked, check_picked};
