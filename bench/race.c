/* Races Bespoke's C API against llama.cpp's best CPU path: interleaved, at equal threads, with
 * activation quantization included and weights that stream from memory. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "summary.h"

enum { MAX_ITEMS = 32, ERROR_TOKENS = 64 };

typedef struct {
    const char *formats[MAX_FORMATS];
    bsk_shape shapes[MAX_ITEMS];
    int64_t tokens[MAX_ITEMS];
    int format_count, shape_count, token_count;
    int threads;
    double budget; /* for each format */
} race_options;

static const char usage[] =
    "usage: race [--format NAME]... [--shape ROWSxCOLS]... [--tokens N]...\n"
    "            [--threads N] [--budget SECONDS_FOR_EACH_FORMAT]\n";

static bool take_option(race_options *o, int option)
{
    char *rest = NULL;
    if (o->format_count == MAX_FORMATS || o->shape_count == MAX_ITEMS ||
        o->token_count == MAX_ITEMS || option == '?')
        return false;
    if (option == 'f') {
        o->formats[o->format_count++] = optarg;
        return true;
    }
    const double number = strtod(optarg, &rest);
    if (option == 's' && *rest == 'x')
        o->shapes[o->shape_count++] =
            (bsk_shape){.rows = (int64_t)number, .cols = strtoll(rest + 1, &rest, 10)};
    else if (option == 'n' && number >= 1 && number <= MOST_TOKENS)
        o->tokens[o->token_count++] = (int64_t)number;
    else if (option == 't' && number >= 1 && number <= BSK_MAX_THREADS)
        o->threads = (int)number;
    else if (option == 'b')
        o->budget = number == 0 ? BSK_NO_SEARCH : number;
    else
        return false;
    return !*rest;
}

static bool parse_options(int argc, char **argv, race_options *o)
{
    static const struct option names[] = {{"format", 1, NULL, 'f'}, {"shape", 1, NULL, 's'},
                                          {"tokens", 1, NULL, 'n'}, {"threads", 1, NULL, 't'},
                                          {"budget", 1, NULL, 'b'}, {0}};
    /* From Qwen2.5-0.5B, Llama-3.2-1B (two), Llama-3.2-3B and Llama-3.1-8B. */
    static const bsk_shape shapes[] = {{NULL, 896, 4864},
                                       {NULL, 2048, 2048},
                                       {NULL, 8192, 2048},
                                       {NULL, 3072, 3072},
                                       {NULL, 4096, 14336}};
    static const int64_t tokens[] = {1, 2, 4, 8, 16, 256, 512};
    for (int option; (option = getopt_long(argc, argv, "", names, NULL)) != -1;)
        if (!take_option(o, option))
            return false;
    if (!o->format_count)
        while ((o->formats[o->format_count] = bsk_format_name(o->format_count)))
            o->format_count++;
    if (!o->shape_count) {
        memcpy(o->shapes, shapes, sizeof shapes);
        o->shape_count = sizeof shapes / sizeof *shapes;
    }
    if (!o->token_count) {
        memcpy(o->tokens, tokens, sizeof tokens);
        o->token_count = sizeof tokens / sizeof *tokens;
    }
    return optind == argc;
}

/* Returns our bytes of weights a second. */
static double race_case(contest *c, int64_t tokens, format_summary *summary)
{
    const token_kind kind = tokens == 1 ? ONE_TOKEN : tokens <= 16 ? FEW_TOKENS : MANY_TOKENS;
    const double products = (double)c->shape.rows * (double)c->shape.cols * (double)tokens;
    const contest_result time = contest_time(c, tokens,
                                             kind != MANY_TOKENS ? 9
                                             : products < 1e10   ? 5
                                                                 : 3);
    const double ratio = time.peer / time.ours;
    printf(
        "%-7s %6lldx%-6lld %4lld tokens: %7.1f GMAC/s, llama.cpp %7.1f, ratio %.2f, %5.1f GB/s\n",
        c->shape.format, (long long)c->shape.rows, (long long)c->shape.cols, (long long)tokens,
        products / time.ours / 1e9, products / time.peer / 1e9, ratio,
        (double)c->size / time.ours / 1e9);
    fflush(stdout);
    tally_add(&summary->ratio[kind], ratio);
    tally_add(&summary->rate[kind], products / time.ours / 1e9);
    tally_add(&summary->peer_rate[kind], products / time.peer / 1e9);
    return (double)c->size / time.ours;
}

/* Returns the shapes whose rows are whole blocks of the format, tuned. */
static int tune_format(bsk_context *context, const race_options *o, format_summary *summary,
                       bsk_shape *shapes)
{
    bsk_format_info format;
    must(bsk_format_describe(context, summary->name, &format));
    summary->quantized = format.block_elements > 1;
    int count = 0;
    for (int i = 0; i < o->shape_count; i++)
        if (o->shapes[i].cols % format.block_elements == 0)
            shapes[count++] = (bsk_shape){summary->name, o->shapes[i].rows, o->shapes[i].cols, 1};
    must(bsk_tune(
        context,
        &(bsk_tune_params){.shapes = shapes, .shape_count = (size_t)count, .budget = o->budget}));
    return count;
}

/* Returns the read bandwidth of this moment. */
static double raise_ceilings(bsk_context *context, bsk_ceilings *best)
{
    bsk_ceilings now;
    must(bsk_measure_ceilings(context, &now));
    best->read_bytes = fmax(best->read_bytes, now.read_bytes);
    best->integer_products = fmax(best->integer_products, now.integer_products);
    best->float_products = fmax(best->float_products, now.float_products);
    return now.read_bytes;
}

int main(int argc, char **argv)
{
    static format_summary summaries[MAX_FORMATS];
    static double streamed[MAX_FORMATS][MAX_ITEMS];
    race_options o = {.budget = 30};
    if (!parse_options(argc, argv, &o)) {
        fputs(usage, stderr);
        return 2;
    }
    bsk_context *context, *packer;
    bsk_ceilings best = {0};
    peer_start();
    must(bsk_context_create(&(bsk_context_params){.threads = o.threads}, &context));
    must(bsk_context_create(&(bsk_context_params){.threads = 1}, &packer));
    raise_ceilings(context, &best);
    for (int f = 0; f < o.format_count; f++) {
        format_summary *summary = &summaries[f];
        bsk_shape shapes[MAX_ITEMS];
        summary->name = o.formats[f];
        const int count = tune_format(context, &o, summary, shapes);
        for (int s = 0; s < count; s++) {
            contest c;
            contest_create(&c, context, packer, &shapes[s]);
            tally_add(&summary->packing, c.packing / 1e9);
            for (int t = 0; t < o.token_count; t++) {
                const double bytes = race_case(&c, o.tokens[t], summary);
                if (o.tokens[t] == 1) {
                    streamed[f][s] = bytes;
                    tally_add(&summary->momentary_share, bytes / raise_ceilings(context, &best));
                }
            }
            for (int outliers = 0; outliers < 2; outliers++) {
                const contest_result error = contest_error(&c, ERROR_TOKENS, outliers);
                tally_add(&summary->error, error.ours / (1.1 * error.peer + 1e-5));
            }
            contest_destroy(&c);
        }
    }
    for (int f = 0; f < o.format_count; f++)
        for (int s = 0; streamed[f][s] > 0; s++)
            tally_add(&summaries[f].bandwidth_share, streamed[f][s] / best.read_bytes);
    print_summary(summaries, o.format_count, &best);
    bsk_context_destroy(packer);
    bsk_context_destroy(context);
    return 0;
}
