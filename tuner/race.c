#include <math.h>
#include <stdlib.h>

#include "tuner/tuner.h"

/* A gain below this never unseats the incumbent, however steady the timings. */
static const double smallest_gain = 0.01;

static int ascending(const void *x, const void *y)
{
    const double first = *(const double *)x, second = *(const double *)y;
    return (first > second) - (first < second);
}

double tuner_median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Two standard errors of the median, from the median absolute deviation. */
static double noise_of(const double *values, int count, double median)
{
    double deviations[TUNER_MAX_ROUNDS];
    for (int i = 0; i < count; i++)
        deviations[i] = fabs(values[i] - median);
    return 2 * 1.86 * tuner_median(deviations, count) / sqrt(count);
}

tuner_outcome tuner_run_race(const tuner_race *race)
{
    double samples[TUNER_MAX_RUNNERS][TUNER_MAX_ROUNDS] = {{0}};
    bool failed[TUNER_MAX_RUNNERS] = {0};
    int rounds = 0;
    do {
        for (int turn = 0; turn < race->runners; turn++) {
            const int runner = (turn + rounds) % race->runners;
            samples[runner][rounds] = failed[runner] ? HUGE_VAL : race->sample(race->user, runner);
            failed[runner] = !isfinite(samples[runner][rounds]);
        }
        rounds++;
    } while (rounds < race->max_rounds &&
             (rounds < race->min_rounds || !race->stop || !race->stop(race->user)));

    tuner_outcome outcome = {0};
    for (int runner = race->runners - 1; runner >= 0; runner--) { /* the incumbent is sorted last */
        double ratios[TUNER_MAX_ROUNDS];
        for (int i = 0; i < rounds; i++)
            ratios[i] = failed[runner] ? HUGE_VAL
                        : failed[0]    ? 0
                                       : samples[runner][i] / samples[0][i];
        const double ratio = outcome.ratio[runner] = tuner_median(ratios, rounds);
        outcome.cost[runner] = failed[runner] ? HUGE_VAL : tuner_median(samples[runner], rounds);
        outcome.least[runner] = failed[runner] ? HUGE_VAL : samples[runner][0];
        const bool beats_noise =
            !failed[runner] && ratio < 1 - fmax(smallest_gain, noise_of(ratios, rounds, ratio));
        if (beats_noise && (!outcome.winner || ratio <= outcome.ratio[outcome.winner]))
            outcome.winner = runner;
    }
    return outcome;
}
