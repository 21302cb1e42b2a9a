#include "runtime/problem.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Sizes that have no column of their own are part of the layout, so they must match exactly. */
typedef struct {
    char layout[128];
} key_text;

static choice_key key_of(const bsk_context *context, const tuning_problem *p, key_text *text)
{
    const problem_shape *shape = &p->shape->key;
    const operation *op = shape->operation;
    uint64_t hash = shape->formats[0]->format->hash;
    snprintf(text->layout, sizeof text->layout, "%s", op->layout);
    if (shape->formats[1]) {
        hash = 3 * hash + shape->formats[1]->format->hash;
        snprintf(text->layout, sizeof text->layout, "%s value_cols=%lld group=%lld", op->layout,
                 (long long)shape->sizes.value_cols, (long long)shape->sizes.group);
    }
    return (choice_key){
        .device = context->device_key,
        .error_limit = p->space.float_activations ? "float32" : "default",
        .operation = op->name,
        .layout = text->layout,
        .format_hash = hash,
        .revision = op->revision,
        .bucket = op->buckets[p->space.bucket].first,
        .threads = context->params.threads,
        .rows = shape->sizes.rows,
        .cols = shape->sizes.cols,
    };
}

/* A row may come from anywhere: knobs outside the template's space are a miss. */
static bool take_knobs(tuning_problem *p, const stored_choice *choice)
{
    const knob_table *table = p->shape->key.operation->knobs;
    knob_set knobs = knobs_unset(table);
    if (!knobs_parse(table, choice->knobs, &knobs) || !space_holds(&p->space, &knobs))
        return false;
    p->knobs = knobs;
    return true;
}

tuning_problem problem_look_up(bsk_context *context, shape_entry *shape, int bucket, int64_t count)
{
    tuning_problem p = {
        .shape = shape, .count = count, .space = shape_space(context, shape, bucket)};
    p.knobs = shape->key.operation->default_knobs(&p.space);
    key_text text;
    const choice_key key = key_of(context, &p, &text);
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

int problem_tokens(const tuning_problem *problem)
{
    return problem->shape->key.operation->buckets[problem->space.bucket].typical;
}

static void name_formats(const problem_shape *shape, char *name, size_t size)
{
    const format_entry *second = shape->formats[1];
    if (snprintf(name, size, "%s%s%s", shape->formats[0]->format->name, second ? "/" : "",
                 second ? second->format->name : "") >= (int)size)
        name[size - 2] = '~';
}

void problem_name(const tuning_problem *problem, char name[PROBLEM_NAME])
{
    const problem_shape *shape = &problem->shape->key;
    char formats[2 * FORMAT_MAX_NAME];
    name_formats(shape, formats, sizeof formats);
    snprintf(name, PROBLEM_NAME, "%s%s %lldx%lld, %d tokens",
             shape->operation->kind == BSK_ATTENTION ? "attention " : "", formats,
             (long long)shape->sizes.rows, (long long)shape->sizes.cols, problem_tokens(problem));
}

static bsk_status obtain(bsk_context *context, const tuning_problem *problem, kernel_entry **kernel)
{
    problem_spec spec;
    const kernel_request request = space_request(&problem->space, &problem->knobs, &spec);
    return kernel_obtain(context, &request, WORKER_PATIENCE, kernel);
}

bsk_status problem_kernel(bsk_context *context, tuning_problem *problem, kernel_entry **kernel)
{
    const operation *op = problem->shape->key.operation;
    bsk_status status = obtain(context, problem, kernel);
    if (status != BSK_NO_KERNEL)
        return status;
    char what[PROBLEM_NAME], knobs[KNOBS_TEXT], reason[MESSAGE_SIZE];
    problem_name(problem, what);
    knobs_print(op->knobs, &problem->knobs, knobs);
    snprintf(reason, sizeof reason, "%s", bsk_last_error());
    const knob_set fallbacks[] = {op->default_knobs(&problem->space),
                                  op->simplest_knobs(&problem->space)};
    for (int i = 0; i < 2 && status == BSK_NO_KERNEL; i++) {
        if (knobs_equal(&problem->knobs, &fallbacks[i]))
            continue;
        problem->knobs = fallbacks[i];
        status = obtain(context, problem, kernel);
    }
    /* With no effort, this never replaces a stored winner: the failure may be a passing one. */
    problem->record = (stored_choice){0};
    if (!status)
        context_log(context, BSK_LOG_WARNING, "for %s, a plainer kernel replaces %s: %s", what,
                    knobs, reason);
    return status;
}

/* Of several processes that race on a cold cache, the first to store a choice wins in the file. */
static void store_choice(bsk_context *context, tuning_problem *p, const kernel_entry *kernel,
                         bool overwrite)
{
    key_text text;
    const choice_key key = key_of(context, p, &text);
    stored_choice stored;
    tuning_problem other = *p;
    const bool sound =
        cache_find_choice(context->cache, &key, &stored) && take_knobs(&other, &stored);
    if (sound && !overwrite && stored.effort >= p->record.effort)
        return;
    p->record.error = kernel->error;
    knobs_print(p->shape->key.operation->knobs, &p->knobs, p->record.knobs);
    name_formats(&p->shape->key, p->record.format_name, sizeof p->record.format_name);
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
    status = shape_choose(context, problem->shape, problem->space.bucket, &problem->knobs, kernel);
    problem->settled = !status;
    return status;
}

bsk_status problem_time(bsk_context *context, const tuning_problem *problem, const knob_set *knobs,
                        int64_t tokens, double effort, double patience, worker_reply *reply)
{
    const worker_request job = {
        .job = JOB_TIME, .sizes = problem->shape->key.sizes, .tokens = tokens, .effort = effort};
    problem_spec spec;
    const kernel_request request = space_request(&problem->space, knobs, &spec);
    kernel_entry *kernel;
    const bsk_status status = kernel_obtain(context, &request, patience, &kernel);
    return status ? status : ask_worker(context, job, &request, &kernel->binary, patience, reply);
}

bsk_result problem_result(const tuning_problem *problem, int64_t tokens,
                          const stored_ceilings *ceilings)
{
    const operation *op = problem->shape->key.operation;
    const stored_choice *record = &problem->record;
    bsk_result result = {
        .shape = shape_in_public(&problem->shape->key, problem->count),
        .tokens = tokens,
        .seconds = record->seconds,
        .default_seconds = record->default_seconds,
        .error = record->error,
        .tuned = record->seconds > 0,
        .provisional = record->provisional,
    };
    knobs_print(op->knobs, &problem->knobs, result.knobs);
    if (ceilings->read_bytes > 0) {
        const problem_cost cost = op->cost(&problem->space, &problem->knobs, tokens);
        result.ceiling_seconds = fmax(
            cost.bytes / ceilings->read_bytes,
            cost.products / (cost.integer ? ceilings->integer_products : ceilings->float_products));
    }
    return result;
}
