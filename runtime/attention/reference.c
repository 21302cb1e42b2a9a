#include "runtime/attention/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/worker/reference.h"
#include "templates/attention/attention.h"

/* One head of the cache, decoded. */
typedef struct {
    const attention_rows *rows;
    const attention_call *call;
    int64_t sequence;
    double *keys, *values, *largest, *weights;
} decoded_head;

static void decode_row(const weight_format *format, const uint8_t *bytes, int size, double *row)
{
    for (int i = 0; i < size; i += format->elements, bytes += format->bytes)
        format_decode(format, bytes, row + i);
}

static void decode_head(const decoded_head *h, int64_t kv_head)
{
    const attention_rows *rows = h->rows;
    for (int64_t at = 0; at < h->call->context; at++) {
        double *value = h->values + at * rows->value_size;
        decode_row(rows->keys, attention_row(&h->call->k, h->sequence, kv_head, at), rows->key_size,
                   h->keys + at * rows->key_size);
        decode_row(rows->values, attention_row(&h->call->v, h->sequence, kv_head, at),
                   rows->value_size, value);
        h->largest[at] = 0;
        for (int i = 0; i < rows->value_size; i++)
            h->largest[at] = fmax(h->largest[at], fabs(value[i]));
    }
}

/* The significant bits that the model keeps of what meets this format. */
static int model_bits(const weight_format *format)
{
    const field_kind kind = format->elements > 1 ? FIELD_F16 : format->fields[0].kind;
    return kind == FIELD_F16 ? 11 : kind == FIELD_BF16 ? 8 : 24;
}

static double round_to_bits(double x, int bits)
{
    const double split = x * (double)((1LL << (53 - bits)) + 1);
    return split - (split - x);
}

static void model_query(const attention_rows *rows, const float *query, float *rounded)
{
    if (rows->keys->elements > 1)
        reference_round(query, rows->key_size, 32, rounded);
    else
        for (int i = 0; i < rows->key_size; i++)
            rounded[i] = (float)round_to_bits((double)query[i], model_bits(rows->keys));
}

static double bias_at(const decoded_head *h, int64_t head, int64_t token, int64_t position)
{
    const attention_call *call = h->call;
    const int64_t age = call->context - call->tokens + token - position;
    if (call->causal && (age < 0 || (call->window && age >= call->window)))
        return -HUGE_VAL;
    uint16_t bits = 0;
    if (call->mask.base)
        memcpy(&bits, attention_row(&call->mask, h->sequence, head, token) + 2 * position, 2);
    return bits ? field_number(&(format_field){.kind = FIELD_F16, .bits = 16}, bits) : 0;
}

static double score_at(const decoded_head *h, const float *query, int64_t position)
{
    const double *key = h->keys + position * h->rows->key_size, cap = (double)h->call->soft_cap;
    double score = 0;
    for (int i = 0; i < h->rows->key_size; i++)
        score += (double)query[i] * key[i];
    score *= (double)h->call->scale;
    return cap != 0 ? cap * tanh(score / cap) : score;
}

/* Returns the query's size, as in attention_answers. Weights keep `bits` bits. */
static double attend(const decoded_head *h, const float *query, int64_t head, int64_t token,
                     int bits, double *output)
{
    const attention_call *call = h->call;
    const int size = h->rows->value_size;
    const double sink = call->sinks ? (double)call->sinks[head] : -HUGE_VAL;
    double most = sink;
    for (int64_t at = 0; at < call->context; at++) {
        const double bias = bias_at(h, head, token, at);
        h->weights[at] = bias == -HUGE_VAL ? bias : score_at(h, query, at) + bias;
        most = fmax(most, h->weights[at]);
    }
    double total = sink == -HUGE_VAL ? 0 : exp(sink - most), largest = 0;
    memset(output, 0, (size_t)size * sizeof *output);
    for (int64_t at = 0; at < call->context; at++) {
        if (h->weights[at] == -HUGE_VAL)
            continue;
        const double weight = exp(h->weights[at] - most), rounded = round_to_bits(weight, bits);
        total += weight;
        largest += weight * h->largest[at];
        for (int i = 0; i < size; i++)
            output[i] += rounded * h->values[at * size + i];
    }
    for (int i = 0; i < size && total != 0; i++)
        output[i] /= total;
    return total != 0 ? largest / total : 0;
}

static void answer_query(const decoded_head *h, int64_t head, int64_t token,
                         const attention_answers *answers)
{
    const attention_call *call = h->call;
    const int64_t index =
        (h->sequence * call->tokens + token) * call->kv_heads * call->group + head;
    const int64_t first = index * h->rows->value_size;
    float query[ATTENTION_MAX_HEAD], rounded[ATTENTION_MAX_HEAD];
    memcpy(query, attention_row(&call->q, h->sequence, head, token), 4 * (size_t)h->rows->key_size);
    const double size = attend(h, query, head, token, 52, answers->exact + first);
    if (answers->sizes)
        answers->sizes[index] = size;
    if (!answers->modelled)
        return;
    model_query(h->rows, query, rounded);
    attend(h, rounded, head, token, model_bits(h->rows->values), answers->modelled + first);
}

bsk_status attention_reference(const attention_rows *rows, const attention_call *call,
                               const attention_answers *answers)
{
    decoded_head h = {.rows = rows, .call = call};
    const int64_t doubles = call->context * (rows->key_size + rows->value_size + 2) + 1;
    if (!(h.keys = calloc((size_t)doubles, sizeof(double))))
        return OUT_OF_MEMORY();
    h.values = h.keys + call->context * rows->key_size;
    h.largest = h.values + call->context * rows->value_size;
    h.weights = h.largest + call->context;
    for (; h.sequence < call->sequences; h.sequence++) {
        for (int64_t head = 0; head < call->kv_heads * call->group; head++) {
            if (head % call->group == 0)
                decode_head(&h, head / call->group);
            for (int64_t token = 0; token < call->tokens; token++)
                answer_query(&h, head, token, answers);
        }
    }
    free(h.keys);
    return BSK_OK;
}
