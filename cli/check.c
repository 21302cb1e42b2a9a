/* bespoke check */
#include "cases.h"
#include "results.h"
#include "table.h"

static const table_column columns[] = {
    {"error", "error", "", 1, SCIENTIFIC},
    {"limit", "error_limit", "", 1, SCIENTIFIC},
    {"passed", "passed"},
    {"tuned", "tuned"},
};

/* A failure does not stop the others from being checked. */
static exit_code check_one(case_set *cases, const bsk_shape *shape, int64_t tokens)
{
    bsk_result result;
    const bool passed = bsk_check(cases->context, shape, tokens, &result) == BSK_OK;
    json_t *problem = result_json(&result);
    json_object_set_new(problem, "error_limit", figure(result.error_limit));
    json_object_set_new(problem, "passed", json_boolean(passed));
    json_object_set_new(problem, "failure",
                        passed ? json_null() : printable("%s", bsk_last_error()));
    json_array_append_new(cases->problems, problem);
    return EXIT_OK;
}

static size_t count_failures(const json_t *problems, const char **first)
{
    size_t count = 0;
    const json_t *problem;
    for (size_t i = 0; (problem = json_array_get(problems, i)); i++) {
        if (!flag_of(problem, "passed") && count++ == 0)
            *first = text_of(problem, "failure");
    }
    return count;
}

static exit_code check_all(case_set *cases)
{
    const exit_code code = cases_visit(cases, check_one);
    const char *first = NULL;
    const size_t failures = count_failures(cases->problems, &first);
    if (!failures)
        return code;
    return fail(EXIT_FAILED, "%zu of %zu checks failed; the first: %s", failures,
                json_array_size(cases->problems), first);
}

static exit_code run(const command_line *line, json_t *report)
{
    return cases_run(line, true, check_all, report);
}

static void print(const json_t *report)
{
    const json_t *problems = json_object_get(report, "problems");
    const char *first;
    if (table_print(report, columns, COUNT_OF(columns)))
        printf("\n%zu of %zu checks passed.\n",
               json_array_size(problems) - count_failures(problems, &first),
               json_array_size(problems));
}

const command_entry check_command = {
    .name = "check",
    .summary = "Compare this device's kernels with the float64 reference.",
    .details =
        "It checks the kernels of a model's shapes, or else of Llama-3.2-1B's, and of every\n"
        "other format. It exits with 1 if any fails.\n",
    .operands = "[MODEL.gguf...]",
    .most_operands = ANY_NUMBER,
    .options = {&format_option, &shape_option, &tokens_option, &cache_type_option},
    .run = run,
    .print = print,
};
