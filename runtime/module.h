/* Compiled code, loaded from memory. */
#pragma once

#include "runtime/base.h"
#include "runtime/system/system.h"

typedef union {
    int64_t number;
    const void *pointer;
} kernel_arg;

typedef void kernel_function(const kernel_arg *arguments);

typedef struct {
    void *bytes; /* from malloc */
    size_t size;
} kernel_binary;

typedef struct {
    void *handle; /* NULL when nothing is loaded */
    code_file file;
} code_module;

bsk_status module_load(const kernel_binary *binary, code_module *module);
kernel_function *module_function(const code_module *module, const char *name);
void module_unload(code_module *module);
