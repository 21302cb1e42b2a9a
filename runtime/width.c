#include "runtime/width.h"

#include <math.h>

#include "runtime/sharing/setting.h"

static const double least_budget = 20; /* seconds, of which the race takes about two */
static const double effort = 4e8;
static const double budget_share = 0.5;
enum { WIDE = 0, NARROW = 1 };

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
static void race(tuning_run *run, const rivals *r, shape_entry *shape)
{
    bsk_context *context = run->context, sides[2];
    for (int side = 0; side < 2; side++) {
        sides[side] =
            (bsk_context){.params = context->params, .cpu = context->cpu, .cache = context->cache};
        context_take_target(&sides[side], r->targets[side]);
    }
    setting_race(&(setting_contest){
        run, &r->setting, {sides, sides + 1}, {shape, shape}, budget_share, effort});
    for (int side = 0; side < 2; side++) {
        worker_stop(&sides[side].worker);
        free_kernels(&sides[side]);
        context->compiled += sides[side].compiled;
    }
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
    shape_entry entry = {0};
    if (run->budget < least_budget || !shape || !find_rivals(run->context, &r) ||
        !setting_is_open(run, &r.setting) || shape_key(run->context, shape, &entry.key))
        return;
    run_share_turn(run);
    race(run, &r, &entry);
    width_recall(run->context);
}
