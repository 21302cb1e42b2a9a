/* The formats that a command knows: the built-in ones, then those of --format-file. */
#ifndef CLI_FORMATS_H
#define CLI_FORMATS_H

#include <bespoke.h>

#include "options.h"

exit_code formats_load(const command_line *line, bsk_context *context);
/* Their names in turn, then NULL. */
const char *formats_name(int index);
/* The file that a format came from, or NULL. */
const char *formats_file(const char *name);
/* Bytes a weight, in one of those formats or a type of GGUF; else 0. */
double formats_weight_bytes(const char *name);

#endif
