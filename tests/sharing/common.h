/* What the tests of sharing and of faults share. */
#pragma once

#include <sys/types.h>

#include "cache/exchange.h"
#include "tests/support.h"

/* Counts the warnings of caches and contexts from here, and keeps the last. */
extern int warnings;
extern char warning[4 * PATH_MAX];
tuning_cache *open_counted(const test_path *folder);

/* A timed choice for a made-up device. `rows` tells it from others. */
stored_choice made_up_choice(int64_t rows);
cache_verdict take_sound_rows(cache_job *job, const stored_choice *choice, const char *flaw);
/* Exports made-up choices for `count` row counts from `first` on. */
test_path made_up_export(int64_t first, int count);

/* An app's whole life, with one q8_0 matrix that it multiplies in every bucket. */
typedef struct {
    const test_path *cache;
    double budget; /* default none */
    int64_t rows;  /* default 256 */
    const bsk_cache_source *embedded;
} app;

bsk_device_info run_app(app a);
/* A cache whose defaults for that matrix look like winners of a minute's search. */
test_path pretend_tuned(void);

/* Runs `body` in a new process, which never returns from here. */
pid_t start_child(void (*body)(const void *user), const void *user);
void kill_child(pid_t child);
