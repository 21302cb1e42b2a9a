/* The bespoke command. */
#include <bespoke.h>

#include "options.h"

static exit_code run(const command_line *line, json_t *report)
{
    const bool as_text = !option_text(line, &json_option);
    if (option_text(line, &help_option)) {
        json_object_set_new(report, "help", help_text(line));
        if (as_text)
            fputs(text_of(report, "help"), stdout);
        return EXIT_OK;
    }
    json_object_set_new(report, "version", json_string(bsk_version()));
    if (option_text(line, &version_option)) {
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
    code = output_finish(report, option_text(&line, &json_option), code);
    options_free(&line);
    return (int)code;
}
