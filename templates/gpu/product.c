/* What every skeleton's threads do: find their rows and multiply chunks. */
#include <string.h>

#include "templates/gpu/parts.h"

static ir_val existing_row(ir_builder *b, ir_val row)
{
    return ir_min(b, row, ir_immediate(b, IR_SUB, gpu_count(b, ARG_ROWS), 1));
}

static ir_val load_gain(ir_builder *b, const gpu_plan *plan, ir_val row)
{
    const ir_val weights = ir_arg(b, IR_PTR, GPU_WEIGHTS), slabs = gpu_count(b, ARG_SLABS);
    const ir_address at = exponent_of(b, plan->layout, weights, slabs, existing_row(b, row));
    return inverse_power(b,
                         half_divisor(b, ir_convert(b, IR_U32, ir_load(b, ir_scalar(IR_U8), at))));
}

static void load_gains(gpu_thread *t)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    ir_val first = ir_binary(b, IR_ADD, t->block_row, t->team_row);
    first = ir_binary(b, IR_ADD, first, lane_part(t, &p->unit->weights, AT_ROW));
    for (int i = 0; i < p->thread_rows; i++)
        t->gains[i] = load_gain(b, p, ir_immediate(b, IR_ADD, first, thread_row(p, i)));
}

void gpu_start_thread(gpu_thread *t, ir_builder *b, const gpu_plan *plan)
{
    const int token_waves = knob_of(plan, GPU_KNOB_TOKEN_WAVES);
    const bool stream = knob_of(plan, GPU_KNOB_SKELETON) == SKELETON_STREAM;
    *t = (gpu_thread){.b = b, .plan = plan};
    gpu_function(b, "multiply", plan->threads);
    t->index = gpu_apply0(b, GPU_THREAD);
    t->lane = ir_immediate(b, IR_AND, t->index, plan->team - 1);
    t->team = ir_immediate(b, IR_SHR, t->index, bits_in(plan->team));
    if (plan->team == plan->target->wave)
        t->team = gpu_apply1(b, GPU_UNIFORM, t->team);
    t->block_row = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_X), plan->rows);
    t->block_token = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_Y), plan->tokens);
    t->team_row = ir_immediate(b, IR_MUL, ir_immediate(b, IR_SHR, t->team, bits_in(token_waves)),
                               stream ? 0 : plan->row_tiles * plan->unit->rows);
    t->team_token = ir_immediate(b, IR_MUL, ir_immediate(b, IR_AND, t->team, token_waves - 1),
                                 plan->tokens / token_waves);
    const ir_val share = gpu_count(b, ARG_SHARE_SLABS), slabs = gpu_count(b, ARG_SLABS);
    t->first_slab = ir_binary(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_Z), share);
    t->end_slab = ir_min(b, ir_binary(b, IR_ADD, t->first_slab, share), slabs);
    if (plan->amplifies)
        load_gains(t);
    for (int i = 0; i < plan->sums; i++)
        t->sums[i] = ir_var(b, gpu_float(b, 0));
}

ir_val block_panel(const gpu_thread *t, ir_val index)
{
    ir_builder *b = t->b;
    const ir_val row = existing_row(b, ir_element(b, t->block_row, index, gpu_int(b, PANEL_ROWS)));
    const ir_val weights = ir_arg(b, IR_PTR, GPU_WEIGHTS);
    return panel_of(b, t->plan->layout, weights, gpu_count(b, ARG_SLABS), row);
}

/* Blocks that have parts of one panel take turns at its lines. */
static void prefetch_panels(const gpu_thread *t)
{
    enum { LINE = 64 };
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int panels = (int)ceil_div(p->rows, PANEL_ROWS), turns = PANEL_ROWS * panels / p->rows;
    const int bytes = p->layout->slab_bytes;
    const ir_val panel = block_panel(t, ir_immediate(b, IR_AND, t->index, panels - 1));
    const ir_val first = gpu_far(b, panel, t->first_slab, ir_index(b, bytes));
    const ir_val slabs = ir_convert(b, IR_I64, ir_binary(b, IR_SUB, t->end_slab, t->first_slab));
    const ir_val wanted = ir_arg(b, IR_I64, ARG_PREFETCH);
    const ir_val end =
        ir_convert(b, IR_I32, ir_min(b, ir_immediate(b, IR_MUL, slabs, bytes), wanted));
    const ir_val turn = ir_immediate(b, IR_AND, gpu_apply0(b, GPU_BLOCK_X), turns - 1);
    const ir_val line =
        ir_element(b, turn, ir_immediate(b, IR_SHR, t->index, bits_in(panels)), gpu_int(b, turns));
    const ir_val offset = ir_for(b, ir_immediate(b, IR_MUL, line, LINE), end,
                                 (int64_t)p->threads / panels * turns * LINE);
    gpu_apply1(b, GPU_PREFETCH, ir_binary(b, IR_ADD, first, offset));
    ir_end(b);
}

void await_inputs(const gpu_thread *t)
{
    gpu_apply0(t->b, GPU_ADMIT_NEXT);
    if (gpu_spelling(t->plan->target, GPU_PREFETCH))
        prefetch_panels(t);
    gpu_apply0(t->b, GPU_AWAIT_INPUTS);
}

ir_val block_records(const gpu_thread *t, ir_val slab)
{
    ir_builder *b = t->b;
    return ir_element(b, slab_records(b, slab), t->block_token, gpu_int(b, t->plan->token_bytes));
}

ir_val lane_part(const gpu_thread *t, const fragment *operand, int unit)
{
    int places[LANE_BITS];
    for (int i = 0; i < LANE_BITS; i++)
        places[i] = slab_place(t->plan, operand->lane[i]) / unit % AT_TOKEN;
    return gpu_spread(t->b, t->lane, places, LANE_BITS);
}

ir_val thread_chunk(const gpu_thread *t, ir_val pass)
{
    const ir_val in_pass = lane_part(t, &t->plan->unit->weights, CHUNK_PAIRS * AT_PAIR);
    return ir_element(t->b, in_pass, pass, gpu_int(t->b, t->plan->chunk_lanes));
}

void load_chunks(const gpu_thread *t, const ir_address *panels, ir_val chunk, chunk_words *rows)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const bool once = knob_of(p, GPU_KNOB_SKELETON) == SKELETON_STREAM;
    ir_val row = ir_immediate(b, IR_AND, once ? t->block_row : t->team_row, PANEL_ROWS - 1);
    row = ir_binary(b, IR_ADD, row, lane_part(t, &p->unit->weights, AT_ROW));
    for (int i = 0; i < p->thread_rows; i++) {
        const chunk_place place = {panels[thread_row(p, i) / PANEL_ROWS], row, chunk,
                                   thread_row(p, i) % PANEL_ROWS, once};
        load_chunk(b, p->layout, &place, &rows[i]);
    }
}

void add_to_sum(ir_builder *b, ir_val sum, ir_val x, ir_val y)
{
    ir_set(b, sum, gpu_apply3(b, GPU_FMA, x, y, ir_get(b, sum)));
}

string_place record_string(const gpu_plan *p, ir_val records, int token, ir_val chunk)
{
    return (string_place){ir_at(records, (int64_t)token * p->token_bytes), 4 * p->record_words,
                          SLAB_CHUNKS, chunk};
}

static void multiply_floats(gpu_thread *t, chunk_decoder *rows, ir_val records)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    for (int first = 0; first < CHUNK; first += STEP) {
        ir_val weights[MAX_THREAD_ROWS][STEP] = {0};
        for (int i = 0; i < p->thread_rows * STEP; i++)
            weights[i / STEP][i % STEP] = chunk_weight(&rows[i / STEP], first + i % STEP);
        for (int token = 0; token < p->token_tiles; token++) {
            const string_place s = record_string(p, records, token, rows->chunk);
            const ir_val four = ir_load(b, (ir_type){IR_U32, STEP}, string_part(b, &s, 4 * first));
            for (int i = 0; i < STEP; i++) {
                const ir_val value = ir_as(b, IR_F32, ir_lane(b, four, i));
                for (int row = 0; row < p->thread_rows; row++)
                    add_to_sum(b, t->sums[row * p->token_tiles + token], weights[row][i], value);
            }
        }
    }
}

/* The place of a word of an operand, in the nth instruction of a chunk. */
static int word_place(const gpu_plan *p, const fragment *operand, int step, int word)
{
    return slab_place(p, place_of(operand->word, word)) +
           step * UNIT_PAIRS / p->chunk_lanes * AT_PAIR;
}

void weight_fragment(const gpu_plan *p, chunk_decoder *rows, int tile, int step, ir_val *words)
{
    for (int i = 0; i < p->unit->weights.words; i++) {
        const int place = word_place(p, &p->unit->weights, step, i);
        words[i] = chunk_pair(&rows[row_at(p, tile, place)], place / AT_PAIR);
    }
}

/* The lane's first word for a pass. */
static ir_val lane_records(const gpu_thread *t, ir_val records, ir_val pass)
{
    const gpu_plan *p = t->plan;
    int offsets[LANE_BITS];
    for (int i = 0; i < LANE_BITS; i++)
        offsets[i] = record_offset(p, slab_place(p, p->unit->activations.lane[i]));
    const ir_val lane = gpu_spread(t->b, t->lane, offsets, LANE_BITS);
    const int stride = record_offset(p, p->chunk_lanes * CHUNK_PAIRS * AT_PAIR);
    return ir_binary(t->b, IR_ADD, records, ir_element(t->b, lane, pass, gpu_int(t->b, stride)));
}

/* Sixteen bytes of activations, which may serve more than one instruction. */
typedef struct {
    int offset;
    ir_val words;
} record_piece;

static void activation_fragment(const gpu_thread *t, ir_val records, int tile, int step,
                                record_piece *last, ir_val *words)
{
    const gpu_plan *p = t->plan;
    for (int i = 0; i < p->unit->activations.words; i++) {
        const int offset = tile * p->unit->tokens * p->token_bytes +
                           record_offset(p, word_place(p, &p->unit->activations, step, i));
        if (!last->words.id || last->offset != (offset & -16))
            *last = (record_piece){
                offset & -16, ir_load(t->b, (ir_type){IR_U32, 4}, ir_at(records, offset & -16))};
        words[i] = ir_lane(t->b, last->words, offset / 4 % 4);
    }
}

static void multiply_matrices(gpu_thread *t, chunk_decoder *rows, ir_val records)
{
    enum { MOST = 1 << WORD_BITS };
    const gpu_plan *p = t->plan;
    const size_t sums = (size_t)p->unit->sums.words, words = (size_t)p->unit->weights.words;
    record_piece pieces[GPU_MAX_SUMS] = {0};
    for (int step = 0; step < CHUNK_PAIRS * p->chunk_lanes / UNIT_PAIRS; step++) {
        ir_val weights[MAX_THREAD_ROWS][MOST], operands[3 * MOST];
        for (int row = 0; row < p->row_tiles; row++)
            weight_fragment(p, rows, row, step, weights[row]);
        for (int token = 0; token < p->token_tiles; token++) {
            activation_fragment(t, records, token, step, &pieces[token], operands + sums + words);
            for (int row = 0; row < p->row_tiles; row++) {
                memcpy(operands, t->sums + (size_t)(row * p->token_tiles + token) * sums,
                       sums * sizeof *operands);
                memcpy(operands + sums, weights[row], words * sizeof *operands);
                gpu_call(t->b, p->bfloat ? GPU_MATRIX_BF16 : GPU_MATRIX_F16, operands,
                         (int)(sums + words) + p->unit->activations.words);
            }
        }
    }
}

void start_decoders(const gpu_thread *t, const chunk_words *rows, ir_val pass,
                    chunk_decoder *decoders)
{
    const ir_val chunk = thread_chunk(t, pass);
    for (int i = 0; i < t->plan->thread_rows; i++) {
        chunk_start(&decoders[i], t->b, t->plan->layout, &rows[i], chunk);
        if (t->plan->amplifies)
            chunk_amplify(&decoders[i], t->gains[i]);
    }
}

void gpu_multiply_chunks(gpu_thread *t, chunk_decoder *rows, ir_val pass, ir_val records)
{
    if (t->plan->activations == GPU_INT8)
        multiply_integers(t, rows, pass, records);
    else if (t->plan->activations == GPU_FLOAT32)
        multiply_floats(t, rows, records);
    else
        multiply_matrices(t, rows, lane_records(t, records, pass));
}

int sum_place(const gpu_plan *p, int index)
{
    const int tile = index / p->unit->sums.words;
    return place_of(p->unit->sums.word, index % p->unit->sums.words) +
           tile / p->token_tiles * p->unit->rows * AT_ROW +
           tile % p->token_tiles * p->unit->tokens * AT_TOKEN;
}

ir_val read_sum(const gpu_thread *t, int index)
{
    const gpu_plan *p = t->plan;
    const ir_val sum = ir_get(t->b, t->sums[index]);
    if (!p->amplifies)
        return sum;
    const int tile = index / p->unit->sums.words / p->token_tiles;
    const int row = row_at(p, tile, place_of(p->unit->sums.word, index % p->unit->sums.words));
    return ir_binary(t->b, IR_MUL, sum, inverse_power(t->b, t->gains[row]));
}
