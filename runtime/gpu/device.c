#include "runtime/gpu/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BACKENDS = 3, MAX_LISTED = 64, MAX_FUNCTIONS = 8 };

static const gpu_backend *const backends[BACKENDS] = {&cuda_backend, &hip_backend, &opencl_backend};

/* Drivers are asked once: they see no device come or go in the life of a process. */
static struct {
    char names[BACKENDS * MAX_LISTED][32];
    char missing[BACKENDS][MESSAGE_SIZE + 16];
    int name_count, missing_count;
} listed;

static void list_backends(void)
{
    for (int b = 0; b < BACKENDS; b++) {
        int count = 0;
        if (backends[b]->count(&count))
            snprintf(listed.missing[listed.missing_count++], sizeof *listed.missing, "%s: %s",
                     backends[b]->name, bsk_last_error());
        for (int i = 0; i < count && i < MAX_LISTED; i++)
            snprintf(listed.names[listed.name_count++], sizeof *listed.names, "%s:%d",
                     backends[b]->name, i);
    }
}

static void list_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_backends);
}

const char *bsk_device_name(int index)
{
    if (index <= 0)
        return index ? NULL : "cpu";
    list_once();
    return index <= listed.name_count ? listed.names[index - 1] : NULL;
}

const char *bsk_device_missing(int index)
{
    list_once();
    return index >= 0 && index < listed.missing_count ? listed.missing[index] : NULL;
}

static const gpu_backend *parse_name(const char *name, int *index)
{
    const size_t length = strcspn(name, ":");
    const char *number = name[length] ? name + length + 1 : "0";
    const size_t digits = strspn(number, "0123456789");
    if (!digits || digits > 6 || number[digits])
        return NULL;
    *index = (int)strtol(number, NULL, 10);
    for (int b = 0; b < BACKENDS; b++)
        if (strlen(backends[b]->name) == length &&
            strncasecmp(backends[b]->name, name, length) == 0)
            return backends[b];
    return NULL;
}

bsk_status gpu_open(const char *name, void *stream, gpu_device **device)
{
    *device = NULL;
    int index, count;
    const gpu_backend *backend = parse_name(name, &index);
    if (!backend)
        return FAIL(BSK_UNSUPPORTED,
                    "no device '%.64s': the names are cpu, cuda:N, hip:N and opencl:N", name);
    if (backend->count(&count))
        return FAIL(BSK_UNSUPPORTED, "no device '%s': %s", name, bsk_last_error());
    if (index >= count)
        return FAIL(BSK_UNSUPPORTED, "no device '%s': the last is %s:%d", name, backend->name,
                    count - 1);
    gpu_device *made = calloc(1, backend->device_size);
    if (!made)
        return OUT_OF_MEMORY();
    *made = (gpu_device){.backend = backend, .stream = stream};
    snprintf(made->name, sizeof made->name, "%s:%d", backend->name, index);
    bsk_status status = backend->open(made, index);
    if (!status && !(made->target = gpu_target_find(made->chip)))
        status = FAIL(BSK_UNSUPPORTED, "%s (%s) is %s, for which there are no kernels", made->name,
                      made->model, made->chip);
    if (status)
        gpu_close(made);
    else
        *device = made;
    return status;
}

void gpu_close(gpu_device *device)
{
    if (device)
        device->backend->close(device);
    free(device);
}

void gpu_enter(gpu_device *device)
{
    if (device && device->backend->enter)
        device->backend->enter(device);
}

void gpu_leave(gpu_device *device)
{
    if (device && device->backend->leave)
        device->backend->leave(device);
}

bsk_status gpu_transfer(gpu_device *device, void *to, const void *from, size_t size)
{
    const bsk_status status = device->backend->copy(device, to, from, size);
    return status ? status : device->backend->wait(device);
}

/* It leaves the last error alone, because it cleans up after failures. */
void gpu_free(gpu_device *device, void *memory)
{
    if (!memory)
        return;
    char error[MESSAGE_SIZE];
    snprintf(error, sizeof error, "%s", bsk_last_error());
    device->backend->wait(device);
    device->backend->release(device, memory);
    set_error("%s", error);
}

bsk_status gpu_reserve(gpu_device *device, gpu_buffer *buffer, size_t size)
{
    if (size <= buffer->size)
        return BSK_OK;
    gpu_free(device, buffer->bytes);
    void *memory;
    const bsk_status status = device->backend->allocate(device, size, &memory);
    *buffer = status ? (gpu_buffer){0} : (gpu_buffer){memory, size};
    return status;
}

struct gpu_program {
    gpu_device *device;
    void *module;
    int count;
    const char *names[MAX_FUNCTIONS]; /* literals of the template */
    void *functions[MAX_FUNCTIONS];
    _Alignas(16) uint8_t binary[]; /* HIP does not promise to copy it */
};

bsk_status gpu_program_load(gpu_device *device, const kernel_binary *binary, gpu_program **program)
{
    gpu_program *made = calloc(1, sizeof *made + binary->size);
    if (!made)
        return OUT_OF_MEMORY();
    made->device = device;
    const kernel_binary kept = {memcpy(made->binary, binary->bytes, binary->size), binary->size};
    const bsk_status status = device->backend->load(device, &kept, &made->module);
    if (status)
        free(made);
    else
        *program = made;
    return status;
}

void gpu_program_unload(gpu_program *program)
{
    if (!program)
        return;
    const gpu_backend *backend = program->device->backend;
    for (int i = 0; i < program->count && backend->forget; i++)
        backend->forget(program->device, program->functions[i]);
    backend->unload(program->device, program->module);
    free(program);
}

static bsk_status find_function(gpu_program *program, const gpu_launch *launch, int *at)
{
    for (*at = 0; *at < program->count; ++*at)
        if (strcmp(program->names[*at], launch->function) == 0)
            return BSK_OK;
    if (*at == MAX_FUNCTIONS)
        return FAIL(BSK_UNSUPPORTED, "a GPU binary may have at most %d kernels", MAX_FUNCTIONS);
    const bsk_status status = program->device->backend->find(program->device, program->module,
                                                             launch, &program->functions[*at]);
    if (!status)
        program->names[program->count++] = launch->function;
    return status;
}

bsk_status gpu_program_find(gpu_program *program, const gpu_launch *launch)
{
    int at;
    return find_function(program, launch, &at);
}

bsk_status gpu_program_expose(gpu_program *program, const gpu_launch *launch,
                              const void *const *addresses, int count)
{
    const gpu_backend *backend = program->device->backend;
    int at;
    const bsk_status status = find_function(program, launch, &at);
    return status || !count || !backend->expose
               ? status
               : backend->expose(program->device, program->functions[at], addresses, count);
}

bsk_status gpu_program_run(gpu_program *program, const gpu_launch *launch,
                           const void *const buffers[GPU_BUFFERS], bool may_overlap)
{
    int at;
    const bsk_status status = find_function(program, launch, &at);
    return status ? status
                  : program->device->backend->launch(program->device, program->functions[at],
                                                     launch, buffers, may_overlap);
}
