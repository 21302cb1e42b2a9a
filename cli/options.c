#include "options.h"

#include <bespoke.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 1 << 16 };
enum { OPERAND = 1, FIRST_OPTION = 256 }; /* what getopt_long returns */

const command_entry *const command_table[] = {&devices_command, &tune_command, &bench_command,
                                              &check_command, NULL};

const option_entry option_table[OPTION_COUNT] = {
    [OPTION_BUDGET] = {"budget", "SECONDS", "time for the search (default 60); 0 times nothing"},
    [OPTION_FORCE] = {"force", NULL, "also search what was already tuned with this budget"},
    [OPTION_FORMAT] = {"format", "NAME", "only this weight format, such as q4_K"},
    [OPTION_SHAPE] = {"shape", "ROWSxCOLS", "only this matrix: outputs by inputs"},
    [OPTION_TOKENS] = {"tokens", "N", "only this many tokens (default: one count for each bucket)"},
    [OPTION_DEVICE] = {"device", "NAME", "a device that 'bespoke devices' lists"},
    [OPTION_THREADS] = {"threads", "N", "threads to use (default: the physical cores)"},
    [OPTION_JSON] = {"json", NULL, "print one JSON object"},
    [OPTION_HELP] = {"help", NULL, "print this help"},
    [OPTION_VERSION] = {"version", NULL, "print the version"},
};

/* Digits for a number from 1 to `most`. Returns what follows them, or NULL. */
static const char *scan_count(const char *text, int64_t most, int64_t *count)
{
    const size_t digits = strspn(text, "0123456789");
    *count = strtoll(text, NULL, 10);
    return digits && *count >= 1 && *count <= most ? text + digits : NULL;
}

static exit_code parse_count(option_id id, const char *text, int64_t most, int64_t *count)
{
    const char *rest = scan_count(text, most, count);
    if (rest && !*rest)
        return EXIT_OK;
    return fail(EXIT_USAGE, "--%s takes a whole number from 1 to %" PRId64 ", not '%s'",
                option_table[id].name, most, text);
}

static exit_code parse_shape(const char *text, command_line *line)
{
    const char *rest = scan_count(text, BSK_MAX_ROWS, &line->rows);
    if (rest && (*rest == 'x' || *rest == 'X') &&
        (rest = scan_count(rest + 1, BSK_MAX_COLS, &line->cols)) && !*rest)
        return EXIT_OK;
    return fail(EXIT_USAGE,
                "--shape takes ROWSxCOLS, with 1 to %" PRId64 " rows and 1 to %" PRId64
                " columns, not '%s'",
                BSK_MAX_ROWS, BSK_MAX_COLS, text);
}

static exit_code parse_budget(const char *text, double *budget)
{
    char *rest;
    const double seconds = strtod(text, &rest);
    if (rest == text || *rest || text[strspn(text, "0123456789.")] || !isfinite(seconds))
        return fail(EXIT_USAGE, "--budget takes seconds, such as 60 or 0.5, not '%s'", text);
    *budget = seconds > 0 ? seconds : BSK_NO_SEARCH;
    return EXIT_OK;
}

static exit_code take_option(command_line *line, option_id id, const char *value)
{
    line->given |= 1u << id;
    switch (id) {
    case OPTION_BUDGET: return parse_budget(value, &line->budget);
    case OPTION_SHAPE: return parse_shape(value, line);
    case OPTION_TOKENS: return parse_count(id, value, MAX_TOKENS, &line->tokens);
    case OPTION_THREADS: return parse_count(id, value, BSK_MAX_THREADS, &line->threads);
    case OPTION_FORMAT: line->format = value; break;
    case OPTION_DEVICE: line->device = value; break;
    default: break;
    }
    return EXIT_OK;
}

static exit_code take_operand(command_line *line, const char *word)
{
    if (line->command) {
        if (line->model || !line->command->takes_model)
            return fail(EXIT_USAGE, "unexpected argument '%s'", word);
        line->model = word;
        return EXIT_OK;
    }
    for (const command_entry *const *command = command_table; *command; command++)
        if (strcmp((*command)->name, word) == 0)
            line->command = *command;
    return line->command ? EXIT_OK
                         : fail(EXIT_USAGE, "unknown command '%s'; see 'bespoke --help'", word);
}

static exit_code take(command_line *line, int found, const char *word)
{
    if (found == OPERAND)
        return take_operand(line, optarg);
    if (found == 'h' || found >= FIRST_OPTION)
        return take_option(line, found == 'h' ? OPTION_HELP : (option_id)(found - FIRST_OPTION),
                           optarg);
    if (optopt >= FIRST_OPTION)
        return fail(EXIT_USAGE, "--%s %s value", option_table[optopt - FIRST_OPTION].name,
                    found == ':' ? "needs a" : "takes no");
    return fail(EXIT_USAGE, "unknown option '%s'; see 'bespoke --help'", word);
}

static exit_code check_command_line(const command_line *line)
{
    if (line->given & (OPTION(HELP) | OPTION(VERSION)))
        return EXIT_OK;
    if (!line->command)
        return fail(EXIT_USAGE, "no command was given; see 'bespoke --help'");
    for (option_id id = 0; id < OPTION_COUNT; id++)
        if (line->given & ~(line->command->options | COMMON_OPTIONS) & 1u << id)
            return fail(EXIT_USAGE, "--%s does not apply to '%s'", option_table[id].name,
                        line->command->name);
    return EXIT_OK;
}

exit_code options_parse(int argc, char **argv, command_line *line)
{
    struct option known[OPTION_COUNT + 1] = {{0}};
    for (int id = 0; id < OPTION_COUNT; id++)
        known[id] = (struct option){option_table[id].name,
                                    option_table[id].value ? required_argument : no_argument, NULL,
                                    FIRST_OPTION + id};
    *line = (command_line){0};
    bool wrong = false;
    for (int word = optind, found; (found = getopt_long(argc, argv, "-:h", known, NULL)) != -1;
         word = optind)
        wrong |= take(line, found, argv[word]) != EXIT_OK;
    while (optind < argc) /* after "--" */
        wrong |= take_operand(line, argv[optind++]) != EXIT_OK;
    return wrong ? EXIT_USAGE : check_command_line(line);
}
