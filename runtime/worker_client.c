#include "runtime/worker_client.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/context.h"

enum { COMPILES_A_PROCESS = 100 }; /* libgccjit keeps about a megabyte of each */
enum { NOT_LOADED = 127 };         /* the dynamic loader's exit status */

static char library_folder[PATH_MAX];

/* At load time, because the loader's name for the library may be relative to a working folder that
 * the app then leaves. Linked statically, the library is the program. */
__attribute__((constructor)) static void find_library(void)
{
    char path[PATH_MAX];
    if (system_image_path(build_id, path))
        snprintf(library_folder, sizeof library_folder, "%s", dirname(path));
}

/* The worker gets its own process group: Ctrl-C is for the app to handle, and killing the group
 * takes the assembler and the linker along. */
static int spawn(worker_client *worker, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, WORKER_SOCKET);
    const int closing = system_close_from(&actions, WORKER_SOCKET + 1);
    for (int standard = 0; standard < WORKER_SOCKET; standard++)
        posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, (short)(closing | POSIX_SPAWN_SETPGROUP |
                                                  POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));
    const int error = posix_spawn(&worker->process, worker->path, &actions, &attributes,
                                  (char *[]){worker->path, NULL}, system_environment());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static bsk_status start(worker_client *worker)
{
    const char *chosen = system_variable("BESPOKE_WORKER");
    if (chosen)
        snprintf(worker->path, sizeof worker->path, "%s", chosen);
    else
        snprintf(worker->path, sizeof worker->path, "%.*s/bespoke-worker", PATH_MAX - 16,
                 library_folder);
    int ends[2];
    if (!system_socket_pair(ends))
        return FAIL(BSK_NO_KERNEL, "cannot make a socket for the worker: %s", strerror(errno));
    const int error = spawn(worker, ends[1]);
    close(ends[1]);
    worker->socket = ends[0];
    worker->compiles = 0;
    if (!error)
        return BSK_OK;
    close(ends[0]);
    worker->process = 0;
    return FAIL(BSK_NO_KERNEL,
                "cannot start the worker %s: %s; install bespoke-worker beside the library, or set "
                "BESPOKE_WORKER",
                worker->path, strerror(error));
}

/* Returns its wait status. */
static int end_process(worker_client *worker)
{
    int status = 0;
    kill(-worker->process, SIGKILL);
    close(worker->socket);
    while (waitpid(worker->process, &status, 0) < 0 && errno == EINTR)
        continue;
    worker->process = 0;
    return status;
}

void worker_stop(worker_client *worker)
{
    if (worker->process)
        end_process(worker);
}

static bsk_status explain_silence(worker_client *worker, double deadline, double patience)
{
    const bool late = seconds_now() >= deadline;
    const int status = end_process(worker);
    if (late)
        return FAIL(BSK_NO_KERNEL, "the worker gave no answer in %.0f s", patience);
    if (WIFSIGNALED(status))
        return FAIL(BSK_NO_KERNEL, "the worker died: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == NOT_LOADED)
        return FAIL(BSK_NO_KERNEL,
                    "the worker %s cannot load its libraries; install libgccjit (libgccjit0 on "
                    "Debian and Ubuntu)",
                    worker->path);
    return FAIL(
        BSK_NO_KERNEL,
        "the worker %s ended with status %d and no answer; is it of the same build as the library?",
        worker->path, WEXITSTATUS(status));
}

static bool receive_binary(const worker_client *worker, size_t size, kernel_binary *binary,
                           double deadline)
{
    void *bytes = size <= MAX_BINARY && !binary->size ? malloc(size) : NULL;
    if (!bytes || !socket_receive(worker->socket, bytes, size, deadline)) {
        free(bytes);
        return false;
    }
    *binary = (kernel_binary){bytes, size};
    return true;
}

static bool send_request(const worker_client *worker, worker_request *request,
                         const kernel_request *kernel, const kernel_binary *packer,
                         const kernel_binary *binary, double deadline)
{
    memcpy(request->build, build_id, sizeof request->build);
    snprintf(request->operation, sizeof request->operation, "%s", kernel->operation->name);
    request->knobs = kernel->knobs;
    for (int i = 0; i < MAX_FORMATS && kernel->formats[i]; i++) {
        request->text_sizes[i] = strlen(kernel->formats[i]->text);
        request->gpu_orders[i] = (int)kernel->formats[i]->gpu_layout.order;
    }
    request->spec_size = kernel->spec_size;
    request->binary_size = binary->size;
    request->packer_size = packer ? packer->size : 0;
    bool sent = socket_send(worker->socket, request, sizeof *request, deadline);
    for (int i = 0; sent && i < MAX_FORMATS && kernel->formats[i]; i++)
        sent =
            socket_send(worker->socket, kernel->formats[i]->text, request->text_sizes[i], deadline);
    return sent && socket_send(worker->socket, kernel->spec, kernel->spec_size, deadline) &&
           socket_send(worker->socket, binary->bytes, binary->size, deadline) &&
           (!packer || socket_send(worker->socket, packer->bytes, packer->size, deadline));
}

bsk_status worker_call(worker_client *worker, worker_request request, const kernel_request *kernel,
                       const kernel_binary *packer, kernel_binary *binary, double patience,
                       worker_reply *reply)
{
    *reply = (worker_reply){0};
    if (worker->compiles >= COMPILES_A_PROCESS)
        worker_stop(worker);
    const bsk_status status = worker->process ? BSK_OK : start(worker);
    if (status)
        return status;
    worker->compiles += !binary->size;
    const double deadline = seconds_now() + patience;
    if (!send_request(worker, &request, kernel, packer, binary, deadline) ||
        !socket_receive(worker->socket, reply, sizeof *reply, deadline) ||
        (reply->binary_size && !receive_binary(worker, reply->binary_size, binary, deadline)))
        return explain_silence(worker, deadline, patience);
    reply->message[sizeof reply->message - 1] = '\0';
    if (reply->spent)
        worker_stop(worker);
    return reply->status ? FAIL(reply->status, "%s", reply->message) : BSK_OK;
}
