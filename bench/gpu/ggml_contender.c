/* ggml's CUDA back end, if the llama.cpp of this build has one. It captures its own graphs. */
#include "contenders.h"

#include <dlfcn.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
} tensor_set;

typedef struct {
    const race_model *model;
    ggml_backend_t backend;
    struct ggml_tensor *matrices[MOST_MATRICES], *input, *output;
    tensor_set weights, pass;
    struct ggml_cgraph *graph;
} peer;

static tensor_set set_create(void)
{
    const size_t size = (size_t)3 * MOST_MATRICES * ggml_tensor_overhead() + ggml_graph_overhead();
    return (tensor_set){ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true})};
}

static void set_destroy(const tensor_set *set)
{
    ggml_backend_buffer_free(set->buffer);
    ggml_free(set->context);
}

static enum ggml_type type_named(const char *format)
{
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT &&
           (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), format) != 0))
        type++;
    INSIST(type == GGML_TYPE_COUNT);
    return type;
}

static void fill(const race_model *model, struct ggml_tensor *tensor)
{
    size_t size;
    void *bytes = random_values(model, ggml_type_name(tensor->type), ggml_nelements(tensor), &size);
    ggml_backend_tensor_set(tensor, bytes, 0, size);
    free(bytes);
}

static void *create(const race_model *model)
{
    void *library = dlopen("libggml-cuda.so", RTLD_NOW);
    const void *address = library ? dlsym(library, "ggml_backend_cuda_init") : NULL;
    if (!address)
        return NULL;
    ggml_backend_t (*start)(int device);
    memcpy(&start, &address, sizeof start);
    peer *p = zeroed(sizeof *p);
    *p = (peer){model, start(0), .weights = set_create()};
    INSIST(p->backend == NULL);
    struct ggml_context *context = p->weights.context;
    for (int i = 0; i < model->count; i++)
        p->matrices[i] = ggml_new_tensor_2d(context, type_named(model->format),
                                            model->shapes[i].cols, model->shapes[i].rows);
    p->input = ggml_new_tensor_1d(context, GGML_TYPE_F32, model->most_tokens * model->longest_side);
    p->output = ggml_dup_tensor(context, p->input);
    INSIST((p->weights.buffer = ggml_backend_alloc_ctx_tensors(context, p->backend)) == NULL);
    ggml_backend_buffer_set_usage(p->weights.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    for (int i = 0; i < model->count; i++)
        fill(model, p->matrices[i]);
    fill(model, p->input);
    return p;
}

static void destroy(void *weights)
{
    peer *p = weights;
    set_destroy(&p->pass);
    set_destroy(&p->weights);
    ggml_backend_free(p->backend);
    free(p);
}

/* All products share one output, as the other contenders' do. */
static void ready(void *weights, int64_t tokens)
{
    peer *p = weights;
    set_destroy(&p->pass);
    p->pass = set_create();
    p->graph = ggml_new_graph(p->pass.context);
    for (int i = 0; i < p->model->count; i++) {
        const int64_t cols = p->model->shapes[i].cols;
        struct ggml_tensor *input =
            ggml_view_2d(p->pass.context, p->input, cols, tokens, (size_t)cols * sizeof(float), 0);
        struct ggml_tensor *product = ggml_mul_mat(p->pass.context, p->matrices[i], input);
        INSIST(ggml_backend_view_init(input));
        INSIST(ggml_backend_tensor_alloc(p->weights.buffer, product, p->output->data));
        ggml_build_forward_expand(p->graph, product);
    }
}

static void run(void *weights, int passes)
{
    const peer *p = weights;
    for (int i = 0; i < passes; i++)
        INSIST(ggml_backend_graph_compute_async(p->backend, p->graph));
    ggml_backend_synchronize(p->backend);
}

const contender ggml_contender = {"ggml", create, destroy, ready, run};
