/* Decoding a packed block's header: its fields become the scales and offsets that the tile loads.
 */
#include "templates/matmul_parts.h"
#include "templates/numbers.h"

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
    return h->value[which] =
               field_numbers(b, field, join_pieces(b, h->plan, h->packed, 0, place, 1));
}

/* Two of each lane's bytes, each at byte `to` (0 or 1) of one half of the lane. */
static ir_val spread_bytes(ir_builder *b, ir_val quad, int first, int second, int to)
{
    if (!target_spelling(b->target, PRIM_LOOKUP)) {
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

/* `sum` may be no value. */
static ir_val add_terms(header_reader *h, ir_val sum, const expr_list *terms)
{
    ir_builder *b = h->b;
    for (int i = 0; i < terms->count; i++) {
        const ir_val term = to_float(b, evaluate(h, terms->parts[i]));
        if (terms->negated[i])
            sum = ir_binary(b, IR_SUB, sum.id ? sum : ir_floats(b, 0), term);
        else
            sum = ir_combine(b, IR_ADD, sum, term);
    }
    return sum;
}

static ir_val group_offset(header_reader *h, ir_val scale)
{
    const format_traits *traits = &h->plan->layout->traits;
    const int residue = h->plan->codes.residue;
    const ir_val shift =
        add_terms(h, residue ? ir_floats(h->b, (float)residue) : (ir_val){0}, &traits->shift);
    return add_terms(h, shift.id ? ir_binary(h->b, IR_MUL, scale, shift) : shift, &traits->offset);
}

/* The group's integer scale: for wide sums in each lane, else in both of its halves. */
static ir_val integer_scale(header_reader *h)
{
    ir_builder *b = h->b;
    const packed_layout *layout = h->plan->layout;
    const expr_list *factors = &layout->traits.integer_scale;
    if (!factors->count)
        return ir_splat(b, h->plan->wide ? IR_I32 : IR_I16, 1);
    if (h->plan->wide)
        return product(h, factors);
    const expr *first = factors->parts[0];
    if (factors->count == 1 && first->op == EXPR_FIELD &&
        layout->traits.format->fields[first->which].kind <= FIELD_SIGNED &&
        layout_in_quads(layout, &layout->traits.format->fields[first->which]))
        return read_pair(h, first->which, 0);
    const ir_val scale = product(h, factors), high = shift_bits(b, scale, 16);
    return ir_binary(b, IR_OR, high, ir_immediate(b, IR_AND, scale, 0xffff));
}

header_reader start_header(const weight_slice *s, const weight_cursor *block, int panel)
{
    return (header_reader){.b = s->b, .plan = s->plan, .packed = block->packed[panel]};
}

void decode_chunk_header(const weight_slice *s, const weight_cursor *block, int panel,
                         header_reader *h)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const format_traits *traits = &p->layout->traits;
    for (const int end = h->element + CHUNK; h->element < end; h->element += p->layout->group) {
        const int group = h->element / p->layout->group;
        ir_val scale = {0};
        if (!p->integer_scales || p->codes.residue || traits->shift.count) {
            const ir_val integer = to_float(b, product(h, &traits->integer_scale));
            scale = or_one(b, ir_combine(b, IR_MUL, product(h, &traits->real_scale), integer));
        }
        ir_store(b, header_slot(s, block, SLOT_SCALE, group, panel),
                 p->integer_scales ? integer_scale(h) : scale);
        if (p->has_offset)
            ir_store(b, header_slot(s, block, SLOT_OFFSET, group, panel), group_offset(h, scale));
    }
}

void decode_block_header(const weight_slice *s, const weight_cursor *block, int panel,
                         header_reader *h)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    const format_traits *traits = &p->layout->traits;
    h->element = 0;
    if (p->integer_scales)
        ir_store(b, header_slot(s, block, SLOT_BLOCK, 0, panel),
                 or_one(b, product(h, &traits->real_scale)));
    if (!p->paired_offsets)
        return;
    const ir_val sign = ir_floats(b, traits->offset.negated[0] ? -1 : 1);
    ir_store(b, header_slot(s, block, SLOT_OFFSET_SCALE, 0, panel),
             ir_binary(b, IR_MUL, evaluate(h, traits->offset_real), sign));
    for (int pair = 0; pair < p->pairs; pair++, h->element += 2 * p->layout->group)
        ir_store(b, header_slot(s, block, SLOT_OFFSET_PAIR, pair, panel),
                 read_pair(h, traits->offset_integer->which, 1));
}

void decode_header(const weight_slice *s, const weight_cursor *block)
{
    for (int r = 0; r < s->panels && s->plan->header_bytes; r++) {
        header_reader h = start_header(s, block, r);
        for (int chunk = 0; chunk < s->plan->chunks; chunk++)
            decode_chunk_header(s, block, r, &h);
        decode_block_header(s, block, r, &h);
    }
}
