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
static void plan_runs(const packed_layout *layout, int weave, bool may_add_offset, code_plan *plan)
{
    const int span = layout->traits.high - layout->traits.low, zero = -plan->bias;
    const int centre = zero > 0 && zero <= span ? zero : (span + 1) / 2;
    const int centred_run = longest_run(weave * layout->group, (int)max_i64(centre, span - centre));
    plan->run = longest_run(weave * layout->group, span);
    if (centred_run > 1 && (centre == zero || (may_add_offset && centred_run > plan->run))) {
        plan->centre = centre;
        plan->run = centred_run;
    }
}

static code_plan plan_codes(const packed_layout *layout, primitive product, int weave,
                            bool may_add_offset)
{
    const format_traits *t = &layout->traits;
    const int span = t->high - t->low;
    code_plan plan = {.product = product, .bias = t->low, .run = 1};
    plan.is_signed =
        product != PRIM_DOT4 && (span > INT8_MAX || (product == PRIM_DOT4_I8 && t->table));
    if (plan.is_signed)
        plan.bias = t->table ? 0 : t->low + 128;
    if (product != PRIM_DOT2_U8) {
        plan.run = layout->group / STEP;
        plan.centre = !plan.is_signed && plan.bias < 0 && -plan.bias <= span ? -plan.bias : 0;
    } else if (!plan.is_signed) {
        plan_runs(layout, weave, may_add_offset, &plan);
    }
    plan.residue = plan.bias + plan.centre;
    return plan;
}

static bool can_pair_offsets(const packed_layout *layout, primitive product)
{
    const format_traits *t = &layout->traits;
    const format_field *field =
        t->offset_integer ? &t->format->fields[t->offset_integer->which] : NULL;
    return field && field->kind <= FIELD_SIGNED && layout_in_quads(layout, field) &&
           field->count * layout->group == layout->elements && !t->shift.count &&
           plan_codes(layout, product, 1, false).residue == 0;
}

/* Whether each value times its integer scale is still a byte that `product` takes. If so, `lowest`
 * is the least of them. */
static bool scaled_values_fit(const format_traits *t, primitive product, int *lowest)
{
    int64_t low, high;
    if (t->integer_scale.count != 1 || t->shift.count || (t->table && product == PRIM_DOT4_I8))
        return false;
    format_range(t->format, t->integer_scale.parts[0], &low, &high);
    low = min_i64(low, 0);
    high = max_i64(high, 0);
    const int64_t least = min_i64(min_i64(low * t->high, high * t->low), 0);
    const int64_t most = max_i64(max_i64(high * t->high, low * t->low), 0);
    *lowest = (int)least;
    return product == PRIM_DOT4 ? most - least <= UINT8_MAX : least >= INT8_MIN && most <= INT8_MAX;
}

static void plan_integers(matmul_plan *p, const jit_target *target)
{
    const primitive product = matmul_product(target);
    const packed_layout *layout = p->layout;
    int lowest = 0;
    p->wide = product != PRIM_DOT2_U8;
    const bool whole_sums = p->wide && p->block_scaled && matmul_sums_stay_integers(layout);
    p->scaled_codes =
        whole_sums && p->unpacked && scaled_values_fit(&layout->traits, product, &lowest);
    p->plain_sums = p->scaled_codes || (whole_sums && !layout->traits.integer_scale.count);
    p->integer_scales =
        p->plain_sums || (whole_sums && target->integer_fma) || (p->block_scaled && !p->wide);
    p->paired_offsets =
        p->block_scaled &&
        (!p->integer_scales || !p->unpacked || target_spelling(target, PRIM_DOT2_ADD)) &&
        can_pair_offsets(layout, product);
    /* Weaving costs a pass over the unpacked slice, and pays only if it doubles the run. */
    if (p->integer_scales && !p->wide && p->unpacked && p->chunks % 2 == 0 &&
        plan_codes(layout, product, 2, true).run > STEPS)
        p->weave = 2;
    p->codes = plan_codes(layout, product, p->weave, !p->paired_offsets);
    if (p->plain_sums)
        p->codes.run = STEPS;
    if (p->scaled_codes) {
        p->codes.centre = -lowest;
        p->codes.residue = 0;
    }
    if (product == PRIM_DOT4_I8 && p->unpacked) {
        p->codes.lowered = p->codes.centre;
        p->codes.centre = 0;
    }
}

static void plan_activations(matmul_plan *p)
{
    p->scale_at = CHUNK;
    p->starts_at = p->scale_at + 4;
    p->sums_at = p->starts_at + (p->codes.centre ? 4 * STEPS * p->weave / p->codes.run : 0);
    p->chunk_bytes =
        p->integer ? p->sums_at + (p->has_offset ? 4 * p->groups : 0) : 4 * CHUNK / p->columns;
    p->pairs = p->paired_offsets ? p->chunks * p->groups / 2 : 0;
    p->pairs_at = p->chunks * p->chunk_bytes;
    p->block_bytes = p->pairs_at + 4 * p->pairs;
    const int records = p->slice_blocks * p->block_bytes;
    if (p->slice_scaled)
        p->scale_at = records;
    /* An odd count of lines spreads a tile's tokens over the cache's sets. */
    p->token_bytes = (int)(ceil_div(records + 4 * p->slice_scaled, CACHE_LINE) | 1) * CACHE_LINE;
}

matmul_plan matmul_make_plan(const packed_layout *layout, const jit_target *target,
                             const matmul_knobs *knobs)
{
    const int *v = knobs->value;
    const format_traits *t = &layout->traits;
    matmul_plan p = {
        .layout = layout,
        .knobs = *knobs,
        .lanes = target->vector_bytes / 4,
        .panels = v[KNOB_PANELS],
        .tile_rows = v[KNOB_PANELS] * target->vector_bytes / 4,
        .chunks = layout->elements / CHUNK,
        .groups = CHUNK / layout->group,
        .slice_blocks = v[KNOB_DEPTH] / layout->elements,
        .integer = v[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8,
        .block_scaled = v[KNOB_ACTIVATIONS] == ACTIVATIONS_INT8_BLOCK,
        .slice_scaled = v[KNOB_ACTIVATIONS] == ACTIVATIONS_F16,
        .unpacked = v[KNOB_UNPACK] == UNPACK_TO_SLICE,
        .unrolled = v[KNOB_UNPACK] == UNPACK_UNROLLED,

        .matrix = v[KNOB_MATRIX] ? matmul_matrix(target) : MATRIX_NONE,
        .weave = 1,
        .codes.bias = t->low,
    };
    p.columns = p.integer ? STEP : v[KNOB_ACTIVATIONS] == ACTIVATIONS_FLOAT ? 1 : 2;
    if (p.integer)
        plan_integers(&p, target);
    p.has_offset = (t->offset.count && !p.paired_offsets) || t->shift.count || p.codes.residue;
    plan_activations(&p);

    const int slot = p.panels * target->vector_bytes;

    if (!t->bare)
        p.header_bytes = (p.chunks * p.groups * (1 + p.has_offset) + p.block_scaled +
                          p.paired_offsets + p.pairs) *
                         slot;
    p.unpacked_chunk_bytes = CHUNK / p.columns * slot;
    p.unpacked_block_bytes = p.header_bytes + p.chunks * p.unpacked_chunk_bytes;
    return p;
}

bool matmul_same_prepared(const matmul_plan *x, const matmul_plan *y)
{
#define SAME(member) (x->member == y->member)

    return SAME(layout->elements) && SAME(slice_blocks) && SAME(columns) && SAME(block_scaled) &&
           SAME(slice_scaled) && SAME(weave) && SAME(groups) && SAME(codes.centre) &&
           (!x->codes.centre || SAME(codes.run)) && SAME(chunk_bytes) && SAME(block_bytes);
#undef SAME
}

int64_t matmul_scratch_bytes(const matmul_plan *plan, int64_t rows, int64_t tokens)
{
    const int64_t sums = round_up(rows, plan->tile_rows) * tokens * 4;
    return (int64_t)plan->slice_blocks * plan->unpacked_block_bytes + sums;
}
