#include "runtime/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int memory_file(char path[MEMORY_PATH])
{
    const int file = memfd_create("bespoke-kernel", MFD_CLOEXEC);
    snprintf(path, MEMORY_PATH, "/proc/self/fd/%d", file);
    return file;
}

/* dlopen answers a path that it knows with the old library. So the descriptor, which is in the
 * path, stays open for as long as the code is loaded. */
bsk_status module_load(const kernel_binary *binary, code_module *module)
{
    char path[MEMORY_PATH];
    *module = (code_module){.file = memory_file(path)};
    if (module->file < 0)
        return FAIL(BSK_NO_KERNEL, "cannot make a file in memory for a kernel: %s",
                    strerror(errno));
    const bool written = write(module->file, binary->bytes, binary->size) == (ssize_t)binary->size;
    if (written && (module->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        return BSK_OK;
    set_error("cannot load a kernel: %s", written ? dlerror() : strerror(errno));
    close(module->file);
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
    close(module->file);
    module->handle = NULL;
}
