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

#include "jit/gccjit.h"
#include "runtime/worker/compile.h"
#include "runtime/worker/operation.h"

extern const worker_operation worker_attention;
extern const worker_operation worker_matmul;
extern const worker_operation worker_pack;
extern const worker_operation worker_probe;

static const worker_operation *const operations[] = {
    &worker_attention,
    &worker_matmul,
    &worker_pack,
    &worker_probe,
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
    kernel_binary binary;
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

static bsk_status take_format(worker_state *w, const char *text, const format_entry **entry)
{
    for (*entry = w->formats; *entry; *entry = (*entry)->next)
        if (strcmp((*entry)->text, text) == 0)
            return BSK_OK;
    format_entry *made;
    const bsk_status status = format_entry_make(text, strlen(text), "description", &made);
    if (!status) {
        made->next = w->formats;
        *entry = w->formats = made;
    }
    return status;
}

static bsk_status compile(const worker_operation *op, const worker_task *task,
                          kernel_binary *binary)
{
    ir_builder b;
    ir_init(&b, task->target);
    op->build(&b, task);
    pthread_mutex_lock(&compiling);
    const bsk_status status = compile_module(&b, binary);
    pthread_mutex_unlock(&compiling);
    return status;
}

static bsk_status run_job(const worker_operation *op, worker_task task, const kernel_binary *binary,
                          worker_reply *reply)
{
    if (task.request->job == JOB_COMPILE) {
        gccjit_describe(reply->message, sizeof reply->message);
        return BSK_OK;
    }
    if (!cpu_runs(task.target))
        return FAIL(BSK_UNSUPPORTED, "the worker cannot run %s kernels", task.target->name);
    code_module module = {0};
    task.module = &module;
    bsk_status status = module_load(binary, &module);
    if (!status)
        status = (task.request->job == JOB_TIME ? op->time : op->check)(&task, reply);
    module_unload(&module);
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
                        .pool = w->pool};
    for (int i = 0; !status && i < MAX_FORMATS && request->text_sizes[i]; i++)
        status = take_format(w, parts->texts[i], &task.formats[i]);
    if (!status && !parts->binary.size) {
        status = compile(*op, &task, &parts->binary);
        reply->binary_size = parts->binary.size;
    }
    return status ? status : run_job(*op, task, &parts->binary, reply);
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
    worker_reply reply = {0};
    if (alive && (reply.status = serve(w, &request, &parts, &reply)))
        snprintf(reply.message, sizeof reply.message, "%s", bsk_last_error());
    alive = alive && socket_send(WORKER_SOCKET, &reply, sizeof reply, HUGE_VAL) &&
            socket_send(WORKER_SOCKET, parts.binary.bytes, reply.binary_size, HUGE_VAL);
    for (int i = 0; i < MAX_FORMATS; i++)
        free(parts.texts[i]);
    free(parts.spec);
    free(parts.binary.bytes);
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
