/* Help, from the tables of commands and options. */
#include <stdlib.h>

#include "options.h"

static void write_options(FILE *out, unsigned options)
{
    fputs("\nOptions:\n", out);
    for (option_id id = 0; id < OPTION_COUNT; id++) {
        const option_entry *option = &option_table[id];
        char usage[32];
        snprintf(usage, sizeof usage, "--%s %s", option->name, option->value ? option->value : "");
        if (options & 1u << id)
            fprintf(out, "  %-19s%s\n", usage, option->help);
    }
}

static void write_overview(FILE *out)
{
    fputs("Usage: bespoke COMMAND [OPTIONS]\n\n"
          "Generates and tunes quantized matmul kernels for this machine.\n\nCommands:\n",
          out);
    for (const command_entry *const *command = command_table; *command; command++)
        fprintf(out, "  %-9s%s\n", (*command)->name, (*command)->summary);
    write_options(out, COMMON_OPTIONS);
    fputs("\n'bespoke COMMAND --help' describes a command.\n", out);
}

json_t *help_text(const command_entry *command)
{
    char *text;
    size_t size;
    FILE *out = allocated(open_memstream(&text, &size));
    if (command) {
        fprintf(out, "Usage: bespoke %s%s [OPTIONS]\n\n%s\n%s", command->name,
                command->takes_model ? " [MODEL.gguf]" : "", command->summary, command->details);
        write_options(out, command->options | COMMON_OPTIONS);
    } else {
        write_overview(out);
    }
    fclose(out);
    json_t *help = json_string(text);
    free(text);
    return help;
}
