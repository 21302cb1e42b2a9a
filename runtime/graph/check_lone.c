/* The worker's entry for a rotation's table and a ranking. */
#include "runtime/graph/check_lone.h"

#include <math.h>
#include <string.h>

#include "runtime/graph/lone_stages.h"
#include "runtime/worker/fixture.h"
#include "templates/graph/lone.h"

static angles_trial make_angles(bool neox)
{
    angles_trial t = {neox, 2, {-3, 77, 1 << 17}};
    for (int pair = 0; pair < ANGLE_PAIRS; pair++) {
        t.rates[pair] = 0.16 * pow(0.85, pair);
        t.divisors[pair] = neox ? 0.7f + 0.37f * (float)pair : 1;
    }
    return t;
}

static bsk_status judge_angles(const angles_trial *t)
{
    for (int i = 0; i < ANGLE_TOKENS * 2 * ANGLE_PAIRS; i++) {
        const int token = i / (2 * ANGLE_PAIRS), at = i % (2 * ANGLE_PAIRS);
        const int pair = t->neox ? at % ANGLE_PAIRS : at / 2;
        const double angle =
            2 * M_PI * t->rates[pair] / (double)t->divisors[pair] * t->positions[token];
        const double sine = (t->neox ? at >= ANGLE_PAIRS : at % 2) ? sin(angle) : -sin(angle);
        if (!(hypot((double)(t->rows[token][0][at] / t->gain) - cos(angle),
                    (double)(t->rows[token][1][at] / t->gain) - sine) < 5e-6))
            return FAIL(BSK_NO_KERNEL, "pair %d turns wrongly at position %d", pair,
                        t->positions[token]);
    }
    return BSK_OK;
}

/* Many numbers are equal, among them zeros of both signs, and some are minus infinity. */
static ranking_trial make_ranking(int width, int step)
{
    ranking_trial t = {width, step, (int)min_i64(width, RANKED_PLACES)};
    random_source random = {1};
    for (int i = 0; i < RANKED_ROWS * RANKED_ROOM; i++) {
        const float size = (float)random_below(&random, 40) / 8;
        t.numbers[i / RANKED_ROOM][i % RANKED_ROOM] = random_below(&random, 2) ? size
                                                      : size < 4               ? -size
                                                                               : -INFINITY;
    }
    memset(t.places, 0xff, sizeof t.places);
    return t;
}

static bsk_status judge_ranking(const ranking_trial *t)
{
    for (int i = 0; i < RANKED_ROWS * t->width; i++) {
        const int row = i / t->width, place = i % t->width;
        const float *own = &t->numbers[row][(ptrdiff_t)place * t->step], *other = t->numbers[row];
        int rank = 0;
        for (int j = 0; j < t->width; j++, other += t->step)
            rank += *other > *own || (*other == *own && other < own);
        if (rank < t->count && t->places[row][rank] != place)
            return FAIL(BSK_NO_KERNEL, "rank %d of a row is not its element %d", rank, place);
    }
    return BSK_OK;
}

bsk_status check_lone_with(const worker_task *task,
                           bsk_status (*run_angles)(const worker_task *task, angles_trial *trial),
                           bsk_status (*run_ranking)(const worker_task *task, ranking_trial *trial))
{
    static const int widths[] = {RANKED_ROOM - 3, RANKED_PLACES + 1, 4};
    for (int round = 0; round < 3; round++) {
        angles_trial angles = make_angles(round % 2);
        ranking_trial ranks = make_ranking(widths[round], round ? 3 : 1);
        bsk_status status;
        if ((status = run_angles(task, &angles)) || (status = judge_angles(&angles)) ||
            (status = run_ranking(task, &ranks)) || (status = judge_ranking(&ranks)))
            return status;
    }
    return BSK_OK;
}

static bsk_status run_angles(const worker_task *task, angles_trial *t)
{
    const rope_table table = {{.dims = 2 * ANGLE_PAIRS, .neox = t->neox, .gain = t->gain},
                              .positions = (const uint8_t *)t->positions,
                              .divisors = t->neox ? (const uint8_t *)t->divisors : NULL,
                              .position_stride = sizeof *t->positions,
                              .divisor_stride = sizeof *t->divisors,
                              .rows = **t->rows,
                              .rates = t->rates,
                              .kernel = module_function(task->module, "angles")};
    guarded_buffer scratch = {0};
    const bsk_status status = guarded_allocate(&scratch, (size_t)rope_scratch_bytes(&table));
    if (!status)
        fill_rope_rows(&table, 0, ANGLE_TOKENS, &(runner){.scratch = scratch.bytes});
    buffer_release(&scratch.pages);
    return status;
}

static bsk_status run_ranking(const worker_task *task, ranking_trial *t)
{
    guarded_buffer scratch = {0};
    const bsk_status status = guarded_allocate(&scratch, (size_t)ranking_scratch_bytes(t->width));
    for (int row = 0; row < RANKED_ROWS && !status; row++)
        module_function(task->module, "ranking")((kernel_arg[RANKING_ARGS]){
            [RANKING_NUMBERS].pointer = t->numbers[row],
            [RANKING_NUMBER_STRIDE].number = 4 * (int64_t)t->step,
            [RANKING_WIDTH].number = t->width,
            [RANKING_PLACES].pointer = t->places[row],
            [RANKING_PLACE_STRIDE].number = 4,
            [RANKING_COUNT].number = t->count,
            [RANKING_SCRATCH].pointer = scratch.bytes,
        });
    buffer_release(&scratch.pages);
    return status;
}

static bsk_status check_lone(const worker_task *task, worker_reply *reply)
{
    return check_lone_with(task, run_angles, run_ranking);
}

static void build_lone(ir_builder *b, const worker_task *task)
{
    lone_build(b);
}

const worker_operation worker_lone = {"lone", build_lone, check_lone};
