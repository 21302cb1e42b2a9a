#include "templates/attention/parts.h"
#include "templates/layout.h"

static cache_row describe_row(const weight_format *format, int size, const jit_target *target,
                              int products)
{
    cache_row row = {format, size, (int)ceil_div(size, target->vector_bytes / 4),
                     (int)format_row_bytes(format, size), PRODUCTS_FLOAT32};
    const bool halves = is_plain_float(format) && format->fields[0].kind == FIELD_F16 &&
                        row.bytes % target->vector_bytes == 0;
    const bool codes = format->elements == CODES_A_BLOCK && find_block_parts(format, &row.parts) &&
                       row.parts.in_order && !row.parts.offset;
    if (products == PRODUCTS_FLOAT16 ? halves : products == PRODUCTS_INT16 && codes)
        row.products = products;
    return row;
}

/* Rows that lie an odd number of vectors apart share no cache set. */
static int odd_pitch(const attention_plan *p, int vectors)
{
    return (vectors | 1) * p->vector_bytes;
}

static void plan_staging(attention_plan *p)
{
    const int per_word = p->rounds ? 2 : 1;
    p->staged_key_pitch = p->key.vectors * p->vector_bytes / per_word;
    p->staged_value_pitch = odd_pitch(p, p->value.vectors);
    p->staged_values_at = p->tile * p->staged_key_pitch;
    p->key_steps_at = p->staged_values_at + p->tile / per_word * p->staged_value_pitch;
    p->value_steps_at = p->key_steps_at + 4 * p->tile;
    p->staged_bytes = p->value_steps_at + 4 * p->tile;
}

attention_plan attention_make_plan(const weight_format *keys, int key_size,
                                   const weight_format *values, int value_size,
                                   const jit_target *target, const knob_set *knobs)
{
    const int lanes = target->vector_bytes / 4;
    const bool staged = knobs->value[ATTENTION_LANES] == LANES_QUERIES;
    const int products = knobs->value[ATTENTION_PRODUCTS];
    const int in_place = staged ? PRODUCTS_FLOAT32 : products;
    /* Weights in float16 would leave nothing of the error limit to spare. */
    const int for_values = in_place == PRODUCTS_INT16 ? in_place : PRODUCTS_FLOAT32;
    attention_plan p = {.knobs = *knobs,
                        .key = describe_row(keys, key_size, target, in_place),
                        .value = describe_row(values, value_size, target, for_values),
                        .lanes = lanes,
                        .vector_bytes = target->vector_bytes,
                        .staged = staged,
                        .strips = knobs->value[ATTENTION_STRIPS],
                        .tile = knobs->value[ATTENTION_TILE]};
    p.rounds = staged ? products == PRODUCTS_INT16
                      : p.key.products != PRODUCTS_FLOAT32 || p.value.products != PRODUCTS_FLOAT32;
    const int per_strip = staged ? lanes : 1;
    p.queries = p.strips * per_strip;
    p.outputs = p.value.vectors * per_strip;
    /* Rounded queries are followed by their step. */
    p.query_pitch = odd_pitch(&p, p.key.vectors * per_strip / (staged && p.rounds ? 2 : 1) + 1);
    p.sum_pitch = (SUM_OUTPUTS + p.outputs) * p.vector_bytes;
    p.score_pitch = odd_pitch(&p, p.tile * per_strip / lanes);
    p.query_bytes = (int64_t)p.strips * p.query_pitch;
    p.sum_bytes = (int64_t)p.strips * p.sum_pitch;
    p.scratch_bytes = (int64_t)p.strips * p.score_pitch;
    if (staged)
        plan_staging(&p);
    else if (p.rounds && products == PRODUCTS_INT16) /* a tile's keys or values, copied */
        p.scratch_bytes += round_up(p.tile * max_i64(p.key.bytes, p.value.bytes), CACHE_LINE);
    return p;
}
