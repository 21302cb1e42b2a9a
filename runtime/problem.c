#include "runtime/problem.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

choice_key problem_key(const bsk_context *context, const problem_space *space)
{
    const problem_shape *shape = space->shape;
    const operation *op = shape->operation;
    choice_key key = {.bucket = op->buckets[space->bucket].first,
                      .revision = op->revision,
                      .value_cols = shape->sizes.value_cols,
                      .group_size = shape->sizes.group,
                      .rows = shape->sizes.rows,
                      .cols = shape->sizes.cols,
                      .threads = context->params.threads};
    uint64_t hash = shape->formats[0]->format->hash;
    if (shape->formats[1])
        hash = 3 * hash + shape->formats[1]->format->hash;
    snprintf(key.format_hash, sizeof key.format_hash, "%016" PRIx64, hash);
    snprintf(key.operation, sizeof key.operation, "%s", op->name);
    snprintf(key.device, sizeof key.device, "%s", context->device_key);
    snprintf(key.layout, sizeof key.layout, "%s%s", op->layout,
             op->variant ? op->variant(shape) : "");
    snprintf(key.error_limit, sizeof key.error_limit, "%s",
             space->float_activations ? FLOAT_ERROR_LIMIT : "default");
    return key;
}

/* A row may come from anywhere: knobs outside the template's space are a miss. */
static bool read_knobs(const problem_space *space, const stored_choice *choice, knob_set *knobs)
{
    const knob_table *table = space->shape->operation->knobs;
    *knobs = knobs_unset(table);
    return knobs_parse(table, choice->knobs, knobs) && space_holds(space, knobs);
}

static bool is_usable(void *space, const stored_choice *choice)
{
    knob_set knobs;
    return read_knobs(space, choice, &knobs);
}

tuning_problem problem_look_up(bsk_context *context, shape_entry *shape, int bucket, int64_t count)
{
    tuning_problem p = {
        .shape = shape, .count = count, .space = shape_space(context, shape, bucket)};
    const choice_key key = problem_key(context, &p.space);
    stored_choice choice;
    if (cache_find_choice(context->cache, &key, is_usable, &p.space, &choice)) {
        p.source = CHOICE_OWN;
        p.record = choice;
    } else if (cache_find_nearest(context->cache, &key, is_usable, &p.space, &choice)) {
        const bool same_shape = choice.key.rows == key.rows && choice.key.cols == key.cols;
        p.source = same_shape ? CHOICE_OTHER_THREADS : CHOICE_NEAREST;
    }
    const operation *op = shape->key.operation;
    if (p.source == CHOICE_DEFAULT || !read_knobs(&p.space, &choice, &p.knobs))
        p.knobs = op->default_knobs(&p.space);
    else if (p.source == CHOICE_NEAREST && op->adapt)
        p.knobs = op->adapt(&p.space, p.knobs);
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
    /* A worker that is still there has judged the kernel, so foreign knobs are not tried again. */
    const bool refused = problem->record.origin != ORIGIN_HERE && context->worker.process;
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
    if (refused)
        snprintf(problem->record.refused, sizeof problem->record.refused, "%s", knobs);
    if (!status)
        context_log(context, BSK_LOG_WARNING, "for %s, a plainer kernel replaces %s: %s", what,
                    knobs, reason);
    return status;
}

/* As cache_store_choice ranks them. */
static bool is_better(const stored_choice *x, const stored_choice *y)
{
    return (x->seconds > 0) != (y->seconds > 0) ? x->seconds > 0 : x->effort > y->effort;
}

static void store_choice(bsk_context *context, tuning_problem *p, const kernel_entry *kernel,
                         bool force)
{
    const problem_shape *shape = &p->shape->key;
    stored_choice *record = &p->record;
    record->key = problem_key(context, &p->space);
    record->error = kernel->error;
    record->uses = p->count < INT32_MAX ? p->count : INT32_MAX;
    knobs_print(shape->operation->knobs, &p->knobs, record->knobs);
    snprintf(record->format, sizeof record->format, "%s", shape->formats[0]->format->name);
    snprintf(record->value_format, sizeof record->value_format, "%s",
             shape->formats[1] ? shape->formats[1]->format->name : "");
    snprintf(record->build, sizeof record->build, "%s", build_id);
    cache_store_choice(context->cache, record, force);
}

/* Of several processes that search at once, the first to store a winner decides for all. */
bsk_status problem_settle(bsk_context *context, tuning_problem *problem, bool overwrite)
{
    stored_choice own;
    const choice_key key = problem_key(context, &problem->space);
    const bool stored = cache_find_own_choice(context->cache, &key, &own);
    const bool known = stored && is_usable(&problem->space, &own);
    if (problem->searched && known && !overwrite && !is_better(&problem->record, &own)) {
        read_knobs(&problem->space, &own, &problem->knobs);
        problem->record = own;
    }
    kernel_entry *kernel;
    bsk_status status;
    if ((status = problem_kernel(context, problem, &kernel)) ||
        (status = kernel_adopt(context, kernel)))
        return status;
    const stored_choice *record = &problem->record;
    const bool replaces =
        (overwrite && record->seconds > 0) ||
        (known && record->refused[0] && strcmp(record->refused, own.refused) != 0);
    if (record->origin == ORIGIN_HERE && (!known || replaces || is_better(record, &own)))
        store_choice(context, problem, kernel, replaces || stored != known);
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
    const problem_cost cost = op->cost(&problem->space, &problem->knobs, tokens);
    bsk_result result = {
        .shape = shape_in_public(&problem->shape->key, problem->count),
        .tokens = tokens,
        .seconds = record->seconds,
        .default_seconds = record->default_seconds,
        .bytes = cost.bytes,
        .products = cost.products,
        .error = record->error,
        .tuned = record->seconds > 0,
        .provisional = record->provisional,
    };
    knobs_print(op->knobs, &problem->knobs, result.knobs);
    if (ceilings->read_bytes > 0) {
        const double rate = cost.integer ? ceilings->integer_products : ceilings->float_products;
        result.ceiling_seconds =
            fmax(cost.bytes / ceilings->read_bytes, rate > 0 ? cost.products / rate : 0);
    }
    return result;
}
