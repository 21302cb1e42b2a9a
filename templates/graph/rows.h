/* The row template: any run of element-wise and row-wise steps, as one function, "rows".
 *
 * A program takes each row of its operands once through all of its steps. Values stay in
 * registers: a step that needs a sum over the row gets a loop of its own, which computes the steps
 * before it again. Only the last loop stores, and it loads each element before it stores it, so a
 * result may lie exactly where a source does. Every size, stride and number is an argument. */
#pragma once

#include "jit/ir.h"
#include "templates/format.h"

enum { ROW_MAX_STEPS = 48, ROW_MAX_OPERANDS = 20, ROW_LONGEST_BLOCK = 256 };

/* x and y are a step's inputs, and p and q its numbers. */
typedef enum {
    STEP_LOAD,
    STEP_STORE,
    STEP_ADD,
    STEP_SUB,
    STEP_MUL,
    STEP_DIV,
    STEP_SCALE, /* x * p + q */
    STEP_CLAMP, /* from p to q */
    STEP_RELU,
    STEP_SIGMOID,
    STEP_SILU,
    STEP_GELU,
    STEP_TANH,
    STEP_EXP,
    STEP_SQRT,
    STEP_RMS_NORM, /* p is epsilon. From here on, a step needs its whole row. */
    STEP_LAYER_NORM,
    STEP_SOFTMAX,
    STEP_SUM, /* in every element */
    /* x * cosine + its partner * sine, in the first ROWS_TURNED elements. The operand's row has
     * that many cosines, then as many signed sines. A program has at most one such step. */
    STEP_TURN_NEIGHBOURS,
    STEP_TURN_HALVES,
} row_op;

typedef struct {
    uint8_t op;
    uint8_t x, y; /* earlier steps */
    uint8_t operand;
} row_step;

typedef enum {
    ACCESS_DENSE,   /* the only one for formats with blocks */
    ACCESS_ONE,     /* one float32 for the whole row */
    ACCESS_STRIDED, /* element by element */
    ACCESS_INDEX32, /* one index for each row */
    ACCESS_INDEX64,
} row_access;

typedef struct {
    uint8_t access;
    uint8_t format;
    uint8_t indexed; /* the operand before this one is an index, which picks the row */
} row_operand;

/* Compared and hashed as bytes. */
typedef struct {
    uint8_t step_count, operand_count;
    uint8_t partly_turned; /* ROWS_TURNED is less than the width */
    row_step steps[ROW_MAX_STEPS];
    row_operand operands[ROW_MAX_OPERANDS];
} row_program;

/* Strides are in bytes. Widths, and what turns, are whole blocks of each format. */
enum {
    ROWS_WIDTH,
    ROWS_INNER, /* rows, in two loops */
    ROWS_OUTER,
    ROWS_TURNED,
    ROWS_NUMBERS, /* float[step][2] */
    ROWS_FAULT,   /* an int32, set to 1 when a row is skipped for its index */
    ROWS_OPERANDS,
};
enum {
    OPERAND_DATA,
    OPERAND_STEP, /* between elements; for an index, between the rows that it picks */
    OPERAND_INNER,
    OPERAND_OUTER,
    OPERAND_LIMIT, /* of an index */
    OPERAND_ARGS,
};
enum { ROWS_MAX_ARGS = ROWS_OPERANDS + ROW_MAX_OPERANDS * OPERAND_ARGS };

/* Whether the template reads this format. encode_possible() says whether it writes it too. */
static inline bool rows_take(const weight_format *format)
{
    if (format->elements == 1)
        return format->bytes == 1 || format->bytes == 2 || format->bytes == 4;
    return format->elements >= IR_MAX_LANES / 4 && ROW_LONGEST_BLOCK % format->elements == 0;
}

static inline bool step_turns(row_op op)
{
    return op >= STEP_TURN_NEIGHBOURS;
}

/* Whether it takes a power or a root for each element. */
static inline bool step_is_slow(row_op op)
{
    return op == STEP_SOFTMAX || (op >= STEP_SIGMOID && op <= STEP_SQRT);
}

void rows_build(ir_builder *b, const row_program *program, const weight_format *const *formats);

/* steps.c: an element-wise step on one vector. */
ir_val step_apply(ir_builder *b, row_op op, ir_val x, ir_val y, const ir_val numbers[2]);
