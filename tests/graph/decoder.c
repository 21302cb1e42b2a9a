#include "tests/graph/sketch.h"

typedef struct {
    sketch *s;
    const decoder_shape *shape;
    int64_t tokens, context;
    bsk_tensor positions, cells, mask;
} decoder;

static const bsk_tensor none;

static bsk_tensor constant(const decoder *d, const char *format, const int64_t size[4], double mean)
{
    const bsk_tensor tensor = sketch_numbers(d->s, format, size, mean);
    sketch_keep(d->s, tensor);
    return tensor;
}

/* The small gain keeps scores and gates in range, whatever the random weights' scale. */
static bsk_tensor norm(const decoder *d, bsk_tensor x)
{
    const bsk_tensor gain = constant(d, NULL, SIZE(x.size[0]), 0.1);
    return sketch_apply(d->s, BSK_OP_MUL, sketch_apply(d->s, BSK_OP_RMS_NORM, x, none), gain);
}

static bsk_tensor project_heads(const decoder *d, bsk_tensor x, int64_t heads, bool turned)
{
    const decoder_shape *m = d->shape;
    x = sketch_matmul(d->s, m->format, heads * m->head, x);
    if (m->biases)
        x = sketch_apply(d->s, BSK_OP_ADD, x, constant(d, NULL, SIZE(x.size[0]), 0));
    x = reshaped(d->s, x, SIZE(m->head, heads, d->tokens));
    if (!turned)
        return x;
    return sketch_add(d->s, (bsk_node){BSK_OP_ROPE, .result.size = {m->head, heads, d->tokens},
                                       .source = {m->head_norms ? norm(d, x) : x, d->positions},
                                       .rope.neox = m->neox});
}

static bsk_tensor cache(const decoder *d, bsk_tensor x)
{
    const decoder_shape *m = d->shape;
    const int64_t width = (int64_t)m->head * m->kv_heads;
    const bsk_tensor rows = constant(d, m->cache_format, SIZE(width, d->context), 0);
    sketch_add(d->s, (bsk_node){BSK_OP_SCATTER, .result = rows,
                                .source = {reshaped(d->s, x, SIZE(width, d->tokens)), d->cells}});
    return swapped(reshaped(d->s, rows, SIZE(m->head, m->kv_heads, d->context)), 1, 2);
}

static bsk_tensor attend(const decoder *d, bsk_tensor x)
{
    const decoder_shape *m = d->shape;
    const bsk_tensor q = project_heads(d, x, m->heads, true);
    const bsk_tensor v = project_heads(d, x, m->kv_heads, false);
    const bsk_tensor keys = cache(d, project_heads(d, x, m->kv_heads, true));
    const bsk_tensor values = cache(d, v);
    x = sketch_add(d->s, (bsk_node){BSK_OP_ATTENTION, .result.size = {m->head, m->heads, d->tokens},
                                    .source = {swapped(q, 1, 2), keys, values, d->mask}});
    return sketch_matmul(d->s, m->format, m->width,
                         reshaped(d->s, x, SIZE((int64_t)m->head * m->heads, d->tokens)));
}

static bsk_tensor feed_forward(const decoder *d, bsk_tensor x)
{
    const decoder_shape *m = d->shape;
    const bsk_tensor gate = sketch_matmul(d->s, m->format, m->hidden, x);
    const bsk_tensor up = sketch_matmul(d->s, m->format, m->hidden, x);
    return sketch_matmul(d->s, m->format, m->width,
                         sketch_apply(d->s, m->post_norms ? BSK_OP_GELU : BSK_OP_SILU, gate, up));
}

static bsk_tensor by_experts(const decoder *d, int64_t rows, bsk_tensor x, bsk_tensor chosen)
{
    const decoder_shape *m = d->shape;
    const bsk_tensor weights = sketch_weights(d->s, m->format, SIZE(x.size[0], rows, m->experts));
    return sketch_add(d->s, (bsk_node){BSK_OP_EXPERT_MATMUL, .source = {weights, x, chosen},
                                       .result.size = {rows, m->used, d->tokens}});
}

static bsk_tensor mix_experts(const decoder *d, bsk_tensor x)
{
    sketch *s = d->s;
    const decoder_shape *m = d->shape;
    const bsk_tensor odds =
        sketch_apply(s, BSK_OP_SOFTMAX, sketch_matmul(s, "f32", m->experts, x), none);
    const bsk_tensor chosen =
        sketch_add(s, (bsk_node){BSK_OP_TOP_K, .source = {odds},
                                 .result = {.format = "i32", .size = {m->used, d->tokens}}});
    bsk_tensor shares = sketch_add(
        s, (bsk_node){BSK_OP_GATHER, .result.size = {1, m->used, d->tokens},
                      .source = {reshaped(s, odds, SIZE(1, m->experts, d->tokens)), chosen}});
    shares = reshaped(s, shares, SIZE(m->used, d->tokens));
    bsk_tensor sum =
        sketch_add(s, (bsk_node){BSK_OP_SUM, .source = {shares}, .result.size = {1, d->tokens}});
    sum = sketch_add(s, (bsk_node){BSK_OP_CLAMP, .source = {sum}, .result.size = {1, d->tokens},
                                   .low = 6e-5f, .high = 1e30f});
    shares = reshaped(s, sketch_apply(s, BSK_OP_DIV, shares, sum), SIZE(1, m->used, d->tokens));

    x = reshaped(s, x, SIZE(m->width, 1, d->tokens));
    const bsk_tensor gate = by_experts(d, m->hidden, x, chosen);
    x = sketch_apply(s, BSK_OP_SILU, gate, by_experts(d, m->hidden, x, chosen));
    const bsk_tensor parts =
        sketch_apply(s, BSK_OP_MUL, by_experts(d, m->width, x, chosen), shares);
    x = swapped(sliced(parts, 1, 0, 1), 1, 2);
    for (int i = 1; i < m->used; i++)
        x = sketch_apply(s, BSK_OP_ADD, x, swapped(sliced(parts, 1, i, 1), 1, 2));
    return x;
}

static bsk_tensor add_block(const decoder *d, bsk_tensor x,
                            bsk_tensor (*block)(const decoder *, bsk_tensor))
{
    const bsk_tensor change = block(d, norm(d, x));
    return sketch_apply(d->s, BSK_OP_ADD, d->shape->post_norms ? norm(d, change) : change, x);
}

/* The tokens fill the last cells of the context. */
static void place_tokens(decoder *d)
{
    d->positions = sketch_indices(d->s, "i32", SIZE(d->tokens), 1);
    d->cells = sketch_indices(d->s, "i64", SIZE(d->tokens), 1);
    d->mask = constant(d, "f16", SIZE(d->context, d->tokens), 0);
    sketch_keep(d->s, d->positions);
    sketch_keep(d->s, d->cells);
    uint16_t *mask = sketch_fill(d->s, d->mask);
    for (int64_t i = 0; i < d->tokens; i++) {
        const int64_t cell = d->context - d->tokens + i;
        ((int32_t *)sketch_fill(d->s, d->positions))[i] = (int32_t)cell;
        ((int64_t *)sketch_fill(d->s, d->cells))[i] = cell;
        for (int64_t j = 0; j < d->context; j++)
            mask[i * d->context + j] = j > cell ? 0xfc00 : 0; /* minus infinity */
    }
}

void sketch_decoder(sketch *s, const decoder_shape *shape, int tokens, int context)
{
    decoder d = {s, shape, tokens, context};
    place_tokens(&d);
    const bsk_tensor table =
        sketch_weights(s, shape->format, SIZE(shape->width, shape->vocabulary));
    const bsk_tensor words = sketch_indices(s, "i32", SIZE(tokens), shape->vocabulary);
    sketch_keep(s, words);
    bsk_tensor x = sketch_add(s, (bsk_node){BSK_OP_GATHER, .source = {table, words},
                                            .result.size = {shape->width, tokens}});
    for (int layer = 0; layer < shape->layers; layer++)
        x = add_block(&d, add_block(&d, x, attend), shape->experts ? mix_experts : feed_forward);
    sketch_keep(s, x);
    sketch_keep(
        s, sketch_add(s, (bsk_node){BSK_OP_MATMUL, .result.size = {shape->vocabulary},
                                    .source = {table, norm(&d, sliced(x, 1, tokens - 1, 1))}}));
}
