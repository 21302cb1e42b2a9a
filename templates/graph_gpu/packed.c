/* Rows of packed weights that an index picks. A thread decodes one chunk at a time, with the
 * matmul's decoder. */
#include "templates/gpu/decode.h"
#include "templates/graph_gpu/parts.h"

/* An expert's block takes BLOCK_ROWS rows, each with a team that covers a few slabs at once. */
enum { GATHER_THREADS = 64, BLOCK_ROWS = 16, ROW_TEAM = TEAM_THREADS / BLOCK_ROWS };

#define PICKED_ROW(b, name, place)                                                                 \
    row_address(b, offsetof(picked_table, name), offsetof(picked_table, name##_stride), place)

typedef struct {
    ir_val place[3];
    ir_val sound;         /* 1 if the index is in range, else 0 */
    ir_val index, chunks; /* the latter are a row's; both are 0 where there is no row */
} block_pick;

/* With a `lowest` of -1, that index is in range and picks no row. */
static block_pick pick(ir_builder *b, int lowest)
{
    block_pick p;
    place_row(b, offsetof(picked_table, rows), gpu_apply0(b, GPU_BLOCK_X), p.place);
    const ir_address at = ir_at(PICKED_ROW(b, index, p.place), 0);
    const ir_val read = ir_var(b, ir_convert(b, IR_I64, ir_load(b, ir_scalar(IR_I32), at)));
    ir_if_less(b, gpu_int(b, 0), TABLE_COUNT(b, picked_table, wide_index));
    ir_set(b, read, ir_load(b, ir_scalar(IR_I64), at));
    ir_end(b);
    const ir_val index = ir_get(b, read), zero = ir_index(b, 0);
    const ir_val limit = ir_convert(b, IR_I64, TABLE_COUNT(b, picked_table, limit));
    const ir_val tested =
        ir_choose(b, index, ir_index(b, lowest), index, larger_of(b, index, zero));
    p.sound = check_index(b, tested, limit, offsetof(picked_table, fault));
    const ir_val has_row = ir_choose(b, index, zero, gpu_int(b, 0), p.sound);
    const ir_val cols = ir_immediate(b, IR_ADD, TABLE_COUNT(b, picked_table, cols), CHUNK - 1);
    p.chunks = ir_binary(b, IR_MUL, ir_immediate(b, IR_DIV, cols, CHUNK), has_row);
    p.index = ir_binary(b, IR_MUL, ir_convert(b, IR_I32, index), has_row);
    return p;
}

static void decode_chunk(ir_builder *b, const gpu_layout *l, ir_val row, ir_val chunk,
                         ir_val weights[CHUNK])
{
    const ir_val cols = ir_immediate(b, IR_ADD, TABLE_COUNT(b, picked_table, cols), SLAB - 1);
    const ir_val slabs = ir_immediate(b, IR_DIV, cols, SLAB);
    chunk_decoder decoder;
    decoder_seek(&decoder, b, l, TABLE_POINTER(b, picked_table, weights), slabs, row, chunk);
    for (int i = 0; i < CHUNK; i++)
        weights[i] = chunk_weight(&decoder, i);
}

/* Opens a branch for each run of a chunk's columns that exist together, and calls `visit` there. */
typedef void column_visitor(ir_builder *b, ir_address column, ir_val weight, ir_val user);

static void each_column(ir_builder *b, const gpu_layout *l, ir_val floats, ir_val chunk,
                        const ir_val weights[CHUNK], column_visitor *visit, ir_val user)
{
    const int run = l->traits.format->elements % CHUNK ? 1 : CHUNK;
    const ir_val first = ir_immediate(b, IR_MUL, chunk, CHUNK);
    const ir_val left = ir_binary(b, IR_SUB, TABLE_COUNT(b, picked_table, cols), first);
    const ir_address at = word_at(b, floats, first, 4);
    for (int done = 0; done < CHUNK; done += run) {
        ir_if_less(b, gpu_int(b, done), left);
        for (int i = done; i < done + run; i++)
            visit(b, ir_past(at, 4 * (int64_t)i), weights[i], user);
        ir_end(b);
    }
}

static void store_weight(ir_builder *b, ir_address column, ir_val weight, ir_val unused)
{
    ir_store(b, column, weight);
}

static void add_product(ir_builder *b, ir_address column, ir_val weight, ir_val sum)
{
    ir_advance(b, sum, ir_binary(b, IR_MUL, weight, load_float(b, column)));
}

static void build_gather(ir_builder *b, const gpu_layout *layout)
{
    ir_val weights[CHUNK];
    open_kernel(b, "gather", GATHER_THREADS);
    const block_pick p = pick(b, 0);
    const ir_val output = PICKED_ROW(b, output, p.place);
    const ir_val chunk = ir_for(b, gpu_apply0(b, GPU_THREAD), p.chunks, GATHER_THREADS);
    decode_chunk(b, layout, p.index, chunk, weights);
    each_column(b, layout, output, chunk, weights, store_weight, (ir_val){0});
    ir_end(b);
    close_kernel(b);
}

static void build_experts(ir_builder *b, const gpu_layout *layout)
{
    ir_val weights[CHUNK];
    open_kernel(b, "experts", TEAM_THREADS);
    const thread_team team = team_start(b, gpu_int(b, ROW_TEAM));
    const block_pick p = pick(b, -1);
    const ir_val input = PICKED_ROW(b, input, p.place);
    const ir_val in_block = ir_immediate(b, IR_DIV, team.thread, ROW_TEAM);
    const ir_val own = ir_element(b, in_block, gpu_apply0(b, GPU_BLOCK_Y), gpu_int(b, BLOCK_ROWS));
    const ir_val row = ir_element(b, own, p.index, TABLE_COUNT(b, picked_table, expert_rows));
    const ir_val sum = ir_var(b, gpu_float(b, 0));
    const ir_val chunk = ir_for(b, team.lane, p.chunks, ROW_TEAM);
    decode_chunk(b, layout, row, chunk, weights);
    each_column(b, layout, input, chunk, weights, add_product, sum);
    ir_end(b);
    const ir_val total = team_reduce(b, &team, sum_of, ir_get(b, sum));
    ir_if_less(b, team.lane, p.sound);
    ir_store(b, word_at(b, PICKED_ROW(b, output, p.place), own, 4), total);
    ir_end(b);
    close_kernel(b);
}

void gpu_picked_build(ir_builder *b, const gpu_layout *layout)
{
    build_gather(b, layout);
    build_experts(b, layout);
}

gpu_launch gpu_gather_launch(const picked_table *table)
{
    return (gpu_launch){"gather", {table->rows.count, 1, 1}, GATHER_THREADS};
}

gpu_launch gpu_experts_launch(const picked_table *table)
{
    return (gpu_launch){"experts",
                        {table->rows.count, table->expert_rows / BLOCK_ROWS, 1},
                        TEAM_THREADS,
                        TEAM_SHARED_BYTES};
}
