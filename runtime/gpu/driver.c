/* The CUDA and HIP back ends. The two drivers share most calls, under different names. */
#include <stdio.h>
#include <string.h>

#include "runtime/gpu/calls.h"
#include "runtime/gpu/device.h"
#include "runtime/gpu/library.h"
#include "runtime/gpu/options.h"

typedef int driver_error, pointer_question, device_question, function_setting, capture_mode,
    copy_direction;
typedef void *driver_stream, *driver_module, *driver_function, *driver_event, *driver_graph,
    *driver_replay, *cuda_context;
typedef uintptr_t driver_address;
typedef launch_config cuda_launch;
typedef device_properties hip_properties;

#define AS_OUR_CONSTANT(name, theirs, value) AS_CONSTANT(name, value)
enum { DRIVER_NUMBERS(AS_OUR_CONSTANT, CUDA) CUDA_NUMBERS(AS_CONSTANT) HIP_NUMBERS(AS_CONSTANT) };

typedef struct {
    DRIVER_CALLS(AS_MEMBER, CUDA)
} shared_calls;

static struct {
    shared_calls shared;
    CUDA_CALLS(AS_MEMBER)
} cuda;

static struct {
    shared_calls shared;
    HIP_CALLS(AS_MEMBER)
} hip;

static vendor_library cuda_library = {
    "the NVIDIA driver",
    "cuda",
    WITH_CUDA,
    "BESPOKE_CUDA",
    NAMES("libcuda.so.1"),
    (const char *const[]){DRIVER_CALLS(AS_SYMBOL, CUDA) CUDA_CALLS(AS_SYMBOL) NULL},
    &cuda};

static vendor_library hip_library = {
    "ROCm's HIP runtime",
    "hip",
    WITH_HIP,
    "BESPOKE_HIP",
    NAMES("libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"),
    (const char *const[]){DRIVER_CALLS(AS_SYMBOL, HIP) HIP_CALLS(AS_SYMBOL) NULL},
    &hip};

typedef struct {
    gpu_device device;
    const shared_calls *calls;
    int index, app_index; /* HIP: ours, and the one that the thread had */
    cuda_context context;
    bool entered, owns_stream;
} driver_device;

static driver_device *own(gpu_device *device)
{
    return (driver_device *)device;
}

static const char *explain(const shared_calls *calls, driver_error error)
{
    const char *text = NULL;
    if (calls == &cuda.shared)
        cuda.explain(error, &text);
    else
        text = hip.explain(error);
    return text ? text : "an unknown error";
}

static bsk_status outcome(gpu_device *device, const char *action, driver_error error)
{
    if (!error)
        return BSK_OK;
    device->failed |= error != DRIVER_OUT_OF_MEMORY;
    return FAIL(error == DRIVER_OUT_OF_MEMORY ? BSK_NO_MEMORY : BSK_DEVICE_FAILED,
                "%s cannot %s: %s (%d)", device->name, action, explain(own(device)->calls, error),
                error);
}

static bsk_status count_devices(vendor_library *library, int *devices)
{
    const shared_calls *calls = library->functions;
    const bsk_status status = library_load(library);
    if (status)
        return status;
    driver_error error = calls->init(0);
    if (!error)
        error = calls->count(devices);
    if (error == DRIVER_NO_DEVICE || (!error && !*devices))
        return FAIL(BSK_UNSUPPORTED, "%s finds no GPU", library->title);
    return error ? FAIL(BSK_UNSUPPORTED, "%s cannot start: %s (%d)", library->title,
                        explain(calls, error), error)
                 : BSK_OK;
}

/* A stream of our own waits for the default stream, as that does for it, so an app that knows
 * nothing of streams gets its copies in order. */
static bsk_status finish_opening(gpu_device *device)
{
    driver_device *d = own(device);
    int version = 0;
    size_t unused, total = 0;
    d->calls->version(&version);
    snprintf(device->driver, sizeof device->driver, "%d", version);
    driver_error error = d->calls->memory(&unused, &total);
    device->memory_bytes = (int64_t)total;
    if (!error && !device->stream)
        d->owns_stream = !(error = d->calls->create_stream(&device->stream, 0));
    return outcome(device, "be opened", error);
}

static void close_device(gpu_device *device)
{
    driver_device *d = own(device);
    if (d->owns_stream)
        d->calls->destroy_stream(device->stream);
    if (d->entered)
        device->backend->leave(device);
    if (d->context)
        cuda.let_go(d->index);
}

static bsk_status allocate(gpu_device *device, size_t size, void **memory)
{
    const shared_calls *calls = own(device)->calls;
    driver_address address = 0;
    const driver_error error = calls->allocate(&address, size);
    memcpy(memory, &address, sizeof address);
    size_t unused, total;
    if (error == DRIVER_OUT_OF_MEMORY && !calls->memory(&unused, &total))
        return FAIL(BSK_NO_MEMORY,
                    "%s is out of memory: %.1f MiB are wanted, and %zu of its %zu MiB are free",
                    device->name, (double)size / (1 << 20), unused >> 20, total >> 20);
    return outcome(device, "allocate memory", error);
}

static void release(gpu_device *device, void *memory)
{
    own(device)->calls->release((driver_address)memory);
}

static int64_t free_bytes(gpu_device *device)
{
    size_t unused, total;
    return own(device)->calls->memory(&unused, &total) ? 0 : (int64_t)unused;
}

static bool reaches(gpu_device *device, const void *address)
{
    driver_address on_device = 0;
    return !own(device)->calls->ask_pointer(&on_device, DRIVER_DEVICE_POINTER,
                                            (driver_address)address) &&
           on_device;
}

static bsk_status fill(gpu_device *device, void *to, uint8_t byte, size_t size)
{
    return outcome(device, "fill memory",
                   own(device)->calls->fill((driver_address)to, byte, size, device->stream));
}

static bsk_status wait_for_stream(gpu_device *device)
{
    return outcome(device, "finish its work", own(device)->calls->wait(device->stream));
}

static void discard(gpu_device *device, void *graph)
{
    own(device)->calls->destroy_replay(graph);
}

static bsk_status capture(gpu_device *device, gpu_work *work, void *user, void **graph)
{
    const shared_calls *calls = own(device)->calls;
    driver_error error = calls->begin_capture(device->stream, DRIVER_CAPTURE_THIS_THREAD);
    const bsk_status status = error ? BSK_OK : work(user);
    driver_graph captured = NULL;
    if (!error && !(error = calls->end_capture(device->stream, &captured)) && !status &&
        !(error = calls->instantiate(graph, captured, 0)) && own(device)->context &&
        (error = cuda.upload(*graph, device->stream)))
        discard(device, *graph);
    if (captured)
        calls->destroy_graph(captured);
    return status ? status : outcome(device, "capture its work", error);
}

static bsk_status replay(gpu_device *device, void *graph)
{
    return outcome(device, "launch a graph", own(device)->calls->replay(graph, device->stream));
}

/* As one graph: a short kernel takes less time than the host needs to launch it. */
static bsk_status time_work(gpu_device *device, gpu_work *work, void *user, double *seconds)
{
    const shared_calls *calls = own(device)->calls;
    void *graph;
    const bsk_status status = capture(device, work, user, &graph);
    if (status)
        return status;
    driver_event events[2] = {0};
    driver_error error = 0;
    float milliseconds = 0;
    for (int i = 0; i < 2 && !error; i++)
        error = calls->create_event(&events[i], 0);
    if (!error && !(error = calls->record(events[0], device->stream)) &&
        !(error = calls->replay(graph, device->stream)) &&
        !(error = calls->record(events[1], device->stream)) &&
        !(error = calls->wait(device->stream)))
        error = calls->elapsed(&milliseconds, events[0], events[1]);
    for (int i = 0; i < 2 && events[i]; i++)
        calls->destroy_event(events[i]);
    discard(device, graph);
    *seconds = (double)milliseconds * 1e-3;
    return outcome(device, "time its work", error);
}

static bsk_status load(gpu_device *device, const kernel_binary *binary, void **module)
{
    return outcome(device, "load a kernel", own(device)->calls->load(module, binary->bytes));
}

static void unload(gpu_device *device, void *module)
{
    own(device)->calls->unload(module);
}

static bsk_status find(gpu_device *device, void *module, const gpu_launch *launch, void **function)
{
    driver_error error = own(device)->calls->find(function, module, launch->function);
    if (!error && own(device)->context)
        error = cuda.set_function(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  launch->shared_bytes);
    return outcome(device, "ready a kernel", error);
}

/* A kernel's parameters, and the list of their addresses that a launch takes. */
typedef struct {
    const void *buffers[GPU_BUFFERS];
    gpu_arguments arguments;
    void *list[GPU_BUFFERS + 1];
} parameters;

static void **list_parameters(parameters *p, const gpu_launch *launch,
                              const void *const buffers[GPU_BUFFERS])
{
    for (int i = 0; i < GPU_BUFFERS; i++) {
        p->buffers[i] = buffers[i];
        p->list[i] = &p->buffers[i];
    }
    p->arguments = launch->arguments;
    p->list[GPU_BUFFERS] = &p->arguments;
    return p->list;
}

static bsk_status cuda_count(int *devices)
{
    return count_devices(&cuda_library, devices);
}

static void cuda_enter(gpu_device *device)
{
    own(device)->entered = !cuda.push(own(device)->context);
}

static void cuda_leave(gpu_device *device)
{
    cuda_context ours;
    if (own(device)->entered)
        cuda.pop(&ours);
    own(device)->entered = false;
}

static int cuda_fact(int index, device_question question)
{
    int value = 0;
    cuda.ask_device(&value, question, index);
    return value;
}

/* The primary context is the one that CUDA's runtime uses, so the app's memory is ours too. */
static bsk_status cuda_open(gpu_device *device, int index)
{
    driver_device *d = own(device);
    d->calls = &cuda.shared;
    cuda_context context;
    driver_error error;
    if ((error = cuda.device(&d->index, index)) ||
        (error = cuda.name(device->model, sizeof device->model, d->index)) ||
        (error = cuda.retain(&context, d->index)))
        return outcome(device, "be opened", error);
    d->context = context;
    cuda_enter(device);
    snprintf(device->chip, sizeof device->chip, "sm_%d%d",
             cuda_fact(d->index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
             cuda_fact(d->index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    device->processors = cuda_fact(d->index, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    device->cache_bytes = cuda_fact(d->index, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    return finish_opening(device);
}

static bsk_status cuda_copy(gpu_device *device, void *to, const void *from, size_t size)
{
    return outcome(device, "copy",
                   cuda.copy((driver_address)to, (driver_address)from, size, device->stream));
}

static bsk_status cuda_run(gpu_device *device, void *function, const gpu_launch *launch,
                           const void *const buffers[GPU_BUFFERS], bool may_overlap)
{
    launch_attribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1};
    const launch_config config = {
        {(unsigned)launch->blocks[0], (unsigned)launch->blocks[1], (unsigned)launch->blocks[2]},
        {(unsigned)launch->threads, 1, 1},
        (unsigned)launch->shared_bytes,
        device->stream,
        &overlap,
        may_overlap};
    parameters p;
    return outcome(device, "launch a kernel",
                   cuda.launch(&config, function, list_parameters(&p, launch, buffers), NULL));
}

static bsk_status hip_count(int *devices)
{
    return count_devices(&hip_library, devices);
}

static void hip_enter(gpu_device *device)
{
    driver_device *d = own(device);
    d->entered = !hip.current(&d->app_index) && !hip.select(d->index);
}

static void hip_leave(gpu_device *device)
{
    if (own(device)->entered)
        hip.select(own(device)->app_index);
    own(device)->entered = false;
}

/* The architecture comes as "gfx90a:sramecc+:xnack-". Code that names no feature runs with any. */
static bsk_status hip_open(gpu_device *device, int index)
{
    own(device)->calls = &hip.shared;
    own(device)->index = index;
    device_properties facts = {0};
    const driver_error error = hip.describe(&facts, index);
    if (error)
        return outcome(device, "be opened", error);
    hip_enter(device);
    snprintf(device->model, sizeof device->model, "%.127s", facts.name);
    facts.architecture[strcspn(facts.architecture, ":")] = '\0';
    snprintf(device->chip, sizeof device->chip, "%.31s", facts.architecture);
    device->processors = facts.processors;
    device->cache_bytes = facts.cache_bytes;
    return finish_opening(device);
}

static bsk_status hip_copy(gpu_device *device, void *to, const void *from, size_t size)
{
    return outcome(device, "copy", hip.copy(to, from, size, hipMemcpyDefault, device->stream));
}

static bsk_status hip_run(gpu_device *device, void *function, const gpu_launch *launch,
                          const void *const buffers[GPU_BUFFERS], bool may_overlap)
{
    parameters p;
    return outcome(device, "launch a kernel",
                   hip.launch(function, (unsigned)launch->blocks[0], (unsigned)launch->blocks[1],
                              (unsigned)launch->blocks[2], (unsigned)launch->threads, 1, 1, 0,
                              device->stream, list_parameters(&p, launch, buffers), NULL));
}

#define SHARED_FUNCTIONS                                                                           \
    .device_size = sizeof(driver_device), .close = close_device, .allocate = allocate,             \
    .release = release, .free_bytes = free_bytes, .reaches = reaches, .fill = fill,                \
    .wait = wait_for_stream, .time = time_work, .capture = capture, .replay = replay,              \
    .discard = discard, .load = load, .unload = unload, .find = find

const gpu_backend cuda_backend = {.name = "cuda",
                                  .count = cuda_count,
                                  .open = cuda_open,
                                  .enter = cuda_enter,
                                  .leave = cuda_leave,
                                  .copy = cuda_copy,
                                  .launch = cuda_run,
                                  SHARED_FUNCTIONS};
const gpu_backend hip_backend = {.name = "hip",
                                 .count = hip_count,
                                 .open = hip_open,
                                 .enter = hip_enter,
                                 .leave = hip_leave,
                                 .copy = hip_copy,
                                 .launch = hip_run,
                                 SHARED_FUNCTIONS};
