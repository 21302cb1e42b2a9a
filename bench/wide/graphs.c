#include "graphs.h"

#include <math.h>
#include <string.h>

#include "point.h"

static bool named(const point *p, const char *name)
{
    return strcmp(p->op->name, name) == 0;
}

static ggml_tensor *activations(const layer *l, const point *p)
{
    return ggml_new_tensor_2d(l->shared, GGML_TYPE_F32, p->size[COLS], p->size[TOKENS]);
}

static ggml_tensor *weights(layer *l, const point *p, int64_t matrices)
{
    l->weights = !named(p, "gather");
    return ggml_new_tensor_3d(l->own, peer_type(p->format), p->size[COLS], p->size[ROWS], matrices);
}

static ggml_tensor *indices(layer *l, enum ggml_type type, int64_t count, int64_t choices)
{
    l->choices = choices;
    return ggml_new_tensor_1d(l->shared, type, count);
}

ggml_tensor *make_matmul(layer *l, const point *p)
{
    return ggml_mul_mat(l->shared, weights(l, p, 1), activations(l, p));
}

int64_t experts_used(const point *p)
{
    return p->size[EXPERTS] > 32 ? 8 : p->size[EXPERTS] > 8 ? 4 : 2;
}

ggml_tensor *make_experts(layer *l, const point *p)
{
    const int64_t *n = p->size, used = experts_used(p);
    l->choices = n[EXPERTS];
    ggml_tensor *input = ggml_new_tensor_3d(l->shared, GGML_TYPE_F32, n[COLS], 1, n[TOKENS]);
    ggml_tensor *chosen = ggml_new_tensor_2d(l->shared, GGML_TYPE_I32, used, n[TOKENS]);
    return ggml_mul_mat_id(l->shared, weights(l, p, n[EXPERTS]), input, chosen);
}

/* llama.cpp leaves a table as it is, unless it is tied to the output matrix. */
ggml_tensor *make_gather(layer *l, const point *p)
{
    return ggml_get_rows(l->shared, weights(l, p, 1),
                         indices(l, GGML_TYPE_I32, p->size[TOKENS], p->size[ROWS]));
}

static int64_t padded_context(const point *p)
{
    return GGML_PAD(p->size[CONTEXT], 256);
}

static ggml_tensor *by_head(const layer *l, struct ggml_context *memory, enum ggml_type type,
                            int64_t size, int64_t heads, int64_t rows)
{
    return ggml_permute(l->shared, ggml_new_tensor_3d(memory, type, size, heads, rows), 0, 2, 1, 3);
}

static ggml_tensor *queries(const layer *l, const point *p)
{
    const int64_t *n = p->size;
    return by_head(l, l->shared, GGML_TYPE_F32, n[COLS], n[HEADS] * n[GROUP], n[TOKENS]);
}

static ggml_tensor *cache(const layer *l, const point *p)
{
    return by_head(l, l->own, peer_type(p->format), p->size[COLS], p->size[HEADS],
                   padded_context(p));
}

static ggml_tensor *mask(layer *l, const point *p, enum ggml_type type)
{
    return l->mask = ggml_new_tensor_2d(l->shared, type, padded_context(p), p->size[TOKENS]);
}

static float score_scale(const point *p)
{
    return 1 / sqrtf((float)p->size[COLS]);
}

ggml_tensor *make_attention(layer *l, const point *p)
{
    return ggml_flash_attn_ext(l->shared, queries(l, p), cache(l, p), cache(l, p),
                               mask(l, p, GGML_TYPE_F16), score_scale(p), 0, 0);
}

/* As with -fa off, where the values lie transposed. */
ggml_tensor *make_attention_by_matmul(layer *l, const point *p)
{
    struct ggml_context *c = l->shared;
    const int64_t context = padded_context(p), size = p->size[COLS], heads = p->size[HEADS];
    ggml_tensor *values =
        ggml_reshape_3d(c, ggml_new_tensor_1d(l->own, peer_type(p->format), context * size * heads),
                        context, size, heads);
    ggml_tensor *scores = ggml_soft_max_ext(c, ggml_mul_mat(c, cache(l, p), queries(l, p)),
                                            mask(l, p, GGML_TYPE_F32), score_scale(p), 0);
    return ggml_cont(c, ggml_permute(c, ggml_mul_mat(c, values, scores), 0, 2, 1, 3));
}

ggml_tensor *make_scatter(layer *l, const point *p)
{
    const int64_t *n = p->size;
    ggml_tensor *rows = ggml_new_tensor_2d(l->shared, peer_type(p->format), n[COLS], n[ROWS]);
    return ggml_set_rows(l->shared, rows, activations(l, p),
                         indices(l, GGML_TYPE_I64, n[TOKENS], n[ROWS]));
}

ggml_tensor *make_copy(layer *l, const point *p)
{
    return ggml_cast(l->shared, activations(l, p), peer_type(p->format));
}

ggml_tensor *make_transpose(layer *l, const point *p)
{
    return ggml_cont(l->shared, ggml_transpose(l->shared, activations(l, p)));
}

ggml_tensor *make_rope(layer *l, const point *p)
{
    const int64_t *n = p->size;
    ggml_tensor *heads = ggml_new_tensor_3d(l->shared, GGML_TYPE_F32, n[COLS], n[HEADS], n[TOKENS]);
    return ggml_rope(l->shared, heads, indices(l, GGML_TYPE_I32, n[TOKENS], 32768), (int)n[COLS],
                     named(p, "rope") ? GGML_ROPE_TYPE_NORMAL : GGML_ROPE_TYPE_NEOX);
}

/* The sum of the chosen scores, as in a router. It does not depend on their order. */
ggml_tensor *make_top_k(layer *l, const point *p)
{
    struct ggml_context *c = l->shared;
    const int64_t cols = p->size[COLS], tokens = p->size[TOKENS];
    const int places = cols > 256 ? 40 : cols > 32 ? 8 : 2;
    ggml_tensor *scores = activations(l, p);
    ggml_tensor *best = (named(p, "top_k") ? ggml_top_k : ggml_argsort_top_k)(c, scores, places);
    ggml_tensor *chosen = ggml_get_rows(c, ggml_reshape_3d(c, scores, 1, cols, tokens), best);
    return ggml_sum_rows(c, ggml_reshape_2d(c, chosen, places, tokens));
}

static ggml_tensor *rms_norm(struct ggml_context *c, ggml_tensor *a)
{
    return ggml_mul(c, ggml_rms_norm(c, a, 1e-5F), ggml_new_tensor_1d(c, GGML_TYPE_F32, a->ne[0]));
}

static ggml_tensor *layer_norm(struct ggml_context *c, ggml_tensor *a)
{
    return ggml_norm(c, a, 1e-5F);
}

static ggml_tensor *scale(struct ggml_context *c, ggml_tensor *a)
{
    return ggml_scale(c, a, 3);
}

static ggml_tensor *clamp(struct ggml_context *c, ggml_tensor *a)
{
    return ggml_clamp(c, a, -1, 1);
}

ggml_tensor *make_row(layer *l, const point *p)
{
    static const struct {
        const char *name;
        ggml_tensor *(*unary)(struct ggml_context *, ggml_tensor *);
        ggml_tensor *(*binary)(struct ggml_context *, ggml_tensor *, ggml_tensor *);
    } rows[] = {
        {"rms_norm", rms_norm},
        {"layer_norm", layer_norm},
        {"softmax", ggml_soft_max},
        {"sum", ggml_sum_rows},
        {"scale", scale},
        {"clamp", clamp},
        {"relu", ggml_relu},
        {"sigmoid", ggml_sigmoid},
        {"silu", ggml_silu},
        {"gelu", ggml_gelu},
        {"tanh", ggml_tanh},
        {"exp", ggml_exp},
        {"sqrt", ggml_sqrt},
        {"add", .binary = ggml_add},
        {"sub", .binary = ggml_sub},
        {"mul", .binary = ggml_mul},
        {"div", .binary = ggml_div},
        {"swiglu", .binary = ggml_swiglu_split},
        {"geglu", .binary = ggml_geglu_split},
    };
    int row = 0;
    while (!named(p, rows[row].name))
        row++;
    l->positive = rows[row].unary == ggml_sqrt;
    return rows[row].unary ? rows[row].unary(l->shared, activations(l, p))
                           : rows[row].binary(l->shared, activations(l, p), activations(l, p));
}
