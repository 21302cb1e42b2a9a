/* The worker's entries for the CPU matmul, its packer and the probes, which share their data. */
#include "runtime/worker/check.h"
#include "runtime/worker/operation.h"
#include "runtime/worker/timing.h"
#include "templates/pack.h"
#include "templates/probe.h"

static struct {
    const format_entry *format; /* that `check` was made for */
    check_data check;
    timing_data timing;
    matmul_workspace space;
} kept;

static bsk_status ready_check(const worker_task *task)
{
    if (kept.format == task->formats[0])
        return BSK_OK;
    check_data_free(&kept.check);
    const bsk_status status =
        check_data_make(&kept.check, &task->formats[0]->layout, task->target->vector_bytes / 4);
    kept.format = status ? NULL : task->formats[0];
    return status;
}

static matmul_kernel kernel_of(const worker_task *task)
{
    return matmul_bind(task->module, &task->formats[0]->layout, task->target,
                       &task->request->knobs);
}

static void build_multiply(ir_builder *b, const worker_task *task)
{
    const matmul_plan plan =
        matmul_make_plan(&task->formats[0]->layout, task->target, &task->request->knobs);
    matmul_build(b, &plan);
}

static bsk_status check_multiply(const worker_task *task, worker_reply *reply)
{
    const matmul_kernel kernel = kernel_of(task);
    const bsk_status status = ready_check(task);
    return status ? status
                  : check_matmul(task->pool, &kept.space, &kept.check, &kernel, &reply->error,
                                 &reply->error_limit);
}

static bsk_status time_multiply(const worker_task *task, worker_reply *reply)
{
    const matmul_kernel kernel = kernel_of(task);
    return time_matmul(task->pool, &kept.space, &kept.timing, &kernel, task->request, reply);
}

static void build_pack(ir_builder *b, const worker_task *task)
{
    pack_build(b, &task->formats[0]->layout);
}

static bsk_status check_pack(const worker_task *task, worker_reply *reply)
{
    const bsk_status status = ready_check(task);
    return status ? status : check_packer(task->pool, &kept.check, task->module);
}

static void build_probes(ir_builder *b, const worker_task *task)
{
    probe_build(b);
}

static bsk_status time_probes(const worker_task *task, worker_reply *reply)
{
    return measure_ceilings(task->pool, &kept.timing, task->module, task->target->vector_bytes,
                            task->request->cache_bytes, &reply->ceilings);
}

const worker_operation worker_matmul = {"matmul", build_multiply, check_multiply, time_multiply};
const worker_operation worker_pack = {"pack", build_pack, check_pack};
const worker_operation worker_probe = {"probe", build_probes, .time = time_probes};
