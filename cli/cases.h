/* What tune, bench and check share: a device, the shapes to work on, and a report of problems. */
#pragma once

#include "model.h"
#include "options.h"

enum { DEFAULT_SIZE = 4096 }; /* rows and columns, where no model and no --shape gives them */

extern const option_entry format_option, shape_option, tokens_option, cache_type_option;

/* What those options say. What was not given is zero. */
typedef struct {
    const char *format;
    int64_t rows, cols, tokens;
} case_filter;

exit_code case_filter_read(const command_line *line, case_filter *filter);

typedef struct {
    const command_line *line; /* its operands are models */
    case_filter only;
    bsk_context *context;
    shape_list shapes;
    json_t *report, *problems;
} case_set;

/* Chooses the shapes, does the work and reports on the run. With `every_format`, each format that
 * the options allow gets a shape even if the model has none in it. */
exit_code cases_run(const command_line *line, bool every_format, exit_code (*work)(case_set *cases),
                    json_t *report);
/* Visits each shape at each chosen token count, until a failure or a signal. */
exit_code cases_visit(case_set *cases,
                      exit_code (*visit)(case_set *cases, const bsk_shape *shape, int64_t tokens));
/* Times each of those. */
exit_code cases_bench(case_set *cases);
