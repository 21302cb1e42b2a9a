/* A ggml back end on Bespoke's public API.
 *
 * Each device has one context, because ggml hands over weights before it makes a back end. All that
 * is declared here, but for the buffer functions, runs with `plugin_lock` held. */
#pragma once

#include <pthread.h>

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include "nodes.h"

typedef struct ggml_cgraph ggml_cgraph;

typedef struct storage storage;

/* A device, as Bespoke and as ggml know it. Both of ggml's structs have it as their context. */
typedef struct {
    bsk_context *context;
    bsk_device_info info;
    bool is_gpu;
    struct ggml_backend_device device;
    struct ggml_backend_buffer_type buffers, host_buffers;
    storage *tables; /* the latest buffer of weights that the host only looks rows up in */
    bool loaded;     /* the host has handed over weights since it last asked for a buffer */
    bool tried[GGML_TYPE_COUNT], packs[GGML_TYPE_COUNT];
} engine;

extern pthread_mutex_t plugin_lock;

/* The tensor that owns a view's memory. */
static inline const ggml_tensor *owner_of(const ggml_tensor *tensor)
{
    return tensor->view_src ? tensor->view_src : tensor;
}

/* host.c: the ggml that loaded the plug-in, its log, its threads and its CPU back end. */

/* Checks the host's version and opens the CPU. If it cannot, it says why. */
bool host_open(engine *processor);
bool host_open_gpu(engine *gpu, const char *name);
__attribute__((format(printf, 2, 3))) void host_log(bsk_log_level level, const char *format, ...);
ggml_backend_dev_t host_cpu(void);
void host_use_threads(const engine *processor, int threads);
/* Runs nodes on ggml's CPU back end. */
enum ggml_status host_compute(const ggml_cgraph *graph, int first, int end);

/* memory.c */

/* The bytes that packed weights may still take, counting pages of files as free. */
size_t memory_available(const engine *e);
/* Whether dropping these pages loses nothing, because a file stands behind them. */
bool memory_is_shared(const void *start, size_t size);
/* Gives the whole pages of a range back to the system. */
void memory_drop(void *start, size_t size);

/* buffers.c */

typedef struct weight weight;

/* A buffer's context. Tensors lie in it as ggml expects, but packed ones have no pages. A GPU's
 * weights lie there too until a node needs them. Its other buffers have only their addresses from
 * `base`, and their bytes in `remote`. */
struct storage {
    engine *engine;
    void *base;
    bool borrowed; /* the host's memory */
    bool shared;   /* a mapped file, where dropped pages come back by themselves */
    bool written;
    void *remote;
    weight *weights;
};

void buffers_describe(engine *e);
ggml_backend_buffer_t buffer_borrow(ggml_backend_dev_t device, void *base, size_t size,
                                    size_t largest_tensor);
/* NULL for a tensor in a buffer of another device, or of no size. */
storage *storage_of(const engine *e, const ggml_tensor *tensor);
/* Where kernels find a tensor's plain bytes, or NULL if they cannot. */
void *address_of(engine *e, const ggml_tensor *tensor);

/* weights.c: packed copies of tensors. */

/* Whether Bespoke has this format and can compile its packer. */
bool type_packs(engine *e, enum ggml_type type);
/* Packs those that can be, if memory allows. Reorders the list. */
void weights_pack(engine *e, const ggml_tensor **tensors, size_t count);
/* Packs a whole tensor's new bytes in place of storing them. False if they must be stored. A table
 * that came earlier with the same bytes shares the packed copy. */
bool weights_take(engine *e, const ggml_tensor *tensor, const void *bytes);
/* The packed copy of a tensor, or NULL. */
const bsk_weights *weights_of(engine *e, const ggml_tensor *tensor);
/* A GPU's copy of a whole tensor, or NULL if there is no room. */
void *weights_mirror(engine *e, const ggml_tensor *tensor);
/* Come before any other use of a tensor's own memory. */
void weights_before_read(engine *e, const ggml_tensor *tensor);
void weights_before_write(engine *e, const ggml_tensor *tensor);
/* Forgets a buffer's packed copies, without putting their bytes back. */
void weights_discard(storage *store);

/* translate.c */

/* Whether the node could use a packed copy of its first source. */
bool multiplies_weights(const engine *e, const ggml_tensor *from);
/* Describes a ggml node, of whose result the first `width` of each row are read. False if it is
 * better left to ggml. */
bool translate(engine *e, const ggml_tensor *from, int64_t width, bsk_node *node);
/* Whether it will succeed, asked before the tensors have memory. */
bool will_translate(engine *e, const ggml_tensor *from);

/* schedule.c: a graph as plans, with runs of ggml's own nodes between them. */

enum ggml_status schedule_run(engine *e, const ggml_cgraph *graph, ggml_abort_callback aborted,
                              void *user);
/* Comes when a tensor is packed or unpacked, since the plans that are kept may use it. */
void schedules_forget(void);
