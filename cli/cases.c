#include "cases.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "devices.h"
#include "formats.h"
#include "results.h"

enum { MAX_TOKENS = 1 << 16, SHAPES_NAMED = 12 };

const option_entry format_option = {"format", "NAME", "only this weight format, such as q4_K"};
const option_entry shape_option = {"shape", "ROWSxCOLS", "only this matrix: outputs by inputs"};
const option_entry tokens_option = {"tokens", "N",
                                    "only this many tokens (default: one count for each bucket)"};

const option_entry cache_type_option = {"cache-type", "K[,V]",
                                        "the formats of attention's keys and values (default f16)"};

static exit_code parse_shape(const char *text, case_filter *filter)
{
    const char *rest = scan_count(text, BSK_MAX_ROWS, &filter->rows);
    if (rest && (*rest == 'x' || *rest == 'X') &&
        (rest = scan_count(rest + 1, BSK_MAX_COLS, &filter->cols)) && !*rest)
        return EXIT_OK;
    return fail(EXIT_USAGE,
                "--shape takes ROWSxCOLS, with 1 to %" PRId64 " rows and 1 to %" PRId64
                " columns, not '%s'",
                BSK_MAX_ROWS, BSK_MAX_COLS, text);
}

exit_code case_filter_read(const command_line *line, case_filter *filter)
{
    *filter = (case_filter){.format = option_text(line, &format_option)};
    const char *shape = option_text(line, &shape_option);
    const exit_code code = shape ? parse_shape(shape, filter) : EXIT_OK;
    return code ? code : option_count(line, &tokens_option, MAX_TOKENS, &filter->tokens);
}

static exit_code check_format_option(const case_set *cases)
{
    const case_filter *only = &cases->only;
    bsk_format_info info;
    if (!only->format)
        return EXIT_OK;
    if (bsk_format_describe(cases->context, only->format, &info))
        return fail(EXIT_USAGE, "--format: %s", bsk_last_error());
    if (only->cols % info.block_elements)
        return fail(EXIT_USAGE,
                    "--shape: %" PRId64 " columns are not whole %s blocks of %d elements",
                    only->cols, info.name, info.block_elements);
    return EXIT_OK;
}

static exit_code choose_cache_formats(case_set *cases)
{
    const char *given = option_text(cases->line, &cache_type_option);
    char *keys = allocated(strdup(given ? given : "f16")), *values = keys;
    strsep(&values, ",");
    exit_code code = EXIT_OK;
    for (int i = 0; i < 2 && !code; i++) {
        bsk_format_info info;
        if (bsk_format_describe(cases->context, i && values ? values : keys, &info))
            code = fail(EXIT_USAGE, "--cache-type: %s", bsk_last_error());
        else
            memcpy(cases->shapes.cache_formats[i], info.name, sizeof info.name);
    }
    free(keys);
    return code;
}

/* Names the first few matrices that there are. */
static exit_code fail_to_match(const shape_list *shapes)
{
    char names[SHAPES_NAMED * 64] = "", *end = names;
    for (size_t i = 0; i < shapes->count && i < SHAPES_NAMED; i++)
        if (shapes->items[i].operation == BSK_MATMUL)
            end += snprintf(end, 64, "%s %s %" PRId64 "x%" PRId64, end > names ? "," : "",
                            shapes->items[i].format, shapes->items[i].rows, shapes->items[i].cols);
    return fail(EXIT_USAGE, "no matrix has that format and shape; there are%s%s", names,
                shapes->count > SHAPES_NAMED ? ", ..." : "");
}

static exit_code drop_unwanted_shapes(case_set *cases)
{
    const case_filter *only = &cases->only;
    shape_list *shapes = &cases->shapes;
    size_t kept = 0;
    for (const bsk_shape *shape = shapes->items; shape < shapes->items + shapes->count; shape++)
        if (bsk_device_bucket_tokens(cases->context, shape->operation, 0) &&
            (shape->operation == BSK_MATMUL || (!only->format && !only->rows)) &&
            (!only->format || strcasecmp(only->format, shape->format) == 0) &&
            (!only->rows || (only->rows == shape->rows && only->cols == shape->cols)))
            shapes->items[kept++] = *shape;
    if (!kept)
        return fail_to_match(shapes);
    shapes->count = kept;
    return EXIT_OK;
}

static bool has_format(const shape_list *shapes, const char *format)
{
    for (size_t i = 0; i < shapes->count; i++)
        if (shapes->items[i].operation == BSK_MATMUL &&
            strcasecmp(shapes->items[i].format, format) == 0)
            return true;
    return false;
}

static exit_code add_if_missing(case_set *cases, const char *format)
{
    const case_filter *only = &cases->only;
    const bsk_shape shape = {format, only->rows ? only->rows : DEFAULT_SIZE,
                             only->cols ? only->cols : DEFAULT_SIZE, 1};
    bsk_format_info info;
    if (bsk_format_describe(cases->context, format, &info))
        return fail_in_library();
    return shape.cols % info.block_elements || has_format(&cases->shapes, format)
               ? EXIT_OK
               : shapes_add(&cases->shapes, shape);
}

static exit_code add_missing_formats(case_set *cases)
{
    if (cases->only.format)
        return add_if_missing(cases, cases->only.format);
    exit_code code = EXIT_OK;
    for (int i = 0; !code && formats_name(i); i++)
        code = add_if_missing(cases, formats_name(i));
    return code;
}

/* A shell's pattern names every shard, and each shard stands for the whole model. */
static bool repeats_a_model(const char *const *paths, int index)
{
    const char *path = paths[index];
    if (!index || fnmatch("*-????[0-9]-of-????[0-9].gguf", path, 0) != 0)
        return false;
    const size_t stem = strlen(path) - strlen("00001-of-00002.gguf"), rest = stem + strlen("00001");
    return strlen(paths[index - 1]) == strlen(path) && memcmp(paths[index - 1], path, stem) == 0 &&
           strcmp(paths[index - 1] + rest, path + rest) == 0;
}

static exit_code choose_shapes(case_set *cases, bool every_format, json_t *skipped)
{
    const case_filter *only = &cases->only;
    const command_line *line = cases->line;
    const bool shape_alone = only->rows && !line->operand_count;
    const bool format_alone = only->format && !line->operand_count;
    exit_code code = check_format_option(cases);
    if (!code)
        code = choose_cache_formats(cases);
    if (!code && !shape_alone && !line->operand_count)
        code = model_shapes(cases->context, NULL, &cases->shapes, skipped);
    for (int i = 0; !code && i < line->operand_count; i++)
        if (!repeats_a_model(line->operands, i))
            code = model_shapes(cases->context, line->operands[i], &cases->shapes, skipped);
    if (!code && (shape_alone || format_alone || (every_format && !only->rows)))
        code = add_missing_formats(cases);
    return code ? code : drop_unwanted_shapes(cases);
}

static void report_run(const case_set *cases, double seconds, json_t *report)
{
    bsk_device_info info;
    bsk_device_describe(cases->context, &info);
    json_t *models = json_array();
    for (int i = 0; i < cases->line->operand_count; i++)
        json_array_append_new(models, printable("%s", cases->line->operands[i]));
    json_object_update_new(report,
                           json_pack("{so so sI sI sf sb}", "device", device_json(&info), "models",
                                     models, "compiled", (json_int_t)info.compiled, "measured",
                                     (json_int_t)info.measured, "seconds", seconds, "interrupted",
                                     interrupted()));
}

exit_code cases_run(const command_line *line, bool every_format, exit_code (*work)(case_set *cases),
                    json_t *report)
{
    const double start = seconds_now();
    case_set *cases = allocated(calloc(1, sizeof *cases));
    cases->line = line;
    cases->report = report;
    exit_code code = case_filter_read(line, &cases->only);
    if (!code && !(code = device_open(line, &cases->context))) {
        json_t *skipped = json_array();
        json_object_set_new(report, "problems", cases->problems = json_array());
        json_object_set_new(report, "skipped", skipped);
        if (!(code = choose_shapes(cases, every_format, skipped))) {
            catch_signals();
            code = work(cases);
        }
        progress_hide();
        report_run(cases, seconds_now() - start, report);
        bsk_context_destroy(cases->context);
    }
    free(cases);
    if (flag_of(report, "interrupted"))
        return fail(EXIT_INTERRUPTED, "interrupted");
    return code;
}

exit_code cases_visit(case_set *cases,
                      exit_code (*visit)(case_set *cases, const bsk_shape *shape, int64_t tokens))
{
    const int64_t chosen = cases->only.tokens;
    exit_code code = EXIT_OK;
    for (size_t i = 0; i < cases->shapes.count && !code && !interrupted(); i++) {
        const bsk_shape *shape = &cases->shapes.items[i];
        progress_show((double)i / (double)cases->shapes.count, shape->format);
        int64_t tokens =
            chosen ? chosen : bsk_device_bucket_tokens(cases->context, shape->operation, 0);
        for (int next = 1; tokens && !code && !interrupted(); next++) {
            code = visit(cases, shape, tokens);
            tokens = chosen ? 0 : bsk_device_bucket_tokens(cases->context, shape->operation, next);
        }
    }
    return code;
}

static exit_code bench_one(case_set *cases, const bsk_shape *shape, int64_t tokens)
{
    bsk_result result;
    if (bsk_bench(cases->context, shape, tokens, &result))
        return fail_in_library();
    json_array_append_new(cases->problems, timed_result_json(&result));
    return EXIT_OK;
}

exit_code cases_bench(case_set *cases)
{
    return cases_visit(cases, bench_one);
}
