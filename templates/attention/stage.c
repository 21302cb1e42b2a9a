/* Decodes a tile into scratch memory, once for all the blocks that will see it.
 *
 * Rows of keys are floats, or pairs of int16. Rows of values are floats, or each lane has an int16
 * of two neighbouring positions. A value that is not finite becomes harmless, and its key NaN: a
 * mask can then hide the position, and a query that sees it still gets a NaN. */
#include <float.h>

#include "templates/attention/parts.h"

static const float smallest_step = 1e-30f;

/* Rows have a length of 46,000 at most, whose square is below 2^31. */
ir_val dot_step(ir_builder *b, ir_val squares, ir_val largest)
{
    const ir_val normal = ir_binary(b, IR_ADD, squares, ir_floats(b, FLT_MIN));
    const ir_val by_length = times(b, ir_apply1(b, PRIM_SQRT, normal), 1 / 46000.0f);
    const ir_val step = ir_apply2(b, PRIM_FMAX, by_length, times(b, largest, 1 / 32767.0f));
    return ir_fma(b, squares, ir_floats(b, 0), step); /* the maximum may drop a NaN */
}

/* The low 16 bits hold x * factor, rounded. */
static ir_val rounded_bits(ir_builder *b, ir_val x, ir_val factor)
{
    return ir_as(b, IR_U32, ir_fma(b, x, factor, ir_floats(b, 0x1.8p23f)));
}

ir_val pack_pair(ir_builder *b, ir_val low, ir_val high, ir_val factor)
{
    const ir_val kept = ir_immediate(b, IR_AND, rounded_bits(b, low, factor), 0xffff);
    return ir_binary(b, IR_OR, kept, ir_immediate(b, IR_SHL, rounded_bits(b, high, factor), 16));
}

static ir_val finite_or_zero(ir_builder *b, ir_val x, ir_val size)
{
    const ir_val finite = ir_immediate(b, IR_SUB, ir_as(b, IR_I32, size), 0x7f800000);
    return ir_select_negative(b, finite, x, ir_floats(b, 0));
}

typedef struct {
    ir_builder *b;
    const attention_plan *plan;
    ir_val staged, position;
    ir_val row[MAX_ROW_VECTORS];
} staging;

/* The two that take values return the largest magnitudes, and the two that take keys get them. */
static ir_val float_values(const staging *s)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_address to =
        ir_past(nth(b, s->staged, s->position, p->staged_value_pitch), p->staged_values_at);
    const ir_val largest = largest_of(b, s->row, p->value.vectors);
    for (int v = 0; v < p->value.vectors; v++)
        ir_store(b, vectors_past(b, to, v), finite_or_zero(b, s->row[v], largest));
    return largest;
}

static void float_keys(const staging *s, ir_val largest_value)
{
    ir_builder *b = s->b;
    const ir_address to = nth(b, s->staged, s->position, s->plan->staged_key_pitch);
    ir_store(b, to, ir_fma(b, largest_value, ir_floats(b, 0), s->row[0]));
    for (int v = 1; v < s->plan->key.vectors; v++)
        ir_store(b, vectors_past(b, to, v), s->row[v]);
}

/* Returns its reciprocal. */
static ir_val store_step(const staging *s, int table_at, ir_val step)
{
    const ir_address to = ir_past(nth(s->b, s->staged, s->position, 4), table_at);
    ir_store(s->b, to, ir_lane(s->b, step, 0));
    return ir_binary(s->b, IR_DIV, ir_floats(s->b, 1), step);
}

/* Each position enters the high halves, and moves the one before it to the low. */
static ir_val integer_values(const staging *s)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    const ir_val pair = ir_immediate(b, IR_SHR, s->position, 1);
    const ir_address to =
        ir_past(nth(b, s->staged, pair, p->staged_value_pitch), p->staged_values_at);
    const ir_val largest =
        ir_as(b, IR_F32, ir_apply1(b, PRIM_MAX_LANES, largest_of(b, s->row, p->value.vectors)));
    const ir_val step =
        ir_fma(b, finite_or_zero(b, largest, largest), ir_floats(b, 1.0f / LARGEST_STAGED_VALUE),
               ir_floats(b, smallest_step));
    const ir_val factor = store_step(s, p->value_steps_at, step);
    for (int v = 0; v < p->value.vectors; v++) {
        const ir_address at = vectors_past(b, to, v);
        const ir_val low = ir_immediate(b, IR_SHR, ir_load(b, ir_vector(b, IR_U32), at), 16);
        const ir_val high = ir_immediate(b, IR_SHL, rounded_bits(b, s->row[v], factor), 16);
        ir_store(b, at, ir_binary(b, IR_OR, low, high));
    }
    return largest;
}

static void integer_keys(const staging *s, ir_val largest_value)
{
    ir_builder *b = s->b;
    const attention_plan *p = s->plan;
    ir_val squares = times(b, largest_value, 0);
    for (int v = 0; v < p->key.vectors; v++)
        squares = ir_fma(b, s->row[v], s->row[v], squares);
    squares = ir_apply1(b, PRIM_FSUM_LANES, squares);
    const ir_val largest =
        ir_as(b, IR_F32, ir_apply1(b, PRIM_MAX_LANES, largest_of(b, s->row, p->key.vectors)));
    const ir_val factor = store_step(s, p->key_steps_at, dot_step(b, squares, largest));
    ir_address to = nth(b, s->staged, s->position, p->staged_key_pitch);
    for (int v = 0; v < p->key.vectors; v++, to = ir_past(to, 2 * (int64_t)p->lanes))
        ir_write(b, PRIM_STORE_I16, to,
                 ir_apply1(b, PRIM_ROUND, ir_binary(b, IR_MUL, s->row[v], factor)));
}

void build_stage(ir_builder *b, const attention_plan *p)
{
    staging s = {.b = b, .plan = p};
    ir_function(b, "stage");
    const row_run keys = row_argument(b, TILE_KEYS), values = row_argument(b, TILE_VALUES);
    const ir_val last = ir_immediate(b, IR_SUB, ir_arg(b, IR_I64, TILE_COUNT), 1);
    s.staged = ir_arg(b, IR_PTR, TILE_STAGED);
    s.position =
        ir_repeat(b, ir_immediate(b, IR_ADD, ir_immediate(b, IR_OR, last, p->lanes - 1), 1));
    const ir_val source = ir_min(b, s.position, last);
    decode_row(b, p, &p->value, row_in_run(b, values, source), 0, p->value.vectors, s.row);
    const ir_val largest_value = (p->rounds ? integer_values : float_values)(&s);
    decode_row(b, p, &p->key, row_in_run(b, keys, source), 0, p->key.vectors, s.row);
    (p->rounds ? integer_keys : float_keys)(&s, largest_value);
    ir_end(b);
    ir_end(b);
}
