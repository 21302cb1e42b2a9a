/* Part of bespoke.h: looking into a context's cache, and moving choices between machines.
 *
 * A choice is the knobs that won for one problem on one kind of device. It is never code, and its
 * kernel is checked on this machine before use. A call that fails has changed nothing. */

/* An export, or a copy of a tuning.db: these bytes, or if there are none the file of this name. */
typedef struct {
    const char *name; /* for bytes only a label, which may be NULL */
    const void *bytes;
    size_t size;
} bsk_cache_source;

typedef enum { BSK_ORIGIN_HERE, BSK_ORIGIN_IMPORTED, BSK_ORIGIN_SHARED } bsk_origin;

typedef enum {
    BSK_CHOICE_READY,
    BSK_CHOICE_PENDING,       /* a stopgap for a problem that no budget has reached */
    BSK_CHOICE_OTHER_DEVICE,  /* than the context's */
    BSK_CHOICE_OTHER_VERSION, /* of the template or the format; it can still seed a search */
    BSK_CHOICE_SUPERSEDED,    /* a stopgap or an older version's, with a tuned successor */
    BSK_CHOICE_INVALID,       /* malformed, outside the template's space, or it failed its check */
} bsk_choice_state;

/* A search found a better kernel. */
typedef struct {
    int candidates; /* timed so far */
    double seconds; /* since the search began */
    double ratio;   /* the kernel's time over the default's */
} bsk_search_step;

/* Its pointers last until the callback returns. */
typedef struct {
    const char *device, *operation; /* as stored: "AMD EPYC 9654; avx2" and "matmul" */
    int threads, revision;
    bool float_activations;
    bsk_result result; /* `tokens` is the first count of its bucket */
    double budget;     /* of the run that chose it */
    int64_t stored_at; /* seconds since 1970 */
    bsk_origin origin;
    bsk_choice_state state;
    const char *flaw; /* why it is invalid, else NULL */
    /* The search that gave the finalists, which shapes of one format share. Steps are kept only on
     * the machine that searched. */
    int candidates, step_count;
    const bsk_search_step *steps;
    uint64_t reserved[4];
} bsk_choice;

typedef struct {
    /* What to import. The other calls, but for pruning, then read these in place of the cache. */
    const bsk_cache_source *sources;
    size_t source_count;
    /* Filters. A choice must pass all that are set. */
    bool this_device;
    const char *device;      /* part of the stored name, in any letter case */
    const bsk_shape *shapes; /* attention matches in any formats */
    size_t shape_count;
    bool dry_run; /* count, but write nothing */
    /* Called for each choice that passes the filters; in pruning, for each that is removed. */
    void (*choice)(void *user, const bsk_choice *choice);
    void *user;
    uint64_t reserved[8];
} bsk_cache_params;

typedef struct {
    int64_t choices;                       /* that passed the filters */
    int64_t changed;                       /* written or removed */
    int64_t invalid, provisional, pending; /* of `choices`; none of these is exported or imported */
    bool in_memory; /* the cache's file could not take an import, so it lasts for this context */
    uint64_t reserved[4];
} bsk_cache_counts;

/* In all of these, `params` and `counts` may be NULL. */

/* The cache's choices, then those of the files that $BESPOKE_SHARED lists. */
BSK_API bsk_status bsk_cache_list(bsk_context *context, const bsk_cache_params *params,
                                  bsk_cache_counts *counts);
/* The same, but compiles and checks this device's kernels. It fails if any choice is invalid. */
BSK_API bsk_status bsk_cache_verify(bsk_context *context, const bsk_cache_params *params,
                                    bsk_cache_counts *counts);
/* Writes the best choice for each problem. Of existing files it replaces only an export. */
BSK_API bsk_status bsk_cache_export(bsk_context *context, const char *path,
                                    const bsk_cache_params *params, bsk_cache_counts *counts);
/* Merges all the sources or none. Shapes that are already prepared keep their kernels. */
BSK_API bsk_status bsk_cache_import(bsk_context *context, const bsk_cache_params *params,
                                    bsk_cache_counts *counts);
/* Removes all that passes the filters. With no filter it removes only invalid and superseded
 * choices, and the binaries of other builds. */
BSK_API bsk_status bsk_cache_prune(bsk_context *context, const bsk_cache_params *params,
                                   bsk_cache_counts *counts);
