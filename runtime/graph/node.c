#include "runtime/graph/node.h"

#include <math.h>
#include <string.h>

#include "runtime/graph/plain_matmul.h"
#include "runtime/graph_gpu/bind.h"

enum { MOST_RANKED = 1024, WIDEST_PANEL = IR_MAX_LANES / 4 };

#define MISFIT(what) FAIL(BSK_INVALID, "the size of %s does not fit", what)

static bool sized(const view *v, int64_t first, int64_t second, int64_t third, int64_t fourth)
{
    return memcmp(v->size, (int64_t[4]){first, second, third, fourth}, sizeof v->size) == 0;
}

static bool dense_floats(const view *v)
{
    return v->floats && v->stride[0] == 4;
}

static bool short_index(const view *v)
{
    return !v->format && v->bytes == 4;
}

/* The node becomes steps over rows of this size. Blocks are too costly to decode more than once. */
static bsk_status over_rows(format_memo *memo, graph_node *n, const int64_t size[4])
{
    memmove(n->size, size, sizeof n->size);
    if (!n->result.format || !view_writable(memo, &n->result))
        return FAIL(BSK_UNSUPPORTED, "a result cannot be written in %s", n->given->result.format);
    const bsk_op op = n->given->op;
    if ((op == BSK_OP_COPY || op == BSK_OP_GATHER || op == BSK_OP_SCATTER) &&
        n->result.elements > 1 && n->result.format == n->source[0].format)
        return FAIL(BSK_UNSUPPORTED,
                    "blocks of %s would be rounded again: move them with bsk_memory_copy",
                    n->given->result.format);
    n->kind = NODE_ROWS;
    for (const view *v = n->source; v < n->source + n->source_count; v++) {
        if (v->format && !rows_take(v->format->format))
            return FAIL(BSK_UNSUPPORTED, "rows in %s cannot be read", v->format->format->name);
        if (v->elements > 1 || (v->format && !v->data))
            n->kind = NODE_ALONE;
    }
    return BSK_OK;
}

static bsk_status check_elementwise(format_memo *memo, graph_node *n)
{
    for (view *v = n->source; v < n->source + n->source_count; v++)
        if (!view_broadcast(v, n->result.size, 0))
            return FAIL(BSK_UNSUPPORTED, "a source's sizes must each be the result's or 1");
    return over_rows(memo, n, n->result.size);
}

static bsk_status check_rowwise(format_memo *memo, graph_node *n)
{
    if (memcmp(n->source[0].size, n->result.size, sizeof n->size) != 0)
        return MISFIT("the result");
    return check_elementwise(memo, n);
}

static bsk_status check_copy(format_memo *memo, graph_node *n)
{
    view *a = n->source;
    if (element_count(a->size) != element_count(n->result.size))
        return MISFIT("the result");
    if (!view_reshape(&n->result, a->size) && !view_reshape(a, n->result.size))
        return FAIL(BSK_UNSUPPORTED, "neither side can be walked in the other's shape");
    return over_rows(memo, n, a->size);
}

static bsk_status check_sum(format_memo *memo, graph_node *n)
{
    const int64_t *size = n->source[0].size;
    if (!sized(&n->result, 1, size[1], size[2], size[3]))
        return MISFIT("the result");
    if (!n->result.floats)
        return FAIL(BSK_UNSUPPORTED, "sums are f32");
    view_broadcast(&n->result, size, 0);
    return over_rows(memo, n, size);
}

static bsk_status check_top_k(format_memo *memo, graph_node *n)
{
    const int64_t *size = n->source[0].size, k = n->result.size[0];
    if (k > size[0] || !sized(&n->result, k, size[1], size[2], size[3]))
        return MISFIT("the result");
    if (!n->source[0].floats || !short_index(&n->result) || k > MOST_RANKED)
        return FAIL(BSK_UNSUPPORTED, "it ranks f32 numbers, into at most %d i32 places",
                    MOST_RANKED);
    return BSK_OK;
}

static bsk_status check_rope(format_memo *memo, graph_node *n)
{
    view *a = n->source, *positions = a + 1, *divisors = a + 2;
    if (memcmp(a->size, n->result.size, sizeof a->size) != 0)
        return MISFIT("the result");
    const bsk_status status = over_rows(memo, n, a->size);
    const int64_t dims = rope_dims(n), run = n->given->rope.neox ? dims / 2 : dims;
    positions->in_step = divisors->in_step = false;
    if (status)
        return status;
    if (dims < 2 || dims % 2 || dims > a->size[0])
        return FAIL(BSK_INVALID, "%lld elements of a head of %lld cannot turn in pairs",
                    (long long)dims, (long long)a->size[0]);
    if (!sized(positions, a->size[2], 1, 1, 1))
        return MISFIT("the positions");
    if (divisors->data && divisors->size[0] < dims / 2)
        return MISFIT("the frequencies' divisors");
    if (!short_index(positions) || (divisors->data && !divisors->floats) || run % a->elements ||
        run % n->result.elements)
        return FAIL(BSK_UNSUPPORTED, "positions are i32, divisors f32, and whole blocks turn");
    return BSK_OK;
}

/* The index picks rows of `table`, one for each row of `size`. */
static bsk_status pick_rows(format_memo *memo, graph_node *n, view *table, const int64_t size[4])
{
    view *index = &n->source[1];
    if (index->size[3] != 1 || table->size[0] != size[0])
        return MISFIT(index->size[3] != 1 ? "the index" : "a row");
    for (int d = 3; d > 0; d--) {
        index->size[d] = index->size[d - 1];
        index->stride[d] = index->size[d] > 1 ? index->stride[d - 1] : 0;
    }
    index->size[0] = 1;
    n->picks.stride = table->stride[1];
    n->picks.count = table->size[1];
    table->size[1] = size[1];
    table->stride[1] = 0;
    table->dense = table->in_step = index->in_step = false;
    if (!view_broadcast(index, size, 0) ||
        (table == &n->result ? !sized(table, size[0], size[1], size[2], size[3])
                             : !view_broadcast(table, size, 2)))
        return FAIL(BSK_UNSUPPORTED, "the sizes of the index and the rows do not match");
    return over_rows(memo, n, size);
}

static bsk_status check_gather(format_memo *memo, graph_node *n)
{
    if (!n->source[0].data && n->source[0].size[2] * n->source[0].size[3] > 1)
        return FAIL(BSK_UNSUPPORTED, "weights to gather from are one matrix");
    return pick_rows(memo, n, &n->source[0], n->result.size);
}

static bsk_status check_scatter(format_memo *memo, graph_node *n)
{
    return pick_rows(memo, n, &n->result, n->source[0].size);
}

static bsk_status by_weights(graph_node *n)
{
    if (!dense_floats(&n->source[1]) || !dense_floats(&n->result))
        return FAIL(BSK_UNSUPPORTED, "the input and the result are f32, with dense rows");
    n->kind = NODE_MATMUL;
    n->shape = n->given->source[0].weights->shape;
    return BSK_OK;
}

static bsk_status by_plain_matrices(format_memo *memo, graph_node *n)
{
    const view *a = n->source;
    if (!dense_floats(a + 1) || !dense_floats(&n->result) || a->stride[0] != a->bytes ||
        !rows_take(a->format->format) || a->size[0] > BSK_MAX_COLS)
        return FAIL(BSK_UNSUPPORTED,
                    "rows are dense, of at most %lld columns, and all but the matrix's f32",
                    (long long)BSK_MAX_COLS);
    const bsk_shape shape = plain_shape(a->format);
    return find_shape(memo->context, &shape, &n->shape);
}

static bsk_status check_matmul(format_memo *memo, graph_node *n)
{
    view *a = n->source, *b = a + 1;
    if (a->size[0] != b->size[0] || b->size[2] % a->size[2] || b->size[3] % a->size[3])
        return MISFIT("the input");
    if (!sized(&n->result, a->size[1], b->size[1], b->size[2], b->size[3]))
        return MISFIT("the result");
    if (a->data)
        return by_plain_matrices(memo, n);
    const int64_t tokens = element_count(b->size) / b->size[0];
    if (a->size[2] * a->size[3] > 1 || tokens > INT32_MAX ||
        !view_reshape(b, (int64_t[4]){b->size[0], tokens, 1, 1}) ||
        !view_reshape(&n->result, (int64_t[4]){a->size[1], tokens, 1, 1}))
        return FAIL(BSK_UNSUPPORTED, "weights are one matrix, and take evenly spaced tokens");
    return by_weights(n);
}

static bsk_status check_experts(format_memo *memo, graph_node *n)
{
    view *a = n->source, *b = a + 1, *choices = a + 2;
    const int64_t used = choices->size[0], tokens = choices->size[1];
    if (!sized(choices, used, tokens, 1, 1) || a->size[3] != 1)
        return MISFIT(a->size[3] != 1 ? "the weights" : "the experts");
    if (!sized(b, a->size[0], used, tokens, 1) && !sized(b, a->size[0], 1, tokens, 1))
        return MISFIT("the input");
    if (!sized(&n->result, a->size[1], used, tokens, 1))
        return MISFIT("the result");
    if (a->size[1] % WIDEST_PANEL || !short_index(choices) || used * tokens > INT32_MAX)
        return FAIL(BSK_UNSUPPORTED, "experts have a multiple of %d rows, and are picked by i32",
                    WIDEST_PANEL);
    b->in_step = choices->in_step = false;
    return by_weights(n);
}

static bsk_status check_attention_sizes(graph_node *n)
{
    view *q = n->source, *k = q + 1, *v = q + 2, *mask = q + 3, *sinks = q + 4, *list = q + 5;
    const int64_t tokens = q->size[1], heads = q->size[2],
                  context = list->data ? list->size[0] : k->size[1];
    const int64_t scores[4] = {context, tokens, heads, q->size[3]};
    if (k->size[0] != q->size[0] || heads % k->size[2] || v->size[1] != k->size[1])
        return MISFIT("the cache");
    if (!sized(&n->result, v->size[0], heads, tokens, q->size[3]))
        return MISFIT("the result");
    if (sinks->data && !sized(sinks, heads, 1, 1, 1))
        return MISFIT("the sinks");
    if (list->data && !view_broadcast(list, (int64_t[4]){context, q->size[3], 1, 1}, 1))
        return MISFIT("the lists");
    if (list->data && (!short_index(list) || list->stride[0] != 4 ||
                       (list->low | (uintptr_t)list->stride[1]) % 4))
        return FAIL(BSK_UNSUPPORTED, "lists are dense, aligned i32");
    if (n->given->window < 0 || (n->given->causal && tokens > context))
        return FAIL(BSK_INVALID, "the window is negative, or the tokens outnumber the context");
    if (v->size[2] != k->size[2] || !view_broadcast(k, scores, 3) ||
        !view_broadcast(v, scores, 3) ||
        (mask->data && (mask->size[0] != context || !view_broadcast(mask, scores, 1))))
        return FAIL(BSK_UNSUPPORTED, "the cache and the mask must match the queries, or have 1");
    return BSK_OK;
}

static bsk_status check_attention(format_memo *memo, graph_node *n)
{
    const view *q = n->source, *k = q + 1, *v = q + 2, *mask = q + 3, *sinks = q + 4;
    const bsk_status status = check_attention_sizes(n);
    if (status)
        return status;
    if (!dense_floats(q) || !dense_floats(&n->result) || (sinks->data && !dense_floats(sinks)) ||
        k->stride[0] != k->bytes || v->stride[0] != v->bytes ||
        (mask->data &&
         (strcasecmp(mask->format->format->name, "f16") != 0 || mask->stride[0] != 2)))
        return FAIL(BSK_UNSUPPORTED, "rows must be dense, the mask f16, and all but the cache f32");
    return find_shape(memo->context,
                      &(bsk_shape){.operation = BSK_ATTENTION,
                                   .format = k->format->format->name,
                                   .value_format = v->format->format->name,
                                   .rows = k->size[2],
                                   .cols = k->size[0],
                                   .value_cols = v->size[0],
                                   .group = q->size[2] / k->size[2]},
                      &n->shape);
}

static const op_info ops[] = {
    [BSK_OP_COPY] = {"copy", check_copy, "n"},
    [BSK_OP_ADD] = {"add", check_elementwise, "nn", STEP_ADD},
    [BSK_OP_SUB] = {"sub", check_elementwise, "nn", STEP_SUB},
    [BSK_OP_MUL] = {"mul", check_elementwise, "nn", STEP_MUL},
    [BSK_OP_DIV] = {"div", check_elementwise, "nn", STEP_DIV},
    [BSK_OP_SCALE] = {"scale", check_elementwise, "n", STEP_SCALE},
    [BSK_OP_CLAMP] = {"clamp", check_elementwise, "n", STEP_CLAMP},
    [BSK_OP_RELU] = {"relu", check_elementwise, "nN", STEP_RELU},
    [BSK_OP_SIGMOID] = {"sigmoid", check_elementwise, "nN", STEP_SIGMOID},
    [BSK_OP_SILU] = {"silu", check_elementwise, "nN", STEP_SILU},
    [BSK_OP_GELU] = {"gelu", check_elementwise, "nN", STEP_GELU},
    [BSK_OP_TANH] = {"tanh", check_elementwise, "nN", STEP_TANH},
    [BSK_OP_EXP] = {"exp", check_elementwise, "nN", STEP_EXP},
    [BSK_OP_SQRT] = {"sqrt", check_elementwise, "nN", STEP_SQRT},
    [BSK_OP_RMS_NORM] = {"rms_norm", check_rowwise, "n", STEP_RMS_NORM, true},
    [BSK_OP_LAYER_NORM] = {"layer_norm", check_rowwise, "n", STEP_LAYER_NORM, true},
    [BSK_OP_SOFTMAX] = {"softmax", check_rowwise, "nN", STEP_SOFTMAX, true},
    [BSK_OP_SUM] = {"sum", check_sum, "n", STEP_SUM, true},
    [BSK_OP_TOP_K] = {"top_k", check_top_k, "n"},
    [BSK_OP_ROPE] = {"rope", check_rope, "niN", .whole_rows = true},
    [BSK_OP_GATHER] = {"gather", check_gather, "ei"},
    [BSK_OP_SCATTER] = {"scatter", check_scatter, "ni"},
    [BSK_OP_MATMUL] = {"matmul", check_matmul, "en"},
    [BSK_OP_EXPERT_MATMUL] = {"expert_matmul", check_experts, "wni"},
    [BSK_OP_ATTENTION] = {"attention", check_attention, "nnnNNI"},
};

const op_info *op_describe(bsk_op op)
{
    return op >= BSK_OP_COPY && (size_t)op < sizeof ops / sizeof *ops ? &ops[op] : NULL;
}

static bsk_status take_source(format_memo *memo, graph_node *n, int i, char wanted)
{
    const bsk_tensor *tensor = &n->given->source[i];
    view *v = &n->source[i];
    if (!tensor_given(tensor)) {
        if (wanted)
            *v = (view){0};
        return wanted >= 'a' ? FAIL(BSK_INVALID, "source %c is absent", 'a' + i) : BSK_OK;
    }
    if (!wanted)
        return FAIL(BSK_INVALID, "it takes no source %c", 'a' + i);
    const bsk_status status = view_make(memo, tensor, v);
    if (status)
        return status;
    const int kind = tensor->weights ? 'w' : v->format ? 'n' : 'i';
    if (kind != (wanted | ('a' - 'A')) && (wanted != 'e' || kind == 'i'))
        return FAIL(BSK_UNSUPPORTED, "source %c cannot be %s", 'a' + i,
                    kind == 'w'   ? "weights"
                    : kind == 'i' ? "indices"
                                  : "plain numbers");
    v->in_step = kind == 'n';
    n->source_count = i + 1;
    return BSK_OK;
}

static bsk_status take_result(format_memo *memo, graph_node *n)
{
    if (!n->given->result.data || n->given->result.weights)
        return FAIL(BSK_INVALID, "the result has no memory");
    const bsk_status status = view_make(memo, &n->given->result, &n->result);
    for (int d = 0; d < 4 && !status; d++)
        if (n->result.size[d] > 1 && n->result.stride[d] < n->result.bytes)
            return FAIL(BSK_INVALID, "the result's elements overlap each other");
    n->result.in_step = true;
    return status;
}

bsk_status node_make(format_memo *memo, const bsk_node *given, graph_node *node)
{
    const op_info *info = op_describe(given->op);
    if (!info)
        return FAIL(BSK_UNSUPPORTED, "there is no operation %d", (int)given->op);
    node->given = given;
    node->kind = NODE_ALONE;
    node->shape = NULL;
    bsk_status status = take_result(memo, node);
    const char *wanted = info->sources;
    for (int i = 0; i < BSK_MAX_SOURCES && !status; i++, wanted += *wanted != 0)
        status = take_source(memo, node, i, *wanted);
    if (!status)
        status = info->check(memo, node);
    if (!status && memo->context->gpu)
        status = gpu_node_check(node);
    return status ? FAIL(status, "%s: %s", info->name, bsk_last_error()) : BSK_OK;
}
