#include "templates/gpu/output.h"

ir_val share_outputs(ir_builder *b, ir_val share, ir_val token)
{
    const ir_val scratch = ir_arg(b, IR_PTR, GPU_SCRATCH);
    const ir_val shares = ir_binary(b, IR_ADD, scratch, ir_arg(b, IR_I64, ARG_SHARES));
    const ir_val line = ir_element(b, token, share, gpu_count(b, ARG_TOKENS));
    return gpu_far(b, shares, line, ir_immediate(b, IR_MUL, ir_arg(b, IR_I64, ARG_ROWS), 4));
}

ir_val token_outputs(ir_builder *b, ir_val token)
{
    const ir_val output = ir_arg(b, IR_PTR, GPU_OUTPUT);
    return gpu_far(b, output, token, ir_arg(b, IR_I64, ARG_OUTPUT_STRIDE));
}

output_tile find_outputs(const gpu_thread *t, ir_val token, ir_val row)
{
    ir_builder *b = t->b;
    token = ir_binary(b, IR_ADD, token, t->block_token);
    row = ir_binary(b, IR_ADD, row, t->block_row);
    const ir_val whole = token_outputs(b, token), shares = gpu_count(b, ARG_SHARE_COUNT);
    const ir_val share = share_outputs(b, gpu_apply0(b, GPU_BLOCK_Z), token);
    const ir_val share_stride = ir_immediate(b, IR_MUL, ir_arg(b, IR_I64, ARG_ROWS), 4);
    output_tile tile = {b};
    tile.first =
        ir_element(b, ir_choose(b, gpu_int(b, 1), shares, share, whole), row, gpu_int(b, 4));
    tile.stride =
        ir_choose(b, gpu_int(b, 1), shares, share_stride, ir_arg(b, IR_I64, ARG_OUTPUT_STRIDE));
    tile.rows = ir_binary(b, IR_SUB, gpu_count(b, ARG_ROWS), row);
    tile.tokens = ir_binary(b, IR_SUB, gpu_count(b, ARG_TOKENS), token);
    if (t->plan->activations == GPU_HALF && !t->plan->bfloat)
        tile.scales = ir_element(b, ir_arg(b, IR_PTR, GPU_SCRATCH), token, gpu_int(b, 4));
    return tile;
}

ir_val scaled_output(const output_tile *tile, int place, ir_val sum)
{
    ir_builder *b = tile->b;
    if (!tile->scales.id)
        return sum;
    const ir_address scale = ir_at(tile->scales, 4 * (int64_t)(place / AT_TOKEN));
    return ir_binary(b, IR_MUL, sum, ir_load(b, ir_scalar(IR_F32), scale));
}

/* Only the store is conditional, so that it needs no branch. */
void store_output(const output_tile *tile, int place, ir_val sum)
{
    ir_builder *b = tile->b;
    const int token = place / AT_TOKEN, row = place % AT_TOKEN;
    const ir_val line = ir_element(b, tile->first, tile->stride, ir_index(b, token));
    ir_if_less(b, gpu_int(b, row),
               ir_choose(b, gpu_int(b, token), tile->tokens, tile->rows, gpu_int(b, 0)));
    ir_store(b, ir_at(line, 4 * (int64_t)row), sum);
    ir_end(b);
}

void gpu_store_sums(const gpu_thread *t)
{
    ir_builder *b = t->b;
    const gpu_plan *p = t->plan;
    const ir_val row = ir_binary(b, IR_ADD, t->team_row, lane_part(t, &p->unit->sums, AT_ROW));
    const ir_val token =
        ir_binary(b, IR_ADD, t->team_token, lane_part(t, &p->unit->sums, AT_TOKEN));
    const output_tile tile = find_outputs(t, token, row);
    ir_val sums[GPU_MAX_SUMS]; /* all scaled first: no load can pass a store */
    for (int i = 0; i < p->sums; i++)
        sums[i] = scaled_output(&tile, sum_place(p, i), read_sum(t, i));
    for (int first = 0; first < p->tokens; first++)
        for (int i = 0; i < p->sums; i++)
            if (sum_place(p, i) / AT_TOKEN == first)
                store_output(&tile, sum_place(p, i), sums[i]);
}
