/* The register tile: a few panels of rows against a few tokens, over one slice of columns.
 * Lanes are rows, so activations are broadcast and nothing is summed across lanes. */
#include "jit/math.h"
#include "templates/matmul_parts.h"

enum { MAX_CELLS = MAX_MATRIX_TOKENS * MAX_PANELS };

/* A cell is one token with one panel; it has the index token * panels + panel. */
typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    const weight_slice *slice;
    int tokens, cells;
    ir_val block;            /* the current one's index in the slice */
    weight_cursor at;        /* the current chunk */
    ir_val activations;      /* the first token's part of it */
    ir_val sums;             /* where the results are added */
    ir_val total[MAX_CELLS]; /* variables: float sums, over the slice or with wide sums a scaled
                                block */
    ir_val factors[MAX_MATRIX_TOKENS]; /* each token's last vector of steps */
} tile;

static ir_val broadcast(const tile *t, int token, int offset)
{
    return ir_read(t->b, PRIM_BROADCAST,
                   ir_at(t->activations, (int64_t)token * t->plan->token_bytes + offset));
}

/* A token's `index`th number of that kind in every lane. They are asked for in order, from `first`.
 */
static ir_val factor(tile *t, ir_kind kind, int token, int index, int first)
{
    ir_builder *b = t->b;
    const ir_type type = ir_vector(b, kind);
    if (kind == IR_I32 && !target_takes_elements(b->target))
        return broadcast(t, token, 4 * index);
    if (index == first || index % type.lanes == 0)
        t->factors[token] = ir_load(b, type,
                                    ir_past(vector_at(b, t->activations, index / type.lanes),
                                            (int64_t)token * t->plan->token_bytes));
    return ir_broadcast(b, ir_lane(b, t->factors[token], index % type.lanes));
}

static void add_product(tile *t, int cell, ir_val x, ir_val y)
{
    ir_set(t->b, t->total[cell], ir_fma(t->b, x, y, ir_get(t->b, t->total[cell])));
}

/* The 16-bit sums of one run of steps. */
static void sum_run(const tile *t, int first_step, ir_val *sums)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    for (int step = first_step; step < first_step + p->codes.run; step++) {
        ir_val codes[MAX_PANELS], magnitudes[MAX_PANELS];
        for (int r = 0; r < p->panels; r++) {
            magnitudes[r] = codes[r] = load_weights(t->slice, &t->at, r, step);
            if (p->codes.is_signed)
                magnitudes[r] = ir_apply2(b, PRIM_SIGN_I8, codes[r], codes[r]);
        }
        for (int token = 0, cell = 0; token < t->tokens; token++) {
            const ir_val values =
                broadcast(t, token, step / STEPS * p->chunk_bytes + step % STEPS * STEP);
            ir_val start = {0};
            if (step == first_step && p->codes.centre)
                start =
                    ir_as(b, IR_I16, broadcast(t, token, p->starts_at + 4 * step / p->codes.run));
            for (int r = 0; r < p->panels; r++, cell++) {
                const ir_val factors =
                    p->codes.is_signed ? ir_apply2(b, PRIM_SIGN_I8, values, codes[r]) : values;
                const ir_val products = ir_apply2(b, PRIM_DOT2_U8, magnitudes[r], factors);
                sums[cell] =
                    ir_combine(b, IR_ADD, step == first_step ? start : sums[cell], products);
            }
        }
    }
}

/* Adds one group, or two woven ones, to `wide`. The multiply that widens a run also applies an
 * integer scale. */
static void accumulate_group(const tile *t, int group, ir_val *wide)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    const int steps = STEPS * p->weave / p->groups;
    for (int step = group * steps; step < (group + 1) * steps; step += p->codes.run) {
        ir_val sums[MAX_CELLS] = {0};
        sum_run(t, step, sums);
        for (int r = 0; r < p->panels; r++) {
            const ir_val scale = p->integer_scales
                                     ? load_header(t->slice, &t->at, SLOT_SCALE, group, r)
                                     : ir_splat(b, IR_I16, 1);
            for (int cell = r; cell < t->cells; cell += p->panels) {
                const ir_val widened = ir_apply2(b, PRIM_DOT2_I16, sums[cell], scale);
                if (p->integer_scales)
                    ir_advance(b, wide[cell], widened);
                else
                    wide[cell] = ir_combine(b, IR_ADD, wide[cell], widened);
            }
        }
    }
}

/* One group's sums, for a target whose products go straight to 32 bits. */
static void sum_wide_group(tile *t, int group, ir_val *sums)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    const int first = group * p->codes.run;
    for (int step = first; step < first + p->codes.run; step++) {
        ir_val weights[MAX_PANELS];
        for (int r = 0; r < p->panels; r++)
            weights[r] = load_weights(t->slice, &t->at, r, step);
        for (int token = 0, cell = 0; token < t->tokens; token++) {
            ir_val start = ir_splat(b, IR_I32, 0);
            if (step == first && p->codes.centre)
                start = broadcast(t, token, p->starts_at + 4 * group);
            const ir_val values = factor(t, IR_I32, token, step, first);
            for (int r = 0; r < p->panels; r++, cell++)
                sums[cell] = ir_accumulate(b, p->codes.product, step == first ? start : sums[cell],
                                           weights[r], values);
        }
    }
}

static void sum_matrix_group(const tile *t, int group, ir_val *sums)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    ir_val stored = {0}, start = {0};
    if (p->matrix == MATRIX_PAIRS)
        sum_group_in_pairs(t->slice, &t->at, t->activations, t->tokens, group, sums);
    else
        stored = sum_group_in_tiles(t->slice, &t->at, t->activations, group);
    for (int cell = 0; cell < t->cells; cell++) {
        if (p->codes.centre && cell % p->panels == 0)
            start = broadcast(t, cell / p->panels, p->starts_at + 4 * group);
        if (stored.id)
            sums[cell] = ir_load(b, ir_vector(b, IR_I32), vector_at(b, stored, cell));
        sums[cell] = ir_combine(b, IR_ADD, ir_as(b, IR_I32, sums[cell]), start);
    }
}

static bool scales_tokens_last(const matmul_plan *p)
{
    return p->wide && p->block_scaled;
}

static ir_val token_scale(const tile *t, int token)
{
    return ir_as(t->b, IR_F32, broadcast(t, token, t->plan->scale_at));
}

static void apply_scales(tile *t, const weight_cursor *at, header_part part, int group,
                         const ir_val *wide)
{
    ir_builder *b = t->b;
    ir_val row_scales[MAX_PANELS];
    for (int r = 0; r < t->plan->panels; r++)
        row_scales[r] = load_header(t->slice, at, part, group, r);
    for (int token = 0, cell = 0; token < t->tokens; token++) {
        const ir_val own = scales_tokens_last(t->plan) ? (ir_val){0} : token_scale(t, token);
        for (int r = 0; r < t->plan->panels; r++, cell++) {
            if (own.id && target_takes_elements(b->target)) {
                const ir_val sum = ir_apply1(b, PRIM_TO_FLOAT, wide[cell]);
                add_product(t, cell, ir_binary(b, IR_MUL, sum, row_scales[r]), own);
                continue;
            }
            const ir_val scale = ir_combine(b, IR_MUL, own, row_scales[r]);
            add_product(t, cell, ir_apply1(b, PRIM_TO_FLOAT, wide[cell]), scale);
        }
    }
}

static void apply_offsets(tile *t, int group)
{
    const matmul_plan *p = t->plan;
    for (int token = 0, cell = 0; token < t->tokens; token++) {
        const ir_val sum = broadcast(
            t, token, group / p->groups * p->chunk_bytes + p->sums_at + 4 * (group % p->groups));
        for (int r = 0; r < t->plan->panels; r++, cell++)
            add_product(t, cell, sum, load_header(t->slice, &t->at, SLOT_OFFSET, group, r));
    }
}

static void apply_paired_offsets(tile *t, const weight_cursor *block)
{
    ir_val wide[MAX_CELLS] = {0};
    for (int pair = 0; pair < t->plan->pairs; pair++) {
        for (int token = 0, cell = 0; token < t->tokens; token++) {
            const ir_val sums = broadcast(t, token, t->plan->pairs_at + 4 * pair);
            for (int r = 0; r < t->plan->panels; r++, cell++) {
                const ir_val offsets = load_header(t->slice, block, SLOT_OFFSET_PAIR, pair, r);
                wide[cell] = pair ? ir_accumulate(t->b, PRIM_DOT2_ADD, wide[cell], offsets, sums)
                                  : ir_apply2(t->b, PRIM_DOT2_I16, sums, offsets);
            }
        }
    }
    apply_scales(t, block, SLOT_OFFSET_SCALE, 0, wide);
}

static ir_val runs_in_block(const tile *t, int elements)
{
    return ir_index(t->b, t->plan->layout->elements / elements);
}

/* Moves the tile to the `index`th run of `elements` in a block. */
static void enter_run(tile *t, const weight_cursor *block, ir_val activations, ir_val index,
                      int elements)
{
    ir_builder *b = t->b;
    t->at = advance_cursor(t->slice, block, index, elements);
    t->activations =
        ir_element(b, activations, index, ir_index(b, t->plan->chunk_bytes * elements / CHUNK));
    prefetch_weights(t->slice, ir_element(b, index, t->block, runs_in_block(t, elements)),
                     elements);
}

static void add_scaled_sums(const tile *t, int group, const ir_val *sums, ir_val *block_sums)
{
    for (int r = 0; r < t->plan->panels; r++) {
        const ir_val scale =
            ir_as(t->b, IR_I32, load_header(t->slice, &t->at, SLOT_SCALE, group, r));
        for (int cell = r; cell < t->cells; cell += t->plan->panels)
            ir_advance(t->b, block_sums[cell],
                       t->plan->plain_sums ? sums[cell]
                                           : ir_binary(t->b, IR_MUL, sums[cell], scale));
    }
}

/* Beside the sums of a group and of the block, there are no registers for float totals. */
static bool adds_offsets_last(const matmul_plan *p)
{
    return p->has_offset && p->wide && p->integer_scales && (!p->unrolled || p->plain_sums);
}

static void integer_chunk(tile *t, ir_val *block_sums)
{
    const matmul_plan *p = t->plan;
    for (int group = 0; group < (p->plain_sums ? 1 : p->groups); group++) {
        ir_val group_sums[MAX_CELLS] = {0};
        if (p->matrix == MATRIX_PAIRS || takes_tiles(t->slice, t->tokens))
            sum_matrix_group(t, group, group_sums);
        else if (p->wide)
            sum_wide_group(t, group, group_sums);
        else
            accumulate_group(t, group, p->integer_scales ? block_sums : group_sums);
        if (!p->integer_scales)
            apply_scales(t, &t->at, SLOT_SCALE, group, group_sums);
        else if (p->wide)
            add_scaled_sums(t, group, group_sums, block_sums);
        for (int woven = 0; woven < p->weave && p->has_offset && !adds_offsets_last(p); woven++)
            apply_offsets(t, group + woven);
    }
}

static void looped_chunks(tile *t, const weight_cursor *block, ir_val activations,
                          ir_val *block_sums)
{
    const int elements = t->plan->weave * CHUNK;
    if (!t->plan->unpacked)
        decode_header(t->slice, block);
    enter_run(t, block, activations, ir_repeat(t->b, runs_in_block(t, elements)), elements);
    integer_chunk(t, block_sums);
    ir_end(t->b);
}

/* Each slot of the header is written just before it is read, so the compiler needs no memory. */
static void unrolled_chunks(tile *t, const weight_cursor *block, ir_val activations,
                            ir_val *block_sums)
{
    header_reader readers[MAX_PANELS];
    for (int r = 0; r < t->plan->panels; r++)
        readers[r] = start_header(t->slice, block, r);
    for (int chunk = 0; chunk < t->plan->chunks; chunk++) {
        for (int r = 0; r < t->plan->panels; r++)
            decode_chunk_header(t->slice, block, r, &readers[r]);
        enter_run(t, block, activations, ir_index(t->b, chunk), CHUNK);
        enter_chunk(t->slice, &t->at, chunk);
        integer_chunk(t, block_sums);
    }
    for (int r = 0; r < t->plan->panels; r++)
        decode_block_header(t->slice, block, r, &readers[r]);
}

static void clear_totals(tile *t)
{
    for (int cell = 0; cell < t->cells; cell++)
        t->total[cell] = ir_var(t->b, ir_floats(t->b, 0));
}

static void add_totals(const tile *t, bool scaled)
{
    ir_builder *b = t->b;
    for (int token = 0, cell = 0; token < t->tokens; token++) {
        const ir_val scale = scaled ? token_scale(t, token) : (ir_val){0};
        for (int r = 0; r < t->plan->panels; r++, cell++) {
            const ir_address place = vector_at(b, t->sums, cell);
            const ir_val total = ir_get(b, t->total[cell]);
            const ir_val before = ir_load(b, ir_vector(b, IR_F32), place);
            ir_store(b, place,
                     scaled ? ir_fma(b, total, scale, before)
                            : ir_binary(b, IR_ADD, before, total));
        }
    }
}

static void integer_block(tile *t, const weight_cursor *block, ir_val activations)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    ir_val block_sums[MAX_CELLS] = {0}; /* variables */
    for (int cell = 0; cell < t->cells && p->integer_scales; cell++)
        block_sums[cell] = ir_var(b, ir_splat(b, IR_I32, 0));
    if (scales_tokens_last(p))
        clear_totals(t);
    (p->unrolled ? unrolled_chunks : looped_chunks)(t, block, activations, block_sums);
    t->activations = activations;
    if (p->integer_scales) {
        for (int cell = 0; cell < t->cells; cell++)
            block_sums[cell] = ir_get(b, block_sums[cell]);
        apply_scales(t, block, SLOT_BLOCK, 0, block_sums);
    }
    t->at = *block;
    for (int group = 0; group < p->chunks * p->groups && adds_offsets_last(p); group++)
        apply_offsets(t, group);
    if (p->paired_offsets)
        apply_paired_offsets(t, block);
    if (scales_tokens_last(p))
        add_totals(t, true);
}

/* The two columns of a vector of float16s are its halves, and each has a product of its own. */
static void float_step(tile *t, int step)
{
    ir_builder *b = t->b;
    const matmul_plan *p = t->plan;
    const int products = 1 + p->slice_scaled;
    ir_val weights[MAX_PANELS];
    for (int r = 0; r < p->panels; r++)
        weights[r] = load_weights(t->slice, &t->at, r, step);
    for (int half = 0; half < products; half++) {
        const primitive product = !p->slice_scaled ? PRIM_DOT2_BF16
                                  : half           ? PRIM_FMA_F16_HIGH
                                                   : PRIM_FMA_F16_LOW;
        for (int token = 0, cell = 0; token < t->tokens; token++) {
            const ir_val value =
                factor(t, p->slice_scaled ? IR_U16 : IR_I32, token, products * step + half, 0);
            for (int r = 0; r < p->panels; r++, cell++) {
                if (p->columns == 1)
                    add_product(t, cell, value, weights[r]);
                else
                    ir_set(b, t->total[cell],
                           ir_accumulate(b, product, ir_get(b, t->total[cell]), weights[r], value));
            }
        }
    }
}

static void float_block(tile *t, const weight_cursor *block, ir_val activations)
{
    const matmul_plan *p = t->plan;
    const bool decodes = !p->unpacked && !p->layout->traits.bare;
    const int steps = decodes ? CHUNK : STEPS, elements = steps * p->columns;
    if (decodes)
        decode_header(t->slice, block);
    enter_run(t, block, activations, ir_repeat(t->b, runs_in_block(t, elements)), elements);
    for (int step = 0; step < steps; step++)
        float_step(t, step);
    ir_end(t->b);
}

void multiply_tile(const weight_slice *s, int tokens, ir_val activations, ir_val sums)
{
    ir_builder *b = s->b;
    const matmul_plan *p = s->plan;
    if (!p->integer && takes_tiles(s, tokens)) {
        multiply_floats_in_tiles(s, activations, sums);
        return;
    }
    tile t = {
        .b = b, .plan = p, .slice = s, .tokens = tokens, .cells = tokens * p->panels, .sums = sums};
    if (!scales_tokens_last(p))
        clear_totals(&t);
    t.block = ir_repeat(b, s->blocks);
    const weight_cursor block = block_cursor(s, t.block);
    const ir_val values = ir_element(b, activations, t.block, ir_index(b, p->block_bytes));
    (p->integer ? integer_block : float_block)(&t, &block, values);
    ir_end(b);
    t.activations = activations;
    if (!scales_tokens_last(p))
        add_totals(&t, p->slice_scaled);
}
