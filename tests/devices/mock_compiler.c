/* The mock's NVRTC and hipRTC. A program is its binary: the chip's name, and then the source. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jit/gpu/target.h"
#include "runtime/gpu/calls.h"
#include "tests/devices/mock_gpu.h"

typedef const char *const *compiler_texts;

static const char *compiler_explain(int error)
{
    return "invalid";
}

static int compiler_version(int *major, int *minor)
{
    *major = 13;
    *minor = 0;
    return 0;
}

static int compiler_create(void **program, const char *source, const char *name, int count,
                           compiler_texts headers, compiler_texts names)
{
    char *text;
    const bool made = asprintf(&text, "%32s\n%s", "", source) >= 0;
    *program = made ? text : NULL;
    return !made;
}

static int compiler_destroy(void **program)
{
    free(*program);
    return 0;
}

static int compiler_compile(void *program, int count, compiler_texts options)
{
    const char *chip = strchr(options[0], '=') + 1;
    memcpy(program, chip, strnlen(chip, 31));
    const char *refused = getenv("MOCK_GPU_REFUSES");
    return !gpu_target_find(chip) || (refused && strstr((char *)program + 32, refused));
}

static const char *log_text(void)
{
    return getenv("MOCK_GPU_SPILLS") ? "  24 bytes stack frame\nUsed 255 registers"
                                     : "  0 bytes stack frame\nUsed 32 registers";
}

static int compiler_log_size(void *program, size_t *size)
{
    *size = strlen(log_text()) + 1;
    return 0;
}

static int compiler_log(void *program, char *text)
{
    memcpy(text, log_text(), strlen(log_text()) + 1);
    return 0;
}

static int compiler_code_size(void *program, size_t *size)
{
    *size = strlen(program) + 1;
    return 0;
}

static int compiler_code(void *program, char *code)
{
    memcpy(code, program, strlen(program) + 1);
    return 0;
}

#define COMPILER_CALL(name, symbol, result, parameters) EXPORT(compiler_##name, symbol)

// clang-format off
COMPILER_CALLS(COMPILER_CALL, CUDA)
COMPILER_CALLS(COMPILER_CALL, HIP)
// clang-format on
