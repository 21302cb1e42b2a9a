/* "attend" with float32 products.
 *
 * Threads change roles within a tile. For the scores each has a position, whose key passes through
 * shared memory so that loads coalesce. For the softmax each has a query and a slice of the tile.
 * For the outputs each has a run of elements of all queries, and a share of the positions. */
#include <math.h>

#include "templates/graph_gpu/attention_parts.h"

enum { RUN = CACHE_RUN, SLICE = 32, SLICE_RUNS = SLICE / RUN, KEY_PITCH = 4 * (SLICE + RUN) };
enum { MOST_QUERIES = 16, VALUES_IN_FLIGHT = 4 };

/* A query's record in shared memory. The offsets are those of its rows. */
typedef struct {
    int64_t q, mask, parts;
    int32_t end; /* of the positions that it may see */
    int32_t head;
} query_record;

/* Shared memory. The stage holds a slice of a tile's keys, then its weights, and at last outputs.
 */
typedef struct {
    int queries, records, partials, totals, decays, flags, bytes;
} shared_layout;

typedef struct {
    attention_block k;
    int threads, value_runs;
    shared_layout at;
    ir_val shared;
    ir_val maximum, total; /* variables of the thread's query */
    ir_val sums[MOST_QUERIES][RUN];
} block_state;

static int padded_key_size(const gpu_attention_plan *plan)
{
    return (int)round_up(plan->key_size, SLICE);
}

static shared_layout lay_out(const gpu_attention_plan *plan)
{
    const int queries = plan->knobs.value[GPU_ATTENTION_QUERIES];
    const int threads = plan->knobs.value[GPU_ATTENTION_THREADS];
    shared_layout at = {.queries = threads * KEY_PITCH};
    at.records = at.queries + 4 * queries * padded_key_size(plan);
    at.partials = at.records + queries * (int)sizeof(query_record);
    at.totals = at.partials + 4 * threads;
    at.decays = at.totals + 4 * threads;
    at.flags = at.decays + 4 * queries;
    at.bytes = at.flags + FLAG_BYTES;
    return at;
}

bool attend_fits(const gpu_attention_plan *plan)
{
    return plan->knobs.value[GPU_ATTENTION_QUERIES] <= MOST_QUERIES;
}

int attend_bytes(const gpu_attention_plan *plan)
{
    return lay_out(plan).bytes;
}

static ir_address shared_word(const block_state *s, int offset, ir_val index)
{
    return ir_past(word_at(s->k.b, s->shared, index, 4), offset);
}

static ir_val record_member(const block_state *s, ir_val query, ir_kind kind, size_t member)
{
    const ir_address record = word_at(s->k.b, s->shared, query, sizeof(query_record));
    return ir_load(s->k.b, ir_scalar(kind), ir_past(record, s->at.records + (int64_t)member));
}

static void load_floats(ir_builder *b, ir_address from, int count, ir_val *values)
{
    for (int i = 0; i < count; i += RUN) {
        const ir_val words = ir_load(b, (ir_type){IR_U32, RUN}, ir_past(from, 4 * (int64_t)i));
        for (int lane = 0; lane < RUN; lane++)
            values[i + lane] = ir_as(b, IR_F32, ir_lane(b, words, lane));
    }
}

static void store_floats(ir_builder *b, ir_address to, int count, const ir_val *values)
{
    for (int i = 0; i < count; i += RUN) {
        ir_val words[RUN];
        for (int lane = 0; lane < RUN; lane++)
            words[lane] = ir_as(b, IR_U32, values[i + lane]);
        ir_store(b, ir_past(to, 4 * (int64_t)i), ir_from_lanes(b, words, RUN));
    }
}

static void write_records(const block_state *s)
{
    static const attention_operand tensors[] = {TENSOR_Q, TENSOR_MASK, TENSOR_PARTS};
    ir_builder *b = s->k.b;
    ir_val place[3];
    ir_if_less(b, s->k.thread, gpu_int(b, s->k.queries));
    const ir_address record =
        ir_past(word_at(b, s->shared, s->k.thread, sizeof(query_record)), s->at.records);
    ir_store(b, ir_past(record, offsetof(query_record, end)),
             place_query(&s->k, s->k.thread, place));
    ir_store(b, ir_past(record, offsetof(query_record, head)), place[1]);
    for (int64_t i = 0; i < 3; i++)
        ir_store(b, ir_past(record, 8 * i), tensor_row(b, tensors[i], ir_index(b, 0), place));
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
}

/* As [element][query], scaled, with zeros past the end. */
static void load_queries(const block_state *s)
{
    ir_builder *b = s->k.b;
    const int size = s->k.plan->key_size, padded = padded_key_size(s->k.plan);
    const ir_val scale = times(b, TABLE_FLOAT(b, attention_table, scale), (float)M_LOG2E);
    const ir_val q = tensor_base(b, TENSOR_Q);
    ir_val element = ir_for(b, s->k.thread, gpu_int(b, padded * s->k.queries), s->threads);
    const ir_val query = divide(b, &element, gpu_int(b, padded));
    const ir_val row = sum_of(b, q, record_member(s, query, IR_I64, offsetof(query_record, q)));
    const ir_val inside = ir_min(b, element, gpu_int(b, size - 1));
    const ir_val value = ir_binary(b, IR_MUL, load_float(b, word_at(b, row, inside, 4)), scale);
    const ir_val kept = ir_choose(b, element, gpu_int(b, size), value, gpu_float(b, 0));
    ir_store(b,
             shared_word(s, s->at.queries, ir_element(b, query, element, gpu_int(b, s->k.queries))),
             kept);
    ir_end(b);
}

/* A run of a row in the tile. What lies past the row's end repeats its last. */
static void read_run(const block_state *s, attention_operand tensor, ir_val position, ir_val first,
                     ir_val *values)
{
    ir_builder *b = s->k.b;
    const bool key = tensor == TENSOR_K;
    const weight_format *format = key ? s->k.plan->keys : s->k.plan->values;
    const int size = key ? s->k.plan->key_size : s->k.plan->value_size,
              together = size % RUN ? 1 : RUN;
    const ir_val row = cache_row(&s->k, tensor, position);
    for (int i = 0; i < RUN; i += together) {
        const ir_val element =
            ir_min(b, ir_immediate(b, IR_ADD, first, i), gpu_int(b, size - together));
        read_elements(b, format, row, element, together, values + i);
    }
}

static void stage_keys(const block_state *s, ir_val slice)
{
    ir_builder *b = s->k.b;
    const int apart = s->threads / SLICE_RUNS;
    ir_val run = s->k.thread, keys[SLICE_RUNS][RUN];
    const ir_val position = divide(b, &run, gpu_int(b, SLICE_RUNS));
    const ir_val first = ir_element(b, slice, run, gpu_int(b, RUN));
    for (int64_t i = 0; i < SLICE_RUNS; i++)
        read_run(s, TENSOR_K, ir_immediate(b, IR_ADD, position, i * apart), first, keys[i]);
    const ir_address to = word_at(b, word_at(b, s->shared, position, KEY_PITCH).base, run, 4 * RUN);
    for (int64_t i = 0; i < SLICE_RUNS; i++)
        store_floats(b, ir_past(to, i * apart * KEY_PITCH), RUN, keys[i]);
}

static void add_products(const block_state *s, ir_val slice, const ir_val *scores)
{
    ir_builder *b = s->k.b;
    ir_val key[RUN], queries[MOST_QUERIES];
    const ir_val own = word_at(b, s->shared, s->k.thread, KEY_PITCH).base;
    const ir_val element = ir_for(b, gpu_int(b, 0), gpu_int(b, SLICE), RUN);
    load_floats(b, word_at(b, own, element, 4), RUN, key);
    const ir_address first = word_at(b, s->shared, sum_of(b, slice, element), 4 * s->k.queries);
    for (int i = 0; i < RUN; i++) {
        load_floats(b, ir_past(first, s->at.queries + 4 * i * s->k.queries), s->k.queries, queries);
        for (int r = 0; r < s->k.queries; r++)
            ir_advance(b, scores[r], ir_binary(b, IR_MUL, key[i], queries[r]));
    }
    ir_end(b);
}

/* Leaves the tile's scores on the stage, as [position][query]. */
static void score(const block_state *s, const score_place *places)
{
    ir_builder *b = s->k.b;
    ir_val scores[MOST_QUERIES] = {0};
    for (int r = 0; r < s->k.queries; r++)
        scores[r] = ir_var(b, gpu_float(b, 0));
    const ir_val slice = ir_for(b, gpu_int(b, 0), gpu_int(b, padded_key_size(s->k.plan)), SLICE);
    stage_keys(s, slice);
    gpu_apply0(b, GPU_BARRIER);
    add_products(s, slice, scores);
    gpu_apply0(b, GPU_BARRIER);
    ir_end(b);
    finish_scores(b, places, s->k.queries, scores);
    store_floats(b, word_at(b, s->shared, s->k.thread, 4 * s->k.queries), s->k.queries, scores);
    gpu_apply0(b, GPU_BARRIER);
}

/* Combines `first` with what the threads of a query have left at an offset of shared memory. */
static ir_val over_slices(const block_state *s, int offset, ir_val query, combiner *combine,
                          ir_val first)
{
    ir_builder *b = s->k.b;
    const ir_val result = ir_var(b, first);
    const ir_val thread = ir_for(b, query, gpu_int(b, s->threads), s->k.queries);
    const ir_val next = load_float(b, shared_word(s, offset, thread));
    ir_set(b, result, combine(b, ir_get(b, result), next));
    ir_end(b);
    return ir_get(b, result);
}

/* Turns the scores into weights, and leaves each query's decay. */
static void weigh(const block_state *s)
{
    ir_builder *b = s->k.b;
    const ir_address first = shared_word(s, 0, s->k.thread);
    const ir_val before = ir_get(b, s->maximum);
    ir_val scores[MOST_QUERIES] = {0}, largest = before;
    for (int i = 0; i < s->k.queries; i++) {
        scores[i] = load_float(b, ir_past(first, 4 * (int64_t)i * s->threads));
        largest = larger_of(b, scores[i], largest);
    }
    ir_store(b, ir_past(first, s->at.partials), largest);
    gpu_apply0(b, GPU_BARRIER);
    const ir_val query = ir_immediate(b, IR_AND, s->k.thread, s->k.queries - 1);
    const ir_val maximum = over_slices(s, s->at.partials, query, larger_of, before);
    const ir_val decay = rescaling(b, before, maximum);
    ir_val total = ir_binary(b, IR_MUL, ir_get(b, s->total), decay);
    for (int i = 0; i < s->k.queries; i++) {
        const ir_val weight = rescaling(b, scores[i], maximum);
        ir_store(b, ir_past(first, 4 * (int64_t)i * s->threads), weight);
        total = sum_of(b, total, weight);
    }
    ir_set(b, s->maximum, maximum);
    ir_set(b, s->total, total);
    ir_if_less(b, s->k.thread, gpu_int(b, s->k.queries));
    ir_store(b, ir_past(first, s->at.decays), decay);
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
}

static void add_run(const block_state *s, const ir_val *weights, const ir_val *run, bool skip_zeros)
{
    ir_builder *b = s->k.b;
    for (int r = 0; r < s->k.queries; r++) {
        for (int i = 0; i < RUN; i++) {
            const ir_val value =
                skip_zeros ? ir_choose(b, gpu_float(b, 0), weights[r], run[i], gpu_float(b, 0))
                           : run[i];
            ir_advance(b, s->sums[r][i], ir_binary(b, IR_MUL, weights[r], value));
        }
    }
}

/* A value that is not finite must not meet a weight of zero, which is rare enough for a branch. */
static void add_value(const block_state *s, ir_val position, const ir_val *run)
{
    ir_builder *b = s->k.b;
    ir_val weights[MOST_QUERIES], size = {0};
    load_floats(b, word_at(b, s->shared, position, 4 * s->k.queries), s->k.queries, weights);
    for (int i = 0; i < RUN; i++)
        size = ir_combine(b, IR_ADD, size, magnitude(b, run[i]));
    ir_if_less(b, size, gpu_float(b, INFINITY));
    add_run(s, weights, run, false);
    ir_else(b);
    add_run(s, weights, run, true);
    ir_end(b);
}

static void accumulate(const block_state *s)
{
    ir_builder *b = s->k.b;
    const int shares = s->threads / s->value_runs;
    ir_val decays[MOST_QUERIES], values[VALUES_IN_FLIGHT][RUN], positions[VALUES_IN_FLIGHT];
    load_floats(b, ir_at(s->shared, s->at.decays), s->k.queries, decays);
    for (int r = 0; r < s->k.queries; r++)
        for (int i = 0; i < RUN; i++)
            ir_set(b, s->sums[r][i], ir_binary(b, IR_MUL, ir_get(b, s->sums[r][i]), decays[r]));
    ir_val run = s->k.thread;
    const ir_val share = divide(b, &run, gpu_int(b, s->value_runs));
    const ir_val element = ir_immediate(b, IR_MUL, run, RUN);
    const ir_val first =
        ir_for(b, share, gpu_int(b, s->threads), (int64_t)VALUES_IN_FLIGHT * shares);
    for (int64_t i = 0; i < VALUES_IN_FLIGHT; i++) {
        positions[i] = ir_immediate(b, IR_ADD, first, i * shares);
        read_run(s, TENSOR_V, positions[i], element, values[i]);
    }
    for (int i = 0; i < VALUES_IN_FLIGHT; i++)
        add_value(s, positions[i], values[i]);
    ir_end(b);
}

static void walk_tiles(block_state *s)
{
    ir_builder *b = s->k.b;
    score_place places[MOST_QUERIES];
    open_context_tiles(&s->k);
    const ir_val masks = tensor_base(b, TENSOR_MASK);
    for (int r = 0; r < s->k.queries; r++) {
        const ir_val end = record_member(s, gpu_int(b, r), IR_I32, offsetof(query_record, end));
        const ir_val mask = record_member(s, gpu_int(b, r), IR_I64, offsetof(query_record, mask));
        places[r] = (score_place){s->k.thread, end, sum_of(b, masks, mask)};
    }
    if_anything_is_seen(&s->k, places, s->k.queries);
    score(s, places);
    weigh(s);
    accumulate(s);
    ir_end(b);
    ir_end(b);
}

static ir_val outputs_of(const block_state *s, ir_val query)
{
    return part_row(&s->k, record_member(s, query, IR_I64, offsetof(query_record, parts)));
}

/* Leaves each query's factor in place of its decay. */
static void close_softmax(const block_state *s, ir_val live)
{
    ir_builder *b = s->k.b;
    ir_store(b, shared_word(s, s->at.totals, s->k.thread), ir_get(b, s->total));
    gpu_apply0(b, GPU_BARRIER);
    ir_if_less(b, s->k.thread, live);
    const ir_val head = record_member(s, s->k.thread, IR_I32, offsetof(query_record, head));
    const ir_val sum = over_slices(s, s->at.totals, s->k.thread, sum_of, gpu_float(b, 0));
    const ir_val row = outputs_of(s, s->k.thread);
    const ir_val factor = close_query(&s->k, head, row, ir_get(b, s->maximum), sum);
    ir_store(b, shared_word(s, s->at.decays, s->k.thread), factor);
    ir_end(b);
}

/* The shares of RUN queries at a time meet on the stage. */
static void write_outputs(const block_state *s, int first, ir_val live)
{
    ir_builder *b = s->k.b;
    const int size = s->k.plan->value_size, width = RUN * s->value_runs, pitch = RUN * s->threads;
    for (int r = 0; r < RUN; r++) {
        ir_val run[RUN];
        for (int i = 0; i < RUN; i++)
            run[i] = ir_get(b, s->sums[first + r][i]);
        store_floats(b,
                     ir_past(word_at(b, s->shared, s->k.thread, 4 * RUN), 4 * (int64_t)r * pitch),
                     RUN, run);
    }
    gpu_apply0(b, GPU_BARRIER);
    const ir_val count = ir_min(b, ir_immediate(b, IR_SUB, live, first), gpu_int(b, RUN));
    ir_val element = ir_for(b, s->k.thread, ir_immediate(b, IR_MUL, count, size), s->threads);
    const ir_val r = divide(b, &element, gpu_int(b, size)),
                 query = ir_immediate(b, IR_ADD, r, first);
    const ir_val shares = word_at(b, s->shared, r, 4 * pitch).base,
                 sum = ir_var(b, gpu_float(b, 0));
    ir_advance(b, sum,
               load_float(b, word_at(b, shares, ir_for(b, element, gpu_int(b, pitch), width), 4)));
    ir_end(b);
    const ir_val factor = load_float(b, shared_word(s, s->at.decays, query));
    const ir_val output = ir_binary(b, IR_MUL, ir_get(b, sum), factor);
    ir_store(b, word_at(b, outputs_of(s, query), element, 4), output);
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
}

void build_attend(ir_builder *b, const gpu_attention_plan *plan)
{
    const int threads = plan->knobs.value[GPU_ATTENTION_THREADS];
    block_state s = {{b, plan, plan->knobs.value[GPU_ATTENTION_QUERIES], threads},
                     threads,
                     VALUES_IN_FLIGHT,
                     lay_out(plan)};
    while (RUN * s.value_runs < plan->value_size)
        s.value_runs *= 2;
    open_kernel(b, "attend", s.threads, sizeof(attention_table));
    s.shared = ir_stack(b, s.at.bytes);
    s.k.flags = ir_immediate(b, IR_ADD, s.shared, s.at.flags);
    place_block(&s.k);
    write_records(&s);
    load_queries(&s);
    s.maximum = ir_var(b, gpu_float(b, LOWEST_MAXIMUM));
    s.total = ir_var(b, gpu_float(b, 0));
    for (int i = 0; i < s.k.queries * RUN; i++)
        s.sums[i / RUN][i % RUN] = ir_var(b, gpu_float(b, 0));
    walk_tiles(&s);
    const ir_val live = live_queries(&s.k);
    close_softmax(&s, live);
    for (int first = 0; first < s.k.queries; first += RUN)
        write_outputs(&s, first, live);
    close_kernel(b);
}
