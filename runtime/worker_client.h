/* The library's end of the worker: the process in which compilers and unproven kernels run. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "runtime/module.h"
#include "runtime/protocol.h"

/* A zeroed client has no process. */
typedef struct {
    pid_t process;
    int socket;
    int compiles;
    char path[PATH_MAX];
} worker_client;

/* Starts the worker if need be. One that faults or takes over `patience` seconds is killed, and
 * the call fails. An empty `binary` receives what the worker compiled. `packer` may be NULL. */
bsk_status worker_call(worker_client *worker, worker_request request, const kernel_request *kernel,
                       const kernel_binary *packer, kernel_binary *binary, double patience,
                       worker_reply *reply);
void worker_stop(worker_client *worker);
