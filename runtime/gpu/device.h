/* GPUs: the one table of functions that each back end fills, and what is built on it.
 *
 * Device memory has real addresses on every back end. Work is queued on the device's one stream,
 * and runs in order. One thread at a time may use a device, between its `enter` and `leave`. */
#pragma once

#include "runtime/module.h"
#include "templates/gpu/launch.h"

typedef struct gpu_backend gpu_backend;

/* A back end's own state follows it. */
typedef struct {
    const gpu_backend *backend;
    char name[32]; /* as "cuda:0" */
    char model[128], driver[64];
    char chip[32]; /* as its compiler names it */
    const gpu_target *target;
    int processors;
    int64_t cache_bytes, memory_bytes;
    void *stream;
    bool failed;  /* the driver has reported a fault, and may refuse all further work */
    bool unfused; /* a fused kernel failed its check here, so no more are tried */
} gpu_device;

/* Queues something to be timed or captured. It must neither allocate nor wait. */
typedef bsk_status gpu_work(void *user);

struct gpu_backend {
    const char *name;
    size_t device_size;
    /* Loads the driver. Fails, saying what is missing, unless there is a device. */
    bsk_status (*count)(int *devices);
    /* Fills the zeroed device, but for its name and target, and enters it. It makes a stream if it
     * has none. `close` follows even a failure, and needs no `leave`. */
    bsk_status (*open)(gpu_device *device, int index);
    void (*close)(gpu_device *device);
    /* Make the device this thread's, and put back what was. Both may be NULL. */
    void (*enter)(gpu_device *device);
    void (*leave)(gpu_device *device);

    /* Aligned to at least 128 bytes. No queued work may use what is released. */
    bsk_status (*allocate)(gpu_device *device, size_t size, void **memory);
    void (*release)(gpu_device *device, void *memory);
    /* If the driver cannot tell: what this handle has not allocated. */
    int64_t (*free_bytes)(gpu_device *device);
    /* Whether kernels can use this address. NULL if the driver cannot tell. */
    bool (*reaches)(gpu_device *device, const void *address);
    /* Either side may be the host's, and must then stay until the next `wait`. */
    bsk_status (*copy)(gpu_device *device, void *to, const void *from, size_t size);
    bsk_status (*fill)(gpu_device *device, void *to, uint8_t byte, size_t size);
    bsk_status (*wait)(gpu_device *device);
    /* The device's seconds for what `work` queues, which runs once. It waits. */
    bsk_status (*time)(gpu_device *device, gpu_work *work, void *user, double *seconds);
    /* Keeps what `work` would queue, to be queued later as one graph. NULL without graphs, as are
     * the next two. */
    bsk_status (*capture)(gpu_device *device, gpu_work *work, void *user, void **graph);
    bsk_status (*replay)(gpu_device *device, void *graph);
    void (*discard)(gpu_device *device, void *graph);

    /* For a driver that is its own compiler; else NULL. The log is the caller's to free. */
    bsk_status (*compile)(gpu_device *device, const char *source, kernel_binary *binary,
                          char **log);
    bsk_status (*load)(gpu_device *device, const kernel_binary *binary, void **module);
    void (*unload)(gpu_device *device, void *module);
    /* Readies the launch's function for its shared memory. `forget` may be NULL. */
    bsk_status (*find)(gpu_device *device, void *module, const gpu_launch *launch, void **function);
    void (*forget)(gpu_device *device, void *function);
    /* Names memory that the function reaches by stored addresses. NULL if the driver need not know.
     */
    bsk_status (*expose)(gpu_device *device, void *function, const void *const *addresses,
                         int count);
    bsk_status (*launch)(gpu_device *device, void *function, const gpu_launch *launch,
                         const void *const buffers[GPU_BUFFERS], bool may_overlap);
};

extern const gpu_backend cuda_backend, hip_backend, opencl_backend;

/* Opens and enters a device such as "cuda:0", or "cuda". With a NULL stream it makes its own. */
bsk_status gpu_open(const char *name, void *stream, gpu_device **device);
/* The device must be entered. Takes NULL, as do the next two. */
void gpu_close(gpu_device *device);
void gpu_enter(gpu_device *device);
void gpu_leave(gpu_device *device);

/* Copies and waits. */
bsk_status gpu_transfer(gpu_device *device, void *to, const void *from, size_t size);
/* Waits, then releases. Takes NULL. */
void gpu_free(gpu_device *device, void *memory);

/* Zeroed, it is empty. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} gpu_buffer;

/* Makes the buffer at least this large. Growing loses its contents, and failing empties it. */
bsk_status gpu_reserve(gpu_device *device, gpu_buffer *buffer, size_t size);

/* A loaded binary. */
typedef struct gpu_program gpu_program;
bsk_status gpu_program_load(gpu_device *device, const kernel_binary *binary, gpu_program **program);
/* Takes NULL. */
void gpu_program_unload(gpu_program *program);
/* Looks up the launch's function now, so that running it allocates nothing. */
bsk_status gpu_program_find(gpu_program *program, const gpu_launch *launch);
/* Before running a kernel that reads addresses from memory or from its arguments: an address, not
 * NULL, in each allocation that it reaches so. It holds until the next such call for that function.
 */
bsk_status gpu_program_expose(gpu_program *program, const gpu_launch *launch,
                              const void *const *addresses, int count);
/* With `may_overlap`, the kernel may start before the one before it ends: see GPU_AWAIT_INPUTS. */
bsk_status gpu_program_run(gpu_program *program, const gpu_launch *launch,
                           const void *const buffers[GPU_BUFFERS], bool may_overlap);
