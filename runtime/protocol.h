/* What the library and its worker say to each other over a socket. Both are the same build.
 *
 * A request is a worker_request, the format's description, then a binary; a reply is a
 * worker_reply, then a binary. Each request stands alone, so the worker can be replaced at will. */
#pragma once

#include "runtime/base.h"
#include "templates/matmul_knobs.h"

enum { WORKER_SOCKET = 3, MAX_BINARY = 16 << 20 };

typedef enum {
    JOB_COMPILER, /* compile something, and name the compiler in `message` */
    JOB_CEILINGS,
    JOB_PACKER, /* check the binary, or compile one, check it and send it */
    JOB_MATMUL, /* the same */
    JOB_TIME,   /* one sample of the binary's speed */
} worker_job;

typedef struct {
    char build[sizeof build_id];
    char target[32];
    worker_job job;
    int threads;
    int64_t cache_bytes; /* the last level's, which weights must not stay in */
    matmul_knobs knobs;
    int64_t rows, cols, tokens;
    double effort; /* JOB_TIME: the most multiply-adds to time, for each thread */
    size_t text_size, binary_size;
} worker_request;

typedef struct {
    bsk_status status;
    char message[MESSAGE_SIZE];
    double error, error_limit;
    double seconds;
    bool preempted; /* other work took a core during the timing */
    bsk_ceilings ceilings;
    size_t binary_size;
} worker_reply;

/* Both return false at the end of the stream, on an error, or at the deadline (of seconds_now). */
bool socket_send(int socket, const void *bytes, size_t size, double deadline);
bool socket_receive(int socket, void *bytes, size_t size, double deadline);
