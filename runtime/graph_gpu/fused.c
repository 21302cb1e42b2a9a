#include "runtime/graph_gpu/fused.h"

#include <string.h>

#include "runtime/context.h"

_Static_assert((int)FUSED_FORMATS == (int)MAX_FORMATS, "a fused kernel takes a request's formats");

const operation gpu_fused_operation = {"gpu-fused", true, .code_knobs = gpu_code_knobs};
const operation gpu_sorted_operation = {"gpu-sorted", true, .code_knobs = gpu_code_knobs};

void fused_plan_fill(fused_plan *plan, const format_entry *const formats[MAX_FORMATS],
                     const gpu_target *target, const knob_set *knobs)
{
    for (int i = 0; i < MAX_FORMATS; i++)
        plan->formats[i] = formats[i] ? formats[i]->format : NULL;
    for (int i = 0; i < plan->spec.kind_count; i++)
        plan->kinds[i] = gpu_make_plan(&formats[i]->gpu_layout, target, knobs);
}

bsk_status sequence_add_fused(gpu_sequence *sequence, gpu_program *program, const fused_plan *plan,
                              const int64_t *rows, int64_t cols, fused_table *table)
{
    enum { MOST = 4 + 2 * FUSED_MATMULS + (1 + FUSED_MATMULS) * ROW_MAX_OPERANDS };
    const launch_list list = gpu_fused_settle(plan, rows, cols, table);
    void *scratch;
    const bsk_status status =
        sequence_scratch(sequence, SCRATCH_OF_KERNEL, list.scratch_bytes, &scratch);
    if (status)
        return status;
    table->scratch = scratch;
    const token_source *tokens = &table->tokens;
    const void *addresses[MOST] = {tokens->fault, tokens->input, tokens->choices, scratch};
    const void **next = addresses + 4;
    for (int i = 0; i < FUSED_MATMULS; i++) {
        *next++ = table->matmuls[i].weights;
        *next++ = table->matmuls[i].output;
        memcpy(next, table->epilogues[i].data, sizeof table->epilogues[i].data);
        next += ROW_MAX_OPERANDS;
    }
    memcpy(next, table->prologue.data, sizeof table->prologue.data);
    return sequence_add(sequence, program, list.launches, list.count,
                        (launch_table){table, fused_table_size(plan), MOST, addresses});
}

bsk_status sequence_add_sorted(gpu_sequence *sequence, gpu_program *program, const gpu_plan *plan,
                               int64_t rows, int64_t cols, bool prepared, sorted_table *table)
{
    const launch_list list = gpu_sorted_settle(plan, rows, cols, table);
    const int first = prepared ? list.count - 1 : 0;
    void *scratch;
    const bsk_status status =
        sequence_scratch(sequence, SCRATCH_OF_KERNEL, list.scratch_bytes, &scratch);
    table->scratch = scratch;
    const token_source *tokens = &table->tokens;
    const void *addresses[] = {tokens->fault,  tokens->input, tokens->choices, scratch,
                               table->weights, table->output, table->places};
    const launch_table whole = {table, sizeof *table, sizeof addresses / sizeof *addresses,
                                addresses};
    return status
               ? status
               : sequence_add(sequence, program, list.launches + first, list.count - first, whole);
}
