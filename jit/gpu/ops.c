#include "jit/gpu/ops.h"

#include <string.h>

const gpu_op_info gpu_ops[GPU_OPS] = {
    [GPU_THREAD] = {"THREAD", "", true, IR_I32},
    [GPU_BLOCK_X] = {"BLOCK_X", "", true, IR_I32},
    [GPU_BLOCK_Y] = {"BLOCK_Y", "", true, IR_I32},
    [GPU_BLOCK_Z] = {"BLOCK_Z", "", true, IR_I32},
    [GPU_BARRIER] = {"BARRIER", ""},
    [GPU_UNIFORM] = {"UNIFORM", "x", true, IR_I32},
    [GPU_TO_FLOAT] = {"TO_FLOAT", "x", true, IR_F32},
    [GPU_FROM_F16] = {"FROM_F16", "x", true, IR_F32},
    [GPU_ROUND] = {"ROUND", "x", true, IR_I32},
    [GPU_FMA] = {"FMA", "xyz", true, IR_F32},
    [GPU_DOT4] = {"DOT4", "xyz", true, IR_I32},
    [GPU_PERMUTE] = {"PERMUTE", "xyz", true, IR_U32},
    [GPU_POPCOUNT] = {"POPCOUNT", "x", true, IR_U32},
    [GPU_PACK_BF16] = {"PACK_BF16", "xy", true, IR_U32},
    [GPU_STREAM] = {"STREAM", "p", true, IR_U32, 4},
    [GPU_AWAIT_INPUTS] = {"AWAIT_INPUTS", ""},
    [GPU_ADMIT_NEXT] = {"ADMIT_NEXT", ""},
    [GPU_KEEP_ORDER] = {"KEEP_ORDER", ""},
    [GPU_PREFETCH] = {"PREFETCH", "x"},
    [GPU_SHUFFLE] = {"SHUFFLE", "xy", true, IR_U32},
    [GPU_PACK_F16] = {"PACK_F16", "xy", true, IR_U32},
    [GPU_SUB_F16X2] = {"SUB_F16X2", "xy", true, IR_U32},
    [GPU_FMA_F16X2] = {"FMA_F16X2", "xyz", true, IR_U32},
    [GPU_COPY] = {"COPY", "xy"},
    [GPU_COPY_COMMIT] = {"COPY_COMMIT", ""},
    [GPU_COPY_WAIT] = {"COPY_WAIT", "x"},
    [GPU_GATE_INIT] = {"GATE_INIT", "xy"},
    [GPU_GATE_ARRIVE] = {"GATE_ARRIVE", "x"},
    [GPU_GATE_EXPECT] = {"GATE_EXPECT", "xy"},
    [GPU_GATE_WAIT] = {"GATE_WAIT", "xy"},
    [GPU_BULK_COPY] = {"BULK_COPY", "xyzw"},
    [GPU_YIELD_REGISTERS] = {"YIELD_REGISTERS", "x"},
    [GPU_CLAIM_REGISTERS] = {"CLAIM_REGISTERS", "x"},
    [GPU_MATRIX_F16] = {"MATRIX_F16"},
    [GPU_MATRIX_BF16] = {"MATRIX_BF16"},
    [GPU_MATRIX_I8] = {"MATRIX_I8"},
    [GPU_WARPGROUP_F16] = {"WARPGROUP_F16"},
    [GPU_WARPGROUP_BF16] = {"WARPGROUP_BF16"},
};

void gpu_function(ir_builder *b, const char *name, int threads)
{
    ir_function(b, name);
    if (!b->error)
        b->nodes[b->count - 1].imm = threads;
}

ir_val gpu_call(ir_builder *b, gpu_op op, const ir_val *operands, int count)
{
    const gpu_op_info *info = &gpu_ops[op];
    if (info->operands && (int)strlen(info->operands) != count)
        ir_fail(b, "a GPU operation has the wrong number of operands");
    for (int i = 0; i < count; i++)
        if (!operands[i].id)
            ir_fail(b, "an operand is missing");
    const int first = count ? ir_list(b, operands, count) : b->list_count;
    ir_list(b, &(ir_val){0}, 1);
    const ir_type type = {info->result, info->lanes ? info->lanes : 1};
    return ir_emit(b, (ir_node){.op = IR_GPU, .type = type, .imm = first, .gpu = (int)op});
}

ir_val gpu_apply0(ir_builder *b, gpu_op op)
{
    return gpu_call(b, op, NULL, 0);
}

ir_val gpu_apply1(ir_builder *b, gpu_op op, ir_val x)
{
    return gpu_call(b, op, &x, 1);
}

ir_val gpu_apply2(ir_builder *b, gpu_op op, ir_val x, ir_val y)
{
    return gpu_call(b, op, (ir_val[]){x, y}, 2);
}

ir_val gpu_apply3(ir_builder *b, gpu_op op, ir_val x, ir_val y, ir_val z)
{
    return gpu_call(b, op, (ir_val[]){x, y, z}, 3);
}

void gpu_warpgroup(ir_builder *b, gpu_op op, const ir_val *sums, int count,
                   const ir_val weights[WARPGROUP_WORDS], ir_val activations)
{
    ir_val operands[1 + WARPGROUP_WORDS + GPU_MAX_SUMS] = {activations};
    memcpy(operands + 1, weights, WARPGROUP_WORDS * sizeof *weights);
    memcpy(operands + 1 + WARPGROUP_WORDS, sums, (size_t)count * sizeof *sums);
    gpu_call(b, op, operands, 1 + WARPGROUP_WORDS + count);
}

ir_val gpu_int(ir_builder *b, int value)
{
    return ir_const(b, ir_scalar(IR_I32), value);
}

ir_val gpu_word(ir_builder *b, uint32_t value)
{
    return ir_const(b, ir_scalar(IR_U32), value);
}

ir_val gpu_float(ir_builder *b, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return ir_const(b, ir_scalar(IR_F32), bits);
}

ir_val gpu_count(ir_builder *b, int argument)
{
    return ir_convert(b, IR_I32, ir_arg(b, IR_I64, argument));
}

ir_val gpu_far(ir_builder *b, ir_val base, ir_val index, ir_val stride)
{
    return ir_element(b, base, ir_convert(b, IR_I64, index), stride);
}

/* Neighbouring bits whose places double move together. */
ir_val gpu_spread(ir_builder *b, ir_val bits, const int *places, int count)
{
    ir_val sum = {0};
    for (int first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && places[end] == 2 * places[end - 1];)
            end++;
        if (!places[first])
            continue;
        const ir_val run =
            ir_immediate(b, IR_AND, ir_immediate(b, IR_SHR, bits, first), (1 << (end - first)) - 1);
        sum = ir_combine(b, IR_ADD, sum, ir_immediate(b, IR_MUL, run, places[first]));
    }
    return sum.id ? sum : gpu_int(b, 0);
}
