#include "runtime/worker/compile.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit/gccjit.h"

static bsk_status read_back(int file, kernel_binary *binary)
{
    const off_t size = lseek(file, 0, SEEK_END);
    void *bytes = size > 0 ? malloc((size_t)size) : NULL;
    if (!bytes || pread(file, bytes, (size_t)size, 0) != size) {
        free(bytes);
        return FAIL(BSK_NO_KERNEL, "cannot read the compiler's output");
    }
    *binary = (kernel_binary){bytes, (size_t)size};
    return BSK_OK;
}

bsk_status compile_module(ir_builder *module, kernel_binary *binary)
{
    char path[MEMORY_PATH], error[MESSAGE_SIZE];
    const int file = memory_file(path);
    bsk_status status;
    if (file < 0)
        status = FAIL(BSK_NO_KERNEL, "cannot make a file in memory: %s", strerror(errno));
    else if (ir_finish(module))
        status = FAIL(BSK_NO_KERNEL, "a template made bad IR: %s", module->error);
    else if (!gccjit_compile(module, path, error, sizeof error))
        status = FAIL(BSK_NO_KERNEL, "%s", error);
    else
        status = read_back(file, binary);
    if (file >= 0)
        close(file);
    ir_free(module);
    return status;
}
