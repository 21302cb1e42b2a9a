/* What the library and its worker say to each other over a socket. Both are the same build.
 *
 * A request is a worker_request, its formats' descriptions, its spec, a binary, then
 * for a GPU the binary of the operation's packer; a reply is a
 * worker_reply, then a binary. Each request stands alone, so the worker can be replaced at will. */
#pragma once

#include "runtime/gpu/compile.h"
#include "runtime/operation.h"

enum { WORKER_SOCKET = 3, MAX_BINARY = 16 << 20 };

/* A request that brings no binary has one compiled first, which comes back with the reply. */
typedef enum {
    JOB_PRINT,   /* in place of a binary, its source or assembly */
    JOB_COMPILE, /* no more than that */
    JOB_CHECK,
    JOB_TIME, /* one sample */
} worker_job;

typedef struct {
    char build[sizeof build_id];
    char device[32]; /* a GPU, if there is one to run on */
    char target[32], operation[32];
    worker_job job;
    int threads;
    int64_t cache_bytes; /* the last level's, which weights must not stay in */
    knob_set knobs;
    problem_sizes sizes; /* JOB_TIME, as are the next two */
    int64_t tokens;
    double effort;               /* the most multiply-adds to time, for each thread */
    int gpu_orders[MAX_FORMATS]; /* of the formats' layouts */
    size_t text_sizes[MAX_FORMATS], spec_size, binary_size, packer_size;
} worker_request;

typedef struct {
    bsk_status status;
    char message[MESSAGE_SIZE];
    double error, error_limit;
    double seconds;
    bool preempted; /* other work took a core during the timing */
    bsk_ceilings ceilings;
    gpu_report report; /* of the compile, if there was one; a CPU's has only the name */
    bool no_device;    /* the job failed because the worker could not use the GPU */
    bool spent;        /* the GPU faulted, and only another process can use it again */
    size_t binary_size;
} worker_reply;

/* Both return false at the end of the stream, on an error, or at the deadline (of seconds_now). */
bool socket_send(int socket, const void *bytes, size_t size, double deadline);
bool socket_receive(int socket, void *bytes, size_t size, double deadline);
