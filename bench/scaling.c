/* Times jobs at one size and at ten times that, each in a process of its own, and gives the growth
 * of their time and of their peak memory. Usage: scaling [WORDS_OF_A_JOB] */
#include <err.h>
#include <fcntl.h>
#include <ggml-alloc.h>
#include <math.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contest.h"

#define FOLDER_PATH BENCH_PATH "/scaling-cache"

enum { WIDTH = 32, ROW_BYTES = 34, TRIES = 3 };
static const double most_growth = 15; /* ten, and the misses of a larger working set */

static const uint8_t zeros[8192 * ROW_BYTES];
static double *seconds; /* shared with the parent */

/* Each of a job's functions prepares, calls this, and then does what is timed. */
static void start_clock(void)
{
    *seconds = -seconds_now();
}

static bsk_context *open_context(void)
{
    bsk_context *context;
    must(bsk_context_create(NULL, &context));
    return context;
}

static bsk_weights *new_weights(bsk_context *context, int rows)
{
    bsk_weights *weights;
    must(bsk_weights_create(context, "q8_0", rows, WIDTH, zeros, (size_t)rows * ROW_BYTES,
                            &weights));
    return weights;
}

static void create_weights(int count, int shapes)
{
    bsk_context *context = open_context();
    bsk_weights **all = allocate((size_t)count * sizeof(bsk_weights *));
    start_clock();
    for (int i = 0; i < count; i++)
        all[i] = new_weights(context, shapes ? 1 + i : 16);
    must(bsk_prepare(context));
    for (int i = 0; i < count; i++)
        bsk_weights_destroy(all[i]);
    bsk_context_destroy(context);
    free(all);
}

/* Its output is dropped. */
static void run_command(const char *a, const char *b, const char *c, const char *d)
{
    int status;
    const pid_t child = fork();
    if (child == 0 && dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) >= 0)
        execl(COMMAND_PATH, "bespoke", a, b, c, d, NULL);
    if (child <= 0 || waitpid(child, &status, 0) < 0 || status)
        errx(1, "bespoke %s %s failed", a, b);
}

static void tune_model(int count, int shapes)
{
    FILE *file = fopen("model.gguf", "w");
    if (!file)
        err(1, "model.gguf");
    uint64_t offset = 0;
    fwrite("GGUF\3\0\0\0", 8, 1, file);
    fwrite((uint64_t[]){(uint64_t)count, 0}, 8, 2, file);
    for (int i = 0; i < count; i++) {
        const uint64_t rows = 16 * (uint64_t)(shapes ? 1 + i : 1);
        fwrite(&(uint64_t){17}, 8, 1, file);
        fprintf(file, "blk.%06d.weight", i);
        fwrite(&(uint32_t){2}, 4, 1, file);
        fwrite((uint64_t[]){WIDTH, rows}, 8, 2, file);
        fwrite(&(uint32_t){GGML_TYPE_Q8_0}, 4, 1, file);
        fwrite(&offset, 8, 1, file);
        offset += rows * ROW_BYTES;
    }
    if (ftruncate(fileno(file), GGML_PAD(ftell(file), 32) + (off_t)offset) || fclose(file))
        err(1, "model.gguf");
    start_clock();
    run_command("tune", "model.gguf", "--budget", "0");
}

enum { REUSED, RISING, FALLING, READ_WHOLE };

/* A chain of residual blocks, whose results lie as `placement` says. */
static void plan_graph(int count, int placement)
{
    bsk_context *context = open_context();
    float *memory = allocate((size_t)(count + 1) * WIDTH * sizeof *memory);
    bsk_node *nodes = allocate((size_t)count * sizeof *nodes);
    const bsk_tensor matrix = {.weights = new_weights(context, WIDTH), .size = {WIDTH, WIDTH}},
                     all = {memory, .size = {WIDTH, count}};
    static int32_t first_row;
    const bsk_tensor index = {&first_row, .format = "i32", .size = {1}};
    bsk_tensor last = {memory + (size_t)count * WIDTH, .size = {WIDTH}}, residual = last;
    for (int i = 0; i < count; i++) {
        const size_t place = (size_t)(placement == REUSED    ? i % 8
                                      : placement == FALLING ? count - 1 - i
                                                             : i);
        const bsk_node block[] = {placement == READ_WHOLE
                                      ? (bsk_node){BSK_OP_GATHER, .source = {all, index}}
                                      : (bsk_node){BSK_OP_SILU, .source = {last}},
                                  {BSK_OP_RMS_NORM, .source = {last}, .epsilon = 1e-5F},
                                  {BSK_OP_MATMUL, .source = {matrix, last}},
                                  {BSK_OP_ADD, .source = {last, residual}}};
        nodes[i] = block[i % 4];
        nodes[i].result = last = (bsk_tensor){memory + place * WIDTH, .size = {WIDTH}};
        residual = i % 4 == 3 ? last : residual;
    }
    bsk_plan *plan;
    must(bsk_prepare(context));
    start_clock();
    must(bsk_plan_create(context, nodes, (size_t)count, &plan));
    must(bsk_plan_run(plan));
    bsk_plan_destroy(plan);
    free(nodes);
    free(memory);
}

/* Each block has weights of its own, which load first. */
static void translate_graph(int count, int unused)
{
    ggml_backend_reg_t plugin = ggml_backend_load(PLUGIN_PATH);
    if (!plugin)
        errx(1, "the plug-in did not load");
    ggml_backend_t backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(plugin, 0), NULL);
    const size_t size = (size_t)count + 1;
    const struct ggml_init_params room = {
        size * ggml_tensor_overhead() + ggml_graph_overhead_custom(size, false), NULL, true};
    struct ggml_context *weights = ggml_init(room), *c = ggml_init(room);
    struct ggml_cgraph *graph = ggml_new_graph_custom(c, size, false);
    struct ggml_tensor *x = ggml_new_tensor_1d(c, GGML_TYPE_F32, WIDTH);
    for (int i = 0; i < count / 3; i++) {
        struct ggml_tensor *matrix = ggml_new_tensor_2d(weights, GGML_TYPE_Q8_0, WIDTH, WIDTH);
        x = ggml_add(c, ggml_mul_mat(c, matrix, ggml_rms_norm(c, x, 1e-5F)), x);
        ggml_build_forward_expand(graph, x);
    }
    ggml_backend_alloc_ctx_tensors(c, backend);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(weights, backend);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    start_clock();
    for (x = ggml_get_first_tensor(weights); x; x = ggml_get_next_tensor(weights, x))
        ggml_backend_tensor_set(x, zeros, 0, ggml_nbytes(x));
    if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS)
        errx(1, "the graph failed");
    ggml_backend_buffer_free(buffer);
}

enum { LIST, EXPORT, IMPORT, LOOK_UP };

/* The rows are copies of one shape's, under other sizes. */
static void use_cache(int count, int use)
{
    create_weights(1, false);
    sqlite3 *db;
    char *copy = sqlite3_mprintf(
        "CREATE TEMP TABLE t AS WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d) "
        "SELECT choices.* FROM n, choices LIMIT %d; "
        "UPDATE t SET rows = 8192 + rowid, seconds = 1e-3, default_seconds = 2e-3, effort = 60; "
        "INSERT INTO choices SELECT * FROM t",
        count, count);
    if (sqlite3_open("tuning.db", &db) || sqlite3_exec(db, copy, NULL, NULL, NULL))
        errx(1, "%s", sqlite3_errmsg(db));
    sqlite3_close(db);
    sqlite3_free(copy);
    if (use == IMPORT) {
        run_command("cache", "export", "export.db", NULL);
        unlink("tuning.db");
    }
    start_clock();
    if (use == LOOK_UP)
        create_weights(8, true);
    else
        run_command("cache",
                    use == LIST     ? "list"
                    : use == EXPORT ? "export"
                                    : "import",
                    use == LIST ? NULL : "export.db", NULL);
}

typedef struct {
    const char *name;
    void (*run)(int count, int variant);
    int count, variant;
} job;

static const job jobs[] = {
    {"weights of one shape", create_weights, 10000},
    {"weights of as many shapes", create_weights, 100, true},
    {"bespoke tune, tensors of one shape", tune_model, 20000},
    {"bespoke tune, tensors of as many shapes", tune_model, 100, true},
    {"a plan's nodes, in reused memory", plan_graph, 6000, REUSED},
    {"a plan's nodes, at rising addresses", plan_graph, 6000, RISING},
    {"a plan's nodes, at falling addresses", plan_graph, 6000, FALLING},
    {"a plan's nodes, which read all results", plan_graph, 6000, READ_WHOLE},
    {"the plug-in's nodes and weights", translate_graph, 6000},
    {"cache list", use_cache, 3000, LIST},
    {"cache export", use_cache, 3000, EXPORT},
    {"cache import", use_cache, 3000, IMPORT},
    {"cache rows, beside 8 new shapes", use_cache, 3000, LOOK_UP},
};

typedef struct {
    double seconds, mebibytes;
} cost;

/* Lowers `least`. Kernels stay in the cache, and choices do not. */
static void measure(const job *j, int count, cost *least)
{
    unlink("tuning.db");
    unlink("export.db");
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        j->run(count, j->variant);
        *seconds += seconds_now();
        _exit(0);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status)
        errx(1, "'%s' failed", j->name);
    *least = (cost){fmin(least->seconds, *seconds),
                    fmin(least->mebibytes, (double)usage.ru_maxrss / 1024)};
}

int main(int argc, char **argv)
{
    seconds =
        mmap(NULL, sizeof *seconds, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    mkdir(FOLDER_PATH, 0700);
    if (seconds == MAP_FAILED || chdir(FOLDER_PATH))
        err(1, "%s", FOLDER_PATH);
    setenv("BESPOKE_CACHE", FOLDER_PATH, 1);
    setenv("BESPOKE_BUDGET", "0", 1);
    unsetenv("BESPOKE_SHARED");
    peer_start();
    printf("%-40s %6s %17s %6s %15s %6s\n", "", "count", "ms", "growth", "peak MiB", "growth");
    for (const job *j = jobs; j < jobs + sizeof jobs / sizeof *jobs; j++) {
        if (argc > 1 && !strstr(j->name, argv[1]))
            continue;
        cost small = {HUGE_VAL, HUGE_VAL}, large = small;
        for (int try = 0; try < TRIES && (!try || large.seconds < 1); try++) {
            measure(j, j->count, &small);
            measure(j, 10 * j->count, &large);
        }
        const double time = large.seconds / small.seconds,
                     memory = large.mebibytes / small.mebibytes;
        printf("%-40s %6d %8.1f %8.1f %6.1f %7.0f %7.0f %6.1f  target about 10: %s\n", j->name,
               j->count, 1e3 * small.seconds, 1e3 * large.seconds, time, small.mebibytes,
               large.mebibytes, memory, fmax(time, memory) <= most_growth ? "met" : "MISSED");
    }
    unlink("model.gguf");
    return 0;
}
