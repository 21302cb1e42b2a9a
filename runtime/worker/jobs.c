#include "runtime/worker/jobs.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "jit/gccjit.h"
#include "jit/gpu/print.h"
#include "runtime/worker/compile.h"

enum { KEPT_PROGRAMS = 16 }; /* more than race at once */

typedef struct {
    uint64_t hash, last_use;
    gpu_program *program;
} kept_program;

static gpu_device *gpu;
static kept_program programs[KEPT_PROGRAMS];

static bsk_status open_gpu(const worker_request *request)
{
    if (gpu || !gpu_open(request->device, NULL, &gpu))
        return BSK_OK;
    return FAIL(BSK_NO_KERNEL, "the worker cannot use the GPU: %s", bsk_last_error());
}

static bsk_status compile_source(const worker_task *task, const char *source, kernel_binary *binary,
                                 gpu_report *report)
{
    const worker_request *request = task->request;
    if (task->gpu_target->dialect != GPU_OPENCL || !request->device[0])
        return gpu_compile(task->gpu_target, request->target, source, binary, report);
    const bsk_status status = open_gpu(request);
    return status ? status : gpu_compile_on(gpu, source, binary, report);
}

static bsk_status compile_for_gpu(const worker_task *task, ir_builder *b, kernel_binary *binary,
                                  gpu_report *report)
{
    char *source = gpu_print(b, task->gpu_target);
    bsk_status status =
        source ? BSK_OK : FAIL(BSK_NO_KERNEL, "a template made bad IR: %s", b->error);
    ir_free(b);
    if (source && task->request->job == JOB_PRINT) {
        *binary = (kernel_binary){source, strlen(source)};
        return BSK_OK;
    }
    if (source)
        status = compile_source(task, source, binary, report);
    free(source);
    /* To an app that wants to run it, a missing compiler is a missing kernel. */
    return status == BSK_UNSUPPORTED && task->request->device[0] ? BSK_NO_KERNEL : status;
}

bsk_status job_compile(const worker_operation *op, const worker_task *task, kernel_binary *binary,
                       worker_reply *reply)
{
    ir_builder b;
    ir_init(&b, task->target);
    op->build(&b, task);
    if (task->gpu_target)
        return compile_for_gpu(task, &b, binary, &reply->report);
    reply->report = (gpu_report){-1, -1};
    gccjit_describe(reply->report.compiler, sizeof reply->report.compiler);
    return (task->request->job == JOB_PRINT ? assemble_module : compile_module)(&b, binary);
}

/* Loading can take longer than a sample, so the programs that were used last stay. */
static bsk_status load_program(const kernel_binary *binary, gpu_program **program, bool *first_use)
{
    static uint64_t uses;
    const uint64_t hash = XXH3_64bits(binary->bytes, binary->size);
    kept_program *kept = programs;
    for (kept_program *other = programs; other < programs + KEPT_PROGRAMS; other++)
        if (other->hash == hash || (kept->hash != hash && other->last_use < kept->last_use))
            kept = other;
    if ((*first_use = kept->hash != hash)) {
        gpu_program_unload(kept->program);
        *kept = (kept_program){0};
        const bsk_status status = gpu_program_load(gpu, binary, &kept->program);
        if (status)
            return status;
    }
    *kept = (kept_program){hash, ++uses, kept->program};
    *program = kept->program;
    return BSK_OK;
}

typedef bsk_status job_body(const worker_task *task, worker_reply *reply);

static bsk_status run_on_gpu(job_body *body, worker_task task, const kernel_binary *binary,
                             const kernel_binary *packer, worker_reply *reply)
{
    bsk_status status = open_gpu(task.request);
    task.gpu = gpu;
    if (!status && packer->size)
        status = load_program(packer, &task.packer, &task.first_use);
    if (!status)
        status = load_program(binary, &task.program, &task.first_use);
    if (!status)
        status = body(&task, reply);
    reply->no_device = !gpu || status == BSK_NO_MEMORY;
    reply->spent = gpu && gpu->failed;
    return status == BSK_DEVICE_FAILED ? BSK_NO_KERNEL : status;
}

bsk_status job_run(const worker_operation *op, worker_task task, const kernel_binary *binary,
                   const kernel_binary *packer, worker_reply *reply)
{
    job_body *body = task.request->job == JOB_TIME ? op->time : op->check;
    if (task.gpu_target)
        return run_on_gpu(body, task, binary, packer, reply);
    if (!cpu_runs(task.target))
        return FAIL(BSK_UNSUPPORTED, "the worker cannot run %s kernels", task.target->name);
    code_module module = {0};
    task.module = &module;
    bsk_status status = module_load(binary, &module);
    if (!status)
        status = body(&task, reply);
    module_unload(&module);
    return status;
}
