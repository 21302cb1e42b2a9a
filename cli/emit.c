/* bespoke emit */
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "devices.h"

enum { KNOBS_SIZE = 1024 };

static const option_entry target_option = {
    "target", "NAME", "such as sm_90a, gfx942, dg2 or avx2 (default: the device's)"};
static const option_entry weights_option = {"format", "NAME",
                                            "the weights' format (default: q4_K)"};
static const option_entry knob_option = {"knob", "NAME=VALUE", "set a knob; may be repeated"};

static exit_code join_knobs(const command_line *line, char text[KNOBS_SIZE])
{
    size_t used = 0;
    const char *knob;
    for (int i = 0; used < KNOBS_SIZE && (knob = option_nth(line, &knob_option, i)); i++)
        used += (size_t)snprintf(text + used, KNOBS_SIZE - used, "%s%s", i ? " " : "", knob);
    return used < KNOBS_SIZE ? EXIT_OK
                             : fail(EXIT_USAGE, "the knobs take over %d characters", KNOBS_SIZE);
}

static json_t *count_json(int count)
{
    return count < 0 ? json_null() : json_integer(count);
}

static void report_emission(const bsk_emission *e, json_t *report)
{
    json_object_set_new(report, "target", json_string(e->target));
    json_object_set_new(report, "knobs", json_string(e->knobs));
    json_object_set_new(report, "compiled", json_boolean(e->compiled));
    json_object_set_new(report, "compiler", printable("%s", e->compiler));
    json_object_set_new(report, "registers", count_json(e->registers));
    json_object_set_new(report, "spill_bytes", count_json(e->spill_bytes));
    json_object_set_new(report, "source", json_string(e->text));
}

static void tell_compile(const bsk_emission *e)
{
    char registers[32] = "", spills[48] = "";
    if (e->registers >= 0)
        snprintf(registers, sizeof registers, ", %d registers", e->registers);
    if (e->spill_bytes >= 0)
        snprintf(spills, sizeof spills, ", %d bytes spilled", e->spill_bytes);
    tell("%s: %s", e->target, e->knobs);
    tell("%s %s%s%s", e->compiled ? "compiled by" : "not compiled:", e->compiler, registers,
         spills);
}

static exit_code run(const command_line *line, json_t *report)
{
    case_filter only = {0};
    char knobs[KNOBS_SIZE] = "";
    bsk_context *context;
    exit_code code;
    if ((code = case_filter_read(line, &only)) || (code = join_knobs(line, knobs)) ||
        (code = device_open(line, &context)))
        return code;
    const char *format = option_text(line, &weights_option);
    const bsk_emit_params params = {.target = option_text(line, &target_option),
                                    .shape = {format ? format : "q4_K",
                                              only.rows ? only.rows : DEFAULT_SIZE,
                                              only.cols ? only.cols : DEFAULT_SIZE},
                                    .tokens = only.tokens,
                                    .knobs = knobs};
    bsk_emission emission;
    const bsk_status status = bsk_emit(context, &params, &emission);
    if (status == BSK_INVALID || status == BSK_UNSUPPORTED)
        code = fail(EXIT_USAGE, "%s", bsk_last_error());
    else if (status)
        code = fail_in_library();
    else
        tell_compile(&emission);
    if (emission.text)
        report_emission(&emission, report);
    free(emission.text);
    bsk_context_destroy(context);
    return code;
}

static void print(const json_t *report)
{
    if (text_of(report, "source"))
        fputs(text_of(report, "source"), stdout);
}

const command_entry emit_command = {
    .name = "emit",
    .summary = "Print a kernel's source, or for a CPU its assembly.",
    .details =
        "It shows the kernel that is expected to be fastest, and needs no GPU. If the target's\n"
        "compiler is installed, it compiles the source and reports on standard error.\n"
        "The shape is 4096x4096 and the token count 1 unless they are given.\n",
    .options = {&target_option, &weights_option, &shape_option, &tokens_option, &knob_option},
    .run = run,
    .print = print,
};
