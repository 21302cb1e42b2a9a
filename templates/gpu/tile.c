/* The skeletons for many tokens. A block's teams share slabs of both operands, which pass through a
 * ring of stages in shared memory. A stage has the tokens' records, then each panel's slab. */
#include "templates/gpu/output.h"

enum { ITEM = 16 };

static int records_bytes(const gpu_plan *p)
{
    return p->tokens * p->token_bytes;
}

static ir_val stage_at(const gpu_thread *t, ir_val shared, ir_val stage)
{
    return ir_element(t->b, shared, stage, gpu_int(t->b, stage_bytes(t->plan)));
}

static ir_val stage_after(ir_builder *b, const gpu_plan *p, ir_val stage, int distance)
{
    const ir_val sum = ir_immediate(b, IR_ADD, stage, distance);
    return ir_choose(b, sum, gpu_int(b, p->stages), sum, ir_immediate(b, IR_SUB, sum, p->stages));
}

static void decode_staged(const gpu_thread *t, ir_val stage, ir_val pass, chunk_decoder *decoders)
{
    ir_builder *b = t->b;
    const int bytes = t->plan->layout->slab_bytes;
    const ir_val panel = ir_immediate(b, IR_SHR, t->team_row, bits_in(PANEL_ROWS));
    const ir_val first = ir_element(b, stage, panel, gpu_int(b, bytes));
    ir_address panels[PANELS];
    for (int i = 0; i < PANELS; i++)
        panels[i] = ir_at(first, records_bytes(t->plan) + i * bytes);
    chunk_words rows[MAX_THREAD_ROWS];
    load_chunks(t, panels, thread_chunk(t, pass), rows);
    start_decoders(t, rows, pass, decoders);
}

static void multiply_stage(gpu_thread *t, ir_val stage)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const ir_val records = ir_element(b, stage, t->team_token, gpu_int(b, p->token_bytes));
    const ir_val pass = ir_for(b, gpu_int(b, 0), gpu_int(b, SLAB_CHUNKS / p->chunk_lanes), 1);
    chunk_decoder rows[MAX_THREAD_ROWS];
    decode_staged(t, stage, pass, rows);
    gpu_multiply_chunks(t, rows, pass, records);
    ir_end(b);
}

/* A thread's part in filling a stage with one operand: an item in each round. The threads form a
 * crew for each panel, so one pointer serves all rounds. */
typedef struct {
    ir_val source; /* of its first item in slab 0 */
    ir_val stride; /* from slab to slab */
    ir_val to;     /* the first item's offset in a stage */
    ir_val place;  /* of the thread in its crew */
    int crew, items;
    ir_val held[MAX_ROUNDS]; /* variables */
} copier;

static copier start_copier(const gpu_thread *t, bool weights)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int bytes = weights ? p->layout->slab_bytes : records_bytes(p);
    copier c = {.crew = p->threads / (weights ? p->rows / PANEL_ROWS : 1), .items = bytes / ITEM};
    const ir_val panel = ir_immediate(b, IR_SHR, t->index, bits_in(c.crew));
    c.place = ir_immediate(b, IR_AND, t->index, c.crew - 1);
    c.source = weights ? block_panel(t, panel) : block_records(t, gpu_int(b, 0));
    c.source = ir_element(b, c.source, c.place, gpu_int(b, ITEM));
    c.stride = weights ? ir_index(b, bytes) : ir_arg(b, IR_I64, ARG_RECORD_STRIDE);
    c.to = ir_element(b, gpu_int(b, weights ? records_bytes(p) : 0), panel, gpu_int(b, bytes));
    c.to = ir_element(b, c.to, c.place, gpu_int(b, ITEM));
    const ir_val zero = gpu_word(b, 0);
    for (int i = 0; i * c.crew < c.items && knob_of(p, GPU_KNOB_COPY) == COPY_REGISTERS; i++)
        c.held[i] = ir_var(b, ir_from_lanes(b, (ir_val[]){zero, zero, zero, zero}, 4));
    return c;
}

/* Copies from a slab to a stage. If either is no value, the thread's registers take its place. */
static void copy_operand(ir_builder *b, const copier *c, ir_val slab, ir_val stage)
{
    const ir_val from = slab.id ? gpu_far(b, c->source, slab, c->stride) : slab;
    const ir_val to = stage.id ? ir_binary(b, IR_ADD, stage, c->to) : stage;
    for (int round = 0, left = c->items; left > 0; round++, left -= c->crew) {
        const int64_t offset = (int64_t)round * c->crew * ITEM;
        if (left < c->crew)
            ir_if_less(b, c->place, gpu_int(b, left));
        if (!stage.id) {
            ir_set(b, c->held[round], ir_load(b, (ir_type){IR_U32, 4}, ir_at(from, offset)));
        } else if (!slab.id) {
            ir_store(b, ir_at(to, offset), ir_get(b, c->held[round]));
        } else {
            const ir_val item = ir_immediate(b, IR_ADD, from, offset);
            gpu_apply2(b, GPU_COPY, ir_immediate(b, IR_ADD, to, offset), item);
        }
        if (left < c->crew)
            ir_end(b);
    }
}

/* Does nothing for a slab past the block's share. */
static void copy_slab(const gpu_thread *t, const copier *both, ir_val slab, ir_val stage)
{
    if (slab.id)
        ir_if_less(t->b, slab, t->end_slab);
    for (int i = 0; i < 2; i++)
        copy_operand(t->b, &both[i], slab, stage);
    if (slab.id)
        ir_end(t->b);
    if (slab.id && stage.id)
        gpu_apply0(t->b, GPU_COPY_COMMIT);
}

/* The next slab waits in registers while this one is multiplied. */
static void pipe_through_registers(gpu_thread *t, ir_val shared, const copier *both)
{
    ir_builder *b = t->b;
    const ir_val none = {0};
    copy_slab(t, both, t->first_slab, none);
    const ir_val slab = ir_for(b, t->first_slab, t->end_slab, 1);
    const ir_val stage = stage_at(t, shared, ir_immediate(b, IR_AND, slab, t->plan->stages - 1));
    if (t->plan->stages == 1)
        gpu_apply0(b, GPU_BARRIER);
    copy_slab(t, both, none, stage);
    gpu_apply0(b, GPU_BARRIER);
    copy_slab(t, both, ir_immediate(b, IR_ADD, slab, 1), none);
    multiply_stage(t, stage);
    ir_end(b);
}

/* All stages but the one being multiplied are on their way. */
static void pipe_asynchronously(gpu_thread *t, ir_val shared, const copier *both)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const ir_val early = ir_for(b, gpu_int(b, 0), gpu_int(b, p->stages - 1), 1);
    const ir_val early_slab = ir_binary(b, IR_ADD, t->first_slab, early);
    copy_slab(t, both, early_slab, stage_at(t, shared, early));
    ir_end(b);
    const ir_val ring = ir_var(b, gpu_int(b, 0));
    const ir_val slab = ir_for(b, t->first_slab, t->end_slab, 1), stage = ir_get(b, ring);
    gpu_apply1(b, GPU_COPY_WAIT, gpu_int(b, p->stages - 2));
    gpu_apply0(b, GPU_BARRIER);
    const ir_val freed = stage_at(t, shared, stage_after(b, p, stage, p->stages - 1));
    copy_slab(t, both, ir_immediate(b, IR_ADD, slab, p->stages - 1), freed);
    multiply_stage(t, stage_at(t, shared, stage));
    ir_set(b, ring, stage_after(b, p, stage, 1));
    ir_end(b);
}

void build_gpu_tile(gpu_thread *t)
{
    ir_builder *b = t->b;
    const ir_val shared = ir_stack(b, t->plan->shared_bytes);
    copier both[2];
    for (int i = 0; i < 2; i++)
        both[i] = start_copier(t, i == 0);
    await_inputs(t);
    if (knob_of(t->plan, GPU_KNOB_COPY) == COPY_ASYNC)
        pipe_asynchronously(t, shared, both);
    else
        pipe_through_registers(t, shared, both);
    gpu_store_sums(t);
}

/* After the stages, each has a gate that opens when it is full, and one when every wave is done. */
enum { GATE_FULL, GATE_EMPTY, GATE_BYTES = 8 };

static ir_val gate_of(const gpu_thread *t, ir_val shared, ir_val stage, int which)
{
    const int first = t->plan->stages * stage_bytes(t->plan) + which * GATE_BYTES;
    return ir_element(t->b, ir_immediate(t->b, IR_ADD, shared, first), stage,
                      gpu_int(t->b, 2 * GATE_BYTES));
}

/* For one thread of the block. */
static void fill_in_bulk(const gpu_thread *t, ir_val shared, ir_val stage, ir_val slab)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const int bytes = p->layout->slab_bytes;
    const ir_val gate = gate_of(t, shared, stage, GATE_FULL), to = stage_at(t, shared, stage);
    gpu_apply2(b, GPU_GATE_EXPECT, gate,
               gpu_int(b, records_bytes(p) + p->rows / PANEL_ROWS * bytes));
    const ir_val records = block_records(t, slab);
    gpu_call(b, GPU_BULK_COPY, (ir_val[]){to, records, gpu_int(b, records_bytes(p)), gate}, 4);
    for (int i = 0; i < p->rows / PANEL_ROWS; i++) {
        const ir_val from = gpu_far(b, block_panel(t, gpu_int(b, i)), slab, ir_index(b, bytes));
        const ir_val panel = ir_immediate(b, IR_ADD, to, records_bytes(p) + i * bytes);
        gpu_call(b, GPU_BULK_COPY, (ir_val[]){panel, from, gpu_int(b, bytes), gate}, 4);
    }
}

static void set_up_gates(const gpu_thread *t, ir_val shared)
{
    ir_builder *b = t->b;
    ir_if_less(b, t->index, gpu_int(b, t->plan->stages));
    gpu_apply2(b, GPU_GATE_INIT, gate_of(t, shared, t->index, GATE_FULL), gpu_int(b, 1));
    gpu_apply2(b, GPU_GATE_INIT, gate_of(t, shared, t->index, GATE_EMPTY),
               gpu_int(b, knob_of(t->plan, GPU_KNOB_WAVES)));
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
}

/* A trip of a loop over the block's slabs. The parity is that of the lap round the ring. */
typedef struct {
    ir_val slab, stage, parity;
} ring_trip;

static ring_trip open_ring(const gpu_thread *t)
{
    ir_builder *b = t->b;
    const ir_val ring = ir_var(b, gpu_int(b, 0)), lap = ir_var(b, gpu_int(b, 0));
    ring_trip trip = {ir_for(b, t->first_slab, t->end_slab, 1)};
    trip.stage = ir_get(b, ring);
    trip.parity = ir_get(b, lap);
    const ir_val next = stage_after(b, t->plan, trip.stage, 1);
    const ir_val other = ir_immediate(b, IR_XOR, trip.parity, 1);
    ir_set(b, lap, ir_choose(b, trip.stage, next, trip.parity, other));
    ir_set(b, ring, next);
    return trip;
}

/* On the first lap, the wait for the opening before a gate's first is over at once. */
static void produce(const gpu_thread *t, ir_val shared)
{
    ir_builder *b = t->b;
    ir_if_less(b, t->index, gpu_int(b, t->plan->team * knob_of(t->plan, GPU_KNOB_WAVES) + 1));
    const ring_trip trip = open_ring(t);
    const ir_val lap_before = ir_immediate(b, IR_XOR, trip.parity, 1);
    gpu_apply2(b, GPU_GATE_WAIT, gate_of(t, shared, trip.stage, GATE_EMPTY), lap_before);
    fill_in_bulk(t, shared, trip.stage, trip.slab);
    ir_end(b);
    ir_end(b);
}

static void consume(gpu_thread *t, ir_val shared)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const ring_trip trip = open_ring(t);
    const ir_val stage = stage_at(t, shared, trip.stage);
    gpu_apply2(b, GPU_GATE_WAIT, gate_of(t, shared, trip.stage, GATE_FULL), trip.parity);
    chunk_decoder rows[MAX_THREAD_ROWS];
    decode_staged(t, stage, gpu_int(b, 0), rows);
    for (int tile = 0, sums = p->sums / p->row_tiles; tile < p->row_tiles; tile++) {
        ir_val weights[WARPGROUP_WORDS];
        for (int step = 0; step < WARPGROUP_STEPS; step++)
            weight_fragment(p, rows, tile, step,
                            weights + (ptrdiff_t)step * p->unit->weights.words);
        gpu_warpgroup(b, p->bfloat ? GPU_WARPGROUP_BF16 : GPU_WARPGROUP_F16,
                      t->sums + (ptrdiff_t)tile * sums, sums, weights, stage);
    }
    ir_if_less(b, t->lane, gpu_int(b, 1));
    gpu_apply1(b, GPU_GATE_ARRIVE, gate_of(t, shared, trip.stage, GATE_EMPTY));
    ir_end(b);
    ir_end(b);
    gpu_store_sums(t);
}

/* One thread of a further wave fills the stages. No barrier holds the warpgroups together, so one
 * decodes while another multiplies. */
void build_gpu_warpgroup(gpu_thread *t)
{
    ir_builder *b = t->b;
    const ir_val shared = ir_stack(b, t->plan->shared_bytes);
    set_up_gates(t, shared);
    await_inputs(t);
    ir_if_less(b, t->team, gpu_int(b, knob_of(t->plan, GPU_KNOB_WAVES)));
    if (t->plan->lends_registers)
        gpu_apply1(b, GPU_CLAIM_REGISTERS, gpu_int(b, CLAIMED_REGISTERS));
    consume(t, shared);
    ir_else(b);
    if (t->plan->lends_registers)
        gpu_apply1(b, GPU_YIELD_REGISTERS, gpu_int(b, KEPT_REGISTERS));
    produce(t, shared);
    ir_end(b);
}
