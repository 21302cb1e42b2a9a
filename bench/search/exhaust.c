/* Measures every valid choice of knobs for one matmul, and ranks given choices against the best. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/problem.h"
#include "tuner/tuner.h"

static const char usage[] =
    "Usage: exhaust compile|measure|refine|rank FORMAT ROWS COLS TOKENS SPACE.csv FIXED "
    "[KNOBS...]\n"
    "  compile  only puts every kernel in the cache, which needs no quiet machine\n"
    "  measure  appends each choice's time over the default's to SPACE.csv, for replay too\n"
    "  refine   times the fastest of those more carefully, and sorts the file\n"
    "  rank     races the best of a refined file against each KNOBS\n"
    "The first two can be stopped, and go on where they were. FIXED narrows the space to some\n"
    "knobs' values, such as 'activations=int8', or is ''.";

enum { MAX_POINTS = 1 << 20 };
static const double effort = 1.2e8, careful_effort = 4e8;

typedef struct {
    knob_set knobs;
    double ratio;
} entry;

static bsk_context *context;
static tuning_problem problem;
static const knob_table *table;
static knob_set fixed, unset;
static entry *entries;
static int count;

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

/* Returns how many rows the file has; -1 if it has no header yet. */
static int read_entries(FILE *file)
{
    char line[1024];
    int done = -1;
    for (rewind(file); done < count && fgets(line, sizeof line, file); done++) {
        char *rest = line;
        for (int knob = 0; done >= 0 && knob < table->count; knob++, rest += *rest == ',')
            entries[done].knobs.value[knob] = (int)strtol(rest, &rest, 10);
        if (done >= 0 && !space_holds(&problem.space, &entries[done].knobs))
            errx(1, "row %d is not in this problem's space", done + 1);
        if (done >= 0)
            entries[done].ratio = strtod(rest, NULL) > 0 ? strtod(rest, NULL) : HUGE_VAL;
    }
    fseek(file, 0, SEEK_END);
    return done;
}

static void write_header(FILE *file)
{
    for (int knob = 0; knob < table->count; knob++)
        fprintf(file, "%s,", table->rows[knob].name);
    fputs("ratio\n", file);
}

static void write_entry(FILE *file, const entry *e)
{
    for (int knob = 0; knob < table->count; knob++)
        fprintf(file, "%d,", e->knobs.value[knob]);
    fprintf(file, isfinite(e->ratio) ? "%.4f\n" : "failed\n", e->ratio);
    fflush(file);
}

/* The default is timed before each few, and the median of its latest samples follows the drift.
 * A choice that might be among the best gets the median of three samples. */
static void measure_rest(FILE *file, const knob_set *usual)
{
    enum { WINDOW = 5, EVERY = 3 };
    const int done = read_entries(file);
    if (done < 0)
        write_header(file);
    double latest[WINDOW], sorted[WINDOW];
    for (int i = 0; i < WINDOW; i++)
        latest[i] = seconds_of(usual, effort);
    for (int i = done > 0 ? done : 0; i < count; i++) {
        if (i % EVERY == 0)
            latest[i / EVERY % WINDOW] = seconds_of(usual, effort);
        const double base = tuner_median(memcpy(sorted, latest, sizeof latest), WINDOW);
        double samples[3] = {seconds_of(&entries[i].knobs, effort)};
        const int taken = samples[0] < 1.1 * base ? 3 : 1;
        for (int more = 1; more < taken; more++)
            samples[more] = seconds_of(&entries[i].knobs, effort);
        entries[i].ratio = tuner_median(samples, taken) / base;
        write_entry(file, &entries[i]);
    }
}

static double sample(void *runners, int runner)
{
    return seconds_of(&((const knob_set *)runners)[runner], careful_effort);
}

static int by_ratio(const void *x, const void *y)
{
    const double first = ((const entry *)x)->ratio, second = ((const entry *)y)->ratio;
    return (first > second) - (first < second);
}

/* Times the first entries against `base` again, and sorts them. */
static void retime(int size, const knob_set *base, int rounds)
{
    for (int at = 0; at < size; at += TUNER_MAX_RUNNERS - 1) {
        knob_set runners[TUNER_MAX_RUNNERS] = {*base};
        int taken = 1;
        for (; taken < TUNER_MAX_RUNNERS && at + taken <= size; taken++)
            runners[taken] = entries[at + taken - 1].knobs;
        const tuner_outcome outcome =
            tuner_run_race(&(tuner_race){taken, rounds, rounds, sample, NULL, runners});
        for (int i = 1; i < taken; i++)
            entries[at + i - 1].ratio = outcome.ratio[i];
    }
    qsort(entries, (size_t)size, sizeof *entries, by_ratio);
}

/* Ever fewer get ever more samples, until no lucky one is left at the top. */
static void refine(FILE *file, const knob_set *usual)
{
    static const int stages[][2] = {
        {350, 5}, {70, 16}, {28, TUNER_MAX_ROUNDS}, {14, TUNER_MAX_ROUNDS}};
    for (size_t i = 0; i < sizeof stages / sizeof *stages; i++) {
        qsort(entries, (size_t)count, sizeof *entries, by_ratio);
        retime(count < stages[i][0] ? count : stages[i][0], usual, stages[i][1]);
    }
    if (ftruncate(fileno(file), 0) != 0)
        err(1, "rewriting the file");
    write_header(file);
    for (int i = 0; i < count; i++)
        write_entry(file, &entries[i]);
}

/* The last race is a new one, so that the best does not profit from the luck that picked it. */
static void rank(const knob_set *usual, char **texts, int text_count)
{
    retime(count < TUNER_MAX_RUNNERS ? count : TUNER_MAX_RUNNERS - 1, usual, TUNER_MAX_ROUNDS);
    const knob_set best = entries[0].knobs;
    char text[KNOBS_TEXT];
    knobs_print(table, &best, text);
    printf("The best takes %.3f of the default's time: %s\n", entries[0].ratio, text);
    for (int i = 0; i < text_count; i++) {
        entries[i].knobs = *usual;
        if (!knobs_parse(table, texts[i], &entries[i].knobs) ||
            !space_holds(&problem.space, &entries[i].knobs))
            errx(2, "'%s' is not in the space", texts[i]);
    }
    retime(text_count, &best, TUNER_MAX_ROUNDS);
    for (int i = 0; i < text_count; i++) {
        knobs_print(table, &entries[i].knobs, text);
        printf("%.3f of the best's time: %s\n", entries[i].ratio, text);
    }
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
    FILE *file = fopen(argv[6], "a+");
    if (!file || !(entries = calloc(MAX_POINTS, sizeof *entries)))
        err(1, "%s", argv[6]);
    list_entries((knob_set){0}, 0);
    fprintf(stderr, "%d choices\n", count);
    const knob_set usual = found->key.operation->default_knobs(&problem.space);
    if (strcmp(argv[1], "compile") == 0)
        compile_all();
    else if (strcmp(argv[1], "measure") == 0)
        measure_rest(file, &usual);
    else if (read_entries(file) < count)
        errx(1, "the file is not finished: run 'exhaust measure'");
    else if (strcmp(argv[1], "refine") == 0)
        refine(file, &usual);
    else if (strcmp(argv[1], "rank") == 0)
        rank(&usual, argv + FIRST_KNOBS, argc - FIRST_KNOBS);
    else
        errx(2, "no such step\n%s", usage);
    fclose(file);
    worker_stop(&context->worker);
    bsk_context_destroy(context);
    return 0;
}
