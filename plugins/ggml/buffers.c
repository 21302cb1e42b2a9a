/* ggml's buffers: plain memory, which the host reaches only through these calls. */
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
    if (!store->borrowed)
        munmap(store->base, buffer->size);
    free(store);
}

static void *base_of(ggml_backend_buffer_t buffer)
{
    return ((storage *)buffer->context)->base;
}

static char *bytes_of(const ggml_tensor *tensor, void (*before)(const ggml_tensor *))
{
    pthread_mutex_lock(&plugin_lock);
    before(tensor);
    pthread_mutex_unlock(&plugin_lock);
    return tensor->data;
}

static void fill_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, uint8_t value,
                        size_t offset, size_t size)
{
    memset(bytes_of(tensor, weights_before_write) + offset, value, size);
}

static void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size)
{
    bool taken = false;
    if (buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        /* A huge page around each small tensor would fill the holes that packed ones leave. */
        madvise(base_of(buffer), buffer->size, MADV_NOHUGEPAGE);
        pthread_mutex_lock(&plugin_lock);
        taken = size == ggml_nbytes(tensor) && weights_take(tensor, data);
        pthread_mutex_unlock(&plugin_lock);
    }
    if (!taken)
        memcpy(bytes_of(tensor, weights_before_write) + offset, data, size);
}

static void get_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *tensor, void *data,
                       size_t offset, size_t size)
{
    memcpy(data, bytes_of(tensor, weights_before_read) + offset, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value)
{
    discard_weights(buffer);
    memset(base_of(buffer), value, buffer->size);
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
    storage *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = store;
    return ggml_backend_buffer_init(type, calls, copy, size);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, size, MADV_HUGEPAGE);
    ggml_backend_buffer_t buffer = wrap(type, (storage){base}, size);
    if (!buffer)
        munmap(base, size);
    return buffer;
}

ggml_backend_buffer_t buffer_borrow(ggml_backend_dev_t device, void *base, size_t size,
                                    size_t largest_tensor)
{
    return wrap(buffer_type(device), (storage){base, true, memory_is_shared(base, size)}, size);
}

static const char *type_name(ggml_backend_buffer_type_t type)
{
    return ggml_backend_dev_name(type->device);
}

static size_t alignment(ggml_backend_buffer_type_t type)
{
    return 64;
}

/* It is no host buffer, or llama.cpp would read and write packed tensors behind our back. */
static struct ggml_backend_buffer_type our_type = {
    {.get_name = type_name, .alloc_buffer = allocate, .get_alignment = alignment}};

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device)
{
    our_type.device = device;
    return &our_type;
}

bool is_our_buffer_type(ggml_backend_buffer_type_t type)
{
    return type == &our_type;
}
