/* A Gaussian process over the points' speeds. Two points correlate by the product of how alike
 * their knobs are. Each knob has a weight for each way in which its values can differ, and the
 * weights climb the likelihood of the trials, so the model learns which knobs matter and how. */
#include "tuner/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = TUNER_MAX_TRIALS };
/* Two values differ at all, in how large they are, and in their odd factor. */
enum { DIFFERENT, APART, ALIGNED, WAYS };

/* Before any trial. */
static const double usual_weights[WAYS] = {0.08, 0.4, 0.12};
static const double usual_noise = 0.01, least_noise = 1e-4;
/* Of the priors' logarithms. */
static const double relevance_spread = 0.7, weight_spread = 0.5, noise_spread = 1.5;
/* Kernels' speeds have a longer tail than a Gaussian, so deviations count this many times. */
static const double boldness = 2;

/* A positive parameter with a log-normal prior. */
typedef struct {
    double log, usual, step, last_slope;
} parameter;

typedef struct {
    int size;
    parameter relevance, weights[WAYS];                         /* they multiply */
    float place[TUNER_MAX_VALUES], alignment[TUNER_MAX_VALUES]; /* from 0 to 1 */
    float (*likeness)[MOST];                                    /* of each value, to each trial's */
} knob_model;

struct tuner_model {
    int knob_count, count;
    knob_model knobs[TUNER_MAX_KNOBS];
    parameter noise;             /* as a share of the variance */
    double mean, variance, best; /* of the scores; `best` is without its noise */
    double scores[MOST];
    double pull[MOST]; /* the inverse covariance times the centred scores */
    float correlation[MOST][MOST];
    /* The inverse of the covariance's Cholesky factor. Loops run along rows, to vectorize. */
    double whiten[MOST][MOST], transposed[MOST][MOST];
    float rounded[MOST][MOST]; /* transposed too */
};

static parameter parameter_at(double usual)
{
    return (parameter){log(usual), log(usual), 0.2, 0};
}

static double noise_of(const tuner_model *model)
{
    return exp(model->noise.log) + least_noise;
}

/* Steps grow while the slope keeps its sign, and shrink when it turns. */
static void climb(parameter *p, double likelihood_slope, double spread)
{
    const double slope = likelihood_slope - (p->log - p->usual) / (spread * spread);
    p->step = slope * p->last_slope < 0 ? fmax(p->step / 2, 0.05) : fmin(p->step * 1.3, 0.5);
    p->log += copysign(p->step, slope);
    p->last_slope = slope;
}

/* A size lies halfway between its place in the list and its place on a logarithmic scale. */
static void describe_values(knob_model *knob, const int *amounts)
{
    const int last = knob->size - 1;
    const bool sized = amounts && amounts[0] > 0 && amounts[last] > amounts[0];
    for (int i = 1; i <= last; i++)
        knob->place[i] = (float)i / (float)last;
    for (int i = 0; amounts && i <= last; i++) {
        if (amounts[i] <= 0)
            continue;
        const int odd = amounts[i] >> __builtin_ctz((unsigned)amounts[i]);
        knob->alignment[i] = 1 - 1 / (float)odd;
        if (sized)
            knob->place[i] = (knob->place[i] + (float)(log((double)amounts[i] / amounts[0]) /
                                                       log((double)amounts[last] / amounts[0]))) /
                             2;
    }
}

tuner_model *model_create(const tuner_space *space)
{
    tuner_model *model = calloc(1, sizeof *model);
    if (!model)
        return NULL;
    model->knob_count = space->knobs;
    model->noise = parameter_at(usual_noise);
    int free_knobs = 0;
    for (int k = 0; k < space->knobs; k++)
        free_knobs += space->sizes[k] > 1;
    const double share = 1 / sqrt(fmax(free_knobs, 1));
    for (int k = 0; k < space->knobs; k++) {
        knob_model *knob = &model->knobs[k];
        knob->size = space->sizes[k];
        for (int way = 0; way < WAYS; way++)
            knob->weights[way] = parameter_at(usual_weights[way]);
        knob->relevance = parameter_at(share);
        describe_values(knob, space->amounts[k]);
        if (!(knob->likeness = calloc((size_t)knob->size, sizeof *knob->likeness))) {
            model_destroy(model);
            return NULL;
        }
    }
    return model;
}

void model_destroy(tuner_model *model)
{
    for (int k = 0; model && k < model->knob_count; k++)
        free(model->knobs[k].likeness);
    free(model);
}

static void differences(const knob_model *knob, int x, int y, float ways[WAYS])
{
    ways[DIFFERENT] = x != y;
    ways[APART] = fabsf(knob->place[x] - knob->place[y]);
    ways[ALIGNED] = fabsf(knob->alignment[x] - knob->alignment[y]);
}

static void compare_values(knob_model *knob, int k, const tuner_trial *trials, int count)
{
    float weights[WAYS], ways[WAYS], row[TUNER_MAX_VALUES];
    for (int way = 0; way < WAYS; way++)
        weights[way] = (float)exp(knob->relevance.log + knob->weights[way].log);
    for (int x = 0; x < knob->size; x++) {
        for (int y = 0; y < knob->size; y++) {
            differences(knob, x, y, ways);
            row[y] = expf(-weights[0] * ways[0] - weights[1] * ways[1] - weights[2] * ways[2]);
        }
        for (int i = 0; i < count; i++)
            knob->likeness[x][i] = row[trials[i].point.at[k]];
    }
}

static void correlate(const tuner_model *model, const tuner_point *point, int count,
                      float *restrict with_trials)
{
    for (int i = 0; i < count; i++)
        with_trials[i] = 1;
    for (int k = 0; k < model->knob_count; k++) {
        const float *likeness = model->knobs[k].likeness[point->at[k]];
        for (int i = 0; i < count; i++)
            with_trials[i] *= likeness[i];
    }
}

static void add_scaled(double *restrict sum, double scale, const double *terms, int count)
{
    for (int i = 0; i < count; i++)
        sum[i] += scale * terms[i];
}

/* Adds a trial's row to `whiten`. */
static void whiten_trial(tuner_model *model, int n, double noise)
{
    double shared[MOST] = {0}, *row = model->whiten[n], own = 1 + noise;
    for (int j = 0; j < n; j++)
        add_scaled(shared + j, (double)model->correlation[n][j], model->transposed[j] + j, n - j);
    memset(row, 0, (size_t)n * sizeof *row);
    for (int i = 0; i < n; i++) {
        own -= shared[i] * shared[i];
        add_scaled(row, -shared[i], model->whiten[i], i + 1);
    }
    row[n] = 1;
    const double scale = 1 / sqrt(fmax(own, noise));
    for (int j = 0; j <= n; j++)
        model->rounded[j][n] = (float)(model->transposed[j][n] = row[j] *= scale);
}

static void solve(const tuner_model *model, const double *right, double *solution)
{
    memset(solution, 0, (size_t)model->count * sizeof *solution);
    for (int i = 0; i < model->count; i++) {
        double sum = 0;
        for (int j = 0; j <= i; j++)
            sum += model->whiten[i][j] * right[j];
        add_scaled(solution, sum, model->whiten[i], i + 1);
    }
}

static void condition(tuner_model *model, const tuner_trial *trials)
{
    const int n = model->count;
    for (int k = 0; k < model->knob_count; k++)
        compare_values(&model->knobs[k], k, trials, n);
    double ones[MOST], evenly[MOST], total = 0, weighted = 0;
    for (int i = 0; i < n; i++) {
        correlate(model, &trials[i].point, i, model->correlation[i]);
        whiten_trial(model, i, noise_of(model));
        ones[i] = 1;
    }
    solve(model, ones, evenly);
    solve(model, model->scores, model->pull);
    for (int i = 0; i < n; i++) {
        total += evenly[i];
        weighted += model->pull[i];
    }
    model->mean = weighted / total;
    add_scaled(model->pull, -model->mean, evenly, n);
    model->variance = 1e-6;
    for (int i = 0; i < n; i++)
        model->variance += model->pull[i] * (model->scores[i] - model->mean) / n;
}

static void climb_weights(knob_model *knob, const double slopes[WAYS])
{
    double total = 0;
    for (int way = 0; way < WAYS; way++) {
        const double slope = slopes[way] * exp(knob->relevance.log + knob->weights[way].log);
        climb(&knob->weights[way], slope, weight_spread);
        total += slope;
    }
    climb(&knob->relevance, total, relevance_spread);
}

static void learn_weights(tuner_model *model, const tuner_trial *trials)
{
    const int n = model->count;
    double slopes[TUNER_MAX_KNOBS][WAYS] = {{0}}, noise_slope = 0;
    for (int i = 0; i < n; i++) {
        double surprise[MOST] = {0}; /* twice the likelihood's slope in each covariance */
        add_scaled(surprise, model->pull[i] / model->variance, model->pull, i + 1);
        for (int r = i; r < n; r++)
            add_scaled(surprise, -model->whiten[r][i], model->whiten[r], i + 1);
        noise_slope += surprise[i] / 2;
        for (int k = 0; k < model->knob_count; k++) {
            const knob_model *knob = &model->knobs[k];
            double by_value[TUNER_MAX_VALUES];
            memset(by_value, 0, (size_t)knob->size * sizeof *by_value);
            for (int j = 0; j < i; j++)
                by_value[trials[j].point.at[k]] += surprise[j] * (double)model->correlation[i][j];
            for (int value = 0; value < knob->size; value++) {
                float ways[WAYS];
                differences(knob, trials[i].point.at[k], value, ways);
                for (int way = 0; way < WAYS; way++)
                    slopes[k][way] -= by_value[value] * (double)ways[way];
            }
        }
    }
    for (int k = 0; k < model->knob_count; k++)
        climb_weights(&model->knobs[k], slopes[k]);
    climb(&model->noise, noise_slope * exp(model->noise.log), noise_spread);
}

/* Scores grow with speed, so that it hardly matters how bad a bad point is. A failure counts as a
 * poor point and no worse, because the best often lie beside those that ask too much. */
static void score_trials(tuner_model *model, const tuner_trial *trials)
{
    double lowest = HUGE_VAL, sorted[MOST] = {0};
    int finite = 0;
    for (int i = 0; i < model->count; i++)
        lowest = fmin(lowest, trials[i].cost);
    for (int i = 0; i < model->count; i++)
        if (isfinite(trials[i].cost))
            sorted[finite++] = model->scores[i] = pow(lowest / trials[i].cost, 1.5);
    if (finite)
        tuner_median(sorted, finite);
    for (int i = 0; i < model->count; i++)
        if (!isfinite(trials[i].cost))
            model->scores[i] = fmin(sorted[finite / 4], 0.8);
}

double model_merit(const tuner_model *model, int trial)
{
    return model->scores[trial] - noise_of(model) * model->pull[trial];
}

void model_fit(tuner_model *model, const tuner_trial *trials, int count)
{
    if (model->count > 2)
        learn_weights(model, trials);
    model->count = count;
    score_trials(model, trials);
    condition(model, trials);
    model->best = 0;
    for (int i = 0; i < count; i++)
        model->best = fmax(model->best, model_merit(model, i));
}

static double expected_gain(const tuner_model *model, double mean, double unexplained)
{
    const double deviation = boldness * sqrt(model->variance * fmax(unexplained, 1e-6));
    const double z = (mean - model->best) / deviation;
    return deviation * (z * erfc(-z * M_SQRT1_2) / 2 + exp(-z * z / 2) / sqrt(2 * M_PI));
}

double model_promise(const tuner_model *model, const tuner_point *point, double floor)
{
    const int n = model->count;
    float with_trials[MOST], whitened[MOST], closest = 0;
    correlate(model, point, n, with_trials);
    double mean = model->mean;
    for (int i = 0; i < n; i++) {
        mean += (double)with_trials[i] * model->pull[i];
        closest = with_trials[i] > closest ? with_trials[i] : closest;
        whitened[i] = 0;
    }
    /* The closest trial alone bounds the variance, and spares most points the rest. */
    if (expected_gain(model, mean, 1 - (double)(closest * closest) / (1 + noise_of(model))) <=
        floor)
        return 0;
    double unexplained = 1;
    for (int j = 0; j < n; j++) {
        for (int i = j; i < n; i++)
            whitened[i] += with_trials[j] * model->rounded[j][i];
        unexplained -= (double)(whitened[j] * whitened[j]);
    }
    return expected_gain(model, mean, unexplained);
}
