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

static bsk_status lower(ir_builder *module, bool as_text, kernel_binary *binary)
{
    char error[MESSAGE_SIZE];
    code_file file;
    const bool opened = code_file_open(&file);
    bsk_status status;
    if (!opened)
        status = FAIL(BSK_NO_KERNEL, "cannot make a file for a kernel: %s", strerror(errno));
    else if (ir_finish(module))
        status = FAIL(BSK_NO_KERNEL, "a template made bad IR: %s", module->error);
    else if (!(as_text ? gccjit_assembly : gccjit_compile)(module, file.path, error, sizeof error))
        status = FAIL(BSK_NO_KERNEL, "%s", error);
    else
        status = read_back(file.descriptor, binary);
    if (opened)
        code_file_close(&file);
    ir_free(module);
    return status;
}

bsk_status compile_module(ir_builder *module, kernel_binary *binary)
{
    return lower(module, false, binary);
}

bsk_status assemble_module(ir_builder *module, kernel_binary *text)
{
    return lower(module, true, text);
}
