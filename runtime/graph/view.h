/* Tensors as the planner sees them. */
#pragma once

#include "runtime/weights.h"

enum { MEMO_FORMATS = 8 };

typedef struct {
    uint8_t *data;              /* NULL for weights, and for an absent source */
    const format_entry *format; /* NULL for indices */
    int64_t size[4], stride[4];
    uintptr_t low, high; /* the addresses that it spans */
    int elements, bytes; /* of a block */
    bool floats;         /* float32 */
    bool dense;
    bool in_step; /* each element belongs to the one at its place among the node's rows */
} view;

/* A graph names the same few formats thousands of times. Zero all but the context. */
typedef struct {
    bsk_context *context;
    const char *names[MEMO_FORMATS];
    view kinds[MEMO_FORMATS];
    const format_entry *writable; /* the last that was found to be */
    int count;
} format_memo;

static inline bool tensor_given(const bsk_tensor *tensor)
{
    return tensor->data || tensor->weights;
}

static inline int64_t element_count(const int64_t size[4])
{
    return size[0] * size[1] * size[2] * size[3];
}

static inline bool views_overlap(const view *x, const view *y)
{
    return x->low < y->high && y->low < x->high;
}

/* Checks the tensor, and fills in its defaults. A dimension of size 1, past the first, gets a
 * stride of 0. */
bsk_status view_make(format_memo *memo, const bsk_tensor *tensor, view *made);
bool view_writable(format_memo *memo, const view *v);
/* Whether both put the same number of the same kind at each place, counting in order. */
bool views_coincide(const view *x, const view *y);
/* Stretches dimensions of size 1, from `first` on. False if another differs. */
bool view_broadcast(view *v, const int64_t size[4], int first);
/* The strides that walk the same elements, in the same order, in a shape of as many. False if there
 * are none. */
bool view_strides_in(const view *v, const int64_t size[4], int64_t stride[4]);
bool view_reshape(view *v, const int64_t size[4]);
