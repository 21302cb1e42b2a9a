/* Format descriptions: see docs/formats.md for the language. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FORMAT_MAX_TEXT = 1 << 18,
    FORMAT_MAX_NAME = 32,
    FORMAT_MAX_ELEMENTS = 1024,
    FORMAT_MAX_BYTES = 4096,
    FORMAT_MAX_FIELDS = 16,
    FORMAT_MAX_TABLES = 8,
    FORMAT_MAX_ENTRIES = 32768, /* of all tables together */
    FORMAT_MAX_NODES = 512,
    FORMAT_MAX_NESTING = 32,
    FORMAT_MAX_VALUES = 4096, /* of all fields together */
    FORMAT_MESSAGE = 256,
    BYTE_DIGITS = 5,
};

typedef enum {
    EXPR_NUMBER,
    EXPR_INDEX,
    EXPR_FIELD,
    EXPR_TABLE, /* table[arg 0] */
    EXPR_BITS,  /* arg 2 bits, from bit arg 1 of the little-endian number at byte arg 0 */
    EXPR_DIGIT, /* digit arg 1, in base 3, of byte arg 0 as a fraction of 256 */
    EXPR_CHOOSE,
    EXPR_ADD,
    EXPR_SUB,
    EXPR_MUL,
    EXPR_DIV, /* from here on, integers only */
    EXPR_MOD,
    EXPR_SHL,
    EXPR_SHR,
    EXPR_AND,
    EXPR_OR,
    EXPR_XOR,
    EXPR_LESS,
    EXPR_AT_MOST,
    EXPR_EQUAL,
} expr_op;

typedef struct expr {
    expr_op op;
    const struct expr *arg[3];
    double number; /* EXPR_NUMBER */
    int which;     /* the field or table */
    bool real;     /* not an integer */
    int line, column;
} expr;

typedef enum {
    FIELD_UNSIGNED,
    FIELD_SIGNED,
    FIELD_SIGN,   /* one bit: 0 is +1, and 1 is -1 */
    FIELD_SIGNS7, /* such signs for a run of 8 elements; the eighth bit is the parity of the seven
                   */
    FIELD_F16,    /* from here on, real */
    FIELD_BF16,
    FIELD_F32,
    FIELD_E8M0,
    FIELD_E4M3,
    FIELD_UE4M3, /* as ggml reads it: the top bit is ignored, and the byte 0x7f is 0 */
} field_kind;

typedef struct {
    char name[FORMAT_MAX_NAME];
    field_kind kind;
    char kind_name[8];
    int bits;
    int count; /* values in a block; each covers an equal run of elements */
    int first; /* its first value among those of all fields */
    const expr *source;
    bool plain;   /* every bit is one bit of the block, so it can be packed and put back */
    bool ternary; /* instead, every value is one digit() */
} format_field;

typedef struct {
    char name[FORMAT_MAX_NAME];
    int first, count;
    double low, high;
    bool real;
} format_table;

/* The digit is (byte * 3^place % 256 * 3) >> 8. */
typedef struct {
    int16_t byte, place;
} digit_origin;

typedef struct {
    char name[FORMAT_MAX_NAME];
    int name_line, name_column;
    int elements, bytes; /* of a block */
    uint64_t hash;       /* of the words, blind to spacing, comments and letter case */
    format_field fields[FORMAT_MAX_FIELDS];
    format_table tables[FORMAT_MAX_TABLES];
    expr nodes[FORMAT_MAX_NODES];
    int field_count, table_count, node_count, value_count, entry_count;
    const expr *weight;
    double *entries;
    int16_t (*origins)[32]; /* for each bit of each value of a plain field: its bit in the block */
    digit_origin *digits;   /* for each value of a ternary field */
} weight_format;

/* A mistake, as "line:column: what is wrong". */
typedef struct {
    char text[FORMAT_MESSAGE];
} format_error;

/* Parses and checks a description. One that passes can decode any bytes without a fault. */
weight_format *format_parse(const char *text, size_t size, format_error *error);
void format_free(weight_format *format);

/* The reference decoder: one block to `elements` weights. */
void format_decode(const weight_format *format, const uint8_t *block, double *weights);
/* A part of the weight's expression, at an element whose fields have these values, one each. */
double format_evaluate(const weight_format *format, const expr *node, const double *values,
                       int element);
/* The number that these bits of a field stand for. For FIELD_SIGNS7: all eight sign bits. */
double field_number(const format_field *field, uint32_t bits);
/* The bits of the finite number nearest to `number` that an integer or real field can hold. */
uint32_t field_encode(const format_field *field, double number);
/* Overwrites value `index` of a plain or ternary field. */
void format_set(const weight_format *format, const format_field *field, int index, uint32_t bits,
                uint8_t *block);

/* The descriptions in formats/, embedded at build time, up to a NULL name. */
typedef struct {
    const char *name, *text;
} format_source;
extern const format_source builtin_formats[];

static inline bool field_is_real(const format_field *field)
{
    return field->kind >= FIELD_F16;
}

/* The rest is for the parser, the checker and the traits. */

/* Keeps the first mistake. Returns false. */
__attribute__((format(printf, 4, 5))) bool format_fail(format_error *error, int line, int column,
                                                       const char *message, ...);
/* Proves that no block can make an expression fault or leave its range, and fills `origins`. */
bool format_check(weight_format *format, format_error *error);
/* The range of an integer part of the weight's expression, over all elements and blocks. */
void format_range(const weight_format *format, const expr *node, int64_t *low, int64_t *high);
/* A binary operator on integers whose range the checker has bounded. */
int64_t expr_apply(expr_op op, int64_t x, int64_t y);
