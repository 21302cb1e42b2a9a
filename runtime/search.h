/* Searching the knobs for problems that share an operation, formats and a bucket. */
#pragma once

#include "runtime/run.h"

/* Searches on the first problem, then holds finals for each and settles it, until the deadline,
 * which is on the run's clock. */
bsk_status search_group(tuning_run *run, tuning_problem **problems, int count, double deadline);
