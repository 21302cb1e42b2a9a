/* Scores the product's search on fully measured spaces, beside random search. */
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/search/space.h"
#include "runtime/sharing/transfer.h"

static const char usage[] =
    "Usage: replay SPACE.csv... [--evaluations N] [--seeds N] [--noise SHARE] [--default]\n"
    "                           [--after NEIGHBOUR.csv]\n"
    "A search's score is the best time that it finds over the best in the file. `needs` is the\n"
    "median number of measurements until one is within 3%. It starts at a random row.\n"
    "  --default  starts at the first row instead, which is not counted: the product times its\n"
    "             default beside every candidate\n"
    "  --noise    with 0.05, measurements err by 5%, and the score is the true time of the best\n"
    "             finalist, which the product would find by a race\n"
    "  --after    seeds it with the best finalists of the same search in a space with the same\n"
    "             knobs and values";

enum { MOST_SEEDS = 10000 };
static const double close_enough = 1.03;

typedef struct {
    int evaluations, seeds;
    double noise;
    bool from_default;
    const measured_space *neighbour;
} settings;

typedef struct {
    const measured_space *space;
    const settings *settings;
    unsigned short random[3];
    int measured, needed; /* -1 until then */
} replay;

static bool is_valid(void *user, const tuner_point *point)
{
    return space_find(((replay *)user)->space, point);
}

static double measure(void *user, const tuner_point *point)
{
    replay *r = user;
    const double cost = space_find(r->space, point)->cost;
    r->measured++;
    if (r->needed < 0 && cost <= close_enough * r->space->optimum)
        r->needed = r->measured;
    const double radius = sqrt(-2 * log(1 - erand48(r->random)));
    const double normal = radius * cos(2 * M_PI * erand48(r->random));
    return cost * exp(r->settings->noise * normal);
}

static bool is_spent(void *user)
{
    const replay *r = user;
    return r->measured >= r->settings->evaluations;
}

static const space_row *random_row(replay *r)
{
    return &r->space->rows[(size_t)(erand48(r->random) * (double)r->space->count)];
}

static replay replay_of(const measured_space *space, const settings *s, int seed, int stream)
{
    const unsigned short number = (unsigned short)seed;
    return (replay){space,
                    s,
                    {(unsigned short)stream, number, (unsigned short)(40503 * number)},
                    -s->from_default,
                    -1};
}

static int by_cost(const void *x, const void *y)
{
    const double first = ((const space_row *)x)->cost, second = ((const space_row *)y)->cost;
    return (first > second) - (first < second);
}

/* `ranked` has the `count` finalists of a neighbour, and gets this search's, the truly best first.
 * Returns their count. */
static int search(replay *r, int seed, space_row ranked[TUNER_FINALISTS], int count)
{
    const measured_space *space = r->space;
    tuner_space searched = {space->knobs,     .valid = is_valid, .measure = measure,
                            .stop = is_spent, .user = r,         .random_seed = (uint64_t)seed};
    for (int k = 0; k < space->knobs; k++) {
        searched.sizes[k] = space->sizes[k];
        searched.amounts[k] = space->whole[k] ? space->amounts[k] : NULL;
    }
    tuner_point seeds[1 + MAX_TRANSFERS], finalists[TUNER_FINALISTS];
    int seed_count = 0;
    if (r->settings->from_default)
        seeds[seed_count++] = space->first;
    for (int i = 0; i < count && i < MAX_TRANSFERS; i++)
        seeds[seed_count++] = ranked[i].point;
    if (!r->settings->from_default)
        seeds[seed_count++] = random_row(r)->point;
    if ((count = tuner_search(&searched, seeds, seed_count, finalists, TUNER_FINALISTS)) < 0)
        errx(1, "out of memory");
    for (int i = 0; i < count; i++)
        ranked[i] = *space_find(space, &finalists[i]);
    qsort(ranked, (size_t)count, sizeof *ranked, by_cost);
    return count;
}

static double tuner_score(replay *r, int seed)
{
    space_row ranked[TUNER_FINALISTS];
    replay earlier = replay_of(r->settings->neighbour, r->settings, seed, 2);
    const int transferred = earlier.space ? search(&earlier, seed, ranked, 0) : 0;
    return search(r, seed, ranked, transferred) ? ranked[0].cost / r->space->optimum : HUGE_VAL;
}

static double random_score(replay *r)
{
    double best = HUGE_VAL;
    for (int i = 0; i < r->settings->evaluations; i++)
        best = fmin(best, random_row(r)->cost);
    return best / r->space->optimum;
}

static void score_space(const char *path, const settings *s)
{
    static double scores[MOST_SEEDS], by_chance[MOST_SEEDS], needs[MOST_SEEDS];
    measured_space space;
    space_read(path, &space);
    if (s->neighbour && memcmp(s->neighbour->amounts, space.amounts, sizeof space.amounts) != 0)
        errx(2, "%s and its neighbour have different knobs or values", path);
    int close = 0, measured = 0;
    double logs = 0;
    const clock_t start = clock();
    for (int seed = 0; seed < s->seeds; seed++) {
        replay r = replay_of(&space, s, seed, 1);
        scores[seed] = tuner_score(&r, seed);
        by_chance[seed] = random_score(&r);
        close += scores[seed] <= close_enough;
        needs[seed] = r.needed < 0 ? HUGE_VAL : r.needed;
        logs += log(scores[seed]);
        measured += r.measured;
    }
    const double milliseconds = 1e3 * (double)(clock() - start) / CLOCKS_PER_SEC;
    printf("%6.3f %6.3f %8.0f%% %5.0f %7.3f %9.2f  %s\n", tuner_median(scores, s->seeds),
           exp(logs / s->seeds), 100.0 * close / s->seeds, tuner_median(needs, s->seeds),
           tuner_median(by_chance, s->seeds), milliseconds / measured, path);
    free(space.rows);
}

static double option_value(const char *name, double least, double most)
{
    char *rest;
    const double value = strtod(optarg, &rest);
    if (rest == optarg || *rest || !(value >= least && value <= most))
        errx(2, "--%s takes a number from %g to %g, not '%s'", name, least, most, optarg);
    return value;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"evaluations", required_argument, NULL, 'e'},
                                            {"seeds", required_argument, NULL, 's'},
                                            {"noise", required_argument, NULL, 'n'},
                                            {"default", no_argument, NULL, 'd'},
                                            {"after", required_argument, NULL, 'a'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static measured_space neighbour;
    settings s = {.evaluations = 100, .seeds = 50};
    for (int found; (found = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (found) {
        case 'e': s.evaluations = (int)option_value("evaluations", 1, TUNER_MAX_TRIALS); break;
        case 's': s.seeds = (int)option_value("seeds", 1, MOST_SEEDS); break;
        case 'n': s.noise = option_value("noise", 0, 1); break;
        case 'd': s.from_default = true; break;
        case 'a':
            free(neighbour.rows);
            space_read(optarg, &neighbour);
            s.neighbour = &neighbour;
            break;
        case 'h': puts(usage); return 0;
        default: errx(2, "see --help");
        }
    }
    if (optind == argc)
        errx(2, "no space was given\n%s", usage);
    printf("Best time in %d measurements over the optimum, for %d seeds:\n"
           "median   mean within 3%% needs  random ms a step  space\n",
           s.evaluations, s.seeds);
    while (optind < argc)
        score_space(argv[optind++], &s);
    return 0;
}
