/* Runs a model on llama.cpp's CPU back end and on the plug-in that GGML_BACKEND_PATH names, and
 * prints the relative error of each token's logits.
 * Usage: compare-logits MODEL [OPTION[=VALUE]...] */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <llama.h>

enum { MOST_LOGITS = 1 << 20 };

typedef struct {
    struct llama_context *context;
    int vocabulary, sequences;
    llama_pos position;
    float *logits;
    size_t count;
} session;

static char **options;

static const char *option(const char *name)
{
    const size_t length = strlen(name);
    for (char **word = options; *word; word++)
        if (strncmp(*word, name, length) == 0 && (!(*word)[length] || (*word)[length] == '='))
            return *word + length + ((*word)[length] != 0);
    return NULL;
}

static int number(const char *name, int otherwise)
{
    return option(name) ? (int)strtol(option(name), NULL, 10) : otherwise;
}

static void log_warnings(enum ggml_log_level level, const char *text, void *user)
{
    if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR ||
        strstr(text, "splits = ") || strstr(text, "using device"))
        fputs(text, stderr);
}

/* Gives every sequence `tokens` more, and keeps the logits of the last `outputs` of each. */
static void feed(session *s, int tokens, int outputs)
{
    struct llama_batch_ext *batch = llama_batch_ext_init(s->context);
    for (int i = 0; i < tokens * s->sequences; i++) {
        const llama_pos position = s->position + i % tokens;
        const int sequence = i / tokens, token = (position * 37 + sequence * 101) % s->vocabulary;
        GGML_ASSERT(llama_batch_ext_add_token(batch, sequence, token) == i);
        llama_batch_ext_set_pos(batch, i, &position);
        llama_batch_ext_set_output_logits(batch, i, i % tokens >= tokens - outputs);
    }
    GGML_ASSERT(llama_process(s->context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0);
    for (int i = 0; i < tokens * s->sequences; i++) {
        if (i % tokens < tokens - outputs)
            continue;
        GGML_ASSERT(s->count + (size_t)s->vocabulary <= MOST_LOGITS);
        memcpy(s->logits + s->count, llama_get_logits_ith(s->context, i),
               (size_t)s->vocabulary * sizeof(float));
        s->count += (size_t)s->vocabulary;
    }
    s->position += tokens;
    llama_batch_ext_free(batch);
}

/* Drops the first tokens and moves the rest down, which turns the cached keys in place. */
static void shift(session *s, int tokens)
{
    llama_memory_t memory = llama_get_memory(s->context);
    for (int i = 0; i < s->sequences; i++) {
        GGML_ASSERT(llama_memory_seq_rm(memory, i, 0, tokens));
        llama_memory_seq_add(memory, i, tokens, -1, -tokens);
    }
    s->position -= tokens;
}

/* The long prompt takes several batches, some with no output, and grows the cache's view. */
static void converse(session *s)
{
    feed(s, 2, 1);
    if (option("warm-up-only"))
        return;
    feed(s, 21, 21);
    feed(s, 5, 1);
    for (int i = 0; i < 3; i++)
        feed(s, 1, 1);
    if (option("long"))
        feed(s, 300, 2);
    if (option("shift"))
        shift(s, 4);
    feed(s, 1, 1);
}

/* As llama-imatrix does, it looks at each multiply's input, which a plan must then have written. */
static bool watch(struct ggml_tensor *tensor, bool ask, void *user)
{
    session *s = user;
    if (ask)
        return tensor->op == GGML_OP_MUL_MAT && ggml_is_contiguous(tensor->src[1]) &&
               ggml_nelements(tensor->src[1]) >= s->vocabulary;
    GGML_ASSERT(s->count + (size_t)s->vocabulary <= MOST_LOGITS);
    ggml_backend_tensor_get(tensor->src[1], s->logits + s->count, 0,
                            (size_t)s->vocabulary * sizeof(float));
    s->count += (size_t)s->vocabulary;
    return true;
}

static struct llama_context_params context_params(session *s)
{
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = 512 * (uint32_t)s->sequences;
    params.n_ubatch = 128;
    params.n_seq_max = (uint32_t)s->sequences;
    params.kv_unified = option("unified") != NULL;
    params.n_threads = 1;
    params.n_threads_batch = number("threads", 1);
    params.flash_attn_type =
        option("no-flash") ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
    if (option("quantized-cache"))
        params.type_k = params.type_v = GGML_TYPE_Q8_0;
    if (option("yarn")) {
        params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_YARN;
        params.rope_freq_scale = 0.25F;
        params.yarn_orig_ctx = 128;
    }
    params.cb_eval = option("watch") ? watch : NULL;
    params.cb_eval_user_data = s;
    return params;
}

/* Leaves less address space than the library's smallest region of weights. */
static void limit_memory(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "r");
    GGML_ASSERT(file && fgets(line, sizeof line, file));
    fclose(file);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = strtoul(line, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE) + (40U << 20);
    GGML_ASSERT(setrlimit(RLIMIT_AS, &limit) == 0);
}

/* With no device, on the CPU back end. */
static session run(const char *path, ggml_backend_dev_t device)
{
    ggml_backend_dev_t devices[] = {device, NULL};
    struct llama_model_params params = llama_model_default_params();
    params.devices = device && option("own-choice") ? NULL : devices;
    params.n_gpu_layers = number("layers", -1);
    params.load_mode = option("no-mmap") ? LLAMA_LOAD_MODE_NONE : LLAMA_LOAD_MODE_AUTO;
    const struct llama_model_tensor_buft_override experts[] = {
        {"_exps", ggml_backend_cpu_buffer_type()}, {0}};
    params.tensor_buft_overrides = option("expert-cache") ? experts : NULL;
    struct llama_model *model = llama_model_load_from_file(path, params);
    GGML_ASSERT(model);
    session s = {.vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model)),
                 .sequences = number("sequences", 1),
                 .logits = malloc(MOST_LOGITS * sizeof(float))};
    struct llama_context_params settings = context_params(&s);
    settings.moe_cache_size = device && option("expert-cache") ? 8U << 20 : 0;
    s.context = llama_init_from_model(model, settings);
    GGML_ASSERT(s.context && s.logits);
    if (option("lora") && (device || !option("plain-reference"))) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, option("lora"));
        GGML_ASSERT(adapter && llama_set_adapters_lora(s.context, &adapter, 1, &(float){1}) == 0);
    }
    if (device && option("address-limit"))
        limit_memory();
    converse(&s);
    llama_free(s.context);
    llama_model_free(model);
    return s;
}

int main(int argc, char **argv)
{
    GGML_ASSERT(argc >= 2);
    options = argv + 2;
    llama_log_set(log_warnings, NULL);
    ggml_backend_load_all();
    ggml_backend_dev_t device =
        ggml_backend_dev_by_name(option("device") ? option("device") : "Bespoke");
    GGML_ASSERT(device);
    const session theirs = run(argv[1], NULL), ours = run(argv[1], device);
    GGML_ASSERT(theirs.count == ours.count);
    for (size_t i = 0; i < ours.count;) {
        double error = 0, size = 0;
        for (int k = 0; k < ours.vocabulary; k++, i++) {
            error += pow((double)(ours.logits[i] - theirs.logits[i]), 2);
            size += pow((double)theirs.logits[i], 2);
        }
        printf("%g\n", sqrt(error / size));
    }
    free(theirs.logits);
    free(ours.logits);
    return 0;
}
