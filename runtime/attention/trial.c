#include "runtime/attention/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "templates/attention/attention.h"

enum { POISON = 0xff, HIDDEN = 0xfc00 };

/* Poisoned rows of `bytes`. With no gap, the heads of a row lie side by side. */
static bsk_status make_tensor(attention_trial *t, int buffer, int64_t bytes, int64_t gap,
                              int64_t rows, int64_t heads, attention_tensor *tensor)
{
    const int64_t pitch = bytes + gap, sequence = rows * heads * pitch;
    t->sizes[buffer] = (size_t)max_i64(t->call.sequences * sequence - gap, 0);
    const bsk_status status = guarded_allocate(&t->buffers[buffer], t->sizes[buffer]);
    if (status)
        return status;
    memset(t->buffers[buffer].bytes, POISON, t->sizes[buffer]);
    *tensor = (attention_tensor){t->buffers[buffer].bytes, gap ? pitch : heads * pitch,
                                 gap ? rows * pitch : pitch, sequence};
    return BSK_OK;
}

static void *writable(const attention_trial *t, int buffer, const uint8_t *row)
{
    return t->buffers[buffer].bytes + (row - t->buffers[buffer].bytes);
}

static bool nobody_sees(const trial_case *c, int64_t position)
{
    if (c->causal && c->window && position <= c->context - c->tokens - c->window)
        return true;
    if (c->mask == MASK_CAUSAL)
        return position >= c->context - c->context / 4;
    return c->mask != MASK_NONE && (position % 11 == 3 || position / 32 % 8 == 4);
}

static uint16_t bias_for(const trial_case *c, int64_t token, int64_t position,
                         random_source *random)
{
    if (nobody_sees(c, position))
        return HIDDEN;
    if (c->mask == MASK_CAUSAL)
        return position > c->context - c->context / 4 - c->tokens + token ? HIDDEN : 0;
    if (token % 7 == 1 || random_below(random, 4) == 0)
        return HIDDEN;
    return (uint16_t)(0x3800 + random_below(random, 0x800) + 0x8000 * random_below(random, 2));
}

static bsk_status make_mask(attention_trial *t, const trial_case *c, random_source *random)
{
    const int64_t heads = c->mask == MASK_BY_HEAD ? c->kv_heads * c->group : 1;
    attention_tensor *mask = &t->call.mask;
    const bsk_status status =
        make_tensor(t, TRIAL_MASK, 2 * (int64_t)c->context, 0, c->tokens, heads, mask);
    for (int64_t row = 0; !status && row < heads * c->tokens * c->sequences; row++) {
        uint16_t *biases = (uint16_t *)(void *)t->buffers[TRIAL_MASK].bytes + row * c->context;
        for (int64_t at = 0; at < c->context; at++)
            biases[at] = bias_for(c, row / heads % c->tokens, at, random);
    }
    if (c->mask != MASK_BY_HEAD)
        mask->head = mask->sequence = 0;
    return status;
}

static bsk_status make_cache(attention_trial *t, const trial_case *c, int buffer,
                             random_source *random)
{
    const weight_format *format = buffer == TRIAL_K ? t->rows.keys : t->rows.values;
    const int size = buffer == TRIAL_K ? t->rows.key_size : t->rows.value_size;
    attention_tensor *cache = buffer == TRIAL_K ? &t->call.k : &t->call.v;
    const bsk_status status = make_tensor(t, buffer, format_row_bytes(format, size),
                                          c->heads_apart ? 16 : 0, c->context, c->kv_heads, cache);
    for (int64_t head = 0; !status && head < (int64_t)c->sequences * c->kv_heads; head++) {
        for (int64_t at = 0; at < c->context; at++) {
            const uint8_t *row = attention_row(cache, head / c->kv_heads, head % c->kv_heads, at);
            if (!nobody_sees(c, at))
                random_blocks(random, format, size / format->elements, writable(t, buffer, row));
        }
    }
    return status;
}

/* The scale that spreads scores by about 1.5, for queries whose elements spread by 1. */
static float usual_scale(const attention_rows *rows, random_source *random)
{
    uint8_t block[FORMAT_MAX_BYTES];
    double weights[FORMAT_MAX_ELEMENTS], squares = 0;
    int count = 0;
    for (; count < 512; count += rows->keys->elements) {
        random_blocks(random, rows->keys, 1, block);
        format_decode(rows->keys, block, weights);
        for (int i = 0; i < rows->keys->elements; i++)
            squares += weights[i] * weights[i];
    }
    return (float)(1.5 / sqrt(squares / count * rows->key_size + 1e-30));
}

static bsk_status make_queries(attention_trial *t, const trial_case *c, random_source *random)
{
    const int heads = c->kv_heads * c->group, size = t->rows.key_size;
    const int64_t gap = c->heads_apart ? 4 : 0;
    bsk_status status;
    if ((status = make_tensor(t, TRIAL_Q, 4 * (int64_t)size, gap, c->tokens, heads, &t->call.q)) ||
        (status = make_tensor(t, TRIAL_OUTPUT, 4 * (int64_t)t->rows.value_size, gap, c->tokens,
                              heads, &t->call.output)) ||
        (status = guarded_allocate(&t->buffers[TRIAL_SINKS], 4 * (size_t)heads)))
        return status;
    for (int64_t row = 0; row < (int64_t)c->sequences * c->tokens * heads; row++) {
        float *query = (float *)(void *)t->buffers[TRIAL_Q].bytes + row * (size + gap / 4);
        for (int i = 0; i < size; i++)
            query[i] = (float)(random_normal(random) * (!c->outliers ? 1 : i % 32 == 5 ? 6 : 0.2));
    }
    float *sinks = (float *)(void *)t->buffers[TRIAL_SINKS].bytes;
    for (int head = 0; head < heads; head++)
        sinks[head] = head % 5 == 4 ? -INFINITY : (float)(3 + 3 * random_normal(random));
    t->call.sinks = c->sinks ? sinks : NULL;
    t->sizes[TRIAL_SINKS] = 4 * (size_t)heads;
    return BSK_OK;
}

static int64_t query_count(const attention_call *call)
{
    return call->sequences * call->tokens * call->kv_heads * call->group;
}

bsk_status trial_make(attention_trial *t, const attention_rows *rows, const trial_case *c,
                      random_source *random)
{
    *t = (attention_trial){.rows = *rows,
                           .call = {.tokens = c->tokens,
                                    .context = c->context,
                                    .sequences = c->sequences,
                                    .kv_heads = c->kv_heads,
                                    .group = c->group,
                                    .causal = c->causal,
                                    .window = c->window,
                                    .scale = usual_scale(rows, random),
                                    .soft_cap = c->soft_cap}};
    const int64_t queries = query_count(&t->call), outputs = queries * rows->value_size;
    if (!(t->answers.exact = calloc((size_t)(2 * outputs + queries + 1), sizeof(double))))
        return OUT_OF_MEMORY();
    t->answers.modelled = t->answers.exact + outputs;
    t->answers.sizes = t->answers.modelled + outputs;
    bsk_status status;
    if ((status = make_queries(t, c, random)) || (status = make_cache(t, c, TRIAL_K, random)) ||
        (status = make_cache(t, c, TRIAL_V, random)) ||
        (c->mask != MASK_NONE && (status = make_mask(t, c, random))))
        return status;
    return attention_reference(rows, &t->call, &t->answers);
}

void trial_free(attention_trial *trial)
{
    for (int i = 0; i < TRIAL_BUFFERS; i++)
        buffer_release(&trial->buffers[i].pages);
    free(trial->answers.exact);
    *trial = (attention_trial){0};
}

void trial_poison_output(const attention_trial *trial)
{
    memset(trial->buffers[TRIAL_OUTPUT].bytes, POISON, trial->sizes[TRIAL_OUTPUT]);
}

static const float *output_of(const attention_trial *t, int64_t query)
{
    const attention_call *call = &t->call;
    const int64_t heads = call->kv_heads * call->group;
    return (const void *)attention_row(&call->output, query / heads / call->tokens, query % heads,
                                       query / heads % call->tokens);
}

bsk_status trial_compare(const attention_trial *t, double tolerance)
{
    const int size = t->rows.value_size;
    const int64_t queries = query_count(&t->call);
    for (int64_t query = 0; query < queries; query++) {
        const float *output = output_of(t, query);
        const double *exact = t->answers.exact + query * size;
        for (int i = 0; i < size; i++)
            if (isnan(exact[i])
                    ? !isnan(output[i])
                    : !(fabs((double)output[i] - exact[i]) <= tolerance * t->answers.sizes[query]))
                return FAIL(BSK_NO_KERNEL,
                            "attention of %lld tokens over %lld positions gives %g for element %d "
                            "of query %lld, not %g",
                            (long long)t->call.tokens, (long long)t->call.context,
                            (double)output[i], i, (long long)query, exact[i]);
    }
    const uint32_t *words = (const void *)t->call.output.base;
    int64_t written = 0;
    for (size_t i = 0; i < t->sizes[TRIAL_OUTPUT] / 4; i++)
        written += words[i] != UINT32_MAX;
    return written <= queries * size ? BSK_OK
                                     : FAIL(BSK_NO_KERNEL, "attention writes between its outputs");
}

/* Relative L2, of the output and of the rounding model. */
static void trial_errors(const attention_trial *t, double *error, double *model_error)
{
    const int size = t->rows.value_size;
    double squares = 1e-300, ours = 0, model = 0;
    for (int64_t i = 0; i < query_count(&t->call) * size; i++) {
        const double exact = t->answers.exact[i];
        squares += exact * exact;
        ours += pow((double)output_of(t, i / size)[i % size] - exact, 2);
        model += pow(t->answers.modelled[i] - exact, 2);
    }
    *error = sqrt(ours / squares);
    *model_error = sqrt(model / squares);
}

/* The first two are those whose rounding error counts. */
static const trial_case check_cases[CHECK_TRIALS] = {
    {6, 2 * MAX_TILE + 5, 1, 1, 4},
    {6, MAX_TILE, 1, 1, 4, .outliers = true},
    {23, MAX_TILE + 43, 1, 1, 3, MASK_HOLES, .sinks = true, .heads_apart = true},
    {1, 53, 2, 2, 2, MASK_BY_HEAD, .soft_cap = 2},
    {19, 70, 1, 1, 1, .causal = true, .window = 37},
    {3, 4, 1, 3, 5, MASK_CAUSAL},
};

void attention_check_free(attention_check *check)
{
    for (int i = 0; i < CHECK_TRIALS; i++)
        trial_free(&check->trials[i]);
}

static bsk_status ready_trials(attention_check *check, const attention_rows *rows)
{
    const attention_rows *made = &check->trials[0].rows;
    if (made->keys == rows->keys && made->values == rows->values &&
        made->key_size == rows->key_size && made->value_size == rows->value_size)
        return BSK_OK;
    attention_check_free(check);
    random_source random = {1};
    bsk_status status = BSK_OK;
    for (int i = 0; i < CHECK_TRIALS && !status; i++)
        status = trial_make(&check->trials[i], rows, &check_cases[i], &random);
    if (status)
        attention_check_free(check);
    return status;
}

bsk_status check_attention(attention_check *check, const attention_rows *rows, bool rounds,
                           trial_runner *run, void *user, double *error, double *limit)
{
    bsk_status status = ready_trials(check, rows);
    for (int i = 0; i < CHECK_TRIALS && !status; i++) {
        trial_poison_output(&check->trials[i]);
        if (!(status = run(user, &check->trials[i])))
            status = trial_compare(&check->trials[i], rounds ? ROUNDED_TOLERANCE : FLOAT_TOLERANCE);
    }
    for (int i = 1; i >= 0 && !status; i--) {
        trial_errors(&check->trials[i], error, limit);
        *limit = 1.1 * *limit + 1e-5;
        if (!(*error <= *limit))
            return FAIL(BSK_NO_KERNEL, "attention's rounding error is %.2g, over the limit of %.2g",
                        *error, *limit);
    }
    return status;
}
