/* The online softmax, which is the same whatever the lanes are, and the kernel's functions. */
#include "templates/attention/parts.h"

/* A score may pass its strip's maximum by this much, so a weight is at most 2 to that power. */
enum { MAXIMUM_SLACK = 8 };

static const lane_scheme *scheme_of(const attention_plan *plan)
{
    return plan->staged ? &query_lanes : &element_lanes;
}

static void cap_scores(const tile_update *u, ir_val cap_address)
{
    ir_builder *b = u->b;
    const ir_val cap = broadcast_float(b, ir_at(cap_address, 0));
    const ir_val strip = ir_repeat(b, ir_index(b, u->plan->strips));
    const ir_val first = nth(b, u->scores, strip, u->plan->score_pitch).base;
    const ir_address at = nth(b, first, ir_repeat(b, u->steps), u->plan->vector_bytes);
    ir_store(b, at, capped_score(b, load_floats(b, at), cap));
    ir_end(b);
    ir_end(b);
}

/* Opens a loop over what a new maximum rescales, and gives its place in a strip's sums. */
static ir_val each_scaled_sum(ir_builder *b, const attention_plan *plan)
{
    const int64_t first = (int64_t)SUM_TOTAL * plan->vector_bytes;
    return ir_for(b, ir_index(b, first), ir_index(b, plan->sum_pitch), plan->vector_bytes);
}

/* Negative where the maximum must rise. */
static ir_val headroom(ir_builder *b, ir_val maximum, ir_val score)
{
    return ir_binary(b, IR_ADD, ir_binary(b, IR_SUB, maximum, score), ir_floats(b, MAXIMUM_SLACK));
}

/* `peaks` has each strip's largest scores. Other queries keep their bits. */
static void raise_maxima(const tile_update *u, ir_val peaks)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val strip = ir_repeat(b, ir_index(b, p->strips));
    const ir_address sums = nth(b, u->sums, strip, p->sum_pitch);
    ir_val peak = load_floats(b, nth(b, peaks, strip, p->vector_bytes));
    if (!p->staged)
        peak = ir_apply1(b, PRIM_FMAX_LANES, peak);
    const ir_val before = load_floats(b, sums);
    const ir_val maximum = ir_select_negative(b, headroom(b, before, peak), peak, before);
    const ir_val decay = rescaling(b, before, maximum);
    ir_store(b, sums, maximum);
    const ir_address at = nth(b, sums.base, each_scaled_sum(b, p), 1);
    ir_store(b, at, ir_binary(b, IR_MUL, load_floats(b, at), decay));
    ir_end(b);
    ir_end(b);
}

/* A maximum is seldom passed by more than its slack, so the weights need not wait for this. */
static void cover_scores(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const ir_val peaks = ir_stack(b, (int64_t)p->strips * p->vector_bytes);
    ir_val running[MAX_STRIPS], passed = {0};
    for (int s = 0; s < p->strips; s++)
        running[s] = ir_var(b, ir_floats(b, HIDDEN_SCORE));
    const ir_address at = nth(b, u->scores, ir_repeat(b, u->steps), p->vector_bytes);
    for (int s = 0; s < p->strips; s++) {
        const ir_val score = load_floats(b, strip_of(at, s, p->score_pitch));
        ir_set(b, running[s], ir_apply2(b, PRIM_FMAX, ir_get(b, running[s]), score));
    }
    ir_end(b);
    for (int s = 0; s < p->strips; s++) {
        const ir_val peak = ir_get(b, running[s]);
        const ir_val room = headroom(b, load_floats(b, sum_slot(u, s, SUM_MAXIMUM)), peak);
        passed = ir_combine(b, IR_OR, passed, ir_as(b, IR_I32, room));
        ir_store(b, vectors_past(b, ir_at(peaks, 0), s), peak);
    }
    passed = ir_apply1(b, PRIM_SUM_LANES, ir_immediate(b, IR_SHR, passed, 31));
    ir_if_less(b, ir_lane(b, passed, 0), ir_const(b, ir_scalar(IR_I32), 0));
    raise_maxima(u, peaks);
    ir_end(b);
}

/* Turns scores into weights. */
static void weigh(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    ir_val maxima[MAX_STRIPS], totals[MAX_STRIPS];
    for (int s = 0; s < p->strips; s++) {
        maxima[s] = load_floats(b, sum_slot(u, s, SUM_MAXIMUM));
        totals[s] = ir_var(b, load_floats(b, sum_slot(u, s, SUM_TOTAL)));
    }
    const ir_val step = ir_repeat(b, u->steps);
    const ir_address first = nth(b, u->scores, step, p->vector_bytes);
    for (int s = 0; s < p->strips; s++) {
        const ir_address at = strip_of(first, s, p->score_pitch);
        const ir_val weight =
            power_of_two(b, ir_binary(b, IR_SUB, load_floats(b, at), maxima[s]), p->rounds);
        ir_store(b, at, weight);
        ir_advance(b, totals[s], weight);
    }
    ir_end(b);
    for (int s = 0; s < p->strips; s++)
        ir_store(b, sum_slot(u, s, SUM_TOTAL), ir_get(b, totals[s]));
}

static void build_update(ir_builder *b, const attention_plan *plan)
{
    const lane_scheme *scheme = scheme_of(plan);
    tile_update u = {.b = b, .plan = plan};
    ir_function(b, "update");
    u.steps = u.count = ir_arg(b, IR_I64, TILE_COUNT);
    u.masked = ir_arg(b, IR_I64, TILE_MASKED);
    u.queries = ir_arg(b, IR_PTR, TILE_QUERIES);
    u.sums = ir_arg(b, IR_PTR, TILE_SUMS);
    u.scores = ir_arg(b, IR_PTR, TILE_SCRATCH);
    if (!plan->staged)
        u.steps =
            ir_immediate(b, IR_DIV, ir_immediate(b, IR_ADD, u.count, plan->lanes - 1), plan->lanes);

    scheme->score(&u);
    ir_if_less(b, ir_index(b, 0), ir_arg(b, IR_I64, TILE_CAPPED));
    cap_scores(&u, ir_arg(b, IR_PTR, TILE_CAP));
    ir_end(b);
    scheme->mask(&u, ir_arg(b, IR_PTR, TILE_MASK));
    cover_scores(&u);
    weigh(&u);
    scheme->accumulate(&u);
    ir_end(b);
}

/* Opens a loop over a block's strips, and gives the sums of each. */
static ir_address each_strip(ir_builder *b, const attention_plan *plan, int argument, ir_val *strip)
{
    const ir_val sums = ir_arg(b, IR_PTR, argument);
    *strip = ir_repeat(b, ir_index(b, plan->strips));
    return nth(b, sums, *strip, plan->sum_pitch);
}

static void build_begin(ir_builder *b, const attention_plan *plan)
{
    ir_val strip;
    ir_function(b, "begin");
    scheme_of(plan)->load_queries(b, plan);
    const ir_address sums = each_strip(b, plan, BEGIN_SUMS, &strip);
    ir_store(b, sums, ir_floats(b, LOWEST_MAXIMUM));
    ir_store(b, nth(b, sums.base, each_scaled_sum(b, plan), 1), ir_floats(b, 0));
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

static void build_merge(ir_builder *b, const attention_plan *plan)
{
    ir_val strip;
    ir_function(b, "merge");
    const ir_address into = each_strip(b, plan, MERGE_INTO, &strip);
    const ir_address from = nth(b, ir_arg(b, IR_PTR, MERGE_FROM), strip, plan->sum_pitch);
    const ir_val ours = load_floats(b, into), theirs = load_floats(b, from);
    const ir_val maximum = ir_apply2(b, PRIM_FMAX, ours, theirs);
    const ir_val our_factor = rescaling(b, ours, maximum);
    const ir_val their_factor = rescaling(b, theirs, maximum);
    ir_store(b, into, maximum);
    const ir_val offset = each_scaled_sum(b, plan);
    const ir_address at = nth(b, into.base, offset, 1);
    const ir_val kept = ir_binary(b, IR_MUL, load_floats(b, at), our_factor);
    ir_store(b, at, ir_fma(b, load_floats(b, nth(b, from.base, offset, 1)), their_factor, kept));
    ir_end(b);
    ir_end(b);
    ir_end(b);
}

/* A query that saw anything has a total of 1 or more. Any other has zeros in all its sums. */
static void build_finish(ir_builder *b, const attention_plan *plan)
{
    const int per_strip = plan->queries / plan->strips;
    ir_val strip;
    ir_function(b, "finish");
    const ir_address sums = each_strip(b, plan, FINISH_SUMS, &strip);
    const ir_address sinks = nth(b, ir_arg(b, IR_PTR, FINISH_SINKS), strip, 4 * per_strip);
    const ir_val sink = (plan->staged ? load_floats : broadcast_float)(b, sinks);
    const ir_val seen = load_floats(b, sums), maximum = ir_apply2(b, PRIM_FMAX, seen, sink);
    const ir_val decay = rescaling(b, seen, maximum);
    ir_val total = load_floats(b, vectors_past(b, sums, SUM_TOTAL));
    if (!plan->staged)
        total = ir_apply1(b, PRIM_FSUM_LANES, total);
    total = ir_fma(b, total, decay, rescaling(b, sink, maximum));
    const ir_val factor =
        ir_binary(b, IR_DIV, decay, ir_binary(b, IR_ADD, total, ir_floats(b, 1e-30f)));
    const ir_val outputs = nth(b, ir_arg(b, IR_PTR, FINISH_OUTPUTS), strip, 8 * per_strip).base;
    scheme_of(plan)->store(b, plan, vectors_past(b, sums, SUM_OUTPUTS), factor, outputs);
    ir_end(b);
    ir_end(b);
}

void attention_build(ir_builder *b, const attention_plan *plan)
{
    build_begin(b, plan);
    if (plan->staged)
        build_stage(b, plan);
    build_update(b, plan);
    build_merge(b, plan);
    build_finish(b, plan);
}
