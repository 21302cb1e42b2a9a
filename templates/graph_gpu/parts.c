#include "templates/graph_gpu/parts.h"

/* It keeps two primitives whole, for close_kernel() to turn into choices. */
static const jit_target one_lane = {.name = "one-lane",
                                    .vector_bytes = 4,
                                    .spellings = {[PRIM_FMAX] = {"max"}, [PRIM_FMIN] = {"min"}}};

/* Weights push all else out of the caches, so the first block reads the table while the kernel
 * before it ends. Compilers drop those loads where kernels do not overlap. */
void open_ahead(ir_builder *b, const char *name, int threads, size_t table_size)
{
    b->target = &one_lane;
    gpu_function(b, name, threads);
    gpu_apply0(b, GPU_ADMIT_NEXT);
    ir_if_less(b, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, 1));
    const ir_val first = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_THREAD), CACHE_LINE);
    const ir_val offset =
        ir_for(b, first, gpu_int(b, (int)table_size), (int64_t)threads * CACHE_LINE);
    gpu_apply1(b, GPU_STREAM, ir_binary(b, IR_ADD, ir_arg(b, IR_PTR, 0), offset));
    ir_end(b);
    ir_end(b);
}

void open_kernel(ir_builder *b, const char *name, int threads, size_t table_size)
{
    open_ahead(b, name, threads, table_size);
    gpu_apply0(b, GPU_AWAIT_INPUTS);
}

void close_kernel(ir_builder *b)
{
    ir_end(b);
    for (ir_node *node = b->nodes; node < b->nodes + b->count; node++) {
        if (node->op != IR_PRIMITIVE)
            continue;
        const ir_val x = node->arg[1], y = node->arg[2];
        const bool least = node->primitive == PRIM_FMIN;
        *node = (ir_node){IR_CHOOSE, node->type, {least ? x : y, least ? y : x, x, y}};
    }
}

ir_val table_value(ir_builder *b, ir_kind kind, size_t offset)
{
    return table_value_past(b, kind, gpu_int(b, 0), offset);
}

ir_val table_value_past(ir_builder *b, ir_kind kind, ir_val bytes, size_t offset)
{
    const ir_val table = ir_arg(b, IR_PTR, 0);
    const ir_address at = ir_at(ir_binary(b, IR_ADD, table, bytes), (int64_t)offset);
    const ir_val value = ir_load(b, ir_scalar(kind == IR_PTR ? IR_I64 : kind), at);
    if (kind != IR_PTR)
        return value;
    return ir_binary(b, IR_ADD, table,
                     ir_binary(b, IR_SUB, value, ir_arg(b, IR_I64, TABLE_ADDRESS)));
}

ir_val divide(ir_builder *b, ir_val *x, ir_val divisor)
{
    const ir_val dividend = ir_as(b, IR_U32, *x);
    const ir_val quotient =
        ir_as(b, IR_I32, ir_binary(b, IR_DIV, dividend, ir_as(b, IR_U32, divisor)));
    *x = ir_binary(b, IR_SUB, *x, ir_binary(b, IR_MUL, quotient, divisor));
    return quotient;
}

void place_row(ir_builder *b, size_t grid, ir_val row, ir_val place[3])
{
    place[0] = row;
    place[1] = divide(b, &place[0], table_value(b, IR_I32, grid + offsetof(row_grid, inner)));
    place[2] = divide(b, &place[1], table_value(b, IR_I32, grid + offsetof(row_grid, middle)));
}

ir_val row_address(ir_builder *b, size_t pointer, size_t strides, const ir_val place[3])
{
    ir_val address = table_value(b, IR_PTR, pointer);
    for (size_t i = 0; i < 3; i++)
        address = gpu_far(b, address, place[i], table_value(b, IR_I64, strides + 8 * i));
    return address;
}

ir_val check_index(ir_builder *b, ir_val index, ir_val limit, size_t fault)
{
    const ir_val below = ir_choose(b, index, limit, gpu_int(b, 1), gpu_int(b, 0));
    const ir_val sound = ir_choose(b, index, ir_index(b, 0), gpu_int(b, 0), below);
    ir_if_less(b, sound, gpu_int(b, 1));
    ir_store(b, ir_at(table_value(b, IR_PTR, fault), 0), gpu_int(b, 1));
    ir_end(b);
    return sound;
}

ir_val sum_of(ir_builder *b, ir_val x, ir_val y)
{
    return ir_binary(b, IR_ADD, x, y);
}

ir_val larger_of(ir_builder *b, ir_val x, ir_val y)
{
    return ir_choose(b, y, x, x, y);
}

thread_team team_start(ir_builder *b, ir_val size)
{
    thread_team team = {.shared = ir_stack(b, TEAM_SHARED_BYTES), .size = size};
    team.thread = gpu_apply0(b, GPU_THREAD);
    team.lane = ir_binary(b, IR_AND, team.thread, ir_immediate(b, IR_SUB, size, 1));
    return team;
}

thread_team whole_block(ir_builder *b, ir_val shared, int threads)
{
    const ir_val thread = gpu_apply0(b, GPU_THREAD);
    return (thread_team){shared, thread, thread, gpu_int(b, threads), threads};
}

/* Of the slots from `first` to `end`, `step` apart, of which there is at least one. If their count
 * is known, all loads are in flight at once. */
static ir_val combine_slots(ir_builder *b, combiner *combine, ir_type type, ir_val slots,
                            ir_val first, ir_val end, int step, int count)
{
    const int size = ir_size(type);
    const ir_address start = word_at(b, slots, first, size);
    ir_val sum = ir_load(b, type, start);
    for (int64_t i = 1; i < count; i++)
        sum = combine(b, sum, ir_load(b, type, ir_past(start, i * step * size)));
    if (count)
        return sum;
    const ir_val total = ir_var(b, sum);
    const ir_val slot = ir_for(b, ir_immediate(b, IR_ADD, first, step), end, step);
    const ir_val next = ir_load(b, type, word_at(b, slots, slot, size));
    ir_set(b, total, combine(b, ir_get(b, total), next));
    ir_end(b);
    return ir_get(b, total);
}

enum { FINALISTS = 16 };

/* Leaves each thread's value in its slot, and after those, for each of the team's first FINALISTS
 * threads, what every such thread from it on has. Gives the latter's address. */
static ir_val find_finalists(ir_builder *b, const thread_team *team, combiner *combine,
                             ir_val value, ir_val first)
{
    const ir_type type = ir_type_of(b, value);
    const int slots = team->threads ? 4 * team->threads : TEAM_SHARED_BYTES / 2;
    const ir_val finals = ir_immediate(b, IR_ADD, team->shared, slots);
    ir_store(b, word_at(b, team->shared, team->thread, ir_size(type)), value);
    gpu_apply0(b, GPU_BARRIER);
    ir_if_less(b, team->lane, gpu_int(b, FINALISTS));
    const ir_val finalist =
        combine_slots(b, combine, type, team->shared, team->thread, sum_of(b, first, team->size),
                      FINALISTS, team->threads / FINALISTS);
    ir_store(b, word_at(b, finals, team->thread, ir_size(type)), finalist);
    ir_end(b);
    gpu_apply0(b, GPU_BARRIER);
    return finals;
}

/* Each round has slots of its own, so the next reduction may start at once. */
ir_val team_reduce(ir_builder *b, const thread_team *team, combiner *combine, ir_val value)
{
    const ir_val first = ir_binary(b, IR_SUB, team->thread, team->lane);
    const ir_val finals = find_finalists(b, team, combine, value, first);
    const ir_val end = sum_of(b, first, ir_min(b, team->size, gpu_int(b, FINALISTS)));
    return combine_slots(b, combine, ir_type_of(b, value), finals, first, end, 1,
                         team->threads ? FINALISTS : 0);
}

static void add_slots(ir_builder *b, ir_val total, ir_val slots, ir_val first, ir_val end, int step)
{
    const ir_val slot = ir_for(b, first, end, step);
    ir_advance(b, total, ir_load(b, ir_scalar(IR_I32), word_at(b, slots, slot, 4)));
    ir_end(b);
}

/* Threads count as ordered by their finalist first. */
ir_val team_sum_before(ir_builder *b, const thread_team *team, ir_val value)
{
    const ir_val finals = find_finalists(b, team, sum_of, value, gpu_int(b, 0));
    const ir_val own = ir_immediate(b, IR_AND, team->thread, FINALISTS - 1);
    const ir_val total = ir_var(b, gpu_int(b, 0));
    add_slots(b, total, finals, gpu_int(b, 0), own, 1);
    add_slots(b, total, team->shared, own, team->thread, FINALISTS);
    return ir_get(b, total);
}
