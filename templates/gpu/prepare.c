/* Activations: from the app's floats to the records that "multiply" loads. */
#include "templates/gpu/parts.h"

enum { SCAN = 8 }; /* loads in flight while a thread looks for the largest value */

ir_val slab_records(ir_builder *b, ir_val slab)
{
    const ir_val scratch = ir_arg(b, IR_PTR, GPU_SCRATCH);
    const ir_val first = ir_binary(b, IR_ADD, scratch, ir_arg(b, IR_I64, ARG_RECORDS));
    return gpu_far(b, first, slab, ir_arg(b, IR_I64, ARG_RECORD_STRIDE));
}

static ir_val token_input(ir_builder *b, ir_val token)
{
    const ir_val input = ir_arg(b, IR_PTR, GPU_INPUT);
    return gpu_far(b, input, token, ir_arg(b, IR_I64, ARG_INPUT_STRIDE));
}

/* Of `count` columns from a multiple of that, those that are all inside a row or all past it. */
static int safe_run(const gpu_plan *p, int count)
{
    return p->layout->traits.format->elements % count ? 1 : count;
}

/* Columns past the end of the row read its start. */
static void fetch_columns(ir_builder *b, const gpu_plan *p, ir_val input, ir_val first, int count,
                          ir_val *values)
{
    const ir_val cols = gpu_count(b, ARG_COLS);
    for (int done = 0, run = safe_run(p, count); done < count; done += run) {
        const ir_val col = ir_immediate(b, IR_ADD, first, done);
        const ir_val at =
            ir_element(b, input, ir_choose(b, col, cols, col, gpu_int(b, 0)), gpu_int(b, 4));
        for (int i = 0; i < run; i++)
            values[done + i] = ir_load(b, ir_scalar(IR_F32), ir_at(at, 4 * (int64_t)i));
    }
}

static void clear_past_end(ir_builder *b, const gpu_plan *p, ir_val first, int count,
                           ir_val *values)
{
    const ir_val cols = gpu_count(b, ARG_COLS);
    for (int i = 0; i < count; i++) {
        const ir_val col = ir_immediate(b, IR_ADD, first, i - i % safe_run(p, count));
        values[i] = ir_choose(b, col, cols, values[i], gpu_float(b, 0));
    }
}

static void load_columns(ir_builder *b, const gpu_plan *p, ir_val input, ir_val first, int count,
                         ir_val *values)
{
    fetch_columns(b, p, input, first, count, values);
    clear_past_end(b, p, first, count, values);
}

static void round_steps(ir_builder *b, const ir_val *values, int steps, ir_val top, ir_val *words)
{
    const ir_val divisor = larger(b, ir_as(b, IR_F32, top), gpu_float(b, 0x1p-120f));
    const ir_val inverse = ir_binary(b, IR_DIV, gpu_float(b, 127), divisor);
    for (int step = 0; step < steps; step++) {
        ir_val codes[STEP];
        for (int i = 0; i < STEP; i++)
            codes[i] = ir_as(b, IR_U32,
                             gpu_apply1(b, GPU_ROUND, ir_binary(b, IR_MUL, *values++, inverse)));
        const ir_val low = gpu_apply3(b, GPU_PERMUTE, codes[0], codes[1], gpu_word(b, 0x40));
        const ir_val high = gpu_apply3(b, GPU_PERMUTE, codes[2], codes[3], gpu_word(b, 0x40));
        words[step] = gpu_apply3(b, GPU_PERMUTE, low, high, gpu_word(b, 0x5410));
    }
}

/* Adds what follows the steps. A sum that starts at its starting value has lost the centre. */
static void finish_record(ir_builder *b, const gpu_plan *p, ir_val top, ir_val *record)
{
    const int steps = p->layout->group / STEP, centre = gpu_value_centre(p->layout);
    const ir_val scale = ir_binary(b, IR_MUL, ir_as(b, IR_F32, top), gpu_float(b, 1.0f / 127));
    record[p->scale_at] = ir_as(b, IR_U32, scale);
    for (int group = 0; group < STEPS / steps && (centre || gpu_has_offset(p->layout)); group++) {
        ir_val sum = gpu_int(b, 0);
        for (int i = 0; i < steps; i++)
            sum = gpu_apply3(b, GPU_DOT4, record[group * steps + i], gpu_word(b, 0x01010101), sum);
        if (centre)
            record[p->starts_at + group] =
                ir_as(b, IR_U32, ir_element(b, gpu_int(b, p->start), sum, gpu_int(b, -centre)));
        if (gpu_has_offset(p->layout))
            record[p->sums_at + group] =
                ir_as(b, IR_U32, ir_binary(b, IR_MUL, gpu_apply1(b, GPU_TO_FLOAT, sum), scale));
    }
}

/* Each of the 8 lanes that share a chunk rounds one step, and they swap. */
static ir_val lane_column(const gpu_thread *t, ir_val slab)
{
    static const int columns[] = {CHUNK, 2 * CHUNK, STEP, 2 * STEP, 4 * STEP};
    return ir_element(t->b, gpu_spread(t->b, t->lane, columns, 5), slab, gpu_int(t->b, SLAB));
}

void fetch_for_team(const gpu_thread *t, int token, ir_val slab, ir_val values[STEP])
{
    ir_builder *b = t->b;
    const ir_val last = ir_immediate(b, IR_SUB, gpu_count(b, ARG_TOKENS), 1);
    const ir_val input =
        token_input(b, ir_min(b, ir_immediate(b, IR_ADD, t->block_token, token), last));
    fetch_columns(b, t->plan, input, lane_column(t, slab), STEP, values);
}

void prepare_in_team(const gpu_thread *t, ir_val slab, ir_val values[STEP], ir_val *record)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const ir_val lane = ir_immediate(b, IR_AND, t->index, p->target->wave - 1);
    clear_past_end(b, p, lane_column(t, slab), STEP, values);
    ir_val word;
    ir_val top = largest_bits(b, values, STEP);
    for (int bit = SLAB_CHUNKS; bit < p->team; bit *= 2)
        top = larger(b, top, gpu_apply2(b, GPU_SHUFFLE, top, ir_immediate(b, IR_XOR, lane, bit)));
    round_steps(b, values, 1, top, &word);
    const ir_val of_step_0 = ir_immediate(b, IR_AND, lane, ~(SLAB_CHUNKS * (STEPS - 1)));
    for (int64_t step = 0; step < STEPS; step++)
        record[step] =
            gpu_apply2(b, GPU_SHUFFLE, word, ir_immediate(b, IR_OR, of_step_0, SLAB_CHUNKS * step));
    finish_record(b, p, top, record);
}

/* For floats and 8 bits: a thread makes one chunk's string. */
static void prepare_chunk(ir_builder *b, const gpu_plan *p, ir_val token, ir_val thread)
{
    const ir_val chunk = ir_element(b, thread, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, SMALL_BLOCK));
    const ir_val slab = ir_immediate(b, IR_SHR, chunk, bits_in(SLAB_CHUNKS));
    ir_if_less(b, slab, gpu_count(b, ARG_SLABS));
    ir_val values[CHUNK], record[CHUNK] = {0};
    const ir_val input = token_input(b, token);
    load_columns(b, p, input, ir_immediate(b, IR_MUL, chunk, CHUNK), CHUNK, values);
    if (p->activations == GPU_INT8) {
        const ir_val top = largest_bits(b, values, CHUNK);
        round_steps(b, values, STEPS, top, record);
        finish_record(b, p, top, record);
    }
    for (int i = 0; i < CHUNK && p->activations == GPU_FLOAT32; i++)
        record[i] = ir_as(b, IR_U32, values[i]);
    string_place s = {.bytes = 4 * p->record_words, .strings = SLAB_CHUNKS};
    s.at.base = ir_element(b, slab_records(b, slab), token, gpu_int(b, p->token_bytes));
    s.index = ir_immediate(b, IR_AND, chunk, SLAB_CHUNKS - 1);
    for (int word = 0, lanes; word < p->record_words; word += lanes) {
        lanes = gpu_part_bytes(s.bytes, 4 * word) / 4;
        const ir_val part = lanes > 1 ? ir_from_lanes(b, record + word, lanes) : record[word];
        ir_store(b, string_part(b, &s, 4 * word), part);
    }
    ir_end(b);
}

static ir_val largest_shared(ir_builder *b, ir_val at, int count, int stride)
{
    ir_val most = {0};
    for (int64_t i = 0; i < count; i++)
        most = larger(b, most, ir_load(b, ir_scalar(IR_U32), ir_at(at, 4 * i * stride)));
    return most;
}

/* The bits of a token's largest magnitude, in every thread of the block. */
static ir_val block_largest(ir_builder *b, const gpu_plan *p, ir_val input, ir_val thread)
{
    enum { FINALISTS = 16 };
    const int threads = prepare_threads(p);
    const ir_val shared = ir_stack(b, 8 * (int64_t)threads), cols = gpu_count(b, ARG_COLS);
    const ir_val most = ir_var(b, gpu_word(b, 0));
    const ir_val first = ir_for(b, thread, cols, (int64_t)SCAN * threads);
    ir_val values[SCAN];
    for (int64_t i = 0; i < SCAN; i++)
        fetch_columns(b, p, input, ir_immediate(b, IR_ADD, first, i * threads), 1, &values[i]);
    const ir_val found = largest_bits(b, values, SCAN);
    ir_set(b, most, larger(b, found, ir_get(b, most)));
    ir_end(b);
    const ir_val own = ir_element(b, shared, thread, gpu_int(b, 4));
    ir_store(b, ir_at(own, 0), ir_get(b, most));
    gpu_apply0(b, GPU_BARRIER);
    ir_if_less(b, thread, gpu_int(b, FINALISTS));
    ir_store(b, ir_at(own, 4 * (int64_t)threads),
             largest_shared(b, own, threads / FINALISTS, FINALISTS));
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
    return largest_shared(b, ir_immediate(b, IR_ADD, shared, 4 * (int64_t)threads), FINALISTS, 1);
}

/* Returns a token's gain. What undoes it goes to the start of scratch. */
static ir_val choose_gain(ir_builder *b, ir_val top, ir_val token, ir_val thread)
{
    const ir_val divisor = half_divisor(b, half_exponent(b, top));
    ir_if_less(b, thread, gpu_int(b, 1));
    const ir_val at = ir_element(b, ir_arg(b, IR_PTR, GPU_SCRATCH), token, gpu_int(b, 4));
    ir_store(b, ir_at(at, 0), divisor);
    ir_end(b);
    return inverse_power(b, divisor);
}

/* For 16 bits: a block takes a token, and its threads the pairs in the order of storing. */
static void prepare_pairs(ir_builder *b, const gpu_plan *p, ir_val token, ir_val thread)
{
    int columns[RECORD_BITS], offsets[RECORD_BITS], token_offsets[RECORD_BITS], count = 0;
    for (int i = 0; i < RECORD_BITS; i++) {
        token_offsets[i] = 1 << i < p->unit->tokens ? record_offset(p, AT_TOKEN << i) : 0;
        if (p->record[i] >= AT_PAIR) {
            columns[count] = 2 * p->record[i] / AT_PAIR;
            offsets[count++] = 4 << i;
        }
    }
    const ir_val input = token_input(b, token);
    const ir_val gain =
        p->bfloat ? (ir_val){0} : choose_gain(b, block_largest(b, p, input, thread), token, thread);
    const ir_val tile = ir_immediate(b, IR_AND, token, -p->unit->tokens);
    ir_val offset = gpu_spread(b, token, token_offsets, RECORD_BITS);
    offset = ir_binary(b, IR_ADD, offset, gpu_spread(b, thread, offsets, count));
    offset = ir_element(b, offset, tile, gpu_int(b, p->token_bytes));
    const ir_val column = gpu_spread(b, thread, columns, count);

    const ir_val first = ir_immediate(b, IR_SHR, thread, count);
    const ir_val slab = ir_for(b, first, gpu_count(b, ARG_SLABS), prepare_threads(p) >> count);
    ir_val values[2];
    load_columns(b, p, input, ir_element(b, column, slab, gpu_int(b, SLAB)), 2, values);
    for (int i = 0; i < 2; i++)
        values[i] = ir_combine(b, IR_MUL, values[i], gain);
    const ir_val pair = gpu_call(b, p->bfloat ? GPU_PACK_BF16 : GPU_PACK_F16, values, 2);
    ir_store(b, ir_at(ir_binary(b, IR_ADD, slab_records(b, slab), offset), 0), pair);
    ir_end(b);
}

void build_gpu_prepare(ir_builder *b, const gpu_plan *plan)
{
    gpu_function(b, "prepare", prepare_threads(plan));
    gpu_apply0(b, GPU_ADMIT_NEXT);
    gpu_apply0(b, GPU_AWAIT_INPUTS);
    const ir_val token = gpu_apply0(b, GPU_BLOCK_Y), thread = gpu_apply0(b, GPU_THREAD);
    (plan->activations == GPU_HALF ? prepare_pairs : prepare_chunk)(b, plan, token, thread);
    ir_end(b);
}
