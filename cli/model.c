#include "model.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "shards.h"

enum { NAMES_PRINTED = 8 }; /* for each reason to skip */
enum { LARGEST_HEAD = 256, MOST_HEADS = 1024 };

/* Llama-3.2-1B as Q4_K_M. */
enum { HIDDEN = 2048, KV = 512, FEED_FORWARD = 8192, VOCABULARY = 128256, LAYERS = 16 };
static const bsk_shape builtin_model[] = {
    {"q4_K", HIDDEN, HIDDEN, LAYERS + LAYERS},       /* attn_q, attn_output */
    {"q4_K", KV, HIDDEN, LAYERS + LAYERS / 2},       /* attn_k, attn_v */
    {"q4_K", FEED_FORWARD, HIDDEN, LAYERS + LAYERS}, /* ffn_gate, ffn_up */
    {"q4_K", HIDDEN, FEED_FORWARD, LAYERS / 2},      /* ffn_down */
    {"q6_K", KV, HIDDEN, LAYERS / 2},                /* attn_v */
    {"q6_K", HIDDEN, FEED_FORWARD, LAYERS / 2},      /* ffn_down */
    {"q6_K", VOCABULARY, HIDDEN, 1},                 /* token_embd, tied */
};

/* GGUF does not say how a tensor is used. These parts of a name, between its dots, mark tables that
 * are looked up, convolution kernels, and operands of element-wise operations. */
static const char *const other_roles[] = {
    "*embd",      "*embed",    "*embedding", "*embeddings", "embed_tokens", "token_types",
    "*rel_b",     "*_ape",     "*tid2eid",   "conv",        "*_conv",       "*conv[0-9]*",
    "*conv_base", "*conv_grp", "conv_dw",    "dw",          "bias",         "*_bias",
    "scale",      "*norm",     "ssm_a",      "ssm_d",       "*_lerp_*",     "time_mix_first",
};

static const gguf_facts builtin_facts = {
    .layers = LAYERS, .width = HIDDEN, .heads = 32, .kv_heads = 8};

static bool same_shape(const bsk_shape *x, const bsk_shape *y)
{
    return x->operation == y->operation && x->rows == y->rows && x->cols == y->cols &&
           x->value_cols == y->value_cols && x->group == y->group &&
           strcmp(x->format, y->format) == 0;
}

exit_code shapes_add(shape_list *shapes, bsk_shape shape)
{
    for (bsk_shape *known = shapes->items; known < shapes->items + shapes->count; known++) {
        if (same_shape(known, &shape)) {
            known->count += shape.count;
            return EXIT_OK;
        }
    }
    if (shapes->count == BSK_MAX_SHAPES)
        return fail(EXIT_FAILED, "the model passes the limit of %d different shapes",
                    BSK_MAX_SHAPES);
    shapes->items[shapes->count++] = shape;
    return EXIT_OK;
}

static bool has_other_role(const char *name)
{
    char parts[GGUF_MAX_NAME + 1], *rest = parts;
    snprintf(parts, sizeof parts, "%s", name);
    for (const char *part; (part = strsep(&rest, "."));)
        for (size_t i = 0; i < COUNT_OF(other_roles); i++)
            if (fnmatch(other_roles[i], part, 0) == 0)
                return true;
    return false;
}

bool model_is_tied(const gguf_header *model)
{
    for (size_t i = 0; i < model->tensor_count; i++)
        if (strcmp(model->tensors[i].name, "output.weight") == 0)
            return false;
    return true;
}

bool model_is_matmul(const gguf_tensor *tensor, bool tied)
{
    if (tensor->extent[0] < 2 || tensor->extent[1] < 2 || !tensor->extent[2] ||
        tensor->extent[3] != 1)
        return false;
    return strcmp(tensor->name, "token_embd.weight") == 0 ? tied : !has_other_role(tensor->name);
}

int64_t model_matrices_used(const gguf_header *model, const gguf_tensor *tensor)
{
    const uint64_t used = model->facts.experts_used, all = tensor->extent[2];
    return (int64_t)(strstr(tensor->name, "_exps") && used && used < all ? used : all);
}

json_t *model_reason_to_skip(bsk_context *context, const gguf_tensor *tensor)
{
    const gguf_type *type = gguf_find_type(tensor->type);
    bsk_format_info info;
    if (!type)
        return printable("unknown type id %" PRIu32, tensor->type);
    if (!tensor->fits)
        return printable(
            "the size in the file does not fit %s blocks; a fork may reuse type id %" PRIu32,
            type->name, tensor->type);
    if (bsk_format_describe(context, type->name, &info))
        return printable("this version lacks the format %s", type->name);
    if (tensor->extent[1] > BSK_MAX_ROWS || tensor->extent[0] > BSK_MAX_COLS)
        return printable("beyond the limit of %" PRId64 " rows and %" PRId64 " columns",
                         BSK_MAX_ROWS, BSK_MAX_COLS);
    return NULL;
}

static exit_code add_matmul(bsk_context *context, const gguf_header *model,
                            const gguf_tensor *tensor, shape_list *shapes, json_t *skipped)
{
    const gguf_type *type = gguf_find_type(tensor->type);
    const bsk_shape shape = {type ? type->name : NULL, (int64_t)tensor->extent[1],
                             (int64_t)tensor->extent[0], model_matrices_used(model, tensor)};
    json_t *reason = model_reason_to_skip(context, tensor);
    if (type && !reason)
        return shapes_add(shapes, shape);
    json_array_append_new(skipped,
                          json_pack("{so ss? sI sI sI so}", "name", printable("%s", tensor->name),
                                    "format", shape.format, "type_id", (json_int_t)tensor->type,
                                    "rows", (json_int_t)shape.rows, "cols", (json_int_t)shape.cols,
                                    "reason", reason));
    return EXIT_OK;
}

bool model_attention(const gguf_facts *facts, bsk_shape *shape)
{
    const uint64_t kv_heads = facts->kv_heads ? facts->kv_heads : facts->heads;
    if (!facts->heads || !facts->layers || facts->heads % kv_heads || facts->heads > MOST_HEADS)
        return false;
    const uint64_t usual = facts->width / facts->heads;
    *shape = (bsk_shape){.operation = BSK_ATTENTION,
                         .format = "f16",
                         .value_format = "f16",
                         .rows = (int64_t)kv_heads,
                         .group = (int64_t)(facts->heads / kv_heads),
                         .cols = (int64_t)(facts->key_size ? facts->key_size : usual),
                         .value_cols = (int64_t)(facts->value_size ? facts->value_size : usual),
                         .count = (int64_t)facts->layers};
    return shape->cols && shape->value_cols && shape->cols <= LARGEST_HEAD &&
           shape->value_cols <= LARGEST_HEAD;
}

static exit_code check_head(bsk_context *context, const char *format, int64_t size)
{
    bsk_format_info info;
    if (bsk_format_describe(context, format, &info))
        return fail_in_library();
    if (size % info.block_elements)
        return fail(EXIT_USAGE,
                    "--cache-type: heads of %" PRId64 " elements are not whole %s blocks of %d",
                    size, format, info.block_elements);
    return EXIT_OK;
}

static exit_code add_attention(bsk_context *context, const gguf_facts *facts, shape_list *shapes)
{
    gguf_facts windowed = *facts;
    windowed.key_size = facts->window_key_size;
    windowed.value_size = facts->window_value_size;
    const int kinds = 1 + (windowed.key_size && windowed.key_size != facts->key_size);
    exit_code code = EXIT_OK;
    for (int i = 0; i < kinds && !code; i++) {
        bsk_shape shape;
        if (!model_attention(i ? &windowed : facts, &shape))
            continue;
        shape.format = shapes->cache_formats[0];
        shape.value_format = shapes->cache_formats[1];
        if (!(code = check_head(context, shape.format, shape.cols)) &&
            !(code = check_head(context, shape.value_format, shape.value_cols)))
            code = shapes_add(shapes, shape);
    }
    return code;
}

exit_code model_shapes(bsk_context *context, const char *path, shape_list *shapes, json_t *skipped)
{
    if (!path) {
        memcpy(shapes->items, builtin_model, sizeof builtin_model);
        shapes->count = COUNT_OF(builtin_model);
        return add_attention(context, &builtin_facts, shapes);
    }
    gguf_header model;
    exit_code code = shards_read(path, &model);
    const bool tied = !code && model_is_tied(&model);
    for (size_t i = 0; i < model.tensor_count && !code; i++)
        if (model_is_matmul(&model.tensors[i], tied))
            code = add_matmul(context, &model, &model.tensors[i], shapes, skipped);
    gguf_free(&model);
    if (!code && !shapes->count)
        return fail(EXIT_FAILED, "%s: nothing to tune: %s", path,
                    json_array_size(skipped) ? "all of its weight matrices were skipped"
                                             : "it holds no weight matrix");
    return code ? code : add_attention(context, &model.facts, shapes);
}

void skipped_print(const json_t *skipped)
{
    json_t *groups = json_object(), *tensor, *names;
    const char *reason;
    for (size_t i = 0; (tensor = json_array_get(skipped, i)); i++) {
        reason = text_of(tensor, "reason");
        if (!(names = json_object_get(groups, reason)))
            json_object_set_new(groups, reason, names = json_array());
        json_array_append(names, json_object_get(tensor, "name"));
    }
    json_object_foreach(groups, reason, names)
    {
        const size_t count = json_array_size(names);
        printf("Skipped (%s):\n", reason);
        for (size_t i = 0; i < count && i < NAMES_PRINTED; i++)
            printf("  %s\n", json_string_value(json_array_get(names, i)));
        if (count > NAMES_PRINTED)
            printf("  and %zu more, which --json lists\n", count - NAMES_PRINTED);
    }
    json_decref(groups);
}
