/* The kernels of a pass for a few tokens. */
#include "templates/graph_gpu/around.h"

#define OF_BRANCH(e, member)                                                                       \
    table_value_past((e)->b, IR_I32, (e)->branch, offsetof(fused_table, branches[0].member))
#define OF_MATMUL(b, kind, at, member)                                                             \
    table_value_past(b, kind, at, offsetof(fused_table, matmuls[0].member))

typedef struct {
    ir_builder *b;
    const fused_plan *plan;
    const fused_spec *spec;
    ir_builder tuned[FUSED_MATMULS]; /* for each kind */

    /* Of a block of "pass". */
    block_memory memory;
    ir_val shared, thread;
    ir_val branch_number, branch; /* the latter is its entry's offset */
    ir_val first_row;
    ir_val first_token, tokens; /* among the source's */
    routed_token routed;
} emitter;

static kernel_inputs inputs_of(ir_builder *b, ir_val matmul)
{
    kernel_inputs inputs = {0};
    for (size_t i = GPU_BUFFERS; i < GPU_ARGUMENTS; i++)
        inputs.argument[i] = table_value_past(b, IR_I64, matmul,
                                              offsetof(fused_table, matmuls[0].arguments) + 8 * i);
    const ir_val scratch = TABLE_POINTER(b, fused_table, scratch);
    inputs.argument[GPU_WEIGHTS] = OF_MATMUL(b, IR_PTR, matmul, weights);
    inputs.argument[GPU_INPUT] = TABLE_POINTER(b, token_source, input);
    inputs.argument[GPU_SCRATCH] =
        ir_binary(b, IR_ADD, scratch, OF_MATMUL(b, IR_I64, matmul, records));
    inputs.argument[ARG_SHARE_COUNT] = ir_index(b, 1);
    return inputs;
}

static row_part part_of(const emitter *e, const row_program *program, size_t table)
{
    return (row_part){program, e->plan->formats, table};
}

/* As with the table. A norm's gains are the usual case. */
static void prefetch_prologue(const emitter *e, int threads)
{
    ir_builder *b = e->b;
    const row_program *program = &e->spec->prologue;
    if (!gpu_spelling(e->plan->kinds->target, GPU_PREFETCH))
        return;
    ir_if_less(b, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, 1));
    const ir_val start = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_THREAD), CACHE_LINE);
    for (const row_step *s = program->steps; s < program->steps + program->step_count; s++) {
        const row_operand operand = program->operands[s->operand];
        if (s->op != STEP_LOAD || operand.access != ACCESS_DENSE || operand.indexed)
            continue;
        const size_t data = offsetof(fused_table, prologue.data) + 8 * (size_t)s->operand;
        const ir_val first = table_value(b, IR_PTR, data);
        const ir_val bytes = gpu_int(b, e->spec->cols * e->plan->formats[operand.format]->bytes);
        const ir_val offset = ir_for(b, start, bytes, (int64_t)threads * CACHE_LINE);
        gpu_apply1(b, GPU_PREFETCH, ir_binary(b, IR_ADD, first, offset));
        ir_end(b);
    }
    ir_end(b);
}

/* With no `floats`, the result goes to the table's input. */
static void run_prologue(const emitter *e, const thread_team *team, ir_val token, ir_val floats)
{
    const row_part part = part_of(e, &e->spec->prologue, offsetof(fused_table, prologue));
    ir_val tiles[ROW_MAX_OPERANDS] = {0};
    tiles[e->spec->prologue_tile] = floats;
    const ir_val zero = gpu_int(e->b, 0);
    emit_whole_row(e->b, &part, team, (ir_val[]){zero, token, zero}, e->spec->cols, tiles);
    gpu_apply0(e->b, GPU_BARRIER);
}

/* With experts, each token has a tile of tokens to itself. */
static void prepare_kind(const emitter *e, int matmul, ir_val token, ir_val shared)
{
    ir_builder *b = e->b;
    kernel_inputs inputs = inputs_of(b, gpu_int(b, matmul * (int)sizeof(fused_matmul)));
    inputs.shared = shared;
    inputs.block[1] = ir_immediate(b, IR_MUL, token, e->spec->routed ? e->plan->kinds->tokens : 1);
    if (e->spec->routed)
        feed_token(b, &e->routed, inputs.argument[ARG_COLS], &inputs);
    const ir_val parts = TABLE_COUNT(b, fused_table, parts);
    const ir_val first = ir_binary(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_Y), parts);
    inputs.block[0] = ir_for(b, first, sum_of(b, first, parts), 1);
    inline_kernel(b, &e->tuned[e->spec->matmuls[matmul].kind], "prepare", &inputs);
    gpu_apply0(b, GPU_BARRIER);
    ir_end(b);
}

static void build_front(emitter *e)
{
    ir_builder *b = e->b;
    const gpu_launch launch = fused_front(e->plan);
    open_ahead(b, "front", launch.threads, fused_table_size(e->plan));
    const ir_val shared = ir_stack(b, launch.shared_bytes), token = gpu_apply0(b, GPU_BLOCK_X);
    prefetch_prologue(e, launch.threads);
    gpu_apply0(b, GPU_AWAIT_INPUTS);
    if (e->spec->prologue.step_count)
        run_prologue(e, (thread_team[]){whole_block(b, shared, launch.threads)}, token,
                     (ir_val){0});
    if (e->spec->routed)
        e->routed = route_token(b, token);
    for (int matmul = 0; matmul < e->spec->matmul_count; matmul++)
        if (fused_rounder(e->plan, matmul) == matmul)
            prepare_kind(e, matmul, token, shared);
    close_kernel(b);
}

static void locate_block(emitter *e)
{
    ir_builder *b = e->b;
    const int tile = e->spec->routed ? 1 : e->plan->kinds->tokens;
    const ir_val block = gpu_apply0(b, GPU_BLOCK_X);
    e->branch_number = gpu_int(b, 0);
    for (int i = 1; i < e->spec->branch_count; i++) {
        const ir_val first = table_value(b, IR_I32,
                                         offsetof(fused_table, branches[0].first_block) +
                                             (size_t)i * sizeof(fused_branch));
        e->branch_number = ir_choose(b, block, first, e->branch_number, gpu_int(b, i));
    }
    e->branch = ir_immediate(b, IR_MUL, e->branch_number, sizeof(fused_branch));
    const ir_val own = ir_binary(b, IR_SUB, block, OF_BRANCH(e, first_block));
    const ir_val counted = ir_binary(b, IR_MUL, own, OF_BRANCH(e, span)), half = OF_BRANCH(e, half);
    e->first_row = ir_element(b, counted, divide(b, (ir_val[]){counted}, half), half);
    e->first_token = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_Y), tile);
    const ir_val left = ir_binary(b, IR_SUB, TABLE_COUNT(b, token_source, count), e->first_token);
    e->tokens = ir_min(b, left, gpu_int(b, tile));
}

/* One call of "multiply". */
typedef struct {
    ir_val matmul; /* its entry's offset */
    ir_val row;
    ir_val sums; /* in shared memory, a line for each token */
} block_tile;

/* Opens a loop over the block's tiles. */
static block_tile open_tiles(const emitter *e)
{
    ir_builder *b = e->b;
    const gpu_plan *p = e->plan->kinds;
    const ir_val number = ir_for(b, gpu_int(b, 0), OF_BRANCH(e, tiles), 1);
    const ir_val bits = OF_BRANCH(e, tile_bits), nth = ir_binary(b, IR_SHR, number, bits);
    const ir_val in_line = ir_binary(b, IR_SUB, number, ir_binary(b, IR_SHL, nth, bits));
    const ir_val place = ir_immediate(b, IR_MUL, in_line, p->rows), span = OF_BRANCH(e, span);
    const ir_val gap = ir_binary(b, IR_SUB, OF_BRANCH(e, half), span);
    const ir_val past = sum_of(b, place, ir_choose(b, place, span, gpu_int(b, 0), gap));
    const ir_val word = ir_element(b, place, nth, gpu_int(b, p->tokens * e->memory.line));
    block_tile tile = {.row = sum_of(b, e->first_row, past)};
    tile.matmul =
        ir_immediate(b, IR_MUL, sum_of(b, nth, OF_BRANCH(e, first_matmul)), sizeof(fused_matmul));
    tile.sums = word_at(b, ir_immediate(b, IR_ADD, e->shared, e->memory.sums), word, 4).base;
    return tile;
}

/* The kernel counts outputs from the matrix's first row and the call's first token. */
static void multiply_tile(const emitter *e, const block_tile *tile, bool only_ahead)
{
    ir_builder *b = e->b;
    const gpu_plan *p = e->plan->kinds;
    kernel_inputs inputs = inputs_of(b, tile->matmul);
    ir_val *argument = inputs.argument;
    inputs.shared = e->shared;
    inputs.only_ahead = only_ahead;
    inputs.block[0] = ir_immediate(b, IR_SHR, tile->row, bits_in(p->rows));
    const ir_val token = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_BLOCK_Y), p->tokens);
    const ir_val before = ir_element(b, tile->row, token, gpu_int(b, e->memory.line));
    argument[GPU_OUTPUT] = gpu_far(b, tile->sums, before, ir_index(b, -4));
    argument[ARG_OUTPUT_STRIDE] = ir_index(b, 4 * (int64_t)e->memory.line);
    if (!only_ahead)
        argument[ARG_PREFETCH] = ir_index(b, 0);
    if (e->memory.floats) {
        argument[GPU_INPUT] = ir_immediate(b, IR_ADD, e->shared, e->memory.floats);
        argument[ARG_INPUT_STRIDE] = ir_index(b, 0);
    }
    if (e->spec->routed) {
        feed_token(b, &e->routed, argument[ARG_COLS], &inputs);
        argument[ARG_TOKENS] = wide(b, ir_immediate(b, IR_ADD, token, 1));
        argument[GPU_WEIGHTS] = gpu_far(b, argument[GPU_WEIGHTS], e->routed.expert,
                                        OF_MATMUL(b, IR_I64, tile->matmul, expert_bytes));
    }
    const ir_val kind = OF_MATMUL(b, IR_I32, tile->matmul, kind);
    for (int i = 0; i + 1 < e->spec->kind_count; i++) {
        ir_if_less(b, kind, gpu_int(b, i + 1));
        inline_kernel(b, &e->tuned[i], "multiply", &inputs);
        ir_else(b);
    }
    inline_kernel(b, &e->tuned[e->spec->kind_count - 1], "multiply", &inputs);
    for (int i = 0; i + 1 < e->spec->kind_count; i++)
        ir_end(b);
}

/* A thread's place in the block's lines of sums. */
typedef struct {
    ir_val token, row;
    ir_val offset; /* in bytes */
} line_place;

/* Opens a loop over `rows` from `first` on, `step` at a time, and a branch for those that exist. */
static line_place open_places(const emitter *e, ir_val first, int rows, int step)
{
    ir_builder *b = e->b;
    const ir_val start = ir_immediate(b, IR_MUL, e->thread, step);
    const ir_val index = ir_for(b, start, ir_immediate(b, IR_MUL, e->tokens, rows),
                                (int64_t)step * e->plan->kinds->threads);
    const ir_val token = ir_immediate(b, IR_SHR, index, bits_in(rows));
    const ir_val in_line = ir_immediate(b, IR_AND, index, rows - 1);
    line_place place = {sum_of(b, e->first_token, token)};
    place.row = sum_of(b, first, in_line);
    place.offset =
        ir_immediate(b, IR_MUL, ir_element(b, in_line, token, gpu_int(b, e->memory.line)), 4);
    ir_if_less(b, place.row, OF_BRANCH(e, rows));
    return place;
}

static void copy_tile(const emitter *e, const block_tile *tile)
{
    ir_builder *b = e->b;
    ir_if_less(b, gpu_int(b, 0), OF_BRANCH(e, copied));
    const line_place place = open_places(e, tile->row, e->plan->kinds->rows, 1);
    const ir_val sum = load_float(b, ir_at(ir_binary(b, IR_ADD, tile->sums, place.offset), 0));
    const ir_val output = OF_MATMUL(b, IR_PTR, tile->matmul, output);
    const ir_val line =
        gpu_far(b, output, place.token, OF_MATMUL(b, IR_I64, tile->matmul, output_stride));
    ir_store(b, word_at(b, line, place.row, 4), sum);
    for (int i = 0; i < 3; i++)
        ir_end(b);
}

static void run_epilogue(const emitter *e, int branch)
{
    ir_builder *b = e->b;
    const row_program *program = &e->spec->epilogues[branch];
    const size_t table = offsetof(fused_table, epilogues) + (size_t)branch * sizeof(rows_table);
    const row_part part = part_of(e, program, table);
    const int span = fused_span(e->plan, program);
    if_equal(b, e->branch_number, gpu_int(b, branch));
    const line_place place =
        open_places(e, e->first_row, span, row_piece_length(program, e->plan->formats));
    ir_val tiles[ROW_MAX_OPERANDS] = {0}, element = place.row;
    const ir_val first = ir_binary(b, IR_ADD, e->shared, place.offset);
    for (int64_t i = 0, offset = e->memory.sums; i < e->spec->matmul_count; i++) {
        if (e->spec->matmuls[i].branch != branch)
            continue;
        tiles[e->spec->matmuls[i].tile] = ir_immediate(b, IR_ADD, first, offset);
        offset += 4 * (int64_t)e->memory.line * e->plan->kinds->tokens;
    }
    const ir_val head =
        divide(b, &element, table_value(b, IR_I32, table + offsetof(rows_table, width)));
    ir_val row[3] = {head, place.token, gpu_int(b, 0)};
    if (e->spec->routed)
        row[2] =
            divide(b, &row[1], table_value(b, IR_I32, table + offsetof(rows_table, rows.middle)));
    emit_row_piece(b, &part, row, element, tiles, span);
    for (int i = 0; i < 3; i++)
        ir_end(b);
}

static void run_prologue_in_block(const emitter *e)
{
    ir_builder *b = e->b;
    const int threads = e->plan->kinds->threads;
    const ir_val floats = ir_immediate(b, IR_ADD, e->shared, e->memory.floats);
    run_prologue(e, (thread_team[]){whole_block(b, e->shared, threads)}, e->first_token, floats);
    ir_if_less(b, gpu_apply0(b, GPU_BLOCK_X), TABLE_COUNT(b, fused_table, witnessed));
    const ir_val input = TABLE_POINTER(b, token_source, input);
    const ir_val line =
        gpu_far(b, input, e->first_token, TABLE_STRIDE(b, token_source, input_stride[1]));
    const ir_val col = ir_for(b, e->thread, gpu_int(b, e->spec->cols), threads);
    const ir_val value = load_float(b, word_at(b, floats, col, 4));
    ir_store(b, word_at(b, line, col, 4), value);
    ir_end(b);
    ir_end(b);
}

/* All of the block's weights are on their way before it waits, unless an expert must be chosen. */
static void build_pass(emitter *e)
{
    ir_builder *b = e->b;
    const gpu_plan *p = e->plan->kinds;
    open_ahead(b, "pass", p->threads, fused_table_size(e->plan));
    e->memory = fused_memory(e->plan);
    e->shared = ir_stack(b, e->memory.bytes);
    e->thread = gpu_apply0(b, GPU_THREAD);
    if (e->memory.floats)
        prefetch_prologue(e, p->threads);
    locate_block(e);
    if (e->spec->routed) {
        gpu_apply0(b, GPU_AWAIT_INPUTS);
        e->routed = route_token(b, e->first_token);
    }
    if (gpu_spelling(p->target, GPU_PREFETCH)) {
        multiply_tile(e, (block_tile[]){open_tiles(e)}, true);
        ir_end(b);
    }
    if (!e->spec->routed)
        gpu_apply0(b, GPU_AWAIT_INPUTS);
    if (e->memory.floats)
        run_prologue_in_block(e);
    const block_tile tile = open_tiles(e);
    multiply_tile(e, &tile, false);
    gpu_apply0(b, GPU_BARRIER);
    copy_tile(e, &tile);
    ir_end(b);
    locate_block(e); /* again, so that it takes no registers until here */
    for (int branch = 0; branch < e->spec->branch_count; branch++)
        if (e->spec->epilogues[branch].step_count)
            run_epilogue(e, branch);
    close_kernel(b);
}

void gpu_fused_build(ir_builder *b, const fused_plan *plan)
{
    emitter e = {b, plan, &plan->spec};
    for (int kind = 0; kind < plan->spec.kind_count; kind++) {
        ir_init(&e.tuned[kind], NULL);
        gpu_matmul_build(&e.tuned[kind], &plan->kinds[kind]);
    }
    if (fused_has_front(plan))
        build_front(&e);
    build_pass(&e);
    for (int kind = 0; kind < plan->spec.kind_count; kind++)
        ir_free(&e.tuned[kind]);
}
