/* Row programs on a GPU. A team of threads takes a row, and each thread a few elements in each
 * trip. As on a CPU, a step that needs a sum over the row gets a loop of its own, and only
 * the last loop stores. A program with no such step spreads a long row over several blocks. */
#include <math.h>
#include <stdlib.h>

#include "templates/graph_gpu/parts.h"

enum { SHORTEST_TRIP = 4, BLOCK_TRIP = 16, MOST_SWEEP_BITS = 18 };

typedef enum { FOR_STORES, FOR_SUM, FOR_SQUARES, FOR_LARGEST, FOR_POWERS } loop_purpose;

typedef struct {
    ir_builder *b;
    const row_program *program;
    const weight_format *const *formats;
    size_t table;
    const ir_val *tiles; /* NULL, or as in parts.h */
    int span;            /* not 0 for a piece */
    row_traits traits;
    int trip;        /* elements: at least a block of whatever is stored */
    bool ragged;     /* rows may end inside a trip */
    int fixed_width; /* 0 unless the team is a whole block */
    thread_team team;
    ir_val spread;        /* between a trip's elements, which are neighbours only if they must be */
    ir_val width, turned; /* 0 where the team has no row */
    ir_val rows[ROW_MAX_OPERANDS], shift[ROW_MAX_STEPS], factor[ROW_MAX_STEPS];
    /* Of this loop, which computes the steps before `steps`. */
    int steps;
    loop_purpose purpose;
    ir_val total;
    /* Of this trip. Where halves turn, its second half is the first one's partners. */
    bool turning;
    int sides;
    ir_val first[2], left; /* elements from the first to the end of the loop */
    ir_val values[ROW_MAX_STEPS][2 * ROW_LONGEST_BLOCK];
} emitter;

row_traits survey_rows(const row_program *p, const weight_format *const *formats)
{
    row_traits traits = {1, true};
    for (int i = 0, stores = 0; i < p->step_count; i++) {
        const row_step step = p->steps[i];
        const int block =
            step.op <= STEP_STORE ? formats[p->operands[step.operand].format]->elements : 1;
        traits.plain &= block == 1;
        traits.block = step.op == STEP_STORE && block > traits.block ? block : traits.block;
        traits.reduces |= step.op >= STEP_RMS_NORM && !step_turns(step.op);
        traits.stores_twice |= step.op == STEP_STORE && stores++;
        traits.turn = step_turns(step.op) ? step.op : traits.turn;
    }
    return traits;
}

int row_piece_length(const row_program *program, const weight_format *const *formats)
{
    const row_traits traits = survey_rows(program, formats);
    return (int)max_i64(traits.block, 1 + (traits.turn == STEP_TURN_NEIGHBOURS));
}

#define ROWS_COUNT(e, member) table_value((e)->b, IR_I32, (e)->table + offsetof(rows_table, member))
#define OPERAND_MEMBER(e, operand, member)                                                         \
    ((e)->table + offsetof(rows_table, operands[0].member) +                                       \
     (size_t)(operand) * sizeof((rows_table *)NULL)->operands[0])

static ir_val operand_step(const emitter *e, int operand)
{
    return table_value(e->b, IR_I64, OPERAND_MEMBER(e, operand, step));
}

static ir_val step_number(const emitter *e, int index, int which)
{
    const size_t first = e->table + offsetof(rows_table, numbers);
    return table_value(e->b, IR_F32, first + 4 * (size_t)(2 * index + which));
}

static bool is_tile(const emitter *e, int operand)
{
    return e->tiles && e->tiles[operand].id;
}

static const weight_format *format_of(const emitter *e, int operand)
{
    return e->formats[e->program->operands[operand].format];
}

static ir_val block_address(const emitter *e, int operand, ir_val element)
{
    ir_builder *b = e->b;
    const weight_format *format = format_of(e, operand);
    const ir_val step = e->program->operands[operand].access == ACCESS_DENSE
                            ? ir_index(b, format->bytes)
                            : operand_step(e, operand);
    const int bits = __builtin_ctz((unsigned)format->elements);
    return gpu_far(b, e->rows[operand], ir_immediate(b, IR_SHR, element, bits), step);
}

static ir_val place_in_trip(const emitter *e, int i)
{
    return i % e->trip ? ir_immediate(e->b, IR_MUL, e->spread, i % e->trip) : gpu_int(e->b, 0);
}

/* The trip's `i`th element. Past the end, the last one stands in. */
static ir_val element_of(const emitter *e, int i)
{
    ir_val place = place_in_trip(e, i);
    if (e->ragged && i % e->trip)
        place = ir_min(e->b, place, ir_immediate(e->b, IR_SUB, e->left, 1));
    return ir_binary(e->b, IR_ADD, e->first[i / e->trip], place);
}

static ir_val load(const emitter *e, int operand, ir_val element)
{
    const weight_format *format = format_of(e, operand);
    const ir_val index = ir_immediate(e->b, IR_AND, element, format->elements - 1);
    return read_element(e->b, format, block_address(e, operand, element), index);
}

static ir_val turn(const emitter *e, row_step step, int i)
{
    ir_builder *b = e->b;
    const ir_val *x = e->values[step.x], element = element_of(e, i);
    const ir_val cosine = load(e, step.operand, element);
    const ir_val sine = load(e, step.operand, ir_binary(b, IR_ADD, element, e->turned));
    const ir_val partner = x[i ^ (step.op == STEP_TURN_HALVES ? e->trip : 1)];
    return ir_fma(b, partner, sine, ir_binary(b, IR_MUL, x[i], cosine));
}

static ir_val compute(const emitter *e, int index, int i)
{
    ir_builder *b = e->b;
    const row_step step = e->program->steps[index];
    const ir_val x = e->values[step.x][i];
    if (step.op == STEP_LOAD && e->span && is_tile(e, step.operand))
        return load_float(
            b, ir_at(e->tiles[step.operand], 4 * (int64_t)(i / e->trip * e->span + i % e->trip)));
    if (step.op == STEP_LOAD)
        return load(e, step.operand, element_of(e, i));
    if (step.op == STEP_STORE || step_turns(step.op))
        return step.op != STEP_STORE && e->turning ? turn(e, step, i) : x;
    if (step.op == STEP_SUM)
        return e->factor[index];
    if (step.op >= STEP_RMS_NORM) {
        const ir_val shifted = ir_combine(b, IR_SUB, x, e->shift[index]);
        return ir_binary(b, IR_MUL, step.op == STEP_SOFTMAX ? ir_exp(b, shifted) : shifted,
                         e->factor[index]);
    }
    ir_val numbers[2] = {0};
    for (int which = 0; which < 2 && (step.op == STEP_SCALE || step.op == STEP_CLAMP); which++)
        numbers[which] = step_number(e, index, which);
    return step_apply(b, step.op, x, e->values[step.y][i], numbers);
}

static void accumulate(const emitter *e, int i)
{
    ir_builder *b = e->b;
    const ir_val before = ir_get(b, e->total);
    ir_val x = e->values[e->program->steps[e->steps].x][i];
    x = ir_combine(b, IR_SUB, x, e->shift[e->steps]);
    x = e->purpose == FOR_POWERS    ? ir_exp(b, x)
        : e->purpose == FOR_SQUARES ? ir_binary(b, IR_MUL, x, x)
                                    : x;
    const ir_val after = (e->purpose == FOR_LARGEST ? larger_of : sum_of)(b, before, x);
    ir_set(b, e->total, ir_choose(b, place_in_trip(e, i), e->left, after, before));
}

static void store(const emitter *e, int index)
{
    const int operand = e->program->steps[index].operand;
    const weight_format *format = format_of(e, operand);
    for (int i = 0; i < e->sides * e->trip; i += format->elements) {
        const ir_val element = element_of(e, i);
        /* One thread writes what is the same for the whole row. */
        if (e->program->operands[operand].access == ACCESS_ONE)
            ir_if_less(e->b, element, gpu_int(e->b, 1));
        else
            ir_if_less(e->b, place_in_trip(e, i), e->left);
        write_block(e->b, format, block_address(e, operand, element), &e->values[index][i]);
        ir_end(e->b);
    }
}

/* The threads of a row sweep 2^sweep_bits elements in each trip. */
static void open_trips(emitter *e, ir_val first, ir_val end)
{
    ir_builder *b = e->b;
    const bool apart = e->ragged && !e->traits.turn;
    const ir_val bits = TABLE_COUNT(b, rows_table, sweep_bits),
                 sweep = ir_binary(b, IR_SHL, gpu_int(b, 1), bits);
    e->spread = apart ? ir_immediate(b, IR_DIV, sweep, e->trip) : gpu_int(b, 1);
    const ir_val lane = ir_element(b, e->team.lane, gpu_apply0(b, GPU_BLOCK_Y), e->team.size);
    const ir_val start = ir_element(b, first, lane, gpu_int(b, apart ? 1 : e->trip));
    const ir_val reach = ir_immediate(b, IR_SUB, ir_binary(b, IR_SUB, end, start), 1);
    const ir_val trips = ir_immediate(b, IR_ADD, ir_binary(b, IR_SHR, reach, bits), 1);
    const ir_val trip = ir_for(b, gpu_int(b, 0), trips, 1);
    e->first[0] = ir_binary(b, IR_ADD, start, ir_binary(b, IR_SHL, trip, bits));
    e->first[1] = ir_binary(b, IR_ADD, e->first[0], end);
    e->left = ir_binary(b, IR_SUB, end, e->first[0]);
}

static void set_turning(emitter *e, bool turning)
{
    e->turning = turning;
    e->sides = turning && e->traits.turn == STEP_TURN_HALVES ? 2 : 1;
}

static void emit_trip(emitter *e)
{
    const int count = e->sides * e->trip;
    for (int index = 0; index < e->steps; index++)
        for (int i = 0; i < count; i++)
            e->values[index][i] = compute(e, index, i);
    for (int i = 0; i < count && e->purpose != FOR_STORES; i++)
        accumulate(e, i);
    for (int index = 0; index < e->steps && e->purpose == FOR_STORES; index++)
        if (e->program->steps[index].op == STEP_STORE)
            store(e, index);
}

static void emit_segment(emitter *e, ir_val first, ir_val end, bool turning)
{
    set_turning(e, turning);
    open_trips(e, first, ir_immediate(e->b, IR_SHR, end, e->sides - 1));
    emit_trip(e);
    ir_end(e->b);
}

/* Where the width is known, a trip needs no test of bounds, and one address for each operand. What
 * such trips leave goes an element at a time. */
static void emit_fixed_segments(emitter *e)
{
    ir_builder *b = e->b;
    const int threads = e->team.threads, each = e->fixed_width / threads;
    const int trips = (int)max_i64(1, ceil_div(each, BLOCK_TRIP)), trip = each / trips;
    const int ends[] = {0, trips * trip * threads, e->fixed_width};
    set_turning(e, false);
    e->ragged = false;
    e->spread = gpu_int(b, threads);
    e->left = gpu_int(b, INT32_MAX);
    for (int i = 0; i < 2; i++) {
        if (ends[i] == ends[i + 1])
            continue;
        e->trip = i ? 1 : trip;
        e->first[0] =
            ir_for(b, ir_immediate(b, IR_ADD, e->team.lane, ends[i]),
                   ir_min(b, gpu_int(b, ends[i + 1]), e->width), (int64_t)e->trip * threads);
        emit_trip(e);
        ir_end(b);
    }
}

/* Gives the team's total of the step's input, less its shift if it has one yet. */
static ir_val emit_loop(emitter *e, int steps, loop_purpose purpose)
{
    bool turns = false;
    for (int index = 0; index < steps; index++)
        turns |= step_turns(e->program->steps[index].op);
    e->steps = steps;
    e->purpose = purpose;
    e->total = ir_var(e->b, gpu_float(e->b, purpose == FOR_LARGEST ? -INFINITY : 0));
    if (e->fixed_width)
        emit_fixed_segments(e);
    else
        emit_segment(e, gpu_int(e->b, 0), turns ? e->turned : e->width, turns);
    if (turns && e->program->partly_turned)
        emit_segment(e, e->turned, e->width, false);
    if (purpose == FOR_STORES)
        return (ir_val){0};
    return team_reduce(e->b, &e->team, purpose == FOR_LARGEST ? larger_of : sum_of,
                       ir_get(e->b, e->total));
}

static ir_val row_mean(emitter *e, int index, loop_purpose purpose)
{
    const ir_val total = emit_loop(e, index, purpose);
    return ir_binary(e->b, IR_DIV, total, gpu_apply1(e->b, GPU_TO_FLOAT, e->width));
}

static void measure_row(emitter *e, int index)
{
    ir_builder *b = e->b;
    const row_op op = e->program->steps[index].op;
    ir_val divisor = {0};
    if (op == STEP_SUM)
        e->factor[index] = emit_loop(e, index, FOR_SUM);
    if (op == STEP_SOFTMAX) {
        e->shift[index] = emit_loop(e, index, FOR_LARGEST);
        divisor = emit_loop(e, index, FOR_POWERS);
    }
    if (op == STEP_LAYER_NORM)
        e->shift[index] = row_mean(e, index, FOR_SUM);
    if (op == STEP_LAYER_NORM || op == STEP_RMS_NORM) {
        const ir_val variance = row_mean(e, index, FOR_SQUARES);
        divisor = ir_apply1(b, PRIM_SQRT, sum_of(b, variance, step_number(e, index, 0)));
    }
    if (divisor.id)
        e->factor[index] = ir_binary(b, IR_DIV, gpu_float(b, 1), divisor);
}

/* Leaves a width of 0 unless `sound` is 1, and every index is in range. */
static void locate_rows(emitter *e, const ir_val place[3], ir_val sound)
{
    ir_builder *b = e->b;
    for (int i = 0; i < e->program->operand_count; i++) {
        const size_t data = e->table + offsetof(rows_table, data) + 8 * (size_t)i;
        e->rows[i] =
            is_tile(e, i) ? e->tiles[i] : row_address(b, data, OPERAND_MEMBER(e, i, stride), place);
        if (!e->program->operands[i].indexed)
            continue;
        const bool wide = e->program->operands[i - 1].access == ACCESS_INDEX64;
        const ir_val index = ir_convert(
            b, IR_I64, ir_load(b, ir_scalar(wide ? IR_I64 : IR_I32), ir_at(e->rows[i - 1], 0)));
        const ir_val limit = table_value(b, IR_I64, OPERAND_MEMBER(e, i - 1, limit));
        sound = ir_binary(b, IR_AND, sound,
                          check_index(b, index, limit, e->table + offsetof(rows_table, fault)));
        e->rows[i] = ir_element(b, e->rows[i], index, operand_step(e, i - 1));
    }
    const ir_val width = e->fixed_width ? gpu_int(b, e->fixed_width) : ROWS_COUNT(e, width);
    e->width = ir_binary(b, IR_MUL, width, sound);
    e->turned = ir_binary(b, IR_MUL, ROWS_COUNT(e, turned), sound);
}

/* For the caller to free. NULL if there is no memory. */
static emitter *new_emitter(ir_builder *b, const row_part *part, const ir_val *tiles,
                            int shortest_trip)
{
    emitter *e = calloc(1, sizeof *e);
    if (!e) {
        ir_fail(b, "out of memory");
        return NULL;
    }
    e->b = b;
    e->program = part->program;
    e->formats = part->formats;
    e->table = part->table;
    e->tiles = tiles;
    e->traits = survey_rows(part->program, part->formats);
    e->trip = (int)max_i64(shortest_trip, e->traits.block);
    e->ragged = e->traits.plain;
    return e;
}

static void emit_row(emitter *e)
{
    for (int index = 0; index < e->program->step_count; index++)
        measure_row(e, index);
    emit_loop(e, e->program->step_count, FOR_STORES);
}

void emit_whole_row(ir_builder *b, const row_part *part, const thread_team *team,
                    const ir_val place[3], int width, const ir_val *tiles)
{
    emitter *e = new_emitter(b, part, tiles, BLOCK_TRIP);
    if (!e)
        return;
    e->team = *team;
    e->fixed_width = width;
    locate_rows(e, place, gpu_int(b, 1));
    emit_row(e);
    free(e);
}

void emit_row_piece(ir_builder *b, const row_part *part, const ir_val place[3], ir_val first,
                    const ir_val *tiles, int span)
{
    emitter *e = new_emitter(b, part, tiles, row_piece_length(part->program, part->formats));
    if (!e)
        return;
    locate_rows(e, place, gpu_int(b, 1));
    e->span = span;
    e->ragged = false;
    e->steps = e->program->step_count;
    e->spread = gpu_int(b, 1);
    e->left = gpu_int(b, e->trip);
    e->first[0] = first;
    e->first[1] = sum_of(b, first, ir_immediate(b, IR_SHR, e->turned, 1));
    ir_if_less(b, first, e->traits.turn ? e->turned : e->width);
    set_turning(e, e->traits.turn);
    emit_trip(e);
    if (e->program->partly_turned) {
        ir_else(b);
        ir_if_less(b, first, e->width);
        set_turning(e, false);
        emit_trip(e);
        ir_end(b);
    }
    ir_end(b);
    free(e);
}

void gpu_rows_build(ir_builder *b, const row_program *program, const weight_format *const *formats)
{
    emitter *e = new_emitter(b, &(row_part){program, formats}, NULL, SHORTEST_TRIP);
    if (!e)
        return;
    open_kernel(b, "rows", TEAM_THREADS, sizeof(rows_table));
    const ir_val team_bits = ROWS_COUNT(e, team_bits);
    e->team = team_start(b, ir_binary(b, IR_SHL, gpu_int(b, 1), team_bits));
    const ir_val teams = ir_binary(b, IR_SHR, gpu_int(b, TEAM_THREADS), team_bits);
    const ir_val own = ir_binary(b, IR_SHR, e->team.thread, team_bits);
    const ir_val row = ir_element(b, own, gpu_apply0(b, GPU_BLOCK_X), teams);
    const ir_val last = ir_immediate(b, IR_SUB, ROWS_COUNT(e, rows.count), 1);
    ir_val place[3];
    place_row(b, offsetof(rows_table, rows), ir_min(b, row, last), place);
    locate_rows(e, place, ir_choose(b, last, row, gpu_int(b, 0), gpu_int(b, 1)));
    emit_row(e);
    close_kernel(b);
    free(e);
}

gpu_launch gpu_rows_launch(const row_program *program, const weight_format *const *formats,
                           rows_table *table)
{
    const row_traits traits = survey_rows(program, formats);
    const int trip_bits = __builtin_ctz((unsigned)max_i64(SHORTEST_TRIP, traits.block));
    const int block_bits = __builtin_ctz(TEAM_THREADS);
    const int most = traits.reduces ? block_bits + trip_bits : MOST_SWEEP_BITS;
    table->sweep_bits = trip_bits;
    while (table->sweep_bits < most && 1 << table->sweep_bits < table->width)
        table->sweep_bits++;
    table->team_bits = (int)min_i64(table->sweep_bits - trip_bits, block_bits);
    return (gpu_launch){"rows",
                        {(int)ceil_div(table->rows.count, TEAM_THREADS >> table->team_bits),
                         1 << (table->sweep_bits - trip_bits - table->team_bits), 1},
                        TEAM_THREADS,
                        TEAM_SHARED_BYTES};
}
