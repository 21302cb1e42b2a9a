/* The formats that a command knows: the built-in ones, then those of --format-file. */
#pragma once

#include <bespoke.h>

#include "options.h"

exit_code formats_load(const command_line *line, bsk_context *context);
/* Their names in turn, then NULL. */
const char *formats_name(int index);
/* The file that a format came from, or NULL. */
const char *formats_file(const char *name);
