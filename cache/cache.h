/* The two SQLite files of a cache folder: see docs/cache.md.
 *
 * No call fails because of a file. One that cannot be read or written is reported once through
 * `warn`, and what would have gone there is kept in memory. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tuning_cache tuning_cache;
typedef void cache_warn(void *user, const char *message);

/* With a NULL folder it works from memory. Returns NULL only when out of memory. */
tuning_cache *cache_open(const char *folder, cache_warn *warn, void *user);
void cache_close(tuning_cache *cache);

typedef struct {
    const char *device, *error_limit, *operation, *layout;
    uint64_t format_hash;
    int revision, bucket, threads;
    int64_t rows, cols;
} choice_key;

typedef struct {
    char knobs[256];
    char format_name[32];            /* for people; the hash is the key */
    double seconds, default_seconds; /* 0 if it was never timed */
    double error;
    double effort; /* the budget of the run that chose it, in seconds */
    bool provisional;
} stored_choice;

bool cache_find_choice(tuning_cache *cache, const choice_key *key, stored_choice *choice);
/* The timed choice that differs least in shape, then in threads. `found` gets its key. */
bool cache_find_nearest(tuning_cache *cache, const choice_key *key, choice_key *found,
                        stored_choice *choice);
/* Unless `force`, a stored choice gives way only to one of more effort. */
void cache_store_choice(tuning_cache *cache, const choice_key *key, const stored_choice *choice,
                        bool force);

typedef struct {
    double read_bytes, integer_products, float_products;
} stored_ceilings;

bool cache_find_ceilings(tuning_cache *cache, const char *device, int threads,
                         stored_ceilings *ceilings);
void cache_store_ceilings(tuning_cache *cache, const char *device, int threads,
                          const stored_ceilings *ceilings);

enum { CACHE_KERNEL_BYTES = 64 << 20 }; /* past this, the oldest binaries go */

/* A binary that passed its check on `device`, for the caller to free; or NULL. */
void *cache_find_kernel(tuning_cache *cache, const char *key, const char *device, size_t *size,
                        double *error);
void cache_store_kernel(tuning_cache *cache, const char *key, const char *device,
                        const void *binary, size_t size, double error);
