/* What a block of "attend" does however it multiplies: find its queries, walk the tiles that they
 * see, and close each one's softmax. */
#include <math.h>

#include "templates/graph_gpu/attention_parts.h"

/* Later blocks see more of a causal context, so they start first. */
void place_block(attention_block *k)
{
    ir_builder *b = k->b;
    const ir_val blocks = COUNT(b, blocks);
    ir_val block = gpu_apply0(b, GPU_BLOCK_X);
    k->thread = gpu_apply0(b, GPU_THREAD);
    k->part = divide(b, &block, blocks);
    k->kv_head = divide(b, &k->part, COUNT(b, parts));
    k->sequence = divide(b, &k->kv_head, COUNT(b, kv_heads));
    block = ir_immediate(b, IR_SUB, ir_binary(b, IR_SUB, blocks, block), 1);
    k->first_query = ir_immediate(b, IR_MUL, block, k->queries);
    const ir_val place[3] = {gpu_int(b, 0), k->kv_head, k->sequence};
    k->keys = tensor_row(b, TENSOR_K, tensor_base(b, TENSOR_K), place);
    k->values = tensor_row(b, TENSOR_V, tensor_base(b, TENSOR_V), place);
    ir_if_less(b, k->thread, gpu_int(b, 2));
    ir_store(b, word_at(b, k->flags, k->thread, 4), gpu_int(b, -1));
    ir_end(b);
}

ir_val live_queries(const attention_block *k)
{
    ir_builder *b = k->b;
    const ir_val tokens = COUNT(b, tokens), all = ir_binary(b, IR_MUL, tokens, COUNT(b, group));
    return ir_min(b, ir_binary(b, IR_SUB, all, k->first_query), gpu_int(b, k->queries));
}

ir_val place_query(const attention_block *k, ir_val query, ir_val place[3])
{
    ir_builder *b = k->b;
    const ir_val last = ir_immediate(b, IR_SUB, live_queries(k), 1), group = COUNT(b, group);
    ir_val head = sum_of(b, k->first_query, ir_min(b, query, last));
    place[0] = divide(b, &head, group);
    place[1] = ir_element(b, head, k->kv_head, group);
    place[2] = k->sequence;
    const ir_val later =
        ir_immediate(b, IR_SUB, ir_binary(b, IR_SUB, COUNT(b, tokens), place[0]), 1);
    const ir_val unseen = ir_binary(b, IR_MUL, later, COUNT(b, causal));
    return ir_binary(b, IR_SUB, COUNT(b, context), unseen);
}

void open_context_tiles(attention_block *k)
{
    ir_builder *b = k->b;
    ir_val place[3];
    const ir_val span = COUNT(b, span), start = ir_binary(b, IR_MUL, k->part, span);
    const ir_val nearest_end = larger_of(b, place_query(k, gpu_int(b, 0), place), gpu_int(b, 0));
    const ir_val oldest = ir_binary(b, IR_SUB, nearest_end, COUNT(b, window));
    const ir_val farthest_end = place_query(k, gpu_int(b, k->queries - 1), place);
    k->end = ir_min(b, sum_of(b, start, span), farthest_end);
    k->tile = ir_for(b, larger_of(b, start, oldest), k->end, k->positions);
}

static ir_val inside_context(const attention_block *k, ir_val position)
{
    const ir_val last = ir_immediate(k->b, IR_SUB, k->end, 1);
    return ir_min(k->b, sum_of(k->b, k->tile, position), last);
}

ir_val cache_row(const attention_block *k, attention_operand tensor, ir_val position)
{
    const ir_val inside = inside_context(k, position);
    return gpu_far(k->b, tensor == TENSOR_K ? k->keys : k->values, inside,
                   tensor_stride(k->b, tensor, 0));
}

/* One branch holds all loads of the mask, so that they are in flight together. */
static void load_biases(const attention_block *k, score_place *scores, int count)
{
    ir_builder *b = k->b;
    const ir_val window = COUNT(b, window), hidden = gpu_float(b, -INFINITY);
    for (int i = 0; i < count; i++)
        scores[i].bias = ir_var(b, gpu_float(b, 0));
    ir_if_less(b, gpu_int(b, 0), COUNT(b, masked));
    for (const score_place *s = scores; s < scores + count; s++) {
        const ir_address at = word_at(b, s->mask, inside_context(k, s->position), 2);
        const ir_val half = ir_convert(b, IR_U32, ir_load(b, ir_scalar(IR_U16), at));
        ir_set(b, s->bias, gpu_apply1(b, GPU_FROM_F16, half));
    }
    ir_end(b);
    for (score_place *s = scores; s < scores + count; s++) {
        const ir_val position = sum_of(b, k->tile, s->position);
        const ir_val age = ir_immediate(b, IR_SUB, ir_binary(b, IR_SUB, s->end, position), 1);
        const ir_val recent = ir_choose(b, age, window, ir_get(b, s->bias), hidden);
        s->bias = ir_choose(b, position, ir_min(b, s->end, k->end), recent, hidden);
    }
}

/* Tiles take turns with the two flags, so a thread that skips ahead disturbs no other. */
void if_anything_is_seen(const attention_block *k, score_place *scores, int count)
{
    ir_builder *b = k->b;
    ir_val seen = gpu_int(b, 0);
    load_biases(k, scores, count);
    for (int i = 0; i < count; i++)
        seen = ir_choose(b, scores[i].bias, gpu_float(b, -1e5f), seen, gpu_int(b, 1));
    const ir_val turn = ir_immediate(b, IR_AND, ir_immediate(b, IR_DIV, k->tile, k->positions), 1);
    const ir_address flag = word_at(b, k->flags, turn, 4);
    ir_if_less(b, gpu_int(b, 0), seen);
    ir_store(b, flag, k->tile);
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
    const ir_val latest = ir_load(b, ir_scalar(IR_I32), flag);
    ir_if_less(b, ir_immediate(b, IR_SUB, k->tile, 1), latest);
}

void finish_scores(ir_builder *b, const score_place *places, int count, ir_val *scores)
{
    ir_if_less(b, gpu_int(b, 0), COUNT(b, capped));
    const ir_val cap = TABLE_FLOAT(b, attention_table, soft_cap);
    for (int i = 0; i < count; i++)
        ir_set(b, scores[i], capped_score(b, ir_get(b, scores[i]), cap));
    ir_end(b);
    for (int i = 0; i < count; i++)
        scores[i] = masked_score(b, ir_get(b, scores[i]), places[i].bias);
}

ir_val part_row(const attention_block *k, ir_val offset)
{
    const ir_val first = sum_of(k->b, tensor_base(k->b, TENSOR_PARTS), offset);
    return word_at(k->b, first, k->part, 4 * (k->plan->value_size + 2)).base;
}

/* The first part takes the sink. */
ir_val close_query(const attention_block *k, ir_val head, ir_val row, ir_val largest, ir_val sum)
{
    ir_builder *b = k->b;
    const ir_val sink = ir_var(b, gpu_float(b, HIDDEN_SCORE));
    ir_if_less(b, k->part, COUNT(b, sinks));
    const ir_val given = load_float(b, word_at(b, tensor_base(b, TENSOR_SINKS), head, 4));
    ir_set(b, sink, larger_of(b, gpu_float(b, HIDDEN_SCORE), times(b, given, (float)M_LOG2E)));
    ir_end(b);
    const ir_val extra = ir_get(b, sink), maximum = larger_of(b, largest, extra);
    const ir_val decay = rescaling(b, largest, maximum);
    const ir_val total = ir_fma(b, sum, decay, rescaling(b, extra, maximum));
    ir_if_less(b, gpu_int(b, 1), COUNT(b, parts));
    const ir_address after = ir_at(row, 4 * (int64_t)k->plan->value_size);
    ir_store(b, after, maximum);
    ir_store(b, ir_past(after, 4), total);
    ir_end(b);
    return ir_binary(b, IR_DIV, decay, sum_of(b, total, gpu_float(b, 1e-30f)));
}
