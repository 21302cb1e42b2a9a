#include "templates/attention/parts.h"
#include "templates/layout.h"

static cache_row describe_row(const weight_format *format, int size, int lanes)
{
    return (cache_row){format, size, (int)ceil_div(size, lanes),
                       (int)format_row_bytes(format, size)};
}

/* Rows that lie an odd number of vectors apart share no cache set. */
static int odd_pitch(const attention_plan *p, int vectors)
{
    return (vectors | 1) * p->vector_bytes;
}

static void plan_staging(attention_plan *p)
{
    const int per_word = p->integer ? 2 : 1;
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
    attention_plan p = {.knobs = *knobs,
                        .key = describe_row(keys, key_size, lanes),
                        .value = describe_row(values, value_size, lanes),
                        .lanes = lanes,
                        .vector_bytes = target->vector_bytes,
                        .staged = knobs->value[ATTENTION_LANES] == LANES_QUERIES,
                        .integer = knobs->value[ATTENTION_PRODUCTS] == PRODUCTS_INT16,
                        .strips = knobs->value[ATTENTION_STRIPS],
                        .tile = knobs->value[ATTENTION_TILE]};
    const int per_strip = p.staged ? lanes : 1;
    p.queries = p.strips * per_strip;
    p.outputs = p.value.vectors * per_strip;
    /* Integer queries are followed by their step. */
    p.query_pitch = odd_pitch(&p, p.key.vectors * per_strip / (p.integer ? 2 : 1) + p.integer);
    p.sum_pitch = (SUM_OUTPUTS + p.outputs) * p.vector_bytes;
    p.score_pitch = odd_pitch(&p, p.tile * per_strip / lanes);
    p.query_bytes = (int64_t)p.strips * p.query_pitch;
    p.sum_bytes = (int64_t)p.strips * p.sum_pitch;
    p.scratch_bytes = (int64_t)p.strips * p.score_pitch;
    if (p.staged)
        plan_staging(&p);
    return p;
}
