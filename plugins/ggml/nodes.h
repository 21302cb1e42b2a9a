/* From ggml's nodes to Bespoke's, whichever device holds their tensors. */
#pragma once

#include <bespoke.h>
#include <ggml.h>

typedef struct ggml_tensor ggml_tensor;
/* Where kernels find a tensor's bytes, or NULL. */
typedef void *tensor_locator(void *user, const ggml_tensor *tensor);

/* Whether its operation, its sources and its parameters all have a meaning here. */
bool node_is_understood(const ggml_tensor *from);
/* Of a sort, only the first `width` places of each row are made. `weights` may be NULL, or stand
 * for the first source. False if the node is better left to ggml. */
bool node_describe(const ggml_tensor *from, int64_t width, const bsk_weights *weights,
                   tensor_locator *locate, void *user, bsk_node *node);
