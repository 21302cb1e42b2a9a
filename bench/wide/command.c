#include "command.h"

#include <err.h>
#include <gguf.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const char model_path[] = BENCH_PATH "/wide/attention.gguf";

/* A model of one layer and one small matrix, with the point's heads. */
static void write_model(const point *p)
{
    const int64_t *n = p->size;
    struct ggml_context *tensors = ggml_init((struct ggml_init_params){.mem_size = 1 << 16});
    struct gguf_context *model = gguf_init_empty();
    ggml_tensor *matrix = ggml_set_zero(ggml_new_tensor_2d(tensors, GGML_TYPE_F32, 32, 32));
    gguf_add_tensor(model, ggml_set_name(matrix, "output.weight"));
    gguf_set_val_str(model, "general.architecture", "llama");
    gguf_set_val_u32(model, "llama.block_count", 1);
    gguf_set_val_u32(model, "llama.embedding_length", (uint32_t)(n[HEADS] * n[GROUP] * n[COLS]));
    gguf_set_val_u32(model, "llama.attention.head_count", (uint32_t)(n[HEADS] * n[GROUP]));
    gguf_set_val_u32(model, "llama.attention.head_count_kv", (uint32_t)n[HEADS]);
    if (!gguf_write_to_file(model, model_path, false))
        errx(1, "cannot write %s", model_path);
    gguf_free(model);
    ggml_free(tensors);
}

/* The last problem of its report. */
static json_t *bench(const point *p, const char *subject, const char *format_option)
{
    char tokens[32], threads[32];
    snprintf(tokens, sizeof tokens, "%lld", (long long)p->size[TOKENS]);
    snprintf(threads, sizeof threads, "%lld", (long long)p->size[THREADS]);
    int ends[2];
    const pid_t child = pipe(ends) ? -1 : fork();
    if (child == 0 && dup2(ends[1], STDOUT_FILENO) >= 0)
        execl(COMMAND_PATH, "bespoke", "bench", "--json", subject, format_option, p->format,
              "--tokens", tokens, "--threads", threads, NULL);
    if (child <= 0)
        err(1, "cannot run %s", COMMAND_PATH);
    close(ends[1]);
    const json_t *problems = json_object_get(json_loadfd(ends[0], 0, NULL), "problems");
    waitpid(child, NULL, 0);
    return json_array_get(problems, json_array_size(problems) - 1);
}

double command_seconds(const point *p)
{
    const bool matmul = point_is_matmul(p);
    char shape[64];
    snprintf(shape, sizeof shape, "--shape=%lldx%lld", (long long)p->size[ROWS],
             (long long)p->size[COLS]);
    if (!matmul)
        write_model(p);
    double seconds, rate;
    if (json_unpack(matmul ? bench(p, shape, "--format") : bench(p, model_path, "--cache-type"),
                    "{sF sF}", "seconds", &seconds, "gb_per_second", &rate))
        errx(1, "bespoke bench gave no time");
    if (fabs(1e9 * rate * seconds / point_bytes(p) - 1) > 0.01)
        errx(1, "bespoke bench timed a problem of another size");
    return seconds;
}
