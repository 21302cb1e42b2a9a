/* Fetching a file of choices over HTTP. */
#pragma once

#include <bespoke.h>

#include "output.h"

enum { DOWNLOAD_BYTES = 256 << 20 }; /* for all of a command's downloads */

bool is_url(const char *name);
/* Fills in the bytes of a source whose name is a URL, up to `room` of them. */
exit_code download(bsk_cache_source *source, double seconds, size_t room);
void download_free(const bsk_cache_source *source);
