#include "runtime/width.h"

#include <math.h>

#include "runtime/sharing/setting.h"
#include "tuner/tuner.h"

static const double least_budget = 20; /* seconds, of which the race takes about two */
static const double effort = 4e8;
/* Defaults stand for tuned kernels here, and one shape for all, so a narrow win is not enough. */
static const double largest_ratio = 0.95;
enum { ROUNDS = 7, WIDE = 0, NARROW = 1 };

/* The best target, and the best with narrower vectors. */
typedef struct {
    const jit_target *targets[2];
    const char *names[3];
    device_setting setting;
} rivals;

/* False if there is nothing to choose. */
static bool find_rivals(const bsk_context *context, rivals *r)
{
    *r = (rivals){.setting = {"target", NULL, r->names}};
    if (context->gpu || system_variable("BESPOKE_ISA"))
        return false;
    for (const jit_target *const *target = target_list; *target && !r->targets[NARROW]; target++) {
        const jit_target *wide = r->targets[WIDE];
        const bool narrower = wide && (*target)->vector_bytes < wide->vector_bytes;
        if ((!wide || narrower) && *target != &target_portable && cpu_runs(*target)) {
            r->targets[narrower] = *target;
            r->names[narrower] = (*target)->name;
        }
    }
    return r->targets[NARROW];
}

void width_recall(bsk_context *context)
{
    rivals r;
    if (!context->kernels && find_rivals(context, &r))
        context_take_target(context, r.targets[setting_find(context, &r.setting) == NARROW]);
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

static void race(width_contest *c, const rivals *r)
{
    bsk_context *context = c->run->context;
    for (int side = 0; side < 2; side++) {
        c->sides[side] =
            (bsk_context){.params = context->params, .cpu = context->cpu, .cache = context->cache};
        context_take_target(&c->sides[side], r->targets[side]);
    }
    const tuner_outcome outcome =
        tuner_run_race(&(tuner_race){2, ROUNDS, ROUNDS, sample_side, NULL, c});
    for (int side = 0; side < 2; side++) {
        worker_stop(&c->sides[side].worker);
        free_kernels(&c->sides[side]);
        context->compiled += c->sides[side].compiled;
    }
    if (!isfinite(outcome.cost[WIDE] + outcome.cost[NARROW]) || 2 * c->preempted > c->samples)
        return;
    const double ratio = outcome.ratio[NARROW];
    const int winner = outcome.winner && ratio < largest_ratio ? NARROW : WIDE;
    setting_store(c->run, &r->setting, winner, outcome.cost[WIDE] * outcome.ratio[winner],
                  outcome.cost[WIDE]);
    context_log(context, BSK_LOG_INFO, "%s takes %.2f of the time of %s, so the target is %s",
                r->names[NARROW], ratio, r->names[WIDE], r->names[winner]);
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

void width_race(tuning_run *run)
{
    const bsk_shape *shape = heaviest_matmul(run->params);
    rivals r;
    width_contest contest = {.run = run};
    if (run->budget < least_budget || !shape || !find_rivals(run->context, &r) ||
        !setting_is_open(run, &r.setting) || shape_key(run->context, shape, &contest.shape.key))
        return;
    run_share_turn(run);
    race(&contest, &r);
    width_recall(run->context);
}
