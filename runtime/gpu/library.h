/* Vendors' libraries, loaded at run time so that one build runs with all, some or none of them. */
#pragma once

#include "runtime/base.h"

typedef struct {
    const char *title;  /* what to install */
    const char *option; /* the build option that includes it */
    bool included;
    const char *variable;       /* may name its file */
    const char *const *files;   /* else these are tried, up to a NULL */
    const char *const *symbols; /* up to a NULL */
    void *functions;            /* a struct with a pointer for each symbol, in order */
    bool loaded;
} vendor_library;

/* Fills `functions` once, or fails with BSK_UNSUPPORTED and says what is missing. Thread-safe.
 * A library is never unloaded: drivers keep threads. */
bsk_status library_load(vendor_library *library);

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
