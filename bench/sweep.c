/* Races llama.cpp at random points: any format, shape, token count and thread count, untuned and
 * then tuned. It lists the worst ratios. Usage: sweep [POINTS [SEED [SECONDS_OF_TUNING_EACH]]] */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "summary.h"

enum { MOST_POINTS = 4096, WORST = 12, ROUNDS = 7, WIDEST = 28672, VOCABULARY = 262144 };
static const double most_weights = 6e8, most_products = 2e10;

typedef struct {
    bsk_shape shape;
    int64_t tokens;
    int threads;
    bool quantized;
    double untuned, tuned; /* speed over llama.cpp's */
    double reported;       /* the speed that `bespoke bench` gives, over the one measured here */
} point;

static unsigned short random_state[3];

static int64_t log_uniform(double low, double high)
{
    return (int64_t)(low * pow((high + 1) / low, erand48(random_state)));
}

static bool one_in(int count)
{
    return nrand48(random_state) % count == 0;
}

static point draw_point(bsk_context *context, int cores)
{
    int formats = 0;
    while (bsk_format_name(formats))
        formats++;
    point p = {.shape.format = bsk_format_name((int)(erand48(random_state) * formats)),
               .threads = one_in(8)   ? 4 * cores
                          : one_in(4) ? 1
                                      : cores};
    bsk_format_info format;
    must(bsk_format_describe(context, p.shape.format, &format));
    p.quantized = format.block_elements > 1;
    const int64_t unit = p.quantized ? format.block_elements : one_in(4) ? 1 : 32;
    double weights;
    do {
        p.shape.rows = one_in(16) ? VOCABULARY : log_uniform(64, WIDEST);
        p.shape.rows = one_in(3) ? p.shape.rows | 1 : p.shape.rows / 32 * 32;
        p.shape.cols = (log_uniform(64, WIDEST) + unit - 1) / unit * unit;
        p.tokens = one_in(4) ? 1 : log_uniform(1, MOST_TOKENS);
        weights = (double)p.shape.rows * (double)p.shape.cols;
    } while (weights * format.block_bytes / format.block_elements > most_weights ||
             weights * (double)p.tokens > most_products);
    return p;
}

static void remove_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(path);
}

/* Compiled kernels stay in the cache from point to point, and choices do not. */
static void measure_point(point *p, const char *cache, double budget)
{
    bsk_context *context;
    contest c;
    must(bsk_context_create(
        &(bsk_context_params){.threads = p->threads, .cache = cache, .budget = BSK_NO_SEARCH},
        &context));
    contest_create(&c, context, NULL, &p->shape);
    contest_result time = contest_time(&c, p->tokens, ROUNDS);
    p->untuned = time.peer / time.ours;
    if (budget > 0) {
        must(bsk_tune(context,
                      &(bsk_tune_params){.shapes = &p->shape, .shape_count = 1, .budget = budget}));
        time = contest_time(&c, p->tokens, ROUNDS);
    }
    p->tuned = time.peer / time.ours;
    bsk_result result;
    must(bsk_bench(context, &p->shape, p->tokens, &result));
    p->reported = time.ours / result.seconds;
    contest_destroy(&c);
    bsk_context_destroy(context);
    remove_file(cache, "tuning.db");
}

static void print_point(const point *p)
{
    printf("%-8s %6lldx%-6lld %4lld tokens %2d threads: untuned %5.2f, tuned %5.2f; the command "
           "reports %.2f of that\n",
           p->shape.format, (long long)p->shape.rows, (long long)p->shape.cols,
           (long long)p->tokens, p->threads, p->untuned, p->tuned, p->reported);
    fflush(stdout);
}

static int worst_first(const void *x, const void *y)
{
    const point *first = x, *second = y;
    const double difference =
        fmin(first->untuned, first->tuned) - fmin(second->untuned, second->tuned);
    return (difference > 0) - (difference < 0);
}

static void print_worst(point *points, int count)
{
    tally quantized = {0}, untuned = {0};
    qsort(points, (size_t)count, sizeof *points, worst_first);
    printf("\nThe worst ratios to llama.cpp:\n");
    for (int i = 0; i < count; i++) {
        if (i < WORST)
            print_point(&points[i]);
        if (points[i].quantized)
            tally_add(&quantized, points[i].tuned);
        tally_add(&untuned, points[i].untuned / points[i].tuned);
    }
    printf("Geometric means: quantized formats %.2f of llama.cpp; untuned %.2f of tuned\n",
           tally_mean(&quantized), tally_mean(&untuned));
}

int main(int argc, char **argv)
{
    static point points[MOST_POINTS];
    const long count = argc > 1 ? strtol(argv[1], NULL, 10) : 100;
    const long seed = argc > 2 ? strtol(argv[2], NULL, 10) : time(NULL);
    const double budget = argc > 3 ? strtod(argv[3], NULL) : 4;
    char cache[] = P_tmpdir "/bespoke-sweep-XXXXXX";
    if (count < 1 || count > MOST_POINTS || !mkdtemp(cache)) {
        fputs("usage: sweep [POINTS [SEED [SECONDS_OF_TUNING_EACH]]]\n", stderr);
        return 2;
    }
    printf("Seed %ld\n", seed);
    random_state[1] = (unsigned short)seed;
    random_state[2] = (unsigned short)(seed >> 16);
    bsk_context *context;
    bsk_device_info device;
    peer_start();
    must(bsk_context_create(&(bsk_context_params){.cache = cache}, &context));
    must(bsk_device_describe(context, &device));
    for (int i = 0; i < count; i++)
        points[i] = draw_point(context, device.threads);
    bsk_context_destroy(context);
    for (int i = 0; i < count; i++) {
        measure_point(&points[i], cache, budget);
        print_point(&points[i]);
    }
    print_worst(points, (int)count);
    remove_file(cache, "kernels.db");
    rmdir(cache);
    return 0;
}
