#include "contest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DISTINCT_ROWS = 64, STREAMED_BYTES = 256 << 20, MOST_COPIES = 2048, MOST_ROUNDS = 64 };
static const double sample_products = 6e8; /* below 8 tokens, bytes cost as 8 tokens would */

void must(bsk_status status)
{
    if (status) {
        fprintf(stderr, "race: %s\n", bsk_last_error());
        exit(EXIT_FAILURE);
    }
}

static int ascending(const void *x, const void *y)
{
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static void fill_normal(float *values, int64_t count, double deviation)
{
    static unsigned short state[3] = {1, 2, 3};
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(deviation * sqrt(-2 * log(1 - erand48(state))) *
                            cos(2 * M_PI * erand48(state)));
}

static enum ggml_type type_named(const char *name)
{
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT - 1 &&
           (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), name) != 0))
        type++;
    return type;
}

/* Normal weights, quantized by ggml. A few distinct rows repeat, which no kernel can tell. */
static uint8_t *quantized_matrix(contest *c, enum ggml_type type)
{
    const int64_t cols = c->shape.cols;
    const size_t row_bytes = ggml_row_size(type, cols);
    uint8_t *bytes = allocate(c->size + DISTINCT_ROWS * row_bytes);
    c->decoded = allocate((size_t)(DISTINCT_ROWS * cols) * sizeof(float));
    fill_normal(c->decoded, DISTINCT_ROWS * cols, 0.02);
    float *importance = allocate((size_t)cols * sizeof(float));
    for (int64_t col = 0; col < cols; col++)
        importance[col] = 1;
    ggml_quantize_chunk(type, c->decoded, bytes, 0, DISTINCT_ROWS, cols,
                        ggml_quantize_requires_imatrix(type) ? importance : NULL);
    free(importance);
    if (type != GGML_TYPE_F32)
        ggml_get_type_traits(type)->to_float(bytes, c->decoded, DISTINCT_ROWS * cols);
    for (size_t row = DISTINCT_ROWS; row < (size_t)c->shape.rows; row++)
        memcpy(bytes + row * row_bytes, bytes + row % DISTINCT_ROWS * row_bytes, row_bytes);
    return bytes;
}

/* Returns bytes a second, allocation and page faults included. */
static double create_copies(const contest *c, bsk_context *context, const uint8_t *bytes)
{
    const double start = seconds_now();
    for (int i = 0; i < c->copies; i++)
        must(bsk_weights_create(context, c->shape.format, c->shape.rows, c->shape.cols, bytes,
                                c->size, &c->ours[i]));
    return (double)c->size * c->copies / (seconds_now() - start);
}

static void destroy_copies(const contest *c)
{
    for (int i = 0; i < c->copies; i++)
        bsk_weights_destroy(c->ours[i]);
}

void contest_create(contest *c, bsk_context *context, bsk_context *packer, const bsk_shape *shape)
{
    const enum ggml_type type = type_named(shape->format);
    bsk_device_info device;
    must(bsk_device_describe(context, &device));
    *c = (contest){.shape = *shape, .size = ggml_row_size(type, shape->cols) * (size_t)shape->rows};
    c->copies = (int)fmin(MOST_COPIES, ceil(STREAMED_BYTES / (double)c->size));
    c->ours = allocate((size_t)c->copies * sizeof(bsk_weights *));
    uint8_t *bytes = quantized_matrix(c, type);
    /* The second time counts: the first compiles, and on a virtual machine waits for the host's
     * pages. */
    for (int time = 0; time < 2 && packer; time++) {
        c->packing = create_copies(c, packer, bytes);
        destroy_copies(c);
    }
    create_copies(c, context, bytes);
    must(bsk_prepare(context));
    for (int path = 0; path < MAX_PATHS; path++)
        c->path_count += peer_create(&c->paths[c->path_count], path, type, shape->rows, shape->cols,
                                     bytes, c->copies, device.threads);
    free(bytes);
}

static void free_activations(contest *c)
{
    free(c->input);
    free(c->output);
}

void contest_destroy(contest *c)
{
    destroy_copies(c);
    for (int path = 0; path < c->path_count; path++)
        peer_destroy(&c->paths[path]);
    free_activations(c);
    free(c->ours);
    free(c->decoded);
}

static void new_activations(contest *c, int64_t tokens)
{
    free_activations(c);
    c->input = allocate((size_t)(tokens * c->shape.cols) * sizeof(float));
    c->output = allocate((size_t)(tokens * c->shape.rows) * sizeof(float));
    fill_normal(c->input, tokens * c->shape.cols, 1);
}

/* Runner 0 is Bespoke, and the peer's paths follow. */
static double multiply(const contest *c, int runner, int count, int64_t tokens)
{
    if (runner)
        return peer_multiply(&c->paths[runner - 1], c->next, count, c->input, tokens, c->output);
    const double start = seconds_now();
    for (int i = 0; i < count; i++)
        must(bsk_matmul(c->ours[(c->next + i) % c->copies], c->input, tokens, c->output));
    return seconds_now() - start;
}

contest_result contest_time(contest *c, int64_t tokens, int rounds)
{
    const double products = (double)c->shape.rows * (double)c->shape.cols * fmax((double)tokens, 8);
    const int count = (int)fmin(c->copies, ceil(sample_products / products)),
              runners = 1 + c->path_count;
    double samples[1 + MAX_PATHS][MOST_ROUNDS];
    new_activations(c, tokens);
    for (int round = 0; round < rounds; round++, c->next = (c->next + count) % c->copies)
        for (int turn = round; turn < round + runners; turn++)
            samples[turn % runners][round] = multiply(c, turn % runners, count, tokens) / count;
    contest_result result = {median(samples[0], rounds), HUGE_VAL};
    for (int runner = 1; runner < runners; runner++)
        result.peer = fmin(result.peer, median(samples[runner], rounds));
    return result;
}

static double error_of(const contest *c, int runner, int64_t tokens)
{
    const int64_t rows = c->shape.rows, cols = c->shape.cols;
    double difference = 0, size = 0;
    multiply(c, runner, 1, tokens);
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t row = rows > DISTINCT_ROWS ? rows - DISTINCT_ROWS : 0; row < rows; row++) {
            double exact = 0;
            for (int64_t col = 0; col < cols; col++)
                exact += (double)c->decoded[row % DISTINCT_ROWS * cols + col] *
                         (double)c->input[token * cols + col];
            difference += pow((double)c->output[token * rows + row] - exact, 2);
            size += exact * exact;
        }
    }
    return sqrt(difference / size);
}

contest_result contest_error(contest *c, int64_t tokens, bool outliers)
{
    new_activations(c, tokens);
    for (int64_t i = 0; outliers && i < tokens * c->shape.cols; i++)
        c->input[i] *= i % c->shape.cols % 257 == 5 ? 50 : 1;
    contest_result result = {error_of(c, 0, tokens), HUGE_VAL};
    for (int runner = 1; runner <= c->path_count; runner++)
        result.peer = fmin(result.peer, error_of(c, runner, tokens));
    return result;
}
