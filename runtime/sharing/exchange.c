/* The bsk_cache calls: each is a judge of rows for one of the cache's jobs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/exchange.h"
#include "runtime/formats/twin.h"
#include "runtime/sharing/appraise.h"
#include "runtime/sharing/setting.h"
#include "runtime/width.h"

typedef enum { LIST, VERIFY, EXPORT, IMPORT, PRUNE } task;

typedef struct {
    bsk_context *context;
    task task;
    bsk_cache_params params;
    bsk_cache_counts counts;
    choice_key *wanted; /* of the filter's shapes, sorted */
    size_t wanted_count;
    bsk_status status; /* of a failure that is not the file's */
    char first_flaw[MESSAGE_SIZE];
} session;

/* A model does not fix the formats of its attention. */
static int by_shape(const void *first, const void *second)
{
    const choice_key *x = first, *y = second;
    const int64_t gaps[] = {is_setting(x) - is_setting(y),
                            x->rows - y->rows,
                            x->cols - y->cols,
                            x->value_cols - y->value_cols,
                            x->group_size - y->group_size,
                            x->group_size ? 0 : strcmp(x->format_hash, y->format_hash)};
    for (size_t i = 0; i < sizeof gaps / sizeof *gaps; i++)
        if (gaps[i])
            return gaps[i] < 0 ? -1 : 1;
    return 0;
}

/* A model's choices are of no use without the settings that they were made under. Those serve other
 * models too, so pruning one model leaves them. */
static void want_setting(session *s, const format_entry *format)
{
    if (s->task != PRUNE)
        s->wanted[s->wanted_count++] = setting_key(s->context, format);
}

static void want_shape(session *s, const shape_entry *shape)
{
    const problem_space space = shape_space(s->context, shape, 0);
    s->wanted[s->wanted_count++] = problem_key(s->context, &space);
    want_setting(s, shape->key.formats[0]);
}

/* With their wide twins, which an app may use in their place. */
static bsk_status take_shapes(session *s)
{
    const size_t count = s->params.shape_count;
    if (!(s->wanted = calloc(4 * count + 1, sizeof *s->wanted)))
        return OUT_OF_MEMORY();
    want_setting(s, NULL);
    for (size_t i = 0; i < count; i++) {
        shape_entry shape;
        const bsk_status status = shape_key(s->context, &s->params.shapes[i], &shape.key);
        if (status)
            return status;
        want_shape(s, &shape);
        const format_twin *twin = shape.key.formats[0]->twin;
        if (twin) {
            shape.key.formats[0] = twin_entry(twin);
            want_shape(s, &shape);
        }
    }
    qsort(s->wanted, s->wanted_count, sizeof *s->wanted, by_shape);
    return BSK_OK;
}

static bool has_filter(const session *s)
{
    return s->params.this_device || s->params.device || s->params.shape_count;
}

/* An import may bring the setting that changes the target, so it takes the choices for each. */
static bool is_for_this_device(const session *s, const choice_key *key)
{
    const choice_key own = setting_key(s->context, NULL);
    const size_t size = strlen(own.device);
    return strcmp(key->device, s->context->device_key) == 0 ||
           (strncmp(key->device, own.device, size) == 0 &&
            (!key->device[size] || (s->task == IMPORT && key->device[size] == ';')));
}

static bool passes_filters(const session *s, const choice_key *key)
{
    const bsk_cache_params *p = &s->params;
    return (!p->this_device || is_for_this_device(s, key)) &&
           (!p->device || strcasestr(key->device, p->device)) &&
           (!p->shape_count || bsearch(key, s->wanted, s->wanted_count, sizeof *key, by_shape));
}

static void count_choice(session *s, const stored_choice *stored, const bsk_choice *choice)
{
    bsk_cache_counts *counts = &s->counts;
    counts->choices++;
    if (choice->flaw && !counts->invalid++)
        snprintf(s->first_flaw, sizeof s->first_flaw, "%s", choice->flaw);
    counts->provisional += !choice->flaw && stored->provisional;
    counts->pending += !choice->flaw && stored->seconds == 0 && stored->effort == 0;
    if (s->params.choice)
        s->params.choice(s->params.user, choice);
}

/* Knobs that another build chose may have left the table since. This build's never do, so then the
 * file is damaged or forged. */
static bool spoils_import(const stored_choice *stored, const char *flaw, const bsk_choice *choice)
{
    return flaw || (choice->flaw && strcmp(stored->build, build_id) == 0);
}

static cache_verdict judge(cache_job *job, const stored_choice *stored, const char *flaw)
{
    session *s = job->user;
    const bool moves = s->task == IMPORT || s->task == EXPORT;
    if (!passes_filters(s, &stored->key) && !(flaw && s->task == IMPORT))
        return VERDICT_SKIP;
    appraisal a;
    appraise(s->context, stored, flaw, &a);
    if (s->task == IMPORT && spoils_import(stored, flaw, &a.choice)) {
        snprintf(job->reason, sizeof job->reason, "a choice is invalid: %.360s", a.flaw);
        return VERDICT_FAIL;
    }
    if (!moves)
        appraise_successor(s->context, stored, &a);
    if (s->task == VERIFY && !is_setting(&stored->key) &&
        (s->status = appraise_kernels(s->context, &a)))
        return VERDICT_FAIL;
    if (s->task == PRUNE && !has_filter(s) && a.choice.state < BSK_CHOICE_SUPERSEDED)
        return VERDICT_SKIP;
    count_choice(s, stored, &a.choice);
    return moves && a.choice.flaw ? VERDICT_SKIP : VERDICT_TAKE;
}

static bsk_status conclude_verify(const session *s)
{
    const char *trouble = s->params.source_count ? NULL : cache_trouble(s->context->cache);
    if (s->counts.invalid)
        return FAIL(BSK_INVALID, "%lld of %lld choices are invalid; of the first, %s",
                    (long long)s->counts.invalid, (long long)s->counts.choices, s->first_flaw);
    return trouble ? FAIL(BSK_BAD_FILE, "%s", trouble) : BSK_OK;
}

static bsk_status run_job(session *s, const cache_source *sources, const char *path)
{
    tuning_cache *cache = s->context->cache;
    cache_job job = {sources, s->params.source_count, judge, s, s->params.dry_run};
    bool done;
    switch (s->task) {
    case EXPORT: done = cache_export(cache, &job, path); break;
    case IMPORT: done = cache_import(cache, &job); break;
    case PRUNE: done = cache_prune(cache, &job); break;
    default: done = cache_scan(cache, &job);
    }
    s->counts.changed = job.changed;
    s->counts.in_memory = job.in_memory;
    if (!done)
        return s->status ? s->status : FAIL(BSK_BAD_FILE, "%s: %s", job.culprit, job.reason);
    if (s->task == IMPORT)
        width_recall(s->context);
    if (s->task == PRUNE && !has_filter(s) && !job.dry_run)
        cache_keep_kernels(cache, build_id);
    return s->task == VERIFY ? conclude_verify(s) : BSK_OK;
}

static bsk_status check_params(const bsk_cache_params *p, task what)
{
    if ((p->source_count && !p->sources) || (p->shape_count && !p->shapes))
        return FAIL(BSK_INVALID, "a count of sources or shapes was given, but they are NULL");
    if (what == IMPORT ? !p->source_count : what == PRUNE && p->source_count)
        return FAIL(BSK_INVALID, what == IMPORT ? "an import needs a source"
                                                : "only the cache can be pruned, not a source");
    if (p->device && !p->device[strspn(p->device, " ")])
        return FAIL(BSK_INVALID, "the filter for devices is empty");
    for (size_t i = 0; i < p->source_count; i++)
        if (!p->sources[i].name && !p->sources[i].bytes)
            return FAIL(BSK_INVALID, "source %zu has neither a name nor bytes", i);
    return BSK_OK;
}

static bsk_status run(bsk_context *context, task what, const char *path,
                      const bsk_cache_params *params, bsk_cache_counts *counts)
{
    session s = {context, what, params ? *params : (bsk_cache_params){0}};
    if (counts)
        *counts = s.counts;
    bsk_status status = check_params(&s.params, what);
    if (status)
        return status;
    cache_source *sources = calloc(s.params.source_count + 1, sizeof *sources);
    if (!sources)
        return OUT_OF_MEMORY();
    for (size_t i = 0; i < s.params.source_count; i++) {
        const bsk_cache_source *given = &s.params.sources[i];
        sources[i] =
            (cache_source){given->name ? given->name : "the bytes", given->bytes, given->size};
    }
    context_enter(context);
    if (!(status = take_shapes(&s)))
        status = run_job(&s, sources, path);
    free(s.wanted);
    free(sources);
    if (counts)
        *counts = s.counts;
    return context_leave(context, status);
}

bsk_status bsk_cache_list(bsk_context *context, const bsk_cache_params *params,
                          bsk_cache_counts *counts)
{
    REQUIRE(context);
    return run(context, LIST, NULL, params, counts);
}

bsk_status bsk_cache_verify(bsk_context *context, const bsk_cache_params *params,
                            bsk_cache_counts *counts)
{
    REQUIRE(context);
    return run(context, VERIFY, NULL, params, counts);
}

bsk_status bsk_cache_export(bsk_context *context, const char *path, const bsk_cache_params *params,
                            bsk_cache_counts *counts)
{
    REQUIRE(context);
    REQUIRE(path);
    return run(context, EXPORT, path, params, counts);
}

bsk_status bsk_cache_import(bsk_context *context, const bsk_cache_params *params,
                            bsk_cache_counts *counts)
{
    REQUIRE(context);
    return run(context, IMPORT, NULL, params, counts);
}

bsk_status bsk_cache_prune(bsk_context *context, const bsk_cache_params *params,
                           bsk_cache_counts *counts)
{
    REQUIRE(context);
    return run(context, PRUNE, NULL, params, counts);
}
