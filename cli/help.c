/* Help, from the commands' own entries. */
#include <stdlib.h>

#include "options.h"

static void write_options(FILE *out, const command_entry *command)
{
    for (int i = 0; i < MAX_OPTIONS && command->options[i]; i++) {
        const option_entry *option = command->options[i];
        char usage[48];
        snprintf(usage, sizeof usage, "--%s%s%.1s %s", option->name, option->letter ? ", -" : "",
                 &option->letter, option->value ? option->value : "");
        fprintf(out, "  %-20s %s\n", usage, option->help);
    }
}

json_t *help_text(const command_line *line)
{
    const command_entry *command = line->command;
    const char *operands = command->subcommands ? "COMMAND" : command->operands;
    char *text;
    size_t size;
    FILE *out = allocated(open_memstream(&text, &size));
    fprintf(out, "Usage: %s%s%s [OPTIONS]\n\n%s\n%s", command_words(line), operands ? " " : "",
            operands ? operands : "", command->summary, command->details ? command->details : "");
    if (command->subcommands) {
        fputs("\nCommands:\n", out);
        for (const command_entry *const *each = command->subcommands; *each; each++)
            fprintf(out, "  %-9s%s\n", (*each)->name, (*each)->summary);
    }
    fputs("\nOptions:\n", out);
    if (!command->subcommands)
        write_options(out, command);
    write_options(out, &program);
    if (command->subcommands)
        fprintf(out, "\n'%s COMMAND --help' describes a command.\n", command_words(line));
    fclose(out);
    json_t *help = json_string(text);
    free(text);
    return help;
}
