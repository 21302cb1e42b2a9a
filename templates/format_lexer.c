#include "templates/format_lexer.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

bool format_fail(format_error *error, int line, int column, const char *message, ...)
{
    if (error->text[0])
        return false;
    const int used = snprintf(error->text, sizeof error->text, "%d:%d: ", line, column);
    va_list arguments;
    va_start(arguments, message);
    vsnprintf(error->text + used, sizeof error->text - (size_t)used, message, arguments);
    va_end(arguments);
    return false;
}

/* <ctype.h> follows the app's locale, and a description must not. */
static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_in_word(char c)
{
    return is_digit(c) || c == '_' || (lower(c) >= 'a' && lower(c) <= 'z');
}

static void skip_space(lexer *l)
{
    for (bool comment = false; l->at < l->end; l->at++) {
        const char c = *l->at;
        if (c == '\n' || c == '\r') {
            l->line += c == '\n' || l->at + 1 == l->end || l->at[1] != '\n';
            l->line_start = l->at + 1;
            comment = false;
        } else if (c == '#') {
            comment = true;
        } else if (!c || (!comment && c != ' ' && c != '\t')) {
            return;
        }
    }
}

static const char *end_of_token(const lexer *l, token_kind kind)
{
    const char *at = l->at + 1;
    if (kind == TOKEN_SYMBOL) {
        const bool pair = at < l->end && is_one_of(at[-1], "<>=") && (*at == at[-1] || *at == '=');
        return at + pair;
    }
    const bool decimal = kind == TOKEN_NUMBER && !(at < l->end && lower(*at) == 'x');
    while (at < l->end && (is_in_word(*at) || (decimal && *at == '.') ||
                           (decimal && lower(at[-1]) == 'e' && is_one_of(*at, "+-"))))
        at++;
    return at;
}

static void read_number(lexer *l, token *t)
{
    char *rest = t->text;
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    t->number = strtod_l(t->text, &rest, neutral);
    freelocale(neutral);
    t->real = lower(t->text[1]) != 'x' && strpbrk(t->text, ".eE");
    if (*rest || !(t->number <= UINT32_MAX) || (!t->real && t->number != (uint32_t)t->number))
        format_fail(l->error, t->line, t->column, "'%s' is not a number below 2^32", t->text);
}

static token scan(lexer *l)
{
    skip_space(l);
    token t = {.line = l->line, .column = (int)(l->at - l->line_start) + 1};
    if (l->at == l->end)
        return t;
    t.kind = is_digit(*l->at) ? TOKEN_NUMBER : is_in_word(*l->at) ? TOKEN_WORD : TOKEN_SYMBOL;
    const size_t length = (size_t)(end_of_token(l, t.kind) - l->at);
    if (t.kind == TOKEN_SYMBOL && !is_one_of(*l->at, "+-*/%&|^<>=?:,()[]")) {
        const unsigned char byte = (unsigned char)*l->at;
        if (byte > ' ' && byte <= '~')
            format_fail(l->error, t.line, t.column, "unexpected character '%c'", byte);
        else
            format_fail(l->error, t.line, t.column,
                        "unexpected character (byte 0x%02x): a description is UTF-8 text, and "
                        "ASCII outside its comments",
                        byte);
    } else if (length >= sizeof t.text) {
        format_fail(l->error, t.line, t.column, "a word is longer than %d characters",
                    FORMAT_MAX_NAME - 1);
    } else {
        char folded[sizeof t.text] = {0};
        for (size_t i = 0; i < length; i++)
            folded[i] = lower(t.text[i] = *l->at++);
        l->hash = XXH3_64bits_withSeed(folded, length, l->hash);
        if (t.kind == TOKEN_NUMBER)
            read_number(l, &t);
    }
    return t;
}

token lexer_take(lexer *l)
{
    const token taken = l->next;
    l->next = scan(l);
    if (l->error->text[0])
        l->next = (token){0};
    return taken;
}

void lexer_start(lexer *l, const char *text, size_t size, format_error *error)
{
    const size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    *l = (lexer){.at = text + mark,
                 .end = text + size,
                 .line_start = text + mark,
                 .line = 1,
                 .error = error};
    lexer_take(l);
}

bool lexer_accept(lexer *l, const char *text)
{
    for (size_t i = 0; text[i] || l->next.text[i]; i++)
        if (lower(text[i]) != lower(l->next.text[i]))
            return false;
    lexer_take(l);
    return true;
}

void lexer_expected(lexer *l, const char *what)
{
    format_fail(l->error, l->next.line, l->next.column, "expected %s, found '%s'", what,
                l->next.kind == TOKEN_END ? "end of file" : l->next.text);
    lexer_take(l);
}

void lexer_expect(lexer *l, const char *text)
{
    if (lexer_accept(l, text))
        return;
    char quoted[FORMAT_MAX_NAME];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    lexer_expected(l, quoted);
}
