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
    weight *twin; /* has the same bytes, and shares `packed` */
    void *mirror;
    bool absent;  /* `data` does not hold the bytes */
    bool used;    /* a node has asked for the packed copy, so it is worth keeping */
    bool plain;   /* it changes, or could not be packed, so it stays as it is */
    weight *next; /* in its buffer */
};

/* Each drop of pages interrupts every core, so small tensors' pages go together. */
enum { DROPPED_AT_ONCE = 4 << 20 };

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

static weight *entry_shaped_as(engine *e, const ggml_tensor *tensor)
{
    weight *w = entry_for(e, tensor);
    if (w) {
        w->type = tensor->type;
        w->rows = ggml_nrows(tensor);
        w->cols = tensor->ne[0];
    }
    return w;
}

static bool has_shape_of(const weight *w, const ggml_tensor *tensor)
{
    return w->type == tensor->type && w->cols == tensor->ne[0] && w->rows == ggml_nrows(tensor);
}

static bsk_status pack(engine *e, const ggml_tensor *tensor, const void *bytes)
{
    weight *w = entry_shaped_as(e, tensor);
    if (!w)
        return BSK_NO_MEMORY;
    const bsk_status status = bsk_weights_create(e->context, ggml_type_name(w->type), w->rows,
                                                 w->cols, bytes, size_of(w), &w->packed);
    if (status)
        return status;
    schedules_forget();
    w->absent = !storage_of(e, tensor)->borrowed;
    if (w->absent)
        memory_drop(w->data, size_of(w));
    return BSK_OK;
}

static void unpack(weight *w)
{
    if (!w->packed && !w->mirror)
        return;
    schedules_forget();
    if (w->twin)
        w->twin->twin = NULL;
    else
        bsk_weights_destroy(w->packed);
    bsk_memory_destroy(w->engine->context, w->mirror);
    w->packed = w->mirror = NULL;
    w->twin = NULL;
}

static void restore(weight *w)
{
    if (w->absent)
        bsk_weights_read(w->packed, w->data, size_of(w));
    w->absent = false;
}

/* Large tensors by size, then the others in the order of memory. */
static int larger_first(const void *a, const void *b)
{
    const ggml_tensor *x = *(const ggml_tensor *const *)a, *y = *(const ggml_tensor *const *)b;
    if (ggml_nbytes(x) != ggml_nbytes(y) && MAX(ggml_nbytes(x), ggml_nbytes(y)) >= DROPPED_AT_ONCE)
        return ggml_nbytes(x) < ggml_nbytes(y) ? 1 : -1;
    return compare_addresses(x->data, y->data);
}

/* A mapped file can be paged out and its packed copy cannot, so the copy must fit. */
static bool fits(const engine *e, size_t mapped_bytes)
{
    if (!mapped_bytes)
        return true;
    const size_t available = memory_available(e);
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

/* Neighbouring tensors of a mapped file, whose pages are yet to be dropped. */
typedef struct {
    char *first;
    size_t size;
} mapped_run;

static void drop_run(mapped_run *run)
{
    memory_drop(run->first, run->size);
    run->size = 0;
}

static void drop_soon(mapped_run *run, const ggml_tensor *tensor)
{
    if (!is_mapped(tensor))
        return;
    if (run->size && run->first + run->size != tensor->data)
        drop_run(run);
    run->first = run->size ? run->first : tensor->data;
    run->size += ggml_nbytes(tensor);
    if (run->size >= DROPPED_AT_ONCE)
        drop_run(run);
}

/* The host has the whole file in memory. The tensors that come last make room for the copy of the
 * first, which is the largest, so the peak is that of the file alone. */
static void make_room(const ggml_tensor **tensors, size_t count)
{
    mapped_run run = {0};
    size_t first = count;
    for (size_t made = 0; first && made < ggml_nbytes(tensors[0]);)
        made += ggml_nbytes(tensors[--first]);
    for (; first < count; first++)
        drop_soon(&run, tensors[first]);
    drop_run(&run);
}

void weights_pack(engine *e, const ggml_tensor **tensors, size_t count)
{
    count = choose(e, tensors, count);
    size_t mapped_bytes = 0;
    for (size_t i = 0; i < count; i++)
        mapped_bytes += is_mapped(tensors[i]) ? ggml_nbytes(tensors[i]) : 0;
    bool room = e->is_gpu || fits(e, mapped_bytes);
    if (room)
        make_room(tensors, count);
    mapped_run run = {0};
    for (size_t i = 0; i < count; i++) {
        if (room && pack(e, tensors[i], tensors[i]->data) == BSK_NO_MEMORY) {
            host_log(BSK_LOG_WARNING, "%s, so %zu of the weights are not packed", bsk_last_error(),
                     count - i);
            room = false;
        }
        weight *w = entry_for(e, tensors[i]);
        if (w)
            w->plain = !w->packed;
        if (room)
            drop_soon(&run, tensors[i]);
    }
    drop_run(&run);
}

static weight *table_equal_to(const engine *e, const ggml_tensor *tensor, const void *bytes)
{
    weight *w = e->tables ? e->tables->weights : NULL;
    while (w && (w->packed || !has_shape_of(w, tensor) || memcmp(w->data, bytes, size_of(w)) != 0))
        w = w->next;
    return w;
}

/* The table's pages go first, or there would be three copies for a moment. */
static bool pack_with_table(engine *e, const ggml_tensor *tensor, const void *bytes, weight *table)
{
    memory_drop(table->data, size_of(table));
    if (pack(e, tensor, bytes)) {
        memcpy(table->data, bytes, size_of(table));
        return false;
    }
    table->twin = find(e, tensor);
    table->twin->twin = table;
    table->packed = table->twin->packed;
    return table->absent = true;
}

/* It is too early to know which tensors are multiplied. Nearly all matrices of these types are. */
bool weights_take(engine *e, const ggml_tensor *tensor, const void *bytes)
{
    if (ggml_n_dims(tensor) < 2 || !may_pack(e, tensor) || storage_of(e, tensor)->borrowed)
        return false;
    if (storage_of(e, tensor) == e->tables) {
        entry_shaped_as(e, tensor);
        return false;
    }
    weight *table = table_equal_to(e, tensor, bytes);
    return table ? pack_with_table(e, tensor, bytes, table)
                 : tensor->type != GGML_TYPE_F32 && pack(e, tensor, bytes) == BSK_OK;
}

const bsk_weights *weights_of(engine *e, const ggml_tensor *tensor)
{
    weight *w = find(e, tensor);
    if (!w || !has_shape_of(w, tensor) || !ggml_is_contiguous(tensor))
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
    if (store->engine->tables == store)
        store->engine->tables = NULL;
    while (store->weights) {
        weight *w = store->weights;
        store->weights = w->next;
        unpack(w);
        tdelete(w, &by_address, compare_keys);
        free(w);
    }
}
