/* Attention in float64. */
#pragma once

#include "runtime/attention/call.h"
#include "runtime/base.h"
#include "templates/format.h"

typedef struct {
    const weight_format *keys, *values;
    int key_size, value_size;
} attention_rows;

/* Each array is dense: [sequence][token][query head], then the elements of an output. */
typedef struct {
    double *exact;
    /* The next two may be NULL. In the rounding model, queries and weights are rounded as a matmul
     * rounds its activations for the keys' and the values' formats, but weights never to 8 bits. */
    double *modelled;
    double *sizes; /* one for each query: the weighted mean of its values' largest magnitudes */
} attention_answers;

/* Does not use the call's output. */
bsk_status attention_reference(const attention_rows *rows, const attention_call *call,
                               const attention_answers *answers);
