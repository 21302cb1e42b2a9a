#include "runtime/gpu/layouts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/matmul.h"
#include "runtime/sharing/setting.h"

static const double least_budget = 20; /* seconds */
static const double budget_share = 0.3;
static const double effort = 1e8;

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
static void race(tuning_run *run, const problem_shape *shape, const device_setting *setting)
{
    format_entry formats[SLAB_ORDERS];
    shape_entry shapes[SLAB_ORDERS] = {0};
    for (int order = 0; order < SLAB_ORDERS; order++) {
        formats[order] = *shape->formats[0];
        formats[order].gpu_layout.order = (slab_order)order;
        shapes[order].key = *shape;
        shapes[order].key.formats[0] = &formats[order];
    }
    setting_race(&(setting_contest){
        run, setting, {run->context, run->context}, {shapes, shapes + 1}, budget_share, effort});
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
