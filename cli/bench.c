/* bespoke bench */
#include "cases.h"
#include "table.h"

static const table_column columns[] = {
    {"microseconds", "seconds", "", 1e6, 1},
    {"GMAC/s", "gmac_per_second", "", 1, 1},
    {"GB/s", "gb_per_second", "", 1, 1},
    {"ceiling", "ceiling_share", "%", 100, 0},
    {"tuned", "tuned"},
};

static exit_code run(const command_line *line, json_t *report)
{
    return cases_run(line, false, cases_bench, report);
}

static void print(const json_t *report)
{
    table_print(report, columns, COUNT_OF(columns));
}

const command_entry bench_command = {
    .name = "bench",
    .summary = "Time the kernels that an app would get, without tuning.",
    .details = "It times a model's shapes. With no model it times --shape, in --format or else in\n"
               "every format, or by default the shapes of Llama-3.2-1B in Q4_K_M.\n",
    .operands = "[MODEL.gguf...]",
    .most_operands = ANY_NUMBER,
    .options = {&format_option, &shape_option, &tokens_option, &cache_type_option},
    .run = run,
    .print = print,
};
