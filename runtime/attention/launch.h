/* Attention on a CPU, as items of work that any threads may run in any order. */
#pragma once

#include "runtime/attention/call.h"
#include "runtime/memory.h"
#include "runtime/module.h"
#include "runtime/pool.h"
#include "runtime/shapes.h"
#include "templates/attention/attention.h"

typedef struct {
    attention_plan plan;
    kernel_function *begin, *stage, *update, *merge, *finish;
} attention_kernel;

/* Zeroed, it is empty. It serves one job at a time. */
typedef struct {
    page_buffer parts, scratch;
} attention_workspace;

/* An item takes some heads of the cache, some of their blocks, and one part of the context.
 * Parts do not depend on the threads and are merged in order, so neither do the bits. */
typedef struct {
    attention_kernel kernel;
    attention_call call;
    const attention_workspace *space;
    int64_t items;
    int64_t blocks; /* for each head of the cache */
    int64_t item_heads, item_blocks, span;
    int64_t head_runs, block_runs, parts;
} attention_job;

attention_kernel attention_bind(const code_module *module, const attention_plan *plan);
/* Grows the workspace to serve this kernel in any call. */
bsk_status attention_reserve(attention_workspace *space, const attention_plan *plan, int threads);
void attention_release(attention_workspace *space);

attention_job attention_divide(const attention_kernel *kernel, const attention_workspace *space,
                               const attention_call *call, int threads);
/* The same, with the kernel that a ready shape has for the call. */
attention_job attention_prepare(const bsk_context *context, const shape_entry *shape,
                                const attention_call *call);
/* Each item must run once. The long ones come first. */
void attention_item(const attention_job *job, int64_t item, int thread);
void launch_attention(thread_pool *pool, const attention_job *job);
