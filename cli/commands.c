/* The commands, and the options that all of them take. */
#include "options.h"

extern const command_entry devices_command;
extern const command_entry formats_command;
extern const command_entry tune_command;
extern const command_entry bench_command;
extern const command_entry check_command;
extern const command_entry cache_command;
extern const command_entry advise_command;
extern const command_entry report_command;
extern const command_entry emit_command;

static const command_entry *const commands[] = {
    &devices_command, //
    &formats_command, //
    &tune_command,    //
    &bench_command,   //
    &check_command,   //
    &cache_command,   //
    &advise_command,  //
    &report_command,  //
    &emit_command,    //
    NULL,
};

const option_entry device_option = {"device", "NAME",
                                    "a device that 'bespoke devices' lists (default cpu)"};
const option_entry threads_option = {"threads", "N",
                                     "threads to use (default: the physical cores)"};
const option_entry format_file_option = {"format-file", "FILE",
                                         "add the format that FILE describes; may be repeated"};
const option_entry json_option = {"json", NULL, "print one JSON object"};
const option_entry help_option = {"help", NULL, "print this help", 'h'};
const option_entry version_option = {"version", NULL, "print the version"};

const command_entry program = {
    .name = "bespoke",
    .summary = "Generates and tunes quantized-inference kernels for this machine.",
    .subcommands = commands,
    .options = {&device_option, &threads_option, &format_file_option, &json_option, &help_option,
                &version_option},
};
