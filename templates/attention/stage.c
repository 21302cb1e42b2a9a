/* Decodes a tile into scratch memory, once for all the blocks that will see it.
 *
 * Rows of keys are floats, or pairs of int16. Rows of values are floats, or each lane has an int16
 * of two neighbouring positions. A value that is not finite becomes harmless, and its key NaN: a
 * mask can then hide the position, and a query that sees it still gets a NaN. */
#include <float.h>

#include "templates/attention/parts.h"

static const float smallest_step = 1e-30f;

ir_val length_step(ir_builder *b, ir_val squares, int length)
{
    const ir_val normal = ir_binary(b, IR_ADD, squares, ir_floats(b, FLT_MIN));
    const ir_val step = times(b, ir_apply1(b, PRIM_SQRT, normal), 1 / (float)length);
    return ir_fma(b, squares, ir_floats(b, 0), step); /* the portable root may drop a NaN */
}

/* The low 16 bits hold x * factor, rounded. */
static ir_val rounded_bits(ir_builder *b, ir_val x, ir_val factor)
{
    return ir_as(b, IR_U32, ir_fma(b, x, factor, ir_floats(b, 0x1.8p23f)));
}

static ir_val join_halves(ir_builder *b, ir_val low, ir_val high)
{
    const ir_val kept = ir_immediate(b, IR_AND, low, 0xffff);
    return ir_binary(b, IR_OR, kept, ir_immediate(b, IR_SHL, high, 16));
}

ir_val pack_pair(ir_builder *b, ir_val low, ir_val high, ir_val factor)
{
    low = rounded_bits(b, low, factor);
    return join_halves(b, low, rounded_bits(b, high, factor));
}

static ir_val finite_or_zero(ir_builder *b, ir_val x, ir_val size)
{
    const ir_val finite = ir_immediate(b, IR_SUB, ir_as(b, IR_I32, size), 0x7f800000);
    return ir_select_negative(b, finite, x, ir_floats(b, 0));
}

typedef struct {
    ir_builder *b;
    const attention_plan *plan;
    row_run keys, values;
    ir_val staged, last;
    ir_val key[MAX_ROW_VECTORS], value[MAX_ROW_VECTORS];
} staging;

/* Returns the value's largest magnitudes, lane by lane. */
static ir_val decode_position(staging *s, ir_val position)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_val source = ir_min(b, position, s->last);
    decode_row(b, p, &p->value, row_in_run(b, s->values, source), 0, p->value.vectors, s->value);
    decode_row(b, p, &p->key, row_in_run(b, s->keys, source), 0, p->key.vectors, s->key);
    return largest_of(b, s->value, p->value.vectors);
}

static ir_address staged_value(const staging *s, ir_val row)
{
    return ir_past(nth(s->b, s->staged, row, s->plan->staged_value_pitch),
                   s->plan->staged_values_at);
}

static void store_all(ir_builder *b, ir_address to, const ir_val *vectors, int count)
{
    for (int v = 0; v < count; v++)
        ir_store(b, vectors_past(b, to, v), vectors[v]);
}

static void stage_floats(staging *s, ir_val first)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_val position = ir_for(b, first, ir_immediate(b, IR_ADD, first, p->lanes), 1);
    const ir_val largest = decode_position(s, position);
    for (int v = 0; v < p->value.vectors; v++)
        s->value[v] = finite_or_zero(b, s->value[v], largest);
    s->key[0] = ir_fma(b, largest, ir_floats(b, 0), s->key[0]);
    store_all(b, staged_value(s, position), s->value, p->value.vectors);
    store_all(b, nth(b, s->staged, position, p->staged_key_pitch), s->key, p->key.vectors);
    ir_end(b);
}

/* What is kept of a position between decoding and rounding, in vectors. */
enum { KEPT_SQUARES, KEPT_LARGEST, KEPT_KEY };

static int kept_pitch(const attention_plan *p)
{
    return (KEPT_KEY + p->key.vectors + p->value.vectors) * p->vector_bytes;
}

static void keep_positions(staging *s, ir_val first, ir_val kept)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_val lane = ir_repeat(b, ir_index(b, p->lanes));
    const ir_val largest = decode_position(s, ir_binary(b, IR_ADD, first, lane));
    ir_val squares = times(b, largest, 0);
    for (int v = 0; v < p->key.vectors; v++)
        squares = ir_fma(b, s->key[v], s->key[v], squares);
    const ir_address to = nth(b, kept, lane, kept_pitch(p));
    store_all(b, to, (ir_val[]){[KEPT_SQUARES] = squares, [KEPT_LARGEST] = largest}, KEPT_KEY);
    store_all(b, vectors_past(b, to, KEPT_KEY), s->key, p->key.vectors);
    store_all(b, vectors_past(b, to, KEPT_KEY + p->key.vectors), s->value, p->value.vectors);
    ir_end(b);
}

/* Folds one kept vector of `count` positions, until each lane is a position's sum or maximum. */
static ir_val fold_kept(const staging *s, ir_address kept, int which, int count)
{
    ir_builder *b = s->b;
    if (count == 1)
        return load_floats(b, vectors_past(b, kept, which));
    ir_val halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] =
            fold_kept(s, strip_of(kept, i * count / 2, kept_pitch(s->plan)), which, count / 2);
    if (which == KEPT_SQUARES)
        return ir_apply2(b, PRIM_ADD_PAIRS, halves[0], halves[1]);
    unzip(b, halves, 2, 1);
    return ir_as(b, IR_F32, ir_apply2(b, PRIM_MAX, halves[0], halves[1]));
}

/* Returns where its reciprocals are. */
static ir_val store_steps(const staging *s, int table_at, ir_val first, ir_val steps)
{
    ir_builder *b = s->b;
    const ir_val factors = ir_stack(b, b->target->vector_bytes);
    ir_store(b, ir_past(nth(b, s->staged, first, 4), table_at), steps);
    ir_store(b, ir_at(factors, 0), ir_binary(b, IR_DIV, ir_floats(b, 1), steps));
    return factors;
}

static void round_key(const staging *s, ir_address from, ir_val factor, ir_address to)
{
    ir_builder *b = s->b;
    for (int v = 0; v < s->plan->key.vectors; v++) {
        const ir_val x = ir_binary(b, IR_MUL, load_floats(b, vectors_past(b, from, v)), factor);
        ir_write(b, PRIM_STORE_I16, strip_of(to, v, 2 * s->plan->lanes),
                 ir_apply1(b, PRIM_ROUND, x));
    }
}

/* The steps of a vector of positions are found together, between two loops over those. */
static void stage_integers(staging *s, ir_val first)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_address kept = ir_at(ir_stack(b, (int64_t)p->lanes * kept_pitch(p)), 0);
    keep_positions(s, first, kept.base);
    const ir_val key_steps =
        length_step(b, fold_kept(s, kept, KEPT_SQUARES, p->lanes), STAGED_KEY_LENGTH);
    const ir_val key_factors = store_steps(s, p->key_steps_at, first, key_steps);
    const ir_val largest = fold_kept(s, kept, KEPT_LARGEST, p->lanes);
    const ir_val value_steps =
        ir_fma(b, finite_or_zero(b, largest, largest), ir_floats(b, 1.0f / LARGEST_STAGED_VALUE),
               ir_floats(b, smallest_step));
    const ir_val value_factors = store_steps(s, p->value_steps_at, first, value_steps);

    const ir_val lane = ir_for(b, ir_index(b, 0), ir_index(b, p->lanes), 2);
    const ir_val position = ir_binary(b, IR_ADD, first, lane);
    const ir_address keys = nth(b, s->staged, position, p->staged_key_pitch);
    const ir_address values = staged_value(s, ir_immediate(b, IR_SHR, position, 1));
    const ir_address from = vectors_past(b, nth(b, kept.base, lane, kept_pitch(p)), KEPT_KEY);
    ir_val factors[2], rounded[2];
    for (int i = 0; i < 2; i++) {
        const ir_val factor = broadcast_float(b, strip_of(nth(b, key_factors, lane, 4), i, 4));
        round_key(s, strip_of(from, i, kept_pitch(p)), factor,
                  strip_of(keys, i, p->staged_key_pitch));
        factors[i] = broadcast_float(b, strip_of(nth(b, value_factors, lane, 4), i, 4));
    }
    for (int v = 0; v < p->value.vectors; v++) {
        const ir_address at = vectors_past(b, from, p->key.vectors + v);
        for (int i = 0; i < 2; i++)
            rounded[i] =
                rounded_bits(b, load_floats(b, strip_of(at, i, kept_pitch(p))), factors[i]);
        ir_store(b, vectors_past(b, values, v), join_halves(b, rounded[0], rounded[1]));
    }
    ir_end(b);
}

void build_stage(ir_builder *b, const attention_plan *p)
{
    staging s = {.b = b, .plan = p};
    ir_function(b, "stage");
    s.keys = row_argument(b, TILE_KEYS);
    s.values = row_argument(b, TILE_VALUES);
    s.staged = ir_arg(b, IR_PTR, TILE_STAGED);
    const ir_val count = ir_arg(b, IR_I64, TILE_COUNT);
    s.last = ir_immediate(b, IR_SUB, count, 1);
    (p->rounds ? stage_integers : stage_floats)(&s, ir_for(b, ir_index(b, 0), count, p->lanes));
    ir_end(b);
    ir_end(b);
}
