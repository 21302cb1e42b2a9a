#include "nodes.h"

#include <ggml-impl.h>
#include <math.h>
#include <string.h>

enum { MANY_TOKENS = 24 };

static bsk_tensor describe(const ggml_tensor *tensor, void *address)
{
    bsk_tensor described = {.data = address, .format = ggml_type_name(tensor->type)};
    for (int i = 0; i < GGML_MAX_DIMS; i++) {
        described.size[i] = tensor->ne[i];
        described.stride[i] = (int64_t)tensor->nb[i];
    }
    return described;
}

static float real(const ggml_tensor *from, unsigned index)
{
    return ggml_get_op_params_f32(from, index);
}

static int32_t whole(const ggml_tensor *from, unsigned index)
{
    return ggml_get_op_params_i32(from, index);
}

/* On quantized rows that are not packed, ggml is faster until there are tokens enough to repay
 * packing each tile on the way. */
static bool matmul(const ggml_tensor *from, bsk_node *node)
{
    return node->source[0].weights || !ggml_is_quantized(from->src[0]->type) ||
           from->ne[1] >= MANY_TOKENS;
}

/* 16-bit sources often tie when they are rounded to codes, and ggml breaks ties in its own way. */
static bool rounds_as_ggml(const ggml_tensor *from)
{
    return !ggml_is_quantized(from->type) || from->src[0]->type == GGML_TYPE_F32;
}

/* ggml names the destination of a copy or a scatter as a last source. */
static bool copy(const ggml_tensor *from, bsk_node *node)
{
    node->source[1] = (bsk_tensor){0};
    return rounds_as_ggml(from);
}

static bool scatter(const ggml_tensor *from, bsk_node *node)
{
    node->source[2] = (bsk_tensor){0};
    return rounds_as_ggml(from);
}

static bool scale(const ggml_tensor *from, bsk_node *node)
{
    node->scale = real(from, 0);
    node->bias = real(from, 1);
    return true;
}

static bool clamp(const ggml_tensor *from, bsk_node *node)
{
    node->low = real(from, 0);
    node->high = real(from, 1);
    return true;
}

static bool norm(const ggml_tensor *from, bsk_node *node)
{
    node->epsilon = real(from, 0);
    return true;
}

static bool unary(const ggml_tensor *from, bsk_node *node)
{
    static const bsk_op ops[GGML_UNARY_OP_COUNT] = {
        [GGML_UNARY_OP_RELU] = BSK_OP_RELU, [GGML_UNARY_OP_SIGMOID] = BSK_OP_SIGMOID,
        [GGML_UNARY_OP_SILU] = BSK_OP_SILU, [GGML_UNARY_OP_GELU] = BSK_OP_GELU,
        [GGML_UNARY_OP_TANH] = BSK_OP_TANH, [GGML_UNARY_OP_EXP] = BSK_OP_EXP,
    };
    return (node->op = ops[whole(from, 0)]) != 0;
}

/* With one source, the gate is the first half of each row, or if swapped the second. */
static bool gated(const ggml_tensor *from, bsk_node *node)
{
    static const bsk_op ops[GGML_GLU_OP_COUNT] = {[GGML_GLU_OP_REGLU] = BSK_OP_RELU,
                                                  [GGML_GLU_OP_GEGLU] = BSK_OP_GELU,
                                                  [GGML_GLU_OP_SWIGLU] = BSK_OP_SILU};
    if (!from->src[1]) {
        node->source[0].size[0] = from->ne[0];
        node->source[1] = node->source[0];
        node->source[whole(from, 1) ? 0 : 1].data =
            (char *)node->source[0].data + ggml_row_size(from->type, from->ne[0]);
    }
    return (node->op = ops[whole(from, 0)]) != 0;
}

static bool softmax(const ggml_tensor *from, bsk_node *node)
{
    if (from->src[1]) /* a mask may have rows to spare */
        node->source[1].size[1] = from->ne[1];
    node->scale = real(from, 0);
    return node->scale != 0;
}

static bool argsort(const ggml_tensor *from, bsk_node *node)
{
    return whole(from, 0) == GGML_SORT_ORDER_DESC;
}

static bool rope(const ggml_tensor *from, bsk_node *node)
{
    const int dims = whole(from, 1), mode = whole(from, 2);
    bsk_rope_params *p = &node->rope;
    *p = (bsk_rope_params){.dims = dims,
                           .neox = mode == GGML_ROPE_TYPE_NEOX,
                           .base = real(from, 5),
                           .scale = real(from, 6),
                           .yarn = real(from, 7),
                           .gain = real(from, 8)};
    if (p->yarn != 0) {
        float range[2];
        ggml_rope_yarn_corr_dims(dims, whole(from, 4), p->base, real(from, 9), real(from, 10),
                                 ggml_rope_get_truncate(from), range);
        p->yarn_low = range[0];
        p->yarn_high = range[1];
        p->gain *= 1 + 0.1F * logf(1 / p->scale);
    }
    if (from->src[2])
        node->source[2].size[0] = dims / 2;
    return (mode == GGML_ROPE_TYPE_NORMAL || p->neox) && dims && p->base != 0 && p->scale != 0 &&
           p->gain != 0;
}

static bool attention(const ggml_tensor *from, bsk_node *node)
{
    if (from->src[3])
        node->source[3].size[1] = from->src[0]->ne[1];
    node->scale = real(from, 0);
    node->soft_cap = real(from, 2);
    return node->scale != 0;
}

/* A node goes to ggml if it has more sources than are listed here, or a parameter that is not: a
 * later ggml may give them a meaning. */
static const struct {
    bsk_op op;
    int sources;
    unsigned parameters; /* a bit for each word of op_params that is understood */
    bool (*finish)(const ggml_tensor *from, bsk_node *node);
} rules[GGML_OP_COUNT] = {
    [GGML_OP_DUP] = {BSK_OP_COPY, 1},
    [GGML_OP_CONT] = {BSK_OP_COPY, 1},
    [GGML_OP_CPY] = {BSK_OP_COPY, 2, 0, copy},
    [GGML_OP_ADD] = {BSK_OP_ADD, 2},
    [GGML_OP_SUB] = {BSK_OP_SUB, 2},
    [GGML_OP_MUL] = {BSK_OP_MUL, 2},
    [GGML_OP_DIV] = {BSK_OP_DIV, 2},
    [GGML_OP_SQRT] = {BSK_OP_SQRT, 1},
    [GGML_OP_SCALE] = {BSK_OP_SCALE, 1, 0x3, scale},
    [GGML_OP_CLAMP] = {BSK_OP_CLAMP, 1, 0x3, clamp},
    [GGML_OP_UNARY] = {0, 1, 0x1, unary},
    [GGML_OP_GLU] = {0, 2, 0x3, gated},
    [GGML_OP_RMS_NORM] = {BSK_OP_RMS_NORM, 1, 0x1, norm},
    [GGML_OP_NORM] = {BSK_OP_LAYER_NORM, 1, 0x1, norm},
    [GGML_OP_SOFT_MAX] = {BSK_OP_SOFTMAX, 2, 0x1, softmax},
    [GGML_OP_SUM_ROWS] = {BSK_OP_SUM, 1},
    [GGML_OP_TOP_K] = {BSK_OP_TOP_K, 1},
    [GGML_OP_ARGSORT] = {BSK_OP_TOP_K, 1, 0x1, argsort},
    [GGML_OP_ROPE] = {BSK_OP_ROPE, 3, 0x7fe, rope},
    [GGML_OP_GET_ROWS] = {BSK_OP_GATHER, 2},
    [GGML_OP_SET_ROWS] = {BSK_OP_SCATTER, 3, 0, scatter},
    /* Words 0 and 3 ask for precision, which ggml's CPU back end ignores too. */
    [GGML_OP_MUL_MAT] = {BSK_OP_MATMUL, 2, 0x9, matmul},
    [GGML_OP_MUL_MAT_ID] = {BSK_OP_EXPERT_MATMUL, 3, 0x9},
    [GGML_OP_FLASH_ATTN_EXT] = {BSK_OP_ATTENTION, 6, 0x1d, attention},
};

bool node_is_understood(const ggml_tensor *from)
{
    for (int i = rules[from->op].sources; i < GGML_MAX_SRC; i++)
        if (from->src[i])
            return false;
    for (unsigned i = 0; i < GGML_MAX_OP_PARAMS / sizeof(int32_t); i++)
        if (whole(from, i) && !(rules[from->op].parameters >> i & 1))
            return false;
    return rules[from->op].sources > 0;
}

bool node_describe(const ggml_tensor *from, int64_t width, const bsk_weights *weights,
                   tensor_locator *locate, void *user, bsk_node *node)
{
    if (!node_is_understood(from))
        return false;
    *node = (bsk_node){
        .op = rules[from->op].op, .result = describe(from, locate(user, from)), .name = from->name};
    if (from->op == GGML_OP_ARGSORT)
        node->result.size[0] = width;
    if (weights) {
        node->source[0].weights = weights;
        memcpy(node->source[0].size, from->src[0]->ne, sizeof node->source[0].size);
    }
    for (int i = weights != NULL; i < rules[from->op].sources; i++) {
        if (!from->src[i])
            continue;
        node->source[i] = describe(from->src[i], locate(user, from->src[i]));
        if (!node->source[i].data || ggml_is_empty(from->src[i]))
            return false;
    }
    return !rules[from->op].finish || rules[from->op].finish(from, node);
}
