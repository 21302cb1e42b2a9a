#include "point.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define ANY_OF(...) ((int64_t[]){__VA_ARGS__})[below(COUNT(((int64_t[]){__VA_ARGS__})))]

enum { NARROWEST = 64, WIDEST = 28672, VOCABULARY = 262144, LONGEST_CONTEXT = 32768 };
enum { CONTEXT_PADDING = 256, MOST_DRAWS = 1000 };
static const double most_bytes = 4e8, work_an_element = 128;

static const char *const route_names[ROUTES] = {"", "plugin", "api", "command"};
static const char *const size_names[SIZES] = {"rows",  "cols",  "tokens",  "context",
                                              "heads", "group", "experts", "threads"};

static int below(int count)
{
    return (int)(drand48() * count);
}

static int64_t log_uniform(int64_t low, int64_t high)
{
    return (int64_t)((double)low * pow((double)(high + 1) / (double)low, drand48()));
}

/* Mostly as in models, and sometimes odd. */
static int64_t any_width(int64_t widest)
{
    const int64_t width = log_uniform(NARROWEST, widest);
    return below(4) ? width / 32 * 32 : width | 1;
}

static void draw_row(point *p)
{
    p->size[COLS] = any_width(WIDEST);
}

static void draw_matrix(point *p)
{
    /* Llama-3.1-70B's, and the outputs of Gemma 3's smallest two. */
    static const int64_t large[][2] = {
        {WIDEST, 8192}, {8192, WIDEST}, {8192, 8192}, {VOCABULARY, 640}, {VOCABULARY, 1152}};
    const int64_t *real = below(8) ? NULL : large[below(COUNT(large))];
    p->size[ROWS] = real ? real[0] : any_width(WIDEST);
    p->size[COLS] = real ? real[1] : any_width(WIDEST);
}

static void draw_experts(point *p)
{
    p->size[ROWS] = log_uniform(NARROWEST, 8192) / 32 * 32;
    p->size[COLS] = log_uniform(NARROWEST, 8192) / 32 * 32;
    p->size[EXPERTS] = ANY_OF(8, 32, 64, 128);
}

static void draw_heads(point *p)
{
    p->size[COLS] = ANY_OF(64, 64, 80, 96, 128, 128, 256);
    p->size[HEADS] = ANY_OF(1, 2, 3, 4, 8, 8, 32);
}

static void draw_attention(point *p)
{
    draw_heads(p);
    p->size[GROUP] = p->size[HEADS] > 8 ? 1 : ANY_OF(1, 2, 3, 4, 4, 7, 8);
    p->size[CONTEXT] =
        log_uniform(p->size[TOKENS] < NARROWEST ? NARROWEST : p->size[TOKENS], LONGEST_CONTEXT);
}

static void draw_scatter(point *p)
{
    p->size[COLS] = log_uniform(NARROWEST, 4096) / 32 * 32;
    p->size[ROWS] = p->size[TOKENS] + CONTEXT_PADDING;
}

static void draw_scores(point *p)
{
    p->size[COLS] = below(4) ? ANY_OF(8, 32, 60, 64, 128, 256) : any_width(VOCABULARY);
}

static const char *const floats[] = {"f32", NULL}, *const halves[] = {"f16", "bf16", NULL};
static const char *const caches[] = {"f16", "f16", "f16", "bf16", "q8_0", "q8_0", "q4_0", NULL};
static const char *const written[] = {"f32",  "f16",  "bf16", "q8_0", "q4_0",
                                      "q4_1", "q5_0", "q5_1", NULL};

static const operation operations[] = {
    {"matmul", 40, NULL, draw_matrix, make_matmul},
    {"experts", 8, NULL, draw_experts, make_experts},
    {"gather", 3, NULL, draw_matrix, make_gather},
    {"gather-tied", 1, NULL, draw_matrix, make_gather},
    {"attention", 12, caches, draw_attention, make_attention},
    {"attention-by-matmul", 4, halves, draw_attention, make_attention_by_matmul},
    {"scatter", 3, written, draw_scatter, make_scatter},
    {"copy", 2, written, draw_row, make_copy},
    {"transpose", 1, floats, draw_row, make_transpose},
    {"rope", 2, floats, draw_heads, make_rope},
    {"rope-neox", 2, floats, draw_heads, make_rope},
    {"top_k", 1, floats, draw_scores, make_top_k},
    {"argsort", 1, floats, draw_scores, make_top_k},
    {"rms_norm", 2, floats, draw_row, make_row},
    {"layer_norm", 1, floats, draw_row, make_row},
    {"softmax", 2, floats, draw_row, make_row},
    {"sum", 1, floats, draw_row, make_row},
    {"add", 1, floats, draw_row, make_row},
    {"sub", 1, floats, draw_row, make_row},
    {"mul", 1, floats, draw_row, make_row},
    {"div", 1, floats, draw_row, make_row},
    {"scale", 1, floats, draw_row, make_row},
    {"clamp", 1, floats, draw_row, make_row},
    {"relu", 1, floats, draw_row, make_row},
    {"sigmoid", 1, floats, draw_row, make_row},
    {"silu", 1, floats, draw_row, make_row},
    {"gelu", 1, floats, draw_row, make_row},
    {"tanh", 1, floats, draw_row, make_row},
    {"exp", 1, floats, draw_row, make_row},
    {"sqrt", 1, floats, draw_row, make_row},
    {"swiglu", 1, floats, draw_row, make_row},
    {"geglu", 1, floats, draw_row, make_row},
};

const operation *point_operation(int index)
{
    return index < COUNT(operations) ? &operations[index] : NULL;
}

/* What follows "NAME=", or NULL. */
static const char *value_of(const char *word, const char *name)
{
    const size_t length = strlen(name);
    return strncmp(word, name, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

static bool says(const char *word, const char *name, const char *value)
{
    return value_of(word, name) && strcasecmp(value_of(word, name), value) == 0;
}

bool point_pin(point *pins, const char *word)
{
    for (const operation *op = operations; op < operations + COUNT(operations); op++)
        if (says(word, "op", op->name))
            return (pins->op = op);
    for (route via = VIA_PLUGIN; via < ROUTES; via++)
        if (says(word, "via", route_names[via]))
            return (pins->via = via);
    for (int i = 0; bsk_format_name(i); i++)
        if (says(word, "format", bsk_format_name(i)))
            return (pins->format = bsk_format_name(i));
    char *rest;
    for (size_name name = 0; name < SIZES; name++)
        if (value_of(word, size_names[name]))
            return (pins->size[name] = strtoll(value_of(word, size_names[name]), &rest, 10)) > 0 &&
                   !*rest;
    return false;
}

static const operation *draw_operation(void)
{
    int shares = 0;
    for (int i = 0; i < COUNT(operations); i++)
        shares += operations[i].share;
    const operation *op = operations;
    for (int left = below(shares); left >= op->share; op++)
        left -= op->share;
    return op;
}

static const char *format_at(const operation *op, int index)
{
    return op->formats ? op->formats[index] : bsk_format_name(index);
}

static const char *draw_format(const operation *op, const char *pinned)
{
    int count = 0;
    for (; format_at(op, count); count++)
        if (pinned && strcmp(pinned, format_at(op, count)) == 0)
            return pinned;
    return pinned ? NULL : format_at(op, below(count));
}

static void draw_sizes(point *p, const point *pins)
{
    p->op->draw(p);
    for (size_name name = 0; name < SIZES; name++)
        if (p->size[name] && pins->size[name])
            p->size[name] = pins->size[name];
    if (p->size[CONTEXT] && p->via == VIA_COMMAND)
        p->size[CONTEXT] = command_context(p->size[TOKENS]);
    p->size[COLS] = GGML_PAD(p->size[COLS], ggml_blck_size(peer_type(p->format)));
}

static double one_or(int64_t size)
{
    return size ? (double)size : 1;
}

double point_bytes(const point *p)
{
    const int64_t *n = p->size;
    return (double)ggml_row_size(peer_type(p->format), n[COLS]) * one_or(n[ROWS]) *
           one_or(n[EXPERTS]) * one_or(2 * n[CONTEXT] * n[HEADS]);
}

static route draw_route(void)
{
    return (route)ANY_OF(VIA_PLUGIN, VIA_PLUGIN, VIA_API, VIA_API, VIA_COMMAND);
}

point point_draw(const point *pins, int cores, double most_work)
{
    point p = {.cores = cores};
    for (int draws = 0; !p.format || (p.via == VIA_COMMAND && !point_is_tuned(&p)); draws++) {
        if (draws == MOST_DRAWS)
            return (point){0};
        p.op = pins->op ? pins->op : draw_operation();
        p.format = draw_format(p.op, pins->format);
        p.via = pins->via ? pins->via : draw_route();
    }
    p.size[THREADS] = !below(8) ? 4 * cores : !below(4) ? 1 : cores;
    p.size[TOKENS] = pins->size[TOKENS] ? pins->size[TOKENS]
                     : below(5)         ? log_uniform(1, MOST_TOKENS)
                                        : 1;
    int draws = 0;
    do
        draw_sizes(&p, pins);
    while ((point_work(&p) > most_work || point_bytes(&p) > most_bytes) && ++draws < MOST_DRAWS);
    return p;
}

void point_print(const point *p)
{
    printf("op=%s via=%s format=%s", p->op->name, route_names[p->via], p->format);
    for (size_name name = 0; name < SIZES; name++)
        if (p->size[name])
            printf(" %s=%lld", size_names[name], (long long)p->size[name]);
}

bool point_is_matmul(const point *p)
{
    return p->op->make == make_matmul;
}

bool point_is_tuned(const point *p)
{
    return point_is_matmul(p) || p->op->make == make_attention;
}

double point_work(const point *p)
{
    const int64_t *n = p->size;
    const double elements = (double)n[COLS] * (double)n[TOKENS] * one_or(n[HEADS]);
    if (n[CONTEXT]) /* the peer's attention is several times slower than its matmul */
        return 8 * elements * (double)(n[GROUP] * n[CONTEXT]);
    if (n[EXPERTS])
        return elements * (double)(n[ROWS] * experts_used(p));
    return elements * (point_is_matmul(p) ? (double)n[ROWS] : work_an_element);
}

bsk_shape point_shape(const point *p)
{
    const int64_t *n = p->size;
    return point_is_matmul(p)
               ? (bsk_shape){p->format, n[ROWS], n[COLS], 1}
               : (bsk_shape){p->format, n[HEADS], n[COLS], 1, BSK_ATTENTION, .group = n[GROUP]};
}

bsk_context *point_context(const point *p)
{
    bsk_context *context;
    must(bsk_context_create(&(bsk_context_params){.threads = (int)p->size[THREADS]}, &context));
    return context;
}
