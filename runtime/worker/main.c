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
#include <time.h>
#include <unistd.h>

#include "jit/gccjit.h"
#include "runtime/worker/check.h"
#include "runtime/worker/compile.h"
#include "runtime/worker/timing.h"
#include "templates/pack.h"
#include "templates/probe.h"

/* What is kept from one request to the next. A worker serves one context: one target, one pool. */
typedef struct {
    const jit_target *target;
    thread_pool *pool;
    char text[FORMAT_MAX_TEXT + 1];
    weight_format *format;
    packed_layout layout;
    check_data check;
    bool check_ready;
    timing_data timing;
    matmul_workspace space;
} worker_state;

static pthread_mutex_t compiling = PTHREAD_MUTEX_INITIALIZER;

/* Ends the worker when its parent is gone, even in a kernel that hangs. A compile gets a moment to
 * finish and remove its temporary files. */
static void *watch_parent(void *unused)
{
    while (poll(&(struct pollfd){.fd = WORKER_SOCKET, .events = POLLRDHUP}, 1, -1) < 0)
        continue;
    pthread_mutex_timedlock(&compiling, &(struct timespec){.tv_sec = time(NULL) + 3});
    kill(-getpid(), SIGKILL);
    _exit(EXIT_FAILURE);
}

static bsk_status select_format(worker_state *w)
{
    format_error error;
    weight_format *format = format_parse(w->text, strlen(w->text), &error);
    if (!format)
        return FAIL(BSK_INVALID, "%s", error.text);
    if (w->format && w->format->hash == format->hash) {
        format_free(format);
        return BSK_OK;
    }
    format_free(w->format);
    w->format = format;
    w->check_ready = false;
    const char *problem = layout_derive(format, &w->layout);
    return problem ? FAIL(BSK_UNSUPPORTED, "%s", problem) : BSK_OK;
}

static bsk_status compile(const worker_state *w, const worker_request *request,
                          kernel_binary *binary)
{
    ir_builder b;
    ir_init(&b, w->target);
    if (request->job == JOB_PACKER) {
        pack_build(&b, &w->layout);
    } else if (request->job == JOB_MATMUL) {
        const matmul_plan plan = matmul_make_plan(&w->layout, w->target, &request->knobs);
        matmul_build(&b, &plan);
    } else {
        probe_build(&b);
    }
    pthread_mutex_lock(&compiling);
    const bsk_status status = compile_module(&b, binary);
    pthread_mutex_unlock(&compiling);
    return status;
}

static bsk_status ready_check(worker_state *w)
{
    if (w->check_ready)
        return BSK_OK;
    check_data_free(&w->check);
    const bsk_status status = check_data_make(&w->check, &w->layout, w->target->vector_bytes / 4);
    w->check_ready = !status;
    return status;
}

static bsk_status run_job(worker_state *w, const worker_request *request, const code_module *module,
                          worker_reply *reply)
{
    if (request->job == JOB_COMPILER) {
        gccjit_describe(reply->message, sizeof reply->message);
        return BSK_OK;
    }
    if (request->job == JOB_CEILINGS)
        return measure_ceilings(w->pool, &w->timing, module, w->target->vector_bytes,
                                request->cache_bytes, &reply->ceilings);
    const bsk_status status = request->job == JOB_TIME ? BSK_OK : ready_check(w);
    if (status)
        return status;
    if (request->job == JOB_PACKER)
        return check_packer(w->pool, &w->check, module);
    const matmul_kernel kernel = matmul_bind(module, &w->layout, w->target, &request->knobs);
    if (request->job == JOB_TIME)
        return time_matmul(w->pool, &w->space, &w->timing, &kernel, request, reply);
    return check_matmul(w->pool, &w->space, &w->check, &kernel, &reply->error, &reply->error_limit);
}

static bsk_status serve(worker_state *w, const worker_request *request, kernel_binary *binary,
                        worker_reply *reply)
{
    code_module module = {0};
    w->target = target_find(request->target);
    bsk_status status = w->pool ? BSK_OK : pool_create(request->threads, &w->pool);
    if (!status && request->text_size)
        status = select_format(w);
    if (!status && !binary->size) {
        status = compile(w, request, binary);
        reply->binary_size = binary->size;
    }
    if (!status)
        status = module_load(binary, &module);
    if (!status)
        status = run_job(w, request, &module, reply);
    module_unload(&module);
    return status;
}

static bool answer_request(worker_state *w)
{
    worker_request request;
    worker_reply reply = {0};
    if (!socket_receive(WORKER_SOCKET, &request, sizeof request, HUGE_VAL) ||
        memcmp(request.build, build_id, sizeof build_id) != 0 ||
        request.text_size > FORMAT_MAX_TEXT)
        return false;
    kernel_binary binary = {request.binary_size ? malloc(request.binary_size) : NULL,
                            request.binary_size};
    bool alive = socket_receive(WORKER_SOCKET, w->text, request.text_size, HUGE_VAL) &&
                 socket_receive(WORKER_SOCKET, binary.bytes, binary.size, HUGE_VAL);
    w->text[request.text_size] = '\0';
    if (alive && (reply.status = serve(w, &request, &binary, &reply)))
        snprintf(reply.message, sizeof reply.message, "%s", bsk_last_error());
    alive = alive && socket_send(WORKER_SOCKET, &reply, sizeof reply, HUGE_VAL) &&
            socket_send(WORKER_SOCKET, binary.bytes, reply.binary_size, HUGE_VAL);
    free(binary.bytes);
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
