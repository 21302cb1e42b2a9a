#include "contest.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHECKED_ROWS = 64, STREAMED_BYTES = 256 << 20, MOST_COPIES = 2048, MOST_ROUNDS = 64 };
enum { DISTINCT_NUMBERS = 32768 };
static const double sample_products = 6e8; /* below 8 tokens, bytes cost as 8 tokens would */

void must(bsk_status status)
{
    if (status)
        errx(1, "%s", bsk_last_error());
}

/* Quantizing a whole matrix would take minutes, so runs of a few blocks repeat. */
void fill_random(enum ggml_type type, void *bytes, size_t size, double deviation)
{
    const size_t pool_size = ggml_row_size(type, DISTINCT_NUMBERS), block = ggml_type_size(type);
    float *numbers = allocate(DISTINCT_NUMBERS * sizeof *numbers);
    uint8_t *pool = allocate(pool_size);
    for (int i = 0; i < DISTINCT_NUMBERS; i++)
        numbers[i] = (float)(deviation * sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
    if (type == GGML_TYPE_F32) {
        memcpy(pool, numbers, pool_size);
    } else {
        bsk_context *context;
        must(bsk_context_create(&(bsk_context_params){.threads = 1}, &context));
        must(bsk_quantize(context, ggml_type_name(type), numbers, DISTINCT_NUMBERS, pool,
                          pool_size));
        bsk_context_destroy(context);
    }
    for (size_t done = 0, run; done < size; done += run) {
        const size_t first = (size_t)lrand48() % pool_size / 2 / block * block;
        run = pool_size - first < size - done ? pool_size - first : size - done;
        memcpy((uint8_t *)bytes + done, pool + first, run);
    }
    free(numbers);
    free(pool);
}

float *decode_all(enum ggml_type type, const void *bytes, int64_t count)
{
    float *numbers = allocate((size_t)count * sizeof *numbers);
    if (type == GGML_TYPE_F32)
        return memcpy(numbers, bytes, (size_t)count * sizeof *numbers);
    ggml_get_type_traits(type)->to_float(bytes, numbers, count);
    return numbers;
}

enum ggml_type peer_type(const char *name)
{
    enum ggml_type type = 0;
    while (type < GGML_TYPE_COUNT - 1 &&
           (!ggml_type_name(type) || strcasecmp(ggml_type_name(type), name) != 0))
        type++;
    return type;
}

static int64_t first_checked_row(const contest *c)
{
    return c->shape.rows > CHECKED_ROWS ? c->shape.rows - CHECKED_ROWS : 0;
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
    const enum ggml_type type = peer_type(shape->format);
    bsk_device_info device;
    must(bsk_device_describe(context, &device));
    *c = (contest){.shape = *shape, .size = ggml_row_size(type, shape->cols) * (size_t)shape->rows};
    c->copies = (int)fmin(MOST_COPIES, ceil(STREAMED_BYTES / (double)c->size));
    c->ours = allocate((size_t)c->copies * sizeof(bsk_weights *));
    uint8_t *bytes = allocate(c->size);
    fill_random(type, bytes, c->size, 0.02);
    c->decoded = decode_all(type, bytes + ggml_row_size(type, first_checked_row(c) * shape->cols),
                            (shape->rows - first_checked_row(c)) * shape->cols);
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
    fill_random(GGML_TYPE_F32, c->input, (size_t)(tokens * c->shape.cols) * sizeof(float), 1);
}

static double multiply(const contest *c, int runner, int first, int count, int64_t tokens)
{
    if (runner)
        return peer_multiply(&c->paths[runner - 1], first, count, c->input, tokens, c->output);
    const double start = seconds_now();
    for (int i = 0; i < count; i++)
        must(bsk_matmul(c->ours[(first + i) % c->copies], c->input, tokens, c->output));
    return seconds_now() - start;
}

contest_result take_turns(double (*turn)(void *user, int runner), void *user, int runners,
                          int rounds)
{
    double samples[1 + MAX_PATHS][MOST_ROUNDS];
    for (int round = 0; round < rounds; round++)
        for (int i = round; i < round + runners; i++)
            samples[i % runners][round] = turn(user, i % runners);
    contest_result result = {median(samples[0], rounds), HUGE_VAL};
    for (int runner = 0; runner < runners; runner++) {
        const double middle = median(samples[runner], rounds); /* which sorts them */
        result.peer = runner ? fmin(result.peer, middle) : result.peer;
        result.spread = fmax(result.spread, middle / samples[runner][0]);
    }
    return result;
}

typedef struct {
    contest *c;
    int64_t tokens;
    int count; /* of copies in a sample */
} heat;

/* Like the peer's, Bespoke's threads are awake when a short sample starts. */
static double multiply_next(void *user, int runner)
{
    heat *h = user;
    int *next = &h->c->next[runner];
    if (!runner && h->count > 1)
        multiply(h->c, runner, (*next)++, 1, h->tokens);
    const double seconds = multiply(h->c, runner, *next, h->count, h->tokens);
    *next = (*next + h->count) % h->c->copies;
    return seconds / h->count;
}

contest_result contest_time(contest *c, int64_t tokens, int rounds)
{
    const double products = (double)c->shape.rows * (double)c->shape.cols * fmax((double)tokens, 8);
    new_activations(c, tokens);
    return take_turns(multiply_next,
                      &(heat){c, tokens, (int)fmin(c->copies, ceil(sample_products / products))},
                      1 + c->path_count, rounds);
}

static double error_of(const contest *c, int runner, int64_t tokens)
{
    const int64_t rows = c->shape.rows, cols = c->shape.cols, first = first_checked_row(c);
    double difference = 0, size = 0;
    multiply(c, runner, 0, 1, tokens);
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t row = first; row < rows; row++) {
            double exact = 0;
            for (int64_t col = 0; col < cols; col++)
                exact += (double)c->decoded[(row - first) * cols + col] *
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
