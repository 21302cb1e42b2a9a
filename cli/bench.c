/* bespoke bench */
#include "cases.h"
#include "results.h"
#include "table.h"

static const table_column columns[] = {
    {"ms", "seconds", "", 1e3, 3},
    {"GMAC/s", "gmac_per_second", "", 1, 1},
    {"GB/s", "gb_per_second", "", 1, 1},
    {"ceiling", "ceiling_share", "%", 100, 0},
    {"tuned", "tuned"},
};

static exit_code bench_one(case_set *cases, const bsk_shape *shape, int64_t tokens)
{
    bsk_result result;
    if (bsk_bench(cases->context, shape, tokens, &result))
        return fail_in_library();
    json_array_append_new(cases->problems, timed_result_json(&result));
    return EXIT_OK;
}

static exit_code bench_all(case_set *cases)
{
    return cases_visit(cases, bench_one);
}

static exit_code run(const command_line *line, json_t *report)
{
    return cases_run(line, false, bench_all, report);
}

static void print(const json_t *report)
{
    table_print(report, columns, COUNT_OF(columns));
}

const command_entry bench_command = {
    .name = "bench",
    .summary = "Time the kernels that an app would get, without tuning.",
    .details = "It times a model's shapes, or --shape in --format. With neither, it times the\n"
               "shapes of Llama-3.2-1B in Q4_K_M.\n",
    .operands = "[MODEL.gguf...]",
    .most_operands = ANY_NUMBER,
    .options = {&format_option, &shape_option, &tokens_option, &cache_type_option},
    .run = run,
    .print = print,
};
