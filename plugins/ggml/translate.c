/* Which of ggml's nodes a device takes, and with which weights. */
#include "plugin.h"

/* On a CPU a packed row has one lane, so a few rows of floats are faster as they are. */
static bool repays_packing(const engine *e, const ggml_tensor *matrix)
{
    enum { FEWEST_ROWS = 32 };
    return e->is_gpu || matrix->ne[1] >= FEWEST_ROWS || ggml_is_quantized(matrix->type);
}

bool multiplies_weights(const engine *e, const ggml_tensor *from)
{
    const ggml_tensor *a = from->src[0];
    const bool shaped =
        (from->op == GGML_OP_MUL_MAT && ggml_is_matrix(a) && repays_packing(e, a)) ||
        (from->op == GGML_OP_MUL_MAT_ID && a->ne[1] % 16 == 0);
    return shaped && from->src[1]->type == GGML_TYPE_F32 && node_is_understood(from);
}

static bool may_use_weights(const engine *e, const ggml_tensor *from)
{
    return multiplies_weights(e, from) ||
           (from->op == GGML_OP_GET_ROWS && ggml_is_matrix(from->src[0]));
}

static bool build(engine *e, const ggml_tensor *from, int64_t width, const bsk_weights *weights,
                  tensor_locator *locate, bsk_node *node)
{
    return node_describe(from, width, weights, locate, e, node) &&
           bsk_node_check(e->context, node) == BSK_OK;
}

static void *on_device(void *user, const ggml_tensor *tensor)
{
    return address_of(user, tensor);
}

bool translate(engine *e, const ggml_tensor *from, int64_t width, bsk_node *node)
{
    const bsk_weights *weights = may_use_weights(e, from) ? weights_of(e, from->src[0]) : NULL;
    return build(e, from, width, weights, on_device, node);
}

/* An address that is aligned as the real one will be. */
static void *stand_in(void *user, const ggml_tensor *tensor)
{
    static _Alignas(64) char somewhere[64];
    return somewhere + tensor->view_offs % sizeof somewhere;
}

static bool lies_with_weights(const ggml_tensor *tensor)
{
    ggml_backend_buffer_t buffer = owner_of(tensor)->buffer;
    return buffer && buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

/* No packed weights are at hand to ask about, so a multiply is judged by what any would need. */
bool will_translate(engine *e, const ggml_tensor *from)
{
    if (from->view_src && lies_with_weights(from))
        return false;
    if (!multiplies_weights(e, from))
        return build(e, from, from->ne[0], NULL, stand_in, &(bsk_node){0});
    const ggml_tensor *a = from->src[0], *b = from->src[1];
    const storage *store = storage_of(e, a);
    const bool is_weights =
        !a->view_src && a->buffer && a->buffer->buft == &e->buffers &&
        (!store || (lies_with_weights(a) && !(store->remote && store->written)));
    return is_weights && ggml_is_contiguous(a) && ggml_is_contiguous(b) && type_packs(e, a->type) &&
           (from->op == GGML_OP_MUL_MAT || b->ne[1] == 1 || b->ne[1] == from->ne[1]);
}
