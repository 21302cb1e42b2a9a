#include "templates/matmul.h"

enum { LARGEST_ACTIVATION = 127, CACHE_LINE = 64 };

/* How many steps can be added before a 16-bit lane overflows. Each adds two products to it. */
static int longest_run(int group, int largest_code)
{
    int run = group / STEP;
    while (run > 1 && run * 2 * largest_code * LARGEST_ACTIVATION > INT16_MAX)
        run /= 2;
    return run;
}

/* Sums of unsigned codes may wrap as long as the total around their centre fits. So starting each
 * run at -centre * (its activations) both removes a zero point and doubles the run. */
static code_plan plan_codes(const packed_layout *layout, int weave, bool may_add_offset)
{
    const format_traits *t = &layout->traits;
    const int half = 1 << (t->code->bits - 1);
    const bool stored_signed = t->code->kind == FIELD_SIGNED;
    const int zero = t->zero + (stored_signed ? half : 0); /* of the codes made unsigned */
    if (t->code->bits == 8)
        return (code_plan){
            .flip = stored_signed ? 0 : half, .is_signed = true, .residue = half - zero, .run = 1};

    const int plain_run = longest_run(weave * layout->group, 2 * half - 1);
    const int centre = zero > 0 && zero < 2 * half ? zero : half;
    const int centred_run =
        longest_run(weave * layout->group, (int)max_i64(centre, 2 * half - 1 - centre));
    code_plan plan = {.flip = stored_signed ? half : 0, .residue = -zero, .run = plain_run};
    if (centred_run > 1 && (centre == zero || (may_add_offset && centred_run > plain_run))) {
        plan.centre = centre;
        plan.residue += centre;
        plan.run = centred_run;
    }
    return plan;
}

static bool can_pair_offsets(const packed_layout *layout)
{
    const format_traits *t = &layout->traits;
    const format_field *field =
        t->offset_integer ? &t->format->fields[t->offset_integer->which] : NULL;
    return field && layout_in_quads(layout, field) &&
           field->count * layout->group == layout->elements &&
           plan_codes(layout, 1, false).residue == 0;
}

static void plan_activations(matmul_plan *p)
{
    p->scale_at = CHUNK;
    p->starts_at = p->scale_at + 4;
    p->sums_at = p->starts_at + (p->codes.centre ? 4 * STEPS * p->weave / p->codes.run : 0);
    p->chunk_bytes = p->integer ? p->sums_at + (p->has_offset ? 4 * p->groups : 0) : 4 * CHUNK;
    p->pairs = p->paired_offsets ? p->chunks * p->groups / 2 : 0;
    p->pairs_at = p->chunks * p->chunk_bytes;
    p->block_bytes = p->pairs_at + 4 * p->pairs;
    /* An odd count of lines spreads a tile's tokens over the cache's sets. */
    p->token_bytes =
        (int)(ceil_div((int64_t)p->slice_blocks * p->block_bytes, CACHE_LINE) | 1) * CACHE_LINE;
}

matmul_plan matmul_make_plan(const packed_layout *layout, const jit_target *target,
                             const matmul_knobs *knobs)
{
    const int *v = knobs->value;
    matmul_plan p = {
        .layout = layout,
        .knobs = *knobs,
        .lanes = target->vector_bytes / 4,
        .panels = v[KNOB_PANELS],
        .tile_rows = v[KNOB_PANELS] * target->vector_bytes / 4,
        .chunks = layout->elements / CHUNK,
        .groups = CHUNK / layout->group,
        .slice_blocks = v[KNOB_DEPTH] / layout->elements,
        .integer = v[KNOB_ACTIVATIONS] != ACTIVATIONS_FLOAT,
        .block_scaled = v[KNOB_ACTIVATIONS] == ACTIVATIONS_INT8_BLOCK,
        .unpacked = v[KNOB_UNPACK] == UNPACK_TO_SLICE,
        .unrolled = v[KNOB_UNPACK] == UNPACK_UNROLLED,
    };
    p.paired_offsets = p.block_scaled && !p.unpacked && can_pair_offsets(layout);
    /* Weaving costs a pass over the unpacked slice, and pays only if it doubles the run. */
    p.weave =
        p.block_scaled && p.unpacked && p.chunks % 2 == 0 && plan_codes(layout, 2, true).run > STEPS
            ? 2
            : 1;
    if (p.integer)
        p.codes = plan_codes(layout, p.weave, !p.paired_offsets);
    p.has_offset = (layout->traits.offset.count > 0 && !p.paired_offsets) || p.codes.residue != 0;
    plan_activations(&p);

    const int slot = p.panels * target->vector_bytes;
    if (!field_is_real(layout->traits.code))
        p.header_bytes = (p.chunks * p.groups * (1 + p.has_offset) + p.block_scaled +
                          p.paired_offsets + p.pairs) *
                         slot;
    p.unpacked_chunk_bytes = (p.integer ? STEPS : CHUNK) * slot;
    p.unpacked_block_bytes = p.header_bytes + p.chunks * p.unpacked_chunk_bytes;
    return p;
}

int64_t matmul_scratch_bytes(const matmul_plan *plan, int64_t rows, int64_t tokens)
{
    const int64_t sums = ceil_div(rows, plan->tile_rows) * plan->tile_rows * tokens * 4;
    return (int64_t)plan->slice_blocks * plan->unpacked_block_bytes + sums;
}
