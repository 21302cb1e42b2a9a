/* bespoke tune */
#include "cases.h"
#include "results.h"
#include "table.h"

static const option_entry budget_option = {"budget", "SECONDS",
                                           "time for the search (default 60); 0 times nothing"};
static const option_entry force_option = {"force", NULL,
                                          "also search what was already tuned with this budget"};

static double budget = 60;

static const table_column columns[] = {
    {"GMAC/s", "gmac_per_second", "", 1, 1},
    {"GB/s", "gb_per_second", "", 1, 1},
    {"gain", "gain", "x", 1, 2},
    {"ceiling", "ceiling_share", "%", 100, 0},
};

static bool show_progress(void *problems, double done, const char *problem)
{
    progress_show(done, problem);
    return !cases_interrupted();
}

static void keep_result(void *problems, const bsk_result *result)
{
    json_array_append_new(problems, timed_result_json(result));
}

static exit_code tune(case_set *cases)
{
    const bsk_tune_params params = {
        .shapes = cases->shapes.items,
        .shape_count = cases->shapes.count,
        .budget = budget > 0 ? budget : BSK_NO_SEARCH,
        .force = option_text(cases->line, &force_option),
        .progress = show_progress,
        .result = keep_result,
        .user = cases->problems,
    };
    const bsk_status status = bsk_tune(cases->context, &params);
    return status && status != BSK_CANCELLED ? fail_in_library() : EXIT_OK;
}

static exit_code run(const command_line *line, json_t *report)
{
    const exit_code code = option_seconds(line, &budget_option, &budget);
    json_object_set_new(report, "search", json_boolean(budget > 0));
    return code ? code : cases_run(line, false, tune, report);
}

static void print(const json_t *report)
{
    if (!table_print(report, columns, COUNT_OF(columns)))
        return;
    printf("\n%zu problems in %.1f s; kernels compiled: %.0f, candidates measured: %.0f.\n",
           json_array_size(json_object_get(report, "problems")), number_of(report, "seconds"),
           number_of(report, "compiled"), number_of(report, "measured"));
    if (number_of(report, "measured") > 0 || flag_of(report, "interrupted"))
        return;
    if (flag_of(report, "search"))
        puts("Nothing was measured: what is already tuned with this budget is left alone. Use "
             "--force or a larger --budget.");
    else
        puts("Nothing was measured: a budget of 0 takes stored or default kernels.");
}

const command_entry tune_command = {
    .name = "tune",
    .summary = "Find and store the fastest kernels for a model's matmuls.",
    .details = "With no model, it tunes the shapes of Llama-3.2-1B in Q4_K_M. Of a model in\n"
               "shards, name any one. Ctrl-C keeps the problems that are finished.\n",
    .operands = "[MODEL.gguf...]",
    .most_operands = ANY_NUMBER,
    .options = {&budget_option, &force_option},
    .run = run,
    .print = print,
};
