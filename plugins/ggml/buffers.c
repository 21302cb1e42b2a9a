/* ggml's buffers, which the host reaches only through these calls. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "plugin.h"

static void discard_weights(ggml_backend_buffer_t buffer)
{
    pthread_mutex_lock(&plugin_lock);
    weights_discard(buffer->context);
    pthread_mutex_unlock(&plugin_lock);
}

static void free_buffer(ggml_backend_buffer_t buffer)
{
    storage *store = buffer->context;
    discard_weights(buffer);
    bsk_memory_destroy(store->engine->context, store->remote);
    if (!store->borrowed)
        munmap(store->base, buffer->size);
    free(store);
}

static void *base_of(ggml_backend_buffer_t buffer)
{
    return ((storage *)buffer->context)->base;
}

static char *remote_address(const storage *store, const ggml_tensor *tensor)
{
    return (char *)store->remote + ((char *)tensor->data - (char *)store->base);
}

static char *bytes_of(const storage *store, const ggml_tensor *tensor,
                      void (*before)(engine *, const ggml_tensor *))
{
    if (store->remote)
        return remote_address(store, tensor);
    pthread_mutex_lock(&plugin_lock);
    before(store->engine, tensor);
    pthread_mutex_unlock(&plugin_lock);
    return tensor->data;
}

/* ggml's calls have no way to report a lost device. */
static void copy(const storage *store, void *to, const void *from, size_t size)
{
    if (!store->remote)
        memcpy(to, from, size);
    else if (bsk_memory_copy(store->engine->context, to, from, size))
        GGML_ABORT("bespoke: %s", bsk_last_error());
}

static void fill(const storage *store, char *to, uint8_t value, size_t size)
{
    char piece[1 << 16];
    memset(piece, value, MIN(size, sizeof piece));
    for (size_t done = 0; done < size; done += sizeof piece)
        copy(store, to + done, piece, MIN(size - done, sizeof piece));
}

static void fill_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, uint8_t value,
                        size_t offset, size_t size)
{
    const storage *store = buffer->context;
    fill(store, bytes_of(store, tensor, weights_before_write) + offset, value, size);
}

/* Only now is the buffer known to hold weights, which are about to take memory of their own. */
static void receive_weights(ggml_backend_buffer_t buffer)
{
    storage *store = buffer->context;
    store->engine->loaded = true;
    /* A huge page around each small tensor would fill the holes that packed ones leave. */
    if (store != store->engine->tables)
        madvise(store->base, buffer->size, MADV_NOHUGEPAGE);
    if (!store->written) {
        bsk_memory_destroy(store->engine->context, store->remote);
        store->remote = NULL;
    }
}

static void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size)
{
    storage *store = buffer->context;
    bool taken = false;
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        pthread_mutex_lock(&plugin_lock);
        receive_weights(buffer);
        taken = size == ggml_nbytes(tensor) && weights_take(store->engine, tensor, data);
        pthread_mutex_unlock(&plugin_lock);
    }
    if (!taken)
        copy(store, bytes_of(store, tensor, weights_before_write) + offset, data, size);
    store->written = true;
}

static void get_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data,
                       size_t offset, size_t size)
{
    const storage *store = buffer->context;
    copy(store, data, bytes_of(store, tensor, weights_before_read) + offset, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value)
{
    storage *store = buffer->context;
    discard_weights(buffer);
    fill(store, store->remote ? store->remote : store->base, value, buffer->size);
    store->written = true;
}

static ggml_backend_buffer_t wrap(ggml_backend_buffer_type_t type, storage store, size_t size)
{
    static const struct ggml_backend_buffer_i calls = {
        .free_buffer = free_buffer,
        .get_base = base_of,
        .memset_tensor = fill_tensor,
        .set_tensor = set_tensor,
        .get_tensor = get_tensor,
        .clear = clear,
    };
    storage *kept = malloc(sizeof *kept);
    if (!kept)
        return NULL;
    *kept = store;
    return ggml_backend_buffer_init(type, calls, kept, size);
}

/* The host has freed the memory that it read weights through, and malloc may have kept it. */
static void trim_after_loading(engine *e)
{
    pthread_mutex_lock(&plugin_lock);
    if (e->loaded)
        malloc_trim(0);
    e->loaded = false;
    pthread_mutex_unlock(&plugin_lock);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size)
{
    trim_after_loading(type->context);
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_HUGEPAGE);
    storage store = {type->context, base};
    bsk_context *context = store.engine->context;
    const bool failed = store.engine->is_gpu && bsk_memory_create(context, size, &store.remote);
    ggml_backend_buffer_t buffer = failed ? NULL : wrap(type, store, size);
    if (!buffer) {
        bsk_memory_destroy(context, store.remote);
        munmap(base, size);
    }
    return buffer;
}

ggml_backend_buffer_t buffer_borrow(ggml_backend_dev_t device, void *base, size_t size,
                                    size_t largest_tensor)
{
    engine *e = device->context;
    return wrap(&e->buffers, (storage){e, base, true, memory_is_shared(base, size)}, size);
}

static const char *type_name(ggml_backend_buffer_type_t type)
{
    return ggml_backend_dev_name(type->device);
}

static size_t alignment(ggml_backend_buffer_type_t type)
{
    return 64;
}

/* llama.cpp keeps embeddings on the CPU, and loads tied ones a second time for the output. It
 * prefers a device's type of host buffer for them, which brings both copies here. That type's name
 * sorts before the device's, so they come first, while little else is in memory. Buffers that are
 * not made for given tensors are the CPU's own. */

static const char *host_type_name(ggml_backend_buffer_type_t type)
{
    return "BESPOKE_Host";
}

static ggml_backend_buffer_t allocate_on_host(ggml_backend_buffer_type_t type, size_t size)
{
    return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
}

static ggml_backend_buffer_t allocate_tables(ggml_backend_buffer_type_t type, ggml_tensor **tensors,
                                             int count)
{
    engine *e = type->context;
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer_n(&e->buffers, tensors, count);
    pthread_mutex_lock(&plugin_lock);
    e->tables = buffer ? buffer->context : NULL;
    pthread_mutex_unlock(&plugin_lock);
    return buffer;
}

static bool is_host(ggml_backend_buffer_type_t type)
{
    return true;
}

/* Our own buffers are not host buffers, or llama.cpp would touch packed tensors behind our back. */
void buffers_describe(engine *e)
{
    e->buffers = (struct ggml_backend_buffer_type){
        {.get_name = type_name, .alloc_buffer = allocate, .get_alignment = alignment},
        &e->device,
        e};
    e->host_buffers = (struct ggml_backend_buffer_type){{.get_name = host_type_name,
                                                         .alloc_buffer = allocate_on_host,
                                                         .alloc_buffer_n = allocate_tables,
                                                         .get_alignment = alignment,
                                                         .is_host = is_host},
                                                        &e->device,
                                                        e};
}

storage *storage_of(const engine *e, const ggml_tensor *tensor)
{
    ggml_backend_buffer_t buffer = owner_of(tensor)->buffer;
    return buffer && buffer->buft == &e->buffers ? buffer->context : NULL;
}

/* ggml's CPU back end keeps some weights in layouts of its own, in buffers that are not "host". */
void *address_of(engine *e, const ggml_tensor *tensor)
{
    const ggml_tensor *owner = owner_of(tensor);
    const storage *store = storage_of(e, tensor);
    if (!e->is_gpu)
        return store || !owner->buffer || ggml_backend_buffer_is_host(owner->buffer) ? tensor->data
                                                                                     : NULL;
    if (!store || store->remote)
        return store ? remote_address(store, tensor) : NULL;
    char *mirror = weights_mirror(e, owner);
    return mirror ? mirror + tensor->view_offs : NULL;
}
