/* Looking at a device and its kernels, without choosing any. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/problem.h"
#include "runtime/sharing/turn.h"
#include "tuner/tuner.h"

enum { BENCH_SAMPLES = 31, FEWEST_BENCH_SAMPLES = 5 };
static const double bench_effort = 4e9, bench_seconds = 0.3;

/* For jobs that compile their own probes. */
static bsk_status run_probes(bsk_context *context, worker_job job, worker_reply *reply)
{
    kernel_binary probes = {0};
    const bsk_status status =
        ask_worker(context, (worker_request){.job = job},
                   &(kernel_request){context->gpu ? &gpu_probe_operation : &probe_operation},
                   &probes, WORKER_PATIENCE, reply);
    free(probes.bytes);
    return status;
}

bsk_status bsk_device_compiler(bsk_context *context, char *name, size_t size)
{
    REQUIRE(context);
    REQUIRE(name);
    worker_reply reply;
    context_enter(context);
    const bsk_status status = run_probes(context, JOB_COMPILE, &reply);
    snprintf(name, size, "%s", status ? "" : reply.report.compiler);
    return context_leave(context, status);
}

static bsk_status measure_and_store(bsk_context *context, stored_ceilings *ceilings)
{
    worker_reply reply;
    const bsk_status status = run_probes(context, JOB_TIME, &reply);
    *ceilings = (stored_ceilings){reply.ceilings.read_bytes, reply.ceilings.integer_products,
                                  reply.ceilings.float_products};
    if (!status)
        cache_store_ceilings(context->cache, context->device_key, context->params.threads,
                             ceilings);
    return status;
}

bsk_status bsk_measure_ceilings(bsk_context *context, bsk_ceilings *ceilings)
{
    REQUIRE(context);
    REQUIRE(ceilings);
    stored_ceilings found;
    context_enter(context);
    timing_turn turn;
    turn_take(&turn, NULL, NULL);
    const bsk_status status = measure_and_store(context, &found);
    turn_end(&turn);
    *ceilings = (bsk_ceilings){found.read_bytes, found.integer_products, found.float_products};
    return context_leave(context, status);
}

bsk_status known_ceilings(bsk_context *context, bool may_measure, stored_ceilings *ceilings)
{
    if (cache_find_ceilings(context->cache, context->device_key, context->params.threads, ceilings))
        return BSK_OK;
    *ceilings = (stored_ceilings){0};
    return may_measure ? measure_and_store(context, ceilings) : BSK_OK;
}

static bsk_status find_problem(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                               tuning_problem *problem)
{
    shape_entry *entry;
    if (tokens < 1)
        return FAIL(BSK_INVALID, "%lld tokens: there must be at least one", (long long)tokens);
    const bsk_status status = find_shape(context, shape, &entry);
    if (!status)
        *problem =
            problem_look_up(context, entry, shape_bucket(entry, tokens), max_i64(shape->count, 1));
    return status;
}

static bsk_status bench(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                        bsk_result *result)
{
    tuning_problem problem;
    kernel_entry *kernel;
    stored_ceilings ceilings;
    bsk_status status;
    if ((status = find_problem(context, shape, tokens, &problem)) ||
        (status = problem_kernel(context, &problem, &kernel)) ||
        (status = kernel_adopt(context, kernel)) ||
        (status = known_ceilings(context, true, &ceilings)))
        return status;
    double samples[BENCH_SAMPLES];
    int count = 0;
    for (double spent = 0;
         count < FEWEST_BENCH_SAMPLES || (count < BENCH_SAMPLES && spent < bench_seconds);
         count++) {
        worker_reply reply;
        if ((status = problem_time(context, &problem, &problem.knobs, tokens, bench_effort,
                                   WORKER_PATIENCE, &reply)))
            return status;
        spent += samples[count] = reply.seconds;
    }
    context->measured++;
    const double seconds = tuner_median(samples, count);
    /* A matmul that is far above the ceilings shows that other work disturbed their measurement. */
    if (shape->operation == BSK_MATMUL &&
        problem_result(&problem, tokens, &ceilings).ceiling_seconds > 1.25 * seconds &&
        (status = measure_and_store(context, &ceilings)))
        return status;
    *result = problem_result(&problem, tokens, &ceilings);
    result->seconds = seconds;
    result->default_seconds = 0;
    result->error = kernel->error;
    return BSK_OK;
}

bsk_status bsk_bench(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                     bsk_result *result)
{
    REQUIRE(context);
    REQUIRE(shape);
    REQUIRE(result);
    context_enter(context);
    timing_turn turn;
    turn_take(&turn, NULL, NULL);
    const bsk_status status = bench(context, shape, tokens, result);
    turn_end(&turn);
    return context_leave(context, status);
}

static bsk_status check_again(bsk_context *context, const kernel_request *request,
                              worker_reply *reply)
{
    kernel_entry *kernel;
    bsk_status status = kernel_obtain(context, request, WORKER_PATIENCE, &kernel);
    if (!status)
        status = ask_worker(context, (worker_request){.job = JOB_CHECK}, request, &kernel->binary,
                            WORKER_PATIENCE, reply);
    return status ? status : kernel_adopt(context, kernel);
}

/* No fallback here: the caller wants to know about these very knobs. */
static bsk_status check(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                        bsk_result *result)
{
    tuning_problem problem;
    bsk_status status = find_problem(context, shape, tokens, &problem);
    if (status)
        return status;
    const problem_shape *key = &problem.shape->key;
    problem_spec spec;
    const kernel_request packer = {key->operation->packer, {key->formats[0]}},
                         request = space_request(&problem.space, &problem.knobs, &spec);
    worker_reply reply = {0};
    *result = problem_result(&problem, tokens, &(stored_ceilings){0});
    if (packer.operation && (status = check_again(context, &packer, &reply)))
        return status;
    status = check_again(context, &request, &reply);
    result->error = reply.error;
    result->error_limit = reply.error_limit;
    return status;
}

bsk_status bsk_check(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                     bsk_result *result)
{
    REQUIRE(context);
    REQUIRE(shape);
    REQUIRE(result);
    *result = (bsk_result){.shape = *shape, .tokens = tokens};
    context_enter(context);
    return context_leave(context, check(context, shape, tokens, result));
}

int64_t bsk_device_bucket_tokens(bsk_context *context, bsk_operation kind, int index)
{
    const operation *op = context ? operation_for(kind, context->gpu) : NULL;
    return op && index >= 0 && index < op->bucket_count ? op->buckets[index].typical : 0;
}
