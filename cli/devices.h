/* Opening a device as the command line and the environment ask. */
#pragma once

#include <bespoke.h>

#include "options.h"

extern const option_entry growth_option;

exit_code device_open(const command_line *line, bsk_context **context);
/* The same, with more parameters. A device or threads in them outrank the line's. */
exit_code device_open_with(const command_line *line, bsk_context_params params,
                           bsk_context **context);
json_t *device_json(const bsk_device_info *info);
void device_print(const json_t *device);
