#include "runtime/width.h"

#include <math.h>

#include "tuner/tuner.h"

static const double least_budget = 20; /* seconds, of which the race takes about two */
static const double effort = 4e8;
/* Defaults stand for tuned kernels here, and one shape for all, so a narrow win is not enough. */
static const double largest_ratio = 0.95;
enum { ROUNDS = 7, WIDE = 0, NARROW = 1 };

/* The best target, and the best with narrower vectors. False if there is nothing to choose. */
static bool find_rivals(const bsk_context *context, const jit_target *rivals[2])
{
    if (context->gpu || system_variable("BESPOKE_ISA"))
        return false;
    rivals[WIDE] = rivals[NARROW] = NULL;
    for (const jit_target *const *target = target_list; *target && !rivals[NARROW]; target++) {
        const bool narrower = rivals[WIDE] && (*target)->vector_bytes < rivals[WIDE]->vector_bytes;
        if ((!rivals[WIDE] || narrower) && *target != &target_portable && cpu_runs(*target))
            rivals[narrower] = *target;
    }
    return rivals[NARROW];
}

/* The narrow target's time over the wide one's; 0 if they have not raced. */
static double stored_ratio(const bsk_context *context, const jit_target *rivals[2])
{
    return cache_find_width(context->cache, context->cpu.model, rivals[WIDE]->name,
                            rivals[NARROW]->name);
}

static const jit_target *winner(const jit_target *rivals[2], double ratio)
{
    return rivals[ratio > 0 && ratio < largest_ratio ? NARROW : WIDE];
}

void width_recall(bsk_context *context)
{
    const jit_target *rivals[2];
    if (find_rivals(context, rivals))
        context_take_target(context, winner(rivals, stored_ratio(context, rivals)));
}

/* Each target has a context of its own, with only a worker and kernels; the cache is borrowed. */
typedef struct {
    tuning_run *run;
    shape_entry shape;
    bsk_context sides[2];
    int samples, preempted;
} width_contest;

/* The geometric mean of the default kernels' seconds for one token and for many. */
static double sample_side(void *user, int side)
{
    width_contest *c = user;
    bsk_context *context = &c->sides[side];
    double product = 1;
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket += BUCKET_COUNT - 1) {
        const tuning_problem problem = {.shape = &c->shape,
                                        .space = shape_space(context, &c->shape, bucket)};
        const knob_set knobs = c->shape.key.operation->default_knobs(&problem.space);
        const double left = c->run->budget / 2 - run_clock(c->run);
        worker_reply reply;
        if (left <= 0 || !run_goes_on(c->run, &problem) ||
            problem_time(context, &problem, &knobs, problem_tokens(&problem), effort, left, &reply))
            return HUGE_VAL;
        c->samples++;
        c->preempted += reply.preempted;
        product *= reply.seconds;
    }
    return sqrt(product);
}

/* 1 if the narrow target's gain is within the noise; 0 if there is no sound result. */
static double race(width_contest *c, const jit_target *rivals[2])
{
    bsk_context *context = c->run->context;
    for (int side = 0; side < 2; side++) {
        c->sides[side] =
            (bsk_context){.params = context->params, .cpu = context->cpu, .cache = context->cache};
        context_take_target(&c->sides[side], rivals[side]);
    }
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){2, ROUNDS, ROUNDS, sample_side, NULL, c});
    for (int side = 0; side < 2; side++) {
        worker_stop(&c->sides[side].worker);
        free_kernels(&c->sides[side]);
        context->compiled += c->sides[side].compiled;
    }
    if (!isfinite(outcome.cost[WIDE] + outcome.cost[NARROW]) || 2 * c->preempted > c->samples)
        return 0;
    return outcome.winner ? outcome.ratio[NARROW] : fmax(outcome.ratio[NARROW], 1);
}

static const bsk_shape *heaviest_matmul(const bsk_tune_params *params)
{
    const bsk_shape *heaviest = NULL;
    double most = 0;
    for (const bsk_shape *s = params->shapes; s < params->shapes + params->shape_count; s++) {
        const double weights = (double)s->rows * (double)s->cols * fmax((double)s->count, 1);
        if (s->operation == BSK_MATMUL && weights > most) {
            most = weights;
            heaviest = s;
        }
    }
    return heaviest;
}

/* Shards run on several machines, which must agree on the target. */
void width_race(tuning_run *run)
{
    bsk_context *context = run->context;
    const bsk_tune_params *params = run->params;
    const bsk_shape *shape = heaviest_matmul(params);
    const jit_target *rivals[2];
    width_contest contest = {.run = run};
    if (run->budget < least_budget || params->shards || params->pending || params->tokens ||
        !shape || !find_rivals(context, rivals) ||
        (stored_ratio(context, rivals) > 0 && !params->force) ||
        shape_key(context, shape, &contest.shape.key))
        return;
    run_share_turn(run);
    const double ratio = race(&contest, rivals);
    if (!(ratio > 0))
        return;
    cache_store_width(context->cache, context->cpu.model, rivals[WIDE]->name, rivals[NARROW]->name,
                      ratio);
    context_log(context, BSK_LOG_INFO, "%s takes %.2f of the time of %s, so the target is %s",
                rivals[NARROW]->name, ratio, rivals[WIDE]->name, winner(rivals, ratio)->name);
    if (!context->kernels)
        context_take_target(context, winner(rivals, ratio));
}
