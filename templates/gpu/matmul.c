#include "templates/gpu/output.h"

/* A thread adds the shares of one output. */
static void build_combine(ir_builder *b)
{
    gpu_function(b, "combine", SMALL_BLOCK);
    gpu_apply0(b, GPU_ADMIT_NEXT);
    gpu_apply0(b, GPU_AWAIT_INPUTS);
    const ir_val token = gpu_apply0(b, GPU_BLOCK_Y), thread = gpu_apply0(b, GPU_THREAD);
    const ir_val row = ir_element(b, thread, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, SMALL_BLOCK));
    const ir_val shares = gpu_count(b, ARG_SHARE_COUNT), offset = ir_immediate(b, IR_MUL, row, 4);
    ir_if_less(b, row, gpu_count(b, ARG_ROWS));
    ir_val sum = {0};
    for (int i = 0; i < MAX_SHARES; i++) { /* without branches, so that all loads are in flight */
        const ir_val share = gpu_int(b, i);
        const ir_val line =
            share_outputs(b, ir_choose(b, share, shares, share, gpu_int(b, 0)), token);
        const ir_val value =
            ir_load(b, ir_scalar(IR_F32), ir_at(ir_binary(b, IR_ADD, line, offset), 0));
        sum = ir_combine(b, IR_ADD, sum, ir_choose(b, share, shares, value, gpu_float(b, 0)));
    }
    ir_store(b, ir_at(ir_binary(b, IR_ADD, token_outputs(b, token), offset), 0), sum);
    ir_end(b);
    ir_end(b);
}

void gpu_matmul_build(ir_builder *b, const gpu_plan *plan)
{
    static void (*const skeletons[])(gpu_thread *) = {build_gpu_stream, build_gpu_tile,
                                                      build_gpu_warpgroup};
    if (knob_of(plan, GPU_KNOB_PREPARE) == PREPARE_SEPARATE)
        build_gpu_prepare(b, plan);
    gpu_thread thread;
    gpu_start_thread(&thread, b, plan);
    skeletons[knob_of(plan, GPU_KNOB_SKELETON)](&thread);
    ir_end(b);
    build_combine(b);
}
