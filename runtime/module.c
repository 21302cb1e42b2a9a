#include "runtime/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* dlopen answers a path that it knows with the old library. So the file keeps its path for as long
 * as the code is loaded. */
bsk_status module_load(const kernel_binary *binary, code_module *module)
{
    const code_file *file = &module->file;
    module->handle = NULL;
    if (!code_file_open(&module->file))
        return FAIL(BSK_NO_KERNEL, "cannot make a file for a kernel: %s", strerror(errno));
    const bool written =
        write(file->descriptor, binary->bytes, binary->size) == (ssize_t)binary->size;
    if (written && (module->handle = dlopen(file->path, RTLD_NOW | RTLD_LOCAL)))
        return BSK_OK;
    set_error("cannot load a kernel: %s", written ? dlerror() : strerror(errno));
    code_file_close(file);
    return BSK_NO_KERNEL;
}

kernel_function *module_function(const code_module *module, const char *name)
{
    kernel_function *function;
    const void *address = dlsym(module->handle, name);
    memcpy(&function, &address, sizeof function);
    return function;
}

void module_unload(code_module *module)
{
    if (!module->handle)
        return;
    dlclose(module->handle);
    code_file_close(&module->file);
    module->handle = NULL;
}
