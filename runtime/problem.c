#include "runtime/problem.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static choice_key key_of(const bsk_context *context, const tuning_problem *p)
{
    return (choice_key){
        .device = context->device_key,
        .error_limit = p->space.float_activations ? "float32" : "default",
        .operation = "matmul",
        .layout = LAYOUT_NAME,
        .format_hash = p->shape->format->format->hash,
        .revision = MATMUL_REVISION,
        .bucket = token_buckets[p->bucket].first,
        .threads = context->params.threads,
        .rows = p->shape->rows,
        .cols = p->shape->cols,
    };
}

/* A row may come from anywhere: knobs outside the template's space are a miss. */
static bool take_knobs(tuning_problem *p, const stored_choice *choice)
{
    matmul_knobs knobs;
    memset(&knobs, -1, sizeof knobs);
    if (!matmul_knobs_parse(choice->knobs, &knobs) || !matmul_knobs_valid(&p->space, &knobs))
        return false;
    p->knobs = knobs;
    return true;
}

tuning_problem problem_look_up(bsk_context *context, shape_entry *shape, int bucket, int64_t count)
{
    tuning_problem p = {.shape = shape,
                        .bucket = bucket,
                        .count = count,
                        .space = {&shape->format->layout, context->cpu.target, bucket,
                                  context->params.float_activations}};
    p.knobs = matmul_default_knobs(&p.space);
    const choice_key key = key_of(context, &p);
    choice_key found;
    stored_choice choice;
    if (cache_find_choice(context->cache, &key, &choice) && take_knobs(&p, &choice)) {
        p.source = CHOICE_OWN;
        p.record = choice;
    } else if (cache_find_nearest(context->cache, &key, &found, &choice) &&
               take_knobs(&p, &choice)) {
        p.source = found.rows == key.rows && found.cols == key.cols ? CHOICE_OTHER_THREADS
                                                                    : CHOICE_NEAREST;
    }
    return p;
}

bsk_status problem_kernel(bsk_context *context, tuning_problem *problem, kernel_entry **kernel)
{
    const format_entry *format = problem->shape->format;
    bsk_status status = kernel_obtain(context, format, &problem->knobs, WORKER_PATIENCE, kernel);
    if (status != BSK_NO_KERNEL)
        return status;
    char knobs[KNOBS_TEXT], reason[MESSAGE_SIZE];
    matmul_knobs_print(&problem->knobs, knobs);
    snprintf(reason, sizeof reason, "%s", bsk_last_error());
    const matmul_knobs fallbacks[] = {matmul_default_knobs(&problem->space),
                                      matmul_simplest_knobs(&problem->space)};
    for (int i = 0; i < 2 && status == BSK_NO_KERNEL; i++) {
        if (matmul_knobs_equal(&problem->knobs, &fallbacks[i]))
            continue;
        problem->knobs = fallbacks[i];
        status = kernel_obtain(context, format, &problem->knobs, WORKER_PATIENCE, kernel);
    }
    /* With no effort, this never replaces a stored winner: the failure may be a passing one. */
    problem->record = (stored_choice){0};
    if (!status)
        context_log(context, BSK_LOG_WARNING, "a plainer kernel replaces %s with %s: %s",
                    format->format->name, knobs, reason);
    return status;
}

/* Of several processes that race on a cold cache, the first to store a choice wins in the file. */
static void store_choice(bsk_context *context, tuning_problem *p, const kernel_entry *kernel,
                         bool overwrite)
{
    const choice_key key = key_of(context, p);
    stored_choice stored;
    tuning_problem other = *p;
    const bool sound =
        cache_find_choice(context->cache, &key, &stored) && take_knobs(&other, &stored);
    if (sound && !overwrite && stored.effort >= p->record.effort)
        return;
    p->record.error = kernel->error;
    matmul_knobs_print(&p->knobs, p->record.knobs);
    snprintf(p->record.format_name, sizeof p->record.format_name, "%s",
             p->shape->format->format->name);
    cache_store_choice(context->cache, &key, &p->record, overwrite || !sound);
}

bsk_status problem_settle(bsk_context *context, tuning_problem *problem, bool overwrite)
{
    kernel_entry *kernel;
    bsk_status status;
    if ((status = problem_kernel(context, problem, &kernel)) ||
        (status = kernel_adopt(context, kernel)))
        return status;
    store_choice(context, problem, kernel, overwrite);
    const matmul_kernel bound =
        matmul_bind(&kernel->module, problem->space.layout, problem->space.target, &problem->knobs);
    if ((status = workspace_reserve(&context->space, &bound.plan, problem->shape->cols,
                                    context->params.threads)))
        return status;
    problem->shape->kernels[problem->bucket] = bound;
    problem->settled = true;
    return BSK_OK;
}

bsk_status problem_time(bsk_context *context, const tuning_problem *problem,
                        const matmul_knobs *knobs, int64_t tokens, double effort, double patience,
                        worker_reply *reply)
{
    const shape_entry *shape = problem->shape;
    const worker_request request = {.job = JOB_TIME,
                                    .knobs = *knobs,
                                    .rows = shape->rows,
                                    .cols = shape->cols,
                                    .tokens = tokens,
                                    .effort = effort};
    kernel_entry *kernel;
    const bsk_status status = kernel_obtain(context, shape->format, knobs, patience, &kernel);
    return status ? status
                  : ask_worker(context, request, shape->format, &kernel->binary, patience, reply);
}

bsk_result problem_result(const tuning_problem *problem, int64_t tokens,
                          const stored_ceilings *ceilings)
{
    const shape_entry *shape = problem->shape;
    const stored_choice *record = &problem->record;
    bsk_result result = {
        .shape = {shape->format->format->name, shape->rows, shape->cols, problem->count},
        .tokens = tokens,
        .seconds = record->seconds,
        .default_seconds = record->default_seconds,
        .error = record->error,
        .tuned = record->seconds > 0,
        .provisional = record->provisional,
    };
    matmul_knobs_print(&problem->knobs, result.knobs);
    if (ceilings->read_bytes > 0) {
        const bool floats = problem->knobs.value[KNOB_ACTIVATIONS] == ACTIVATIONS_FLOAT;
        const double bytes =
            (double)shape->rows * (double)format_row_bytes(shape->format->format, shape->cols);
        const double products = (double)shape->rows * (double)shape->cols * (double)tokens;
        result.ceiling_seconds =
            fmax(bytes / ceilings->read_bytes,
                 products / (floats ? ceilings->float_products : ceilings->integer_products));
    }
    return result;
}
