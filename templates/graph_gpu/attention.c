#include <string.h>

#include "templates/graph_gpu/attention_parts.h"

enum { MOST_PARTS = 64, PARTS_IN_FLIGHT = 16 };

int gpu_cache_alignment(const weight_format *format, int size)
{
    return !is_one_word(format) ? 1 : size % CACHE_RUN ? format->bytes : CACHE_RUN * format->bytes;
}

ir_val tensor_base(ir_builder *b, attention_operand tensor)
{
    return table_value(b, IR_PTR, offsetof(attention_table, data) + 8 * (size_t)tensor);
}

ir_val tensor_stride(ir_builder *b, attention_operand tensor, int which)
{
    return table_value(
        b, IR_I64, offsetof(attention_table, strides) + 8 * (3 * (size_t)tensor + (size_t)which));
}

ir_val tensor_row(ir_builder *b, attention_operand tensor, ir_val from, const ir_val place[3])
{
    for (int i = 0; i < 3; i++)
        from = gpu_far(b, from, place[i], tensor_stride(b, tensor, i));
    return from;
}

static int join_threads(const gpu_attention_plan *plan)
{
    return (int)round_up(plan->value_size, 64);
}

/* Variables. */
typedef struct {
    ir_val maximum, sum, total;
} joined_parts;

/* Several parts' loads are in flight at once. Past the last, it stands in with no weight. */
static void join_parts(ir_builder *b, const joined_parts *joined, ir_val row, int size,
                       ir_val first, ir_val element)
{
    const ir_val parts = COUNT(b, parts), last = ir_immediate(b, IR_SUB, parts, 1);
    const ir_val before = ir_get(b, joined->maximum);
    ir_val maxima[PARTS_IN_FLIGHT], totals[PARTS_IN_FLIGHT], values[PARTS_IN_FLIGHT];
    ir_val after = before;
    for (int i = 0; i < PARTS_IN_FLIGHT; i++) {
        const ir_val number = ir_immediate(b, IR_ADD, first, i);
        const ir_address part = word_at(b, row, ir_min(b, number, last), 4 * (size + 2));
        maxima[i] = load_float(b, ir_past(part, 4 * (int64_t)size));
        totals[i] = ir_choose(b, number, parts, load_float(b, ir_past(part, 4 * (int64_t)size + 4)),
                              gpu_float(b, 0));
        values[i] = ir_choose(b, number, parts, load_float(b, word_at(b, part.base, element, 4)),
                              gpu_float(b, 0));
        after = larger_of(b, maxima[i], after);
    }
    const ir_val decay = rescaling(b, before, after);
    ir_val sum = ir_binary(b, IR_MUL, ir_get(b, joined->sum), decay);
    ir_val total = ir_binary(b, IR_MUL, ir_get(b, joined->total), decay);
    for (int i = 0; i < PARTS_IN_FLIGHT; i++) {
        const ir_val weight = ir_binary(b, IR_MUL, totals[i], rescaling(b, maxima[i], after));
        sum = ir_fma(b, weight, values[i], sum);
        total = sum_of(b, total, weight);
    }
    ir_set(b, joined->maximum, after);
    ir_set(b, joined->sum, sum);
    ir_set(b, joined->total, total);
}

/* A block takes one query, and a thread one element. */
static void build_join(ir_builder *b, const gpu_attention_plan *plan)
{
    ir_val place[3];
    open_ahead(b, "join", join_threads(plan), sizeof(attention_table));
    const ir_val kv_heads = COUNT(b, kv_heads), element = gpu_apply0(b, GPU_THREAD);
    place[1] = gpu_apply0(b, GPU_BLOCK_X);
    place[0] = divide(b, &place[1], ir_binary(b, IR_MUL, kv_heads, COUNT(b, group)));
    place[2] = divide(b, &place[0], COUNT(b, tokens));
    const ir_val row = tensor_row(b, TENSOR_PARTS, tensor_base(b, TENSOR_PARTS), place);
    const ir_val output = tensor_row(b, TENSOR_OUTPUT, tensor_base(b, TENSOR_OUTPUT), place);
    gpu_apply0(b, GPU_AWAIT_INPUTS);

    ir_if_less(b, element, gpu_int(b, plan->value_size));
    joined_parts joined = {ir_var(b, gpu_float(b, LOWEST_MAXIMUM))};
    joined.sum = ir_var(b, gpu_float(b, 0));
    joined.total = ir_var(b, gpu_float(b, 0));
    const ir_val first = ir_for(b, gpu_int(b, 0), COUNT(b, parts), PARTS_IN_FLIGHT);
    join_parts(b, &joined, row, plan->value_size, first, element);
    ir_end(b);
    const ir_val divisor = sum_of(b, ir_get(b, joined.total), gpu_float(b, 1e-30f));
    const ir_val mean = ir_binary(b, IR_DIV, ir_get(b, joined.sum), divisor);
    ir_store(b, word_at(b, output, element, 4), mean);
    ir_end(b);
    close_kernel(b);
}

static bool uses_matrix(const gpu_attention_plan *plan)
{
    return plan->knobs.value[GPU_ATTENTION_MATRIX];
}

static int shared_bytes(const gpu_attention_plan *plan)
{
    return (uses_matrix(plan) ? attend_matrix_bytes : attend_bytes)(plan);
}

bool gpu_attention_fits(const gpu_attention_plan *plan)
{
    return (uses_matrix(plan) ? attend_matrix_fits : attend_fits)(plan) &&
           plan->knobs.value[GPU_ATTENTION_THREADS] <= plan->target->threads &&
           shared_bytes(plan) <= plan->target->shared_bytes;
}

void gpu_attention_build(ir_builder *b, const gpu_attention_plan *plan)
{
    (uses_matrix(plan) ? build_attend_matrix : build_attend)(b, plan);
    build_join(b, plan);
}

int64_t gpu_attention_split(const gpu_attention_plan *plan, int processors, attention_table *t)
{
    const int *knobs = plan->knobs.value,
              tile = uses_matrix(plan) ? MATRIX_TILE : knobs[GPU_ATTENTION_THREADS];
    t->blocks = (int32_t)ceil_div((int64_t)t->tokens * t->group, knobs[GPU_ATTENTION_QUERIES]);
    const int64_t blocks = (int64_t)t->blocks * t->kv_heads * t->sequences;
    const int64_t wanted = (int64_t)processors * knobs[GPU_ATTENTION_SPLIT] / blocks;
    t->span = (int32_t)ceil_div(t->context, max_i64(1, min_i64(wanted, MOST_PARTS)) * tile) * tile;
    t->parts = (int32_t)ceil_div(t->context, t->span);
    int64_t *strides = t->strides[TENSOR_PARTS];
    if (t->parts == 1) {
        t->data[TENSOR_PARTS] = t->data[TENSOR_OUTPUT];
        memcpy(strides, t->strides[TENSOR_OUTPUT], sizeof *t->strides);
        return 0;
    }
    strides[1] = 4 * (int64_t)t->parts * (plan->value_size + 2);
    strides[0] = strides[1] * t->kv_heads * t->group;
    strides[2] = strides[0] * t->tokens;
    return strides[2] * t->sequences;
}

int gpu_attention_launches(const gpu_attention_plan *plan, const attention_table *t,
                           gpu_launch launches[2])
{
    const int heads = t->kv_heads * t->sequences;
    launches[0] = (gpu_launch){"attend",
                               {t->blocks * t->parts * heads, 1, 1},
                               plan->knobs.value[GPU_ATTENTION_THREADS],
                               shared_bytes(plan)};
    launches[1] = (gpu_launch){"join", {t->tokens * t->group * heads, 1, 1}, join_threads(plan)};
    return t->parts > 1 ? 2 : 1;
}
