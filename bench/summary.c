#include "summary.h"

#include <math.h>
#include <stdio.h>

static void merge(tally *into, const tally *other)
{
    if (!other->count)
        return;
    into->lowest = into->count ? fmin(into->lowest, other->lowest) : other->lowest;
    into->highest = fmax(into->highest, other->highest);
    into->log_sum += other->log_sum;
    into->count += other->count;
}

void tally_add(tally *t, double value)
{
    merge(t, &(tally){log(value), value, value, 1});
}

double tally_mean(const tally *t)
{
    return exp(t->log_sum / t->count);
}

static void print_ratio(const tally *ratio)
{
    if (ratio->count)
        printf(" %.2f (%.2f) |", tally_mean(ratio), ratio->lowest);
    else
        printf(" - |");
}

static void print_row(const format_summary *f)
{
    printf("| %s |", f->name);
    for (token_kind kind = 0; kind < TOKEN_KINDS; kind++) {
        if (f->rate[kind].count)
            printf(" %.1f / %.1f |", tally_mean(&f->rate[kind]), tally_mean(&f->peer_rate[kind]));
        else
            printf(" - |");
        print_ratio(&f->ratio[kind]);
    }
    print_ratio(&f->bandwidth_share);
    print_ratio(&f->momentary_share);
    print_ratio(&f->packing);
    printf(" %.2f |\n", f->error.highest);
}

void print_summary(const format_summary *formats, int count, const bsk_ceilings *best)
{
    printf("\nBest ceilings of this run: read %.1f GB/s, 8-bit %.1f GMAC/s, float %.1f GMAC/s\n"
           "Geometric means (and lowest cases). GMAC/s are Bespoke's / llama.cpp's.\n\n"
           "| format | 1 token, GMAC/s | ratio | 2 to 16, GMAC/s | ratio | more, GMAC/s | ratio "
           "| 1 token, share of the best bandwidth | of that beside it | packing, GB/s | worst "
           "error over its limit |\n"
           "|---|---|---|---|---|---|---|---|---|---|---|\n",
           best->read_bytes / 1e9, best->integer_products / 1e9, best->float_products / 1e9);
    format_summary all = {.name = "all quantized"};
    for (const format_summary *f = formats; f < formats + count; f++) {
        print_row(f);
        if (!f->quantized)
            continue;
        for (token_kind kind = 0; kind < TOKEN_KINDS; kind++) {
            merge(&all.ratio[kind], &f->ratio[kind]);
            merge(&all.rate[kind], &f->rate[kind]);
            merge(&all.peer_rate[kind], &f->peer_rate[kind]);
        }
        merge(&all.bandwidth_share, &f->bandwidth_share);
        merge(&all.momentary_share, &f->momentary_share);
        merge(&all.packing, &f->packing);
        merge(&all.error, &f->error);
    }
    print_row(&all);
}
