/* Settings: choices for a whole device, or for a format on it, that packed weights depend on. Each
 * is a row among the choices of knobs, so it is listed, exported, merged and shared with them. */
#pragma once

#include "runtime/run.h"

typedef struct {
    const char *name;
    const format_entry *format; /* NULL if it is for the whole device */
    const char *const *options; /* their names: the default first, and up to a NULL */
} device_setting;

/* The index of the option that won here, or else elsewhere; -1 if none of them has. */
int setting_find(bsk_context *context, const device_setting *setting);
/* Whether this run should race the options. A part of a run never does, because shards on several
 * machines must agree. */
bool setting_is_open(const tuning_run *run, const device_setting *setting);
/* Unless the run is forced, a winner that another process has stored meanwhile stays. */
void setting_store(const tuning_run *run, const device_setting *setting, int winner, double seconds,
                   double default_seconds);

/* A race between a setting's two options, each with a context and a shape that have it. */
typedef struct {
    tuning_run *run;
    const device_setting *setting;
    bsk_context *contexts[2];
    shape_entry *shapes[2];
    double share;  /* of the run's budget, by when it must end */
    double effort; /* of a sample, as in worker_request */
    int samples, preempted;
} setting_contest;

/* Times the default kernels for one token and for many. Unless that fails or other work disturbs
 * it, it stores the winner and logs it. */
void setting_race(setting_contest *contest);

/* The key that this device's settings for a format have, but for their names. */
choice_key setting_key(const bsk_context *context, const format_entry *format);
bool is_setting(const choice_key *key);
