/* The worker's entry for CPU attention. */
#include <string.h>

#include "runtime/attention/operation.h"
#include "runtime/attention/trial.h"
#include "runtime/worker/operation.h"
#include "runtime/worker/timing.h"

static struct {
    attention_workspace space;
    attention_check check;
    /* Keys, then values: several times the last cache level, and read in rotation. */
    page_buffer caches;
    const format_entry *filled_for[2];
    int64_t turn;
    page_buffer tokens; /* queries, then outputs */
} kept;

static attention_plan plan_of(const worker_task *task)
{
    const attention_spec *spec = task->spec;
    return attention_make_plan(task->formats[0]->format, spec->key_size, task->formats[1]->format,
                               spec->value_size, task->target, &task->request->knobs);
}

static void build(ir_builder *b, const worker_task *task)
{
    const attention_plan plan = plan_of(task);
    attention_build(b, &plan);
}

typedef struct {
    thread_pool *pool;
    attention_kernel kernel;
    attention_call call;
    int64_t copies; /* of the timed cache */
} runner;

static bsk_status runner_make(runner *r, const worker_task *task, const attention_plan *plan)
{
    *r = (runner){.pool = task->pool, .kernel = attention_bind(task->module, plan)};
    return attention_reserve(&kept.space, plan, pool_capacity(task->pool));
}

static void run_call(const runner *r, const attention_call *call)
{
    const attention_job job =
        attention_divide(&r->kernel, &kept.space, call, pool_threads(r->pool));
    launch_attention(r->pool, &job);
}

static bsk_status run_trial(void *user, const attention_trial *trial)
{
    run_call(user, &trial->call);
    return BSK_OK;
}

static bsk_status check(const worker_task *task, worker_reply *reply)
{
    attention_plan plan = plan_of(task);
    plan.knobs.value[ATTENTION_SPAN] = MAX_TILE; /* so that the trials have parts to merge */
    const attention_rows rows = {plan.key.format, plan.value.format, plan.key.size,
                                 plan.value.size};
    runner r;
    const bsk_status status = runner_make(&r, task, &plan);
    return status ? status
                  : check_attention(&kept.check, &rows, plan.rounds, run_trial, &r, &reply->error,
                                    &reply->error_limit);
}

static void fill_cache(const weight_format *format, uint8_t *bytes, int64_t size)
{
    const int64_t blocks = ceil_div(8191, format->elements), pattern = blocks * format->bytes;
    random_blocks(&(random_source){1}, format, blocks, bytes);
    for (int64_t at = pattern; at < size; at += pattern)
        memcpy(bytes + at, bytes, (size_t)min_i64(pattern, size - at));
}

static bsk_status ready_caches(const worker_task *task)
{
    const size_t size = streamed_bytes(task->request->cache_bytes);
    const bsk_status status = buffer_reserve(&kept.caches, size);
    for (size_t i = 0; i < 2 && !status; i++) {
        if (kept.filled_for[i] != task->formats[i])
            fill_cache(task->formats[i]->format, kept.caches.bytes + i * (size / 2),
                       (int64_t)size / 2);
        kept.filled_for[i] = task->formats[i];
    }
    return status;
}

static bsk_status ready_tokens(size_t size)
{
    if (size <= kept.tokens.size)
        return BSK_OK;
    const bsk_status status = buffer_reserve(&kept.tokens, size);
    random_source random = {2};
    for (size_t i = 0; !status && i < kept.tokens.size / 4; i++)
        ((float *)(void *)kept.tokens.bytes)[i] = (float)random_normal(&random);
    return status;
}

static void run_next_copy(void *user)
{
    const runner *r = user;
    attention_call call = r->call;
    const int64_t first = kept.turn++ % r->copies * call.context;
    call.k.base = attention_row(&call.k, 0, 0, first);
    call.v.base = attention_row(&call.v, 0, 0, first);
    run_call(r, &call);
}

static bsk_status time_sample(const worker_task *task, worker_reply *reply)
{
    const worker_request *request = task->request;
    const attention_plan plan = plan_of(task);
    double share;
    const attention_call call =
        timed_call(plan.key.format, plan.value.format, &request->sizes, request->tokens,
                   request->effort * request->threads, &share);
    runner r;
    bsk_status status;
    if ((status = runner_make(&r, task, &plan)) || (status = ready_caches(task)) ||
        (status = ready_tokens((size_t)(call.tokens * (call.q.row + call.output.row)))))
        return status;
    const int64_t half = (int64_t)streamed_bytes(request->cache_bytes) / 2;
    r.call = call;
    r.call.q.base = kept.tokens.bytes;
    r.call.output.base = kept.tokens.bytes + call.tokens * call.q.row;
    r.call.k.base = kept.caches.bytes;
    r.call.v.base = kept.caches.bytes + half;
    r.copies = half / (call.context * max_i64(call.k.row, call.v.row));
    time_calls(task->pool, run_next_copy, &r, reply);
    reply->seconds /= share;
    return BSK_OK;
}

const worker_operation worker_attention = {"attention", build, check, time_sample};
