/* Between floats and a format's blocks, on the context's threads. */
#include <math.h>
#include <stdatomic.h>

#include "runtime/context.h"
#include "runtime/formats/quantizer.h"

enum { WEIGHTS_A_TURN = FORMAT_MAX_ELEMENTS };

/* One of `source` and `target` holds floats, and the other blocks. */
typedef struct {
    const weight_format *format;
    const format_traits *traits;
    const quantizer *q; /* NULL to decode */
    const void *source;
    void *target;
    int64_t blocks;
    _Atomic int64_t next;
} conversion;

static void convert_block(const conversion *c, int64_t block)
{
    const int64_t element = block * c->format->elements, byte = block * c->format->bytes;
    if (c->q) {
        quantize_block(c->q, (const float *)c->source + element, (uint8_t *)c->target + byte);
        return;
    }
    double exact[FORMAT_MAX_ELEMENTS];
    format_decode(c->format, (const uint8_t *)c->source + byte, exact);
    for (int i = 0; i < c->format->elements; i++)
        ((float *)c->target)[element + i] = (float)exact[i];
}

static void convert_blocks(void *work, int thread)
{
    conversion *c = work;
    const int64_t turn = WEIGHTS_A_TURN / c->format->elements;
    for (int64_t first; (first = atomic_fetch_add(&c->next, turn)) < c->blocks;)
        for (int64_t block = first; block < min_i64(first + turn, c->blocks); block++)
            convert_block(c, block);
}

static bsk_status start(bsk_context *context, const char *name, int64_t count, size_t size,
                        conversion *c)
{
    const format_entry *entry;
    const bsk_status status = find_format(context, name, &entry);
    if (status)
        return status;
    const weight_format *format = c->format = entry->format;
    c->traits = &entry->layout.traits;
    c->blocks = count / format->elements;
    if (count < 0 || count % format->elements)
        return FAIL(BSK_INVALID, "%lld weights are not a whole number of %s blocks, which have %d",
                    (long long)count, format->name, format->elements);
    if (size % (size_t)format->bytes || size / (size_t)format->bytes != (size_t)c->blocks)
        return FAIL(BSK_INVALID, "%lld weights in %s take %.0f bytes, not %zu", (long long)count,
                    format->name, (double)c->blocks * format->bytes, size);
    return BSK_OK;
}

static bsk_status check_for_quantizing(const conversion *c, quantizer *q)
{
    const char *problem = quantizer_make(c->traits, q);
    if (problem)
        return FAIL(BSK_UNSUPPORTED, "cannot quantize to %s: %s", c->format->name, problem);
    const float *weights = c->source;
    for (int64_t i = 0; i < c->blocks * c->format->elements; i++)
        if (!isfinite(weights[i]))
            return FAIL(BSK_INVALID, "weight %lld is %s", (long long)i,
                        isnan(weights[i]) ? "not a number" : "infinite");
    return BSK_OK;
}

bsk_status bsk_quantize(bsk_context *context, const char *format, const float *weights,
                        int64_t count, void *bytes, size_t size)
{
    REQUIRE(context);
    REQUIRE(weights);
    REQUIRE(bytes);
    quantizer q = {0};
    conversion c = {.q = &q, .source = weights, .target = bytes};
    context_enter(context);
    bsk_status status = start(context, format, count, size, &c);
    if (!status && !(status = check_for_quantizing(&c, &q)))
        pool_run(context->pool, convert_blocks, &c);
    quantizer_free(&q);
    return context_leave(context, status);
}

bsk_status bsk_dequantize(bsk_context *context, const char *format, const void *bytes, size_t size,
                          float *weights, int64_t count)
{
    REQUIRE(context);
    REQUIRE(bytes);
    REQUIRE(weights);
    conversion c = {.source = bytes, .target = weights};
    context_enter(context);
    const bsk_status status = start(context, format, count, size, &c);
    if (!status)
        pool_run(context->pool, convert_blocks, &c);
    return context_leave(context, status);
}
