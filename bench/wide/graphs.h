/* Each operation of the sweep as ggml nodes, on tensors that are laid out as llama.cpp's are. */
#pragma once

#include <ggml.h>

typedef struct point point;
typedef struct ggml_tensor ggml_tensor;

/* Sources are filled by their type: numbers at random, and indices below `choices`. */
typedef struct {
    struct ggml_context *own;    /* what each layer has for itself: weights, or a cache */
    struct ggml_context *shared; /* inputs and results, whose memory all layers reuse */
    int64_t choices;
    ggml_tensor *mask; /* causal */
    bool weights;      /* what it has for itself are, so a back end may pack them */
    bool positive;     /* the numbers must be */
} layer;

/* Returns the result. */
typedef ggml_tensor *layer_maker(layer *l, const point *p);
layer_maker make_matmul, make_experts, make_gather, make_attention, make_attention_by_matmul,
    make_scatter, make_copy, make_transpose, make_rope, make_top_k, make_row;

int64_t experts_used(const point *p);
