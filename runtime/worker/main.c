/* bespoke-worker: compiles, checks and times kernels for the library that started it. */
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/worker/jobs.h"

extern const worker_operation worker_attention;
extern const worker_operation worker_matmul;
extern const worker_operation worker_pack;
extern const worker_operation worker_probe;
extern const worker_operation worker_rows, worker_dots, worker_lone;
extern const worker_operation worker_gpu_matmul, worker_gpu_pack, worker_gpu_probe;
extern const worker_operation worker_gpu_attention, worker_gpu_rows, worker_gpu_lone,
    worker_gpu_picked, worker_gpu_fused, worker_gpu_sorted;

static const worker_operation *const operations[] = {
    &worker_attention,
    &worker_matmul,
    &worker_pack,
    &worker_probe,
    &worker_rows,
    &worker_dots,
    &worker_lone,
    &worker_gpu_matmul,
    &worker_gpu_pack,
    &worker_gpu_probe,
    &worker_gpu_attention,
    &worker_gpu_rows,
    &worker_gpu_lone,
    &worker_gpu_picked,
    &worker_gpu_fused,
    &worker_gpu_sorted,
    NULL,
};

/* What is kept from one request to the next. A worker serves one context. */
typedef struct {
    thread_pool *pool;
    format_entry *formats;
} worker_state;

/* What follows a request on the socket. */
typedef struct {
    char *texts[MAX_FORMATS];
    char *spec;
    kernel_binary binary, packer;
} request_parts;

static pthread_mutex_t compiling = PTHREAD_MUTEX_INITIALIZER;

/* Ends the worker when its parent is gone, even in a kernel that hangs. A compile gets a moment to
 * finish and remove its temporary files. */
static void *watch_parent(void *unused)
{
    while (poll(&(struct pollfd){.fd = WORKER_SOCKET, .events = POLLHUP}, 1, -1) <= 0)
        continue;
    for (int turns = 0; turns < 300 && pthread_mutex_trylock(&compiling) != 0; turns++)
        usleep(10000);
    kill(-getpid(), SIGKILL);
    _exit(EXIT_FAILURE);
}

static bsk_status take_format(worker_state *w, const char *text, slab_order order,
                              const format_entry **entry)
{
    for (*entry = w->formats; *entry; *entry = (*entry)->next)
        if (strcmp((*entry)->text, text) == 0 && (*entry)->gpu_layout.order == order)
            return BSK_OK;
    format_entry *made;
    const bsk_status status = format_entry_make(text, strlen(text), "description", &made);
    if (!status) {
        made->gpu_layout.order = order;
        made->next = w->formats;
        *entry = w->formats = made;
    }
    return status;
}

static bsk_status serve(worker_state *w, const worker_request *request, request_parts *parts,
                        worker_reply *reply)
{
    const worker_operation *const *op = operations;
    while (*op && strcmp((*op)->name, request->operation) != 0)
        op++;
    if (!*op)
        return FAIL(BSK_UNSUPPORTED, "the worker has no template '%s'", request->operation);
    bsk_status status = w->pool ? BSK_OK : pool_create(request->threads, &w->pool);
    worker_task task = {request, .spec = parts->spec, .target = target_find(request->target),
                        .pool = w->pool, .gpu_target = gpu_target_find(request->target)};
    for (int i = 0; !status && i < MAX_FORMATS && request->text_sizes[i]; i++)
        status =
            take_format(w, parts->texts[i], (slab_order)request->gpu_orders[i], &task.formats[i]);
    if (!status && !parts->binary.size) {
        pthread_mutex_lock(&compiling);
        status = job_compile(*op, &task, &parts->binary, reply);
        pthread_mutex_unlock(&compiling);
        reply->binary_size = parts->binary.size;
    }
    return status || request->job < JOB_CHECK
               ? status
               : job_run(*op, task, &parts->binary, &parts->packer, reply);
}

/* From malloc, with a zero byte after it. An empty part stays NULL. */
static char *receive_part(size_t size, bool *alive)
{
    char *bytes = *alive && size && size <= MAX_BINARY ? calloc(1, size + 1) : NULL;
    *alive = *alive && (!size || (bytes && socket_receive(WORKER_SOCKET, bytes, size, HUGE_VAL)));
    return bytes;
}

static bool answer_request(worker_state *w)
{
    worker_request request;
    if (!socket_receive(WORKER_SOCKET, &request, sizeof request, HUGE_VAL) ||
        memcmp(request.build, build_id, sizeof build_id) != 0)
        return false;
    bool alive = true;
    request_parts parts;
    for (int i = 0; i < MAX_FORMATS; i++)
        parts.texts[i] = receive_part(request.text_sizes[i], &alive);
    parts.spec = receive_part(request.spec_size, &alive);
    parts.binary = (kernel_binary){receive_part(request.binary_size, &alive), request.binary_size};
    parts.packer = (kernel_binary){receive_part(request.packer_size, &alive), request.packer_size};
    worker_reply reply = {0};
    if (alive && (reply.status = serve(w, &request, &parts, &reply)))
        snprintf(reply.message, sizeof reply.message, "%s", bsk_last_error());
    alive = alive && socket_send(WORKER_SOCKET, &reply, sizeof reply, HUGE_VAL) &&
            socket_send(WORKER_SOCKET, parts.binary.bytes, reply.binary_size, HUGE_VAL);
    for (int i = 0; i < MAX_FORMATS; i++)
        free(parts.texts[i]);
    free(parts.spec);
    free(parts.binary.bytes);
    free(parts.packer.bytes);
    return alive;
}

int main(void)
{
    static worker_state state;
    /* The assembler and the linker must not hold the socket open. */
    if (fcntl(WORKER_SOCKET, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("bespoke-worker is started by the Bespoke library, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* a faulting candidate is no event */
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch_parent, NULL) == 0)
        while (answer_request(&state))
            continue;
    return EXIT_FAILURE;
}
