/* The OpenCL back end. Its memory is coarse-grained shared virtual memory, which has addresses. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/calls.h"
#include "runtime/gpu/device.h"
#include "runtime/gpu/library.h"
#include "runtime/gpu/options.h"

typedef void *cl_platform_id, *cl_device_id, *cl_context, *cl_command_queue, *cl_program,
    *cl_kernel, *cl_event;
enum { OPENCL_NUMBERS(AS_CONSTANT) };
enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64, ALIGNMENT = 128 };

static struct {
    OPENCL_CALLS(AS_MEMBER)
} cl;

static vendor_library library = {"an OpenCL loader",
                                 "opencl",
                                 WITH_OPENCL,
                                 "BESPOKE_OPENCL",
                                 NAMES("libOpenCL.so.1"),
                                 (const char *const[]){OPENCL_CALLS(AS_SYMBOL) NULL},
                                 &cl};

typedef struct {
    gpu_device device;
    cl_device_id id;
    cl_context context;
    bool owns_context, owns_queue;
    void *allocations; /* a tree, as in <search.h> */
    int64_t allocated;
} opencl_device;

typedef struct {
    uintptr_t address;
    int64_t size;
} allocation;

static int by_address(const void *x, const void *y)
{
    const allocation *first = x, *second = y;
    return (first->address > second->address) - (first->address < second->address);
}

static opencl_device *own(gpu_device *device)
{
    return (opencl_device *)device;
}

static bsk_status outcome(gpu_device *device, const char *action, int32_t error)
{
    if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY)
        return FAIL(BSK_NO_MEMORY, "%s cannot %s: it is out of memory", device->name, action);
    device->failed |= error != 0;
    return error ? FAIL(BSK_DEVICE_FAILED, "%s cannot %s: OpenCL error %d", device->name, action,
                        error)
                 : BSK_OK;
}

/* Of a number of up to 64 bits, on a little-endian host. 0 if the device does not know. */
static uint64_t fact(cl_device_id id, uint32_t question)
{
    uint64_t value = 0;
    return cl.ask_device(id, question, sizeof value, &value, NULL) ? 0 : value;
}

/* For the caller to free, with zeros after it; or NULL. */
static void *long_fact(cl_device_id id, uint32_t question)
{
    size_t size;
    void *value =
        cl.ask_device(id, question, 0, NULL, &size) ? NULL : calloc(1, size + sizeof size);
    if (value)
        cl.ask_device(id, question, size, value, NULL);
    return value;
}

static void text_fact(cl_device_id id, uint32_t question, char *text, size_t size)
{
    char *value = long_fact(id, question);
    snprintf(text, size, "%s", value ? value : "");
    free(value);
}

/* GPUs come first, so that opencl:0 is one if there is any. */
static int list_devices(cl_device_id ids[MAX_DEVICES])
{
    static const uint64_t kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                     CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t platform_count, count = 0;
    if (cl.platforms(MAX_PLATFORMS, platforms, &platform_count))
        return 0;
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
        for (uint32_t p = 0, found; p < platform_count && p < MAX_PLATFORMS && count < MAX_DEVICES;
             p++)
            if (!cl.devices(platforms[p], kinds[kind], MAX_DEVICES - count, ids + count, &found))
                count = count + found < MAX_DEVICES ? count + found : MAX_DEVICES;
    return (int)count;
}

static bsk_status count_devices(int *devices)
{
    cl_device_id ids[MAX_DEVICES];
    const bsk_status status = library_load(&library);
    if (status)
        return status;
    return (*devices = list_devices(ids))
               ? BSK_OK
               : FAIL(BSK_UNSUPPORTED, "no OpenCL driver finds a device; install your GPU's "
                                       "(intel-opencl-icd for Intel's on Debian and Ubuntu)");
}

/* Arc's matrix units take sub-groups of 8. Those of later chips, whose smallest is 16, differ. */
static bool is_like_dg2(cl_device_id id)
{
    char *extensions = long_fact(id, CL_DEVICE_EXTENSIONS);
    size_t *sizes = long_fact(id, CL_DEVICE_SUB_GROUP_SIZES_INTEL);
    bool takes_eight = false;
    for (const size_t *size = sizes; size && *size; size++)
        takes_eight |= *size == 8;
    const bool like = takes_eight && extensions &&
                      strstr(extensions, "cl_intel_subgroup_matrix_multiply_accumulate");
    free(extensions);
    free(sizes);
    return like;
}

static bsk_status adopt_queue(gpu_device *device)
{
    opencl_device *d = own(device);
    cl_device_id id;
    uint64_t properties;
    if (cl.ask_queue(device->stream, CL_QUEUE_DEVICE, sizeof id, &id, NULL) || id != d->id ||
        cl.ask_queue(device->stream, CL_QUEUE_CONTEXT, sizeof d->context, &d->context, NULL) ||
        cl.ask_queue(device->stream, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL))
        return FAIL(BSK_INVALID, "the stream is not a command queue of %s", device->name);
    return properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
               ? FAIL(BSK_INVALID, "the stream is an out-of-order command queue")
               : BSK_OK;
}

static bsk_status open_device(gpu_device *device, int index)
{
    opencl_device *d = own(device);
    cl_device_id ids[MAX_DEVICES] = {0};
    list_devices(ids);
    d->id = ids[index];
    text_fact(d->id, CL_DEVICE_NAME, device->model, sizeof device->model);
    text_fact(d->id, CL_DRIVER_VERSION, device->driver, sizeof device->driver);
    snprintf(device->chip, sizeof device->chip, "%s", is_like_dg2(d->id) ? "dg2" : "opencl");
    device->processors = (int)fact(d->id, CL_DEVICE_MAX_COMPUTE_UNITS);
    device->cache_bytes = (int64_t)fact(d->id, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
    device->memory_bytes = (int64_t)fact(d->id, CL_DEVICE_GLOBAL_MEM_SIZE);
    if (!(fact(d->id, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER))
        return FAIL(BSK_UNSUPPORTED, "%s (%s) lacks the shared virtual memory of OpenCL 2.0",
                    device->name, device->model);
    if (device->stream)
        return adopt_queue(device);
    int32_t error;
    d->context = cl.create_context(NULL, 1, &d->id, NULL, NULL, &error);
    if ((d->owns_context = !error))
        device->stream = cl.create_queue(
            d->context, d->id, (uint64_t[]){CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0},
            &error);
    d->owns_queue = !error;
    return outcome(device, "be opened", error);
}

static void close_device(gpu_device *device)
{
    if (own(device)->owns_queue)
        cl.release_queue(device->stream);
    if (own(device)->owns_context)
        cl.release_context(own(device)->context);
    tdestroy(own(device)->allocations, free);
}

static bsk_status count_allocation(opencl_device *d, void **memory, size_t size)
{
    allocation *made = malloc(sizeof *made);
    if (made)
        *made = (allocation){(uintptr_t)*memory, (int64_t)size};
    if (made && tsearch(made, &d->allocations, by_address)) {
        d->allocated += made->size;
        return BSK_OK;
    }
    free(made);
    cl.release(d->context, *memory);
    *memory = NULL;
    return OUT_OF_MEMORY();
}

static bsk_status allocate(gpu_device *device, size_t size, void **memory)
{
    if ((*memory = cl.allocate(own(device)->context, CL_MEM_READ_WRITE, size, ALIGNMENT)))
        return count_allocation(own(device), memory, size);
    return FAIL(BSK_NO_MEMORY,
                "%s is out of memory: %.1f MiB are wanted; it has %lld MiB, and gives at most %llu "
                "in one piece",
                device->name, (double)size / (1 << 20), (long long)device->memory_bytes >> 20,
                (unsigned long long)fact(own(device)->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE) >> 20);
}

static void release(gpu_device *device, void *memory)
{
    opencl_device *d = own(device);
    allocation *const *node = tfind(&(allocation){(uintptr_t)memory}, &d->allocations, by_address);
    if (node) {
        allocation *found = *node;
        d->allocated -= found->size;
        tdelete(found, &d->allocations, by_address);
        free(found);
    }
    cl.release(d->context, memory);
}

static int64_t free_bytes(gpu_device *device)
{
    const int64_t left = device->memory_bytes - own(device)->allocated;
    return left > 0 ? left : 0;
}

static bsk_status copy(gpu_device *device, void *to, const void *from, size_t size)
{
    return outcome(device, "copy", cl.copy(device->stream, false, to, from, size, 0, NULL, NULL));
}

static bsk_status fill(gpu_device *device, void *to, uint8_t byte, size_t size)
{
    return outcome(device, "fill memory",
                   cl.fill(device->stream, to, &byte, 1, size, 0, NULL, NULL));
}

static bsk_status wait_for_queue(gpu_device *device)
{
    return outcome(device, "finish its work", cl.finish(device->stream));
}

static bsk_status time_work(gpu_device *device, gpu_work *work, void *user, double *seconds)
{
    cl_event marks[2] = {0};
    uint64_t nanoseconds[2] = {0};
    int32_t error = cl.mark(device->stream, 0, NULL, &marks[0]);
    const bsk_status status = error ? BSK_OK : work(user);
    if (!error && !(error = cl.mark(device->stream, 0, NULL, &marks[1])))
        error = cl.finish(device->stream);
    for (int i = 0; i < 2 && marks[i]; i++) {
        if (!error)
            error = cl.ask_event(marks[i], CL_PROFILING_COMMAND_END, sizeof *nanoseconds,
                                 &nanoseconds[i], NULL);
        cl.release_event(marks[i]);
    }
    *seconds = (double)(nanoseconds[1] - nanoseconds[0]) * 1e-9;
    return status ? status : outcome(device, "time its work", error);
}

static char *build_log(const opencl_device *d, cl_program program)
{
    size_t size;
    char *log = cl.ask_build(program, d->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size)
                    ? NULL
                    : calloc(1, size + 1);
    if (log)
        cl.ask_build(program, d->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    return log;
}

/* The context must have no other device. */
static bsk_status take_binary(gpu_device *device, cl_program program, kernel_binary *binary)
{
    size_t size = 0;
    int32_t error = cl.ask_program(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    void *bytes = size ? malloc(size) : NULL;
    if (bytes &&
        !(error = cl.ask_program(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL))) {
        *binary = (kernel_binary){bytes, size};
        return BSK_OK;
    }
    free(bytes);
    return FAIL(BSK_NO_KERNEL, "%s gives no binary of a kernel: OpenCL error %d", device->name,
                error);
}

static bsk_status compile(gpu_device *device, const char *source, kernel_binary *binary, char **log)
{
    opencl_device *d = own(device);
    int32_t error;
    cl_program program = cl.from_source(d->context, 1, &source, NULL, &error);
    if (error)
        return outcome(device, "take a kernel's source", error);
    error = cl.build(program, 1, &d->id, "", NULL, NULL);
    *log = build_log(d, program);
    const bsk_status status = error ? FAIL(BSK_NO_KERNEL, "OpenCL error %d", error)
                                    : take_binary(device, program, binary);
    cl.release_program(program);
    return status;
}

static bsk_status load(gpu_device *device, const kernel_binary *binary, void **module)
{
    opencl_device *d = own(device);
    const unsigned char *bytes = binary->bytes;
    int32_t error;
    *module = cl.from_binary(d->context, 1, &d->id, &binary->size, &bytes, NULL, &error);
    if (!error && (error = cl.build(*module, 1, &d->id, "", NULL, NULL)))
        cl.release_program(*module);
    return outcome(device, "load a kernel", error);
}

static void unload(gpu_device *device, void *module)
{
    cl.release_program(module);
}

static bsk_status find(gpu_device *device, void *module, const gpu_launch *launch, void **function)
{
    int32_t error;
    *function = cl.create_kernel(module, launch->function, &error);
    return outcome(device, "ready a kernel", error);
}

static void forget(gpu_device *device, void *function)
{
    cl.release_kernel(function);
}

static bsk_status expose(gpu_device *device, void *function, const void *const *addresses,
                         int count)
{
    return outcome(device, "ready a kernel",
                   cl.set_facts(function, CL_KERNEL_EXEC_INFO_SVM_PTRS,
                                (size_t)count * sizeof *addresses, addresses));
}

static bsk_status run(gpu_device *device, void *function, const gpu_launch *launch,
                      const void *const buffers[GPU_BUFFERS], bool may_overlap)
{
    const size_t block[] = {(size_t)launch->threads, 1, 1};
    const size_t grid[] = {(size_t)launch->blocks[0] * block[0], (size_t)launch->blocks[1],
                           (size_t)launch->blocks[2]};
    int32_t error =
        cl.set_value(function, GPU_BUFFERS, sizeof launch->arguments, &launch->arguments);
    for (uint32_t i = 0; i < GPU_BUFFERS && !error; i++)
        error = buffers[i] ? cl.set_pointer(function, i, buffers[i])
                           : cl.set_value(function, i, sizeof(void *), NULL);
    if (!error)
        error = cl.launch(device->stream, function, 3, NULL, grid, block, 0, NULL, NULL);
    return outcome(device, "launch a kernel", error);
}

const gpu_backend opencl_backend = {
    .name = "opencl",
    .device_size = sizeof(opencl_device),
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .free_bytes = free_bytes,
    .copy = copy,
    .fill = fill,
    .wait = wait_for_queue,
    .time = time_work,
    .compile = compile,
    .load = load,
    .unload = unload,
    .find = find,
    .forget = forget,
    .expose = expose,
    .launch = run,
};
