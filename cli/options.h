/* The command line: its commands, its options and their help. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <stdint.h>

#include "output.h"

typedef enum {
    OPTION_BUDGET,
    OPTION_FORCE,
    OPTION_FORMAT,
    OPTION_SHAPE,
    OPTION_TOKENS,
    OPTION_DEVICE,
    OPTION_THREADS,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
} option_id;

#define OPTION(name) (1u << OPTION_##name)
#define COMMON_OPTIONS                                                                             \
    (OPTION(DEVICE) | OPTION(THREADS) | OPTION(JSON) | OPTION(HELP) | OPTION(VERSION))

typedef struct {
    const char *name, *value, *help; /* a flag has no value */
} option_entry;

typedef struct command_entry command_entry;

/* What was not given is zero. */
typedef struct {
    const command_entry *command;
    unsigned given; /* a set of OPTION() */
    const char *model, *device, *format;
    int64_t threads, rows, cols, tokens;
    double budget; /* as bsk_tune takes it */
} command_line;

/* A command fills a report, which is printed as JSON or by the command's `print`. */
struct command_entry {
    const char *name, *summary, *details;
    bool takes_model;
    unsigned options; /* besides the common ones */
    exit_code (*run)(const command_line *line, json_t *report);
    void (*print)(const json_t *report);
};

extern const option_entry option_table[OPTION_COUNT];
extern const command_entry *const command_table[]; /* ends with NULL */
extern const command_entry devices_command, tune_command, bench_command, check_command;

/* Reads on after a mistake, so that `given` says whether to report it in JSON. */
exit_code options_parse(int argc, char **argv, command_line *line);
/* For one command, or with NULL for the program. */
json_t *help_text(const command_entry *command);

#endif
