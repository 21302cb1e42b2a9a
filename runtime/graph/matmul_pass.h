/* Matmuls of one input, with what is fused before and after them.
 *
 * A job is a block of tokens, or of the tokens that chose one expert. A branch is the matmuls whose
 * results meet in one epilogue. An item is one job with one unit of a branch's rows: its products
 * go to tiles in the thread's scratch, and the epilogue takes them from there. */
#pragma once

#include "runtime/graph/row_call.h"

enum { PASS_MAX_MATMULS = 4, PASS_MAX_STAGES = 2 };
enum { SMALLEST_SHARE = 32768 }; /* products that are worth a visit to a counter */

typedef struct {
    int matmul_count, matmuls[PASS_MAX_MATMULS]; /* in the order of the epilogue's tiles */
    int64_t rows;                                /* of one expert */
    const row_call *epilogue; /* over [width, rows / width, tokens], or [.., used, tokens] */
    bool whole_rows;          /* it cannot take less than its width */
    uint8_t *output;          /* of the one matmul, if there is no epilogue */
    int64_t output_stride;
    int64_t unit_rows, units, tile_rows; /* derived */
} matmul_branch;

/* The kernels for one bucket of token counts. */
typedef struct {
    const matmul_kernel *kernels[PASS_MAX_MATMULS];
    /* Derived. Prepared tokens lie form after form: these are the bytes before a matmul's, and
     * of all, for one token. */
    int64_t form_at[PASS_MAX_MATMULS], token_bytes;
    bool prepares[PASS_MAX_MATMULS]; /* it is the first with its form */
} kernel_choice;

typedef struct {
    int64_t experts; /* 0 if every token meets the same weights */
    int64_t used;    /* by each token */
    const uint8_t *choices;
    int64_t choice_strides[2], used_stride; /* the last is the input's */
} expert_routes;

/* Strides are in bytes. */
typedef struct {
    int matmul_count, branch_count;
    const packed_matrix *weights[PASS_MAX_MATMULS];
    matmul_branch branches[PASS_MAX_MATMULS];
    kernel_choice choices[BUCKET_COUNT]; /* without experts, only the first is used */
    int64_t tokens;
    const uint8_t *input;
    int64_t input_stride;
    const row_call *prologue; /* if there is one, its first tile is the input */
    bool read_once;           /* the pass writes what it reads, or its prologue stores */
    expert_routes routes;

    /* Derived. */
    bool shares_tokens; /* they are prepared by a stage of their own, not by each thread */
    int64_t job_tokens, jobs, units;
    int64_t prepared_at, tiles_at, tile_bytes, scratch_bytes; /* in a thread's scratch */
    int64_t shared_bytes;
} matmul_pass;

/* Derives the rest, for this many threads, though any count can run it. Returns how many stages. */
int matmul_pass_settle(matmul_pass *pass, int threads, stage stages[PASS_MAX_STAGES]);

/* The two kernels. */

typedef struct {
    const uint8_t *first;
    int64_t stride;
} strided_rows;

typedef struct {
    const uint8_t *first; /* the first token's place in the first slice */
    int64_t count, room;  /* the memory is laid out for `room` tokens */
} prepared_tokens;

void prepare_tokens(const matmul_kernel *kernel, strided_rows input, int64_t cols,
                    const prepared_tokens *tokens);
/* `rows` rows, from the start of a panel at row `first`. */
void multiply_rows(const matmul_kernel *kernel, const packed_matrix *weights, int64_t first,
                   int64_t rows, const prepared_tokens *tokens, strided_rows output,
                   const uint8_t *scratch);
int64_t prepared_token_bytes(const matmul_plan *plan, int64_t cols);
/* That multiply_rows needs. */
int64_t kernel_scratch(const matmul_plan *plan, int64_t tokens);
/* The most scratch that a thread needs for one matmul with nothing fused, up to this many tokens.
 */
int64_t lone_matmul_scratch(const matmul_plan *plan, int64_t cols, int64_t tokens);

/* routes.c: tokens grouped by expert, in the shared memory. A slot is token * used + its rank. */
enum { NO_EXPERT = -1 };

typedef struct {
    int32_t expert, first, count; /* of the slots in order; jobs that are not needed have none */
} matmul_job;

int64_t routed_jobs(const matmul_pass *pass);
int64_t routes_shared_bytes(const matmul_pass *pass);
int64_t routes_scratch_bytes(const matmul_pass *pass);
void route_tokens(const void *work, int64_t first, int64_t end, runner *r);

static inline matmul_job *route_jobs(const runner *r)
{
    return (matmul_job *)(void *)r->shared;
}

static inline int32_t *route_slots(const matmul_pass *pass, const runner *r)
{
    return (int32_t *)(void *)(route_jobs(r) + pass->jobs);
}
