/* A small typed IR and its builder.
 *
 * Nodes run in the order in which they were built. C leaves the order of arguments unspecified,
 * so at most one argument of a builder call may itself be a builder call; constants are exempt,
 * because they have no place in that order. A value is visible until the end of the loop or branch
 * that made it; variables carry values out.
 *
 * The builder keeps its first error and ignores every later call, so templates check nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "jit/target.h"

typedef enum { IR_I8, IR_U8, IR_I16, IR_U16, IR_I32, IR_U32, IR_I64, IR_F32, IR_PTR } ir_kind;
enum { IR_KINDS = IR_PTR + 1, IR_MAX_LANES = 64, IR_MAX_DEPTH = 16, IR_DATA_ALIGNMENT = 64 };

typedef struct {
    ir_kind kind;
    int lanes; /* 1 for a scalar */
} ir_type;

typedef struct {
    int id; /* index of the node; 0 is no value */
} ir_val;

typedef enum {
    IR_NONE,
    IR_FUNCTION, /* void name(const int64_t *arguments); closed by IR_END */
    IR_CONST,    /* imm in every lane; a float as its bits */
    IR_ARG,      /* arguments[imm] */
    IR_STACK,    /* address of imm bytes, aligned for vectors; on a GPU, a block shares them */
    IR_DATA,     /* address of the module's constant data, plus imm */
    IR_VAR,      /* a variable that starts as arg 0 */
    IR_GET,
    IR_SET,
    IR_LOAD,  /* from arg 0 + imm, at any alignment */
    IR_STORE, /* arg 1 to arg 0 + imm */
    IR_ADD,   /* integers wrap; a pointer takes an IR_I64 or IR_I32 count of bytes */
    IR_SUB,
    IR_MUL,
    IR_DIV,
    IR_AND,
    IR_OR,
    IR_XOR,
    IR_SHL,
    IR_SHR,     /* arithmetic for signed kinds */
    IR_CHOOSE,  /* scalars: arg 0 < arg 1 ? arg 2 : arg 3 */
    IR_CONVERT, /* between scalar integers */
    IR_BITCAST,
    IR_LANE,      /* lane imm of arg 0 */
    IR_VECTOR,    /* from the scalars at lists[imm] */
    IR_PRIMITIVE, /* in the target's spelling; a memory operand is arg 0 + imm */
    IR_GPU,       /* the gpu_op `gpu`, on the values from lists[imm] up to one that is none */
    IR_FOR,       /* for (value = arg 0; value < arg 1; value += imm) */
    IR_IF_LESS,   /* if (arg 0 < arg 1) */
    IR_ELSE,
    IR_END,
} ir_op;

typedef struct {
    ir_op op;
    ir_type type;
    ir_val arg[4];
    int64_t imm;
    primitive primitive; /* IR_PRIMITIVE */
    int gpu;             /* IR_GPU */
    const char *name;    /* IR_FUNCTION: a literal of the template, never a user's text */
} ir_node;

typedef struct {
    const jit_target *target;
    ir_node *nodes;
    int count, capacity;
    ir_val *lists;
    int list_count, list_capacity;
    uint8_t *data;
    int data_size, data_capacity; /* the size is a multiple of IR_DATA_ALIGNMENT */
    bool elided[IR_MAX_DEPTH];    /* for each open scope: a loop of one trip, which has no node */
    int depth;
    const char *error;
} ir_builder;

/* Where a load or a store goes. The offset ends up in the instruction. */
typedef struct {
    ir_val base;
    int64_t offset;
} ir_address;

static inline ir_address ir_at(ir_val base, int64_t offset)
{
    return (ir_address){base, offset};
}

static inline ir_address ir_past(ir_address address, int64_t offset)
{
    return (ir_address){address.base, address.offset + offset};
}

void ir_init(ir_builder *b, const jit_target *target);
void ir_free(ir_builder *b);
/* Returns the first error, or NULL if the module is whole. */
const char *ir_finish(ir_builder *b);
void ir_fail(ir_builder *b, const char *error);

int ir_size(ir_type type);
ir_type ir_scalar(ir_kind kind);
/* The scalar of 1, 2 or 4 bytes. */
ir_type ir_unsigned(int bytes);
/* The type that fills one of the target's vector registers. */
ir_type ir_vector(const ir_builder *b, ir_kind kind);
ir_type ir_type_of(const ir_builder *b, ir_val value);

ir_val ir_const(ir_builder *b, ir_type type, int64_t value);
ir_val ir_index(ir_builder *b, int64_t value);               /* an IR_I64 scalar */
ir_val ir_splat(ir_builder *b, ir_kind kind, int64_t value); /* a whole vector */
ir_val ir_floats(ir_builder *b, float value);                /* a whole vector */
ir_val ir_arg(ir_builder *b, ir_kind kind, int index);       /* IR_I64 or IR_PTR */
ir_val ir_stack(ir_builder *b, int64_t bytes);
/* The address of a read-only copy, aligned to IR_DATA_ALIGNMENT. Equal contents share one. */
ir_val ir_data(ir_builder *b, const void *bytes, size_t size);
ir_val ir_var(ir_builder *b, ir_val initial);
ir_val ir_get(ir_builder *b, ir_val variable);
void ir_set(ir_builder *b, ir_val variable, ir_val value);
/* variable += amount */
void ir_advance(ir_builder *b, ir_val variable, ir_val amount);
ir_val ir_load(ir_builder *b, ir_type type, ir_address from);
void ir_store(ir_builder *b, ir_address to, ir_val value);

ir_val ir_binary(ir_builder *b, ir_op op, ir_val x, ir_val y);
/* The same with a constant of x's type (for a pointer, a count of bytes) on the right. */
ir_val ir_immediate(ir_builder *b, ir_op op, ir_val x, int64_t y);
/* Moves bits up by `distance`, or down if it is negative. */
ir_val shift_bits(ir_builder *b, ir_val x, int distance);
/* x op y, where either may be no value: the other is then the result. For sums and products. */
ir_val ir_combine(ir_builder *b, ir_op op, ir_val x, ir_val y);
/* base + index * stride */
ir_val ir_element(ir_builder *b, ir_val base, ir_val index, ir_val stride);
ir_val ir_choose(ir_builder *b, ir_val x, ir_val y, ir_val if_less, ir_val otherwise);
ir_val ir_min(ir_builder *b, ir_val x, ir_val y);
ir_val ir_convert(ir_builder *b, ir_kind kind, ir_val x);
/* The same bits as lanes of another kind. */
ir_val ir_as(ir_builder *b, ir_kind kind, ir_val x);
ir_val ir_lane(ir_builder *b, ir_val vector, int lane);
ir_val ir_from_lanes(ir_builder *b, const ir_val *scalars, int count);

/* Primitives: see target.h. Vector operands of another kind are reinterpreted. */
ir_val ir_apply1(ir_builder *b, primitive which, ir_val x);
ir_val ir_apply2(ir_builder *b, primitive which, ir_val x, ir_val y);
ir_val ir_fma(ir_builder *b, ir_val x, ir_val y, ir_val addend);
ir_val ir_read(ir_builder *b, primitive which, ir_address from);
void ir_write(ir_builder *b, primitive which, ir_address to, ir_val value);

void ir_function(ir_builder *b, const char *name);
ir_val ir_for(ir_builder *b, ir_val first, ir_val end, int64_t step);
/* for (i = 0; i < count; i++) */
ir_val ir_repeat(ir_builder *b, ir_val count);
void ir_if_less(ir_builder *b, ir_val x, ir_val y);
void ir_else(ir_builder *b);
void ir_end(ir_builder *b);

/* Appends a node as it is. For the builder's own files. */
ir_val ir_emit(ir_builder *b, ir_node node);
/* Appends values to `lists`, and returns where they start. */
int ir_list(ir_builder *b, const ir_val *values, int count);
