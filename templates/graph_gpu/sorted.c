#include "templates/graph_gpu/around.h"

/* One for each tile of tokens, after one whose first word is their count. */
typedef struct {
    int32_t expert;
    int32_t end;   /* of the expert's tokens, among the padded */
    int32_t shift; /* from a padded place to an output's */
} tile_entry;

enum { SORT_THREADS = 256, SORT_SHARED_BYTES = 8 * SORT_THREADS };

#define SCRATCH_PART(b, member) scratch_part(b, offsetof(sorted_table, member))

static ir_val scratch_part(ir_builder *b, size_t member)
{
    const ir_val scratch = TABLE_POINTER(b, sorted_table, scratch);
    return ir_binary(b, IR_ADD, scratch, table_value(b, IR_I64, member));
}

static ir_val load_count(ir_builder *b, ir_address from)
{
    return ir_load(b, ir_scalar(IR_I32), from);
}

static ir_address entry_member(ir_builder *b, ir_val tile, size_t member)
{
    const ir_address entry = word_at(b, SCRATCH_PART(b, tiles), tile, sizeof(tile_entry));
    return ir_past(entry, (int64_t)(sizeof(tile_entry) + member));
}

static ir_val tiles_for(ir_builder *b, const gpu_plan *p, ir_val tokens)
{
    return ir_immediate(b, IR_SHR, ir_immediate(b, IR_ADD, tokens, p->tokens - 1),
                        bits_in(p->tokens));
}

/* Opens a loop and a branch, for the thread's share of the tokens that chose the block's expert. */
static ir_val open_own_tokens(ir_builder *b, const thread_team *team)
{
    const ir_val token = ir_for(b, team->thread, TABLE_COUNT(b, token_source, count), SORT_THREADS);
    const ir_val expert = route_token(b, token).expert;
    if_equal(b, expert, gpu_apply0(b, GPU_BLOCK_X));
    return token;
}

static ir_val count_own_tokens(ir_builder *b, const thread_team *team)
{
    const ir_val count = ir_var(b, gpu_int(b, 0));
    open_own_tokens(b, team);
    ir_advance(b, count, gpu_int(b, 1));
    ir_end(b);
    ir_end(b);
    return ir_get(b, count);
}

static void build_count(ir_builder *b)
{
    open_kernel(b, "count", SORT_THREADS, sizeof(sorted_table));
    const thread_team team = whole_block(b, ir_stack(b, SORT_SHARED_BYTES), SORT_THREADS);
    const ir_val total = team_reduce(b, &team, sum_of, count_own_tokens(b, &team));
    const ir_val expert = gpu_apply0(b, GPU_BLOCK_X);
    ir_if_less(b, team.thread, gpu_int(b, 1));
    ir_store(b, word_at(b, SCRATCH_PART(b, counts), expert, 4), total);
    ir_end(b);
    close_kernel(b);
}

/* The tokens, and the tiles, of the experts before the block's. */
static void count_earlier(ir_builder *b, const gpu_plan *p, const thread_team *team,
                          ir_val totals[2])
{
    const ir_val tokens = ir_var(b, gpu_int(b, 0)), tiles = ir_var(b, gpu_int(b, 0));
    const ir_val expert = ir_for(b, team->thread, gpu_apply0(b, GPU_BLOCK_X), SORT_THREADS);
    const ir_val count = load_count(b, word_at(b, SCRATCH_PART(b, counts), expert, 4));
    ir_advance(b, tokens, count);
    ir_advance(b, tiles, tiles_for(b, p, count));
    ir_end(b);
    totals[0] = team_reduce(b, team, sum_of, ir_get(b, tokens));
    totals[1] = team_reduce(b, team, sum_of, ir_get(b, tiles));
}

static void list_tiles(ir_builder *b, const gpu_plan *p, const thread_team *team, ir_val first_tile,
                       ir_val shift)
{
    const ir_val expert = gpu_apply0(b, GPU_BLOCK_X);
    const ir_val count = load_count(b, word_at(b, SCRATCH_PART(b, counts), expert, 4));
    const ir_val end = ir_element(b, count, first_tile, gpu_int(b, p->tokens));
    const ir_val end_tile = tiles_for(b, p, end);
    const ir_val tile = ir_for(b, sum_of(b, first_tile, team->thread), end_tile, SORT_THREADS);
    const ir_address entry = entry_member(b, tile, 0);
    ir_store(b, ir_past(entry, offsetof(tile_entry, expert)), expert);
    ir_store(b, ir_past(entry, offsetof(tile_entry, end)), end);
    ir_store(b, ir_past(entry, offsetof(tile_entry, shift)), shift);
    ir_end(b);
    const ir_val last = ir_immediate(b, IR_SUB, TABLE_COUNT(b, token_source, experts), 1);
    ir_if_less(b, sum_of(b, ir_binary(b, IR_SUB, last, expert), team->thread), gpu_int(b, 1));
    ir_store(b, ir_at(SCRATCH_PART(b, tiles), 0), end_tile);
    ir_end(b);
}

static void build_place(ir_builder *b, const gpu_plan *p)
{
    ir_val earlier[2];
    open_kernel(b, "place", SORT_THREADS, sizeof(sorted_table));
    const thread_team team = whole_block(b, ir_stack(b, SORT_SHARED_BYTES), SORT_THREADS);
    count_earlier(b, p, &team, earlier);
    const ir_val first = ir_immediate(b, IR_MUL, earlier[1], p->tokens);
    const ir_val shift = ir_binary(b, IR_SUB, earlier[0], first);
    list_tiles(b, p, &team, earlier[1], shift);

    const ir_val before = team_sum_before(b, &team, count_own_tokens(b, &team));
    const ir_val next = ir_var(b, sum_of(b, first, before));
    const ir_val token = open_own_tokens(b, &team), padded = ir_get(b, next);
    const ir_val place = sum_of(b, padded, shift);
    ir_store(b, word_at(b, TABLE_POINTER(b, sorted_table, places), token, 4), place);
    ir_store(b, word_at(b, TABLE_POINTER(b, sorted_table, scratch), token, 4), padded);
    ir_advance(b, next, gpu_int(b, 1));
    ir_end(b);
    ir_end(b);
    close_kernel(b);
}

static void build_gather(ir_builder *b, const ir_builder *tuned, int threads)
{
    open_kernel(b, "gather", threads, sizeof(sorted_table));
    const ir_val token = gpu_apply0(b, GPU_BLOCK_X);
    const routed_token routed = route_token(b, token);
    kernel_inputs inputs = {.block = {gpu_apply0(b, GPU_BLOCK_Y)}};
    inputs.block[1] = load_count(b, word_at(b, TABLE_POINTER(b, sorted_table, scratch), token, 4));
    inputs.argument[GPU_SCRATCH] = SCRATCH_PART(b, records);
    inputs.argument[ARG_ROWS] = wide(b, TABLE_COUNT(b, sorted_table, rows));
    feed_token(b, &routed, ir_arg(b, IR_I64, ARG_COLS), &inputs);
    inline_kernel(b, tuned, "prepare", &inputs);
    close_kernel(b);
}

/* The grid is for the most tiles that any choice of experts takes. */
static void build_experts(ir_builder *b, const ir_builder *tuned, const gpu_plan *p)
{
    open_kernel(b, "experts", p->threads, sizeof(sorted_table));
    kernel_inputs inputs = {.shared = ir_stack(b, p->shared_bytes)};
    inputs.block[0] = gpu_apply0(b, GPU_BLOCK_X);
    const ir_val tile = divide(b, &inputs.block[0], TABLE_COUNT(b, sorted_table, row_tiles));
    inputs.block[1] = tile;
    ir_if_less(b, tile, load_count(b, ir_at(SCRATCH_PART(b, tiles), 0)));
    const ir_address entry = entry_member(b, tile, 0);
    const ir_val expert = load_count(b, ir_past(entry, offsetof(tile_entry, expert)));
    const ir_val end = load_count(b, ir_past(entry, offsetof(tile_entry, end)));
    const ir_val shift = load_count(b, ir_past(entry, offsetof(tile_entry, shift)));
    const ir_val weights = TABLE_POINTER(b, sorted_table, weights);
    const ir_val output = TABLE_POINTER(b, sorted_table, output);
    ir_val *argument = inputs.argument;
    argument[GPU_WEIGHTS] =
        gpu_far(b, weights, expert, TABLE_STRIDE(b, sorted_table, expert_bytes));
    argument[GPU_OUTPUT] = gpu_far(b, output, shift, ir_arg(b, IR_I64, ARG_OUTPUT_STRIDE));
    argument[GPU_SCRATCH] = SCRATCH_PART(b, records);
    argument[ARG_ROWS] = wide(b, TABLE_COUNT(b, sorted_table, rows));
    argument[ARG_TOKENS] = wide(b, end);
    argument[ARG_SHARE_COUNT] = ir_index(b, 1);
    inline_kernel(b, tuned, "multiply", &inputs);
    ir_end(b);
    close_kernel(b);
}

void gpu_sorted_build(ir_builder *b, const gpu_plan *plan)
{
    ir_builder tuned;
    ir_init(&tuned, NULL);
    gpu_matmul_build(&tuned, plan);
    build_count(b);
    build_place(b, plan);
    build_gather(b, &tuned, plain_launches(plan, 1, 1, 1, 0).prepare.threads);
    build_experts(b, &tuned, plan);
    ir_free(&tuned);
}

launch_list gpu_sorted_settle(const gpu_plan *plan, int64_t rows, int64_t cols, sorted_table *table)
{
    const int count = table->tokens.count, experts = table->tokens.experts;
    const int64_t tiles = min_i64(count, count / plan->tokens + experts);
    const matmul_launches plain = plain_launches(plan, rows, cols, tiles * plan->tokens, 0);
    table->counts = 4 * (int64_t)count;
    table->tiles = table->counts + 4 * (int64_t)experts;
    table->records = table->tiles + (tiles + 1) * (int64_t)sizeof(tile_entry);
    table->records = round_up(table->records, SCRATCH_ALIGNMENT);
    table->rows = (int32_t)rows;
    table->row_tiles = plain.multiply.blocks[0];
    return (launch_list){table->records + plain.scratch_bytes,
                         {{"count", {experts, 1, 1}, SORT_THREADS, SORT_SHARED_BYTES},
                          {"place", {experts, 1, 1}, SORT_THREADS, SORT_SHARED_BYTES},
                          {"gather",
                           {count, plain.prepare.blocks[0], 1},
                           plain.prepare.threads,
                           plain.prepare.shared_bytes,
                           plain.prepare.arguments},
                          {"experts",
                           {(int)(tiles * table->row_tiles), 1, 1},
                           plan->threads,
                           plan->shared_bytes,
                           plain.multiply.arguments}},
                         4};
}
