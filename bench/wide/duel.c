#include "duel.h"

#include <err.h>
#include <ggml-alloc.h>
#include <ggml-impl.h>
#include <math.h>
#include <stdlib.h>

#include "plans.h"

enum { MOST_LAYERS = 256, TENSORS_A_LAYER = 16, STRIDE = 7919 };

/* A sample's layers have weights or caches of their own, and the sides evict each other's. */
static const double streamed_bytes = 64 << 20, sample_work = 1e9;

typedef struct {
    ggml_backend_t backend;
    layer layers;
    int layer_count, threads;
    struct ggml_cgraph *graph;
    ggml_backend_buffer_t own;
    bsk_plan *plan, *waker; /* in place of the back end */
} side;

struct duel {
    side sides[1 + MAX_PATHS];
    int count;
};

static layer new_layers(int count)
{
    const size_t tensors = (size_t)count * TENSORS_A_LAYER;
    const struct ggml_init_params params = {
        tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(tensors, false), NULL, true};
    return (layer){ggml_init(params), ggml_init(params)};
}

/* After NULL comes the first. */
static ggml_tensor *next_in(const struct ggml_context *context, ggml_tensor *t)
{
    return t ? ggml_get_next_tensor(context, t) : ggml_get_first_tensor(context);
}

static int count_layers(const point *p)
{
    layer one = new_layers(1);
    p->op->make(&one, p);
    double bytes = 1;
    for (ggml_tensor *t = NULL; (t = next_in(one.own, t));)
        bytes += (double)ggml_nbytes(t);
    ggml_free(one.own);
    ggml_free(one.shared);
    if (p->size[EXPERTS]) /* only the chosen ones are read */
        bytes *= fmin(
            1, fmax(0.25, (double)(experts_used(p) * p->size[TOKENS]) / (double)p->size[EXPERTS]));
    return (int)ceil(fmin(fmin(streamed_bytes / bytes, sample_work / point_work(p)), MOST_LAYERS));
}

/* Each row has distinct ones, if there are enough. */
static void fill_indices(const ggml_tensor *t, int64_t choices, void *bytes)
{
    for (int64_t i = 0, index = 0; i < ggml_nelements(t); i++) {
        index = (i % t->ne[0] ? index + STRIDE : lrand48()) % choices;
        if (t->type == GGML_TYPE_I64)
            ((int64_t *)bytes)[i] = index;
        else
            ((int32_t *)bytes)[i] = (int32_t)index;
    }
}

static void fill_mask(const ggml_tensor *t, int64_t context, void *bytes)
{
    const ggml_fp16_t hidden = ggml_fp32_to_fp16(-INFINITY);
    for (int64_t token = 0; token < t->ne[1]; token++) {
        for (int64_t i = MAX(context - t->ne[1] + token, 0) + 1; i < t->ne[0]; i++) {
            if (t->type == GGML_TYPE_F16)
                ((ggml_fp16_t *)bytes)[token * t->ne[0] + i] = hidden;
            else
                ((float *)bytes)[token * t->ne[0] + i] = -INFINITY;
        }
    }
}

static void fill_input(const layer *l, const point *p, ggml_tensor *t)
{
    void *bytes = allocate(ggml_nbytes(t));
    if (t == l->mask)
        fill_mask(t, p->size[CONTEXT], bytes);
    else if (t->type == GGML_TYPE_I32 || t->type == GGML_TYPE_I64)
        fill_indices(t, l->choices, bytes);
    else
        fill_random(t->type, bytes, ggml_nbytes(t), 1);
    for (int64_t i = 0; l->positive && i < ggml_nelements(t); i++)
        ((float *)bytes)[i] = fabsf(((float *)bytes)[i]);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(bytes);
}

/* Every layer's tensors lie where the first one's do. */
static void place_shared(const side *s, const point *p, ggml_backend_buffer_type_t type)
{
    struct ggml_context *context = s->layers.shared;
    ggml_tensor *before = NULL; /* by one layer */
    size_t count = 0, size = 0, index = 0;
    for (ggml_tensor *t = NULL; (t = next_in(context, t));)
        count++;
    count /= (size_t)s->layer_count;
    for (ggml_tensor *t = NULL; (t = next_in(context, t));)
        size += index++ < count && !t->view_src ? GGML_PAD(ggml_nbytes(t), (size_t)64) : 0;
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, size + 64);
    if (!buffer)
        errx(1, "out of memory");
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    struct ggml_tallocr allocator = ggml_tallocr_new(buffer);
    index = 0;
    for (ggml_tensor *t = NULL; (t = next_in(context, t));) {
        before = index < count ? NULL : next_in(context, before);
        if (t->view_src)
            ggml_backend_view_init(t);
        else if (index < count)
            ggml_tallocr_alloc(&allocator, t);
        else
            ggml_backend_tensor_alloc(buffer, t, before->data);
        if (index++ >= count * (size_t)(s->layer_count - 1) && t->op == GGML_OP_NONE)
            fill_input(&s->layers, p, t);
    }
}

/* False if the back end cannot run the graph with its weights in this type of buffer. */
static bool place_own(side *s, const point *p, ggml_backend_buffer_type_t type)
{
    if (!ggml_get_first_tensor(s->layers.own))
        return true;
    if (!(s->own = ggml_backend_alloc_ctx_tensors_from_buft(s->layers.own, type)))
        errx(1, "out of memory");
    if (s->layers.weights)
        ggml_backend_buffer_set_usage(s->own, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return ggml_backend_supports_op(s->backend, ggml_graph_node(s->graph, -1));
}

static void run(const side *s)
{
    if (s->plan)
        must(bsk_plan_run(s->plan));
    else if (ggml_backend_graph_compute(s->backend, s->graph) != GGML_STATUS_SUCCESS)
        errx(1, "%s failed", ggml_backend_name(s->backend));
}

/* All sides get the same numbers, since they start from one seed. */
static bool make_side(side *s, const point *p, int layers, ggml_backend_dev_t device,
                      ggml_backend_buffer_type_t own, long seed)
{
    static uint64_t graphs;
    *s = (side){ggml_backend_dev_init(device, NULL), new_layers(layers), layers,
                (int)p->size[THREADS]};
    (__extension__(ggml_backend_set_n_threads_t)
         ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device),
                                           "ggml_backend_set_n_threads"))(s->backend, s->threads);
    s->graph = ggml_new_graph_custom(s->layers.shared, (size_t)layers * TENSORS_A_LAYER, false);
    s->graph->uid = ++graphs; /* as ggml's scheduler does, to say that it repeats */
    for (int i = 0; i < layers; i++)
        ggml_build_forward_expand(s->graph, p->op->make(&s->layers, p));
    if (!place_own(s, p, own))
        return false;
    srand48(seed);
    place_shared(s, p, ggml_backend_dev_buffer_type(device));
    void *bytes = NULL;
    for (ggml_tensor *t = NULL; (t = next_in(s->layers.own, t));) {
        if (!bytes)
            fill_random(t->type, bytes = allocate(ggml_nbytes(t)), ggml_nbytes(t), 1);
        ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    }
    free(bytes);
    return true;
}

static bool make_on_cpu(side *s, const point *p, int layers, int path, long seed)
{
    return make_side(s, p, layers, ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU),
                     peer_buffer_type(path), seed);
}

static void make_planned(side *s, const point *p, int layers, long seed)
{
    bsk_context *context = point_context(p);
    if (!make_on_cpu(s, p, layers, 0, seed))
        errx(1, "ggml refuses the graph");
    s->plan = plan_layers(context, &s->layers, s->graph, layers);
    s->waker = plan_waker(context);
}

static void make_plugged_in(side *s, const point *p, int layers, long seed)
{
    ggml_backend_reg_t plugin = ggml_backend_load(PLUGIN_PATH);
    if (!plugin)
        errx(1, "the plug-in did not load");
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(plugin, 0);
    if (!make_side(s, p, layers, device, ggml_backend_dev_buffer_type(device), seed))
        errx(1, "the plug-in refuses the graph");
    s->threads = MIN(s->threads, p->cores); /* it uses no more, whatever it is told */
}

static void make_ours(side *s, const point *p, int layers, long seed)
{
    (p->via == VIA_PLUGIN ? make_plugged_in : make_planned)(s, p, layers, seed);
    run(s);
}

static float *result_of(const side *s)
{
    const ggml_tensor *t = ggml_graph_node(s->graph, -1);
    return decode_all(t->type, t->data, ggml_nelements(t));
}

static double difference_of(const side *ours, const side *theirs)
{
    float *x = result_of(ours), *y = result_of(theirs);
    double miss = 0, length = 0;
    for (int64_t i = ggml_nelements(ggml_graph_node(ours->graph, -1)); i-- > 0;) {
        miss += (double)((x[i] - y[i]) * (x[i] - y[i]));
        length += (double)(y[i] * y[i]);
    }
    free(x);
    free(y);
    return sqrt(miss / length);
}

/* The plug-in shares the peer's threads. A plan has its own, which are awake when it starts. */
static double time_layer(void *user, int runner)
{
    const side *ours = user, *s = ours + runner;
    if (runner && ours->plan)
        return peer_compute(s->graph, s->threads) / s->layer_count;
    if (s->plan)
        wake_threads(s->waker);
    else
        peer_wake(s->threads);
    const double start = seconds_now();
    run(s);
    return (seconds_now() - start) / s->layer_count;
}

duel *duel_create(const point *p, double *difference)
{
    duel *d = allocate(sizeof *d);
    const long seed = lrand48();
    const int layers = count_layers(p);
    const bool may_repack = point_is_matmul(p) || p->op->make == make_experts;
    make_ours(&d->sides[d->count++], p, layers, seed);
    for (int path = 0; path < (may_repack ? MAX_PATHS : 1) && peer_buffer_type(path); path++)
        if (make_on_cpu(&d->sides[d->count], p, layers, path, seed))
            time_layer(d->sides, d->count++);
    if (d->count == 1)
        errx(1, "ggml refuses the graph");
    *difference = difference_of(&d->sides[0], &d->sides[1]);
    return d;
}

contest_result duel_time(duel *d, int rounds)
{
    return take_turns(time_layer, d->sides, d->count, rounds);
}

void duel_compile(const point *p)
{
    static side ours;
    make_ours(&ours, p, MIN(count_layers(p), 2), 0);
}
