#include "runtime/gpu/compile.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/calls.h"
#include "runtime/gpu/library.h"
#include "runtime/gpu/options.h"

typedef int compiler_error;
typedef void *compiler_program;
typedef const char *const *compiler_texts;

typedef struct {
    COMPILER_CALLS(AS_MEMBER, CUDA)
} compiler_calls;

static compiler_calls nvrtc, hiprtc;
static struct {
    OCLOC_CALLS(AS_MEMBER)
} ocloc;

static vendor_library libraries[GPU_DIALECTS] = {
    [GPU_CUDA] = {"NVRTC, from the CUDA toolkit", "cuda", WITH_CUDA, "BESPOKE_NVRTC",
                  NAMES("libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"),
                  (const char *const[]){COMPILER_CALLS(AS_SYMBOL, CUDA) NULL}, &nvrtc},
    [GPU_HIP] = {"hipRTC, from ROCm", "hip", WITH_HIP, "BESPOKE_HIPRTC",
                 NAMES("libhiprtc.so.7", "libhiprtc.so.6", "/opt/rocm/lib/libhiprtc.so"),
                 (const char *const[]){COMPILER_CALLS(AS_SYMBOL, HIP) NULL}, &hiprtc},
    [GPU_OPENCL] = {"Intel's ocloc", "opencl", WITH_OPENCL, "BESPOKE_OCLOC", NAMES("libocloc.so"),
                    (const char *const[]){OCLOC_CALLS(AS_SYMBOL) NULL}, &ocloc},
};

/* The largest number that follows these words in a log, or -1. */
static int largest_after(const char *log, const char *words)
{
    long largest = -1;
    for (const char *at = log; (at = strstr(at, words));) {
        const long number = strtol(at += strlen(words), NULL, 10);
        largest = number > largest ? number : largest;
    }
    return (int)largest;
}

/* NVRTC names a function, and starts the next line with the size of its stack frame. */
static int largest_stack_frame(const char *log)
{
    long largest = -1;
    for (const char *at = log; (at = strstr(at, " bytes stack frame")); at++) {
        const char *number = at;
        while (number > log && isdigit((unsigned char)number[-1]))
            number--;
        const long bytes = strtol(number, NULL, 10);
        largest = bytes > largest ? bytes : largest;
    }
    return (int)largest;
}

/* Intel's compiler speaks only of a kernel that spills, and counts registers of a word a thread. */
static void read_log(const gpu_target *target, const char *log, gpu_report *report)
{
    if (target->dialect == GPU_CUDA) {
        report->registers = largest_after(log, "Used ");
        report->spill_bytes = largest_stack_frame(log);
    } else if (target->dialect == GPU_HIP) {
        report->registers = largest_after(log, " VGPRs: ");
        report->spill_bytes = largest_after(log, "ScratchSize [bytes/lane]: ");
    } else {
        const int spilled = largest_after(log, "spilled around ");
        report->registers = largest_after(log, " allocated ");
        report->spill_bytes = spilled > 0 ? 4 * spilled : target->unit ? 0 : -1;
    }
}

/* Frees the log. After a failure, the last error says why in case the log does not. */
static bsk_status conclude(const gpu_target *target, bsk_status status, char *log,
                           gpu_report *report)
{
    const char *error = log ? strstr(log, "error") : NULL;
    if (status)
        set_error("%s failed: %.300s", report->compiler,
                  error         ? error
                  : log && *log ? log
                                : bsk_last_error());
    else
        read_log(target, log ? log : "", report);
    if (status && error)
        set_error("%.*s", (int)strcspn(bsk_last_error(), "\n"), bsk_last_error());
    free(log);
    return status;
}

/* From malloc, with a zero byte after it; or NULL. */
static char *fetch(compiler_program program, compiler_error (*measure)(compiler_program, size_t *),
                   compiler_error (*read)(compiler_program, char *), size_t *size)
{
    char *bytes = measure(program, size) || !*size ? NULL : calloc(1, *size + 1);
    if (bytes && read(program, bytes)) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

static bsk_status run_compiler(const compiler_calls *calls, const char *source,
                               const char *const *options, kernel_binary *binary, char **log)
{
    int count = 0;
    while (options[count])
        count++;
    compiler_program program;
    compiler_error error = calls->create(&program, source, "kernel", 0, NULL, NULL);
    if (error)
        return FAIL(BSK_NO_KERNEL, "%s", calls->explain(error));
    error = calls->compile(program, count, options);
    size_t size;
    *log = fetch(program, calls->log_size, calls->log, &size);
    char *code = error ? NULL : fetch(program, calls->code_size, calls->code, &size);
    calls->destroy(&program);
    if (!code)
        return FAIL(BSK_NO_KERNEL, "%s", error ? calls->explain(error) : "it made no code");
    *binary = (kernel_binary){code, size};
    return BSK_OK;
}

/* A table whose name ends in "a" uses instructions that only that name allows. Since 12.9, NVRTC
 * may answer from a cache, and then reports nothing. Left to itself, it spills a few registers so
 * that one more block fits a processor: such a kernel is compiled again, with leave to fit one. */
static bsk_status with_nvrtc(const gpu_target *target, const char *chip, const char *source,
                             kernel_binary *binary, char **log, gpu_report *report)
{
    int major = 0, minor = 0;
    nvrtc.version(&major, &minor);
    snprintf(report->compiler, sizeof report->compiler, "NVRTC %d.%d", major, minor);
    char architecture[64];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s",
             target->name[strlen(target->name) - 1] == 'a' ? target->name : chip);
    const char *no_cache = 100 * major + minor >= 1209 ? "--no-cache" : NULL;
    const char *options[] = {architecture, "--ptxas-options=-v", "-DROOMY=0", no_cache, NULL};
    const bsk_status status = run_compiler(&nvrtc, source, options, binary, log);
    if (status || !*log || largest_stack_frame(*log) <= 0 ||
        largest_after(*log, "Used ") >= target->registers)
        return status;
    free(binary->bytes);
    free(*log);
    *binary = (kernel_binary){0};
    *log = NULL;
    options[2] = "-DROOMY=1";
    return run_compiler(&nvrtc, source, options, binary, log);
}

static bsk_status with_hiprtc(const gpu_target *target, const char *chip, const char *source,
                              kernel_binary *binary, char **log, gpu_report *report)
{
    snprintf(report->compiler, sizeof report->compiler, "hipRTC");
    char architecture[64];
    snprintf(architecture, sizeof architecture, "--offload-arch=%s", chip);
    return run_compiler(&hiprtc, source,
                        NAMES(architecture, "-O3", "--hiprtc-no-builtin-header",
                              "-Rpass-analysis=kernel-resource-usage"),
                        binary, log);
}

static void *copy_of(const uint8_t *bytes, uint64_t size)
{
    void *copy = calloc(1, size + 1);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

static bsk_status with_ocloc(const gpu_target *target, const char *chip, const char *source,
                             kernel_binary *binary, char **log, gpu_report *report)
{
    snprintf(report->compiler, sizeof report->compiler, "ocloc");
    const char *arguments[] = {"ocloc", "compile", "-file", "kernel.cl", "-device", chip};
    uint32_t count = 0;
    uint8_t **outputs = NULL;
    uint64_t *sizes = NULL;
    char **names = NULL;
    const int error =
        ocloc.invoke(sizeof arguments / sizeof *arguments, arguments, 1,
                     (const uint8_t *[]){(const uint8_t *)source}, (uint64_t[]){strlen(source) + 1},
                     &arguments[3], 0, NULL, NULL, NULL, &count, &outputs, &sizes, &names);
    kernel_binary found = {0};
    for (uint32_t i = 0; i < count; i++) {
        if (!*log && strcmp(names[i], "stdout.log") == 0)
            *log = copy_of(outputs[i], sizes[i]);
        else if (!error && !found.bytes && (strstr(names[i], ".bin") || strstr(names[i], ".ar")))
            found = (kernel_binary){copy_of(outputs[i], sizes[i]), sizes[i]};
    }
    ocloc.release(&count, &outputs, &sizes, &names);
    if (!found.bytes)
        return FAIL(BSK_NO_KERNEL, "it made no code, and gave status %d", error);
    *binary = found;
    return BSK_OK;
}

bsk_status gpu_compile(const gpu_target *target, const char *chip, const char *source,
                       kernel_binary *binary, gpu_report *report)
{
    *report = (gpu_report){-1, -1};
    bsk_status status = library_load(&libraries[target->dialect]);
    if (status)
        return status;
    char *log = NULL;
    status =
        (target->dialect == GPU_CUDA  ? with_nvrtc
         : target->dialect == GPU_HIP ? with_hiprtc
                                      : with_ocloc)(target, chip, source, binary, &log, report);
    return conclude(target, status, log, report);
}

bsk_status gpu_compile_on(gpu_device *device, const char *source, kernel_binary *binary,
                          gpu_report *report)
{
    *report = (gpu_report){-1, -1};
    snprintf(report->compiler, sizeof report->compiler, "OpenCL driver %s", device->driver);
    char *log = NULL;
    const bsk_status status = device->backend->compile(device, source, binary, &log);
    return conclude(device->target, status, log, report);
}
