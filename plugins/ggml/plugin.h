/* A ggml back end on Bespoke's public API.
 *
 * The process has one context, because ggml hands over weights before it makes a back end. All that
 * is declared here, but for the buffer functions, runs with `plugin_lock` held. */
#pragma once

#include <pthread.h>

#include <bespoke.h>
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

typedef struct ggml_tensor ggml_tensor;
typedef struct ggml_cgraph ggml_cgraph;

extern pthread_mutex_t plugin_lock;
extern bsk_context *plugin_context;

/* The tensor that owns a view's memory. */
static inline const ggml_tensor *owner_of(const ggml_tensor *tensor)
{
    return tensor->view_src ? tensor->view_src : tensor;
}

/* host.c: the ggml that loaded the plug-in, its log, its threads and its CPU back end. */

/* Checks the host's version and opens the context. If it cannot, it says why. */
bool host_open(void);
__attribute__((format(printf, 2, 3))) void host_log(bsk_log_level level, const char *format, ...);
ggml_backend_dev_t host_cpu(void);
void host_use_threads(int threads);
/* Runs nodes on ggml's CPU back end. */
enum ggml_status host_compute(const ggml_cgraph *graph, int first, int end);

/* memory.c */

/* The bytes that packed weights may still take, counting pages of files as free. */
size_t memory_available(void);
/* Whether dropping these pages loses nothing, because a file stands behind them. */
bool memory_is_shared(const void *start, size_t size);
/* Gives the whole pages of a range back to the system. */
void memory_drop(void *start, size_t size);

/* buffers.c */

typedef struct weight weight;

/* A buffer's context. Tensors lie in it as ggml expects, but packed ones have no pages. */
typedef struct {
    void *base;
    bool borrowed; /* the host's memory */
    bool shared;   /* a mapped file, where dropped pages come back by themselves */
    weight *weights;
} storage;

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device);
ggml_backend_buffer_t buffer_borrow(ggml_backend_dev_t device, void *base, size_t size,
                                    size_t largest_tensor);
bool is_our_buffer_type(ggml_backend_buffer_type_t type);

/* weights.c: packed copies of tensors. */

/* Whether Bespoke has this format and can compile its packer. */
bool type_packs(enum ggml_type type);
/* Packs those that can be, if memory allows. Reorders the list. */
void weights_pack(const ggml_tensor **tensors, size_t count);
/* Packs a whole tensor's new bytes in place of storing them. False if they must be stored. */
bool weights_take(const ggml_tensor *tensor, const void *bytes);
/* The packed copy of a tensor, or NULL. */
const bsk_weights *weights_of(const ggml_tensor *tensor);
/* Come before any other use of a tensor's own memory. */
void weights_before_read(const ggml_tensor *tensor);
void weights_before_write(const ggml_tensor *tensor);
/* Forgets a buffer's packed copies, without putting their bytes back. */
void weights_discard(storage *store);

/* translate.c */

/* Whether the node could use a packed copy of its first source. */
bool multiplies_weights(const ggml_tensor *from);
/* Describes a ggml node, of whose result the first `width` of each row are read. False if it is
 * better left to ggml. */
bool translate(const ggml_tensor *from, int64_t width, bsk_node *node);

/* schedule.c: a graph as plans, with runs of ggml's own nodes between them. */

enum ggml_status schedule_run(const ggml_cgraph *graph, ggml_abort_callback aborted, void *user);
/* Comes when a tensor is packed or unpacked, since the plans that are kept may use it. */
void schedules_forget(void);
