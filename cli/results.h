/* The library's results as the "problems" of a report. A figure that was not measured is null. */
#pragma once

#include <bespoke.h>

#include "output.h"

/* The case, its knobs and its error. */
json_t *result_json(const bsk_result *result);
/* Adds the times, and what follows from them. */
json_t *timed_result_json(const bsk_result *result);
json_t *figure(double value);

bool problem_is_attention(const json_t *problem);
/* As a table shows them. */
json_t *problem_format(const json_t *problem);
json_t *problem_shape(const json_t *problem);
