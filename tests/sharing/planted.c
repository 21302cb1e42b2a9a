/* Makes a worker in which every matmul kernel but a default has the fault that $PLANTED names. If
 * $PLANTED_NOTE is set, the worker writes its process id there when it meets one. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/launch.h"

typedef matmul_kernel binder(const code_module *module, const packed_layout *layout,
                             const jit_target *target, const matmul_knobs *knobs);
binder __real_matmul_bind, __wrap_matmul_bind;

static kernel_function *sound;

static void hang(const kernel_arg *arguments)
{
    for (;;)
        pause();
}

static void fault(const kernel_arg *arguments)
{
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static void skip_half(const kernel_arg *arguments)
{
    kernel_arg changed[MULTIPLY_ARGS];
    memcpy(changed, arguments, sizeof changed);
    changed[MULTIPLY_ROWS].number = (changed[MULTIPLY_ROWS].number + 1) / 2;
    sound(changed);
}

static bool is_default(const packed_layout *layout, const jit_target *target,
                       const matmul_knobs *knobs)
{
    const matmul_knobs code = matmul_code_knobs(knobs);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        const matmul_knobs usual = matmul_default_knobs(&(matmul_problem){layout, target, bucket}),
                           usual_code = matmul_code_knobs(&usual);
        if (knobs_equal(&code, &usual_code))
            return true;
    }
    return false;
}

matmul_kernel __wrap_matmul_bind(const code_module *module, const packed_layout *layout,
                                 const jit_target *target, const matmul_knobs *knobs)
{
    matmul_kernel kernel = __real_matmul_bind(module, layout, target, knobs);
    const char *planted = getenv("PLANTED"), *path = getenv("PLANTED_NOTE");
    if (!planted || is_default(layout, target, knobs))
        return kernel;
    FILE *note = path ? fopen(path, "w") : NULL;
    if (note) {
        fprintf(note, "%d\n", (int)getpid());
        fclose(note);
    }
    sound = kernel.multiply;
    kernel.multiply = !strcmp(planted, "hang")    ? hang
                      : !strcmp(planted, "fault") ? fault
                                                  : skip_half;
    return kernel;
}
