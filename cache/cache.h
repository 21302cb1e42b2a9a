/* The two SQLite files of a cache folder, and the shared files beneath them: see docs/cache.md.
 *
 * No call here fails because of a file. One that cannot be read or written is reported once
 * through `warn`, and what would have gone there is kept in memory. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tuning_cache tuning_cache;
typedef void cache_warn(void *user, const char *message);

/* With a NULL folder it works from memory. Returns NULL only when out of memory. */
tuning_cache *cache_open(const char *folder, cache_warn *warn, void *user);
void cache_close(tuning_cache *cache);
/* Puts files, and the files in folders, beneath the cache's own choices. Colons part the paths. */
void cache_share(tuning_cache *cache, const char *paths);

typedef struct {
    char operation[32], format_hash[17];
    int64_t bucket; /* its first token count */
    char device[192], error_limit[16], layout[64];
    int64_t revision;
    int64_t value_cols, group_size; /* only equal ones can stand in for each other */
    int64_t rows, cols, threads;
} choice_key;

bool cache_same_key(const choice_key *x, const choice_key *y);

typedef enum { ORIGIN_HERE, ORIGIN_IMPORTED, ORIGIN_SHARED } choice_origin;
enum { CHOICE_HISTORY = 512, CHOICE_RUNNERS_UP = 256 };

typedef struct {
    choice_key key; /* first, so that both have the same offsets */
    int64_t origin;
    char knobs[256];
    char format[32], value_format[32]; /* names; the hash is the key */
    double seconds, default_seconds;   /* 0 if it was never timed */
    double error;
    double effort;                      /* the budget of the run that chose it, in seconds */
    int64_t provisional;                /* 0 or 1 */
    int64_t uses;                       /* of its shape in the model */
    int64_t candidates;                 /* that its search timed */
    char history[CHOICE_HISTORY];       /* of that search, in the caller's words */
    char refused[256];                  /* foreign knobs whose kernel failed its check here */
    char build[17];                     /* of the library that chose it */
    int64_t stored_at;                  /* seconds since 1970 */
    char runners_up[CHOICE_RUNNERS_UP]; /* in the caller's words */
} stored_choice;

/* Whether the caller can use a choice. NULL takes any. */
typedef bool choice_test(void *user, const stored_choice *choice);

/* The first that passes of: one timed here; an imported one, then a shared one, unless its knobs
 * were refused here; one that was stored here without timing. */
bool cache_find_choice(tuning_cache *cache, const choice_key *key, choice_test *usable, void *user,
                       stored_choice *choice);
/* Only this machine's own. */
bool cache_find_own_choice(tuning_cache *cache, const choice_key *key, stored_choice *choice);
/* The timed choice that differs only in shape or threads, and least in shape. */
bool cache_find_nearest(tuning_cache *cache, const choice_key *key, choice_test *usable, void *user,
                        stored_choice *choice);
/* Up to `most` timed choices with different knobs, for the same operation and formats, on any
 * device and from any revision. The most similar come first. Returns their count. */
int cache_find_similar(tuning_cache *cache, const choice_key *key, stored_choice *choices,
                       int most);
/* As this machine's own. Unless `force`, an untimed choice gives way only to a timed one or to more
 * effort, and a timed one only to a timed one of more effort. */
void cache_store_choice(tuning_cache *cache, const stored_choice *choice, bool force);
/* Choices that are stored between these two are not found until the second writes them, in one
 * transaction. */
void cache_hold_choices(tuning_cache *cache);
void cache_release_choices(tuning_cache *cache);

/* A rate of products is 0 if it was not measured. */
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
/* Removes the binaries whose keys do not start with `prefix`. */
void cache_keep_kernels(tuning_cache *cache, const char *prefix);
