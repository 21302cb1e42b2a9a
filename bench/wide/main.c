/* Races llama.cpp at random points, lists the worst, and gives each target beside its figure. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../summary.h"
#include "measure.h"

enum { WORST = 12, TUNED_ONE_IN = 4 };
static const double noise = 0.05, most_difference = 0.05, most_spread = 1.5;

static const char usage[] =
    "usage: sweep [points=N] [seed=N] [budget=SECONDS] [work=MULTIPLY_ADDS] [compile=1] [PIN]...\n"
    "A pin is a word of a printed point, such as op=attention or tokens=3.\n";

static double point_count = 200, seed, budget = 3, most_work = 2e10, only_compile;

static const struct {
    const char *name;
    double *value;
} settings[] = {{"points=", &point_count},
                {"seed=", &seed},
                {"budget=", &budget},
                {"work=", &most_work},
                {"compile=", &only_compile}};

typedef struct {
    point point;
    bool tuned;
    double first; /* the first ratio, which means take: only low ones get another chance */
    outcome outcome;
} entry;

static bool take_setting(const char *word)
{
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        const size_t length = strlen(settings[i].name);
        char *rest;
        if (strncmp(word, settings[i].name, length) == 0)
            return (*settings[i].value = strtod(word + length, &rest)) >= 0 && !*rest;
    }
    return false;
}

static bool has_failed(const outcome *o)
{
    return o->ratio == 0 || !(o->difference < most_difference);
}

/* Other work on a core slows ggml, whose threads wait for each other, far more than Bespoke. */
static bool is_steady(const point *p, const outcome *o)
{
    return o->spread < most_spread || p->size[THREADS] > p->cores;
}

static void print_entry(const entry *e)
{
    printf("%6.2f %10.2f us %-7s ", e->outcome.ratio, 1e6 * e->outcome.seconds,
           e->tuned ? "tuned" : "untuned");
    point_print(&e->point);
    if (has_failed(&e->outcome))
        printf(e->outcome.ratio > 0 ? "  DIFFERS by %.2g" : "  FAILED", e->outcome.difference);
    puts(is_steady(&e->point, &e->outcome) ? "" : "  (unsteady)");
}

static int worst_first(const void *x, const void *y)
{
    const double first = ((const entry *)x)->outcome.ratio,
                 second = ((const entry *)y)->outcome.ratio;
    return (first > second) - (first < second);
}

static outcome measure_steadily(const point *p, bool tuned)
{
    outcome o = measure(p, tuned);
    for (int again = 0; again < 2 && !is_steady(p, &o); again++)
        o = measure(p, tuned);
    return o;
}

/* A point that looks slower gets the median of three processes. */
static entry race(const point *p, bool tuned)
{
    entry tries[3] = {{*p, tuned, .outcome = measure_steadily(p, tuned)}};
    tries[0].first = tries[0].outcome.ratio;
    const bool again = tries[0].first < 1 && !has_failed(&tries[0].outcome);
    for (int i = 1; again && i < 3; i++)
        tries[i] = (entry){*p, tuned, tries[0].first, measure_steadily(p, tuned)};
    if (again)
        qsort(tries, 3, sizeof *tries, worst_first);
    print_entry(&tries[again]);
    return tries[again];
}

static void print_target(const char *what, const tally *t, double target)
{
    if (t->count)
        printf("%-44s %5.2f on %3d points; target %.2f: %s\n", what, tally_mean(t), t->count,
               target, tally_mean(t) >= target ? "met" : "MISSED");
}

/* With too many threads ggml's barriers sleep, which would flatter a mean. */
static bool counts(const entry *e)
{
    return e->first > 0 && e->point.size[THREADS] <= e->point.cores &&
           is_steady(&e->point, &e->outcome);
}

static void print_operations(const entry *entries, int count)
{
    printf("\n%-20s %6s %6s %6s  (untuned)\n", "operation", "points", "mean", "lowest");
    for (int i = 0; point_operation(i); i++) {
        tally first = {0}, settled = {0};
        for (const entry *e = entries; e < entries + count; e++) {
            if (e->point.op != point_operation(i) || e->tuned || !counts(e))
                continue;
            tally_add(&first, e->first);
            tally_add(&settled, e->outcome.ratio);
        }
        if (first.count)
            printf("%-20s %6d %6.2f %6.2f\n", point_operation(i)->name, first.count,
                   tally_mean(&first), settled.lowest);
    }
}

static void print_means(const entry *entries, int count)
{
    tally quantized = {0}, large = {0}, untuned = {0};
    for (const entry *e = entries; e < entries + count; e++) {
        const point *p = &e->point;
        if (!counts(e))
            continue;
        if (e->tuned && counts(e - 1))
            tally_add(&untuned, e[-1].first / e->first);
        if (e->tuned || !point_is_matmul(p) || !ggml_is_quantized(peer_type(p->format)))
            continue;
        tally_add(&quantized, e->first);
        if (p->size[ROWS] * p->size[COLS] >= 1000000)
            tally_add(&large, e->first);
    }
    putchar('\n');
    print_target("quantized matmul, untuned, over llama.cpp", &quantized, 2);
    print_target("those of a million weights or more", &large, 2);
    print_target("untuned over tuned", &untuned, 0.8);
}

/* Returns how many failed. */
static int print_worst(entry *entries, int count)
{
    int slower = 0, failed = 0;
    for (const entry *e = entries; e < entries + count; e++) {
        failed += has_failed(&e->outcome);
        slower += !has_failed(&e->outcome) && e->outcome.ratio < 1 - noise;
    }
    printf("slower than llama.cpp by over %.0f%%: %d of %d; target 0: %s\n"
           "failed, or differ from llama.cpp's result: %d\n\nThe worst:\n",
           100 * noise, slower, count, slower ? "MISSED" : "met", failed);
    qsort(entries, (size_t)count, sizeof *entries, worst_first);
    for (int i = 0; i < count; i++)
        if (i < WORST || i < slower || has_failed(&entries[i].outcome))
            print_entry(&entries[i]);
    return failed;
}

static int count_cores(void)
{
    bsk_context *context;
    bsk_device_info device;
    must(bsk_context_create(NULL, &context));
    must(bsk_device_describe(context, &device));
    bsk_context_destroy(context);
    return device.threads;
}

int main(int argc, char **argv)
{
    point pins = {0};
    seed = (double)time(NULL);
    for (int i = 1; i < argc; i++)
        if (!take_setting(argv[i]) && !point_pin(&pins, argv[i]))
            errx(2, "what is '%s'?\n%s", argv[i], usage);
    peer_start();
    const int cores = count_cores(), points = (int)fmin(point_count, 1e6);
    entry *entries = allocate(2 * (size_t)points * sizeof *entries);
    int count = 0;
    printf("seed=%.0f\n", seed);
    srand48((long)seed);
    for (int i = 0; i < points; i++) {
        const point p = point_draw(&pins, cores, most_work);
        if (!p.op)
            errx(2, "no point has that operation, format and way: see docs/sweep.md");
        const bool tunes =
            (lrand48() % TUNED_ONE_IN == 0 || points == 1) && budget > 0 && point_is_tuned(&p);
        for (int tuned = 0; tuned <= tunes; tuned++) {
            if (only_compile > 0) {
                measure_compile(&p, tuned);
                continue;
            }
            if (tuned)
                measure_tune(&p, budget);
            entries[count++] = race(&p, tuned);
        }
    }
    int failed = 0;
    if (count) {
        print_operations(entries, count);
        print_means(entries, count);
        failed = print_worst(entries, count);
    }
    free(entries);
    return failed > 0;
}
