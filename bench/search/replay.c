/* Scores the product's search on fully measured spaces, beside random search. */
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/search/space.h"

static const char usage[] =
    "Usage: replay SPACE.csv... [--evaluations N] [--seeds N] [--noise SHARE] [--start RATIO]\n"
    "                           [--after NEIGHBOUR.csv]\n"
    "A search's score is the best time that it finds over the best in the file. It starts at a\n"
    "random row; with --start 2, at one within twice the best time, as a default would be. With\n"
    "--noise 0.05, measurements err by 5%, and the score is the true time of the best of the\n"
    "four finalists, which the product would race. With --after, it is also seeded with what the\n"
    "same search finds in a space with the same knobs and values. `needs` is the median number\n"
    "of measurements until one is within 3%.";

enum { FINALISTS = 4, MAX_SEEDS = 10000 };
static const double close_enough = 1.03;

typedef struct {
    int evaluations, seeds;
    double noise, start;
    const measured_space *neighbour;
} settings;

typedef struct {
    const measured_space *space;
    const settings *settings;
    unsigned short random[3];
    int measured, needed;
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
    if (!r->needed && cost <= close_enough * r->space->optimum)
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

/* The truly best of the finalists, or NULL. */
static const space_row *search(replay *r, int seed, const space_row *transferred)
{
    const measured_space *space = r->space;
    tuner_space searched = {space->knobs,     .valid = is_valid, .measure = measure,
                            .stop = is_spent, .user = r,         .random_seed = (uint64_t)seed};
    for (int k = 0; k < space->knobs; k++) {
        searched.sizes[k] = space->sizes[k];
        searched.amounts[k] = space->whole[k] ? space->amounts[k] : NULL;
    }
    const space_row *start = random_row(r);
    while (start->cost > r->settings->start * space->optimum)
        start = random_row(r);
    const tuner_point seeds[] = {start->point, (transferred ? transferred : start)->point};
    tuner_point finalists[FINALISTS];
    const space_row *best = NULL;
    for (int i = tuner_search(&searched, seeds, 2, finalists, FINALISTS); i-- > 0;) {
        const space_row *row = space_find(space, &finalists[i]);
        best = best && best->cost < row->cost ? best : row;
    }
    return best;
}

static double tuner_score(replay *r, int seed)
{
    replay earlier = {r->settings->neighbour, r->settings, {2, (unsigned short)seed}};
    const space_row *best = search(r, seed, earlier.space ? search(&earlier, seed, NULL) : NULL);
    return best ? best->cost / r->space->optimum : HUGE_VAL;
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
    static double scores[MAX_SEEDS], by_chance[MAX_SEEDS], needs[MAX_SEEDS];
    measured_space space;
    space_read(path, &space);
    if (s->neighbour && memcmp(s->neighbour->amounts, space.amounts, sizeof space.amounts) != 0)
        errx(2, "%s and its neighbour have different knobs or values", path);
    int close = 0, measured = 0;
    double logs = 0;
    const clock_t start = clock();
    for (int seed = 0; seed < s->seeds; seed++) {
        replay r = {&space, s, {1, (unsigned short)seed, (unsigned short)(40503 * seed)}};
        scores[seed] = tuner_score(&r, seed);
        by_chance[seed] = random_score(&r);
        close += scores[seed] <= close_enough;
        needs[seed] = r.needed ? r.needed : HUGE_VAL;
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
                                            {"start", required_argument, NULL, 'r'},
                                            {"after", required_argument, NULL, 'a'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static measured_space neighbour;
    settings s = {.evaluations = 100, .seeds = 50, .start = HUGE_VAL};
    for (int found; (found = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (found) {
        case 'e': s.evaluations = (int)option_value("evaluations", 1, TUNER_MAX_TRIALS); break;
        case 's': s.seeds = (int)option_value("seeds", 1, MAX_SEEDS); break;
        case 'n': s.noise = option_value("noise", 0, 1); break;
        case 'r': s.start = option_value("start", 1, HUGE_VAL); break;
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
