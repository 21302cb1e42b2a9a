/* A packed tensor gives up its own pages, and gets them back if anything else needs its bytes. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

struct weight {
    /* The key, which also finds tied embeddings that the host maps a second time. */
    engine *engine;
    void *data;
    enum ggml_type type;
    int64_t rows, cols;
    bsk_weights *packed;
    void *mirror;
    bool absent;  /* `data` does not hold the bytes */
    bool used;    /* a node has asked for the packed copy, so it is worth keeping */
    bool plain;   /* it changes, or could not be packed, so it stays as it is */
    weight *next; /* in its buffer */
};

static void *by_address;

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int compare_keys(const void *a, const void *b)
{
    const weight *x = a, *y = b;
    return x->engine != y->engine ? compare_addresses(x->engine, y->engine)
                                  : compare_addresses(x->data, y->data);
}

static weight *find(engine *e, const ggml_tensor *tensor)
{
    weight **found = tfind(&(weight){e, tensor->data}, &by_address, compare_keys);
    return found ? *found : NULL;
}

static size_t size_of(const weight *w)
{
    return ggml_row_size(w->type, w->cols) * (size_t)w->rows;
}

static bool try_type(const engine *e, enum ggml_type type)
{
    static const char block[1024];
    const char *name = ggml_type_name(type);
    const size_t size = ggml_type_size(type);
    bsk_format_info info;
    bsk_weights *weights;
    if (bsk_format_describe(e->context, name, &info) || size > sizeof block ||
        info.block_elements != ggml_blck_size(type) || (size_t)info.block_bytes != size ||
        bsk_weights_create(e->context, name, 1, info.block_elements, block, size, &weights))
        return false;
    bsk_weights_destroy(weights);
    return true;
}

bool type_packs(engine *e, enum ggml_type type)
{
    if (!e->tried[type])
        e->packs[type] = try_type(e, type);
    e->tried[type] = true;
    return e->packs[type];
}

static bool is_mapped(const ggml_tensor *tensor)
{
    return ((const storage *)tensor->buffer->context)->shared;
}

static bool may_pack(engine *e, const ggml_tensor *tensor)
{
    const storage *store = storage_of(e, tensor);
    if (tensor->op != GGML_OP_NONE || tensor->view_src || !store || store->remote ||
        tensor->buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE)
        return false;
    const weight *w = find(e, tensor);
    return (!store->borrowed || store->shared || e->is_gpu) && !(w && (w->packed || w->plain)) &&
           ggml_is_contiguous(tensor) && type_packs(e, tensor->type);
}

static weight *entry_for(engine *e, const ggml_tensor *tensor)
{
    storage *store = storage_of(e, tensor);
    weight *w = find(e, tensor);
    if (w || !(w = malloc(sizeof *w)))
        return w;
    *w = (weight){e, tensor->data, .next = store->weights};
    if (tsearch(w, &by_address, compare_keys))
        return store->weights = w;
    free(w);
    return NULL;
}

static bsk_status pack(engine *e, const ggml_tensor *tensor, const void *bytes)
{
    weight *w = entry_for(e, tensor);
    if (!w)
        return BSK_NO_MEMORY;
    w->type = tensor->type;
    w->rows = ggml_nrows(tensor);
    w->cols = tensor->ne[0];
    const bsk_status status = bsk_weights_create(e->context, ggml_type_name(w->type), w->rows,
                                                 w->cols, bytes, size_of(w), &w->packed);
    if (status)
        return status;
    schedules_forget();
    w->absent = !storage_of(e, tensor)->borrowed;
    if (w->absent || is_mapped(tensor))
        memory_drop(w->data, size_of(w));
    return BSK_OK;
}

static void unpack(weight *w)
{
    if (!w->packed && !w->mirror)
        return;
    schedules_forget();
    bsk_weights_destroy(w->packed);
    bsk_memory_destroy(w->engine->context, w->mirror);
    w->packed = w->mirror = NULL;
}

static void restore(weight *w)
{
    if (w->absent)
        bsk_weights_read(w->packed, w->data, size_of(w));
    w->absent = false;
}

static int larger_first(const void *a, const void *b)
{
    const ggml_tensor *x = *(const ggml_tensor *const *)a, *y = *(const ggml_tensor *const *)b;
    if (ggml_nbytes(x) != ggml_nbytes(y))
        return ggml_nbytes(x) < ggml_nbytes(y) ? 1 : -1;
    return compare_addresses(x->data, y->data);
}

/* A mapped file can be paged out and its packed copy cannot, so the copy must fit. */
static bool fits(size_t mapped_bytes)
{
    if (!mapped_bytes)
        return true;
    const size_t available = memory_available();
    if (mapped_bytes <= available)
        return true;
    host_log(BSK_LOG_WARNING,
             "%zu MiB of weights do not fit in the %zu MiB at hand, so they stay in their "
             "file, which is slower",
             mapped_bytes >> 20, available >> 20);
    return false;
}

/* Leaves each tensor that may be packed once, largest first. */
static size_t choose(engine *e, const ggml_tensor **tensors, size_t count)
{
    size_t wanted = 0, distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (may_pack(e, tensors[i]))
            tensors[wanted++] = tensors[i];
    qsort((void *)tensors, wanted, sizeof(void *), larger_first);
    for (size_t i = 0; i < wanted; i++)
        if (!distinct || tensors[i]->data != tensors[distinct - 1]->data)
            tensors[distinct++] = tensors[i];
    return distinct;
}

/* All mapped pages go first, and the largest tensor is packed while the fewest others are. So the
 * peak is that of the file alone. */
void weights_pack(engine *e, const ggml_tensor **tensors, size_t count)
{
    count = choose(e, tensors, count);
    size_t mapped_bytes = 0;
    for (size_t i = 0; i < count; i++)
        mapped_bytes += is_mapped(tensors[i]) ? ggml_nbytes(tensors[i]) : 0;
    bool room = e->is_gpu || fits(mapped_bytes);
    for (size_t i = 0; room && i < count; i++)
        if (is_mapped(tensors[i]))
            memory_drop(tensors[i]->data, ggml_nbytes(tensors[i]));
    for (size_t i = 0; i < count; i++) {
        if (room && pack(e, tensors[i], tensors[i]->data) == BSK_NO_MEMORY) {
            host_log(BSK_LOG_WARNING, "%s, so %zu of the weights are not packed", bsk_last_error(),
                     count - i);
            room = false;
        }
        weight *w = entry_for(e, tensors[i]);
        if (w)
            w->plain = !w->packed;
    }
}

/* It is too early to know which tensors are multiplied. Nearly all matrices of these types are. */
bool weights_take(engine *e, const ggml_tensor *tensor, const void *bytes)
{
    return ggml_n_dims(tensor) > 1 && tensor->type != GGML_TYPE_F32 && may_pack(e, tensor) &&
           !storage_of(e, tensor)->borrowed && pack(e, tensor, bytes) == BSK_OK;
}

const bsk_weights *weights_of(engine *e, const ggml_tensor *tensor)
{
    weight *w = find(e, tensor);
    if (!w || w->type != tensor->type || w->cols != tensor->ne[0] ||
        w->rows != ggml_nrows(tensor) || !ggml_is_contiguous(tensor))
        return NULL;
    w->used = true;
    return w->packed;
}

void *weights_mirror(engine *e, const ggml_tensor *tensor)
{
    weight *w = entry_for(e, tensor);
    if (!w || w->mirror)
        return w ? w->mirror : NULL;
    restore(w);
    w->used = true;
    void *memory = NULL;
    if (bsk_memory_create(e->context, ggml_nbytes(tensor), &memory) ||
        bsk_memory_copy(e->context, memory, tensor->data, ggml_nbytes(tensor)))
        bsk_memory_destroy(e->context, memory);
    else
        w->mirror = memory;
    return w->mirror;
}

void weights_before_read(engine *e, const ggml_tensor *tensor)
{
    weight *w = find(e, owner_of(tensor));
    if (!w)
        return;
    restore(w);
    if (!w->used)
        unpack(w);
}

void weights_before_write(engine *e, const ggml_tensor *tensor)
{
    weight *w = find(e, owner_of(tensor));
    if (!w)
        return;
    restore(w);
    unpack(w);
    w->plain = !e->is_gpu;
}

void weights_discard(storage *store)
{
    while (store->weights) {
        weight *w = store->weights;
        store->weights = w->next;
        unpack(w);
        tdelete(w, &by_address, compare_keys);
        free(w);
    }
}
