/* Whole sets of choices: reading, importing, exporting and removing them. These calls can fail, and
 * then change nothing. */
#pragma once

#include "cache/cache.h"

enum { CACHE_MAX_FOREIGN_BYTES = 256 << 20, CACHE_MAX_FOREIGN_ROWS = 500000 };

/* A database from elsewhere: these bytes, or if there are none the file of this name. */
typedef struct {
    const char *name;
    const void *bytes;
    size_t size;
} cache_source;

typedef enum { VERDICT_SKIP, VERDICT_TAKE, VERDICT_FAIL } cache_verdict;

typedef struct cache_job cache_job;
struct cache_job {
    const cache_source *sources;
    size_t source_count;
    /* Says what becomes of a row. For a malformed one, `flaw` names the bad column, and that and
     * later columns are zero. With VERDICT_FAIL it writes `reason`. It may look choices up. */
    cache_verdict (*judge)(cache_job *job, const stored_choice *choice, const char *flaw);
    void *user;
    bool dry_run;

    int64_t taken, changed; /* rows that the judge took, and rows written or removed */
    bool in_memory;         /* an import could not be written to the cache's file */
    char reason[400];
    const char *culprit; /* the file that `reason` is about; valid until the cache closes */
};

/* Shows the judge each row of the sources, or with none those of the cache and its shared files. */
bool cache_scan(tuning_cache *cache, cache_job *job);
/* Merges the sources' rows that are fit to share into the cache's imported ones. */
bool cache_import(tuning_cache *cache, cache_job *job);
/* Writes the best row of each key that is fit to share, from the sources or else from the cache.
 * Of existing files it replaces only an earlier export. */
bool cache_export(tuning_cache *cache, cache_job *job, const char *path);
/* Removes the rows that the judge takes from the cache's file. */
bool cache_prune(tuning_cache *cache, cache_job *job);
/* The warning that the cache or a shared file has given, or NULL. */
const char *cache_trouble(const tuning_cache *cache);
