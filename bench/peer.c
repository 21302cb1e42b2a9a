#include "peer.h"

#include <ggml-alloc.h>
#include <ggml-cpu.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const double longest_spreading = 0.2; /* seconds */

/* From OpenMP 5, whose header clang's builds may lack. 1 is omp_pause_soft. */
int omp_pause_resource_all(int kind);

static void log_errors(enum ggml_log_level level, const char *text, void *user)
{
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

void peer_start(void)
{
    ggml_log_set(log_errors, NULL);
    ggml_cpu_init();
}

static ggml_backend_dev_t cpu_device(void)
{
    return ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
}

ggml_backend_buffer_type_t peer_buffer_type(int path)
{
    if (path == 0)
        return ggml_backend_cpu_buffer_type();
    ggml_backend_dev_get_extra_bufts_t extras;
    const void *address = ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(),
                                                            "ggml_backend_dev_get_extra_bufts");
    memcpy(&extras, &address, sizeof extras);
    ggml_backend_buffer_type_t *types = extras(cpu_device());
    for (int i = 1; i < path && *types; i++)
        types++;
    return *types;
}

static struct ggml_context *new_context(int tensors)
{
    const size_t size = (size_t)(tensors + 4) * ggml_tensor_overhead() +
                        ggml_graph_overhead_custom(2 * (size_t)tensors + 4, false);
    return ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
}

bool peer_create(peer_weights *peer, int path, enum ggml_type type, int64_t rows, int64_t cols,
                 const void *bytes, int copies, int threads)
{
    if (!peer_buffer_type(path))
        return false;
    *peer =
        (peer_weights){new_context(copies), NULL,
                       allocate((size_t)copies * sizeof(struct ggml_tensor *)), copies, threads};
    for (int i = 0; i < copies; i++)
        peer->copies[i] = ggml_new_tensor_2d(peer->context, type, cols, rows);
    peer->buffer = ggml_backend_alloc_ctx_tensors_from_buft(peer->context, peer_buffer_type(path));
    struct ggml_tensor *input = ggml_new_tensor_2d(peer->context, GGML_TYPE_F32, cols, 16);
    if (!peer->buffer || !ggml_backend_dev_supports_op(
                             cpu_device(), ggml_mul_mat(peer->context, peer->copies[0], input))) {
        peer_destroy(peer);
        return false;
    }
    const size_t size = ggml_nbytes(peer->copies[0]);
    ggml_backend_tensor_set(peer->copies[0], bytes, 0, size);
    for (int i = 1; i < copies; i++)
        memcpy(peer->copies[i]->data, peer->copies[0]->data,
               ggml_backend_buffer_get_alloc_size(peer->buffer, peer->copies[0]));
    return true;
}

void peer_destroy(peer_weights *peer)
{
    ggml_backend_buffer_free(peer->buffer);
    ggml_free(peer->context);
    free(peer->copies);
}

static void note_processor(struct ggml_tensor *processors, int thread, int threads, void *user)
{
    ((int32_t *)processors->data)[thread] = sched_getcpu();
}

static int count_distinct(const int32_t *processors, int count)
{
    cpu_set_t seen;
    CPU_ZERO(&seen);
    for (int i = 0; i < count; i++)
        CPU_SET((size_t)processors[i], &seen);
    return CPU_COUNT(&seen);
}

/* Linux may start a thread on its maker's core, and takes tens of milliseconds to move it. Until
 * then each of ggml's barriers spins for a whole time slice. */
void peer_wake(int threads)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    const int wanted = threads < CPU_COUNT(&allowed) ? threads : CPU_COUNT(&allowed);
    struct ggml_context *context = new_context(1);
    struct ggml_cgraph *graph = ggml_new_graph_custom(context, 2, false);
    struct ggml_tensor *processors = ggml_custom_4d(context, GGML_TYPE_I32, threads, 1, 1, 1, NULL,
                                                    0, note_processor, GGML_N_TASKS_MAX, NULL);
    processors->data = allocate(ggml_nbytes(processors));
    ggml_build_forward_expand(graph, processors);
    struct ggml_cplan plan = ggml_graph_plan(graph, threads, NULL);
    const double give_up = seconds_now() + longest_spreading;
    do
        ggml_graph_compute(graph, &plan);
    while (count_distinct(processors->data, threads) < wanted && seconds_now() < give_up);
    free(processors->data);
    ggml_free(context);
}

double peer_compute(struct ggml_cgraph *graph, int threads)
{
    struct ggml_cplan plan = ggml_graph_plan(graph, threads, NULL);
    plan.work_data = allocate(plan.work_size);
    nanosleep(&(struct timespec){.tv_nsec = 1500000}, NULL);
    peer_wake(threads);
    const double start = seconds_now();
    ggml_graph_compute(graph, &plan);
    const double seconds = seconds_now() - start;
    omp_pause_resource_all(1);
    free(plan.work_data);
    return seconds;
}

double peer_multiply(const peer_weights *peer, int first, int count, float *input, int64_t tokens,
                     float *output)
{
    struct ggml_context *context = new_context(count);
    struct ggml_cgraph *graph = ggml_new_graph_custom(context, 2 * (size_t)count + 4, false);
    struct ggml_tensor *activations =
        ggml_new_tensor_2d(context, GGML_TYPE_F32, peer->copies[0]->ne[0], tokens);
    activations->data = input;
    for (int i = 0; i < count; i++) {
        struct ggml_tensor *product =
            ggml_mul_mat(context, peer->copies[(first + i) % peer->count], activations);
        product->data = output;
        ggml_build_forward_expand(graph, product);
    }
    const double seconds = peer_compute(graph, peer->threads);
    ggml_free(context);
    return seconds;
}
