/* Launching the kernels of templates/graph_gpu/fused.h, for plans and for their checks. */
#pragma once

#include "runtime/graph_gpu/sequence.h"
#include "runtime/operation.h"
#include "templates/graph_gpu/fused.h"

/* Their knobs are the matmul's. The first takes a fused_spec, and the second one format. */
extern const operation gpu_fused_operation, gpu_sorted_operation;

/* Gives the plan, whose spec is set, its formats and kinds. */
void fused_plan_fill(fused_plan *plan, const format_entry *const formats[MAX_FORMATS],
                     const gpu_target *target, const knob_set *knobs);

/* Both fill the table's scratch, and what the template settles. */
bsk_status sequence_add_fused(gpu_sequence *sequence, gpu_program *program, const fused_plan *plan,
                              const int64_t *rows, int64_t cols, fused_table *table);
/* With `prepared`, it takes the sorted tokens that the call before left. */
bsk_status sequence_add_sorted(gpu_sequence *sequence, gpu_program *program, const gpu_plan *plan,
                               int64_t rows, int64_t cols, bool prepared, sorted_table *table);
