/* Operations: all that the cache, the search, the kernel store and the worker know of a template.
 *
 * A template has two entries of the same name. This one is in the library, and
 * runtime/worker/operation.h has the other, which builds, checks and times.
 *
 * An untuned template fills only the first group, and gets its kernels from kernel_ready().
 * A tuned one fills the rest too, and is listed in operation.c. Its user then calls find_shape(),
 * shape_use() and prepare_shapes(), and reads shape_choice_for(). For a variant of the chosen
 * kernel, it passes those knobs to kernel_ready() with another spec. */
#pragma once

#include "jit/gpu/target.h"
#include "jit/target.h"
#include "runtime/base.h"
#include "templates/knobs.h"

enum { MAX_FORMATS = 8, MAX_SPEC = 1 << 16, MAX_PROBLEM_SPEC = 256, MAX_SEEDS = 8 };

typedef struct format_entry format_entry;
typedef struct kernel_entry kernel_entry;
typedef struct operation operation;

/* One kernel. Its code may depend on these and on the target, and on nothing else. */
typedef struct {
    const operation *operation;
    const format_entry *formats[MAX_FORMATS]; /* up to a NULL */
    const void *spec; /* hashed and sent as it is: no pointers, and zeros in any padding */
    size_t spec_size; /* at most MAX_SPEC */
    knob_set knobs;
} kernel_request;

/* As in bsk_shape, with the defaults filled in. A matmul has zeros for the last two. */
typedef struct {
    int64_t rows, cols, value_cols, group;
} problem_sizes;

/* What is tuned as one, in each bucket. */
typedef struct {
    const operation *operation;
    const format_entry *formats[2]; /* a matmul has only the first */
    problem_sizes sizes;
} problem_shape;

typedef struct {
    const problem_shape *shape;
    const jit_target *target;
    int bucket;
    bool float_activations; /* only: the app allows no quantizing */
    const gpu_target *gpu;  /* in place of `target`, for an operation on a GPU */
} problem_space;

/* What one run must read from memory and multiply, at the least. */
typedef struct {
    double bytes, products;
    bool integer; /* products */
} problem_cost;

struct operation {
    const char *name; /* under 32 characters */
    bool on_gpu;
    /* Checks a loaded GPU kernel in the app's process, for when the worker cannot open the GPU. */
    bsk_status (*check_here)(bsk_context *context, const kernel_request *request,
                             kernel_entry *kernel);

    bsk_operation kind;
    int revision;       /* raise it when the same knobs stop meaning the same speed */
    const char *layout; /* of the operands; with the two before, it keys stored choices */
    /* What a setting adds to that name: nothing, or a space and a word. May be NULL. */
    const char *(*variant)(const problem_shape *shape);
    const token_bucket *buckets;
    int bucket_count;
    const knob_table *knobs;

    /* Fails with the reason if the template cannot serve the shape. Sizes are already within the
     * API's limits, and are whole blocks of their formats. May be NULL. */
    bsk_status (*admit)(const problem_shape *shape, const jit_target *target);
    /* Whether a value that the table lists is worth trying here. NULL if all are. */
    bool (*suits)(const problem_space *space, int knob, int value);
    /* Whether values that are listed and suit go together. NULL if all do. */
    bool (*fit)(const problem_space *space, const knob_set *knobs);
    /* The untuned choice. It must be valid. */
    knob_set (*default_knobs)(const problem_space *space);
    /* Makes another shape's valid choice suit this one. NULL if it does as it is. */
    knob_set (*adapt)(const problem_space *space, knob_set knobs);
    /* The candidate that is expected to be fastest. NULL if that is the default. */
    knob_set (*expected_knobs)(const problem_space *space);
    /* The plainest kernel, for when the default fails its check. It must be valid. */
    knob_set (*simplest_knobs)(const problem_space *space);
    /* Where else a search starts. Returns their count; invalid ones are skipped. May be NULL. */
    int (*seeds)(const problem_space *space, knob_set seeds[MAX_SEEDS]);
    /* The same for all knobs that compile to the same code. NULL if every knob changes it. */
    knob_set (*code_knobs)(const knob_set *knobs);
    /* Writes the spec of the kernel that is timed for a problem into MAX_PROBLEM_SPEC zeroed
     * bytes, and returns its size. NULL if the code depends on no size. */
    size_t (*describe)(const problem_space *space, void *spec);
    problem_cost (*cost)(const problem_space *space, const knob_set *knobs, int64_t tokens);

    /* The untuned kernel that packs the first format, or NULL. */
    const operation *packer;
    /* Called when a choice is made, to fill the `bound_size` bytes that the shape keeps with it
     * and to reserve memory for running it. If it fails, it leaves them as they were. May be NULL.
     */
    bsk_status (*bind)(bsk_context *context, const problem_space *space, const knob_set *knobs,
                       const kernel_entry *kernel, void *bound);
    size_t bound_size;
};

/* The tuned operations in turn, then NULL. */
const operation *tuned_operation(int index);
/* NULL, with the error set, if that kind of device has none. */
const operation *operation_for(bsk_operation kind, bool on_gpu);

/* The values of a knob that are worth trying, in order. Returns their count. */
int space_values(const problem_space *space, int knob, int values[MAX_KNOB_VALUES]);
/* Whether a value is among those. */
bool space_offers(const problem_space *space, int knob, int value);
/* Whether each value is among those, and they go together. */
bool space_holds(const problem_space *space, const knob_set *knobs);

/* A problem's kernel. The request points into `spec`. */
typedef struct {
    _Alignas(8) unsigned char bytes[MAX_PROBLEM_SPEC];
} problem_spec;
kernel_request space_request(const problem_space *space, const knob_set *knobs, problem_spec *spec);
