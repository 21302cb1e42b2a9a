/* What follows from a fused pass's spec and knobs: what it takes, its memory and its launches. */
#include <string.h>

#include "templates/graph_gpu/around.h"

enum { NO_HALVES = 1 << 30, WIDEST_PROLOGUE = 1 << 15 };

static bool turns_halves(const fused_plan *plan, const row_program *program)
{
    return survey_rows(program, plan->formats).turn == STEP_TURN_HALVES;
}

/* Where every block runs it, it may write nothing but its result. */
bool fused_takes_prologue(const fused_plan *plan, const row_program *program)
{
    const row_traits traits = survey_rows(program, plan->formats);
    return plan->spec.cols <= WIDEST_PROLOGUE && traits.plain && !traits.turn &&
           (fused_has_front(plan) || (plan->kinds->tokens == 1 && !traits.stores_twice));
}

int fused_span(const fused_plan *plan, const row_program *epilogue)
{
    return (int)max_i64(plan->kinds->rows, survey_rows(epilogue, plan->formats).block);
}

bool fused_takes_epilogue(const fused_plan *plan, const row_program *program, int64_t width)
{
    if (survey_rows(program, plan->formats).reduces)
        return false;
    if (turns_halves(plan, program))
        return !program->partly_turned && width / 2 % fused_span(plan, program) == 0;
    return width % row_piece_length(program, plan->formats) == 0;
}

static int line_of(const fused_plan *plan, const row_program *epilogue)
{
    return fused_span(plan, epilogue) << turns_halves(plan, epilogue);
}

static int matmuls_in(const fused_spec *spec, int branch)
{
    int count = 0;
    for (int i = 0; i < spec->matmul_count; i++)
        count += spec->matmuls[i].branch == branch;
    return count;
}

block_memory fused_memory(const fused_plan *plan)
{
    const fused_spec *spec = &plan->spec;
    int64_t first = 8 * (int64_t)plan->kinds->threads, line = 0, most = 0;
    for (int kind = 0; kind < spec->kind_count; kind++)
        first = max_i64(first, plan->kinds[kind].shared_bytes);
    for (int branch = 0; branch < spec->branch_count; branch++) {
        line = max_i64(line, line_of(plan, &spec->epilogues[branch]));
        most = max_i64(most, matmuls_in(spec, branch));
    }
    const int end = (int)(first + 4 * most * plan->kinds->tokens * line);
    const bool floats = spec->prologue.step_count && !fused_has_front(plan);
    return (block_memory){(int)first, (int)line, floats ? end : 0,
                          end + (floats ? 4 * spec->cols : 0)};
}

/* So that several blocks share a processor, whatever it could give one. */
bool fused_fits(const fused_plan *plan)
{
    enum { MOST_BYTES = 64 << 10 };
    return fused_memory(plan).bytes <= min_i64(plan->kinds->target->shared_bytes, MOST_BYTES);
}

size_t fused_table_size(const fused_plan *plan)
{
    return offsetof(fused_table, epilogues) + plan->spec.branch_count * sizeof(rows_table);
}

gpu_launch fused_front(const fused_plan *plan)
{
    const gpu_launch prepare = plain_launches(plan->kinds, 1, 1, 1, 0).prepare;
    return (gpu_launch){"front", .threads = prepare.threads,
                        .shared_bytes =
                            (int)max_i64(prepare.shared_bytes, 8 * (int64_t)prepare.threads)};
}

int fused_rounder(const fused_plan *plan, int matmul)
{
    const int kind = plan->spec.matmuls[matmul].kind;
    int first = 0;
    while (plan->spec.matmuls[first].kind != kind &&
           !gpu_same_records(&plan->kinds[plan->spec.matmuls[first].kind], &plan->kinds[kind]))
        first++;
    return first;
}

/* Gives the count of blocks. */
static int settle_branches(const fused_plan *plan, const int64_t *rows, fused_table *table)
{
    int blocks = 0;
    for (int branch = 0, first = 0; branch < plan->spec.branch_count; branch++) {
        const row_program *program = &plan->spec.epilogues[branch];
        const int line = line_of(plan, program), count = matmuls_in(&plan->spec, branch);
        table->branches[branch] = (fused_branch){
            .first_block = blocks,
            .rows = (int32_t)rows[first],
            .first_matmul = first,
            .copied = table->witnessed || !program->step_count,
            .span = fused_span(plan, program),
            .half = turns_halves(plan, program) ? table->epilogues[branch].width / 2 : NO_HALVES,
            .tile_bits = bits_in(line / plan->kinds->rows),
            .tiles = count * line / plan->kinds->rows};
        blocks += (int)ceil_div(rows[first], line);
        first += count;
    }
    return blocks;
}

launch_list gpu_fused_settle(const fused_plan *plan, const int64_t *rows, int64_t cols,
                             fused_table *table)
{
    const gpu_plan *p = plan->kinds;
    const int count = table->tokens.count, tokens = plan->spec.routed ? count * p->tokens : count;
    launch_list list = {0};
    int parts = 0;
    for (int i = 0; i < plan->spec.matmul_count; i++) {
        fused_matmul *matmul = &table->matmuls[i];
        matmul->kind = plan->spec.matmuls[i].kind;
        const matmul_launches plain = plain_launches(&plan->kinds[matmul->kind], rows[i], cols,
                                                     tokens, table->tokens.input_stride[1]);
        const int rounder = fused_rounder(plan, i);
        matmul->arguments = plain.multiply.arguments;
        matmul->records = rounder < i ? table->matmuls[rounder].records : list.scratch_bytes;
        list.scratch_bytes += rounder < i ? 0 : plain.scratch_bytes;
        parts = plain.prepare.blocks[0];
    }
    if (fused_has_front(plan)) {
        gpu_launch *front = &list.launches[list.count++];
        *front = fused_front(plan);
        const bool whole = plan->spec.prologue.step_count; /* a block then has all of a token */
        table->parts = whole ? parts : 1;
        memcpy(front->blocks, (int[]){count, whole ? 1 : parts, 1}, sizeof front->blocks);
    }
    list.launches[list.count++] =
        (gpu_launch){"pass",
                     {settle_branches(plan, rows, table), (int)ceil_div(tokens, p->tokens), 1},
                     p->threads,
                     fused_memory(plan).bytes};
    return list;
}
