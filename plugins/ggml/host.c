#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "host_facts.h"
#include "plugin.h"

pthread_mutex_t plugin_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    ggml_backend_dev_t device;
    ggml_backend_t backend;
    ggml_backend_set_n_threads_t set_threads;
    ggml_threadpool_t (*new_pool)(struct ggml_threadpool_params *);
    void (*free_pool)(ggml_threadpool_t);
    void (*set_pool)(ggml_backend_t, ggml_threadpool_t);
    ggml_threadpool_t pool;
    int pool_threads, threads;
} cpu;

/* Hosts hide most of their log, so what BESPOKE_LOG asks for goes past it. */
static void log_message(void *user, bsk_log_level level, const char *message)
{
    const char *asked = getenv("BESPOKE_LOG");
    if (asked && *asked) {
        if (bsk_log_wanted(level))
            fprintf(stderr, "bespoke: %s\n", message);
    } else if (level == BSK_LOG_WARNING || level == BSK_LOG_INFO) {
        GGML_LOG_WARN("bespoke: %s\n", message);
    }
}

void host_log(bsk_log_level level, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    log_message(NULL, level, message);
}

/* ggml's private structs and its numbering of operations change with no new version number. */

static bool same_commit(const char *host)
{
    const size_t digits = strspn(host, "0123456789abcdef");
    return !digits || !*BUILT_COMMIT || strncmp(host, BUILT_COMMIT, digits) == 0;
}

/* Stops at the first difference, because the host's tables may be shorter. */
static bool same_operations(void)
{
    static const char *const ops[] = {BUILT_OPS}, *const unary[] = {BUILT_UNARY_OPS},
                             *const gated[] = {BUILT_GLU_OPS};
    bool same = true;
    for (enum ggml_op op = 0; same && op < GGML_OP_COUNT; op++)
        same = strcmp(ggml_op_name(op), ops[op]) == 0;
    for (enum ggml_unary_op op = 0; same && op < GGML_UNARY_OP_COUNT; op++)
        same = strcmp(ggml_unary_op_name(op), unary[op]) == 0;
    for (enum ggml_glu_op op = 0; same && op < GGML_GLU_OP_COUNT; op++)
        same = strcmp(ggml_glu_op_name(op), gated[op]) == 0;
    return same;
}

static bool same_ggml(void)
{
    const bool named_alike =
        strcmp(ggml_version(), BUILT_VERSION) == 0 && same_commit(ggml_commit());
    if (named_alike && same_operations())
        return true;
    host_log(
        BSK_LOG_WARNING,
        "not loaded: it was built for ggml %s (commit %.9s), and this is ggml %s (commit %s)%s. "
        "Run scripts/plugin on this program's llama.cpp checkout",
        BUILT_VERSION, *BUILT_COMMIT ? BUILT_COMMIT : "unknown", ggml_version(), ggml_commit(),
        named_alike ? " with other operations" : "");
    return false;
}

/* `function` is the address of a function pointer. */
static bool find_function(const char *name, void *function)
{
    void *address =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu.device), name);
    memcpy(function, (void *)&address, sizeof address);
    return address != NULL;
}

static bool open_cpu(void)
{
    cpu.device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (cpu.device && find_function("ggml_backend_set_n_threads", (void *)&cpu.set_threads) &&
        find_function("ggml_threadpool_new", (void *)&cpu.new_pool) &&
        find_function("ggml_threadpool_free", (void *)&cpu.free_pool) &&
        find_function("ggml_backend_cpu_set_threadpool", (void *)&cpu.set_pool) &&
        (cpu.backend = ggml_backend_dev_init(cpu.device, NULL)))
        return true;
    host_log(BSK_LOG_WARNING, "not loaded: it needs ggml's CPU back end to be loaded first");
    return false;
}

static void free_pool(void)
{
    if (!cpu.pool)
        return;
    cpu.set_pool(cpu.backend, NULL);
    cpu.free_pool(cpu.pool);
    cpu.pool = NULL;
}

/* Without a pool, a ggml that has no OpenMP would start threads for every call. */
static void use_cpu_threads(int threads)
{
    if (threads > cpu.pool_threads) {
        free_pool();
        struct ggml_threadpool_params params = ggml_threadpool_params_default(threads);
        cpu.pool = cpu.new_pool(&params);
        cpu.pool_threads = threads;
        cpu.set_pool(cpu.backend, cpu.pool);
    }
    cpu.set_threads(cpu.backend, threads);
    cpu.threads = threads;
}

void host_use_threads(const engine *processor, int threads)
{
    if (threads <= 0 || threads > processor->info.threads)
        threads = processor->info.threads;
    if (threads == cpu.threads)
        return;
    use_cpu_threads(threads);
    bsk_context_set_threads(processor->context, threads);
}

typedef struct {
    void (*task)(void *work, int thread);
    void *work;
    int threads;
} parallel_call;

static void run_share(ggml_tensor *unused, int thread, int threads, void *user)
{
    const parallel_call *call = user;
    if (thread < call->threads)
        call->task(call->work, thread);
}

/* Two sets of spinning threads would fight for the cores, so Bespoke's work runs as a custom node
 * on ggml's, whichever kind the host was built with. */
static void run_parallel(void *user, int threads, void (*task)(void *, int), void *work)
{
    parallel_call call = {task, work, threads};
    const struct ggml_custom_op_params params = {run_share, GGML_N_TASKS_MAX, &call};
    ggml_tensor node = {
        .op = GGML_OP_CUSTOM, .ne = {1, 1, 1, 1}, .flags = GGML_TENSOR_FLAG_COMPUTE};
    ggml_set_op_params(&node, &params, sizeof params);
    ggml_tensor *nodes[] = {&node};
    ggml_backend_graph_compute(cpu.backend, &(ggml_cgraph){.n_nodes = 1, .nodes = nodes});
}

/* Packing a block shows that kernels can be had. */
static bool open_engine(engine *e, bsk_context_params params)
{
    params.log = log_message;
    if (!bsk_context_create(&params, &e->context) && !bsk_device_describe(e->context, &e->info)) {
        if (!e->is_gpu)
            use_cpu_threads(e->info.threads);
        if (type_packs(e, GGML_TYPE_Q8_0))
            return true;
    }
    host_log(BSK_LOG_WARNING, "%s: %s", e->is_gpu ? params.device : "not loaded", bsk_last_error());
    bsk_context_destroy(e->context);
    *e = (engine){0};
    return false;
}

bool host_open(engine *processor)
{
    if (processor->context ||
        (same_ggml() && open_cpu() &&
         open_engine(processor, (bsk_context_params){.parallel = run_parallel})))
        return true;
    free_pool();
    if (cpu.backend)
        ggml_backend_free(cpu.backend);
    memset(&cpu, 0, sizeof cpu);
    return false;
}

bool host_open_gpu(engine *gpu, const char *name)
{
    gpu->is_gpu = true;
    return open_engine(gpu, (bsk_context_params){.device = name});
}

ggml_backend_dev_t host_cpu(void)
{
    return cpu.device;
}

enum ggml_status host_compute(const ggml_cgraph *graph, int first, int end)
{
    ggml_cgraph part = *graph;
    part.nodes += first;
    part.n_nodes = end - first;
    part.uid = 0;
    return ggml_backend_graph_compute(cpu.backend, &part);
}
