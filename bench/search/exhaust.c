/* Measures every valid choice of knobs for one matmul, and ranks given choices against the best. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/problem.h"
#include "tuner/tuner.h"

static const char usage[] =
    "Usage: exhaust compile|measure|rank FORMAT ROWS COLS TOKENS SPACE.csv FIXED [KNOBS...]\n"
    "  compile  only puts every kernel in the cache, which needs no quiet machine\n"
    "  measure  writes each choice's time to SPACE.csv: the default's, then the fastest\n"
    "  rank     races the best of that file against each KNOBS\n"
    "FIXED narrows the space to some knobs' values, such as 'activations=int8', or is ''.";

enum { MAX_POINTS = 1 << 16, PASSES = 32, NEIGHBOURS = 8 };
static const double effort = 1.2e8, careful_effort = 4e8;

typedef struct {
    knob_set knobs;
    double cost;
    int taken, samples[PASSES]; /* indices into `timeline` */
} entry;

/* The machine's speed drifts, so each sample is divided by its `drift`. */
static struct {
    double seconds, excess, drift;
} timeline[MAX_POINTS * PASSES];

static bsk_context *context;
static tuning_problem problem;
static const knob_table *table;
static knob_set fixed, unset;
static entry entries[MAX_POINTS];
static int count, sampled;

static void list_entries(knob_set knobs, int knob)
{
    int values[MAX_KNOB_VALUES];
    if (knob == table->count) {
        if (count == MAX_POINTS)
            errx(1, "the space has over %d points", MAX_POINTS);
        entries[count].knobs = knobs;
        count += space_holds(&problem.space, &knobs);
        return;
    }
    for (int i = 0, size = space_values(&problem.space, knob, values); i < size; i++) {
        knobs.value[knob] = values[i];
        if (fixed.value[knob] == unset.value[knob] || fixed.value[knob] == values[i])
            list_entries(knobs, knob + 1);
    }
}

static double seconds_of(const knob_set *knobs, double work)
{
    worker_reply reply;
    return problem_time(context, &problem, knobs, problem_tokens(&problem), work, WORKER_PATIENCE,
                        &reply)
               ? HUGE_VAL
               : reply.seconds;
}

static void compile_all(void)
{
    for (int i = 0; i < count; i++) {
        problem_spec spec;
        const kernel_request request = space_request(&problem.space, &entries[i].knobs, &spec);
        kernel_entry *kernel;
        if (kernel_obtain(context, &request, WORKER_PATIENCE, &kernel) || kernel->stored)
            continue;
        if (!kernel_adopt(context, kernel))
            module_unload(&kernel->module);
    }
}

static int by_cost(const void *x, const void *y)
{
    const double first = ((const entry *)x)->cost, second = ((const entry *)y)->cost;
    return (first > second) - (first < second);
}

/* In a new order each time, so that no choice always has the same neighbours. */
static void sample_first(int size)
{
    for (int i = 0; i < size; i++) {
        entry *e = &entries[i + (int)(drand48() * (size - i))];
        timeline[sampled].seconds = seconds_of(&e->knobs, effort);
        timeline[sampled].drift = 1;
        e->samples[e->taken++] = sampled++;
        const entry done = *e;
        *e = entries[i];
        entries[i] = done;
    }
}

static void estimate_cost(entry *e)
{
    double values[PASSES];
    for (int i = 0; i < e->taken; i++)
        values[i] = timeline[e->samples[i]].seconds / timeline[e->samples[i]].drift;
    e->cost = tuner_median(values, e->taken);
    for (int i = 0; i < e->taken; i++)
        timeline[e->samples[i]].excess =
            isfinite(e->cost) ? timeline[e->samples[i]].seconds / e->cost : 1;
}

/* The drift at a sample is how far those around it were from their choices' costs. */
static void estimate_drift(int at)
{
    double values[2 * NEIGHBOURS];
    int found = 0;
    for (int i = at - NEIGHBOURS; i <= at + NEIGHBOURS; i++)
        if (i >= 0 && i < sampled && i != at)
            values[found++] = timeline[i].excess;
    timeline[at].drift = tuner_median(values, found);
}

/* Ever fewer get ever more samples, so those near the top are known to within a percent. */
static void measure(void)
{
    static const int stages[][2] = {{1, 2}, {2, 5}, {4, 13}, {16, PASSES}}; /* 1 in N, passes */
    for (int stage = 0, pass = 0; pass < PASSES; stage++) {
        for (; pass < stages[stage][1]; pass++)
            sample_first((int)ceil_div(count, stages[stage][0]));
        for (int round = 0; round < 4; round++) {
            for (int at = 0; round && at < sampled; at++)
                estimate_drift(at);
            for (int i = 0; i < count; i++)
                estimate_cost(&entries[i]);
        }
        qsort(entries, (size_t)count, sizeof *entries, by_cost);
    }
}

static void write_entries(FILE *file, const knob_set *usual)
{
    for (int i = 1; i < count; i++) {
        const entry e = entries[i];
        if (knobs_equal(&e.knobs, usual)) {
            memmove(&entries[1], entries, (size_t)i * sizeof e);
            entries[0] = e;
        }
    }
    for (int knob = 0; knob < table->count; knob++)
        fprintf(file, "%s,", table->rows[knob].name);
    fputs("ms\n", file);
    for (const entry *e = entries; e < entries + count; e++) {
        for (int knob = 0; knob < table->count; knob++)
            fprintf(file, "%d,", e->knobs.value[knob]);
        fprintf(file, isfinite(e->cost) ? "%.5g\n" : "failed\n", 1e3 * e->cost);
    }
}

static void read_entries(FILE *file)
{
    char line[1024];
    for (int row = -1; row < count; row++) {
        char *rest = fgets(line, sizeof line, file);
        for (int knob = 0; rest && row >= 0 && knob < table->count; knob++, rest += *rest == ',')
            entries[row].knobs.value[knob] = (int)strtol(rest, &rest, 10);
        if (!rest || (row >= 0 && !space_holds(&problem.space, &entries[row].knobs)))
            errx(1, "the file is not this problem's space: run 'exhaust measure'");
    }
}

static double sample(void *runners, int runner)
{
    return seconds_of(&((const knob_set *)runners)[runner], careful_effort);
}

/* Times the first entries against `base` again, and sorts them. */
static void retime(int size, const knob_set *base)
{
    for (int at = 0; at < size; at += TUNER_MAX_RUNNERS - 1) {
        knob_set runners[TUNER_MAX_RUNNERS] = {*base};
        int taken = 1;
        for (; taken < TUNER_MAX_RUNNERS && at + taken <= size; taken++)
            runners[taken] = entries[at + taken - 1].knobs;
        const tuner_outcome outcome = tuner_run_race(
            &(tuner_race){taken, TUNER_MAX_ROUNDS, TUNER_MAX_ROUNDS, sample, NULL, runners});
        for (int i = 1; i < taken; i++)
            entries[at + i - 1].cost = outcome.ratio[i];
    }
    qsort(entries, (size_t)size, sizeof *entries, by_cost);
}

/* The last race is a new one, so that the best does not profit from the luck that picked it. */
static void rank(const knob_set *usual, char **texts, int text_count)
{
    retime(count < TUNER_MAX_RUNNERS ? count : TUNER_MAX_RUNNERS - 1, usual);
    const knob_set best = entries[0].knobs;
    char text[KNOBS_TEXT];
    knobs_print(table, &best, text);
    printf("The best takes %.3f of the default's time: %s\n", entries[0].cost, text);
    for (int i = 0; i < text_count; i++) {
        entries[i].knobs = *usual;
        if (!knobs_parse(table, texts[i], &entries[i].knobs) ||
            !space_holds(&problem.space, &entries[i].knobs))
            errx(2, "'%s' is not in the space", texts[i]);
    }
    retime(text_count, &best);
    for (int i = 0; i < text_count; i++) {
        knobs_print(table, &entries[i].knobs, text);
        printf("%.3f of the best's time: %s\n", entries[i].cost, text);
    }
}

static FILE *open_file(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    if (!file)
        err(1, "%s", path);
    return file;
}

int main(int argc, char **argv)
{
    enum { FIRST_KNOBS = 8 };
    if (argc < FIRST_KNOBS)
        errx(2, "arguments are missing\n%s", usage);
    const bsk_shape shape = {argv[2], strtoll(argv[3], NULL, 10), strtoll(argv[4], NULL, 10)};
    shape_entry *found;
    if (bsk_context_create(NULL, &context) || find_shape(context, &shape, &found))
        errx(1, "%s", bsk_last_error());
    problem = problem_look_up(context, found, shape_bucket(found, strtoll(argv[5], NULL, 10)), 1);
    table = found->key.operation->knobs;
    fixed = unset = knobs_unset(table);
    if (!knobs_parse(table, argv[7], &fixed))
        errx(2, "'%s' is not a list of knobs", argv[7]);
    list_entries((knob_set){0}, 0);
    fprintf(stderr, "%d choices\n", count);
    const knob_set usual = found->key.operation->default_knobs(&problem.space);
    if (strcmp(argv[1], "compile") == 0) {
        compile_all();
    } else if (strcmp(argv[1], "measure") == 0) {
        FILE *file = open_file(argv[6], "w");
        measure();
        write_entries(file, &usual);
        fclose(file);
    } else if (strcmp(argv[1], "rank") == 0) {
        FILE *file = open_file(argv[6], "r");
        read_entries(file);
        fclose(file);
        rank(&usual, argv + FIRST_KNOBS, argc - FIRST_KNOBS);
    } else {
        errx(2, "no such step\n%s", usage);
    }
    worker_stop(&context->worker);
    bsk_context_destroy(context);
    return 0;
}
