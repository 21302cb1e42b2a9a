/* The matmuls and the attention of a model. */
#pragma once

#include <bespoke.h>

#include "gguf.h"
#include "output.h"

typedef struct {
    bsk_shape items[BSK_MAX_SHAPES]; /* their formats last as long as the list */
    size_t count;
    char cache_formats[2][32]; /* of attention's keys and values */
} shape_list;

/* Adds to the count of an equal shape, if there is one. */
exit_code shapes_add(shape_list *shapes, bsk_shape shape);

/* Whether the table of embeddings is also the output matrix. */
bool model_is_tied(const gguf_header *model);
bool model_is_matmul(const gguf_tensor *tensor, bool tied);
/* How many of a tensor's matrices one token goes through: fewer than all, if they are experts. */
int64_t model_matrices_used(const gguf_header *model, const gguf_tensor *tensor);
/* NULL if the library can run it. */
json_t *model_reason_to_skip(bsk_context *context, const gguf_tensor *tensor);

/* False if the model has no attention that the library runs. */
bool model_attention(const gguf_facts *facts, bsk_shape *shape);

/* With a NULL path, the built-in model. Matmuls that cannot run are appended to `skipped`. */
exit_code model_shapes(bsk_context *context, const char *path, shape_list *shapes, json_t *skipped);
void skipped_print(const json_t *skipped);
