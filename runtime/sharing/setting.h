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

/* The key that this device's settings for a format have, but for their names. */
choice_key setting_key(const bsk_context *context, const format_entry *format);
bool is_setting(const choice_key *key);
