#include "runtime/gpu/layouts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/matmul.h"
#include "runtime/sharing/setting.h"
#include "tuner/tuner.h"

static const double least_budget = 20; /* seconds */
static const double budget_share = 0.3;
static const double effort = 1e8;
/* Defaults stand for tuned kernels here, and one shape for all, so a narrow win is not enough. */
static const double largest_ratio = 0.97;
enum { ROUNDS = 7 };

static device_setting setting_of(const problem_shape *shape)
{
    const knob_row *row = &gpu_knob_table.rows[GPU_KNOB_LAYOUT];
    return (device_setting){row->name, shape->formats[0], row->labels};
}

/* The shape's format, if its order may still change. A twin is not listed, and keeps the default.
 */
static format_entry *open_format(bsk_context *context, const problem_shape *shape)
{
    if (shape->operation != &gpu_matmul_operation || shape->formats[0]->keeps_layout)
        return NULL;
    format_entry *format = context->formats;
    while (format && format != shape->formats[0])
        format = format->next;
    return format;
}

void layout_recall(bsk_context *context, const problem_shape *shape)
{
    format_entry *format = open_format(context, shape);
    const device_setting setting = setting_of(shape);
    if (format)
        format->gpu_layout.order = (slab_order)max_i64(setting_find(context, &setting), ORDER_ROWS);
}

void layout_keep(bsk_context *context, const problem_shape *shape)
{
    format_entry *format = open_format(context, shape);
    if (format)
        format->keeps_layout = true;
}

/* Each order has a copy of the format, and a shape that no context knows. */
typedef struct {
    tuning_run *run;
    format_entry formats[SLAB_ORDERS];
    shape_entry shapes[SLAB_ORDERS];
} layout_contest;

/* The geometric mean of the default kernels' seconds for one token and for many. */
static double sample_order(void *user, int order)
{
    layout_contest *c = user;
    bsk_context *context = c->run->context;
    shape_entry *shape = &c->shapes[order];
    double product = 1;
    for (int bucket = 0; bucket < GPU_BUCKET_COUNT; bucket += GPU_BUCKET_COUNT - 1) {
        const tuning_problem problem = {.shape = shape,
                                        .space = shape_space(context, shape, bucket)};
        const knob_set knobs = gpu_matmul_operation.default_knobs(&problem.space);
        const double left = budget_share * c->run->budget - run_clock(c->run);
        worker_reply reply;
        if (left <= 0 || !run_goes_on(c->run, &problem) ||
            problem_time(context, &problem, &knobs, problem_tokens(&problem), effort, left, &reply))
            return HUGE_VAL;
        product *= reply.seconds;
    }
    return sqrt(product);
}

static void race(tuning_run *run, const problem_shape *shape, const device_setting *setting)
{
    layout_contest c = {run};
    for (int order = 0; order < SLAB_ORDERS; order++) {
        c.formats[order] = *shape->formats[0];
        c.formats[order].gpu_layout.order = (slab_order)order;
        c.shapes[order].key = *shape;
        c.shapes[order].key.formats[0] = &c.formats[order];
    }
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){SLAB_ORDERS, ROUNDS, ROUNDS, sample_order, NULL, &c});
    if (!isfinite(outcome.cost[ORDER_ROWS] + outcome.cost[ORDER_CHUNKS]))
        return;
    const int winner = outcome.ratio[outcome.winner] < largest_ratio ? outcome.winner : ORDER_ROWS;
    setting_store(run, setting, winner, outcome.cost[ORDER_ROWS] * outcome.ratio[winner],
                  outcome.cost[ORDER_ROWS]);
    context_log(run->context, BSK_LOG_INFO,
                "%s by chunks takes %.2f of the time by rows, so its layout is %s",
                shape->formats[0]->format->name, outcome.ratio[ORDER_CHUNKS],
                setting->options[winner]);
}

static double weights_in(const bsk_shape *shape)
{
    return (double)shape->rows * (double)shape->cols * fmax((double)shape->count, 1);
}

static int by_weights(const void *x, const void *y)
{
    return (weights_in(x) < weights_in(y)) - (weights_in(x) > weights_in(y));
}

/* A format races on its heaviest shape, and the heaviest go first. */
void layout_race(tuning_run *run)
{
    const size_t count = run->params->shape_count;
    if (!run->context->gpu || run->budget < least_budget || !count)
        return;
    bsk_shape *shapes = calloc(count, sizeof *shapes);
    const format_entry **raced = calloc(count + 1, sizeof(format_entry *));
    if (shapes && raced)
        qsort(memcpy(shapes, run->params->shapes, count * sizeof *shapes), count, sizeof *shapes,
              by_weights);
    for (size_t i = 0; shapes && raced && i < count && !run->cancelled; i++) {
        problem_shape shape;
        if (shapes[i].operation != BSK_MATMUL || shape_key(run->context, &shapes[i], &shape))
            continue;
        const format_entry **seen = raced;
        while (*seen && *seen != shape.formats[0])
            seen++;
        const device_setting setting = setting_of(&shape);
        if (!*seen && setting_is_open(run, &setting)) {
            run_share_turn(run);
            race(run, &shape, &setting);
        }
        *seen = shape.formats[0];
    }
    free(shapes);
    free(raced);
}
