/* bespoke advise */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "candidates.h"
#include "devices.h"
#include "formats.h"
#include "results.h"
#include "table.h"

static const option_entry size_option = {"max-size", "SIZE",
                                         "the largest file to consider, such as 4G or 800M"};

static const option_entry only_option = {"format", "NAME", "only this candidate; may be repeated"};

static const char prompt_speed[] = "prompt_tokens_per_second";
static const char generation_speed[] = "generated_tokens_per_second";
static const double second_round_ends = 100; /* seconds */
static const double quiet_spread = 0.25;
static const double equal_speeds = 0.05; /* differ by less than this share */
/* About what the usual four-bit formats lose. */
static const double usual_error = 0.085;

/* K, M, G and T are powers of 1024, as are KiB and so on. KB and so on are powers of 1000. */
static exit_code parse_size(const char *text, double *bytes)
{
    static const char units[] = "kKmMgGtT";
    char *rest;
    *bytes = strtod(text, &rest);
    const bool plain = rest == text + strspn(text, "0123456789.");
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, *rest) : NULL;
    rest += unit != NULL;
    const bool decimal = strcasecmp(rest, "b") == 0;
    if (plain && *bytes > 0 && (!*rest || decimal || (unit && strcasecmp(rest, "ib") == 0))) {
        const int power = unit ? (int)(unit - units) / 2 + 1 : 0;
        if (isfinite(*bytes *= pow(decimal ? 1000 : 1024, power)))
            return EXIT_OK;
    }
    return fail(EXIT_USAGE, "--max-size takes a size such as 4G, 3.5GB or 800M, not '%s'", text);
}

/* Adds nothing for a format that this model cannot be quantized to. */
static exit_code add_candidate(const source_model *model, const char *format, double limit,
                               json_t *candidates)
{
    const double fallback = candidate_fallback(model, format);
    if (fallback < 0 || fallback == 1 || source_weight_bytes(model, format) > 2)
        return EXIT_OK;
    const double bytes = candidate_bytes(model, format);
    double error;
    if (candidate_error(model, format, &error))
        return fail_in_library();
    size_t place = 0;
    while (place < json_array_size(candidates) &&
           number_of(json_array_get(candidates, place), "bytes") <= bytes)
        place++;
    json_array_insert_new(candidates, place,
                          json_pack("{ss sI sb sf sf sn sn}", "format", format, "bytes",
                                    (json_int_t)bytes, "fits", bytes <= limit, "fallback_share",
                                    fallback, "weight_error", error, prompt_speed,
                                    generation_speed));
    return EXIT_OK;
}

static bool is_wanted(const command_line *line, const char *format)
{
    const char *named;
    for (int i = 0; (named = option_nth(line, &only_option, i)); i++)
        if (strcasecmp(named, format) == 0)
            return true;
    return !option_text(line, &only_option);
}

static exit_code list_candidates(const command_line *line, const source_model *model, double limit,
                                 json_t *candidates)
{
    bsk_format_info info;
    for (int i = 0; option_nth(line, &only_option, i); i++)
        if (bsk_format_describe(model->context, option_nth(line, &only_option, i), &info))
            return fail(EXIT_USAGE, "--format: %s", bsk_last_error());
    exit_code code = EXIT_OK;
    for (int i = 0; !code && formats_name(i) && !interrupted(); i++) {
        progress_show(0, formats_name(i));
        if (is_wanted(line, formats_name(i)))
            code = add_candidate(model, formats_name(i), limit, candidates);
    }
    if (!code && !json_array_size(candidates) && !interrupted())
        return fail(
            EXIT_FAILED,
            "those formats have over 16 bits, or blocks that do not divide the model's rows");
    return code;
}

static exit_code set_speeds(source_model *model, json_t *candidate, int round, double attention)
{
    const char *format = text_of(candidate, "format");
    double prompt, token;
    if (candidate_seconds(model, format, PROMPT_TOKENS, round, &prompt) ||
        candidate_seconds(model, format, 1, round, &token))
        return fail_in_library();
    json_object_set_new(candidate, prompt_speed, figure(PROMPT_TOKENS / (prompt + attention)));
    json_object_set_new(candidate, generation_speed, figure(1 / token));
    return EXIT_OK;
}

/* A second round, while time allows, repairs what a burst of other work did to the first. */
static exit_code time_candidates(source_model *model, json_t *candidates, double deadline)
{
    size_t count = 0;
    while (flag_of(json_array_get(candidates, count), "fits"))
        count++;
    double attention = 0;
    exit_code code =
        count && source_attention_seconds(model, &attention) ? fail_in_library() : EXIT_OK;
    for (size_t turn = 0; !code && turn < 2 * count && !interrupted(); turn++) {
        json_t *candidate = json_array_get(candidates, turn % count);
        progress_show((double)turn / (double)(2 * count), text_of(candidate, "format"));
        code = set_speeds(model, candidate, 1 + (turn >= count && seconds_now() < deadline),
                          attention);
    }
    return code;
}

static bool beats(const json_t *one, const json_t *other)
{
    const struct {
        const char *key;
        double sign, slack;
    } counts[] = {{"bytes", -1},
                  {"weight_error", -1},
                  {prompt_speed, 1, equal_speeds},
                  {generation_speed, 1, equal_speeds}};
    bool ahead = false;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const double x = number_of(one, counts[i].key), y = number_of(other, counts[i].key);
        const double lead = counts[i].sign * (x - y), slack = counts[i].slack * fmax(x, y);
        if (lead < -slack)
            return false;
        ahead |= lead > slack;
    }
    return ahead;
}

static void mark_unbeaten(json_t *candidates)
{
    json_t *one, *other;
    for (size_t i = 0; (one = json_array_get(candidates, i)); i++) {
        bool unbeaten = flag_of(one, "fits");
        for (size_t j = 0; (other = json_array_get(candidates, j)); j++)
            unbeaten &= !beats(other, one);
        json_object_set_new(one, "unbeaten", json_boolean(unbeaten));
    }
}

/* For these, llama-quantize scales by the largest weight, which suits only ternary models. */
static double error_when_made(const json_t *candidate)
{
    const char *format = text_of(candidate, "format");
    const bool crude = strncmp(format, "tq", 2) == 0 || strcmp(format, "q2_0") == 0;
    return (crude ? 2 : 1) * number_of(candidate, "weight_error");
}

/* Among those within the error, the fastest to generate; failing that, the most accurate. */
static bool is_better_pick(const json_t *one, const json_t *other, double allowed)
{
    const double errors[] = {fmax(error_when_made(one), allowed),
                             fmax(error_when_made(other), allowed)};
    if (errors[0] != errors[1])
        return errors[0] < errors[1];
    return beats(one, other) || (!beats(other, one) && number_of(one, generation_speed) >
                                                           number_of(other, generation_speed));
}

/* llama-quantize does not know users' formats. */
static const char *pick(const json_t *candidates, double allowed_error)
{
    const json_t *best = NULL, *each;
    for (size_t i = 0; (each = json_array_get(candidates, i)); i++)
        if (flag_of(each, "fits") && !formats_file(text_of(each, "format")) &&
            (!best || is_better_pick(each, best, allowed_error)))
            best = each;
    return text_of(best, "format");
}

/* Quoted for a POSIX shell, and not to be taken for an option. */
static void write_path(FILE *out, const char *path, size_t length, const char *ending)
{
    fputs(path[0] == '-' ? " './" : " '", out);
    for (size_t i = 0; i < length; i++)
        path[i] == '\'' ? fputs("'\\''", out) : fputc(path[i], out);
    fprintf(out, "%s'", ending);
}

/* The arguments of llama-quantize that give a format, where its name alone does not. */
typedef struct {
    const char *format, *options, *type;
} recipe;

static const char with_importance[] = " --imatrix imatrix.gguf";

static recipe recipe_for(const char *format)
{
    static const recipe recipes[] = {
        {"iq1_s", with_importance, "iq1_s"},
        {"iq1_m", with_importance, "iq1_m"},
        {"iq2_xxs", with_importance, "iq2_xxs"},
        {"iq2_xs", with_importance, "iq2_xs"},
        {"iq2_s", with_importance, "iq2_m"},
        {"iq3_xxs", with_importance, "iq3_xxs"},
        {"mxfp4", " --tensor-type weight=mxfp4", "q8_0"},
        {"nvfp4", " --tensor-type weight=nvfp4", "q8_0"},
        {"f8_e4m3", " --tensor-type weight=f8_e4m3", "q8_0"},
    };
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        if (strcmp(recipes[i].format, format) == 0)
            return recipes[i];
    return (recipe){format, "", format};
}

static json_t *quantize_command(const source_model *model, const char *format)
{
    const recipe way = recipe_for(format);
    char *text, ending[64], *first = shards_path(model->path, &model->header, 0);
    size_t size, stem = strlen(first);
    if (model->header.shard_count > 1)
        stem -= strlen("-00001-of-00002.gguf");
    else if (stem >= 5 && strcasecmp(first + stem - 5, ".gguf") == 0)
        stem -= 5;
    snprintf(ending, sizeof ending, "-%s.gguf", format);
    FILE *out = allocated(open_memstream(&text, &size));
    fprintf(out, "llama-quantize --pure%s%s",
            model->quantized_share > 0 ? " --allow-requantize" : "", way.options);
    write_path(out, first, strlen(first), "");
    write_path(out, first, stem, ending);
    fprintf(out, " %s", way.type);
    fclose(out);
    json_t *command = printable("%s", text);
    free(text);
    free(first);
    return command;
}

static exit_code advise(const command_line *line, source_model *model, double limit, json_t *report)
{
    const double deadline = seconds_now() + second_round_ends;
    exit_code code = source_read(model);
    json_t *candidates = json_array();
    catch_signals();
    if (!code && !(code = list_candidates(line, model, limit, candidates)))
        code = time_candidates(model, candidates, deadline);
    progress_hide();
    if (interrupted())
        code = fail(EXIT_INTERRUPTED, "interrupted");
    if (code) {
        json_decref(candidates);
        return code;
    }
    bsk_device_info device;
    bsk_device_describe(model->context, &device);
    mark_unbeaten(candidates);
    const char *format = pick(candidates, isfinite(limit) ? 0 : usual_error);
    json_object_update_new(
        report, json_pack("{so so so sf sf so ss? so}", "device", device_json(&device), "model",
                          printable("%s", model->path), "max_size", figure(limit),
                          "quantized_share", model->quantized_share, "timing_spread", model->spread,
                          "candidates", candidates, "pick", format, "command",
                          format ? quantize_command(model, format) : json_null()));
    const json_t *smallest = json_array_get(candidates, 0);
    if (flag_of(smallest, "fits"))
        return EXIT_OK;
    return fail(EXIT_FAILED, "no format makes the model that small; the smallest takes %.1f MiB",
                number_of(smallest, "bytes") / (1 << 20));
}

static exit_code run(const command_line *line, json_t *report)
{
    const char *size = option_text(line, &size_option);
    double limit = HUGE_VAL;
    source_model *model = allocated(calloc(1, sizeof *model));
    model->path = line->operands[0];
    model->timings = json_object();
    exit_code code = size ? parse_size(size, &limit) : EXIT_OK;
    if (!code && !(code = device_open_with(line, (bsk_context_params){.budget = BSK_NO_SEARCH},
                                           &model->context)))
        code = advise(line, model, limit, report);
    bsk_context_destroy(model->context);
    gguf_free(&model->header);
    json_decref(model->timings);
    free(model);
    return code;
}

static json_t *speed_cell(const json_t *candidate, const char *key)
{
    return number_of(candidate, key) > 0
               ? printable("%.*f", number_of(candidate, key) < 100, number_of(candidate, key))
               : json_string("-");
}

static json_t *candidate_row(const json_t *candidate, const char *picked)
{
    const char *format = text_of(candidate, "format");
    const double fallback = number_of(candidate, "fallback_share");
    json_t *verdict = printable("%s%s",
                                flag_of(candidate, "unbeaten") ? "*"
                                : flag_of(candidate, "fits")   ? ""
                                                               : "too large",
                                picked && strcmp(picked, format) == 0 ? " pick" : "");
    return json_pack(
        "[soooooo]", format, printable("%.1f", number_of(candidate, "bytes") / (1 << 20)),
        speed_cell(candidate, prompt_speed), speed_cell(candidate, generation_speed),
        printable("%.2f%%", 100 * number_of(candidate, "weight_error")),
        fallback > 0 ? printable("%.0f%%", 100 * fallback) : json_string("-"), verdict);
}

static void print(const json_t *report)
{
    const json_t *candidates = json_object_get(report, "candidates"), *each;
    if (!json_array_size(candidates))
        return;
    device_print(json_object_get(report, "device"));
    putchar('\n');
    json_t *rows = json_pack("[[sssssss]]", "format", "MiB", "prompt t/s", "generation t/s",
                             "weight error", "fallback", "");
    for (size_t i = 0; (each = json_array_get(candidates, i)); i++)
        json_array_append_new(rows, candidate_row(each, text_of(report, "pick")));
    table_print_rows(rows);
    json_decref(rows);
    printf("\n* No other format beats it on all four counts. Speeds within %.0f%% are equal.\n"
           "Speeds are summed from timings of the model's kernels, for a prompt of %d tokens.\n"
           "Errors are of Bespoke's quantizer; llama-quantize doubles them in q2_0, tq1_0 and "
           "tq2_0.\n",
           100 * equal_speeds, PROMPT_TOKENS);
    if (number_of(report, "timing_spread") > quiet_spread)
        printf("Two timings of one kernel differed by up to %.0f%%. For surer speeds, stop other "
               "work.\n",
               100 * number_of(report, "timing_spread"));
    if (number_of(report, "quantized_share") > 0)
        printf("The source is already quantized (%.0f%% of its weights), so these errors come on "
               "top of its\n"
               "own. Start from an F16 or BF16 file if there is one.\n",
               100 * number_of(report, "quantized_share"));
    if (text_of(report, "command"))
        printf("\n%s is the %s:\n  %s\n", text_of(report, "pick"),
               number_of(report, "max_size") > 0
                   ? "most accurate that fits"
                   : "fastest to generate at the usual accuracy of four bits",
               text_of(report, "command"));
    if (text_of(report, "pick") && recipe_for(text_of(report, "pick")).options == with_importance)
        puts("It needs an importance matrix: make imatrix.gguf with llama-imatrix first.");
}

const command_entry advise_command = {
    .name = "advise",
    .summary = "Compare weight formats for a model on this device.",
    .details = "It shows each format's size, speed and error on a sample of the model's weights,\n"
               "and prints the llama-quantize command for its pick. It only reads the model.\n",
    .operands = "MODEL.gguf",
    .least_operands = 1,
    .most_operands = 1,
    .options = {&size_option, &only_option},
    .run = run,
    .print = print,
};
