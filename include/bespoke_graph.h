/* Part of bespoke.h. */

/* Graphs: operations on the app's own memory, which a plan fuses and runs.
 *
 * A graph is an array of nodes, and means what they would do if they ran one by one. Addresses are
 * its only edges, so a view is just another tensor, and memory may be reused as the app likes. */

#define BSK_MAX_NODES (1 << 16)
#define BSK_MAX_SOURCES 5

typedef struct {
    void *data;
    const bsk_weights *weights; /* in place of data, format and strides */
    const char *format;         /* default "f32"; "i32" or "i64" for indices */
    int64_t size[4];            /* in elements, a row first; trailing zeros count as 1 */
    int64_t stride[4];          /* in bytes, the first between blocks; all zero: dense */
} bsk_tensor;

/* Sources are a, b, c in turn. [x, y] is a tensor's size, and (b) may be absent. */
typedef enum {
    /* The elements of a in order, to a result with as many, in any shape. Converts formats. */
    BSK_OP_COPY = 1,
    /* Element by element. In each dimension, a source has the result's size or 1. */
    BSK_OP_ADD,
    BSK_OP_SUB,
    BSK_OP_MUL,
    BSK_OP_DIV,
    BSK_OP_SCALE, /* a * scale + bias */
    BSK_OP_CLAMP, /* a, within low and high */
    /* f(a), or with (b) the gated form, f(a) * b. */
    BSK_OP_RELU,
    BSK_OP_SIGMOID,
    BSK_OP_SILU,
    BSK_OP_GELU, /* the tanh form */
    BSK_OP_TANH,
    BSK_OP_EXP,
    BSK_OP_SQRT,
    /* Row by row. The norms take epsilon; their weight and bias are nodes of their own. */
    BSK_OP_RMS_NORM,
    BSK_OP_LAYER_NORM,
    BSK_OP_SOFTMAX, /* of a * scale + (b), which broadcasts */
    BSK_OP_SUM,     /* to rows of one element */
    BSK_OP_TOP_K, /* the i32 places of the largest, as many as a result's row has, largest first */
    /* a [head, heads, tokens, n], by i32 positions b [tokens]; (c) [dims / 2] divides frequencies
     */
    BSK_OP_ROPE,
    /* result[:, i, j, k] = a[:, b[i, j, k], j, k], where a may be weights */
    BSK_OP_GATHER,
    /* result[:, b[i, j, k], j, k] = a[:, i, j, k], where b broadcasts. Other rows stay. */
    BSK_OP_SCATTER,
    /* a [cols, rows, m, n] times b [cols, tokens, M, N] gives [rows, tokens, M, N]. M / m
     * neighbours share a matrix, as do N / n. Weights are one matrix. */
    BSK_OP_MATMUL,
    /* Weights a [cols, rows, experts], made with rows * experts rows, where 16 divides rows;
     * b [cols, used or 1, tokens]; and i32 experts c [used, tokens], give [rows, used, tokens].
     * Expert -1 gives zeros. */
    BSK_OP_EXPERT_MATMUL,
    /* Queries a [head, tokens, heads, n], keys b [head, context, kv heads, n], values c [value
     * head, context, kv heads, n], a mask (d) [context, tokens, heads or 1, n or 1] that is added
     * to the scaled scores, and sinks (e) [heads], give [value head, heads, tokens, n]. */
    BSK_OP_ATTENTION,
} bsk_op;

typedef struct {
    int dims;    /* the leading elements of a head that turn; default all */
    bool neox;   /* pairs are half of dims apart, not neighbours */
    float base;  /* default 10000 */
    float scale; /* of frequencies; default 1 */
    float gain;  /* of the turned elements; default 1 */
    /* YaRN: pairs before yarn_low escape this share of the scaling, and those past yarn_high none
     */
    float yarn, yarn_low, yarn_high;
} bsk_rope_params;

typedef struct {
    bsk_op op;
    /* Nothing outside the graph reads the result, so the plan may leave its memory unwritten. */
    bool temporary;
    bsk_tensor result, source[BSK_MAX_SOURCES];
    float scale, bias; /* softmax and attention take a scale of 0 as their usual one */
    float low, high;
    float epsilon;
    float soft_cap; /* attention: scaled scores become soft_cap * tanh(score / soft_cap) */
    bool causal;    /* attention: the tokens are the last of the context, and see no later one */
    int64_t window; /* attention: if causal, how many positions a token sees, with its own */
    bsk_rope_params rope;
    const char *name; /* for messages */
    uint64_t reserved[4];
} bsk_node;

/* BSK_OK if a plan can hold this node, else BSK_UNSUPPORTED or BSK_INVALID. It compiles nothing,
 * and takes any address but NULL, which marks an absent source. */
BSK_API bsk_status bsk_node_check(bsk_context *context, const bsk_node *node);

typedef struct bsk_plan bsk_plan;

/* Fuses the nodes and readies their kernels, which depend on no size, stride or address. The array
 * may be freed at once; the tensors' memory and weights must outlive the plan. */
BSK_API bsk_status bsk_plan_create(bsk_context *context, const bsk_node *nodes, size_t count,
                                   bsk_plan **plan);
/* Neither allocates nor compiles. Rows whose index is out of range are skipped, and the run then
 * ends with BSK_INVALID. On a GPU, tensors are in the device's memory, and the run is waited for.
 */
BSK_API bsk_status bsk_plan_run(bsk_plan *plan);
/* Takes NULL. */
BSK_API void bsk_plan_destroy(bsk_plan *plan);
