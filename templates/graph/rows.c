#include "templates/graph/rows.h"

#include <math.h>

#include "jit/math.h"
#include "templates/graph/decode.h"
#include "templates/graph/encode.h"
#include "templates/graph/ragged.h"

enum { MAX_VECTORS = ROW_LONGEST_BLOCK / 4 };

/* What a loop over the row is for. */
typedef enum { GOAL_STORE, GOAL_SUM, GOAL_SQUARES, GOAL_LARGEST, GOAL_POWERS } loop_goal;

typedef struct {
    ir_builder *b;
    const row_program *program;
    const weight_format *const *formats;
    int lanes, vectors; /* in a vector, and in a trip */
    bool has_blocks;    /* so that no row is ragged */
    int turn;           /* the step that turns, or the count of steps */
    ir_val width, turned, numbers[ROW_MAX_STEPS][2];
    /* Of this row. A row-wise step is (x - shift) * factor, or a function of the two. */
    ir_val rows[ROW_MAX_OPERANDS], shift[ROW_MAX_STEPS], factor[ROW_MAX_STEPS];
    /* Of this loop: it computes the steps before `end`. */
    int end;
    loop_goal goal;
    ir_val total;
    /* Of this trip. It has two sides where halves turn: elements, and their partners. */
    bool turning;
    int sides;
    ir_val first[2], remaining; /* no value unless the trip is ragged */
    ir_val values[2][ROW_MAX_STEPS][MAX_VECTORS];
} emitter;

static ir_val operand_arg(const emitter *e, ir_kind kind, int operand, int which)
{
    return ir_arg(e->b, kind, ROWS_OPERANDS + operand * OPERAND_ARGS + which);
}

static const weight_format *format_of(const emitter *e, int operand)
{
    return e->formats[e->program->operands[operand].format];
}

static ir_val element_step(const emitter *e, int operand)
{
    return e->program->operands[operand].access == ACCESS_STRIDED
               ? operand_arg(e, IR_I64, operand, OPERAND_STEP)
               : ir_index(e->b, format_of(e, operand)->bytes);
}

static ir_val element_address(const emitter *e, int operand, ir_val element)
{
    const int shift = __builtin_ctz((unsigned)format_of(e, operand)->elements);
    const ir_val block = ir_immediate(e->b, IR_SHR, element, shift);
    return ir_element(e->b, e->rows[operand], block, element_step(e, operand));
}

/* Ragged and strided trips go through a dense copy on the stack. */
static bool takes_detour(const emitter *e, int operand)
{
    return e->remaining.id || e->program->operands[operand].access == ACCESS_STRIDED;
}

/* Of each vector of this trip. */
static ir_val elements_in_vector(const emitter *e)
{
    return e->remaining.id ? e->remaining : ir_index(e->b, e->lanes);
}

static ir_val trip_buffer(const emitter *e)
{
    return ir_stack(e->b, (int64_t)e->vectors * e->b->target->vector_bytes);
}

static void load_vectors(const emitter *e, int operand, ir_val element, ir_val *vectors)
{
    ir_builder *b = e->b;
    if (e->program->operands[operand].access == ACCESS_ONE) {
        vectors[0] = ir_as(b, IR_F32, ir_read(b, PRIM_BROADCAST, ir_at(e->rows[operand], 0)));
        for (int i = 1; i < e->vectors; i++)
            vectors[i] = vectors[0];
        return;
    }
    ir_val from = element_address(e, operand, element);
    if (takes_detour(e, operand)) {
        const ir_val dense = trip_buffer(e), step = element_step(e, operand);
        const int bytes = format_of(e, operand)->bytes;
        for (int64_t first = 0; first < (int64_t)e->vectors * e->lanes; first += e->lanes) {
            const ir_val start = ir_element(b, from, ir_index(b, first), step);
            ir_store(b, ir_at(dense, first * bytes),
                     collect_elements(b, start, step, elements_in_vector(e), bytes));
        }
        from = dense;
    }
    decode_vectors(b, format_of(e, operand), ir_at(from, 0), 0, e->vectors, vectors);
}

static void store_vectors(const emitter *e, int operand, ir_val element, const ir_val *vectors)
{
    ir_builder *b = e->b;
    if (e->program->operands[operand].access == ACCESS_ONE) {
        ir_store(b, ir_at(e->rows[operand], 0), ir_lane(b, vectors[0], 0));
        return;
    }
    const ir_val own = element_address(e, operand, element);
    const ir_val to = takes_detour(e, operand) ? trip_buffer(e) : own;
    encode_vectors(b, format_of(e, operand), ir_at(to, 0), e->vectors, vectors);
    if (takes_detour(e, operand)) {
        const int bytes = format_of(e, operand)->bytes;
        const ir_val count = ir_immediate(b, IR_MUL, elements_in_vector(e), e->vectors);
        copy_elements(b, own, element_step(e, operand), to, ir_index(b, bytes), count, bytes);
    }
}

static void turn_vectors(emitter *e, int index, int side)
{
    ir_builder *b = e->b;
    const row_step step = e->program->steps[index];
    ir_val cosines[MAX_VECTORS] = {0}, sines[MAX_VECTORS] = {0};
    load_vectors(e, step.operand, e->first[side], cosines);
    load_vectors(e, step.operand, ir_binary(b, IR_ADD, e->first[side], e->turned), sines);
    for (int i = 0; i < e->vectors; i++) {
        const ir_val x = e->values[side][step.x][i];
        const ir_val partner = step.op == STEP_TURN_HALVES
                                   ? e->values[1 - side][step.x][i]
                                   : ir_as(b, IR_F32, ir_apply1(b, PRIM_SWAP_PAIRS, x));
        e->values[side][index][i] =
            ir_fma(b, partner, sines[i], ir_binary(b, IR_MUL, x, cosines[i]));
    }
}

static ir_val shifted(const emitter *e, int index, ir_val x)
{
    return ir_combine(e->b, IR_SUB, x, e->shift[index]);
}

static ir_val compute(const emitter *e, int index, ir_val x, ir_val y)
{
    ir_builder *b = e->b;
    const row_op op = e->program->steps[index].op;
    switch (op) {
    case STEP_RMS_NORM:
    case STEP_LAYER_NORM: return ir_binary(b, IR_MUL, shifted(e, index, x), e->factor[index]);
    case STEP_SOFTMAX:
        return ir_binary(b, IR_MUL, ir_exp(b, shifted(e, index, x)), e->factor[index]);
    case STEP_SUM: return e->factor[index];
    case STEP_STORE:
    case STEP_TURN_NEIGHBOURS:
    case STEP_TURN_HALVES: return x;
    default: return step_apply(b, op, x, y, e->numbers[index]);
    }
}

static void compute_step(emitter *e, int index, int side)
{
    const row_step step = e->program->steps[index];
    ir_val(*values)[MAX_VECTORS] = e->values[side];
    if (step.op == STEP_LOAD)
        load_vectors(e, step.operand, e->first[side], values[index]);
    else if (step_turns(step.op) && e->turning)
        turn_vectors(e, index, side);
    else
        for (int i = 0; i < e->vectors; i++)
            values[index][i] = compute(e, index, values[step.x][i], values[step.y][i]);
}

static ir_val neutral(const emitter *e)
{
    return ir_floats(e->b, e->goal == GOAL_LARGEST ? -INFINITY : 0);
}

static void accumulate(const emitter *e, ir_val x)
{
    ir_builder *b = e->b;
    x = shifted(e, e->end, x);
    if (e->goal == GOAL_POWERS)
        x = ir_exp(b, x);
    if (e->remaining.id) {
        const ir_val count = ir_broadcast(b, ir_convert(b, IR_I32, e->remaining));
        x = ir_select_negative(b, ir_binary(b, IR_SUB, ir_lane_numbers(b, 0), count), x,
                               neutral(e));
    }
    const ir_val before = ir_get(b, e->total);
    ir_set(b, e->total,
           e->goal == GOAL_LARGEST   ? ir_apply2(b, PRIM_FMAX, before, x)
           : e->goal == GOAL_SQUARES ? ir_fma(b, x, x, before)
                                     : ir_binary(b, IR_ADD, before, x));
}

static void compute_trip(emitter *e, ir_val first, ir_val remaining)
{
    e->first[0] = first;
    e->remaining = remaining;
    if (e->sides == 2)
        e->first[1] = ir_binary(e->b, IR_ADD, first, ir_immediate(e->b, IR_SHR, e->turned, 1));
    for (int index = 0; index < e->end; index++)
        for (int side = 0; side < e->sides; side++)
            compute_step(e, index, side);
}

static void finish_trip(const emitter *e)
{
    const row_step *steps = e->program->steps;
    for (int side = 0; side < e->sides; side++) {
        for (int i = 0; e->goal != GOAL_STORE && i < e->vectors; i++)
            accumulate(e, e->values[side][steps[e->end].x][i]);
        for (int index = 0; e->goal == GOAL_STORE && index < e->end; index++)
            if (steps[index].op == STEP_STORE)
                store_vectors(e, steps[index].operand, e->first[side], e->values[side][index]);
    }
}

/* It ends the loop or branch that the caller has opened. */
static void emit_trip(emitter *e, ir_val first, ir_val remaining)
{
    compute_trip(e, first, remaining);
    finish_trip(e);
    ir_end(e->b);
}

/* The last trip overlaps the one before, which spares a ragged one. It is computed first and stored
 * last, because a result may lie on its source. */
static void emit_overlapping(emitter *e, ir_val first, ir_val end)
{
    ir_builder *b = e->b;
    const ir_val last_start = ir_immediate(b, IR_SUB, end, e->lanes);
    ir_if_less(b, last_start, first);
    ir_if_less(b, first, end);
    emit_trip(e, first, ir_binary(b, IR_SUB, end, first));
    ir_else(b);
    compute_trip(e, last_start, (ir_val){0});
    const emitter last = *e;
    emit_trip(e, ir_for(b, first, last_start, e->lanes), (ir_val){0});
    finish_trip(&last);
    ir_end(b);
}

static void emit_segment(emitter *e, ir_val first, ir_val end, bool turning)
{
    ir_builder *b = e->b;
    const int trip = e->vectors * e->lanes;
    e->turning = turning;
    e->sides = turning && e->program->steps[e->turn].op == STEP_TURN_HALVES ? 2 : 1;
    end = ir_immediate(b, IR_SHR, end, e->sides - 1);
    if (e->goal == GOAL_STORE && !e->has_blocks) {
        emit_overlapping(e, first, end);
        return;
    }
    const ir_val remaining = ir_immediate(b, IR_AND, ir_binary(b, IR_SUB, end, first), trip - 1);
    const ir_val whole_end = ir_binary(b, IR_SUB, end, remaining);
    emit_trip(e, ir_for(b, first, whole_end, trip), (ir_val){0});
    if (e->has_blocks)
        return;
    ir_if_less(b, whole_end, end);
    emit_trip(e, whole_end, remaining);
}

static void emit_loop(emitter *e, int end, loop_goal goal)
{
    const bool turns = e->turn < end;
    e->end = end;
    e->goal = goal;
    emit_segment(e, ir_index(e->b, 0), turns ? e->turned : e->width, turns);
    if (turns && e->program->partly_turned)
        emit_segment(e, e->turned, e->width, false);
}

/* Over the row of a step's input, less the step's shift if it has one yet. */
static ir_val reduce(emitter *e, int index, loop_goal goal)
{
    e->goal = goal;
    e->total = ir_var(e->b, neutral(e));
    emit_loop(e, index, goal);
    return ir_apply1(e->b, goal == GOAL_LARGEST ? PRIM_FMAX_LANES : PRIM_FSUM_LANES,
                     ir_get(e->b, e->total));
}

static void measure_row(emitter *e, int index, ir_val per_element)
{
    ir_builder *b = e->b;
    const row_op op = e->program->steps[index].op;
    if (op == STEP_SUM)
        e->factor[index] = reduce(e, index, GOAL_SUM);
    if (op == STEP_SOFTMAX) {
        e->shift[index] = reduce(e, index, GOAL_LARGEST);
        e->factor[index] = ir_binary(b, IR_DIV, ir_floats(b, 1), reduce(e, index, GOAL_POWERS));
    }
    if (op == STEP_LAYER_NORM)
        e->shift[index] = ir_binary(b, IR_MUL, reduce(e, index, GOAL_SUM), per_element);
    if (op == STEP_LAYER_NORM || op == STEP_RMS_NORM) {
        const ir_val variance =
            ir_fma(b, reduce(e, index, GOAL_SQUARES), per_element, e->numbers[index][0]);
        e->factor[index] = ir_binary(b, IR_DIV, ir_floats(b, 1), ir_apply1(b, PRIM_SQRT, variance));
    }
}

/* Returns 1 if every index is in range, else 0. */
static ir_val locate_rows(emitter *e, ir_val inner, ir_val outer)
{
    ir_builder *b = e->b;
    const ir_val zero = ir_index(b, 0);
    ir_val sound = ir_index(b, 1);
    for (int i = 0; i < e->program->operand_count; i++) {
        ir_val row = operand_arg(e, IR_PTR, i, OPERAND_DATA);
        row = ir_element(b, row, outer, operand_arg(e, IR_I64, i, OPERAND_OUTER));
        e->rows[i] = ir_element(b, row, inner, operand_arg(e, IR_I64, i, OPERAND_INNER));
        if (!e->program->operands[i].indexed)
            continue;
        const bool wide = e->program->operands[i - 1].access == ACCESS_INDEX64;
        const ir_val index = ir_convert(
            b, IR_I64, ir_load(b, ir_scalar(wide ? IR_I64 : IR_I32), ir_at(e->rows[i - 1], 0)));
        sound = ir_choose(b, index, operand_arg(e, IR_I64, i - 1, OPERAND_LIMIT), sound, zero);
        sound = ir_choose(b, index, zero, zero, sound);
        e->rows[i] = ir_element(b, e->rows[i], index, operand_arg(e, IR_I64, i - 1, OPERAND_STEP));
    }
    return sound;
}

static void survey(emitter *e)
{
    const row_program *p = e->program;
    e->lanes = ir_vector(e->b, IR_F32).lanes;
    e->vectors = 1;
    for (int i = 0; i < p->operand_count; i++) {
        const int elements = p->operands[i].access == ACCESS_DENSE ? format_of(e, i)->elements : 1;
        e->has_blocks |= elements > 1;
        e->vectors = elements > e->vectors * e->lanes ? elements / e->lanes : e->vectors;
    }
    while (e->turn < p->step_count && !step_turns(p->steps[e->turn].op))
        e->turn++;
}

void rows_build(ir_builder *b, const row_program *program, const weight_format *const *formats)
{
    emitter e = {.b = b, .program = program, .formats = formats};
    survey(&e);
    ir_function(b, "rows");
    e.width = ir_arg(b, IR_I64, ROWS_WIDTH);
    e.turned = ir_arg(b, IR_I64, ROWS_TURNED);
    const ir_val numbers = ir_arg(b, IR_PTR, ROWS_NUMBERS);
    for (int i = 0; i < 2 * program->step_count; i++)
        e.numbers[i / 2][i % 2] =
            ir_as(b, IR_F32, ir_read(b, PRIM_BROADCAST, ir_at(numbers, 4 * (int64_t)i)));
    const ir_val count =
        ir_apply1(b, PRIM_TO_FLOAT, ir_broadcast(b, ir_convert(b, IR_I32, e.width)));
    const ir_val per_element = ir_binary(b, IR_DIV, ir_floats(b, 1), count);

    const ir_val outer = ir_repeat(b, ir_arg(b, IR_I64, ROWS_OUTER));
    const ir_val inner = ir_repeat(b, ir_arg(b, IR_I64, ROWS_INNER));
    ir_if_less(b, ir_index(b, 0), locate_rows(&e, inner, outer));
    for (int index = 0; index < program->step_count; index++)
        measure_row(&e, index, per_element);
    emit_loop(&e, program->step_count, GOAL_STORE);
    ir_else(b);
    ir_store(b, ir_at(ir_arg(b, IR_PTR, ROWS_FAULT), 0), ir_const(b, ir_scalar(IR_I32), 1));
    ir_end(b);
    ir_end(b);
    ir_end(b);
    ir_end(b);
}
