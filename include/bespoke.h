/* Bespoke: quantized-inference kernels, generated and tuned for the device at hand.
 *
 * In a parameter struct, zero means the default, and `reserved` must stay zero.
 * Any thread may make any call. Calls on one context, or on its weights, take turns.
 * A callback must not call back into its context. */
#ifndef BESPOKE_H
#define BESPOKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BSK_API __attribute__((visibility("default")))

#define BSK_MAX_ROWS ((int64_t)1 << 24)
#define BSK_MAX_COLS ((int64_t)1 << 20)
#define BSK_MAX_THREADS 1024
#define BSK_MAX_SHAPES 4096 /* in one call of bsk_tune */
/* As a budget: take stored or default kernels, and time nothing. */
#define BSK_NO_SEARCH (-1.0)

typedef enum {
    BSK_OK,
    BSK_INVALID,     /* a bad argument or environment variable */
    BSK_UNSUPPORTED, /* a device or format that this version lacks */
    BSK_NO_MEMORY,
    BSK_NO_KERNEL, /* no compiler, or no kernel passed its check */
    BSK_CANCELLED,
    BSK_DEVICE_FAILED, /* a GPU's driver reported a fault */
    BSK_BAD_FILE,      /* a file of choices cannot be read, trusted or written */
} bsk_status;

/* Why this thread's last failed call failed. Valid until its next call. */
BSK_API const char *bsk_last_error(void);
BSK_API const char *bsk_version(void);

/* Contexts: a device, its threads, its kernels and the cache. */

typedef struct bsk_context bsk_context;

typedef enum { BSK_LOG_WARNING, BSK_LOG_INFO, BSK_LOG_PLAN, BSK_LOG_DEBUG } bsk_log_level;

/* Whether $BESPOKE_LOG (warning, info, plan or debug; default warning) asks for this level. A log
 * callback always gets warnings and information, and the other levels only if they are wanted. */
BSK_API bool bsk_log_wanted(bsk_log_level level);

typedef struct {
    const char *device;     /* "cpu" (default), "cuda:0", "hip:0", "opencl:0", ... */
    int threads;            /* default: the physical cores that this process may use */
    bool float_activations; /* never quantize activations */
    const char *cache;      /* a folder; default $BESPOKE_CACHE, else "bespoke" in the XDG cache */
    double budget; /* seconds of search in this context; default $BESPOKE_BUDGET, else 10 */
    void (*log)(void *user, bsk_log_level level, const char *message);
    /* The app's threads, in place of the context's own. It calls task(work, i) with i = 0 and with
     * any of 1 to threads - 1, each on one thread, and returns when all those calls have. */
    void (*parallel)(void *user, int threads, void (*task)(void *work, int i), void *work);
    void *user; /* for both callbacks */
    /* A GPU's work is queued here: a cudaStream_t of the device's primary context, a hipStream_t,
     * or an in-order cl_command_queue. It must outlive the context. Default: a new one. */
    void *stream;
    /* Percent by which weights in a grid format may grow, where bsk_tune has found that this makes
     * them faster (docs/formats.md). Default $BESPOKE_GROWTH, else none. */
    double growth;
    uint64_t reserved[8];
} bsk_context_params;

/* `params` may be NULL. */
BSK_API bsk_status bsk_context_create(const bsk_context_params *params, bsk_context **context);
/* Destroy its weights first. Takes NULL. */
BSK_API void bsk_context_destroy(bsk_context *context);

/* How many threads later runs use: from 1 to the count that the context was created with, for which
 * its kernels are tuned. It costs no more than a lock, and changes no result. */
BSK_API bsk_status bsk_context_set_threads(bsk_context *context, int threads);

/* Memory for inputs and outputs. On a GPU they must be the device's: from here, or the app's own
 * (cudaMalloc, hipMalloc, or clSVMAlloc in the context of its queue). On a CPU any memory serves.
 */

BSK_API bsk_status bsk_memory_create(bsk_context *context, size_t size, void **memory);
/* Waits for queued work first. Takes NULL memory. */
BSK_API void bsk_memory_destroy(bsk_context *context, void *memory);
/* After the queued work, between the host and the device in any direction. It waits. */
BSK_API bsk_status bsk_memory_copy(bsk_context *context, void *to, const void *from, size_t size);
/* Until all queued work is done. A CPU queues none. */
BSK_API bsk_status bsk_context_wait(bsk_context *context);

/* Formats. Names are ggml's, in any letter case: "q4_K". */

typedef struct {
    char name[32];
    int block_elements, block_bytes;
    uint64_t reserved[4];
} bsk_format_info;

/* The built-in formats in turn, then NULL. */
BSK_API const char *bsk_format_name(int index);
BSK_API bsk_status bsk_format_describe(bsk_context *context, const char *format,
                                       bsk_format_info *info);

/* Weights: a matrix with a row for each output and a column for each input. */

typedef struct bsk_weights bsk_weights;

/* Packs a copy of `size` bytes: the rows in order, each a whole number of blocks, as in GGUF. */
BSK_API bsk_status bsk_weights_create(bsk_context *context, const char *format, int64_t rows,
                                      int64_t cols, const void *bytes, size_t size,
                                      bsk_weights **weights);
/* Gives back the bytes that they were made from. */
BSK_API bsk_status bsk_weights_read(const bsk_weights *weights, void *bytes, size_t size);
/* Takes NULL. */
BSK_API void bsk_weights_destroy(bsk_weights *weights);

/* Readies the kernels of all weights made so far, for every token count. On a first run this
 * searches within the context's budget. The first multiply calls it if the app has not. */
BSK_API bsk_status bsk_prepare(bsk_context *context);

/* output[token][row] = the sum over columns of weights[row][column] * input[token][column].
 * The two buffers must not overlap. Once prepared, it neither allocates nor compiles. On a GPU it
 * only queues the work, which the app may capture in a graph. */
BSK_API bsk_status bsk_matmul(const bsk_weights *weights, const float *input, int64_t tokens,
                              float *output);
/* The same, with the distance from one token to the next in floats. */
BSK_API bsk_status bsk_matmul_strided(const bsk_weights *weights, const float *input,
                                      int64_t input_stride, int64_t tokens, float *output,
                                      int64_t output_stride);

/* Tuning, timing and checking. These need no weights, and run on private data in the worker. */

typedef enum { BSK_MATMUL, BSK_ATTENTION } bsk_operation;

/* A matrix of weights, or an attention over a cache. For attention, `format` is the keys', `rows`
 * counts the cache's heads and `cols` is the size of a key. */
typedef struct {
    const char *format;
    int64_t rows, cols;
    int64_t count; /* of this shape in the model, which steers the budget; default 1 */
    bsk_operation operation;
    const char *value_format; /* attention; default `format` */
    int64_t value_cols;       /* attention: the size of a value; default `cols` */
    int64_t group;            /* attention: query heads for each head of the cache; default 1 */
} bsk_shape;

/* A shape at one token count, and its kernel. A figure that was not measured is 0. */
typedef struct {
    bsk_shape shape;
    int64_t tokens;
    char knobs[256];
    double seconds;            /* for one multiply, with weights that come from memory */
    double default_seconds;    /* of the untuned kernel */
    double ceiling_seconds;    /* at the device's measured bandwidth or multiply rate */
    double error, error_limit; /* relative L2, against float64 */
    bool tuned;                /* a search chose these knobs for this shape */
    bool provisional;          /* other work disturbed the timing */
    uint64_t reserved[4];
} bsk_result;

typedef struct {
    const bsk_shape *shapes;
    size_t shape_count;
    double budget; /* seconds; default 60 */
    bool force;    /* also search what already had this budget */
    /* Called often, with the share that is done. Returning false stops; finished problems stay. */
    bool (*progress)(void *user, double done, const char *problem);
    /* Called at the end for each finished problem, in the order of `shapes`. */
    void (*result)(void *user, const bsk_result *result);
    void *user;
    /* Each of these leaves out other problems. */
    int64_t tokens;    /* only the bucket of this count */
    int shard, shards; /* only part `shard` of `shards` even parts, counted from 1 */
    bool pending;      /* only those that this machine has met, but that no search has reached */
    uint64_t reserved[8];
} bsk_tune_params;

BSK_API bsk_status bsk_tune(bsk_context *context, const bsk_tune_params *params);
/* The token count at which a CPU's matmul is tuned in each bucket of counts, in turn, then 0. */
BSK_API int64_t bsk_bucket_tokens(int index);
/* The same for any operation, on this context's device. */
BSK_API int64_t bsk_device_bucket_tokens(bsk_context *context, bsk_operation operation, int index);
/* Times the stored kernel for this case, or else the one an app would get with no budget. */
BSK_API bsk_status bsk_bench(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                             bsk_result *result);
/* Compares that kernel, and the format's packer, with the reference once more. */
BSK_API bsk_status bsk_check(bsk_context *context, const bsk_shape *shape, int64_t tokens,
                             bsk_result *result);

typedef struct {
    char name[32], model[128];
    char target[32]; /* the instruction set, or a GPU's chip */
    int threads;     /* 1 on a GPU */
    int processors;  /* of a GPU, as is the memory; else 0 */
    int64_t memory_bytes;
    int64_t compiled, measured; /* kernels that this context compiled, and candidates it timed */
    uint64_t reserved[8];
} bsk_device_info;

/* The devices in turn, then NULL. */
BSK_API const char *bsk_device_name(int index);
/* Why each kind of GPU that has no device here has none, as "cuda: ...", in turn, then NULL. */
BSK_API const char *bsk_device_missing(int index);
BSK_API bsk_status bsk_device_describe(bsk_context *context, bsk_device_info *info);
/* Compiles a kernel to see that it can, and names the compiler. */
BSK_API bsk_status bsk_device_compiler(bsk_context *context, char *name, size_t size);

/* With all of the context's threads. On a GPU only the first is measured, as the bytes that a copy
 * reads and writes. */
typedef struct {
    double read_bytes;                       /* a second, from memory */
    double integer_products, float_products; /* multiply-adds a second */
    uint64_t reserved[4];
} bsk_ceilings;

BSK_API bsk_status bsk_measure_ceilings(bsk_context *context, bsk_ceilings *ceilings);

/* A kernel's text, for any target, on any context: CUDA, HIP or OpenCL C, or a CPU's assembly. */

typedef struct {
    const char *target; /* such as "sm_90a", "gfx942", "dg2" or "avx2"; default the context's */
    bsk_shape shape;
    int64_t tokens;    /* default 1 */
    const char *knobs; /* "name=value ...", over those that are expected to be fastest */
    uint64_t reserved[4];
} bsk_emit_params;

typedef struct {
    char *text; /* for the caller to free(), even after a failure; NULL if there is none */
    char target[32], knobs[256];
    bool compiled;
    char compiler[512];         /* its name, or what to install if it did not run */
    int registers, spill_bytes; /* of a thread; -1 where the compiler does not say */
    uint64_t reserved[4];
} bsk_emission;

/* Also compiles the text if that compiler is installed, and fails if the compile does. */
BSK_API bsk_status bsk_emit(bsk_context *context, const bsk_emit_params *params,
                            bsk_emission *emission);

#include "bespoke_formats.h"
#include "bespoke_graph.h"
#include "bespoke_sharing.h"

#ifdef __cplusplus
}
#endif
#endif
