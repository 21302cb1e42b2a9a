/* What ggml sees: a registry of devices, and their back ends. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin.h"

#define NAME "Bespoke"

BSK_API int ggml_backend_score(void);
BSK_API ggml_backend_reg_t ggml_backend_init(void);

enum { MOST_DEVICES = 17 };

typedef struct {
    struct ggml_backend backend;
    int threads;
    ggml_abort_callback aborted;
    void *user;
} stream;

static engine engines[MOST_DEVICES]; /* the CPU comes first */
static size_t engine_count;

static const char *backend_name(ggml_backend_t backend)
{
    return ggml_backend_dev_name(backend->device);
}

static void free_backend(ggml_backend_t backend)
{
    free(backend->context);
}

static enum ggml_status compute(ggml_backend_t backend, ggml_cgraph *graph)
{
    const stream *s = backend->context;
    pthread_mutex_lock(&plugin_lock);
    engine *e = backend->device->context;
    if (!e->is_gpu)
        host_use_threads(e, s->threads);
    const enum ggml_status status = schedule_run(e, graph, s->aborted, s->user);
    pthread_mutex_unlock(&plugin_lock);
    return status;
}

static void set_threads(ggml_backend_t backend, int threads)
{
    ((stream *)backend->context)->threads = threads;
}

static void set_abort_callback(ggml_backend_t backend, ggml_abort_callback aborted, void *user)
{
    stream *s = backend->context;
    s->aborted = aborted;
    s->user = user;
}

static ggml_backend_t make_backend(ggml_backend_dev_t device, const char *params)
{
    static ggml_guid guid = {0x5b, 0xe5, 0x90, 0x4e, 0x27, 0xc1, 0x4a, 0x6d,
                             0x9f, 0x38, 0xd2, 0x71, 0x0c, 0xa4, 0x63, 0x1e};
    stream *s = calloc(1, sizeof *s);
    if (!s)
        return NULL;
    s->backend = (struct ggml_backend){
        &guid,
        {.get_name = backend_name, .free = free_backend, .graph_compute = compute},
        device,
        s};
    return &s->backend;
}

static const char *device_name(ggml_backend_dev_t device)
{
    const engine *e = device->context;
    return e->is_gpu ? e->info.name : NAME;
}

static const char *device_description(ggml_backend_dev_t device)
{
    const engine *e = device->context;
    return e->is_gpu ? e->info.model : ggml_backend_dev_description(host_cpu());
}

static void device_memory(ggml_backend_dev_t device, size_t *free_bytes, size_t *total)
{
    const engine *e = device->context;
    bsk_device_info now = {0};
    if (!e->is_gpu) {
        ggml_backend_dev_memory(host_cpu(), free_bytes, total);
        return;
    }
    bsk_device_describe(e->context, &now);
    *free_bytes = (size_t)now.free_bytes;
    *total = (size_t)e->info.memory_bytes;
}

/* As an accelerator the CPU would get only the multiplies, and lose flash attention. For GPUs,
 * see add_gpu(). */
static enum ggml_backend_dev_type device_type(ggml_backend_dev_t device)
{
    return GGML_BACKEND_DEVICE_TYPE_IGPU;
}

static ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device)
{
    return &((engine *)device->context)->buffers;
}

static ggml_backend_buffer_type_t host_buffer_type(ggml_backend_dev_t device)
{
    engine *e = device->context;
    return e->is_gpu ? NULL : &e->host_buffers;
}

static void device_properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *properties)
{
    *properties = (struct ggml_backend_dev_props){
        .name = device_name(device),
        .description = device_description(device),
        .type = device_type(device),
        .caps = {.buffer_from_host_ptr = true, .mmap_support = true},
    };
    device_memory(device, &properties->memory_free, &properties->memory_total);
}

/* llama.cpp places each weight by asking about it in an empty buffer. One that we cannot pack is
 * better in the CPU's buffers, where ggml may repack it. Its nodes still come to us. Of the weights
 * that it keeps on the CPU, we want only the tables. */
static bool belongs_elsewhere(engine *e, const ggml_tensor *node)
{
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (node->src[i] && node->src[i]->buffer &&
            node->src[i]->buffer->buft == &e->host_buffers &&
            node->src[i]->buffer->usage == GGML_BACKEND_BUFFER_USAGE_ANY)
            return node->op != GGML_OP_GET_ROWS;
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID)
        return false;
    ggml_backend_buffer_t buffer = node->src[0]->buffer;
    if (!buffer || buffer->size || buffer->buft != &e->buffers ||
        buffer->usage != GGML_BACKEND_BUFFER_USAGE_ANY || !ggml_is_quantized(node->src[0]->type))
        return false;
    return !multiplies_weights(e, node) || !type_packs(e, node->src[0]->type);
}

/* llama.cpp's cache of experts fills its table of slots while ggml copies that to a device, and
 * nothing is copied to this one. Refused the look-up, it reads the experts where they are. */
static bool looks_up_slots(const ggml_tensor *node)
{
    const ggml_tensor *table = node->src[0];
    return node->op == GGML_OP_GET_ROWS && table->type == GGML_TYPE_I32 && table->ne[0] == 1 &&
           table->buffer && table->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
           ggml_backend_buffer_is_host(table->buffer);
}

/* llama.cpp places a rotation's divisors by asking about one whose parameters are all zero. Left on
 * the CPU, they would cut each layer's graph twice. */
static bool places_divisors(const ggml_tensor *node)
{
    const ggml_tensor *divisors = node->src[2];
    return node->op == GGML_OP_ROPE && divisors && divisors->buffer && !divisors->buffer->size;
}

static bool gpu_supports(engine *e, const ggml_tensor *node)
{
    enum { EXPERT_ROWS = 32 };
    if (node->op == GGML_OP_MUL_MAT_ID && node->src[0]->ne[1] % EXPERT_ROWS)
        return false;
    return ggml_op_is_empty(node->op) || ggml_is_empty(node) || places_divisors(node) ||
           will_translate(e, node);
}

static bool supports_node(ggml_backend_dev_t device, const ggml_tensor *node)
{
    engine *e = device->context;
    pthread_mutex_lock(&plugin_lock);
    const bool supported = e->is_gpu ? gpu_supports(e, node)
                                     : ggml_backend_dev_supports_op(host_cpu(), node) &&
                                           !belongs_elsewhere(e, node) && !looks_up_slots(node);
    pthread_mutex_unlock(&plugin_lock);
    return supported;
}

static bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type)
{
    const engine *e = device->context;
    return type == &e->buffers || (!e->is_gpu && ggml_backend_dev_supports_buft(host_cpu(), type));
}

static const char *registry_name(ggml_backend_reg_t registry)
{
    return NAME;
}

static size_t device_count(ggml_backend_reg_t registry)
{
    return engine_count;
}

static ggml_backend_dev_t device_at(ggml_backend_reg_t registry, size_t index)
{
    return &engines[index].device;
}

static void *function_named(ggml_backend_reg_t registry, const char *name)
{
    if (strcmp(name, "ggml_backend_set_n_threads") == 0)
        return __extension__(void *) set_threads;
    if (strcmp(name, "ggml_backend_set_abort_callback") == 0)
        return __extension__(void *) set_abort_callback;
    return NULL;
}

int ggml_backend_score(void)
{
    pthread_mutex_lock(&plugin_lock);
    const bool usable = host_open(engines);
    pthread_mutex_unlock(&plugin_lock);
    return usable;
}

static void add_engine(ggml_backend_reg_t registry)
{
    static const struct ggml_backend_device_i calls = {
        .get_name = device_name,
        .get_description = device_description,
        .get_memory = device_memory,
        .get_type = device_type,
        .get_props = device_properties,
        .init_backend = make_backend,
        .get_buffer_type = buffer_type,
        .get_host_buffer_type = host_buffer_type,
        .buffer_from_host_ptr = buffer_borrow,
        .supports_op = supports_node,
        .supports_buft = supports_buffer_type,
    };
    engine *e = &engines[engine_count++];
    e->device = (struct ggml_backend_device){calls, registry, e};
    buffers_describe(e);
}

/* Left to itself, llama.cpp takes integrated GPUs of one registry only, and meets the CPU's first.
 * So it takes these only when they are named. */
static void add_gpu(const char *name)
{
    static struct ggml_backend_reg registry = {
        GGML_BACKEND_API_VERSION, {registry_name, device_count, device_at, function_named}};
    for (size_t i = 0; i < engine_count; i++)
        if (strcasecmp(engines[i].info.name, name) == 0)
            return;
    if (engine_count < MOST_DEVICES && host_open_gpu(&engines[engine_count], name))
        add_engine(&registry);
}

static void add_all_gpus(void)
{
    for (int i = 1; bsk_device_name(i); i++)
        add_gpu(bsk_device_name(i));
}

/* Of the host's device names, only ours have a colon. */
static void add_named_gpus(const char *list)
{
    for (size_t length; list && *list; list += length + (list[length] != 0)) {
        char name[sizeof engines->info.name];
        length = strcspn(list, ",/");
        snprintf(name, sizeof name, "%.*s", (int)length, list);
        if (strchr(name, ':'))
            add_gpu(name);
    }
}

/* A driver takes tens of megabytes and up to seconds to start, so only those start that the user
 * asks about. ggml counts devices before it looks one up, which leaves the command line to tell. */
static void add_wanted_gpus(void)
{
    const char *all = getenv("BESPOKE_GPUS");
    if (all && *all && strcmp(all, "0") != 0)
        add_all_gpus();
    add_named_gpus(getenv("LLAMA_ARG_DEVICE"));
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    size_t size;
    for (bool devices = false; arguments && getdelim(&word, &size, 0, arguments) > 0;) {
        if (strcmp(word, "--list-devices") == 0)
            add_all_gpus();
        else if (devices)
            add_named_gpus(word);
        devices = word[0] == '-' && strstr(word, "dev");
    }
    free(word);
    if (arguments)
        fclose(arguments);
}

ggml_backend_reg_t ggml_backend_init(void)
{
    static struct ggml_backend_reg registry = {
        GGML_BACKEND_API_VERSION, {registry_name, device_count, device_at, function_named}};
    pthread_mutex_lock(&plugin_lock);
    if (!engine_count && host_open(engines)) {
        add_engine(&registry);
        add_wanted_gpus();
    }
    pthread_mutex_unlock(&plugin_lock);
    return engine_count ? &registry : NULL;
}
