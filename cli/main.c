/* The bespoke command. */
#include <bespoke.h>

#include "options.h"

static exit_code run(const command_line *line, json_t *report)
{
    const bool as_text = !(line->given & OPTION(JSON));
    if (line->given & OPTION(HELP)) {
        json_object_set_new(report, "help", help_text(line->command));
        if (as_text)
            fputs(text_of(report, "help"), stdout);
        return EXIT_OK;
    }
    json_object_set_new(report, "version", json_string(bsk_version()));
    if (line->given & OPTION(VERSION)) {
        if (as_text)
            printf("bespoke %s\n", bsk_version());
        return EXIT_OK;
    }
    const exit_code code = line->command->run(line, report);
    if (as_text)
        line->command->print(report);
    return code;
}

int main(int argc, char **argv)
{
    output_start();
    json_t *report = json_object();
    command_line line;
    exit_code code = options_parse(argc, argv, &line);
    if (!code)
        code = run(&line, report);
    return (int)output_finish(report, line.given & OPTION(JSON), code);
}
