/* The skeleton for a few tokens. A block takes a few rows, and its teams take turns at their slabs.
 * Weights go from memory straight to registers, a slab ahead of their use. */
#include "templates/gpu/output.h"

/* What a thread loads a slab ahead: its chunks, and if it prepares inline, its floats. */
typedef struct {
    chunk_words rows[MAX_THREAD_ROWS];
    ir_val floats[MAX_INLINE_TOKENS][STEP];
} slab_loads;

static int inline_tokens(const gpu_plan *p)
{
    return knob_of(p, GPU_KNOB_PREPARE) == PREPARE_INLINE ? p->tokens : 0;
}

/* The nth value, or NULL after the last. */
static ir_val *nth_load(const gpu_plan *p, slab_loads *loads, int n)
{
    const int words = chunk_word_count(p->layout), past = n - p->thread_rows * words;
    if (past < 0)
        return &loads->rows[n / words].word[n % words];
    return past < STEP * inline_tokens(p) ? &loads->floats[past / STEP][past % STEP] : NULL;
}

static void load_weights_of(const gpu_thread *t, const ir_val *panels, ir_val slab,
                            slab_loads *loads)
{
    ir_builder *b = t->b;
    ir_address slabs[PANELS];
    for (int i = 0; i * PANEL_ROWS < t->plan->rows; i++)
        slabs[i] = ir_at(gpu_far(b, panels[i], slab, ir_index(b, t->plan->layout->slab_bytes)), 0);
    load_chunks(t, slabs, thread_chunk(t, gpu_int(b, 0)), loads->rows);
}

static void load_floats_of(const gpu_thread *t, ir_val slab, slab_loads *loads)
{
    for (int token = 0; token < inline_tokens(t->plan); token++)
        fetch_for_team(t, token, slab, loads->floats[token]);
}

static void multiply_slab(gpu_thread *t, ir_val slab, slab_loads *loads)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    chunk_decoder rows[MAX_THREAD_ROWS];
    start_decoders(t, loads->rows, gpu_int(b, 0), rows);
    for (int token = 0; token < inline_tokens(p); token++) {
        ir_val record[CHUNK];
        prepare_in_team(t, slab, loads->floats[token], record);
        multiply_record(t, rows, token, record);
    }
    if (!inline_tokens(p))
        gpu_multiply_chunks(t, rows, gpu_int(b, 0), block_records(t, slab));
}

static void multiply_slabs(gpu_thread *t)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int teams = knob_of(p, GPU_KNOB_WAVES);
    ir_val panels[PANELS] = {0};
    for (int i = 0; i * PANEL_ROWS < p->rows; i++)
        panels[i] = block_panel(t, gpu_int(b, i));
    slab_loads ahead = {0}, current = {0}, loaded = {0};
    const ir_val first = ir_binary(b, IR_ADD, t->first_slab, t->team);
    const ir_val inside = ir_min(b, first, ir_immediate(b, IR_SUB, t->end_slab, 1));
    load_weights_of(t, panels, inside, &loaded);
    await_inputs(t);
    load_floats_of(t, inside, &loaded);
    for (int i = 0; nth_load(p, &ahead, i); i++)
        *nth_load(p, &ahead, i) = ir_var(b, *nth_load(p, &loaded, i));

    const ir_val slab = ir_for(b, first, t->end_slab, teams);
    for (int i = 0; nth_load(p, &ahead, i); i++)
        *nth_load(p, &current, i) = ir_get(b, *nth_load(p, &ahead, i));
    const ir_val next = ir_immediate(b, IR_ADD, slab, teams);
    ir_if_less(b, next, t->end_slab);
    load_weights_of(t, panels, next, &loaded);
    load_floats_of(t, next, &loaded);
    for (int i = 0; nth_load(p, &ahead, i); i++)
        ir_set(b, *nth_load(p, &ahead, i), *nth_load(p, &loaded, i));
    ir_end(b);
    multiply_slab(t, slab, &current);
    ir_end(b);
}

/* Sums meet in shared memory, by team, token and row. With dot products, each chunk has its own. */
static void add_teams(const gpu_thread *t, ir_val shared)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int outputs = p->rows * p->tokens, parts = p->team * p->sums / outputs;
    const ir_val row = lane_part(t, &p->unit->sums, AT_ROW);
    ir_val index = ir_element(b, row, lane_part(t, &p->unit->sums, AT_TOKEN), gpu_int(b, p->rows));
    index = ir_element(b, index, t->team, gpu_int(b, outputs));
    index = ir_element(b, ir_immediate(b, IR_AND, t->lane, parts - 1), index, gpu_int(b, parts));
    const ir_val own = ir_element(b, shared, index, gpu_int(b, 4));
    for (int i = 0; i < p->sums; i++) {
        const int64_t output = sum_place(p, i) / AT_TOKEN * p->rows + sum_place(p, i) % AT_TOKEN;
        ir_store(b, ir_at(own, 4 * output * parts), read_sum(t, i));
    }
    gpu_apply0(b, GPU_BARRIER);

    /* The mask changes nothing, but where this kernel lies in a branch, PoCL 3 has every thread
     * make the first one's trips. The surplus threads then repeat stores, and spoil no other
     * block's. */
    const ir_val output =
        ir_immediate(b, IR_AND, ir_for(b, t->index, gpu_int(b, outputs), p->threads), outputs - 1);
    const ir_val first = ir_element(b, shared, output, gpu_int(b, 4 * parts));
    ir_val total = {0};
    for (int64_t team = 0; team < knob_of(p, GPU_KNOB_WAVES); team++) {
        const ir_val sums =
            ir_load(b, (ir_type){IR_U32, parts}, ir_at(first, 4 * team * outputs * parts));
        ir_val sum = {0};
        for (int i = 0; i < parts; i++)
            sum = ir_combine(b, IR_ADD, sum,
                             ir_as(b, IR_F32, parts > 1 ? ir_lane(b, sums, i) : sums));
        total = ir_combine(b, IR_ADD, total, sum);
    }
    const ir_val token = ir_immediate(b, IR_SHR, output, bits_in(p->rows));
    const output_tile tile = find_outputs(t, token, ir_immediate(b, IR_AND, output, p->rows - 1));
    store_output(&tile, 0, scaled_output(&tile, 0, total));
    ir_end(b);
}

void build_gpu_stream(gpu_thread *t)
{
    const ir_val shared = ir_stack(t->b, t->plan->shared_bytes);
    multiply_slabs(t);
    add_teams(t, shared);
}
