#include "runtime/shapes.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/layouts.h"

enum { MAX_GROUP = 1024 };

static int compare_numbers(const uint64_t *x, const uint64_t *y, int count)
{
    for (int i = 0; i < count; i++)
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    return 0;
}

/* Formats with the same description share choices, but each keeps its name. */
static int compare_formats(const format_entry *x, const format_entry *y)
{
    if (!x || !y)
        return !y - !x;
    const int order = compare_numbers(&x->format->hash, &y->format->hash, 1);
    return order ? order : strcmp(x->format->name, y->format->name);
}

int compare_families(const problem_shape *x, const problem_shape *y)
{
    int order = strcmp(x->operation->name, y->operation->name);
    for (int i = 0; i < 2 && !order; i++)
        order = compare_formats(x->formats[i], y->formats[i]);
    const uint64_t first[] = {(uint64_t)x->sizes.value_cols, (uint64_t)x->sizes.group},
                   second[] = {(uint64_t)y->sizes.value_cols, (uint64_t)y->sizes.group};
    return order ? order : compare_numbers(first, second, 2);
}

/* An entry starts with its key. */
static int compare_shapes(const void *first, const void *second)
{
    const problem_shape *x = first, *y = second;
    const int order = memcmp(&x->sizes, &y->sizes, sizeof x->sizes);
    return order ? order : compare_families(x, y);
}

static bsk_status take_matrix(bsk_context *context, const char *format, int64_t rows, int64_t cols,
                              const format_entry **entry)
{
    const bsk_status status = find_format(context, format, entry);
    if (status)
        return status;
    if (rows < 1 || rows > BSK_MAX_ROWS || cols < 1 || cols > BSK_MAX_COLS)
        return FAIL(
            BSK_INVALID, "a matrix of %lldx%lld: it may have 1 to %lld rows and 1 to %lld columns",
            (long long)rows, (long long)cols, (long long)BSK_MAX_ROWS, (long long)BSK_MAX_COLS);
    if (cols % (*entry)->format->elements)
        return FAIL(BSK_INVALID,
                    "%lld columns are not a whole number of %s blocks, which have %d elements",
                    (long long)cols, (*entry)->format->name, (*entry)->format->elements);
    return BSK_OK;
}

static bsk_status take_values(bsk_context *context, const bsk_shape *shape, problem_shape *key)
{
    if (shape->operation != BSK_ATTENTION)
        return shape->value_format || shape->value_cols || shape->group
                   ? FAIL(BSK_INVALID, "only attention has value_format, value_cols and group")
                   : BSK_OK;
    if (shape->group < 0 || shape->group > MAX_GROUP)
        return FAIL(BSK_INVALID, "a group of %lld query heads: the range is 1 to %d",
                    (long long)shape->group, MAX_GROUP);
    key->sizes.group = shape->group ? shape->group : 1;
    key->sizes.value_cols = shape->value_cols ? shape->value_cols : shape->cols;
    return take_matrix(context, shape->value_format ? shape->value_format : shape->format,
                       shape->rows, key->sizes.value_cols, &key->formats[1]);
}

bsk_status shape_key(bsk_context *context, const bsk_shape *shape, problem_shape *key)
{
    *key = (problem_shape){operation_for(shape->operation, context->gpu),
                           .sizes = {shape->rows, shape->cols}};
    if (!key->operation)
        return BSK_UNSUPPORTED;
    bsk_status status;
    if ((status =
             take_matrix(context, shape->format, shape->rows, shape->cols, &key->formats[0])) ||
        (status = take_values(context, shape, key)))
        return status;
    layout_recall(context, key);
    return key->operation->admit ? key->operation->admit(key, context->cpu.target) : BSK_OK;
}

bsk_status find_shape(bsk_context *context, const bsk_shape *shape, shape_entry **entry)
{
    problem_shape key;
    const bsk_status status = shape_key(context, shape, &key);
    if (status)
        return status;
    layout_keep(context, &key);
    shape_entry *const *known = tfind(&key, &context->shapes, compare_shapes);
    if (known) {
        *entry = *known;
        return BSK_OK;
    }
    if (!(*entry = malloc(sizeof **entry)))
        return OUT_OF_MEMORY();
    **entry = (shape_entry){.key = key};
    if (tsearch(*entry, &context->shapes, compare_shapes))
        return BSK_OK;
    free(*entry);
    return OUT_OF_MEMORY();
}

void shape_use(bsk_context *context, shape_entry *shape, int64_t change)
{
    shape->users += change;
    if (!shape->users || shape->ready || shape->pending)
        return;
    shape->pending = true;
    shape->next_pending = context->pending;
    context->pending = shape;
}

void clear_pending(bsk_context *context)
{
    for (; context->pending; context->pending = context->pending->next_pending)
        context->pending->pending = false;
}

static void free_shape(void *entry)
{
    shape_entry *shape = entry;
    for (int bucket = 0; bucket < MAX_BUCKETS; bucket++)
        free(shape->choices[bucket].bound);
    free(shape);
}

void free_shapes(bsk_context *context)
{
    tdestroy(context->shapes, free_shape);
}

int shape_bucket(const shape_entry *shape, int64_t tokens)
{
    const operation *op = shape->key.operation;
    return bucket_among(op->buckets, op->bucket_count, tokens);
}

problem_space shape_space(const bsk_context *context, const shape_entry *shape, int bucket)
{
    return (problem_space){&shape->key, context->cpu.target, bucket,
                           context->params.float_activations,
                           context->gpu ? context->gpu->target : NULL};
}

bsk_shape shape_in_public(const problem_shape *shape, int64_t count)
{
    return (bsk_shape){.format = shape->formats[0]->format->name,
                       .rows = shape->sizes.rows,
                       .cols = shape->sizes.cols,
                       .count = count,
                       .operation = shape->operation->kind,
                       .value_format = shape->formats[1] ? shape->formats[1]->format->name : NULL,
                       .value_cols = shape->sizes.value_cols,
                       .group = shape->sizes.group};
}

bsk_status shape_choose(bsk_context *context, shape_entry *shape, int bucket, const knob_set *knobs,
                        const kernel_entry *kernel)
{
    const operation *op = shape->key.operation;
    const problem_space space = shape_space(context, shape, bucket);
    shape_choice *choice = &shape->choices[bucket];
    if (op->bind && !choice->bound && !(choice->bound = calloc(1, op->bound_size)))
        return OUT_OF_MEMORY();
    const bsk_status status =
        op->bind ? op->bind(context, &space, knobs, kernel, choice->bound) : BSK_OK;
    if (!status) {
        choice->knobs = *knobs;
        choice->kernel = kernel;
    }
    return status;
}
