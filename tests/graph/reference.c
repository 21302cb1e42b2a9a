/* Each node decodes its sources whole, computes its result whole, and then writes it. */
#include "runtime/graph/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/attention/reference.h"
#include "runtime/weights.h"
#include "tests/graph/compare.h"

typedef struct {
    uint8_t *data;
    const weight_format *format; /* NULL for indices */
    int64_t size[4], stride[4], rows;
    int bytes;       /* of a block */
    double *numbers; /* dense; NULL if the tensor is absent */
} array;

typedef struct {
    const bsk_node *node;
    array result, source[BSK_MAX_SOURCES];
} evaluation;

typedef struct {
    int64_t i, j, k;
} row_place;

static row_place place_of(const array *a, int64_t row)
{
    return (row_place){row % a->size[1], row / a->size[1] % a->size[2],
                       row / a->size[1] / a->size[2]};
}

/* Dimensions of size 1 repeat. */
static double *row_at(const array *a, row_place p)
{
    return a->numbers +
           ((p.k % a->size[3] * a->size[2] + p.j % a->size[2]) * a->size[1] + p.i % a->size[1]) *
               a->size[0];
}

static uint8_t *bytes_at(const array *a, row_place p)
{
    return a->data + p.i * a->stride[1] + p.j * a->stride[2] + p.k * a->stride[3];
}

static int64_t index_for(const array *index, row_place p)
{
    return (int64_t)row_at(index, (row_place){p.j, p.k})[p.i % index->size[0]];
}

static bsk_status describe(bsk_context *context, const bsk_tensor *tensor, array *a)
{
    const char *name = tensor->format ? tensor->format : "f32";
    const format_entry *entry = tensor->weights ? tensor->weights->shape->key.formats[0] : NULL;
    a->bytes = strcasecmp(name, "i64") ? 4 : 8;
    if (!entry && a->bytes == 4 && strcasecmp(name, "i32") != 0 &&
        find_format(context, name, &entry))
        return BSK_UNSUPPORTED;
    a->data = tensor->data;
    a->format = entry ? entry->format : NULL;
    a->bytes = entry ? a->format->bytes : a->bytes;
    const int64_t *given = tensor->stride;
    const bool dense = tensor->weights || !(given[0] | given[1] | given[2] | given[3]);
    for (int64_t d = 0, stride = a->bytes; d < 4; d++) {
        a->size[d] = max_i64(tensor->size[d], 1);
        a->stride[d] = dense ? stride : a->size[d] > 1 ? given[d] : 0;
        stride *= a->size[d] / (d || !entry ? 1 : a->format->elements);
    }
    a->rows = a->size[1] * a->size[2] * a->size[3];
    a->numbers = calloc((size_t)(a->rows * a->size[0]), sizeof(double));
    return a->numbers ? BSK_OK : OUT_OF_MEMORY();
}

static void read_rows(const array *a)
{
    for (int64_t row = 0; row < a->rows; row++) {
        const row_place p = place_of(a, row);
        if (a->format)
            reference_read(a->format, bytes_at(a, p), a->stride[0], a->size[0], row_at(a, p));
        for (int64_t i = 0; !a->format && i < a->size[0]; i++) {
            int64_t index = 0; /* none is less than -1, so the low half says all */
            memcpy(&index, bytes_at(a, p) + i * a->stride[0], 4);
            row_at(a, p)[i] = (int32_t)index;
        }
    }
}

static bsk_status read_source(bsk_context *context, const bsk_tensor *tensor, array *a)
{
    bsk_status status = describe(context, tensor, a);
    if (!status && tensor->weights) {
        const size_t size = (size_t)(a->rows * format_row_bytes(a->format, a->size[0]));
        status =
            (a->data = malloc(size)) ? weights_unpack(tensor->weights, a->data) : OUT_OF_MEMORY();
    }
    if (!status)
        read_rows(a);
    if (tensor->weights)
        free(a->data);
    return status;
}

static void set_number(const weight_format *format, const format_field *field, int index,
                       double number, uint8_t *block)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    format_set(format, field, index, field->kind == FIELD_F32 ? bits : field_encode(field, number),
               block);
}

static void quantize(const format_traits *t, const double *numbers, uint8_t *block)
{
    const weight_format *format = t->format;
    double low = numbers[0], high = numbers[0];
    for (int i = 1; i < format->elements; i++) {
        low = fmin(low, numbers[i]);
        high = fmax(high, numbers[i]);
    }
    const double codes = ldexp(1, t->code->bits), offset = t->offset.count ? low : 0;
    const double scale = t->offset.count ? (high - low) / (codes - 1)
                         : t->zero       ? (high < -low ? low : high) / -t->zero
                                         : fmax(high, -low) / (codes / 2 - 1);
    memset(block, 0, (size_t)format->bytes);
    set_number(format, &format->fields[t->real_scale.parts[0]->which], 0, scale, block);
    if (t->offset.count)
        set_number(format, &format->fields[t->offset.parts[0]->which], 0, offset, block);
    for (int i = 0; i < format->elements; i++)
        set_number(format, t->code, i, (scale != 0 ? (numbers[i] - offset) / scale : 0) + t->zero,
                   block);
}

void reference_write(const weight_format *format, const double *numbers, int64_t width,
                     uint8_t *row, int64_t stride)
{
    format_traits traits;
    const bool blocks = format->elements > 1 && !traits_derive(format, &traits);
    for (int64_t i = 0; i < width; i += format->elements, row += stride) {
        if (blocks)
            quantize(&traits, numbers + i, row);
        else
            set_number(format, format->fields, 0, numbers[i], row);
    }
}

static void write_row(const array *a, row_place p, const double *numbers)
{
    if (a->format)
        reference_write(a->format, numbers, a->size[0], bytes_at(a, p), a->stride[0]);
    for (int64_t i = 0; !a->format && i < a->size[0]; i++)
        memcpy(bytes_at(a, p) + i * a->stride[0], &(int32_t){(int32_t)numbers[i]}, 4);
}

static void rank(const double *numbers, int64_t count, int64_t k, double *places)
{
    for (int64_t i = 0; i < count; i++) {
        int64_t ahead = 0;
        for (int64_t j = 0; j < count; j++)
            ahead += numbers[j] > numbers[i] || (numbers[j] == numbers[i] && j < i);
        if (ahead < k)
            places[ahead] = (double)i;
    }
}

static double or_else(float given, double otherwise)
{
    return given != 0 ? (double)given : otherwise;
}

static void rotate(const evaluation *e, row_place p, double *result)
{
    const bsk_rope_params *rope = &e->node->rope;
    const double *x = row_at(e->source, p), *divisors = e->source[2].numbers;
    const int64_t width = e->result.size[0], dims = rope->dims ? rope->dims : width;
    memcpy(result, x, (size_t)width * sizeof *x);
    for (int64_t pair = 0; pair < dims / 2; pair++) {
        const double plain = e->source[1].numbers[p.j] / (divisors ? divisors[pair] : 1) *
                             pow(or_else(rope->base, 10000), -2 * (double)pair / (double)dims);
        const double ramp = ((double)pair - (double)rope->yarn_low) /
                            fmax((double)(rope->yarn_high - rope->yarn_low), 0.001);
        const double share = (double)rope->yarn * (1 - fmin(fmax(ramp, 0), 1));
        const double angle = plain * share + plain * or_else(rope->scale, 1) * (1 - share);
        const int64_t i = rope->neox ? pair : 2 * pair, j = rope->neox ? i + dims / 2 : i + 1;
        result[i] = or_else(rope->gain, 1) * (x[i] * cos(angle) - x[j] * sin(angle));
        result[j] = or_else(rope->gain, 1) * (x[i] * sin(angle) + x[j] * cos(angle));
    }
}

static void multiply_row(const evaluation *e, row_place p, double *result)
{
    const array *a = e->source, *b = a + 1;
    row_place matrix = {0, p.j * a->size[2] / b->size[2], p.k * a->size[3] / b->size[3]};
    if (e->node->op == BSK_OP_EXPERT_MATMUL)
        matrix.j = index_for(&e->source[2], p);
    for (; matrix.i < a->size[1] && matrix.j >= 0; matrix.i++) {
        const double *weights = row_at(a, matrix), *input = row_at(b, p);
        for (int64_t i = 0; i < a->size[0]; i++)
            result[matrix.i] += weights[i] * input[i];
    }
}

static void stretch(const array *a, row_place p, int64_t width, double *row)
{
    for (int64_t i = 0; a->numbers && i < width; i++)
        row[i] = row_at(a, p)[i % a->size[0]];
}

/* `x` and `y` have room for a row. */
static void apply_step(const evaluation *e, row_place p, double *x, double *y, double *result)
{
    static const row_op steps[] = {
        [BSK_OP_ADD] = STEP_ADD,         [BSK_OP_SUB] = STEP_SUB,
        [BSK_OP_MUL] = STEP_MUL,         [BSK_OP_DIV] = STEP_DIV,
        [BSK_OP_SCALE] = STEP_SCALE,     [BSK_OP_CLAMP] = STEP_CLAMP,
        [BSK_OP_RELU] = STEP_RELU,       [BSK_OP_SIGMOID] = STEP_SIGMOID,
        [BSK_OP_SILU] = STEP_SILU,       [BSK_OP_GELU] = STEP_GELU,
        [BSK_OP_TANH] = STEP_TANH,       [BSK_OP_EXP] = STEP_EXP,
        [BSK_OP_SQRT] = STEP_SQRT,       [BSK_OP_RMS_NORM] = STEP_RMS_NORM,
        [BSK_OP_SOFTMAX] = STEP_SOFTMAX, [BSK_OP_LAYER_NORM] = STEP_LAYER_NORM,
        [BSK_OP_SUM] = STEP_SUM};
    const bsk_node *n = e->node;
    const int64_t width = max_i64(e->source[0].size[0], e->result.size[0]);
    const bool second = e->source[1].numbers;
    const float numbers[2] = {n->op == BSK_OP_SCALE   ? n->scale
                              : n->op == BSK_OP_CLAMP ? n->low
                                                      : n->epsilon,
                              n->op == BSK_OP_SCALE ? n->bias : n->high};
    stretch(&e->source[0], p, width, x);
    stretch(&e->source[1], p, width, y);
    for (int64_t i = 0; n->op == BSK_OP_SOFTMAX && i < width; i++)
        x[i] = x[i] * or_else(n->scale, 1) + (second ? y[i] : 0);
    reference_step(steps[n->op], x, y, numbers, width, x);
    if (second && n->op >= BSK_OP_RELU && n->op <= BSK_OP_SQRT)
        reference_step(STEP_MUL, x, y, numbers, width, x);
    memcpy(result, x, (size_t)e->result.size[0] * sizeof *x);
}

static void compute_row(const evaluation *e, row_place p, double *spare)
{
    const array *a = e->source;
    const int64_t width = e->result.size[0];
    double *result = row_at(&e->result, p);
    switch (e->node->op) {
    case BSK_OP_COPY:
        memcpy(result, a->numbers + (result - e->result.numbers), (size_t)width * sizeof *result);
        break;
    case BSK_OP_GATHER:
        stretch(a, (row_place){index_for(a + 1, p), p.j, p.k}, width, result);
        break;
    case BSK_OP_TOP_K: rank(row_at(a, p), a->size[0], width, result); break;
    case BSK_OP_ROPE: rotate(e, p, result); break;
    case BSK_OP_MATMUL:
    case BSK_OP_EXPERT_MATMUL: multiply_row(e, p, result); break;
    case BSK_OP_ATTENTION: break;
    default: apply_step(e, p, spare, spare + max_i64(a->size[0], width), result); break;
    }
}

static attention_tensor rows_and_heads(const array *a)
{
    return (attention_tensor){a->data, a->stride[1], a->stride[2], a->stride[3]};
}

/* The rows of a cache that the lists name, for the caller to free. */
static array listed_rows(const array *cache, const array *lists, int64_t sequences)
{
    const int64_t bytes = format_row_bytes(cache->format, cache->size[0]), context = lists->size[0],
                  heads = cache->size[2];
    array made = {NULL,
                  cache->format,
                  {cache->size[0], context, heads, sequences},
                  {cache->bytes, bytes, bytes * context, bytes * context * heads},
                  context * heads * sequences};
    made.data = calloc((size_t)made.rows, (size_t)bytes);
    for (int64_t row = 0; made.data && row < made.rows; row++) {
        const row_place p = place_of(&made, row);
        const int64_t listed = (int64_t)row_at(lists, (row_place){p.k})[p.i];
        if (listed >= 0 && listed < cache->size[1])
            memcpy(bytes_at(&made, p), bytes_at(cache, (row_place){listed, p.j, p.k}),
                   (size_t)bytes);
    }
    return made;
}

static bsk_status attend_to(const evaluation *e, const array *k, const array *v)
{
    const array *q = e->source;
    const attention_call call = {rows_and_heads(q),
                                 rows_and_heads(k),
                                 rows_and_heads(v),
                                 .mask = rows_and_heads(q + 3),
                                 e->node->source[4].data,
                                 q->size[1],
                                 k->size[1],
                                 q->size[3],
                                 k->size[2],
                                 q->size[2] / k->size[2],
                                 e->node->causal,
                                 e->node->window,
                                 (float)or_else(e->node->scale, 1 / sqrt((double)q->size[0])),
                                 e->node->soft_cap};
    return attention_reference(
        &(attention_rows){k->format, v->format, (int)k->size[0], (int)v->size[0]}, &call,
        &(attention_answers){e->result.numbers});
}

static bsk_status attend(const evaluation *e)
{
    const array *q = e->source, *lists = q + 5;
    if (!lists->numbers)
        return attend_to(e, q + 1, q + 2);
    const array k = listed_rows(q + 1, lists, q->size[3]),
                v = listed_rows(q + 2, lists, q->size[3]);
    const bsk_status status = k.data && v.data ? attend_to(e, &k, &v) : OUT_OF_MEMORY();
    free(k.data);
    free(v.data);
    return status;
}

static bsk_status compute(const evaluation *e)
{
    const array *a = e->source, *result = &e->result;
    if (e->node->op == BSK_OP_SCATTER) {
        for (int64_t row = 0; row < a->rows; row++) {
            const row_place p = place_of(a, row);
            write_row(result, (row_place){index_for(a + 1, p), p.j, p.k}, row_at(a, p));
        }
        return BSK_OK;
    }
    double *spare = calloc(2 * (size_t)max_i64(a->size[0], result->size[0]), sizeof *spare);
    const bsk_status status = !spare                            ? OUT_OF_MEMORY()
                              : e->node->op == BSK_OP_ATTENTION ? attend(e)
                                                                : BSK_OK;
    for (int64_t row = 0; row < result->rows && !status; row++) {
        const row_place p = place_of(result, row);
        compute_row(e, p, spare);
        write_row(result, p, row_at(result, p));
    }
    free(spare);
    return status;
}

bsk_status reference_graph(bsk_context *context, const bsk_node *nodes, size_t count)
{
    bsk_status status = BSK_OK;
    for (const bsk_node *node = nodes; node < nodes + count && !status; node++) {
        evaluation e = {node};
        status = describe(context, &node->result, &e.result);
        for (int i = 0; i < BSK_MAX_SOURCES && !status; i++)
            if (i == 0 || node->source[i].data || node->source[i].weights)
                status = read_source(context, &node->source[i], &e.source[i]);
        if (!status)
            status = compute(&e);
        free(e.result.numbers);
        for (int i = 0; i < BSK_MAX_SOURCES; i++)
            free(e.source[i].numbers);
    }
    return status;
}
