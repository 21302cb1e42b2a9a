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

#define BSK_MAX_DESCRIPTION ((size_t)1 << 18) /* bytes */

/* Adds a format to this context from its description (docs/formats.md), which is copied. A mistake
 * is reported as "FILE:LINE:COLUMN: ...", where `file` is only a label. Adding the same description
 * again changes nothing; another one needs another name. `file` and `info` may be NULL. */
BSK_API bsk_status bsk_format_add(bsk_context *context, const char *text, size_t size,
                                  const char *file, bsk_format_info *info);
/* The description of a built-in or added format. It lasts as long as the context. */
BSK_API bsk_status bsk_format_text(bsk_context *context, const char *format, const char **text);

/* Turns `count` finite weights, a whole number of blocks, into the `size` bytes that
 * bsk_weights_create takes, seeking the least squared error. The result does not depend on the
 * threads. */
BSK_API bsk_status bsk_quantize(bsk_context *context, const char *format, const float *weights,
                                int64_t count, void *bytes, size_t size);
/* The other way, for any format, with the reference decoder. */
BSK_API bsk_status bsk_dequantize(bsk_context *context, const char *format, const void *bytes,
                                  size_t size, float *weights, int64_t count);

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

/* Graphs: operations on the app's own memory, which a plan fuses and runs.
 *
 * A graph is an array of nodes, and means what they would do if they ran one by one. Addresses are
 * its only edges, so a view is just another tensor, and memory may be reused as the app likes. */

#define BSK_MAX_NODES (1 << 16)
#define BSK_MAX_SOURCES 6

typedef struct {
    void *data;
    const bsk_weights *weights; /* in place of data, format and strides */
    const char *format;         /* default "f32"; "i32" or "i64" for indices */
    int64_t size[4];            /* in elements, a row first; trailing zeros count as 1 */
    int64_t stride[4];          /* in bytes, the first between blocks; all zero: dense */
} bsk_tensor;

/* Sources are a, b, c in turn. [x, y] is a tensor's size, and (b) may be absent. */
typedef enum {
    /* The elements of a in order, to a result with as many, in any shape. Converts formats. */
    BSK_OP_COPY = 1,
    /* Element by element. In each dimension, a source has the result's size or 1. */
    BSK_OP_ADD,
    BSK_OP_SUB,
    BSK_OP_MUL,
    BSK_OP_DIV,
    BSK_OP_SCALE, /* a * scale + bias */
    BSK_OP_CLAMP, /* a, within low and high */
    /* f(a), or with (b) the gated form, f(a) * b. */
    BSK_OP_RELU,
    BSK_OP_SIGMOID,
    BSK_OP_SILU,
    BSK_OP_GELU, /* the tanh form */
    BSK_OP_TANH,
    BSK_OP_EXP,
    BSK_OP_SQRT,
    /* Row by row. The norms take epsilon; their weight and bias are nodes of their own. */
    BSK_OP_RMS_NORM,
    BSK_OP_LAYER_NORM,
    BSK_OP_SOFTMAX, /* of a * scale + (b), which broadcasts */
    BSK_OP_SUM,     /* to rows of one element */
    BSK_OP_TOP_K, /* the i32 places of the largest, as many as a result's row has, largest first */
    /* a [head, heads, tokens, n], by i32 positions b [tokens]; (c) [dims / 2] divides frequencies
     */
    BSK_OP_ROPE,
    /* result[:, i, j, k] = a[:, b[i, j, k], j, k], where a may be weights */
    BSK_OP_GATHER,
    /* result[:, b[i, j, k], j, k] = a[:, i, j, k], where b broadcasts. Other rows stay. */
    BSK_OP_SCATTER,
    /* a [cols, rows, m, n] times b [cols, tokens, M, N] gives [rows, tokens, M, N]. M / m
     * neighbours share a matrix, as do N / n. Weights are one matrix. */
    BSK_OP_MATMUL,
    /* Weights a [cols, rows, experts], made with rows * experts rows, where 16 divides rows;
     * b [cols, used or 1, tokens]; and i32 experts c [used, tokens], give [rows, used, tokens].
     * Expert -1 gives zeros. */
    BSK_OP_EXPERT_MATMUL,
    /* Queries a [head, tokens, heads, n], keys b [head, context, kv heads, n], values c [value
     * head, context, kv heads, n], a mask (d) [context, tokens, heads or 1, n or 1] that is added
     * to the scaled scores, and sinks (e) [heads], give [value head, heads, tokens, n]. With i32
     * lists (f) [context, n or 1], position p is row f[p] of a cache of any length. The mask must
     * hide a position whose row is out of range. */
    BSK_OP_ATTENTION,
} bsk_op;

typedef struct {
    int dims;    /* the leading elements of a head that turn; default all */
    bool neox;   /* pairs are half of dims apart, not neighbours */
    float base;  /* default 10000 */
    float scale; /* of frequencies; default 1 */
    float gain;  /* of the turned elements; default 1 */
    /* YaRN: pairs before yarn_low escape this share of the scaling, and those past yarn_high none
     */
    float yarn, yarn_low, yarn_high;
} bsk_rope_params;

typedef struct {
    bsk_op op;
    /* Nothing outside the graph reads the result, so the plan may leave its memory unwritten. */
    bool temporary;
    bsk_tensor result, source[BSK_MAX_SOURCES];
    float scale, bias; /* softmax and attention take a scale of 0 as their usual one */
    float low, high;
    float epsilon;
    float soft_cap; /* attention: scaled scores become soft_cap * tanh(score / soft_cap) */
    bool causal;    /* attention: the tokens are the last of the context, and see no later one */
    int64_t window; /* attention: if causal, how many positions a token sees, with its own */
    bsk_rope_params rope;
    const char *name; /* for messages */
    uint64_t reserved[4];
} bsk_node;

/* BSK_OK if a plan can hold this node, else BSK_UNSUPPORTED or BSK_INVALID. It compiles nothing,
 * and takes any address but NULL, which marks an absent source. */
BSK_API bsk_status bsk_node_check(bsk_context *context, const bsk_node *node);

typedef struct bsk_plan bsk_plan;

/* Fuses the nodes and readies their kernels, which depend on no size, stride or address. The array
 * may be freed at once; the tensors' memory and weights must outlive the plan. */
BSK_API bsk_status bsk_plan_create(bsk_context *context, const bsk_node *nodes, size_t count,
                                   bsk_plan **plan);
/* Neither allocates nor compiles. Rows whose index is out of range are skipped, and the run then
 * ends with BSK_INVALID. On a GPU, tensors are in the device's memory, and the run is waited for.
 */
BSK_API bsk_status bsk_plan_run(bsk_plan *plan);
/* Takes NULL. */
BSK_API void bsk_plan_destroy(bsk_plan *plan);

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
    double bytes, products;    /* that a run reads, of weights or the cache, and multiplies */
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
/* The token count at which each bucket of counts is tuned on this device, in turn, then 0. */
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
    /* What weights can still take: on a CPU, within the container's limit, or INT64_MAX if that is
     * not known. OpenCL does not tell: there, what this context has not allocated. */
    int64_t free_bytes;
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

/* Looking into a context's cache, and moving choices between machines.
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

#ifdef __cplusplus
}
#endif
#endif
