/* Spending a budget over many problems, for bsk_tune and for an app's first run. */
#include "runtime/tune.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/formats/twin.h"
#include "runtime/gpu/layouts.h"
#include "runtime/search.h"
#include "runtime/width.h"

static const double tune_budget = 60;
static const double usable_share = 0.94;   /* of a budget: the last candidate and finals run over */
static const double least_for_a_group = 1; /* seconds */

/* A first run does not search for a shape with fewer weights in all: no gain would repay it. */
static const double fewest_weights = 16384;

typedef struct {
    tuning_problem *problems;
    tuning_problem **open; /* those that want a search */
    int count, open_count;
} problem_list;

/* The open problems of one family of shapes and one bucket. */
typedef struct {
    tuning_problem **members;
    int count;
    double claim; /* on the budget */
} problem_group;

static bsk_status list_allocate(problem_list *list, size_t shapes)
{
    *list = (problem_list){.problems = calloc(shapes * MAX_BUCKETS + 1, sizeof(tuning_problem)),
                           .open = calloc(shapes * MAX_BUCKETS + 1, sizeof(tuning_problem *))};
    return list->problems && list->open ? BSK_OK : OUT_OF_MEMORY();
}

static void list_free(problem_list *list)
{
    free(list->problems);
    free(list->open);
}

static void list_add(bsk_context *context, problem_list *list, shape_entry *shape, int64_t count)
{
    const int buckets = shape->key.operation->bucket_count;
    if (!shape->listed) {
        shape->listed = &list->problems[list->count];
        for (int bucket = 0; bucket < buckets; bucket++)
            list->problems[list->count++] = problem_look_up(context, shape, bucket, 0);
    }
    for (int bucket = 0; bucket < buckets; bucket++)
        shape->listed[bucket].count += count;
}

/* After the last list_add(). */
static void list_close(problem_list *list)
{
    for (int i = 0; i < list->count; i++)
        list->problems[i].shape->listed = NULL;
}

static double weight_of(const tuning_problem *p)
{
    return (double)p->count * p->shape->key.operation->cost(&p->space, &p->knobs, 1).products;
}

static int compare(double x, double y)
{
    return (x > y) - (x < y);
}

static int compare_groups(const tuning_problem *x, const tuning_problem *y)
{
    const int order = compare_families(&x->shape->key, &y->shape->key);
    return order ? order : x->space.bucket - y->space.bucket;
}

static int by_group_then_weight(const void *x, const void *y)
{
    const tuning_problem *first = *(tuning_problem *const *)x,
                         *second = *(tuning_problem *const *)y;
    const int order = compare_groups(first, second);
    return order ? order : compare(weight_of(second), weight_of(first));
}

/* The same on every machine, whatever its cache holds and in whichever order the shapes came. */
static int by_group_then_size(const void *x, const void *y)
{
    const tuning_problem *first = *(tuning_problem *const *)x,
                         *second = *(tuning_problem *const *)y;
    const problem_sizes *a = &first->shape->key.sizes, *b = &second->shape->key.sizes;
    const int order = compare_groups(first, second);
    return order                ? order
           : a->rows != b->rows ? compare((double)a->rows, (double)b->rows)
                                : compare((double)a->cols, (double)b->cols);
}

static int by_claim(const void *x, const void *y)
{
    return compare(((const problem_group *)y)->claim, ((const problem_group *)x)->claim);
}

/* An app's first budget cannot reach every group, and nearly all of an app's time goes to single
 * tokens and to prompts. */
static double claim_of(const tuning_run *run, const tuning_problem *p)
{
    const operation *op = p->shape->key.operation;
    const bool between = p->space.bucket > 0 && p->space.bucket < op->bucket_count - 1;
    return weight_of(p) * op->buckets[p->space.bucket].claim *
           (run->first_run && between ? 1e-3 : 1);
}

/* Gains from searching flatten out, so claims grow with the root of the work. */
static int form_groups(const tuning_run *run, problem_list *list, problem_group *groups)
{
    qsort(list->open, (size_t)list->open_count, sizeof(tuning_problem *), by_group_then_weight);
    int count = 0;
    for (int i = 0; i < list->open_count; i++) {
        if (i == 0 || compare_groups(list->open[i - 1], list->open[i]))
            groups[count++] = (problem_group){.members = &list->open[i]};
        problem_group *group = &groups[count - 1];
        group->count++;
        group->claim = hypot(group->claim, sqrt(claim_of(run, list->open[i])));
    }
    qsort(groups, (size_t)count, sizeof *groups, by_claim);
    return count;
}

static bool is_stopgap(const tuning_problem *p)
{
    return p->source == CHOICE_OWN && p->record.origin == ORIGIN_HERE && p->record.seconds == 0;
}

static bool wants_search(const tuning_run *run, const tuning_problem *p)
{
    if (run->first_run)
        return p->source < CHOICE_OTHER_THREADS && weight_of(p) >= fewest_weights;
    return run->params->force || p->record.effort < run->effort ||
           (run->params->pending && is_stopgap(p));
}

static void open_problems(const tuning_run *run, problem_list *list)
{
    for (int i = 0; i < list->count && run->budget > 0; i++)
        if (wants_search(run, &list->problems[i]))
            list->open[list->open_count++] = &list->problems[i];
}

/* Another process may have done the work while this one waited. */
static void drop_finished(tuning_run *run, problem_group *group)
{
    int kept = 0;
    for (int i = 0; i < group->count; i++) {
        tuning_problem *p = group->members[i];
        *p = problem_look_up(run->context, p->shape, p->space.bucket, p->count);
        if (wants_search(run, p))
            group->members[kept++] = p;
    }
    group->count = kept;
}

static bsk_status search_open(tuning_run *run, problem_list *list)
{
    problem_group *groups = calloc((size_t)list->open_count + 1, sizeof *groups);
    if (!groups)
        return OUT_OF_MEMORY();
    const int count = form_groups(run, list, groups);
    const double end = usable_share * run->budget;
    double claims = 0;
    for (int i = 0; i < count; i++)
        claims += groups[i].claim;
    bsk_status status = BSK_OK;
    for (int i = 0; i < count && !status && !run->cancelled && run_clock(run) < end; i++) {
        run_share_turn(run);
        drop_finished(run, &groups[i]);
        const double now = run_clock(run);
        const double share = fmax((end - now) * groups[i].claim / claims, least_for_a_group);
        if (groups[i].count && now < end)
            status = search_group(run, groups[i].members, groups[i].count, fmin(now + share, end));
        claims -= groups[i].claim;
    }
    free(groups);
    return status;
}

static bool has_every_choice(const shape_entry *shape)
{
    for (int bucket = 0; bucket < shape->key.operation->bucket_count; bucket++)
        if (!shape->choices[bucket].kernel)
            return false;
    return true;
}

/* Problems that got no search keep their choice or take the nearest, stored with `effort`. */
static bsk_status settle_the_rest(tuning_run *run, problem_list *list, double effort)
{
    bsk_status status = BSK_OK;
    cache_hold_choices(run->context->cache);
    for (tuning_problem *p = list->problems; p < list->problems + list->count && !status; p++) {
        if (p->settled || !run_goes_on(run, p))
            continue;
        if (p->source != CHOICE_OWN)
            *p = problem_look_up(run->context, p->shape, p->space.bucket, p->count);
        p->record.effort = fmax(p->record.effort, effort);
        status = problem_settle(run->context, p, false);
    }
    cache_release_choices(run->context->cache);
    if (!status && run->cancelled)
        return FAIL(BSK_CANCELLED, "tuning was stopped");
    for (int i = 0; i < list->count && !status; i++)
        list->problems[i].shape->ready = has_every_choice(list->problems[i].shape);
    return status;
}

bsk_status prepare_shapes(bsk_context *context)
{
    size_t shapes = 0;
    for (const shape_entry *shape = context->pending; shape; shape = shape->next_pending)
        shapes++;
    problem_list list;
    bsk_status status = list_allocate(&list, shapes);
    for (shape_entry *shape = context->pending; shape && !status; shape = shape->next_pending)
        if (shape->users && !shape->ready)
            list_add(context, &list, shape, shape->users);
    list_close(&list);
    tuning_run run = {.context = context,
                      .params = &(const bsk_tune_params){0},
                      .first_run = true,
                      .start = seconds_now(),
                      .budget = context->budget_left,
                      .effort = context->params.budget};
    open_problems(&run, &list);
    if (list.open_count) {
        context_log(context, BSK_LOG_INFO, "tuning %d new problems for up to %.1f s",
                    list.open_count, run.budget);
        status = search_open(&run, &list);
        context->budget_left -= run_clock(&run) / usable_share;
    }
    if (!status)
        status = settle_the_rest(&run, &list, 0);
    turn_end(&run.turn);
    if (!status)
        clear_pending(context);
    list_free(&list);
    return status;
}

bsk_status bsk_prepare(bsk_context *context)
{
    REQUIRE(context);
    context_enter(context);
    return context_leave(context, prepare_shapes(context));
}

static bsk_status list_shapes(bsk_context *context, const bsk_tune_params *params,
                              problem_list *list)
{
    bsk_status status = list_allocate(list, 2 * params->shape_count);
    for (size_t i = 0; i < params->shape_count && !status; i++) {
        const int64_t count = min_i64(max_i64(params->shapes[i].count, 1), INT32_MAX);
        shape_entry *shape;
        if ((status = find_shape(context, &params->shapes[i], &shape)))
            break;
        list_add(context, list, shape, count);
        if ((shape = twin_shape(context, shape)))
            list_add(context, list, shape, count);
    }
    list_close(list);
    return status;
}

/* A shard is a run of neighbours, so that few groups are searched twice. */
static void narrow(problem_list *list, const bsk_tune_params *params)
{
    int count = 0, kept = 0;
    for (tuning_problem *p = list->problems; p < list->problems + list->count; p++) {
        p->settled =
            (params->tokens && shape_bucket(p->shape, params->tokens) != p->space.bucket) ||
            (params->pending && !is_stopgap(p));
        if (!p->settled)
            list->open[count++] = p;
    }
    qsort(list->open, (size_t)count, sizeof(tuning_problem *), by_group_then_size);
    for (int i = 0; i < count && params->shards; i++)
        list->open[i]->settled = (int64_t)i * params->shards / count + 1 != params->shard;
    for (int i = 0; i < list->count; i++)
        if (!list->problems[i].settled)
            list->problems[kept++] = list->problems[i];
    list->count = kept;
}

static bsk_status tune(tuning_run *run, problem_list *list)
{
    narrow(list, run->params);
    open_problems(run, list);
    if (list->open_count)
        run_share_turn(run);
    bsk_status status = BSK_OK;
    for (tuning_problem *p = list->problems; p < list->problems + list->count && !status; p++) {
        kernel_entry *packer;
        if (run_goes_on(run, p) && p->shape->key.operation->packer)
            status = packer_ready(run->context, &p->shape->key, &packer);
    }
    stored_ceilings ceilings = {0};
    if (!status)
        status = known_ceilings(run->context, list->open_count && !run->cancelled, &ceilings);
    if (!status)
        status = search_open(run, list);
    if (!status)
        status = settle_the_rest(run, list, run->effort);
    turn_end(&run->turn);
    for (const tuning_problem *p = list->problems; p < list->problems + list->count; p++) {
        const bsk_result result = problem_result(p, problem_tokens(p), &ceilings);
        if (p->settled && run->params->result)
            run->params->result(run->params->user, &result);
    }
    return status;
}

bsk_status bsk_tune(bsk_context *context, const bsk_tune_params *params)
{
    REQUIRE(context);
    REQUIRE(params);
    REQUIRE(params->shapes);
    if (params->shape_count > BSK_MAX_SHAPES)
        return FAIL(BSK_INVALID, "%zu shapes: one call tunes at most %d", params->shape_count,
                    BSK_MAX_SHAPES);
    if (params->shard < (params->shards > 0) || params->shard > params->shards)
        return FAIL(BSK_INVALID, "there is no shard %d of %d: they count from 1", params->shard,
                    params->shards);
    if (params->shards && params->pending)
        return FAIL(BSK_INVALID, "pending problems differ from one cache to the next, so they "
                                 "cannot be split into shards");
    if (params->tokens < 0)
        return FAIL(BSK_INVALID, "%lld tokens: there must be at least one",
                    (long long)params->tokens);
    tuning_run run = {.context = context, .params = params};
    bsk_status status = resolve_budget(params->budget, tune_budget, &run.budget);
    if (status)
        return status;
    context_enter(context);
    run.start = seconds_now();
    run.effort = run.budget;
    width_race(&run);
    layout_race(&run);
    problem_list list;
    if (!(status = list_shapes(context, params, &list)))
        status = tune(&run, &list);
    turn_end(&run.turn);
    list_free(&list);
    return context_leave(context, status);
}
