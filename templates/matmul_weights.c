/* Decoding packed weights: a block's scales and offsets, and its codes. */
#include "templates/matmul_parts.h"
#include "templates/pack.h"

/* One panel's header, read for the group that starts at `element`. */
typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    ir_val packed;
    int element;
    const placement *known[FORMAT_MAX_FIELDS]; /* the value of each field that was last read */
    ir_val value[FORMAT_MAX_FIELDS];
    const placement *known_quad[FORMAT_MAX_FIELDS];
    ir_val quad[FORMAT_MAX_FIELDS];
} header_reader;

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
    if (p->header_bytes && elements == CHUNK)
        at.header =
            ir_element(b, from->header, index,
                       ir_index(b, vector_at(b, at.header, slots_per_chunk(p) * p->panels).offset));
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

static ir_val load_real(ir_builder *b, const format_field *field, ir_address at)
{
    if (field->kind == FIELD_F16)
        return ir_read(b, PRIM_LOAD_F16, at);
    return ir_as(b, IR_F32, shift_bits(b, load_word(b, at, field->bits / 8), 32 - field->bits));
}

/* Gathers a value's pieces from the words at `base`. `repeat` spreads a mask over a lane's values.
 */
static ir_val join_pieces(ir_builder *b, const matmul_plan *p, ir_val base, int start,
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

static ir_val read_field(header_reader *h, int which)
{
    ir_builder *b = h->b;
    const format_field *field = &h->plan->layout->traits.format->fields[which];
    const placement *place = layout_value(h->plan->layout, which, h->element);
    if (h->known[which] == place)
        return h->value[which];
    h->known[which] = place;
    if (field_is_real(field))
        return h->value[which] = load_real(
                   b, field, ir_at(h->packed, (int64_t)place->pieces[0].offset * h->plan->lanes));
    const int spare = field->kind == FIELD_SIGNED ? 32 - field->bits : 0;
    const ir_val bits = ir_as(b, IR_I32, join_pieces(b, h->plan, h->packed, 0, place, 1));
    return h->value[which] = shift_bits(b, shift_bits(b, bits, spare), -spare);
}

/* Two of each lane's bytes, each at byte `to` (0 or 1) of one half of the lane. */
static ir_val spread_bytes(ir_builder *b, ir_val quad, int first, int second, int to)
{
    if (!b->target->spellings[PRIM_LOOKUP].text) {
        const ir_val low =
            ir_immediate(b, IR_AND, shift_bits(b, quad, 8 * (to - first)), 0xff << 8 * to);
        const ir_val high = shift_bits(b, quad, 8 * (2 + to - second));
        return ir_binary(b, IR_OR, low, ir_immediate(b, IR_AND, high, (int64_t)0xff0000 << 8 * to));
    }
    ir_val indexes[IR_MAX_LANES];
    for (int i = 0; i < b->target->vector_bytes; i++)
        indexes[i] =
            ir_const(b, ir_scalar(IR_I8), i % 2 != to ? -1 : (i & 12) + (i & 2 ? second : first));
    return ir_apply2(b, PRIM_LOOKUP, quad, ir_from_lanes(b, indexes, b->target->vector_bytes));
}

/* A field in quads as two int16: its value for this group, and the one `distance` further on. */
static ir_val read_pair(header_reader *h, int which, int distance)
{
    ir_builder *b = h->b;
    const packed_layout *layout = h->plan->layout;
    const format_field *field = &layout->traits.format->fields[which];
    const int byte = h->element * field->count / layout->elements % STEP;
    const placement *quad = layout_value(layout, which, h->element) - byte;
    if (h->known_quad[which] != quad)
        h->quad[which] = join_pieces(b, h->plan, h->packed, 0, quad, 0x01010101);
    h->known_quad[which] = quad;
    const bool is_signed = field->kind == FIELD_SIGNED;
    const ir_val pair =
        ir_as(b, IR_I16, spread_bytes(b, h->quad[which], byte, byte + distance, is_signed));
    return is_signed ? shift_bits(b, shift_bits(b, pair, 8 - field->bits), field->bits - 16) : pair;
}

static ir_val to_float(ir_builder *b, ir_val x)
{
    return !x.id || ir_type_of(b, x).kind == IR_F32 ? x : ir_apply1(b, PRIM_TO_FLOAT, x);
}

/* A vector of floats if the expression is real, else of int32. */
static ir_val evaluate(header_reader *h, const expr *node)
{
    ir_builder *b = h->b;
    if (node->op == EXPR_FIELD)
        return read_field(h, node->which);
    if (node->op == EXPR_NUMBER)
        return node->real ? ir_floats(b, (float)node->number)
                          : ir_splat(b, IR_I32, (int64_t)node->number);
    ir_val operand[2];
    for (int i = 0; i < 2; i++) {
        operand[i] = evaluate(h, node->arg[i]);
        if (node->real)
            operand[i] = to_float(b, operand[i]);
    }
    return ir_binary(b,
                     node->op == EXPR_ADD   ? IR_ADD
                     : node->op == EXPR_SUB ? IR_SUB
                                            : IR_MUL,
                     operand[0], operand[1]);
}

/* No value for an empty product. */
static ir_val product(header_reader *h, const expr_list *factors)
{
    ir_val result = {0};
    for (int i = 0; i < factors->count; i++)
        result = ir_combine(h->b, IR_MUL, result, evaluate(h, factors->parts[i]));
    return result;
}

static ir_val or_one(ir_builder *b, ir_val product_or_none)
{
    return product_or_none.id ? product_or_none : ir_floats(b, 1);
}

static ir_val group_offset(header_reader *h, ir_val scale)
{
    ir_builder *b = h->b;
    const expr_list *terms = &h->plan->layout->traits.offset;
    const int residue = h->plan->codes.residue;
    ir_val sum = residue ? ir_binary(b, IR_MUL, scale, ir_floats(b, (float)residue)) : (ir_val){0};
    for (int i = 0; i < terms->count; i++) {
        const ir_val term = to_float(b, evaluate(h, terms->parts[i]));
        if (terms->negated[i])
            sum = ir_binary(b, IR_SUB, sum.id ? sum : ir_floats(b, 0), term);
        else
            sum = ir_combine(b, IR_ADD, sum, term);
    }
    return sum;
}

/* The group's integer scale, in both halves of each lane. */
static ir_val doubled_scale(header_reader *h)
{
    ir_builder *b = h->b;
    const packed_layout *layout = h->plan->layout;
    const expr_list *factors = &layout->traits.integer_scale;
    if (!factors->count)
        return ir_splat(b, IR_I16, 1);
    const expr *first = factors->parts[0];
    if (factors->count == 1 && first->op == EXPR_FIELD &&
        layout_in_quads(layout, &layout->traits.format->fields[first->which]))
        return read_pair(h, first->which, 0);
    const ir_val scale = product(h, factors), high = shift_bits(b, scale, 16);
    return ir_binary(b, IR_OR, high, ir_immediate(b, IR_AND, scale, 0xffff));
}

static void decode_groups(const weight_slice *s, const weight_cursor *block, int panel,
                          header_reader *h)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const format_traits *traits = &p->layout->traits;
    for (int g = 0; g < p->chunks * p->groups; g++, h->element += p->layout->group) {
        ir_val scale = {0};
        if (!p->block_scaled || p->codes.residue) {
            const ir_val integer = to_float(b, product(h, &traits->integer_scale));
            scale = or_one(b, ir_combine(b, IR_MUL, product(h, &traits->real_scale), integer));
        }
        ir_store(b, header_slot(s, block, SLOT_SCALE, g, panel),
                 p->block_scaled ? doubled_scale(h) : scale);
        if (p->has_offset)
            ir_store(b, header_slot(s, block, SLOT_OFFSET, g, panel), group_offset(h, scale));
        if (p->paired_offsets && g % 2 == 0)
            ir_store(b, header_slot(s, block, SLOT_OFFSET_PAIR, g / 2, panel),
                     read_pair(h, traits->offset_integer->which, 1));
    }
}

void decode_header(const weight_slice *s, const weight_cursor *block)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const format_traits *traits = &p->layout->traits;
    for (int r = 0; r < p->panels && p->header_bytes; r++) {
        header_reader h = {.b = b, .plan = p, .packed = block->packed[r]};
        if (p->block_scaled)
            ir_store(b, header_slot(s, block, SLOT_BLOCK_SCALE, 0, r),
                     or_one(b, product(&h, &traits->real_scale)));
        if (p->paired_offsets) {
            const ir_val sign = ir_floats(b, traits->offset.negated[0] ? -1 : 1);
            ir_store(b, header_slot(s, block, SLOT_OFFSET_SCALE, 0, r),
                     ir_binary(b, IR_MUL, evaluate(&h, traits->offset_real), sign));
        }
        decode_groups(s, block, r, &h);
    }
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
        ir_val weight = to_float(b, ir_immediate(b, IR_SUB, code, traits->zero + flip));
        if (s->plan->has_offset)
            weight = ir_fma(b, weight, scale,
                            ir_load(b, floats, header_slot(s, chunk, SLOT_OFFSET, group, panel)));
        else
            weight = ir_binary(b, IR_MUL, weight, scale);
        ir_store(b, unpacked_slot(s, chunk, panel, step * STEP + i), weight);
    }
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
