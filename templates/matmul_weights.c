/* Finding a slice's weights, decoding their codes, and unpacking them to scratch memory. */
#include "templates/matmul_parts.h"
#include "templates/pack.h"

weight_cursor block_cursor(const weight_slice *s, ir_val block)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    weight_cursor at = {0};
    const ir_val offset = ir_immediate(b, IR_MUL, block, (int64_t)p->layout->bytes * p->lanes);
    for (int r = 0; r < p->panels; r++)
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
    for (int r = 0; r < p->panels; r++)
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
    const int slot = part >= SLOT_BLOCK_SCALE
                         ? p->chunks * slots_per_chunk(p) + (int)(part - SLOT_BLOCK_SCALE) + group
                         : group * (1 + p->has_offset) + (int)part;
    return vector_at(s->b, at->header, slot * p->panels + panel);
}

ir_val load_real(ir_builder *b, const format_field *field, ir_address at)
{
    if (field->kind == FIELD_F16)
        return ir_read(b, PRIM_LOAD_F16, at);
    return ir_as(b, IR_F32, shift_bits(b, load_word(b, at, field->bits / 8), 32 - field->bits));
}

ir_val join_pieces(ir_builder *b, const matmul_plan *p, ir_val base, int start,
                   const placement *value, uint32_t repeat)
{
    ir_val joined = {0};
    for (const piece *part = value->pieces; part < value->pieces + value->count; part++) {
        const int offset = start + part->offset, word_bytes = p->layout->word_bytes[offset];
        const uint32_t mask = ((1u << part->bits) - 1) * repeat << part->from;
        ir_val bits = load_word(b, ir_at(base, (int64_t)offset * p->lanes), word_bytes);
        bits = shift_bits(b, bits, part->from - part->shift);
        if (mask != UINT32_MAX >> (32 - 8 * word_bytes) >> part->shift)
            bits = ir_immediate(b, IR_AND, bits, mask);
        joined = ir_combine(b, IR_OR, joined, bits);
    }
    return joined;
}

/* Four codes in each lane, a byte each. */
static ir_val decode_step(const weight_slice *s, ir_val chunk, int step, int flip)
{
    const packed_layout *layout = s->plan->layout;
    const ir_val codes =
        join_pieces(s->b, s->plan, chunk, layout->header_bytes, &layout->steps[step], 0x01010101);
    return ir_immediate(s->b, IR_XOR, codes, (int64_t)flip * 0x01010101);
}

static ir_val decode_weights(const weight_slice *s, const weight_cursor *at, int panel, int index)
{
    const matmul_plan *p = s->plan;
    const format_field *code = p->layout->traits.code;
    if (p->integer)
        return decode_step(s, at->packed[panel], index, p->codes.flip);
    const int64_t offset = p->layout->header_bytes + index * code->bits / 8;
    return load_real(s->b, code, ir_at(at->packed[panel], offset * p->lanes));
}

static ir_address unpacked_slot(const weight_slice *s, const weight_cursor *at, int panel,
                                int index)
{
    return ir_past(vector_at(s->b, at->unpacked, index * s->plan->panels + panel),
                   s->plan->header_bytes);
}

ir_val load_weights(const weight_slice *s, const weight_cursor *at, int panel, int index)
{
    if (!s->plan->unpacked)
        return decode_weights(s, at, panel, index);
    return ir_load(s->b, ir_vector(s->b, s->plan->integer ? IR_U32 : IR_F32),
                   unpacked_slot(s, at, panel, index));
}

/* Integer codes to whole float weights. */
static void dequantize_step(const weight_slice *s, const weight_cursor *chunk, int panel, int step)
{
    ir_builder *b = s->b;
    const format_traits *traits = &s->plan->layout->traits;
    const ir_type floats = ir_vector(b, IR_F32);
    const int flip = traits->code->kind == FIELD_SIGNED ? 1 << (traits->code->bits - 1) : 0;
    const int group = step * STEP / s->plan->layout->group;
    const ir_val codes = ir_as(b, IR_I32, decode_step(s, chunk->packed[panel], step, flip));
    const ir_val scale = ir_load(b, floats, header_slot(s, chunk, SLOT_SCALE, group, panel));
    for (int i = 0; i < STEP; i++) {
        const ir_val code = ir_immediate(b, IR_AND, shift_bits(b, codes, -8 * i), 0xff);
        ir_val weight =
            ir_apply1(b, PRIM_TO_FLOAT, ir_immediate(b, IR_SUB, code, traits->zero + flip));
        if (s->plan->has_offset)
            weight = ir_fma(b, weight, scale,
                            ir_load(b, floats, header_slot(s, chunk, SLOT_OFFSET, group, panel)));
        else
            weight = ir_binary(b, IR_MUL, weight, scale);
        ir_store(b, unpacked_slot(s, chunk, panel, step * STEP + i), weight);
    }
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
    for (int r = 0; r < s->plan->panels; r++)
        weave(b, words, header_slot(s, &at, SLOT_SCALE, 0, r),
              header_slot(s, &at, SLOT_SCALE, 1, r));
    const ir_address first = unpacked_slot(s, &at, 0, 0);
    const int64_t chunk = s->plan->unpacked_chunk_bytes;
    const ir_val codes =
        ir_for(b, first.base, ir_immediate(b, IR_ADD, first.base, chunk), b->target->vector_bytes);
    weave(b, words, ir_at(codes, first.offset), ir_at(codes, first.offset + chunk));
    ir_end(b);
    ir_end(b);
}

void unpack_slice(const weight_slice *s)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const bool real_codes = field_is_real(p->layout->traits.code);
    const int elements = real_codes ? STEPS : CHUNK; /* eight vectors a panel in either case */
    const weight_cursor block = block_cursor(s, ir_repeat(b, s->blocks));
    decode_header(s, &block);
    const weight_cursor at = advance_cursor(
        s, &block, ir_repeat(b, ir_index(b, p->layout->elements / elements)), elements);
    for (int r = 0; r < p->panels; r++) {
        for (int i = 0; i < STEPS; i++) {
            if (p->integer || real_codes)
                ir_store(b, unpacked_slot(s, &at, r, i), decode_weights(s, &at, r, i));
            else
                dequantize_step(s, &at, r, i);
        }
    }
    ir_end(b);
    if (p->weave > 1)
        weave_block(s, &block);
    ir_end(b);
}

void prefetch_weights(const weight_slice *s, ir_val index, int elements)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    if (!p->knobs.value[KNOB_PREFETCH])
        return;
    const int64_t most =
        ceil_div((int64_t)p->layout->bytes * p->lanes * elements, p->layout->elements);
    const ir_val done = ir_binary(b, IR_MUL, index, ir_immediate(b, IR_MUL, s->pace, elements));
    const ir_val ahead = ir_binary(b, IR_ADD, s->lead, shift_bits(b, done, -PACE_SHIFT));
    for (int r = 0; r < p->panels; r++) {
        const ir_val first = ir_binary(b, IR_ADD, s->packed[r], ahead);
        for (int offset = 0; offset < most; offset += 64)
            ir_read(b, PRIM_PREFETCH, ir_at(first, offset));
    }
}
