#include "runtime/graph/view.h"

#include <string.h>

#include "templates/graph/encode.h"

static const int64_t most_elements = (int64_t)1 << 40, most_bytes = (int64_t)1 << 48;

static bsk_status find_kind(bsk_context *context, const char *name, view *kind)
{
    *kind = (view){.elements = 1, .bytes = strcasecmp(name, "i64") ? 4 : 8};
    if (kind->bytes == 8 || strcasecmp(name, "i32") == 0)
        return BSK_OK;
    const bsk_status status = find_format(context, name, &kind->format);
    if (!status) {
        kind->elements = kind->format->format->elements;
        kind->bytes = kind->format->format->bytes;
        kind->floats = strcasecmp(name, "f32") == 0;
    }
    return status;
}

static bsk_status recall_kind(format_memo *memo, const char *name, view *kind)
{
    for (int i = 0; i < memo->count; i++) {
        if (memo->names[i] == name) {
            *kind = memo->kinds[i];
            return BSK_OK;
        }
    }
    const bsk_status status = find_kind(memo->context, name ? name : "f32", kind);
    if (!status && memo->count < MEMO_FORMATS) {
        memo->names[memo->count] = name;
        memo->kinds[memo->count++] = *kind;
    }
    return status;
}

static bsk_status take_sizes(const bsk_tensor *tensor, view *v)
{
    int64_t count = 1;
    bool ended = false;
    for (int d = 0; d < 4; d++) {
        const int64_t size = tensor->size[d];
        ended |= size == 0 && d > 0;
        v->size[d] = ended ? 1 : size;
        if (ended ? size != 0 : size < 1)
            return FAIL(BSK_INVALID, "a tensor is empty, or has a negative size");
        if (size > INT32_MAX || __builtin_mul_overflow(count, v->size[d], &count) ||
            count > most_elements)
            return FAIL(BSK_UNSUPPORTED,
                        "a tensor is too large: the limits are 2^31 - 1 a side and 2^40 in all");
    }
    if (v->elements > 1 && v->size[0] % v->elements)
        return FAIL(BSK_INVALID, "a row of %lld elements is not whole blocks of %s",
                    (long long)v->size[0], v->format->format->name);
    return BSK_OK;
}

static int64_t blocks_along(const view *v, const int64_t size[4], int d)
{
    return d || v->elements == 1 ? size[d] : size[d] / v->elements;
}

static bsk_status take_strides(const bsk_tensor *tensor, view *v)
{
    const int64_t *given = tensor->stride;
    const bool defaults = !(given[0] | given[1] | given[2] | given[3]);
    int64_t span = v->bytes, dense = v->bytes;
    v->dense = true;
    for (int d = 0; d < 4; d++) {
        const int64_t blocks = blocks_along(v, v->size, d);
        int64_t reach;
        v->stride[d] = blocks == 1 ? (d ? 0 : v->bytes) : defaults ? dense : given[d];
        if (v->stride[d] < 0 || __builtin_mul_overflow(blocks - 1, v->stride[d], &reach) ||
            reach > most_bytes)
            return FAIL(BSK_INVALID, "a stride of %lld bytes is negative, or reaches past memory",
                        (long long)v->stride[d]);
        v->dense &= blocks == 1 || v->stride[d] == dense;
        span += reach;
        dense *= blocks;
    }
    if (v->elements > 1 && v->stride[0] != v->bytes)
        return FAIL(BSK_UNSUPPORTED, "the blocks of a row in %s must lie side by side",
                    v->format->format->name);
    v->data = tensor->data;
    v->low = (uintptr_t)v->data;
    v->high = v->low + (uintptr_t)span;
    return BSK_OK;
}

static bsk_status view_weights(const format_memo *memo, const bsk_tensor *tensor, view *v)
{
    const bsk_weights *weights = tensor->weights;
    if (weights->context != memo->context)
        return FAIL(BSK_INVALID, "the weights belong to another context");
    *v = (view){.format = weights->shape->key.formats[0]};
    v->elements = v->format->format->elements;
    v->bytes = v->format->format->bytes;
    const bsk_status status = take_sizes(tensor, v);
    if (status || (v->size[0] == weights->matrix.cols &&
                   element_count(v->size) == weights->matrix.cols * weights->matrix.rows))
        return status;
    return FAIL(BSK_INVALID, "a tensor's size is not that of its weights, %lld rows of %lld",
                (long long)weights->matrix.rows, (long long)weights->matrix.cols);
}

bsk_status view_make(format_memo *memo, const bsk_tensor *tensor, view *made)
{
    if (tensor->weights)
        return view_weights(memo, tensor, made);
    bsk_status status;
    if ((status = recall_kind(memo, tensor->format, made)) || (status = take_sizes(tensor, made)))
        return status;
    return take_strides(tensor, made);
}

bool view_writable(format_memo *memo, const view *v)
{
    if (v->floats || v->format == memo->writable)
        return true;
    if (!encode_possible(v->format->format))
        return false;
    memo->writable = v->format;
    return true;
}

bool views_coincide(const view *x, const view *y)
{
    if (x->low != y->low || x->high != y->high || x->format != y->format || x->bytes != y->bytes)
        return false;
    return (x->dense && y->dense) || (memcmp(x->size, y->size, sizeof x->size) == 0 &&
                                      memcmp(x->stride, y->stride, sizeof x->stride) == 0);
}

bool view_broadcast(view *v, const int64_t size[4], int first)
{
    for (int d = first; d < 4; d++) {
        if (v->size[d] == size[d])
            continue;
        if (v->size[d] != 1)
            return false;
        v->size[d] = size[d];
        v->stride[d] = 0;
        v->dense = v->in_step = false;
    }
    return true;
}

/* Each new dimension takes its share of a run of old ones that follow each other in memory. */
bool view_strides_in(const view *v, const int64_t size[4], int64_t stride[4])
{
    if (memcmp(v->size, size, sizeof v->size) == 0) {
        memcpy(stride, v->stride, sizeof v->stride);
        return true;
    }
    if (v->elements > 1 && size[0] % v->elements)
        return false;
    int64_t left = 1, step = 0;
    for (int d = 0, old = 0; d < 4; d++) {
        const int64_t wanted = blocks_along(v, size, d);
        for (; left % wanted; old++) {
            if (old == 4)
                return false;
            const int64_t blocks = blocks_along(v, v->size, old);
            if (left == 1)
                step = v->stride[old];
            else if (blocks > 1 && v->stride[old] != step * left)
                return false;
            left *= blocks;
        }
        stride[d] = wanted > 1 ? step : d ? 0 : v->bytes;
        step *= wanted;
        left /= wanted;
    }
    return v->elements == 1 || stride[0] == v->bytes;
}

bool view_reshape(view *v, const int64_t size[4])
{
    int64_t stride[4];
    if (!view_strides_in(v, size, stride))
        return false;
    memmove(v->size, size, sizeof v->size);
    memcpy(v->stride, stride, sizeof v->stride);
    return true;
}
