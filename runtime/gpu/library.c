#include "runtime/gpu/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "runtime/system/system.h"

static bsk_status open_file(const vendor_library *library, void **handle)
{
    const char *chosen = system_variable(library->variable);
    if (chosen)
        return (*handle = dlopen(chosen, RTLD_NOW | RTLD_LOCAL))
                   ? BSK_OK
                   : FAIL(BSK_UNSUPPORTED, "cannot load %s from %s: %s", library->title,
                          library->variable, dlerror());
    for (const char *const *file = library->files; *file; file++) {
        if ((*handle = dlopen(*file, RTLD_NOW | RTLD_LOCAL)))
            return BSK_OK;
        if (file == library->files)
            set_error("install %s, or set %s to its file (%s)", library->title, library->variable,
                      dlerror());
    }
    return BSK_UNSUPPORTED;
}

static bsk_status load(vendor_library *library)
{
    void *handle;
    const bsk_status status = open_file(library, &handle);
    if (status)
        return status;
    for (size_t i = 0; library->symbols[i]; i++) {
        const void *address = dlsym(handle, library->symbols[i]);
        if (!address)
            return FAIL(BSK_UNSUPPORTED, "%s is too old: it lacks %s", library->title,
                        library->symbols[i]);
        memcpy((char *)library->functions + i * sizeof address, &address, sizeof address);
    }
    library->loaded = true;
    return BSK_OK;
}

bsk_status library_load(vendor_library *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!library->included)
        return FAIL(BSK_UNSUPPORTED, "this build was made with -D%s=disabled", library->option);
    pthread_mutex_lock(&lock);
    const bsk_status status = library->loaded ? BSK_OK : load(library);
    pthread_mutex_unlock(&lock);
    return status;
}
