/* Splits a description into words, numbers and symbols. */
#pragma once

#include "templates/format.h"

typedef enum { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_SYMBOL } token_kind;

typedef struct {
    token_kind kind;
    char text[FORMAT_MAX_NAME];
    double number;
    bool real;
    int line, column;
} token;

typedef struct {
    const char *at, *end, *line_start;
    int line;
    token next; /* TOKEN_END after a mistake */
    uint64_t hash;
    format_error *error;
} lexer;

void lexer_start(lexer *l, const char *text, size_t size, format_error *error);
token lexer_take(lexer *l);
/* Takes the next token if it is this text, in any letter case. */
bool lexer_accept(lexer *l, const char *text);
void lexer_expect(lexer *l, const char *text);
/* Reports "expected <what>" at the next token. */
void lexer_expected(lexer *l, const char *what);
