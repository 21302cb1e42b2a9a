/* In place of gccjit.c, in a build that leaves libgccjit out. */
#include <stdio.h>

#include "jit/gccjit.h"

bool gccjit_compile(const ir_builder *module, const char *path, char *error, size_t error_size)
{
    snprintf(error, error_size,
             "CPU kernels need libgccjit, and this build was made with -Dgccjit=disabled");
    return false;
}

bool gccjit_assembly(const ir_builder *module, const char *path, char *error, size_t error_size)
{
    return gccjit_compile(module, path, error, error_size);
}

void gccjit_describe(char *text, size_t size)
{
    snprintf(text, size, "none");
}
