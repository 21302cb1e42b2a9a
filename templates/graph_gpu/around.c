#include "templates/graph_gpu/around.h"

routed_token route_token(ir_builder *b, ir_val token)
{
    ir_val place[3] = {token, [2] = gpu_int(b, 0)};
    place[1] = divide(b, &place[0], TABLE_COUNT(b, token_source, slots));
    const ir_val at = row_address(b, offsetof(token_source, choices),
                                  offsetof(token_source, choice_stride), place);
    const ir_val choice = ir_load(b, ir_scalar(IR_I32), ir_at(at, 0)), zero = gpu_int(b, 0);
    const ir_val tested =
        wide(b, ir_choose(b, choice, gpu_int(b, -1), choice, larger_of(b, choice, zero)));
    const ir_val limit = wide(b, TABLE_COUNT(b, token_source, experts));
    const ir_val sound = check_index(b, tested, limit, offsetof(token_source, fault));
    routed_token routed = {.chosen = ir_choose(b, choice, zero, zero, sound)};
    routed.expert = ir_binary(b, IR_MUL, choice, routed.chosen);
    routed.input =
        row_address(b, offsetof(token_source, input), offsetof(token_source, input_stride), place);
    return routed;
}

/* Columns past the end count as zeros. */
void feed_token(ir_builder *b, const routed_token *token, ir_val cols, kernel_inputs *inputs)
{
    inputs->argument[GPU_INPUT] = token->input;
    inputs->argument[ARG_INPUT_STRIDE] = ir_index(b, 0);
    inputs->argument[ARG_COLS] = ir_binary(b, IR_MUL, cols, wide(b, token->chosen));
}

matmul_launches plain_launches(const gpu_plan *plan, int64_t rows, int64_t cols, int64_t tokens,
                               int64_t input_stride)
{
    const gpu_call_sizes sizes = {rows, cols, tokens, input_stride / 4, rows};
    gpu_launch launches[GPU_MAX_LAUNCHES];
    const int count = gpu_matmul_launches(plan, &sizes, launches);
    return (matmul_launches){count > 1 ? launches[0] : (gpu_launch){0}, launches[count - 1],
                             round_up(gpu_scratch_bytes(plan, &sizes), SCRATCH_ALIGNMENT)};
}
