/* The worker's entries for the graph's untuned GPU kernels. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/graph/check_rows.h"
#include "runtime/graph/reference.h"
#include "runtime/graph_gpu/mirror.h"
#include "runtime/worker/reference.h"
#include "templates/graph_gpu/kernels.h"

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
static bsk_status run_rows(const worker_task *task, const kernel_arg *args,
                           const trial_memory *memory)
{
    static unsigned runs;
    const row_program *program = task->spec;
    const int32_t inner = (int32_t)args[ROWS_INNER].number,
                  outer = (int32_t)args[ROWS_OUTER].number;
    const int32_t width = (int32_t)args[ROWS_WIDTH].number;
    rows_table table = {.rows = {inner * outer, inner, outer},
                        .width = runs++ % 2 ? width / 4 : width,
                        .turned = (int32_t)args[ROWS_TURNED].number};
    memcpy(table.numbers, args[ROWS_NUMBERS].pointer, sizeof table.numbers);
    mirror m = {task->gpu};
    const kernel_arg *arg = args + ROWS_OPERANDS;
    for (int i = 0; i < program->operand_count; i++, arg += OPERAND_ARGS) {
        table.data[i] = mirror_add(&m, memory[i].bytes, memory[i].size);
        table.operands[i].stride[0] = arg[OPERAND_INNER].number;
        table.operands[i].stride[1] = arg[OPERAND_OUTER].number;
        table.operands[i].step = arg[OPERAND_STEP].number;
        table.operands[i].limit = arg[OPERAND_LIMIT].number;
    }
    const weight_format *formats[MAX_FORMATS];
    list_formats(task, formats);
    const gpu_launch launch = gpu_rows_launch(program, formats, &table);
    table.width = width;
    table.fault = m.status ? NULL : sequence_fault(m.sequence);
    mirror_launch(&m, task->program, launch,
                  (launch_table){&table, sizeof table, 1 + program->operand_count});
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

static bsk_status check_angles(const worker_task *task, bool neox)
{
    enum { TOKENS = 3, PAIRS = 70 };
    int32_t positions[TOKENS] = {-3, 77, 1 << 17};
    int64_t rates[PAIRS];
    float divisors[PAIRS], rows[TOKENS][2][2 * PAIRS] = {0};
    for (int pair = 0; pair < PAIRS; pair++) {
        rates[pair] = llround(ldexp(0.16 * pow(0.85, pair), TURN_BITS));
        divisors[pair] = neox ? 0.7f + 0.37f * (float)pair : 1;
    }
    mirror m = {task->gpu};
    angles_table table = {.position_stride = 4,
                          .divisor_stride = 4,
                          .tokens = TOKENS,
                          .pairs = PAIRS,
                          .neox = neox,
                          .divided = neox,
                          .gain = 2};
    table.positions = mirror_add(&m, positions, sizeof positions);
    table.rows = mirror_add(&m, rows, sizeof rows);
    table.rates = mirror_add(&m, rates, sizeof rates);
    table.divisors = neox ? mirror_add(&m, divisors, sizeof divisors) : NULL;
    mirror_launch(&m, task->program, gpu_angles_launch(&table),
                  (launch_table){&table, sizeof table, 4});
    const bsk_status status = mirror_finish(&m);
    for (int i = 0; i < TOKENS * 2 * PAIRS && !status; i++) {
        const int token = i / (2 * PAIRS), at = i % (2 * PAIRS), pair = neox ? at % PAIRS : at / 2;
        const double turns = ldexp((double)rates[pair], -TURN_BITS) / (double)divisors[pair];
        const double angle = 2 * M_PI * turns * positions[token];
        const double sine = (neox ? at >= PAIRS : at % 2) ? sin(angle) : -sin(angle);
        if (!(hypot((double)rows[token][0][at] - 2 * cos(angle),
                    (double)rows[token][1][at] - 2 * sine) < 1e-5))
            return FAIL(BSK_NO_KERNEL, "pair %d turns wrongly at position %d", pair,
                        positions[token]);
    }
    return status;
}

static bsk_status check_ranking(const worker_task *task)
{
    enum { ROWS = 2, WIDTH = 150, K = 90 };
    float numbers[ROWS][WIDTH];
    int32_t places[ROWS][K];
    random_source random = {1};
    for (int i = 0; i < ROWS * WIDTH; i++)
        numbers[i / WIDTH][i % WIDTH] = (float)(random_below(&random, 80) - 40) / 8;
    memset(places, 0xff, sizeof places);
    mirror m = {task->gpu};
    ranking_table table = {.number_stride = {4, sizeof *numbers},
                           .place_stride = {4, sizeof *places},
                           .rows = {ROWS, ROWS, 1},
                           .width = WIDTH,
                           .k = K};
    table.numbers = mirror_add(&m, numbers, sizeof numbers);
    table.places = mirror_add(&m, places, sizeof places);
    mirror_launch(&m, task->program, gpu_ranking_launch(&table),
                  (launch_table){&table, sizeof table, 2});
    const bsk_status status = mirror_finish(&m);
    for (int i = 0; i < ROWS * WIDTH && !status; i++) {
        const float *row = numbers[i / WIDTH];
        int rank = 0;
        for (int other = 0; other < WIDTH; other++)
            rank +=
                row[other] > row[i % WIDTH] || (row[other] == row[i % WIDTH] && other < i % WIDTH);
        if (rank < K && places[i / WIDTH][rank] != i % WIDTH)
            return FAIL(BSK_NO_KERNEL, "rank %d of a row is not its element %d", rank, i % WIDTH);
    }
    return status;
}

static bsk_status check_lone(const worker_task *task, worker_reply *reply)
{
    bsk_status status = check_angles(task, false);
    if (!status)
        status = check_angles(task, true);
    return status ? status : check_ranking(task);
}

static void build_picked(ir_builder *b, const worker_task *task)
{
    gpu_picked_build(b, &task->formats[0]->gpu_layout);
}

/* Three experts that start inside panels, with more chunks in a row than any team has threads. */
enum { EXPERTS = 3, EXPERT_ROWS = 16, PICKS = 2, LEAST_COLS = 65 * CHUNK + 1 };
enum { MOST_COLS = LEAST_COLS + FORMAT_MAX_ELEMENTS };

typedef struct {
    int64_t cols;
    uint8_t *file;
    int64_t picks[PICKS];
    float input[PICKS][MOST_COLS], gathered[PICKS][MOST_COLS], products[PICKS][EXPERT_ROWS];
    double row[MOST_COLS];
} picked_trial;

static bsk_status run_picked(const worker_task *task, picked_trial *t)
{
    const gpu_layout *layout = &task->formats[0]->gpu_layout;
    gpu_matrix matrix = {task->gpu, task->packer, layout, (int64_t)EXPERTS * EXPERT_ROWS, t->cols};
    mirror m = {task->gpu};
    picked_table table = {.index_stride = {8},
                          .output_stride = {sizeof *t->gathered},
                          .input_stride = {sizeof *t->input},
                          .rows = {PICKS, PICKS, 1},
                          .cols = (int32_t)t->cols,
                          .limit = EXPERTS,
                          .wide_index = true,
                          .expert_rows = EXPERT_ROWS};
    table.index = mirror_add(&m, t->picks, sizeof t->picks);
    table.input = mirror_add(&m, t->input, sizeof t->input);
    table.output = mirror_add(&m, t->gathered, sizeof t->gathered);
    void *packed = NULL;
    const size_t size = (size_t)gpu_packed_bytes(layout, matrix.rows, matrix.cols);
    if (!m.status && !(m.status = sequence_memory(m.sequence, size, &packed))) {
        table.weights = matrix.bytes = packed;
        table.fault = sequence_fault(m.sequence);
        m.status = gpu_pack(&matrix, t->file);
    }
    const launch_table whole = {&table, sizeof table, 5};
    mirror_launch(&m, task->program, gpu_gather_launch(&table), whole);
    table.output = mirror_add(&m, t->products, sizeof t->products);
    table.output_stride[0] = sizeof *t->products;
    mirror_launch(&m, task->program, gpu_experts_launch(&table), whole);
    return mirror_finish(&m);
}

static bsk_status compare_pick(const weight_format *format, picked_trial *t, int pick)
{
    const int64_t row_bytes = format_row_bytes(format, t->cols);
    double largest = 0, product, magnitude;
    reference_read(format, t->file + t->picks[pick] * row_bytes, format->bytes, t->cols, t->row);
    for (int64_t i = 0; i < t->cols; i++)
        largest = fmax(largest, fabs(t->row[i]));
    for (int64_t i = 0; i < MOST_COLS; i++)
        if (!(fabs((double)t->gathered[pick][i] - (i < t->cols ? t->row[i] : 0)) <= 1e-6 * largest))
            return FAIL(BSK_NO_KERNEL, "column %d of a gathered row is wrong", (int)i);
    for (int row = 0; row < EXPERT_ROWS; row++) {
        reference_read(format, t->file + (t->picks[pick] * EXPERT_ROWS + row) * row_bytes,
                       format->bytes, t->cols, t->row);
        reference_matmul(t->row, 1, t->cols, t->input[pick], &product, &magnitude);
        if (!(fabs((double)t->products[pick][row] - product) <= 1e-5 * magnitude))
            return FAIL(BSK_NO_KERNEL, "row %d of an expert gives %g, not %g", row,
                        (double)t->products[pick][row], product);
    }
    return BSK_OK;
}

static bsk_status check_picked(const worker_task *task, worker_reply *reply)
{
    const weight_format *format = task->formats[0]->format;
    const int64_t blocks = ceil_div(LEAST_COLS, format->elements);
    const int64_t all_blocks = blocks * EXPERTS * EXPERT_ROWS;
    picked_trial *t = calloc(1, sizeof *t + (size_t)(all_blocks * format->bytes));
    if (!t)
        return OUT_OF_MEMORY();
    random_source random = {1};
    t->cols = blocks * format->elements;
    t->file = (uint8_t *)(t + 1);
    random_blocks(&random, format, all_blocks, t->file);
    for (int pick = 0; pick < PICKS; pick++) {
        t->picks[pick] = EXPERTS - 1 - pick;
        for (int64_t i = 0; i < MOST_COLS; i++)
            t->input[pick][i] = i < t->cols ? (float)random_normal(&random) : NAN;
    }
    bsk_status status = run_picked(task, t);
    for (int pick = 0; pick < PICKS && !status; pick++)
        status = compare_pick(format, t, pick);
    free(t);
    return status;
}

const worker_operation worker_gpu_rows = {"gpu-rows", build_rows, check_rows};
const worker_operation worker_gpu_lone = {"gpu-lone", build_lone, check_lone};
const worker_operation worker_gpu_picked = {"gpu-picked", build_picked, check_picked};
