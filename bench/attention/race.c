/* Races attention against llama.cpp's CPU flash attention, on tensors laid out as llama.cpp's are.
 */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../contest.h"

enum { CONTEXT_PADDING = 256, MOST_LAYERS = 256, HUGE_PAGE = 2 << 20 };
/* A sample's layers each have a cache of their own, so a long one comes from memory. */
static const double streamed_bytes = 128 << 20, sample_products = 2e9;

typedef struct {
    int heads, kv_heads, size;
    int tokens, seen; /* positions, with the tokens' own */
} race_case;

static const race_case cases[] = {
    {32, 8, 64, 1, 4097}, {32, 8, 64, 1, 32768}, {24, 8, 128, 1, 4097},  {32, 32, 96, 1, 4097},
    {8, 4, 256, 1, 4097}, {32, 4, 128, 1, 4097}, {9, 3, 64, 1, 64},      {9, 3, 64, 1, 512},
    {32, 8, 64, 4, 4100}, {32, 8, 64, 16, 4112}, {32, 8, 64, 512, 4608}, {24, 8, 128, 512, 512},
    {9, 3, 64, 512, 512},
};

typedef struct {
    struct ggml_context *tensors;
    struct ggml_cgraph *graph;
    char *memory, *unused; /* on huge pages where the system gives them, as in the plug-in */
    bsk_node nodes[MOST_LAYERS];
    bsk_plan *plan;
    int layers, threads;
    double bytes; /* of one layer's cache that are seen */
} race;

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
    fill_random(type, tensor->data, ggml_nbytes(tensor), 1);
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

/* Our threads are woken by a run that is not timed. */
static double take_turn(void *user, int runner)
{
    const race *r = user;
    if (runner)
        return peer_compute(r->graph, r->threads) / r->layers;
    must(bsk_plan_run(r->plan));
    const double start = seconds_now();
    must(bsk_plan_run(r->plan));
    return (seconds_now() - start) / r->layers;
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
    race_make(r, c, type);
    r->threads = threads;
    must(bsk_plan_create(context, r->nodes, (size_t)r->layers, &r->plan));
    const size_t floats = (size_t)c->tokens * (size_t)c->heads * (size_t)c->size;
    float *output = r->nodes[0].result.data, *theirs = allocate(floats * sizeof *theirs);
    const double once = take_turn(r, 1) * r->layers;
    memcpy(theirs, output, floats * sizeof *theirs);
    must(bsk_plan_run(r->plan));
    const double miss = difference(output, theirs, floats);
    const contest_result times = take_turns(take_turn, r, 2, once < 0.1 ? 7 : 3);
    bsk_ceilings ceilings;
    must(bsk_measure_ceilings(context, &ceilings));
    const double products =
        2.0 * c->heads * c->size * c->tokens * (c->seen - (c->tokens - 1) / 2.0);
    printf("%5d %3d %4d %-5s %6d %7d %9.1f %10.1f %6.1f %5.1f %5.1f %7.1f %10.1e\n", c->heads,
           c->kv_heads, c->size, ggml_type_name(type), c->tokens, c->seen, 1e6 * times.ours,
           1e6 * times.peer, times.peer / times.ours, 1e-9 * r->bytes / times.ours,
           1e-9 * ceilings.read_bytes, 1e-9 * products / times.ours, miss);
    fflush(stdout);
    bsk_plan_destroy(r->plan);
    ggml_free(r->tensors);
    free(theirs);
    free(r->memory);
    free(r);
}

int main(int argc, char **argv)
{
    static const char *const usual[] = {"f16", "q8_0"};
    bsk_context *context;
    bsk_device_info device;
    peer_start();
    for (int i = 1; i < argc; i++)
        if (strcasecmp(argv[i], ggml_type_name(peer_type(argv[i]))) != 0)
            errx(2, "what is '%s'?\nusage: attention-race [CACHE_FORMAT...]   (default: f16 q8_0)",
                 argv[i]);
    must(bsk_context_create(NULL, &context));
    must(bsk_device_describe(context, &device));
    printf("%d threads of %s; \"read\" is their bandwidth after each case\n", device.threads,
           device.target);
    puts("heads  kv size cache tokens context   ours us    peer us  ratio  GB/s  read  GMAC/s "
         "difference");
    for (int f = 0; f < (argc > 1 ? argc - 1 : 2); f++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            run_case(context, device.threads, &cases[i],
                     peer_type(argc > 1 ? argv[f + 1] : usual[f]));
    bsk_context_destroy(context);
    return EXIT_SUCCESS;
}
