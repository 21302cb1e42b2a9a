#include "runtime/sharing/setting.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tuner/tuner.h"

#define OPERATION "setting"

/* Defaults stand for tuned kernels in a race, and one shape for all, so a narrow win is not enough.
 */
static const double largest_ratio = 0.95;
enum { ROUNDS = 7 };

/* A CPU's target is a setting itself, so it is no part of the key. */
choice_key setting_key(const bsk_context *context, const format_entry *format)
{
    choice_key key = {.operation = OPERATION, .bucket = 1, .rows = 1, .cols = 1, .threads = 1};
    snprintf(key.device, sizeof key.device, "%s",
             context->gpu ? context->device_key : context->cpu.model);
    if (format)
        snprintf(key.format_hash, sizeof key.format_hash, "%016" PRIx64, format->format->hash);
    return key;
}

bool is_setting(const choice_key *key)
{
    return strcmp(key->operation, OPERATION) == 0;
}

static stored_choice row_for(const bsk_context *context, const device_setting *setting, int option)
{
    stored_choice row = {.key = setting_key(context, setting->format)};
    snprintf(row.key.layout, sizeof row.key.layout, "%s", setting->name);
    snprintf(row.knobs, sizeof row.knobs, "%s=%s", setting->name, setting->options[option]);
    snprintf(row.format, sizeof row.format, "%s",
             setting->format ? setting->format->format->name : "");
    snprintf(row.build, sizeof row.build, "%s", build_id);
    return row;
}

static int option_in(const device_setting *setting, const stored_choice *row)
{
    const char *value = strchr(row->knobs, '=');
    for (int option = 0; value && setting->options[option]; option++)
        if (strcmp(value + 1, setting->options[option]) == 0)
            return option;
    return -1;
}

static bool names_an_option(void *setting, const stored_choice *row)
{
    return option_in(setting, row) >= 0;
}

int setting_find(bsk_context *context, const device_setting *setting)
{
    device_setting wanted = *setting;
    const choice_key key = row_for(context, setting, 0).key;
    stored_choice row;
    return cache_find_choice(context->cache, &key, names_an_option, &wanted, &row)
               ? option_in(setting, &row)
               : -1;
}

bool setting_is_open(const tuning_run *run, const device_setting *setting)
{
    const bsk_tune_params *params = run->params;
    return !params->shards && !params->pending && !params->tokens &&
           (params->force || setting_find(run->context, setting) < 0);
}

void setting_store(const tuning_run *run, const device_setting *setting, int winner, double seconds,
                   double default_seconds)
{
    stored_choice row = row_for(run->context, setting, winner);
    row.seconds = seconds;
    row.default_seconds = default_seconds;
    row.effort = run->effort;
    if (setting_is_open(run, setting))
        cache_store_choice(run->context->cache, &row, true);
}

/* The geometric mean of the seconds in the first bucket and in the last. */
static double sample_option(void *user, int option)
{
    setting_contest *c = user;
    bsk_context *context = c->contexts[option];
    shape_entry *shape = c->shapes[option];
    const operation *op = shape->key.operation;
    double product = 1;
    for (int last = 0; last < 2; last++) {
        const tuning_problem problem = {
            .shape = shape, .space = shape_space(context, shape, last * (op->bucket_count - 1))};
        const knob_set knobs = op->default_knobs(&problem.space);
        const double left = c->share * c->run->budget - run_clock(c->run);
        worker_reply reply;
        if (left <= 0 || !run_goes_on(c->run, &problem) ||
            problem_time(context, &problem, &knobs, problem_tokens(&problem), c->effort, left,
                         &reply))
            return HUGE_VAL;
        c->samples++;
        c->preempted += reply.preempted;
        product *= reply.seconds;
    }
    return sqrt(product);
}

void setting_race(setting_contest *c)
{
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){2, ROUNDS, ROUNDS, sample_option, NULL, c});
    if (!isfinite(outcome.cost[0] + outcome.cost[1]) || 2 * c->preempted > c->samples)
        return;
    const device_setting *s = c->setting;
    const int winner = outcome.winner && outcome.ratio[1] < largest_ratio;
    setting_store(c->run, s, winner, outcome.cost[0] * outcome.ratio[winner], outcome.cost[0]);
    context_log(c->run->context, BSK_LOG_INFO,
                "%s%s%s takes %.2f of the time of %s, so the %s is %s",
                s->format ? s->format->format->name : "", s->format ? ": " : "", s->options[1],
                outcome.ratio[1], s->options[0], s->name, s->options[winner]);
}
