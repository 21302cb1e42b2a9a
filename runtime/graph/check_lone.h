/* The checks of a rotation's table and of a ranking, for any kind of device. */
#pragma once

#include "runtime/worker/operation.h"

enum { ANGLE_TOKENS = 3, ANGLE_PAIRS = 70 };

typedef struct {
    bool neox; /* without it, the divisors are all 1 */
    float gain;
    int32_t positions[ANGLE_TOKENS];
    double rates[ANGLE_PAIRS]; /* turns for each position */
    float divisors[ANGLE_PAIRS];
    float rows[ANGLE_TOKENS][2][2 * ANGLE_PAIRS]; /* to fill: see STEP_TURN_NEIGHBOURS */
} angles_trial;

enum { RANKED_ROWS = 2, RANKED_ROOM = 600, RANKED_PLACES = 90 };

typedef struct {
    int width, step; /* a row is `width` numbers, `step` floats apart */
    int count;       /* of its places */
    float numbers[RANKED_ROWS][RANKED_ROOM];
    int32_t places[RANKED_ROWS][RANKED_PLACES]; /* to fill */
} ranking_trial;

bsk_status check_lone_with(const worker_task *task,
                           bsk_status (*run_angles)(const worker_task *task, angles_trial *trial),
                           bsk_status (*run_ranking)(const worker_task *task,
                                                     ranking_trial *trial));
