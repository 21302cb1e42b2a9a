/* Kernels around the tuned matmul. They hold its "prepare" and "multiply" as they are, and give
 * them other rows, tokens and memory. Their tables are as in kernels.h. */
#pragma once

#include "templates/gpu/matmul.h"
#include "templates/graph_gpu/kernels.h"

/* Where each token's floats are. With experts, each slot of a token counts as a token. One whose
 * expert is -1, or out of range, gets expert 0 and an input of zeros. */
typedef struct {
    const void *fault, *input, *choices;
    int64_t input_stride[3], choice_stride[3]; /* between slots, between tokens, and 0 */
    int32_t slots, experts, count;
} token_source;

typedef struct {
    int64_t scratch_bytes; /* aligned to 16 */
    gpu_launch launches[4];
    int count;
} launch_list;

/* fused.c: a pass for a few tokens, with the stream skeleton.
 *
 * A block of "pass" takes a few rows of one branch. It multiplies them by each of the branch's
 * weights into shared memory, and runs the epilogue from there. If the knobs prepare inline, it
 * runs the prologue first. Otherwise "front" does, and rounds each token once for all matmuls. */
enum { FUSED_MATMULS = 4, FUSED_FORMATS = 8 };

/* Compared and hashed as bytes. A program with no steps is absent. */
typedef struct {
    int32_t cols;       /* if there is a prologue, which is then written out; else 0 */
    uint8_t kind_count; /* of the formats, the first are those of the weights */
    uint8_t branch_count, matmul_count;
    uint8_t routed;        /* the weights are experts */
    uint8_t prologue_tile; /* the operand that the prologue hands on */
    struct {
        uint8_t kind, branch;
        uint8_t tile;         /* the epilogue's operand for its result */
    } matmuls[FUSED_MATMULS]; /* branch after branch */
    row_program prologue, epilogues[FUSED_MATMULS];
} fused_spec;

typedef struct {
    fused_spec spec;
    const weight_format *formats[FUSED_FORMATS];
    gpu_plan kinds[FUSED_MATMULS]; /* with the same knobs */
} fused_plan;

typedef struct {
    const void *weights;
    const void *output; /* written if the branch has no epilogue, or the table is `witnessed` */
    int64_t output_stride, expert_bytes;
    /* gpu_fused_settle() fills the rest, and the branches. */
    int64_t records; /* from the start of scratch */
    gpu_arguments arguments;
    int32_t kind;
} fused_matmul;

typedef struct {
    int32_t first_block, rows, first_matmul, copied;
    /* A block takes `span` rows, and as many more that are `half` further on if they turn so. */
    int32_t span, half, tile_bits, tiles;
} fused_branch;

typedef struct {
    token_source tokens; /* the input is the prologue's result, if there is one */
    const void *scratch;
    int32_t witnessed; /* what stays in shared memory is written out too, for a check */
    int32_t parts;     /* of "prepare", for a block of "front" */
    fused_matmul matmuls[FUSED_MATMULS];
    fused_branch branches[FUSED_MATMULS];
    rows_table prologue, epilogues[FUSED_MATMULS];
} fused_table;

/* Whether a program can be the prologue, if its rows are whole tokens. */
bool fused_takes_prologue(const fused_plan *plan, const row_program *program);
/* The same for an epilogue, with rows of this width. */
bool fused_takes_epilogue(const fused_plan *plan, const row_program *program, int64_t width);
/* The rows that a block takes on each side of a turn. */
int fused_span(const fused_plan *plan, const row_program *epilogue);
/* Whether a block has the shared memory for all of it. */
bool fused_fits(const fused_plan *plan);
/* Without the epilogues that it lacks. */
size_t fused_table_size(const fused_plan *plan);

static inline bool fused_has_front(const fused_plan *plan)
{
    return plan->kinds->knobs.value[GPU_KNOB_PREPARE] == PREPARE_SEPARATE;
}

void gpu_fused_build(ir_builder *b, const fused_plan *plan);
/* `rows` has each matmul's, or one expert's. */
launch_list gpu_fused_settle(const fused_plan *plan, const int64_t *rows, int64_t cols,
                             fused_table *table);

/* sorted.c: an expert matmul for many tokens, with any skeleton that prepares separately.
 *
 * "count" and "place" sort the tokens by expert, and each expert's start a new tile. "gather"
 * prepares them in that order, and "experts" multiplies each tile by its expert's weights. Outputs
 * are sorted too, without gaps. */
enum { SORTED_MOST_TOKENS = 1 << 20, SORTED_MOST_EXPERTS = 1 << 12 };

typedef struct {
    token_source tokens;
    const void *scratch, *weights, *output;
    const void *places; /* of each token among the outputs, an int32 */
    int64_t expert_bytes;
    /* gpu_sorted_settle() fills the rest. Scratch starts with the tokens' padded places. */
    int64_t counts, tiles, records;
    int32_t rows, row_tiles;
} sorted_table;

void gpu_sorted_build(ir_builder *b, const gpu_plan *plan);
/* Only the last launch depends on the weights. `rows` are one expert's. */
launch_list gpu_sorted_settle(const gpu_plan *plan, int64_t rows, int64_t cols,
                              sorted_table *table);
