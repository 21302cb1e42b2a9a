/* Writes a GGUF model, or a LoRA adapter for one, with random weights. A small pool of blocks is
 * quantized and then drawn from, so a model takes about as long as writing its file. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <ggml.h>
#include <gguf.h>

enum { MOST_TENSORS = 1024, MOST_POOLS = 32, POOL_UNITS = 512, UNIT = 256, RANK = 16 };

typedef struct {
    const char *name, *architecture;
    int layers, width, heads, kv_heads, head, hidden, vocabulary;
    bool tied;
    int experts, used;
} model_shape;

static const model_shape shapes[] = {
    {"1b", "llama", 16, 2048, 32, 8, 64, 8192, 128256, true},  /* Llama 3.2 1B */
    {"3b", "llama", 28, 3072, 24, 8, 128, 8192, 128256, true}, /* Llama 3.2 3B */
    /* A sixth of Qwen3-30B-A3B's layers and vocabulary. */
    {"moe", "qwen3moe", 8, 2048, 32, 4, 128, 768, 25344, false, 128, 8},
    {"llama", "llama", 2, 256, 4, 2, 64, 512, 500, true},
    {"qwen2", "qwen2", 2, 256, 4, 2, 64, 512, 500},
    {"qwen3", "qwen3", 2, 256, 4, 2, 64, 512, 500},
    {"gemma3", "gemma3", 6, 256, 4, 2, 64, 256, 500, true},
    {"qwen3moe", "qwen3moe", 2, 256, 4, 2, 64, 256, 500, false, 8, 3},
};

static model_shape model;
static enum ggml_type main_type;
static bool mixed; /* Q4_K_M, which keeps some matrices in Q6_K */
static struct ggml_context *tensors;
static struct gguf_context *file;

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

/* Close to normal, with a deviation of 1. */
static float next_bell(void)
{
    const uint32_t bits = next_random();
    const uint32_t sum = (bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24);
    return ((float)sum - 510) / 147.8F;
}

static bool is(const char *architecture)
{
    return strcmp(model.architecture, architecture) == 0;
}

static const char *key(const char *name)
{
    static char text[128];
    snprintf(text, sizeof text, "%s.%s", model.architecture, name);
    return text;
}

static void describe_model(void)
{
    const struct {
        const char *name;
        int value;
    } counts[] = {
        {"block_count", model.layers},
        {"context_length", 8192},
        {"vocab_size", model.vocabulary},
        {"embedding_length", model.width},
        {"feed_forward_length", model.hidden},
        {"attention.head_count", model.heads},
        {"attention.head_count_kv", model.kv_heads},
        {"attention.key_length", model.head},
        {"attention.value_length", model.head},
        {"attention.sliding_window", is("gemma3") ? 16 : 0},
        {"expert_count", model.experts},
        {"expert_used_count", model.used},
        {"expert_feed_forward_length", model.experts ? model.hidden : 0},
    };
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (counts[i].value)
            gguf_set_val_u32(file, key(counts[i].name), (uint32_t)counts[i].value);
    gguf_set_val_f32(file, key("attention.layer_norm_rms_epsilon"), 1e-5F);
    gguf_set_val_str(file, "tokenizer.ggml.model", "none");
}

static void add(int layer, const char *name, enum ggml_type type, int cols, int rows, int experts)
{
    struct ggml_tensor *tensor = ggml_new_tensor_3d(tensors, type, cols, rows, experts);
    if (layer < 0)
        ggml_set_name(tensor, name);
    else
        ggml_format_name(tensor, "blk.%d.%s", layer, name);
    gguf_add_tensor(file, tensor);
}

static void add_vector(int layer, const char *name, int size)
{
    add(layer, name, GGML_TYPE_F32, size, 1, 1);
}

static void add_attention(int layer, enum ggml_type finer)
{
    const int queries = model.heads * model.head, keys = model.kv_heads * model.head;
    add_vector(layer, "attn_norm.weight", model.width);
    add(layer, "attn_q.weight", main_type, model.width, queries, 1);
    add(layer, "attn_k.weight", main_type, model.width, keys, 1);
    add(layer, "attn_v.weight", finer, model.width, keys, 1);
    add(layer, "attn_output.weight", main_type, queries, model.width, 1);
    if (is("qwen2")) {
        add_vector(layer, "attn_q.bias", queries);
        add_vector(layer, "attn_k.bias", keys);
        add_vector(layer, "attn_v.bias", keys);
    } else if (!is("llama")) {
        add_vector(layer, "attn_q_norm.weight", model.head);
        add_vector(layer, "attn_k_norm.weight", model.head);
    }
}

static void add_layer(int layer)
{
    const enum ggml_type finer = mixed && layer % 2 ? GGML_TYPE_Q6_K : main_type;
    add_attention(layer, finer);
    add_vector(layer, "ffn_norm.weight", model.width);
    const int n = model.experts;
    if (n)
        add(layer, "ffn_gate_inp.weight", GGML_TYPE_F32, model.width, n, 1);
    add(layer, n ? "ffn_gate_exps.weight" : "ffn_gate.weight", main_type, model.width, model.hidden,
        n ? n : 1);
    add(layer, n ? "ffn_up_exps.weight" : "ffn_up.weight", main_type, model.width, model.hidden,
        n ? n : 1);
    add(layer, n ? "ffn_down_exps.weight" : "ffn_down.weight", finer, model.hidden, model.width,
        n ? n : 1);
    if (is("gemma3")) {
        add_vector(layer, "post_attention_norm.weight", model.width);
        add_vector(layer, "post_ffw_norm.weight", model.width);
    }
}

static void add_model(void)
{
    const enum ggml_type output = mixed || main_type == GGML_TYPE_Q4_0 ? GGML_TYPE_Q6_K : main_type;
    describe_model();
    add(-1, "token_embd.weight", model.tied ? output : main_type, model.width, model.vocabulary, 1);
    if (is("llama"))
        add_vector(-1, "rope_freqs.weight", model.head / 2);
    for (int layer = 0; layer < model.layers; layer++)
        add_layer(layer);
    add_vector(-1, "output_norm.weight", model.width);
    if (!model.tied)
        add(-1, "output.weight", output, model.width, model.vocabulary, 1);
}

static void add_adapter(void)
{
    gguf_set_val_str(file, "general.type", "adapter");
    gguf_set_val_str(file, "adapter.type", "lora");
    gguf_set_val_f32(file, "adapter.lora.alpha", RANK);
    for (int layer = 0; layer < model.layers; layer++) {
        add(layer, "attn_v.weight.lora_a", main_type, model.width, RANK, 1);
        add(layer, "attn_v.weight.lora_b", main_type, RANK, model.kv_heads * model.head, 1);
    }
}

/* Runs of UNIT weights, scaled so that a row of `cols` keeps its input's size. */
static const char *units_of(enum ggml_type type, int64_t cols)
{
    static struct {
        enum ggml_type type;
        int64_t cols;
        char *bytes;
    } pools[MOST_POOLS];
    static float values[POOL_UNITS * UNIT], importance[UNIT];
    int i = 0;
    for (; pools[i].bytes; i++)
        if (pools[i].type == type && pools[i].cols == cols)
            return pools[i].bytes;
    for (int k = 0; k < POOL_UNITS * UNIT; k++)
        values[k] = next_bell() / sqrtf((float)cols);
    for (int k = 0; k < UNIT; k++)
        importance[k] = 1;
    pools[i].type = type;
    pools[i].cols = cols;
    pools[i].bytes = malloc(POOL_UNITS * ggml_row_size(type, UNIT));
    GGML_ASSERT(pools[i].bytes && i + 1 < MOST_POOLS);
    ggml_quantize_chunk(type, values, pools[i].bytes, 0, POOL_UNITS, UNIT,
                        ggml_quantize_requires_imatrix(type) ? importance : NULL);
    return pools[i].bytes;
}

static void write_tensor(FILE *out, const struct ggml_tensor *tensor)
{
    if (tensor->type == GGML_TYPE_F32) {
        const bool vector = ggml_is_vector(tensor);
        const float mean = vector && !strstr(tensor->name, "bias");
        const float deviation = vector ? 0.2F : 1 / sqrtf((float)tensor->ne[0]);
        for (int64_t i = ggml_nelements(tensor); i > 0; i--)
            fwrite(&(float){mean + deviation * next_bell()}, sizeof(float), 1, out);
    } else {
        const char *pool = units_of(tensor->type, tensor->ne[0]);
        const size_t unit = ggml_row_size(tensor->type, UNIT);
        for (int64_t i = ggml_nelements(tensor) / UNIT; i > 0; i--)
            fwrite(pool + next_random() % POOL_UNITS * unit, unit, 1, out);
    }
    for (size_t i = -ggml_nbytes(tensor) % gguf_get_alignment(file); i > 0; i--)
        fputc(0, out);
}

static bool write_file(const char *path)
{
    FILE *out = gguf_write_to_file(file, path, true) ? fopen(path, "ab") : NULL;
    if (!out)
        return false;
    for (struct ggml_tensor *t = ggml_get_first_tensor(tensors); t;
         t = ggml_get_next_tensor(tensors, t))
        write_tensor(out, t);
    const bool failed = ferror(out);
    return fclose(out) == 0 && !failed;
}

static bool choose(const char *shape, const char *format)
{
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (strcasecmp(shape, shapes[i].name) == 0)
            model = shapes[i];
    mixed = strcasecmp(format, "q4_K_M") == 0;
    for (main_type = 0; main_type < GGML_TYPE_COUNT; main_type++)
        if (strcasecmp(mixed ? "q4_K" : format, ggml_type_name(main_type)) == 0)
            return model.name != NULL;
    return false;
}

/* The vocabulary shrinks with the layers, so that time is spent in the same proportions. */
static bool shorten(const char *text)
{
    char *end;
    const long layers = strtol(text, &end, 10);
    if (*end || layers < 1)
        return false;
    if (layers < model.layers) {
        model.vocabulary = (int)(model.vocabulary * layers / model.layers + 31) / 32 * 32;
        model.layers = (int)layers;
    }
    return true;
}

int main(int argc, char **argv)
{
    const bool adapter = argc == 5 && strcmp(argv[4], "lora") == 0;
    if (argc < 4 || argc > 5 || !choose(argv[2], argv[3]) ||
        (argc == 5 && !adapter && !shorten(argv[4]))) {
        fputs("Usage: make-model FILE SHAPE FORMAT [LAYERS | lora]\nShapes:", stderr);
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
            fprintf(stderr, " %s", shapes[i].name);
        fputs("\nFormats: q4_K_M, or one of ggml's types\n", stderr);
        return 2;
    }
    tensors =
        ggml_init((struct ggml_init_params){MOST_TENSORS * ggml_tensor_overhead(), NULL, true});
    file = gguf_init_empty();
    gguf_set_val_str(file, "general.architecture", model.architecture);
    (adapter ? add_adapter : add_model)();
    const bool written = write_file(argv[1]);
    if (!written)
        perror(argv[1]);
    gguf_free(file);
    ggml_free(tensors);
    ggml_quantize_free();
    return !written;
}
