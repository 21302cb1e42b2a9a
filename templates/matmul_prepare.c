/* Activations: from the app's floats to the records that the tile broadcasts from. */
#include "jit/math.h"
#include "templates/matmul_parts.h"

enum { MAX_VECTORS = CHUNK / 4 };

typedef struct {
    ir_builder *b;
    const matmul_plan *plan;
    int vectors; /* in a chunk */
    ir_val cols, scale, inverse;
} preparer;

static void store_first(ir_builder *b, ir_val record, int offset, ir_val vector)
{
    ir_store(b, ir_at(record, offset), ir_lane(b, vector, 0));
}

/* Magnitudes compare as integers, which ranks a NaN highest: it then spoils this token's scale. */
static void find_largest(const preparer *q, ir_val chunk, ir_val largest)
{
    ir_builder *b = q->b;
    for (int i = 0; i < q->vectors; i++) {
        const ir_val bits = ir_load(b, ir_vector(b, IR_I32), vector_at(b, chunk, i));
        const ir_val magnitude = ir_immediate(b, IR_AND, bits, INT32_MAX);
        ir_set(b, largest, ir_apply2(b, PRIM_MAX, magnitude, ir_get(b, largest)));
    }
}

/* Makes the float `top` into `code`. */
static void set_scale(preparer *q, ir_val top, float code)
{
    ir_builder *b = q->b;
    const ir_val divisor = ir_as(b, IR_F32, ir_apply2(b, PRIM_MAX, top, ir_floats(b, 0x1p-120f)));
    q->inverse = ir_binary(b, IR_DIV, ir_floats(b, code), divisor);
    q->scale = ir_binary(b, IR_MUL, ir_as(b, IR_F32, top), ir_floats(b, 1 / code));
}

static void choose_scale(preparer *q, ir_val values, int chunks)
{
    ir_builder *b = q->b;
    const ir_val largest = ir_var(b, ir_splat(b, IR_I32, 0));
    find_largest(
        q,
        ir_element(b, values, ir_repeat(b, ir_index(b, chunks)), ir_index(b, 4 * (int64_t)CHUNK)),
        largest);
    ir_end(b);
    set_scale(q, ir_apply1(b, PRIM_MAX_LANES, ir_get(b, largest)), 127);
}

/* The codes of elements first to first + count, added lane by lane. */
static ir_val add_codes(const preparer *q, const ir_val *codes, int first, int count)
{
    const int lanes = q->plan->lanes;
    if (count < lanes) {
        int32_t mask[IR_MAX_LANES];
        for (int i = 0; i < lanes; i++)
            mask[i] = i / count == first % lanes / count ? -1 : 0;
        return ir_binary(q->b, IR_AND, codes[first / lanes], ir_lanes(q->b, mask));
    }
    ir_val sum = {0};
    for (int i = first / lanes; i < (first + count) / lanes; i++)
        sum = ir_combine(q->b, IR_ADD, sum, codes[i]);
    return sum;
}

/* -centre * the activations that a lane, or each of its 16-bit halves, meets in a run. */
static ir_val run_start(const preparer *q, ir_val sums)
{
    ir_builder *b = q->b;
    if (q->plan->wide)
        return ir_immediate(b, IR_MUL, ir_apply1(b, PRIM_SUM_LANES, sums), -q->plan->codes.centre);
    ir_val factors[IR_MAX_LANES];
    for (int i = 0; i < q->plan->lanes; i++)
        factors[i] =
            ir_const(b, ir_scalar(IR_I32), (int64_t)-q->plan->codes.centre * (i & 2 ? 65536 : 1));
    const ir_val weighted = ir_binary(b, IR_MUL, sums, ir_from_lanes(b, factors, q->plan->lanes));
    /* A negative low half has borrowed from the high one; this gives it back. */
    const ir_val lifted = ir_immediate(b, IR_ADD, ir_apply1(b, PRIM_SUM_LANES, weighted), 0x8000);
    return ir_immediate(b, IR_XOR, lifted, 0x8000);
}

/* `sums` is where its groups' sums go if offsets are paired. */
static void quantize_chunk(const preparer *q, ir_val values, ir_val record, ir_address sums)
{
    ir_builder *b = q->b;
    const matmul_plan *p = q->plan;
    ir_val codes[MAX_VECTORS] = {0};
    for (int i = 0; i < q->vectors; i++) {
        const ir_val value = ir_load(b, ir_vector(b, IR_F32), vector_at(b, values, i));
        codes[i] = ir_apply1(b, PRIM_ROUND, ir_binary(b, IR_MUL, value, q->inverse));
        ir_write(b, PRIM_STORE_I8, ir_at(record, (int64_t)i * p->lanes), codes[i]);
    }
    store_first(b, record, p->scale_at, q->scale);
    const int run = p->codes.run * STEP / p->weave, group = p->layout->group;
    for (int i = 0; i < CHUNK / run && p->codes.centre; i++)
        store_first(b, record, p->starts_at + 4 * i,
                    run_start(q, add_codes(q, codes, i * run, run)));
    /* Wide sums take their block's scale after their offsets. */
    const ir_val sum_scale = p->wide && p->block_scaled ? (ir_val){0} : q->scale;
    for (int i = 0; i < p->groups && (p->has_offset || p->paired_offsets); i++) {
        const ir_val sum = ir_apply1(b, PRIM_SUM_LANES, add_codes(q, codes, i * group, group));
        if (p->paired_offsets)
            ir_store(b, ir_past(sums, 2 * (int64_t)i), ir_convert(b, IR_I16, ir_lane(b, sum, 0)));
        else
            store_first(b, record, p->sums_at + 4 * i,
                        ir_combine(b, IR_MUL, ir_apply1(b, PRIM_TO_FLOAT, sum), sum_scale));
    }
}

static void copy_chunk(const preparer *q, ir_val values, ir_val record)
{
    ir_builder *b = q->b;
    for (int i = 0; i < q->vectors; i++) {
        const ir_val value = ir_load(b, ir_vector(b, IR_F32), vector_at(b, values, i));
        const ir_address narrow = ir_at(record, 2 * (int64_t)i * q->plan->lanes);
        if (q->plan->columns == 1)
            ir_store(b, vector_at(b, record, i), value);
        else if (q->plan->slice_scaled)
            ir_write(b, PRIM_STORE_F16, narrow, ir_binary(b, IR_MUL, value, q->inverse));
        else
            ir_write(b, PRIM_STORE_BF16, narrow, value);
    }
}

/* Weaves each two chunks as the weights are woven. Their one run starts at the sum of both starts.
 */
static void weave_records(const preparer *q, ir_val records)
{
    ir_builder *b = q->b;
    const matmul_plan *p = q->plan;
    const ir_val pair = ir_for(b, records, ir_immediate(b, IR_ADD, records, p->pairs_at),
                               2 * (int64_t)p->chunk_bytes);
    const ir_type words = {IR_U32, (int)min_i64(p->lanes, STEPS)};
    for (int64_t at = 0; at < CHUNK; at += ir_size(words))
        weave(b, words, ir_at(pair, at), ir_at(pair, at + p->chunk_bytes));
    for (int64_t chunk = 0; chunk < 2 && p->codes.centre; chunk++) {
        const ir_address start = ir_at(pair, chunk * p->chunk_bytes + p->starts_at);
        const ir_val low = ir_load(b, ir_scalar(IR_I16), start);
        const ir_val high = ir_load(b, ir_scalar(IR_I16), ir_past(start, 2));
        ir_store(b, ir_at(pair, p->starts_at + 2 * chunk), ir_binary(b, IR_ADD, low, high));
    }
    ir_end(b);
}

static void prepare_block(preparer *q, ir_val values, ir_val records)
{
    ir_builder *b = q->b;
    const matmul_plan *p = q->plan;
    if (p->block_scaled)
        choose_scale(q, values, p->chunks);
    const ir_val index = ir_repeat(b, ir_index(b, p->chunks));
    const ir_val chunk = ir_element(b, values, index, ir_index(b, 4 * (int64_t)CHUNK));
    const ir_val record = ir_element(b, records, index, ir_index(b, p->chunk_bytes));
    if (p->integer && !p->block_scaled)
        choose_scale(q, chunk, 1);
    if (p->integer)
        quantize_chunk(
            q, chunk, record,
            ir_at(ir_element(b, records, index, ir_index(b, 2 * (int64_t)p->groups)), p->pairs_at));
    else
        copy_chunk(q, chunk, record);
    ir_end(b);
    if (p->weave > 1)
        weave_records(q, records);
}

/* A row of a format with short blocks can end inside a chunk, which is then filled with zeros. */
static ir_val whole_block(const preparer *q, ir_val row, ir_val column)
{
    ir_builder *b = q->b;
    const ir_val values = ir_element(b, row, column, ir_index(b, 4));
    if (q->plan->layout->traits.format->elements >= CHUNK)
        return values;
    const ir_val source = ir_var(b, values);
    const ir_val padded = ir_stack(b, 4 * (int64_t)CHUNK);
    const ir_val remaining = ir_binary(b, IR_SUB, q->cols, column);
    ir_if_less(b, remaining, ir_index(b, CHUNK));
    for (int i = 0; i < q->vectors; i++)
        ir_store(b, vector_at(b, padded, i), ir_floats(b, 0));
    copy_floats(b, padded, values, remaining);
    ir_set(b, source, padded);
    ir_end(b);
    return ir_get(b, source);
}

/* A power of two, so that values round as they would unscaled, but none overflows. */
static void scale_slice(preparer *q, ir_val row, ir_val first, ir_val end, ir_val records)
{
    ir_builder *b = q->b;
    const ir_val largest = ir_var(b, ir_splat(b, IR_I32, (127 - 112) << 23));
    find_largest(q, whole_block(q, row, ir_for(b, first, end, CHUNK)), largest);
    ir_end(b);
    const ir_val top = ir_apply1(b, PRIM_MAX_LANES, ir_get(b, largest));
    set_scale(q, ir_immediate(b, IR_AND, top, 0x7f800000), 0x1p14f);
    store_first(b, records, q->plan->scale_at, q->scale);
}

void build_prepare(ir_builder *b, const matmul_plan *plan)
{
    preparer q = {.b = b, .plan = plan, .vectors = CHUNK / plan->lanes};
    const int64_t block = plan->layout->elements, slice = block * plan->slice_blocks;
    ir_function(b, "prepare");
    const ir_val input = ir_arg(b, IR_PTR, PREPARE_INPUT),
                 stride = ir_arg(b, IR_I64, PREPARE_INPUT_STRIDE);
    const ir_val output = ir_arg(b, IR_PTR, PREPARE_OUTPUT);
    q.cols = ir_arg(b, IR_I64, PREPARE_COLS);

    const ir_val token = ir_repeat(b, ir_arg(b, IR_I64, PREPARE_TOKENS));
    const ir_val row = ir_element(b, input, token, stride);
    const ir_val slice_records =
        ir_var(b, ir_element(b, output, token, ir_index(b, plan->token_bytes)));

    const ir_val first = ir_for(b, ir_index(b, 0), q.cols, slice);
    const ir_val records = ir_var(b, ir_get(b, slice_records));
    const ir_val end = ir_min(b, ir_immediate(b, IR_ADD, first, slice), q.cols);
    if (plan->slice_scaled)
        scale_slice(&q, row, first, end, ir_get(b, records));
    const ir_val whole = whole_block(&q, row, ir_for(b, first, end, block));
    prepare_block(&q, whole, ir_get(b, records));
    ir_advance(b, records, ir_index(b, plan->block_bytes));
    ir_end(b);
    ir_advance(b, slice_records, ir_arg(b, IR_I64, PREPARE_SLICE_STRIDE));
    ir_end(b);

    ir_end(b);
    ir_end(b);
}
