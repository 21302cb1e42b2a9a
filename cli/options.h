/* The command line. Each command declares its options and operands in its own file. */
#pragma once

#include <stdint.h>

#include "output.h"

enum { MAX_OPTIONS = 12, ANY_NUMBER = 1 << 20 };

/* An option is known by its address. It may be given more than once. */
typedef struct {
    const char *name, *value, *help; /* a flag has no value */
    char letter;                     /* its short form, if any */
} option_entry;

typedef struct command_entry command_entry;

typedef struct {
    const command_entry *group, *command; /* `group` is set for a subcommand */
    const char **operands;                /* ends with NULL */
    int operand_count, option_count;
    struct given_option {
        const option_entry *option;
        const char *value;
    } * options;
} command_line;

/* A command fills a report, which is printed as JSON or by the command's `print`. One that has
 * subcommands needs only a name and a summary besides. */
struct command_entry {
    const char *name, *summary, *details;
    const command_entry *const *subcommands; /* ends with NULL */
    const char *operands;                    /* as the help shows them */
    int least_operands, most_operands;
    const option_entry *options[MAX_OPTIONS]; /* besides the common ones */
    exit_code (*run)(const command_line *line, json_t *report);
    void (*print)(const json_t *report);
};

/* Its subcommands are the commands, and its options are the common ones. */
extern const command_entry program;
extern const option_entry device_option, threads_option, format_file_option, json_option,
    help_option, version_option;

/* Reads on after a mistake, so that the line says whether to report it in JSON. Free the line even
 * on failure. */
exit_code options_parse(int argc, char **argv, command_line *line);
void options_free(command_line *line);

/* The values in turn, then NULL. That of a flag is "". */
const char *option_nth(const command_line *line, const option_entry *option, int index);
/* The last value, or NULL. */
const char *option_text(const command_line *line, const option_entry *option);
/* These leave the result alone if the option was not given. A count is from 1 to `most`. */
exit_code option_count(const command_line *line, const option_entry *option, int64_t most,
                       int64_t *count);
exit_code option_seconds(const command_line *line, const option_entry *option, double *seconds);
/* Digits for a number from 1 to `most`. Returns what follows them, or NULL. */
const char *scan_count(const char *text, int64_t most, int64_t *count);

/* The words that name the line's command, such as "bespoke cache list". Valid until the next call.
 */
const char *command_words(const command_line *line);
json_t *help_text(const command_line *line);
