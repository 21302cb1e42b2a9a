#include "tests/graph/sketch.h"

#include <math.h>

#include "runtime/graph/reference.h"

/* A stand-in address is a value's number above an offset. */
enum { OFFSET_BITS = 40, ALIGNMENT = 32 };

static int number_of(const bsk_tensor *tensor)
{
    return (int)((uintptr_t)tensor->data >> OFFSET_BITS) - 1;
}

static void *address(uintptr_t bits)
{
    return (void *)bits; // NOLINT(performance-no-int-to-ptr)
}

/* NULL for indices. */
static const weight_format *format_named(const sketch *s, const char *name)
{
    const format_entry *entry = NULL;
    if (!name || (strcmp(name, "i32") != 0 && strcmp(name, "i64") != 0))
        EXPECT_OK(find_format(s->context, name ? name : "f32", &entry));
    return entry ? entry->format : NULL;
}

sketch *sketch_make(bsk_context *context, uint64_t seed)
{
    sketch *s = allocate(1, sizeof *s);
    s->context = context;
    s->random.state = seed;
    return s;
}

void sketch_free(sketch *s)
{
    for (int i = 0; i < s->value_count; i++)
        free(s->values[i].fill);
    for (int i = 0; i < s->weight_count; i++)
        bsk_weights_destroy(s->weights[i]);
    buffer_release(&s->memory.pages);
    free(s);
}

bsk_tensor reshaped(const sketch *s, bsk_tensor tensor, const int64_t size[4])
{
    const weight_format *format = format_named(s, tensor.format);
    int64_t stride = format                                               ? format->bytes
                     : tensor.format && strcmp(tensor.format, "i64") == 0 ? 8
                                                                          : 4;
    for (int d = 0; d < 4; d++) {
        tensor.size[d] = max_i64(size[d], 1);
        tensor.stride[d] = stride;
        stride *= tensor.size[d] / (d || !format ? 1 : format->elements);
    }
    return tensor;
}

bsk_tensor swapped(bsk_tensor tensor, int first, int second)
{
    const bsk_tensor before = tensor;
    tensor.size[first] = before.size[second];
    tensor.size[second] = before.size[first];
    tensor.stride[first] = before.stride[second];
    tensor.stride[second] = before.stride[first];
    return tensor;
}

bsk_tensor sliced(bsk_tensor tensor, int dimension, int64_t first, int64_t count)
{
    tensor.data = address((uintptr_t)tensor.data + (uintptr_t)(first * tensor.stride[dimension]));
    tensor.size[dimension] = count;
    return tensor;
}

static int64_t dense_bytes(const bsk_tensor *tensor)
{
    return tensor->size[3] * tensor->stride[3];
}

static bsk_tensor new_value(sketch *s, const char *format, const int64_t size[4], bool input)
{
    EXPECT(s->value_count < SKETCH_MAX_VALUES, "too many values");
    sketch_value *value = &s->values[s->value_count++];
    const bsk_tensor tensor = reshaped(
        s, (bsk_tensor){address((uintptr_t)s->value_count << OFFSET_BITS), .format = format}, size);
    *value = (sketch_value){.bytes = dense_bytes(&tensor), .last_use = s->node_count};
    value->fill = input ? allocate(value->bytes, 1) : NULL;
    return tensor;
}

void *sketch_fill(const sketch *s, bsk_tensor input)
{
    return s->values[number_of(&input)].fill;
}

bsk_tensor sketch_numbers(sketch *s, const char *format, const int64_t size[4], double mean)
{
    const bsk_tensor tensor = new_value(s, format, size, true);
    const weight_format *f = format_named(s, format);
    uint8_t *bytes = sketch_fill(s, tensor);
    if (f->elements > 1)
        random_blocks(&s->random, f, dense_bytes(&tensor) / f->bytes, bytes);
    for (int64_t at = 0; f->elements == 1 && at < dense_bytes(&tensor); at += f->bytes)
        reference_write(f, &(double){mean + random_normal(&s->random) * (mean != 0 ? 0.1 : 1)}, 1,
                        bytes + at, 0);
    return tensor;
}

bsk_tensor sketch_indices(sketch *s, const char *format, const int64_t size[4], int limit)
{
    const bsk_tensor tensor = new_value(s, format, size, true);
    const int64_t bytes = tensor.stride[0], start = random_below(&s->random, limit);
    for (int64_t i = 0; i < dense_bytes(&tensor) / bytes; i++) /* by a prime above any limit */
        memcpy((uint8_t *)sketch_fill(s, tensor) + i * bytes,
               &(int64_t){(start + i * 1000003) % limit}, (size_t)bytes);
    return tensor;
}

bsk_tensor sketch_weights(sketch *s, const char *format, const int64_t size[4])
{
    EXPECT(s->weight_count < SKETCH_MAX_WEIGHTS, "too many weights");
    const weight_format *f = format_named(s, format);
    const int64_t rows = size[1] * max_i64(size[2], 1), total = rows * format_row_bytes(f, size[0]);
    const int64_t fresh = min_i64(total / f->bytes, 20011) * f->bytes; /* large ones repeat */
    uint8_t *bytes = allocate(total, 1);
    random_blocks(&s->random, f, fresh / f->bytes, bytes);
    for (int64_t at = fresh; at < total; at += fresh)
        memcpy(bytes + at, bytes, (size_t)min_i64(fresh, total - at));
    bsk_weights **weights = &s->weights[s->weight_count++];
    EXPECT_OK(bsk_weights_create(s->context, format, rows, size[0], bytes, (size_t)total, weights));
    free(bytes);
    return (bsk_tensor){.weights = *weights, .size = {size[0], size[1], size[2]}};
}

bsk_tensor sketch_add(sketch *s, bsk_node node)
{
    EXPECT(s->node_count < SKETCH_MAX_NODES, "too many nodes");
    if (!node.result.data)
        node.result = new_value(s, node.result.format, node.result.size, false);
    s->values[number_of(&node.result)].last_use = s->node_count;
    for (int i = 0; i < BSK_MAX_SOURCES; i++)
        if (node.source[i].data)
            s->values[number_of(&node.source[i])].last_use = s->node_count;
    s->nodes[s->node_count++] = node;
    return node.result;
}

bsk_tensor sketch_apply(sketch *s, bsk_op op, bsk_tensor a, bsk_tensor b)
{
    bsk_node node = {op, .source = {a, b}, .epsilon = 1e-5f};
    memcpy(node.result.size, a.size, sizeof a.size);
    return sketch_add(s, node);
}

bsk_tensor sketch_matmul(sketch *s, const char *format, int64_t rows, bsk_tensor input)
{
    const bsk_tensor weights = sketch_weights(s, format, SIZE(input.size[0], rows));
    return sketch_add(s, (bsk_node){BSK_OP_MATMUL, .source = {weights, input},
                                    .result.size = {rows, input.size[1], input.size[2]}});
}

void sketch_keep(sketch *s, bsk_tensor tensor)
{
    s->values[number_of(&tensor)].kept = true;
}

void sketch_keep_unread(sketch *s)
{
    for (int i = 0; i < s->node_count; i++)
        if (s->values[number_of(&s->nodes[i].result)].last_use == i)
            sketch_keep(s, s->nodes[i].result);
}

static bool is_free(const sketch *s, int64_t offset, int64_t bytes)
{
    for (const sketch_value *v = s->values; v < s->values + s->value_count; v++)
        if (v->placed && v->offset < offset + bytes && offset < v->offset + v->bytes)
            return false;
    return true;
}

static void place(sketch *s, sketch_value *value, reuse_kind reuse)
{
    int64_t best = round_up(s->bytes, ALIGNMENT);
    for (int i = 0; i < s->value_count && reuse != REUSE_NONE; i++) {
        const sketch_value *v = &s->values[i];
        int64_t offset = ceil_div(v->offset + (v->placed ? v->bytes : 0), ALIGNMENT) * ALIGNMENT;
        if (reuse == REUSE_ANYWHERE)
            offset += ALIGNMENT * (int64_t)random_below(&s->random, 3);
        if (offset < best && is_free(s, offset, value->bytes))
            best = offset;
    }
    value->offset = best;
    value->placed = true;
    s->bytes = max_i64(s->bytes, best + value->bytes);
}

/* The result takes the place of a source of its own shape that dies here and is read once. */
static bool take_over(sketch *s, int index)
{
    const bsk_node *node = &s->nodes[index];
    if (node->op == BSK_OP_COPY || (node->op > BSK_OP_SOFTMAX && node->op != BSK_OP_ROPE))
        return false;
    sketch_value *result = &s->values[number_of(&node->result)];
    for (const bsk_tensor *t = node->source; t < node->source + 2 && t->data; t++) {
        const sketch_value *v = &s->values[number_of(t)];
        if (v->last_use == index && !v->kept && v->bytes == result->bytes &&
            t->format == node->result.format &&
            number_of(&node->source[0]) != number_of(&node->source[1]) &&
            memcmp(t->size, node->result.size, sizeof t->size) == 0 &&
            memcmp(t->stride, node->result.stride, sizeof t->stride) == 0) {
            result->offset = v->offset;
            return result->placed = true;
        }
    }
    return false;
}

static void relocate(const sketch *s, bsk_tensor *tensor)
{
    if (tensor->data)
        tensor->data = s->memory.bytes + s->values[number_of(tensor)].offset +
                       ((uintptr_t)tensor->data & (((uintptr_t)1 << OFFSET_BITS) - 1));
}

void sketch_lay_out(sketch *s, reuse_kind reuse)
{
    for (sketch_value *v = s->values; v < s->values + s->value_count; v++)
        if (v->fill)
            place(s, v, REUSE_NONE);
    for (int i = 0; i < s->node_count; i++) {
        sketch_value *result = &s->values[number_of(&s->nodes[i].result)];
        s->nodes[i].temporary = !result->kept;
        if (!result->placed && (reuse == REUSE_NONE || !take_over(s, i)))
            place(s, result, reuse);
        for (sketch_value *v = s->values; v < s->values + s->value_count; v++)
            v->placed &= v->kept || v->last_use > i;
    }
    EXPECT_OK(guarded_allocate(&s->memory, (size_t)(round_up(s->bytes, 64))));
    for (bsk_node *node = s->nodes; node < s->nodes + s->node_count; node++) {
        relocate(s, &node->result);
        for (int i = 0; i < BSK_MAX_SOURCES; i++)
            relocate(s, &node->source[i]);
    }
    sketch_reset(s);
}

void sketch_reset(const sketch *s)
{
    memset(s->memory.bytes, 0xff, (size_t)s->bytes);
    for (const sketch_value *v = s->values; v < s->values + s->value_count; v++)
        if (v->fill)
            memcpy(s->memory.bytes + v->offset, v->fill, (size_t)v->bytes);
}

double *sketch_results(const sketch *s, int64_t *starts)
{
    starts[0] = 0;
    for (int i = 0; i < s->node_count; i++) {
        const int64_t *size = s->nodes[i].result.size;
        starts[i + 1] =
            starts[i] + (s->nodes[i].temporary ? 0 : size[0] * size[1] * size[2] * size[3]);
    }
    double *numbers = allocate(starts[s->node_count] + 1, sizeof *numbers);
    for (int i = 0; i < s->node_count; i++) {
        const bsk_tensor *t = &s->nodes[i].result;
        const weight_format *format = format_named(s, t->format);
        for (int64_t at = starts[i], row = 0; at < starts[i + 1]; at += t->size[0], row++) {
            const uint8_t *bytes = (uint8_t *)t->data + row % t->size[1] * t->stride[1] +
                                   row / t->size[1] % t->size[2] * t->stride[2] +
                                   row / t->size[1] / t->size[2] * t->stride[3];
            if (format)
                reference_read(format, bytes, t->stride[0], t->size[0], numbers + at);
            for (int64_t j = 0; !format && j < t->size[0]; j++)
                numbers[at + j] = ((const int32_t *)(const void *)bytes)[j];
        }
    }
    return numbers;
}
