/* A model as llama-quantize --pure would make it in another format: its size, error and speed. */
#pragma once

#include <bespoke.h>

#include "shards.h"

enum { SAMPLE_ROWS = 256, SAMPLE_COLS = 2048, PROMPT_TOKENS = 512 };

/* The start of a row of one of the model's matrices. */
typedef struct {
    int64_t cols, count; /* of the row, and of `weights` */
    float weights[SAMPLE_COLS];
} sample_row;

typedef struct {
    bsk_context *context;
    const char *path;
    gguf_header header;
    sample_row sample[SAMPLE_ROWS];
    double quantized_share; /* of the weights that would be converted */
    json_t *timings;        /* an object, for candidate_seconds */
    double spread;          /* the largest share by which two timings of one kernel differed */
} source_model;

/* With the context and the path set, reads the rest. Free the header even on failure. */
exit_code source_read(source_model *model);

/* Bytes a weight; 0 for an unknown format. */
double source_weight_bytes(const source_model *model, const char *format);

/* The share of the weights that get another format, or -1 if some can get none. */
double candidate_fallback(const source_model *model, const char *format);
double candidate_bytes(const source_model *model, const char *format);
/* The root mean square of the sampled rows' relative L2 errors. */
bsk_status candidate_error(const source_model *model, const char *format, double *error);
/* Of the model's matmuls, for one batch. A kernel is timed once in each round, from 1 on, and its
 * best time counts. */
bsk_status candidate_seconds(source_model *model, const char *format, int64_t tokens, int round,
                             double *seconds);

/* Of all layers' attention, for a prompt on an empty cache. 0 if the device or the model has none.
 */
bsk_status source_attention_seconds(const source_model *model, double *seconds);
