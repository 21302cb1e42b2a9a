/* A plan, and what is needed only while it is being made. */
#pragma once

#include "runtime/attention/call.h"
#include "runtime/graph/fuse.h"
#include "runtime/graph/lone_stages.h"

enum { MEMO_KERNELS = 32, MEMO_SHAPES = 16, MEMO_TABLES = 4 };

typedef struct plan_chunk plan_chunk;

struct bsk_plan {
    bsk_context *context;
    plan_chunk *chunks; /* all that its stages point to */
    stage *stages;
    work_shares *counters;
    int stage_count, stage_capacity;
    int64_t scratch_bytes, shared_bytes; /* of the context's workspace */
    struct gpu_sequence *sequence;       /* on a GPU, in place of the stages */
};

/* Layers repeat, so what the last few needed is kept at hand. */
typedef struct {
    bsk_plan *plan;
    struct {
        row_program program;
        const format_entry *formats[MAX_FORMATS];
        kernel_function *function;
    } kernels[MEMO_KERNELS];
    struct {
        const shape_entry *shape;
        const matmul_kernel *buckets; /* copies, which later tuning leaves alone */
    } shapes[MEMO_SHAPES];
    const rope_table *tables[MEMO_TABLES];
    int kernel_count, shape_count, table_count; /* ever put there */
    pass_draft draft;
} plan_builder;

/* Memory that lasts as long as the plan: a copy, or with NULL `bytes` uninitialised. NULL if there
 * is none. */
void *plan_keep(bsk_plan *plan, const void *bytes, size_t size);
bsk_status plan_add_stage(bsk_plan *plan, stage added, int64_t scratch_bytes);

/* bind.c: adds the stages of the builder's draft. */
bsk_status bind_pass(plan_builder *builder);
/* A table that an earlier stage fills, or a new one with its stage. */
bsk_status find_rope_table(plan_builder *b, const graph_node *rope, const uint8_t **rows);
attention_call attention_call_of(const graph_node *node);
