/* Finding a slice's weights, and unpacking them to scratch memory. */
#include "templates/matmul_parts.h"
#include "templates/numbers.h"
#include "templates/pack.h"

ir_val panel_start(const weight_slice *s, ir_val panel)
{
    return ir_element(s->b, s->packed[0], ir_min(s->b, panel, s->last_panel), s->panel_bytes);
}

weight_cursor block_cursor(const weight_slice *s, ir_val block)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    weight_cursor at = {0};
    const ir_val offset = ir_immediate(b, IR_MUL, block, (int64_t)p->layout->bytes * p->lanes);
    for (int r = 0; r < s->panels; r++)
        at.packed[r] = ir_binary(b, IR_ADD, s->packed[r], offset);
    if (p->unpacked)
        at.header = at.unpacked =
            ir_element(b, s->unpacked, block, ir_index(b, p->unpacked_block_bytes));
    else if (p->header_bytes)
        at.header = ir_stack(b, p->header_bytes);
    return at;
}

static int slots_per_chunk(const matmul_plan *p)
{
    return p->groups * (1 + p->has_offset);
}

weight_cursor advance_cursor(const weight_slice *s, const weight_cursor *from, ir_val index,
                             int elements)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    weight_cursor at = *from;
    const ir_val offset =
        ir_immediate(b, IR_MUL, index, p->layout->chunk_bytes * p->lanes * elements / CHUNK);
    for (int r = 0; r < s->panels; r++)
        at.packed[r] = ir_binary(b, IR_ADD, from->packed[r], offset);
    if (p->unpacked)
        at.unpacked = ir_element(b, from->unpacked, index,
                                 ir_index(b, p->unpacked_chunk_bytes * elements / CHUNK));
    if (p->header_bytes && elements >= CHUNK)
        at.header = ir_element(
            b, from->header, index,
            ir_index(
                b,
                vector_at(b, at.header, slots_per_chunk(p) * p->panels * elements / CHUNK).offset));
    return at;
}

ir_address header_slot(const weight_slice *s, const weight_cursor *at, header_part part, int group,
                       int panel)
{
    const matmul_plan *p = s->plan;
    const int slot = part >= SLOT_BLOCK
                         ? p->chunks * slots_per_chunk(p) + (int)(part - SLOT_BLOCK) + group
                         : group * (1 + p->has_offset) + (int)part;
    return vector_at(s->b, at->header, slot * p->panels + panel);
}

ir_val load_real(ir_builder *b, const format_field *field, ir_address at)
{
    if (field->kind == FIELD_F16)
        return ir_read(b, PRIM_LOAD_F16, at);
    return field_numbers(b, field, load_word(b, at, field->bits / 8));
}

static ir_val bare_weights(const weight_slice *s, const weight_cursor *at, int panel, int index)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const format_field *code = p->layout->traits.code;
    if (p->columns == 2)
        return load_word(b, vector_at(b, at->packed[panel], index), 4);
    if (code->kind != FIELD_BF16)
        return load_real(b, code,
                         ir_at(at->packed[panel], (int64_t)index * code->bits / 8 * p->lanes));
    const ir_val two = load_word(b, vector_at(b, at->packed[panel], index / 2), 4);
    return index % 2 ? ir_immediate(b, IR_AND, two, 0xffff0000) : shift_bits(b, two, 16);
}

ir_val load_header(const weight_slice *s, const weight_cursor *at, header_part part, int group,
                   int panel)
{
    return ir_load(s->b, ir_vector(s->b, IR_F32), header_slot(s, at, part, group, panel));
}

/* A column of whole float weights, from its step. */
static ir_val dequantize(const weight_slice *s, const weight_cursor *at, int panel, int column,
                         ir_val step)
{
    const int group = column / s->plan->layout->group;
    const ir_val value = step_value(s, step, column % STEP);
    const ir_val scale = load_header(s, at, SLOT_SCALE, group, panel);
    if (!s->plan->has_offset)
        return ir_binary(s->b, IR_MUL, value, scale);
    return ir_fma(s->b, value, scale, load_header(s, at, SLOT_OFFSET, group, panel));
}

ir_address unpacked_slot(const weight_slice *s, const weight_cursor *at, int panel, int index)
{
    return ir_past(vector_at(s->b, at->unpacked, index * s->plan->panels + panel),
                   s->plan->header_bytes);
}

ir_val load_weights(const weight_slice *s, const weight_cursor *at, int panel, int index)
{
    const matmul_plan *p = s->plan;
    if (p->unpacked)
        return ir_load(s->b, ir_vector(s->b, p->integer ? IR_U32 : IR_F32),
                       unpacked_slot(s, at, panel, index));
    if (p->layout->traits.bare)
        return bare_weights(s, at, panel, index);
    if (p->integer)
        return decode_step(s, at, panel, index);
    return dequantize(s, at, panel, index, decode_step(s, at, panel, index / STEP));
}

void weave(ir_builder *b, ir_type type, ir_address first, ir_address second)
{
    const ir_val x = ir_load(b, type, first), y = ir_load(b, type, second);
    const ir_val crossed = ir_binary(b, IR_XOR, shift_bits(b, x, -16), y);
    const ir_val difference = ir_immediate(b, IR_AND, crossed, 0xffff);
    ir_store(b, first, ir_binary(b, IR_XOR, x, shift_bits(b, difference, 16)));
    ir_store(b, second, ir_binary(b, IR_XOR, y, difference));
}

static void weave_block(const weight_slice *s, const weight_cursor *block)
{
    ir_builder *b = s->b;
    const ir_type words = ir_vector(b, IR_U32);
    const weight_cursor at =
        advance_cursor(s, block, ir_repeat(b, ir_index(b, s->plan->chunks / 2)), 2 * CHUNK);
    weave(b, words, header_slot(s, &at, SLOT_SCALE, 0, 0), header_slot(s, &at, SLOT_SCALE, 1, 0));
    const ir_address first = unpacked_slot(s, &at, 0, 0);
    const int64_t chunk = s->plan->unpacked_chunk_bytes;
    const ir_val codes =
        ir_for(b, first.base, ir_immediate(b, IR_ADD, first.base, chunk), chunk / STEPS);
    weave(b, words, ir_at(codes, first.offset), ir_at(codes, first.offset + chunk));
    ir_end(b);
    ir_end(b);
}

/* Stores a step and the one before it, once it has both. */
static void store_paired(const weight_slice *s, const weight_cursor *at, ir_val *steps, int step)
{
    if (step % 2 == 0)
        return;
    pair_steps(s->b, &steps[step - 1]);
    for (int i = step - 1; i <= step; i++)
        ir_store(s->b, unpacked_slot(s, at, 0, i), steps[i]);
}

/* Each byte ends up within its range, so one multiply of the lane serves all four. */
static ir_val scale_step(const weight_slice *s, const weight_cursor *at, int step, ir_val forms)
{
    ir_builder *b = s->b;
    const code_plan *codes = &s->plan->codes;
    const ir_val scale = load_header(s, at, SLOT_SCALE, step * STEP / s->plan->layout->group, 0);
    const ir_val values =
        ir_immediate(b, IR_ADD, ir_as(b, IR_I32, forms), (int64_t)codes->bias * EACH_BYTE);
    const ir_val scaled = ir_binary(b, IR_MUL, values, ir_as(b, IR_I32, scale));
    return ir_immediate(b, IR_ADD, scaled, (int64_t)(codes->centre + codes->lowered) * EACH_BYTE);
}

static void unpack_chunk(const weight_slice *s, const weight_cursor *at)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const bool bare = p->layout->traits.bare;
    ir_val steps[STEPS];
    for (int i = 0; i < STEPS; i++) {
        steps[i] = bare ? bare_weights(s, at, 0, i) : decode_step(s, at, 0, i);
        if (p->scaled_codes)
            steps[i] = scale_step(s, at, i, steps[i]);
        if (p->codes.lowered)
            steps[i] = ir_immediate(b, IR_SUB, ir_as(b, IR_U8, steps[i]), p->codes.lowered);
        if (p->matrix == MATRIX_PAIRS)
            store_paired(s, at, steps, i);
        else if (p->integer || bare)
            ir_store(b, unpacked_slot(s, at, 0, i), steps[i]);
        else
            for (int column = i * STEP; column < (i + 1) * STEP; column++)
                ir_store(b, unpacked_slot(s, at, 0, column),
                         dequantize(s, at, 0, column, steps[i]));
    }
}

static void unpack_block(const weight_slice *s, const weight_cursor *block)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const int elements = p->layout->traits.bare ? STEPS : CHUNK; /* eight vectors in either case */

    decode_header(s, block);
    for (int chunk = 0; chunk < p->chunks && p->layout->whole; chunk++) {
        weight_cursor at = advance_cursor(s, block, ir_index(b, chunk), CHUNK);
        enter_chunk(s, &at, chunk);
        unpack_chunk(s, &at);
    }
    if (!p->layout->whole) {
        const weight_cursor at = advance_cursor(
            s, block, ir_repeat(b, ir_index(b, p->layout->elements / elements)), elements);
        unpack_chunk(s, &at);
        ir_end(b);
    }

    if (p->weave > 1)
        weave_block(s, block);
}

void unpack_slice(const weight_slice *s)
{
    ir_builder *b = s->b;
    weight_slice one = *s;
    const ir_val panel = ir_repeat(b, ir_index(b, s->panels));
    one.panels = 1;
    one.packed[0] = panel_start(s, panel);
    one.unpacked = ir_element(b, s->unpacked, panel, ir_index(b, b->target->vector_bytes));
    const weight_cursor block = block_cursor(&one, ir_repeat(b, s->blocks));
    unpack_block(&one, &block);
    ir_end(b);
    ir_end(b);
}

void prefetch_weights(const weight_slice *s, ir_val index, int elements)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    if (!p->knobs.value[KNOB_PREFETCH])
        return;
    const int64_t most =
        p->knobs.value[KNOB_PREFETCH] == PREFETCH_SPARSE
            ? 1
            : ceil_div((int64_t)p->layout->bytes * p->lanes * elements, p->layout->elements);
    const ir_val done = ir_binary(b, IR_MUL, index, ir_immediate(b, IR_MUL, s->pace, elements));
    const ir_val ahead = ir_binary(b, IR_ADD, s->lead, shift_bits(b, done, -PACE_SHIFT));
    for (int r = 0; r < s->panels; r++) {
        const ir_val first = ir_binary(b, IR_ADD, s->packed[r], ahead);
        for (int offset = 0; offset < most; offset += 64)
            ir_read(b, PRIM_PREFETCH_FAR, ir_at(first, offset));
    }
}
