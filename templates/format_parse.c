/* The parser. After a mistake the lexer gives only TOKEN_END, which unwinds every rule. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "templates/format_lexer.h"

typedef struct {
    lexer in;
    weight_format *format;
    bool in_weight; /* fields are in scope, and the block's bytes are not */
    int nesting;
} parser;

static const struct {
    const char *text;
    int precedence; /* as in C */
    expr_op op;
    bool swapped;
} operators[] = {
    {"|", 1, EXPR_OR, false},       {"^", 2, EXPR_XOR, false},     {"&", 3, EXPR_AND, false},
    {"==", 4, EXPR_EQUAL, false},   {"<", 5, EXPR_LESS, false},    {">", 5, EXPR_LESS, true},
    {"<=", 5, EXPR_AT_MOST, false}, {">=", 5, EXPR_AT_MOST, true}, {"<<", 6, EXPR_SHL, false},
    {">>", 6, EXPR_SHR, false},     {"+", 7, EXPR_ADD, false},     {"-", 7, EXPR_SUB, false},
    {"*", 8, EXPR_MUL, false},      {"/", 8, EXPR_DIV, false},     {"%", 8, EXPR_MOD, false},
};
enum { OPERATOR_COUNT = sizeof operators / sizeof *operators, UNARY_PRECEDENCE = 9 };

static const struct {
    const char *name;
    expr_op op;
    int arguments, width;
} reads[] = {{"bits", EXPR_BITS, 3},
             {"u8", EXPR_BITS, 1, 8},
             {"u16", EXPR_BITS, 1, 16},
             {"u32", EXPR_BITS, 1, 32},
             {"digit", EXPR_DIGIT, 2}};
enum { READ_COUNT = sizeof reads / sizeof *reads };

/* Besides u1 to u16 and i1 to i16. */
static const struct {
    const char *name;
    field_kind kind;
    int bits;
} kinds[] = {{"f16", FIELD_F16, 16},  {"bf16", FIELD_BF16, 16},   {"f32", FIELD_F32, 32},
             {"e8m0", FIELD_E8M0, 8}, {"e4m3", FIELD_E4M3, 8},    {"ue4m3", FIELD_UE4M3, 8},
             {"sign", FIELD_SIGN, 1}, {"signs7", FIELD_SIGNS7, 7}};
enum { KIND_COUNT = sizeof kinds / sizeof *kinds };

#define FAIL(p, at, ...) format_fail((p)->in.error, (at).line, (at).column, __VA_ARGS__)

static bool failed(const parser *p)
{
    return p->in.error->text[0];
}

static const expr *add_node(parser *p, token at, expr node)
{
    weight_format *f = p->format;
    node.line = at.line;
    node.column = at.column;
    for (int i = 0; i < 3 && node.arg[i]; i++) {
        const bool may_be_real =
            node.op == EXPR_CHOOSE ? i > 0 : node.op >= EXPR_ADD && node.op <= EXPR_MUL;
        if (node.arg[i]->real && !may_be_real)
            FAIL(p, at, "'%s' takes integers", at.text);
        node.real |= node.arg[i]->real;
    }
    if (node.real && !p->in_weight)
        FAIL(p, at, "a field's expression takes integers");
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes f->nodes for a null argument
    if (f->node_count == FORMAT_MAX_NODES) {
        FAIL(p, at, "the expressions have more than %d terms", FORMAT_MAX_NODES);
        return f->nodes;
    }
    f->nodes[f->node_count] = node;
    return &f->nodes[f->node_count++];
}

static const expr *add_number(parser *p, token at, double number)
{
    return add_node(p, at, (expr){.op = EXPR_NUMBER, .number = number, .real = at.real});
}

static const expr *parse_expression(parser *p);

static const expr *parse_read(parser *p, token at, int which)
{
    expr node = {.op = reads[which].op};
    if (p->in_weight)
        FAIL(p, at, "only a field can read the block's bytes");
    for (int i = 0; i < reads[which].arguments; i++) {
        lexer_expect(&p->in, i ? "," : "(");
        node.arg[i] = parse_expression(p);
    }
    lexer_expect(&p->in, ")");
    if (reads[which].width) {
        node.arg[1] = add_number(p, at, 0);
        node.arg[2] = add_number(p, at, reads[which].width);
    }
    return add_node(p, at, node);
}

/* NULL if the next word is not a name that is in scope. */
static const expr *parse_name(parser *p)
{
    const token at = p->in.next;
    const weight_format *f = p->format;
    if (lexer_accept(&p->in, "i"))
        return add_node(p, at, (expr){.op = EXPR_INDEX});
    for (int i = 0; i < READ_COUNT; i++)
        if (lexer_accept(&p->in, reads[i].name))
            return parse_read(p, at, i);
    for (int i = 0; p->in_weight && i < f->field_count; i++)
        if (lexer_accept(&p->in, f->fields[i].name))
            return add_node(
                p, at, (expr){.op = EXPR_FIELD, .which = i, .real = field_is_real(&f->fields[i])});
    for (int i = 0; i < f->table_count; i++) {
        if (!lexer_accept(&p->in, f->tables[i].name))
            continue;
        lexer_expect(&p->in, "[");
        const expr *index = parse_expression(p);
        lexer_expect(&p->in, "]");
        return add_node(
            p, at, (expr){.op = EXPR_TABLE, .arg = {index}, .which = i, .real = f->tables[i].real});
    }
    return NULL;
}

static const expr *parse_binary(parser *p, int precedence);

static const expr *parse_operand(parser *p)
{
    const token at = p->in.next;
    if (at.kind == TOKEN_NUMBER)
        return add_number(p, at, lexer_take(&p->in).number);
    if (lexer_accept(&p->in, "-")) {
        const expr *zero = add_number(p, at, 0);
        return add_node(p, at,
                        (expr){.op = EXPR_SUB, .arg = {zero, parse_binary(p, UNARY_PRECEDENCE)}});
    }
    if (lexer_accept(&p->in, "(")) {
        const expr *inner = parse_expression(p);
        lexer_expect(&p->in, ")");
        return inner;
    }
    const expr *named = at.kind == TOKEN_WORD ? parse_name(p) : NULL;
    if (named)
        return named;
    if (at.kind == TOKEN_WORD)
        FAIL(p, at, "unknown name '%s'", at.text);
    lexer_expected(&p->in, "a value");
    return p->format->nodes;
}

static int accept_operator(parser *p, int precedence)
{
    for (int i = 0; i < OPERATOR_COUNT; i++)
        if (operators[i].precedence >= precedence && lexer_accept(&p->in, operators[i].text))
            return i;
    return -1;
}

static const expr *parse_binary(parser *p, int precedence)
{
    if (p->nesting > FORMAT_MAX_NESTING) {
        FAIL(p, p->in.next, "an expression nests more than %d deep", FORMAT_MAX_NESTING);
        lexer_take(&p->in);
        return p->format->nodes;
    }
    p->nesting++;
    const expr *left = parse_operand(p);
    token at = p->in.next;
    for (int i; (i = accept_operator(p, precedence)) >= 0; at = p->in.next) {
        const expr *right = parse_binary(p, operators[i].precedence + 1);
        const bool swapped = operators[i].swapped;
        left = add_node(
            p, at,
            (expr){.op = operators[i].op, .arg = {swapped ? right : left, swapped ? left : right}});
    }
    p->nesting--;
    return left;
}

static const expr *parse_expression(parser *p)
{
    expr node = {.op = EXPR_CHOOSE, .arg = {parse_binary(p, 1)}};
    const token at = p->in.next;
    if (!lexer_accept(&p->in, "?"))
        return node.arg[0];
    p->nesting++;
    node.arg[1] = parse_expression(p);
    lexer_expect(&p->in, ":");
    node.arg[2] = parse_expression(p);
    p->nesting--;
    return add_node(p, at, node);
}

static int parse_count(parser *p, int most)
{
    const token at = p->in.next;
    if (at.kind == TOKEN_NUMBER && !at.real && at.number >= 1 && at.number <= most)
        return (int)lexer_take(&p->in).number;
    char what[64];
    snprintf(what, sizeof what, "a whole number from 1 to %d", most);
    lexer_expected(&p->in, what);
    return 1;
}

static void parse_new_name(parser *p, char *name)
{
    static const char *const reserved[] = {"i", "field", "table", "weight", NULL};
    const token at = p->in.next;
    const weight_format *f = p->format;
    bool taken = false;
    for (const char *const *word = reserved; *word; word++)
        taken = taken || lexer_accept(&p->in, *word);
    for (int i = 0; i < READ_COUNT; i++)
        taken = taken || lexer_accept(&p->in, reads[i].name);
    for (int i = 0; i < f->field_count; i++)
        taken = taken || lexer_accept(&p->in, f->fields[i].name);
    for (int i = 0; i < f->table_count; i++)
        taken = taken || lexer_accept(&p->in, f->tables[i].name);
    if (taken)
        FAIL(p, at, "the name '%s' is taken", at.text);
    if (at.kind != TOKEN_WORD)
        lexer_expected(&p->in, "a name");
    memcpy(name, at.text, sizeof at.text);
    lexer_take(&p->in);
}

static bool accept_kind(parser *p, format_field *field, const char *name, field_kind kind, int bits)
{
    field->kind = kind;
    snprintf(field->kind_name, sizeof field->kind_name, "%.7s", name);
    field->bits = bits;
    return lexer_accept(&p->in, name);
}

static void parse_kind(parser *p, format_field *field)
{
    for (int i = 0; i < KIND_COUNT; i++)
        if (accept_kind(p, field, kinds[i].name, kinds[i].kind, kinds[i].bits))
            return;
    for (int bits = 1; bits <= 16; bits++) {
        for (field_kind kind = FIELD_UNSIGNED; kind <= FIELD_SIGNED; kind++) {
            char name[16];
            snprintf(name, sizeof name, "%c%d", kind == FIELD_SIGNED ? 'i' : 'u', bits);
            if (accept_kind(p, field, name, kind, bits))
                return;
        }
    }
    lexer_expected(
        &p->in, "a kind (u1 to u16, i1 to i16, f16, bf16, f32, e8m0, e4m3, ue4m3, sign or signs7)");
}

static void parse_field(parser *p)
{
    weight_format *f = p->format;
    const token at = p->in.next;
    format_field field = {.count = 1, .first = f->value_count};
    parse_new_name(p, field.name);
    if (lexer_accept(&p->in, "[")) {
        field.count = parse_count(p, f->elements);
        lexer_expect(&p->in, "]");
    }
    parse_kind(p, &field);
    lexer_expect(&p->in, "=");
    field.source = parse_expression(p);
    if (f->elements % field.count)
        FAIL(p, at, "%d values do not divide a block of %d elements", field.count, f->elements);
    if (field.kind == FIELD_SIGNS7 && f->elements != 8 * field.count)
        FAIL(p, at, "a signs7 field has one value for every 8 elements");
    if (f->field_count == FORMAT_MAX_FIELDS || f->value_count + field.count > FORMAT_MAX_VALUES)
        FAIL(p, at, "a format has at most %d fields, with %d values in all", FORMAT_MAX_FIELDS,
             FORMAT_MAX_VALUES);
    if (!failed(p)) {
        f->fields[f->field_count++] = field;
        f->value_count += field.count;
    }
}

static void add_entry(parser *p, token at, format_table *table, double entry)
{
    weight_format *f = p->format;
    if (!f->entries && !(f->entries = calloc(FORMAT_MAX_ENTRIES, sizeof *f->entries))) {
        FAIL(p, at, "out of memory");
    } else if (f->table_count == FORMAT_MAX_TABLES || f->entry_count == FORMAT_MAX_ENTRIES) {
        FAIL(p, at, "a format has at most %d tables, with %d entries in all", FORMAT_MAX_TABLES,
             FORMAT_MAX_ENTRIES);
    } else {
        f->entries[f->entry_count++] = entry;
        table->low = !table->count || entry < table->low ? entry : table->low;
        table->high = !table->count || entry > table->high ? entry : table->high;
        table->count++;
    }
}

/* The entries so far become an alphabet, and each digit that follows picks one of them. */
static void parse_spelling(parser *p, token at, format_table *table)
{
    double alphabet[10];
    const int letters = table->count < 10 ? table->count : 10;
    memcpy(alphabet, p->format->entries + table->first, (size_t)letters * sizeof *alphabet);
    p->format->entry_count = table->first;
    table->count = 0;
    if (p->in.next.kind != TOKEN_NUMBER)
        lexer_expected(&p->in, "digits");
    while (p->in.next.kind == TOKEN_NUMBER) {
        const token word = p->in.next;
        for (const char *digit = word.text; *digit; digit++) {
            if (*digit >= '0' && *digit < '0' + letters)
                add_entry(p, at, table, alphabet[*digit - '0']);
            else
                FAIL(p, word, "'%s' has a digit other than 0 to %d", word.text, letters - 1);
        }
        lexer_take(&p->in);
    }
}

static void parse_table(parser *p)
{
    weight_format *f = p->format;
    const token at = p->in.next;
    format_table table = {.first = f->entry_count};
    parse_new_name(p, table.name);
    lexer_expect(&p->in, "=");
    lexer_expect(&p->in, "[");
    do {
        const double sign = lexer_accept(&p->in, "-") ? -1 : 1;
        if (p->in.next.kind != TOKEN_NUMBER)
            lexer_expected(&p->in, "a number");
        table.real |= p->in.next.real;
        add_entry(p, at, &table, sign * p->in.next.number);
        lexer_take(&p->in);
    } while (lexer_accept(&p->in, ",") && strcmp(p->in.next.text, "]") != 0);
    lexer_expect(&p->in, "]");
    if (!failed(p) && lexer_accept(&p->in, "spelled"))
        parse_spelling(p, at, &table);
    if (!failed(p))
        f->tables[f->table_count++] = table;
}

static void parse_description(parser *p)
{
    weight_format *f = p->format;
    lexer_expect(&p->in, "format");
    f->name_line = p->in.next.line;
    f->name_column = p->in.next.column;
    parse_new_name(p, f->name);
    lexer_expect(&p->in, "block");
    f->elements = parse_count(p, FORMAT_MAX_ELEMENTS);
    lexer_expect(&p->in, "elements");
    f->bytes = parse_count(p, FORMAT_MAX_BYTES);
    lexer_expect(&p->in, "bytes");
    while (!failed(p) && !lexer_accept(&p->in, "weight")) {
        if (lexer_accept(&p->in, "field"))
            parse_field(p);
        else if (lexer_accept(&p->in, "table"))
            parse_table(p);
        else
            lexer_expected(&p->in, "'field', 'table' or 'weight'");
    }
    lexer_expect(&p->in, "=");
    p->in_weight = true;
    f->weight = parse_expression(p);
    if (p->in.next.kind != TOKEN_END)
        lexer_expected(&p->in, "the end of the file");
    f->hash = p->in.hash;
}

weight_format *format_parse(const char *text, size_t size, format_error *error)
{
    parser p = {.format = calloc(1, sizeof *p.format)};
    error->text[0] = '\0';
    if (!p.format) {
        format_fail(error, 1, 1, "out of memory");
    } else if (size > FORMAT_MAX_TEXT) {
        format_fail(error, 1, 1, "a description has at most %d bytes", FORMAT_MAX_TEXT);
    } else {
        lexer_start(&p.in, text, size, error);
        parse_description(&p);
        if (!failed(&p) && format_check(p.format, error))
            return p.format;
    }
    format_free(p.format);
    return NULL;
}

void format_free(weight_format *format)
{
    if (!format)
        return;
    free(format->entries);
    free(format->origins);
    free(format->digits);
    free(format);
}
