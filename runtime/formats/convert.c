/* Between floats and a format's blocks, on the context's threads. */
#include <math.h>

#include "runtime/context.h"
#include "runtime/formats/quantizer.h"

enum { WEIGHTS_A_TURN = FORMAT_MAX_ELEMENTS };

typedef struct {
    const quantizer *q;
    const float *weights;
    uint8_t *bytes;
} quantizing;

typedef struct {
    const weight_format *format;
    const uint8_t *bytes;
    float *weights;
} decoding;

static void quantize_one(const void *work, int64_t block)
{
    const quantizing *w = work;
    const weight_format *format = w->q->traits->format;
    quantize_block(w->q, w->weights + block * format->elements, w->bytes + block * format->bytes);
}

static void decode_one(const void *work, int64_t block)
{
    const decoding *w = work;
    double exact[FORMAT_MAX_ELEMENTS];
    format_decode(w->format, w->bytes + block * w->format->bytes, exact);
    for (int i = 0; i < w->format->elements; i++)
        w->weights[block * w->format->elements + i] = (float)exact[i];
}

static bsk_status find_sized_format(bsk_context *context, const char *name, int64_t count,
                                    size_t size, const format_entry **entry)
{
    const bsk_status status = find_format(context, name, entry);
    if (status)
        return status;
    const weight_format *format = (*entry)->format;
    const int64_t blocks = count / format->elements;
    if (count < 0 || count % format->elements)
        return FAIL(BSK_INVALID, "%lld weights are not a whole number of %s blocks, which have %d",
                    (long long)count, format->name, format->elements);
    if (size % (size_t)format->bytes || size / (size_t)format->bytes != (size_t)blocks)
        return FAIL(BSK_INVALID, "%lld weights in %s take %.0f bytes, not %zu", (long long)count,
                    format->name, (double)blocks * format->bytes, size);
    return BSK_OK;
}

static bsk_status quantize(thread_pool *pool, const format_entry *entry, const float *weights,
                           int64_t count, void *bytes)
{
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(weights[i]))
            return FAIL(BSK_INVALID, "weight %lld is %s", (long long)i,
                        isnan(weights[i]) ? "not a number" : "infinite");
    quantizer q;
    const char *problem = quantizer_make(&entry->layout.traits, &q);
    if (!problem)
        pool_for(pool, count / entry->format->elements, WEIGHTS_A_TURN / entry->format->elements,
                 quantize_one, &(quantizing){&q, weights, bytes});
    quantizer_free(&q);
    return problem
               ? FAIL(BSK_UNSUPPORTED, "cannot quantize to %s: %s", entry->format->name, problem)
               : BSK_OK;
}

bsk_status bsk_quantize(bsk_context *context, const char *format, const float *weights,
                        int64_t count, void *bytes, size_t size)
{
    REQUIRE(context);
    REQUIRE(weights);
    REQUIRE(bytes);
    const format_entry *entry;
    context_enter(context);
    const bsk_status status = find_sized_format(context, format, count, size, &entry);
    return context_leave(context,
                         status ? status : quantize(context->pool, entry, weights, count, bytes));
}

bsk_status bsk_dequantize(bsk_context *context, const char *format, const void *bytes, size_t size,
                          float *weights, int64_t count)
{
    REQUIRE(context);
    REQUIRE(bytes);
    REQUIRE(weights);
    const format_entry *entry;
    context_enter(context);
    const bsk_status status = find_sized_format(context, format, count, size, &entry);
    if (!status)
        pool_for(context->pool, count / entry->format->elements,
                 WEIGHTS_A_TURN / entry->format->elements, decode_one,
                 &(decoding){entry->format, bytes, weights});
    return context_leave(context, status);
}
