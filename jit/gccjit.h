/* Lowers IR through libgccjit. Only the worker links this: the compiler leaks and may abort. */
#pragma once

#include <stddef.h>

#include "jit/ir.h"

/* Writes the module to `path` as a shared object that depends on nothing. */
bool gccjit_compile(const ir_builder *module, const char *path, char *error, size_t error_size);
/* Writes it as assembly text. For both, its target must be native; the CPU need not run it. */
bool gccjit_assembly(const ir_builder *module, const char *path, char *error, size_t error_size);

/* The compiler's name and version. */
void gccjit_describe(char *text, size_t size);
