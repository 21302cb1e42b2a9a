/* The report as one HTML page, with no script and nothing to fetch. */
#pragma once

#include <stdio.h>

#include "output.h"

/* `subject` is the title for a report without a model. */
void page_write(FILE *out, const json_t *report, const char *subject);
