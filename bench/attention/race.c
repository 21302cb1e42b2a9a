/* Races attention against llama.cpp's CPU flash attention, on tensors laid out as llama.cpp's are.
 * Usage: attention-race [CACHE_FORMAT...]      (default: f16 q8_0) */
#include <ggml-cpu.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../contest.h"

enum { CONTEXT_PADDING = 256, MOST_LAYERS = 256, ROUNDS = 9, HUGE_PAGE = 2 << 20 };
/* A sample's layers each have a cache of their own, so a long one comes from memory. */
static const double streamed_bytes = 128 << 20, sample_products = 2e9;

typedef struct {
    const char *model;
    int heads, kv_heads, size;
    int tokens, seen; /* positions, with the tokens' own */
} race_case;

static const race_case cases[] = {
    {"1B", 32, 8, 64, 1, 4097},   {"1B", 32, 8, 64, 4, 4100},   {"1B", 32, 8, 64, 16, 4112},
    {"1B", 32, 8, 64, 512, 4608}, {"1B", 32, 8, 64, 512, 512},  {"3B", 24, 8, 128, 1, 4097},
    {"3B", 24, 8, 128, 512, 512}, {"135M", 9, 3, 64, 1, 1},     {"135M", 9, 3, 64, 1, 64},
    {"135M", 9, 3, 64, 1, 512},   {"135M", 9, 3, 64, 512, 512},
};

typedef struct {
    struct ggml_context *tensors;
    struct ggml_cgraph *graph;
    char *memory, *unused; /* on huge pages where the system gives them, as in the plug-in */
    bsk_node nodes[MOST_LAYERS];
    int layers;
    double bytes; /* of one layer's cache that are seen */
} race;

static float random_float(void)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) * 0x1p-22f - 2;
}

static struct ggml_tensor *placed(race *r, struct ggml_tensor *tensor)
{
    tensor->data = r->unused;
    r->unused += GGML_PAD(ggml_nbytes(tensor), (size_t)64);
    return tensor;
}

static struct ggml_tensor *random_tensor(race *r, enum ggml_type type, int size, int heads,
                                         int rows)
{
    struct ggml_tensor *tensor = placed(r, ggml_new_tensor_3d(r->tensors, type, size, heads, rows));
    float *numbers = allocate((size_t)ggml_nelements(tensor) * sizeof *numbers);
    for (int64_t i = 0; i < ggml_nelements(tensor); i++)
        numbers[i] = random_float();
    ggml_quantize_chunk(type, numbers, tensor->data, 0, ggml_nrows(tensor), size, NULL);
    free(numbers);
    return tensor;
}

static struct ggml_tensor *by_head(race *r, struct ggml_tensor *tensor, bool copied)
{
    struct ggml_tensor *own = copied ? placed(r, ggml_dup_tensor(r->tensors, tensor)) : tensor;
    if (copied)
        memcpy(own->data, tensor->data, ggml_nbytes(tensor));
    return ggml_permute(r->tensors, own, 0, 2, 1, 3);
}

static bsk_tensor describe(const struct ggml_tensor *tensor)
{
    bsk_tensor ours = {tensor->data, .format = ggml_type_name(tensor->type)};
    for (int d = 0; d < 4; d++) {
        ours.size[d] = tensor->ne[d];
        ours.stride[d] = (int64_t)tensor->nb[d];
    }
    return ours;
}

static void race_make(race *r, const race_case *c, enum ggml_type type)
{
    const int context = (c->seen + CONTEXT_PADDING - 1) / CONTEXT_PADDING * CONTEXT_PADDING;
    const double position_bytes = 2.0 * c->kv_heads * (double)ggml_row_size(type, c->size);
    const double products = 2.0 * c->heads * c->size * c->tokens * c->seen;
    r->bytes = position_bytes * c->seen;
    r->layers =
        (int)ceil(fmin(fmin(streamed_bytes / r->bytes, sample_products / products), MOST_LAYERS));
    const double layer_bytes = position_bytes * context + 4.0 * c->tokens * c->heads * c->size;
    const size_t size =
        GGML_PAD((size_t)((r->layers + 1) * layer_bytes + 2.0 * context * c->tokens) + HUGE_PAGE,
                 (size_t)HUGE_PAGE);
    if (!(r->memory = r->unused = aligned_alloc(HUGE_PAGE, size))) {
        fputs("attention-race: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    madvise(r->memory, size, MADV_HUGEPAGE);
    r->tensors = ggml_init((struct ggml_init_params){.mem_size = 4 << 20, .no_alloc = true});
    r->graph = ggml_new_graph(r->tensors);

    struct ggml_tensor *q =
        by_head(r, random_tensor(r, GGML_TYPE_F32, c->size, c->heads, c->tokens), false);
    struct ggml_tensor *k = random_tensor(r, type, c->size, c->kv_heads, context);
    struct ggml_tensor *v = random_tensor(r, type, c->size, c->kv_heads, context);
    struct ggml_tensor *mask =
        placed(r, ggml_new_tensor_2d(r->tensors, GGML_TYPE_F16, context, c->tokens));
    for (int i = 0; i < context * c->tokens; i++)
        ((ggml_fp16_t *)mask->data)[i] =
            ggml_fp32_to_fp16(i % context > c->seen - c->tokens + i / context ? -INFINITY : 0);
    for (int layer = 0; layer < r->layers; layer++) {
        struct ggml_tensor *keys = by_head(r, k, layer), *values = by_head(r, v, layer);
        struct ggml_tensor *output =
            ggml_flash_attn_ext(r->tensors, q, keys, values, mask, 1 / sqrtf((float)c->size), 0, 0);
        ggml_build_forward_expand(r->graph, placed(r, output));
        r->nodes[layer] =
            (bsk_node){BSK_OP_ATTENTION, .result = describe(output),
                       .source = {describe(q), describe(keys), describe(values), describe(mask)}};
    }
}

int omp_pause_resource_all(int kind);

/* The peer's threads are awake before it is timed, and gone afterwards. */
static double time_peer(struct ggml_cgraph *graph, struct ggml_cgraph *empty, int threads)
{
    struct ggml_cplan plan = ggml_graph_plan(graph, threads, NULL);
    plan.work_data = allocate(plan.work_size);
    usleep(2000);
    ggml_graph_compute(empty, &plan);
    const double start = seconds_now();
    ggml_graph_compute(graph, &plan);
    const double seconds = seconds_now() - start;
    omp_pause_resource_all(1);
    free(plan.work_data);
    return seconds;
}

/* Relative L2. */
static double difference(const float *x, const float *y, size_t count)
{
    double miss = 0, length = 0;
    for (size_t i = 0; i < count; i++) {
        miss += pow((double)(x[i] - y[i]), 2);
        length += pow((double)y[i], 2);
    }
    return sqrt(miss / length);
}

static void run_case(bsk_context *context, int threads, const race_case *c, enum ggml_type type)
{
    race *r = allocate(sizeof *r);
    bsk_plan *plan;
    race_make(r, c, type);
    must(bsk_plan_create(context, r->nodes, (size_t)r->layers, &plan));
    const size_t floats = (size_t)c->tokens * (size_t)c->heads * (size_t)c->size;
    float *output = r->nodes[0].result.data, *theirs = allocate(floats * sizeof *theirs);
    double ours[ROUNDS], peer[ROUNDS];
    struct ggml_cgraph *empty = ggml_new_graph(r->tensors);
    int rounds = 0;
    for (const double start = seconds_now();
         rounds < 3 || (rounds < ROUNDS && seconds_now() < start + 1); rounds++) {
        peer[rounds] = time_peer(r->graph, empty, threads) / r->layers;
        memcpy(theirs, output, floats * sizeof *theirs);
        must(bsk_plan_run(plan)); /* wakes its threads */
        const double before = seconds_now();
        must(bsk_plan_run(plan));
        ours[rounds] = (seconds_now() - before) / r->layers;
    }
    const double seconds = median(ours, rounds), peer_seconds = median(peer, rounds);
    const double products =
        2.0 * c->heads * c->size * c->tokens * (c->seen - (c->tokens - 1) / 2.0);
    printf("%-5s %-5s %6d %7d %10.1f %10.1f %6.1f %6.1f %7.1f %10.1e\n", c->model,
           ggml_type_name(type), c->tokens, c->seen, 1e6 * seconds, 1e6 * peer_seconds,
           peer_seconds / seconds, 1e-9 * r->bytes / seconds, 1e-9 * products / seconds,
           difference(output, theirs, floats));
    fflush(stdout);
    bsk_plan_destroy(plan);
    ggml_free(r->tensors);
    free(theirs);
    free(r->memory);
    free(r);
}

static enum ggml_type type_named(const char *name)
{
    static const enum ggml_type types[] = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16,
                                           GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcasecmp(name, ggml_type_name(types[i])) == 0)
            return types[i];
    fprintf(stderr, "attention-race: '%s' is not f32, f16, bf16, q8_0 or q4_0\n", name);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    static const char *const usual[] = {"f16", "q8_0"};
    bsk_context *context;
    bsk_device_info device;
    bsk_ceilings ceilings;
    peer_start();
    must(bsk_context_create(NULL, &context));
    must(bsk_device_describe(context, &device));
    puts("model cache tokens context    ours us    peer us  ratio   GB/s  GMAC/s difference");
    for (int f = 0; f < (argc > 1 ? argc - 1 : 2); f++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            run_case(context, device.threads, &cases[i],
                     type_named(argc > 1 ? argv[f + 1] : usual[f]));
    must(bsk_measure_ceilings(context, &ceilings));
    printf("%d threads of %s read %.1f GB/s, and do %.1f GMAC/s in float32\n", device.threads,
           device.target, 1e-9 * ceilings.read_bytes, 1e-9 * ceilings.float_products);
    bsk_context_destroy(context);
    return EXIT_SUCCESS;
}
