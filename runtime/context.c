#include "runtime/context.h"

#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/width.h"

static const double first_run_budget = 10;

void context_enter(bsk_context *context)
{
    pthread_mutex_lock(&context->lock);
    gpu_enter(context->gpu);
}

bsk_status context_leave(bsk_context *context, bsk_status status)
{
    worker_stop(&context->worker);
    gpu_leave(context->gpu);
    pthread_mutex_unlock(&context->lock);
    return status;
}

bool context_logs(const bsk_context *context, bsk_log_level level)
{
    return context->params.log && (level <= BSK_LOG_INFO || level <= context->log_level);
}

void context_log(const bsk_context *context, bsk_log_level level, const char *format, ...)
{
    if (!context_logs(context, level))
        return;
    char message[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    context->params.log(context->params.user, level, message);
}

bsk_status resolve_budget(double given, double otherwise, double *seconds)
{
    if (!isfinite(given) || (given < 0 && given != BSK_NO_SEARCH))
        return FAIL(BSK_INVALID, "a budget of %g is not a number of seconds", given);
    *seconds = given == 0 ? otherwise : fmax(given, 0);
    return BSK_OK;
}

/* False if $BESPOKE_LOG names no level. */
static bool wanted_log_level(bsk_log_level *level)
{
    static const char *const names[] = {"warning", "info", "plan", "debug"};
    const char *text = system_variable("BESPOKE_LOG");
    char word[16], more[2];
    const int words = text ? sscanf(text, "%15s %1s", word, more) : 0;
    *level = BSK_LOG_WARNING;
    for (bsk_log_level named = 0; words == 1 && named <= BSK_LOG_DEBUG; named++) {
        if (strcasecmp(word, names[named]) == 0) {
            *level = named;
            return true;
        }
    }
    return words < 1;
}

bool bsk_log_wanted(bsk_log_level level)
{
    bsk_log_level wanted;
    wanted_log_level(&wanted);
    return level <= wanted;
}

/* Leaves the number alone if the variable is not set. */
static bsk_status read_number(const char *name, const char *what, double *number)
{
    const char *text = system_variable(name);
    if (!text)
        return BSK_OK;
    char *rest;
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    *number = strtod_l(text, &rest, neutral);
    freelocale(neutral);
    if (rest == text || rest[strspn(rest, " \t\r\n")] || !isfinite(*number) || *number < 0)
        return FAIL(BSK_INVALID, "%s is '%s', not %s", name, text, what);
    return BSK_OK;
}

static void warn_of_cache(void *context, const char *message)
{
    context_log(context, BSK_LOG_WARNING, "%s", message);
}

static bsk_status open_cache(bsk_context *context, const char *folder)
{
    char path[PATH_MAX];
    const char *xdg = system_variable("XDG_CACHE_HOME"), *home = system_variable("HOME");
    if (xdg && xdg[0] != '/') /* the XDG specification says to ignore a relative one */
        xdg = NULL;
    if (!folder || !*folder)
        folder = system_variable("BESPOKE_CACHE");
    if (!folder && (xdg || home)) {
        snprintf(path, sizeof path, "%s%s/bespoke", xdg ? xdg : home, xdg ? "" : "/.cache");
        folder = path;
    }
    context->cache = cache_open(folder, warn_of_cache, context);
    if (!context->cache)
        return OUT_OF_MEMORY();
    cache_share(context->cache, system_variable("BESPOKE_SHARED"));
    return BSK_OK;
}

void context_take_target(bsk_context *context, const jit_target *target)
{
    const gpu_device *gpu = context->gpu;
    context->cpu.target = target;
    snprintf(context->device_key, sizeof context->device_key, "%s; %s",
             gpu ? gpu->model : context->cpu.model, gpu ? gpu->chip : target->name);
    snprintf(context->driver_key, sizeof context->driver_key, "%s%s%s", context->device_key,
             gpu ? "; " : "", gpu ? gpu->driver : "");
}

static bsk_status open_device(bsk_context *context)
{
    bsk_context_params *params = &context->params;
    const char *name = params->device ? params->device : "cpu";
    const bool on_cpu = strcasecmp(name, "cpu") == 0 || strcasecmp(name, "cpu:0") == 0;
    if (on_cpu && params->stream)
        return FAIL(BSK_INVALID, "a stream is for a GPU, and the device is the CPU");
    const bsk_status status =
        on_cpu ? cpu_detect(&context->cpu) : gpu_open(name, params->stream, &context->gpu);
    if (status)
        return status;
    gpu_leave(context->gpu);
    const gpu_device *gpu = context->gpu;
    params->threads = gpu ? 1 : params->threads ? params->threads : context->cpu.cores;
    /* On a GPU the target is for the host's share of the work. */
    context_take_target(context, gpu ? &target_portable : context->cpu.target);
    return BSK_OK;
}

static bsk_status set_up(bsk_context *context)
{
    bsk_context_params *params = &context->params;
    if (params->threads < 0 || params->threads > BSK_MAX_THREADS)
        return FAIL(BSK_INVALID, "%d threads: the range is 1 to %d", params->threads,
                    BSK_MAX_THREADS);
    if (!wanted_log_level(&context->log_level))
        return FAIL(BSK_INVALID, "BESPOKE_LOG is '%s', not warning, info, plan or debug",
                    system_variable("BESPOKE_LOG"));
    if (!(params->growth >= 0))
        return FAIL(BSK_INVALID, "a growth of %g is not a percentage", params->growth);
    double otherwise = first_run_budget;
    bsk_status status;
    if ((params->growth == 0 &&
         (status = read_number("BESPOKE_GROWTH", "a percentage such as 40", &params->growth))) ||
        (status =
             read_number("BESPOKE_BUDGET", "a number of seconds such as 10 or 0.5", &otherwise)) ||
        (status = resolve_budget(params->budget, otherwise, &params->budget)) ||
        (status = open_device(context)))
        return status;
    context->budget_left = params->budget;
    status = pool_create_hosted(params->threads, params->parallel, params->user, &context->pool);
    if (!status && !(status = open_cache(context, params->cache)))
        width_recall(context);
    return status;
}

bsk_status bsk_context_create(const bsk_context_params *params, bsk_context **context)
{
    REQUIRE(context);
    bsk_context *made = *context = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    pthread_mutex_init(&made->lock, NULL);
    if (params)
        made->params = *params;
    const bsk_status status = set_up(made);
    if (status) {
        bsk_context_destroy(made);
        *context = NULL;
    }
    return status;
}

void bsk_context_destroy(bsk_context *context)
{
    if (!context)
        return;
    pool_destroy(context->pool);
    gpu_enter(context->gpu);
    for (int i = 0; i < GPU_SCRATCH_SIZES; i++)
        gpu_free(context->gpu, context->gpu_scratch[i]);
    free_kernels(context);
    gpu_close(context->gpu);
    free_shapes(context);
    free_registry(context);
    workspace_release(&context->space);
    attention_release(&context->attention);
    cache_close(context->cache);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

bsk_status bsk_context_set_threads(bsk_context *context, int threads)
{
    REQUIRE(context);
    if (threads < 1 || threads > context->params.threads)
        return FAIL(BSK_INVALID, "%d threads: this context was created for 1 to %d", threads,
                    context->params.threads);
    context_enter(context);
    pool_set_threads(context->pool, threads);
    return context_leave(context, BSK_OK);
}

bsk_status bsk_device_describe(bsk_context *context, bsk_device_info *info)
{
    REQUIRE(context);
    REQUIRE(info);
    context_enter(context);
    const gpu_device *gpu = context->gpu;
    *info = (bsk_device_info){.threads = context->params.threads,
                              .processors = gpu ? gpu->processors : 0,
                              .memory_bytes = gpu ? gpu->memory_bytes : 0,
                              .compiled = context->compiled,
                              .measured = context->measured,
                              .free_bytes = gpu ? gpu->backend->free_bytes(context->gpu)
                                                : system_free_memory()};
    snprintf(info->name, sizeof info->name, "%s", gpu ? gpu->name : "cpu");
    snprintf(info->model, sizeof info->model, "%s", gpu ? gpu->model : context->cpu.model);
    snprintf(info->target, sizeof info->target, "%s", gpu ? gpu->chip : context->cpu.target->name);
    return context_leave(context, BSK_OK);
}
