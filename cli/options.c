#include "options.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OPERAND = 1, FIRST_OPTION = 256 }; /* what getopt_long returns */

/* The options that apply so far, also as getopt_long takes them. */
typedef struct {
    const option_entry *entries[2 * MAX_OPTIONS];
    struct option names[2 * MAX_OPTIONS + 1];
    char letters[4 * MAX_OPTIONS + 3]; /* "-:", and up to two for each option */
    int count;
} option_set;

const char *option_nth(const command_line *line, const option_entry *option, int index)
{
    for (int i = 0; i < line->option_count; i++)
        if (line->options[i].option == option && index-- == 0)
            return line->options[i].value;
    return NULL;
}

const char *option_text(const command_line *line, const option_entry *option)
{
    for (int i = line->option_count; i-- > 0;)
        if (line->options[i].option == option)
            return line->options[i].value;
    return NULL;
}

const char *scan_count(const char *text, int64_t most, int64_t *count)
{
    const size_t digits = strspn(text, "0123456789");
    *count = strtoll(text, NULL, 10);
    return digits && *count >= 1 && *count <= most ? text + digits : NULL;
}

exit_code option_count(const command_line *line, const option_entry *option, int64_t most,
                       int64_t *count)
{
    const char *text = option_text(line, option), *rest;
    if (!text || ((rest = scan_count(text, most, count)) && !*rest))
        return EXIT_OK;
    return fail(EXIT_USAGE, "--%s takes a whole number from 1 to %" PRId64 ", not '%s'",
                option->name, most, text);
}

exit_code option_seconds(const command_line *line, const option_entry *option, double *seconds)
{
    const char *text = option_text(line, option);
    if (!text)
        return EXIT_OK;
    char *rest;
    *seconds = strtod(text, &rest);
    if (rest != text && !*rest && !text[strspn(text, "0123456789.")] && isfinite(*seconds))
        return EXIT_OK;
    return fail(EXIT_USAGE, "--%s takes seconds, such as 60 or 0.5, not '%s'", option->name, text);
}

const char *command_words(const command_line *line)
{
    static char words[64];
    const bool named = line->command != &program;
    snprintf(words, sizeof words, "%s%s%s%s%s", program.name, line->group ? " " : "",
             line->group ? line->group->name : "", named ? " " : "",
             named ? line->command->name : "");
    return words;
}

static void admit_options(option_set *set, const command_entry *command)
{
    for (int i = 0; i < MAX_OPTIONS && command->options[i]; i++, set->count++) {
        const option_entry *option = set->entries[set->count] = command->options[i];
        set->names[set->count] =
            (struct option){option->name, option->value ? required_argument : no_argument, NULL,
                            FIRST_OPTION + set->count};
        if (option->letter)
            snprintf(strchr(set->letters, '\0'), sizeof "x:", "%c%s", option->letter,
                     option->value ? ":" : "");
    }
}

static void add_option(command_line *line, const option_entry *option, const char *value)
{
    const size_t count = (size_t)++line->option_count;
    line->options = allocated(reallocarray(line->options, count, sizeof *line->options));
    line->options[count - 1] = (struct given_option){option, value};
}

/* `word` is NULL if there is none. */
static exit_code fail_for_command(const command_line *line, const char *word)
{
    char names[256] = "";
    for (const command_entry *const *command = line->command->subcommands; *command; command++)
        snprintf(strchr(names, '\0'), sizeof names - strlen(names), " %s", (*command)->name);
    if (word)
        return fail(EXIT_USAGE, "unknown command '%s'; there are%s", word, names);
    return fail(EXIT_USAGE, "no command was given; there are%s; see '%s --help'", names,
                command_words(line));
}

static exit_code take_operand(command_line *line, const char *word)
{
    const command_entry *parent = line->command;
    if (!parent->subcommands) {
        if (line->operand_count == parent->most_operands)
            return fail(EXIT_USAGE, "unexpected argument '%s'; see '%s --help'", word,
                        command_words(line));
        line->operands[line->operand_count++] = word;
        return EXIT_OK;
    }
    if (strcmp(word, help_option.name) == 0) {
        add_option(line, &help_option, "");
        return EXIT_OK;
    }
    for (const command_entry *const *command = parent->subcommands; *command; command++) {
        if (strcmp((*command)->name, word) == 0) {
            line->group = parent == &program ? NULL : parent;
            line->command = *command;
            return EXIT_OK;
        }
    }
    return fail_for_command(line, word);
}

/* An abbreviation is no match: --format must not be taken for --format-file. */
static const option_entry *find_option(const option_set *set, int code, const char *word)
{
    for (int i = 0; i < set->count; i++) {
        const option_entry *option = set->entries[i];
        if (code == FIRST_OPTION + i ? strcspn(word + 2, "=") == strlen(option->name)
                                     : code && code == option->letter)
            return option;
    }
    return NULL;
}

static exit_code take_option(command_line *line, const option_set *set, int found, const char *word)
{
    const bool wrong = found == ':' || found == '?';
    const option_entry *option = find_option(set, wrong ? optopt : found, word);
    if (!option)
        return fail(EXIT_USAGE, "unknown option '%s'%s; see '%s --help'", word,
                    line->command->subcommands ? " before the command" : "", command_words(line));
    if (wrong)
        return fail(EXIT_USAGE, "--%s %s value", option->name,
                    found == ':' ? "needs a" : "takes no");
    add_option(line, option, optarg ? optarg : "");
    return EXIT_OK;
}

static exit_code check_command_line(const command_line *line)
{
    if (option_text(line, &help_option) || option_text(line, &version_option))
        return EXIT_OK;
    if (line->command->subcommands)
        return fail_for_command(line, NULL);
    if (line->operand_count < line->command->least_operands)
        return fail(EXIT_USAGE, "'%s' needs %s", command_words(line), line->command->operands);
    return EXIT_OK;
}

exit_code options_parse(int argc, char **argv, command_line *line)
{
    *line = (command_line){.command = &program,
                           .operands = allocated(calloc((size_t)argc + 1, sizeof(char *)))};
    bool wrong = false;
    for (;;) {
        option_set set = {.letters = "-:"};
        admit_options(&set, &program);
        if (!line->command->subcommands)
            admit_options(&set, line->command);
        const char *word = argv[optind];
        const int found = getopt_long(argc, argv, set.letters, set.names, NULL);
        if (found == -1)
            break;
        wrong |= (found == OPERAND ? take_operand(line, optarg)
                                   : take_option(line, &set, found, word)) != EXIT_OK;
    }
    while (optind < argc) /* after "--" */
        wrong |= take_operand(line, argv[optind++]) != EXIT_OK;
    return wrong ? EXIT_USAGE : check_command_line(line);
}

void options_free(command_line *line)
{
    free((void *)line->operands);
    free(line->options);
}
