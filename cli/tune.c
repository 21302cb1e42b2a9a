/* bespoke tune */
#include <inttypes.h>

#include "cases.h"
#include "devices.h"
#include "results.h"
#include "table.h"

static const option_entry budget_option = {"budget", "SECONDS",
                                           "time for the search (default 60); 0 times nothing"};
static const option_entry force_option = {"force", NULL,
                                          "also search what was already tuned with this budget"};

static const option_entry shard_option = {"shard", "I/N",
                                          "only part I of N even parts of the problems, from 1"};
static const option_entry pending_option = {
    "pending", NULL, "tune the problems that apps met but had no budget for"};

enum { MAX_SHARDS = 1 << 20 };

/* What the options say. */
static double budget = 60;
static int64_t shard, shards;

/* Of the contexts that finish pending problems. */
static int64_t also_compiled, also_measured;

static const table_column columns[] = {
    {"GMAC/s", "gmac_per_second", "", 1, 1},
    {"GB/s", "gb_per_second", "", 1, 1},
    {"gain", "gain", "x", 1, 2},
    {"ceiling", "ceiling_share", "%", 100, 0},
};

static bool show_progress(void *problems, double done, const char *problem)
{
    progress_show(done, problem);
    return !interrupted();
}

static void keep_result(void *problems, const bsk_result *result)
{
    json_array_append_new(problems, timed_result_json(result));
}

static exit_code tune_shapes(const case_set *cases, bsk_context *context, const bsk_shape *shapes,
                             size_t count, double seconds)
{
    const bsk_tune_params params = {
        .shapes = shapes,
        .shape_count = count,
        .budget = seconds > 0 ? seconds : BSK_NO_SEARCH,
        .force = option_text(cases->line, &force_option),
        .progress = show_progress,
        .result = keep_result,
        .user = cases->problems,
        .tokens = cases->only.tokens,
        .shard = (int)shard,
        .shards = (int)shards,
        .pending = option_text(cases->line, &pending_option),
    };
    const bsk_status status = bsk_tune(context, &params);
    return status && status != BSK_CANCELLED ? fail_in_library() : EXIT_OK;
}

static exit_code tune(case_set *cases)
{
    return tune_shapes(cases, cases->context, cases->shapes.items, cases->shapes.count, budget);
}

/* A batch has the problems that one context can tune: those of one thread count and error limit. */
static void add_to_batch(void *batches, const bsk_choice *choice)
{
    if (choice->state != BSK_CHOICE_PENDING)
        return;
    const bsk_shape *s = &choice->result.shape;
    char name[192];
    snprintf(name, sizeof name, "%d %d", choice->threads, choice->float_activations);
    json_t *batch = json_object_get(batches, name);
    if (!batch)
        json_object_set_new(batches, name,
                            batch = json_pack("{si sb s{}}", "threads", choice->threads, "floats",
                                              choice->float_activations, "shapes"));
    snprintf(name, sizeof name, "%s %s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, s->format,
             s->value_format ? s->value_format : "", s->rows, s->cols, s->value_cols, s->group);
    json_object_set_new(json_object_get(batch, "shapes"), name, result_json(&choice->result));
}

static bsk_shape shape_of(const json_t *problem)
{
    return (bsk_shape){text_of(problem, "format"),
                       (int64_t)number_of(problem, "rows"),
                       (int64_t)number_of(problem, "cols"),
                       (int64_t)number_of(problem, "count"),
                       problem_is_attention(problem) ? BSK_ATTENTION : BSK_MATMUL,
                       text_of(problem, "value_format"),
                       (int64_t)number_of(problem, "value_cols"),
                       (int64_t)number_of(problem, "group")};
}

/* Shapes past the limit of one call stay pending. */
static exit_code tune_batch(case_set *cases, const json_t *batch, double seconds)
{
    json_t *shapes = json_object_get(batch, "shapes");
    size_t count = 0;
    for (void *at = json_object_iter(shapes); at && count < BSK_MAX_SHAPES;
         at = json_object_iter_next(shapes, at))
        cases->shapes.items[count++] = shape_of(json_object_iter_value(at));
    const bsk_context_params params = {.threads = (int)number_of(batch, "threads"),
                                       .float_activations = flag_of(batch, "floats")};
    bsk_context *context;
    exit_code code = device_open_with(cases->line, params, &context);
    if (code)
        return code;
    const size_t before = json_array_size(cases->problems);
    code = tune_shapes(cases, context, cases->shapes.items, count, seconds);
    for (size_t i = before; i < json_array_size(cases->problems); i++)
        json_object_set_new(json_array_get(cases->problems, i), "threads",
                            json_integer(params.threads));
    bsk_device_info info;
    bsk_device_describe(context, &info);
    also_compiled += info.compiled;
    also_measured += info.measured;
    bsk_context_destroy(context);
    return code;
}

static exit_code tune_pending(case_set *cases)
{
    const case_filter *only = &cases->only;
    const bool narrowed = cases->line->operand_count || only->format || only->rows;
    json_t *batches = json_object();
    const bsk_cache_params params = {.this_device = true,
                                     .shapes = cases->shapes.items,
                                     .shape_count = narrowed ? cases->shapes.count : 0,
                                     .choice = add_to_batch,
                                     .user = batches};
    int64_t threads = 0;
    exit_code code = bsk_cache_list(cases->context, &params, NULL)
                         ? fail_in_library()
                         : option_count(cases->line, &threads_option, BSK_MAX_THREADS, &threads);
    const double share =
        budget / (double)(threads || !json_object_size(batches) ? 1 : json_object_size(batches));
    for (void *at = json_object_iter(batches); at && !code && !interrupted();
         at = json_object_iter_next(batches, at))
        if (!threads || number_of(json_object_iter_value(at), "threads") == (double)threads)
            code = tune_batch(cases, json_object_iter_value(at), share);
    json_decref(batches);
    return code;
}

static exit_code read_shard(const command_line *line)
{
    const char *text = option_text(line, &shard_option), *rest;
    if (!text)
        return EXIT_OK;
    if (option_text(line, &pending_option))
        return fail(EXIT_USAGE, "--shard does not go with --pending: each cache has its own");
    if ((rest = scan_count(text, MAX_SHARDS, &shard)) && *rest == '/' &&
        (rest = scan_count(rest + 1, MAX_SHARDS, &shards)) && !*rest && shard <= shards)
        return EXIT_OK;
    return fail(EXIT_USAGE, "--shard takes I/N with I from 1 to N, such as 2/8, not '%s'", text);
}

static void add_to(json_t *report, const char *key, int64_t amount)
{
    if (amount)
        json_object_set_new(report, key, json_integer((int64_t)number_of(report, key) + amount));
}

static exit_code run(const command_line *line, json_t *report)
{
    const bool pending = option_text(line, &pending_option);
    exit_code code;
    if ((code = option_seconds(line, &budget_option, &budget)) || (code = read_shard(line)))
        return code;
    json_object_set_new(report, "search", json_boolean(budget > 0));
    code = cases_run(line, false, pending ? tune_pending : tune, report);
    add_to(report, "compiled", also_compiled);
    add_to(report, "measured", also_measured);
    if (!code && !json_array_size(json_object_get(report, "problems")))
        json_object_set_new(
            report, "note",
            json_string(pending ? "No problem is pending."
                                : "This shard is empty: there are fewer problems than shards."));
    return code;
}

static void print(const json_t *report)
{
    const json_t *problems = json_object_get(report, "problems");
    if (text_of(report, "note"))
        puts(text_of(report, "note"));
    if (!table_print(report, columns, COUNT_OF(columns)))
        return;
    printf("\n%zu problems in %.1f s; kernels compiled: %.0f, candidates measured: %.0f.\n",
           json_array_size(problems), number_of(report, "seconds"), number_of(report, "compiled"),
           number_of(report, "measured"));
    if (flag_of(report, "interrupted"))
        return;
    if (!flag_of(report, "search")) {
        puts("Nothing was measured: a budget of 0 takes stored or default kernels.");
        return;
    }
    size_t untuned = 0;
    for (size_t i = 0; i < json_array_size(problems); i++)
        untuned += !flag_of(json_array_get(problems, i), "tuned");
    if (number_of(report, "measured") == 0 && untuned < json_array_size(problems))
        puts("Nothing was measured: what is already tuned with this budget is left alone. Use "
             "--force or a larger --budget.");
    if (untuned)
        printf("The budget did not reach %zu of them; 'bespoke tune --pending' goes on.\n",
               untuned);
}

const command_entry tune_command = {
    .name = "tune",
    .summary = "Find and store the fastest kernels for a model's matmuls and attention.",
    .details = "With no model, it tunes the shapes of Llama-3.2-1B in Q4_K_M. Of a model in\n"
               "several files, name any one. Ctrl-C keeps the problems that are finished.\n",
    .operands = "[MODEL.gguf...]",
    .most_operands = ANY_NUMBER,
    .options = {&budget_option, &force_option, &growth_option, &shard_option, &pending_option,
                &format_option, &shape_option, &tokens_option, &cache_type_option},
    .run = run,
    .print = print,
};
