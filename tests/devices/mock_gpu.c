#include "tests/devices/mock_gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime/gpu/calls.h"
#include "tests/gpu/shim.h"

enum { INVALID = 1, NO_MEMORY = 2, BUSY = 46, NOT_FOUND = 500, FAULT = 700 };
enum { MOST = 4096, MEMORY = 1 << 30, FREE_SHARED = 48 << 10, HIP_DEVICES = 2 };

/* Its binary is the chip's name and the source, a line apart. */
typedef struct {
    char *binary;
    shim_module *shim;
    const gpu_target *target;
} mock_module;

typedef struct {
    const mock_module *module;
    char name[32];
    int shared_bytes;
} mock_function;

typedef struct {
    enum { COPY, FILL, RECORD, KERNEL } kind;
    void *to;
    const void *from;
    size_t size;
    int byte;
    const mock_module *module;
    gpu_launch launch;
    void *buffers[GPU_BUFFERS];
} command;

typedef struct {
    command *items;
    int count;
} command_list;

mock_state mock_gpu;
static bool is_hip, faulted;
static command_list queued, *capture;
static mock_module modules[MOST];
static mock_function functions[MOST];
static struct {
    char *start;
    size_t size;
} blocks[MOST];

static bool breaks(bool broken, const char *rule)
{
    if (broken)
        fprintf(stderr, "mock GPU: %s\n", rule);
    mock_gpu.broken_rules += broken;
    return broken;
}

/* What every call on a device gives if it cannot go on. */
static int refusal(void)
{
    if (breaks(is_hip ? mock_gpu.device != 1 : !mock_gpu.contexts, "the device is not current"))
        return INVALID;
    return faulted ? FAULT : 0;
}

static int make_object(void **object, size_t size)
{
    const int error = refusal();
    if (!error && (*object = calloc(1, size)))
        mock_gpu.objects++;
    return error;
}

static int drop_object(void *object)
{
    mock_gpu.objects--;
    free(object);
    return refusal();
}

static bool on_device(const void *address, size_t size)
{
    for (int i = 0; i < MOST; i++)
        if ((uintptr_t)address - (uintptr_t)blocks[i].start < blocks[i].size)
            return (size_t)((const char *)address - blocks[i].start) + size <= blocks[i].size;
    return false;
}

static int enqueue(command c)
{
    command_list *list = capture ? capture : &queued;
    const int error = refusal();
    command *items = error ? NULL : realloc(list->items, (size_t)(list->count + 1) * sizeof c);
    if (items) {
        items[list->count] = c;
        *list = (command_list){items, list->count + 1};
    }
    return error;
}

static void run_kernel(const command *c)
{
    const char *threads = getenv("MOCK_GPU_FAULTS");
    faulted = threads && strtol(threads, NULL, 10) == c->launch.threads &&
              strcmp(c->launch.function, "multiply") == 0;
    const char *fault = faulted ? NULL : shim_run(c->module->shim, &c->launch, c->buffers, false);
    faulted |= breaks(fault, fault);
}

static void run_command(const command *c)
{
    if (c->kind == COPY)
        memcpy(c->to, c->from, c->size);
    else if (c->kind == FILL)
        memset(c->to, c->byte, c->size);
    else if (c->kind == RECORD)
        clock_gettime(CLOCK_MONOTONIC, c->to);
    else
        run_kernel(c);
}

/* Calls that the two drivers share. */

static int shared_init(unsigned flags)
{
    return flags ? INVALID : 0;
}

static int shared_version(int *version)
{
    *version = 13000;
    return 0;
}

static int shared_count(int *count)
{
    *count = HIP_DEVICES;
    return 0;
}

static int shared_memory(size_t *unused, size_t *total)
{
    *unused = *total = MEMORY;
    for (int i = 0; i < MOST; i++)
        *unused -= blocks[i].size;
    return refusal();
}

static int shared_allocate(void **memory, size_t size)
{
    size_t unused, total;
    int error = shared_memory(&unused, &total), at = 0;
    while (at < MOST && blocks[at].size)
        at++;
    if (!error && (breaks(capture, "memory is allocated during a capture") ||
                   breaks(!size, "no bytes are allocated")))
        error = INVALID;
    if (error || size > unused || at == MOST || posix_memalign(memory, 256, size))
        return error ? error : NO_MEMORY;
    blocks[at].start = *memory;
    blocks[at].size = size;
    mock_gpu.objects++;
    return 0;
}

static int shared_release(void *memory)
{
    breaks(queued.count, "memory is released while work is queued");
    for (int i = 0; i < MOST; i++)
        if (blocks[i].start == memory)
            blocks[i].size = 0;
    return drop_object(memory);
}

static int shared_ask_pointer(void *answer, int question, void *address)
{
    *(void **)answer = on_device(address, 1) ? address : NULL;
    return *(void **)answer ? refusal() : INVALID;
}

static int shared_fill(void *to, unsigned char byte, size_t size, void *stream)
{
    return breaks(!on_device(to, size), "a fill leaves its memory")
               ? INVALID
               : enqueue((command){FILL, to, .size = size, .byte = byte});
}

static int shared_create_stream(void **stream, unsigned flags)
{
    return make_object(stream, 1);
}

static int shared_wait(void *stream)
{
    if (breaks(capture, "a stream is awaited during its capture"))
        return INVALID;
    for (int i = 0; i < queued.count && !faulted; i++)
        run_command(&queued.items[i]);
    queued.count = 0;
    return refusal();
}

/* The shim's compile is slow, so modules stay. */
static int shared_load(void **module, const void *binary)
{
    mock_module *m = *module = modules;
    while (m->binary && strcmp(m->binary, binary) != 0)
        *module = ++m;
    if (!m->binary) {
        char chip[32];
        sscanf(binary, "%31s", chip);
        *m = (mock_module){strdup(binary), .target = gpu_target_find(chip)};
        m->shim = shim_load(strchr(binary, '\n'), m->target);
    }
    mock_gpu.objects++;
    return m->shim ? refusal() : INVALID;
}

static int shared_unload(void *module)
{
    breaks(queued.count, "a module is unloaded while work is queued");
    return drop_object(NULL);
}

static int shared_find(void **function, void *module, const char *name)
{
    mock_function *f = *function = functions;
    while (f->module && (f->module != module || strcmp(f->name, name) != 0))
        *function = ++f;
    *f = (mock_function){module, .shared_bytes = FREE_SHARED};
    snprintf(f->name, sizeof f->name, "%s", name);
    return strstr(f->module->binary, name) ? refusal() : NOT_FOUND;
}

static int shared_create_event(void **event, unsigned flags)
{
    return make_object(event, sizeof(struct timespec));
}

static int shared_record(void *event, void *stream)
{
    return enqueue((command){RECORD, event});
}

static int shared_elapsed(float *milliseconds, void *first, void *second)
{
    const struct timespec *start = first, *end = second;
    *milliseconds = (float)(end->tv_sec - start->tv_sec) * 1e3f +
                    (float)(end->tv_nsec - start->tv_nsec) * 1e-6f;
    return breaks(!start->tv_sec || !end->tv_sec, "an event has not happened") ? INVALID
                                                                               : refusal();
}

static int shared_begin_capture(void *stream, int mode)
{
    void *graph = NULL;
    const int error = make_object(&graph, sizeof(command_list));
    capture = graph;
    return error;
}

static int shared_end_capture(void *stream, void **graph)
{
    *graph = capture;
    capture = NULL;
    return refusal();
}

static int shared_replay(void *replay, void *stream)
{
    const command_list *list = replay;
    for (int i = 0; i < list->count; i++)
        enqueue(list->items[i]);
    return refusal();
}

static int shared_instantiate(void **replay, void *graph, unsigned long long flags)
{
    shared_begin_capture(NULL, 0);
    shared_replay(graph, NULL);
    return shared_end_capture(NULL, replay);
}

static int shared_destroy_graph(void *graph)
{
    free(((command_list *)graph)->items);
    return drop_object(graph);
}

static int copy(void *to, const void *from, size_t size)
{
    const bool fits = (!on_device(to, 1) || on_device(to, size)) &&
                      (!on_device(from, 1) || on_device(from, size));
    return breaks(!fits, "a copy leaves its memory") ? INVALID
                                                     : enqueue((command){COPY, to, from, size});
}

static int launch(const mock_function *f, const unsigned grid[3], unsigned threads,
                  int shared_bytes, void **parameters)
{
    command c = {
        KERNEL, .module = f->module,
        .launch = {
            f->name, {(int)grid[0], (int)grid[1], (int)grid[2]}, (int)threads, shared_bytes}};
    memcpy(&c.launch.arguments, parameters[GPU_BUFFERS], sizeof c.launch.arguments);
    for (int i = 0; i < GPU_BUFFERS; i++) {
        memcpy(&c.buffers[i], parameters[i], sizeof(void *));
        faulted |=
            breaks(c.buffers[i] && !on_device(c.buffers[i], 1), "a kernel gets the host's memory");
    }
    mock_gpu.launches++;
    const bool fits = grid[0] && grid[1] - 1 < 65535 && grid[2] - 1 < 65535;
    return breaks(!fits, "a grid is empty or too large") ? INVALID : enqueue(c);
}

static bool is_taken(void)
{
    const char *owner = getenv("MOCK_GPU_OWNER");
    return owner && strtol(owner, NULL, 10) != getpid();
}

static const char *hip_explain(int error)
{
    return error == FAULT  ? "an illegal memory access"
           : error == BUSY ? "the device is busy"
                           : "invalid";
}

/* CUDA: H100s with a small cache. */

static int cuda_explain(int error, const char **text)
{
    *text = hip_explain(error);
    return 0;
}

static int cuda_device(int *device, int index)
{
    *device = index;
    return 0;
}

static int cuda_name(char *name, int size, int device)
{
    snprintf(name, (size_t)size, "Mock NVIDIA GPU");
    return 0;
}

static int cuda_ask_device(int *value, int question, int device)
{
    enum { CUDA_NUMBERS(AS_CONSTANT) };
    *value = question == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
             : question == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT   ? 4
             : question == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE          ? 1 << 10
                                                                      : 0;
    return 0;
}

static int cuda_retain(void **context, int device)
{
    if (is_taken())
        return BUSY;
    is_hip = false;
    *context = &mock_gpu;
    mock_gpu.objects++;
    return 0;
}

static int cuda_let_go(int device)
{
    mock_gpu.objects--;
    return 0;
}

static int cuda_push(void *context)
{
    mock_gpu.contexts++;
    return 0;
}

static int cuda_pop(void **context)
{
    return breaks(mock_gpu.contexts-- == 0, "no context is current") ? INVALID : 0;
}

static int cuda_copy(void *to, void *from, size_t size, void *stream)
{
    return copy(to, from, size);
}

static int cuda_set_function(void *function, int setting, int value)
{
    ((mock_function *)function)->shared_bytes = value;
    return refusal();
}

static int cuda_launch(const launch_config *config, void *function, void **parameters, void **extra)
{
    const mock_function *f = function;
    const bool overlaps = config->attribute_count && config->attributes->value;
    mock_gpu.overlapping_launches += overlaps;
    if (breaks((int)config->shared_bytes > f->shared_bytes,
               "a launch has too much shared memory") ||
        breaks(overlaps && !strstr(f->module->binary, "griddepcontrol.wait"),
               "a kernel that does not wait overlaps"))
        return INVALID;
    return launch(f, config->blocks, config->threads[0], (int)config->shared_bytes, parameters);
}

static int cuda_upload(void *replay, void *stream)
{
    return refusal();
}

/* HIP: two devices, of which only the second may be used. */

static int hip_describe(device_properties *facts, int index)
{
    is_hip = true;
    *facts = (device_properties){"Mock AMD GPU", .processors = 4, .cache_bytes = 1 << 10,
                                 .architecture = "gfx90a:sramecc+:xnack-"};
    return 0;
}

static int hip_current(int *index)
{
    *index = mock_gpu.device;
    return 0;
}

static int hip_select(int index)
{
    mock_gpu.device = index;
    return 0;
}

static int hip_copy(void *to, const void *from, size_t size, int direction, void *stream)
{
    return copy(to, from, size);
}

/* A HIP kernel declares its shared memory, and the shim wants to be told. */
static int hip_launch(void *function, unsigned x, unsigned y, unsigned z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,
                      void **parameters, void **extra)
{
    const mock_function *f = function;
    char start[64];
    snprintf(start, sizeof start, " %s(", f->name);
    const char *body = strstr(f->module->binary, start), *end = strstr(body, "KERNEL("),
               *declared = strstr(body, "SHARED(");
    const long bytes =
        declared && (!end || declared < end) ? strtol(declared + strlen("SHARED("), NULL, 10) : 0;
    return launch(f, (unsigned[]){x, y, z}, threads, (int)bytes, parameters);
}

/* cuBLAS, for the race: it only sees that its float16 operands are there. */

static int blas_create(void **handle)
{
    return make_object(handle, 1);
}

static int blas_multiply(void *handle, int turn_a, int turn_b, int m, int n, int k,
                         const void *alpha, const void *a, int a_type, int a_stride, const void *b,
                         int b_type, int b_stride, const void *beta, void *c, int c_type,
                         int c_stride)
{
    const bool sound = turn_a && !turn_b && a_stride >= k && b_stride >= k && c_stride >= m &&
                       on_device(a, 2 * (size_t)m * (size_t)a_stride) &&
                       on_device(b, 2 * (size_t)n * (size_t)b_stride);
    return breaks(!sound, "a product leaves its operands")
               ? INVALID
               : shared_fill(c, 0, 2 * (size_t)n * (size_t)c_stride, NULL);
}

#define shared_destroy_stream drop_object
#define shared_destroy_event drop_object
#define shared_destroy_replay shared_destroy_graph

// NOLINTBEGIN(*-macro-parentheses)
#define SHARED_CALL(name, symbol, result, parameters) EXPORT(shared_##name, symbol)
#define CUDA_CALL(name, symbol, result, parameters) EXPORT(cuda_##name, symbol)
#define HIP_CALL(name, symbol, result, parameters) EXPORT(hip_##name, symbol)
// NOLINTEND(*-macro-parentheses)

// clang-format off
DRIVER_CALLS(SHARED_CALL, CUDA)
DRIVER_CALLS(SHARED_CALL, HIP)
CUDA_CALLS(CUDA_CALL)
HIP_CALLS(HIP_CALL)
EXPORT(blas_create, cublasCreate_v2)
EXPORT(drop_object, cublasDestroy_v2)
EXPORT(cuda_upload, cublasSetStream_v2)
EXPORT(cuda_upload, cublasSetWorkspace_v2)
EXPORT(blas_multiply, cublasGemmEx)
// clang-format on
