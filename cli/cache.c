/* bespoke cache */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cache_download.h"
#include "cases.h"
#include "devices.h"
#include "results.h"
#include "table.h"

static const option_entry model_option = {"model", "MODEL.gguf",
                                          "only this model's problems; may be repeated"};
static const option_entry dry_run_option = {"dry-run", NULL, "count, but change nothing"};
static const option_entry timeout_option = {"timeout", "SECONDS",
                                            "time for each download (default 60)"};

static const char *const origin_names[] = {"here", "imported", "shared"};
static const char *const state_names[] = {"ready",         "pending",    "other device",
                                          "other version", "superseded", "invalid"};

typedef struct {
    const command_line *line;
    bsk_context *context;
    shape_list shapes;
    bsk_cache_source *sources;
    bsk_cache_params params;
    bsk_cache_counts counts;
    json_t *listed;
} cache_task;

static json_t *history_json(const bsk_choice *choice)
{
    json_t *steps = json_array();
    for (const bsk_search_step *s = choice->steps; s < choice->steps + choice->step_count; s++)
        json_array_append_new(steps, json_pack("{si sf sf}", "candidates", s->candidates, "seconds",
                                               s->seconds, "ratio", s->ratio));
    return steps;
}

/* Every text may come from a foreign file. */
static void keep_choice(void *listed, const bsk_choice *choice)
{
    bsk_result result = choice->result;
    const bsk_shape shape = result.shape;
    json_t *format = printable("%s", shape.format),
           *values = printable("%s", shape.value_format ? shape.value_format : shape.format);
    result.shape.format = json_string_value(format);
    result.shape.value_format = json_string_value(values);
    json_t *row = result_json(&result);
    json_decref(format);
    json_decref(values);
    json_object_update_new(
        row,
        json_pack("{so so si si sb so so sb sf sI ss ss so si so}", "device",
                  printable("%s", choice->device), "template", printable("%s", choice->operation),
                  "revision", choice->revision, "threads", choice->threads, "float_activations",
                  choice->float_activations, "seconds", figure(result.seconds), "default_seconds",
                  figure(result.default_seconds), "provisional", result.provisional, "budget",
                  choice->budget, "stored_at", (json_int_t)choice->stored_at, "origin",
                  origin_names[choice->origin], "state", state_names[choice->state], "flaw",
                  choice->flaw ? printable("%s", choice->flaw) : json_null(), "candidates",
                  choice->candidates, "history", history_json(choice)));
    json_array_append_new(listed, row);
}

static void keep_invalid(void *listed, const bsk_choice *choice)
{
    if (choice->flaw)
        keep_choice(listed, choice);
}

/* By its form, such as "cuda:0", because listing the devices would start their drivers. */
static bool is_here(const char *device)
{
    const char *colon = strchr(device, ':');
    return strcasecmp(device, "cpu") == 0 ||
           (colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")]);
}

static exit_code add_model(cache_task *task, const char *path)
{
    json_t *skipped = json_array();
    for (int i = 0; i < 2; i++) /* any will do */
        snprintf(task->shapes.cache_formats[i], sizeof task->shapes.cache_formats[i], "f16");
    const exit_code code = model_shapes(task->context, path, &task->shapes, skipped);
    json_decref(skipped);
    return code;
}

/* --device names one of this machine's devices, or else is part of a stored name. */
static exit_code open_with_filters(cache_task *task)
{
    const char *device = option_text(task->line, &device_option), *model;
    task->params.this_device = device && is_here(device);
    task->params.device = task->params.this_device ? NULL : device;
    const bsk_context_params params = {.device = task->params.this_device ? device : "cpu"};
    exit_code code = device_open_with(task->line, params, &task->context);
    for (int i = 0; !code && (model = option_nth(task->line, &model_option, i)); i++)
        code = add_model(task, model);
    task->params.shapes = task->shapes.items;
    task->params.shape_count = task->shapes.count;
    return code;
}

static bool is_model(const char *path)
{
    const char *ending = strrchr(path, '.');
    return ending && strcasecmp(ending, ".gguf") == 0;
}

static exit_code gather_sources(cache_task *task, int first)
{
    double timeout = 60;
    exit_code code = option_seconds(task->line, &timeout_option, &timeout);
    if (!code && timeout <= 0)
        return fail(EXIT_USAGE, "--timeout must be above 0");
    task->params.sources = task->sources =
        allocated(calloc((size_t)task->line->operand_count + 1, sizeof *task->sources));
    size_t room = DOWNLOAD_BYTES;
    for (int i = first; !code && i < task->line->operand_count; i++) {
        bsk_cache_source *source = &task->sources[task->params.source_count++];
        source->name = task->line->operands[i];
        if (is_url(source->name))
            code = download(source, timeout, room);
        else if (is_model(source->name))
            code =
                fail(EXIT_USAGE, "%s is a model, not a file of choices; did you mean --model %s?",
                     source->name, source->name);
        room -= source->size;
    }
    return code;
}

/* Operands from `first_source` on are files or URLs to read. */
static exit_code run_task(const command_line *line, json_t *report, int first_source,
                          bsk_status (*call)(cache_task *task))
{
    cache_task *task = allocated(calloc(1, sizeof *task));
    task->line = line;
    task->params.dry_run = option_text(line, &dry_run_option);
    task->params.user = task->listed = json_array();
    exit_code code = open_with_filters(task);
    if (!code && !(code = gather_sources(task, first_source))) {
        const bsk_cache_counts *counts = &task->counts;
        if (call(task))
            code = fail_in_library();
        else if (counts->in_memory)
            code = fail(EXIT_FAILED, "nothing was imported: the cache cannot be written");
        else
            json_object_update_new(
                report,
                json_pack("{sI sI sI sI sI sb}", "count", (json_int_t)counts->choices, "changed",
                          (json_int_t)counts->changed, "invalid", (json_int_t)counts->invalid,
                          "provisional", (json_int_t)counts->provisional, "pending",
                          (json_int_t)counts->pending, "dry_run", task->params.dry_run));
        if (task->params.choice)
            json_object_set(report, "choices", task->listed);
    }
    for (size_t i = 0; i < task->params.source_count; i++)
        download_free(&task->sources[i]);
    free(task->sources);
    json_decref(task->listed);
    bsk_context_destroy(task->context);
    free(task);
    return code;
}

static bsk_status call_list(cache_task *task)
{
    task->params.choice = keep_choice;
    return bsk_cache_list(task->context, &task->params, &task->counts);
}

static bsk_status call_verify(cache_task *task)
{
    task->params.choice = keep_invalid;
    return bsk_cache_verify(task->context, &task->params, &task->counts);
}

static bsk_status call_export(cache_task *task)
{
    return bsk_cache_export(task->context, task->line->operands[0], &task->params, &task->counts);
}

static bsk_status call_import(cache_task *task)
{
    return bsk_cache_import(task->context, &task->params, &task->counts);
}

static bsk_status call_prune(cache_task *task)
{
    task->params.choice = task->params.dry_run ? keep_choice : NULL;
    return bsk_cache_prune(task->context, &task->params, &task->counts);
}

static exit_code run_list(const command_line *line, json_t *report)
{
    return run_task(line, report, 0, call_list);
}

static exit_code run_verify(const command_line *line, json_t *report)
{
    return run_task(line, report, 0, call_verify);
}

static exit_code run_export(const command_line *line, json_t *report)
{
    return run_task(line, report, 1, call_export);
}

static exit_code run_import(const command_line *line, json_t *report)
{
    return run_task(line, report, 0, call_import);
}

static exit_code run_prune(const command_line *line, json_t *report)
{
    return run_task(line, report, 0, call_prune);
}

static json_t *choice_row(const json_t *choice)
{
    const double seconds = number_of(choice, "seconds");
    const char *flaw = text_of(choice, "flaw");
    const bool sized = strcmp(text_of(choice, "template"), "setting") != 0;
    return json_pack(
        "[soooooosss]", text_of(choice, "template"), problem_format(choice),
        sized ? problem_shape(choice) : json_string("-"),
        sized ? printable("%.0f+", number_of(choice, "tokens")) : json_string("-"),
        sized ? printable("%.0f", number_of(choice, "threads")) : json_string("-"),
        seconds > 0 ? printable("%.1f", 1e6 * seconds) : json_string("-"),
        seconds > 0 ? printable("%.2fx", number_of(choice, "default_seconds") / seconds)
                    : json_string("-"),
        text_of(choice, "origin"),
        flag_of(choice, "provisional") && !flaw ? "provisional" : text_of(choice, "state"),
        flaw ? flaw : text_of(choice, "knobs"));
}

/* A table for each device. */
static void print_choices(const json_t *report)
{
    json_t *tables = json_object(), *rows;
    const json_t *choices = json_object_get(report, "choices"), *choice;
    for (size_t i = 0; (choice = json_array_get(choices, i)); i++) {
        const char *device = text_of(choice, "device");
        if (!(rows = json_object_get(tables, device)))
            json_object_set_new(tables, device,
                                rows = json_pack("[[ssssssssss]]", "template", "format", "shape",
                                                 "tokens", "threads", "microseconds", "gain",
                                                 "origin", "state", "knobs"));
        json_array_append_new(rows, choice_row(choice));
    }
    for (void *at = json_object_iter(tables); at; at = json_object_iter_next(tables, at)) {
        printf("%s\n", json_object_iter_key(at));
        table_print_rows(json_object_iter_value(at));
        putchar('\n');
    }
    json_decref(tables);
}

static bool has_counts(const json_t *report)
{
    return json_object_get(report, "count");
}

static void print_list(const json_t *report)
{
    print_choices(report);
    if (has_counts(report))
        printf("Choices: %.0f.\n", number_of(report, "count"));
}

static void print_verify(const json_t *report)
{
    print_choices(report);
    if (has_counts(report))
        printf("Choices: %.0f, and none is invalid.\n", number_of(report, "count"));
}

static void print_left_out(const json_t *report)
{
    static const char *const reasons[][2] = {
        {"provisional", "other work disturbed their timing; 'bespoke tune --force' repeats it"},
        {"pending", "they were never tuned; 'bespoke tune --pending' does that"},
        {"invalid", "their knobs are outside this version's templates"}};
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (number_of(report, reasons[i][0]) > 0)
            printf("Left out: %.0f, because %s.\n", number_of(report, reasons[i][0]),
                   reasons[i][1]);
}

static void print_export(const json_t *report)
{
    if (has_counts(report))
        printf("Choices exported: %.0f.\n", number_of(report, "changed"));
    print_left_out(report);
}

static void print_import(const json_t *report)
{
    if (has_counts(report))
        printf("Choices read: %.0f; new or better: %.0f.%s\n", number_of(report, "count"),
               number_of(report, "changed"),
               flag_of(report, "dry_run") ? " Nothing was stored." : "");
    print_left_out(report);
}

static void print_prune(const json_t *report)
{
    print_choices(report);
    if (has_counts(report))
        printf("Choices %s: %.0f.\n", flag_of(report, "dry_run") ? "to remove" : "removed",
               number_of(report, "changed"));
}

#define FILTERS "\n--device may also be part of a stored device's name, such as EPYC.\n"

static const command_entry list_command = {
    .name = "list",
    .summary = "Show the stored choices, or those in files.",
    .details = "With no file, it shows the cache and what BESPOKE_SHARED lists." FILTERS,
    .operands = "[FILE|URL...]",
    .most_operands = ANY_NUMBER,
    .options = {&model_option, &timeout_option},
    .run = run_list,
    .print = print_list,
};

static const command_entry export_command = {
    .name = "export",
    .summary = "Write the best choice for each problem to a file.",
    .details = "It holds no code, paths or names of users or hosts. With sources, it merges\n"
               "those and not the cache. Only an earlier export is overwritten." FILTERS,
    .operands = "FILE [SOURCE...]",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .options = {&model_option, &timeout_option},
    .run = run_export,
    .print = print_export,
};

static const command_entry import_command = {
    .name = "import",
    .summary = "Merge exports, or copies of a tuning.db, into the cache.",
    .details = "It takes all of them or none. What was tuned here still comes first." FILTERS,
    .operands = "FILE|URL...",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .options = {&model_option, &timeout_option, &dry_run_option},
    .run = run_import,
    .print = print_import,
};

static const command_entry verify_command = {
    .name = "verify",
    .summary = "Check the cache or files, and compile and check this device's kernels.",
    .details = "The kernels are kept, so the next start is warm." FILTERS,
    .operands = "[FILE|URL...]",
    .most_operands = ANY_NUMBER,
    .options = {&model_option, &timeout_option},
    .run = run_verify,
    .print = print_verify,
};

static const command_entry prune_command = {
    .name = "prune",
    .summary = "Remove what is of no more use, or all that a filter selects.",
    .details = "With no filter, it removes invalid and superseded choices, and other builds'\n"
               "binaries. With --device or --model, it removes every choice that matches." FILTERS,
    .options = {&model_option, &dry_run_option},
    .run = run_prune,
    .print = print_prune,
};

const command_entry cache_command = {
    .name = "cache",
    .summary = "List, export, import, verify and prune tuned choices.",
    .subcommands = (const command_entry *const[]){&list_command, &export_command, &import_command,
                                                  &verify_command, &prune_command, NULL},
};
