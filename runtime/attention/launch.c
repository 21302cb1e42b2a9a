#include "runtime/attention/launch.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "runtime/attention/lists.h"
#include "templates/integers.h"

/* The shared memory holds a count of finished parts for each item's place, then the parts' sums. */
enum { MAX_ITEM_BLOCKS = 128, MAX_SPLIT_BLOCKS = 1024, SHARED_BYTES = 2 << 20 };
enum { SUMS_AT = MAX_SPLIT_BLOCKS * CACHE_LINE, ITEMS_A_THREAD = 4, PAGE = 4096 };
enum { MOST_TILE_BYTES = 128 << 10 }; /* of all heads of an item: two stay in the second cache */

attention_kernel attention_bind(const code_module *module, const attention_plan *plan)
{
    return (attention_kernel){.plan = *plan,
                              .begin = module_function(module, "begin"),
                              .stage = plan->staged ? module_function(module, "stage") : NULL,
                              .update = module_function(module, "update"),
                              .merge = module_function(module, "merge"),
                              .finish = module_function(module, "finish")};
}

static int64_t most_blocks(const attention_plan *plan)
{
    const int64_t blocks = plan->knobs.value[ATTENTION_QUERIES] / plan->queries;
    return max_i64(1, min_i64(blocks, MAX_ITEM_BLOCKS));
}

static int64_t bias_bytes(const attention_plan *plan)
{
    return 2 * (int64_t)plan->queries * plan->tile;
}

/* The kernel's scratch, a staged tile, biases, each block's queries and sums, and listed rows. */
static int64_t thread_bytes(const attention_plan *plan)
{
    const int64_t bytes = plan->scratch_bytes + plan->staged_bytes + bias_bytes(plan) +
                          most_blocks(plan) * (plan->query_bytes + plan->sum_bytes) +
                          list_copy_bytes(plan);
    return round_up(bytes, PAGE) + PAGE; /* so that no prefetcher strays into another's */
}

bsk_status attention_reserve(attention_workspace *space, const attention_plan *plan, int threads)
{
    const bsk_status status = buffer_reserve(&space->parts, SHARED_BYTES);
    return status ? status
                  : buffer_reserve(&space->scratch, (size_t)(threads * thread_bytes(plan)));
}

void attention_release(attention_workspace *space)
{
    buffer_release(&space->parts);
    buffer_release(&space->scratch);
}

static void split_context(attention_job *job)
{
    const attention_plan *plan = &job->kernel.plan;
    const attention_call *call = &job->call;
    const int64_t blocks = call->sequences * call->kv_heads * job->blocks;
    const int64_t room = (SHARED_BYTES - SUMS_AT) / (blocks * plan->sum_bytes);
    const int64_t context = max_i64(call->context, 1);
    const int64_t most = min_i64(min_i64(room, plan->knobs.value[ATTENTION_PARTS]),
                                 context / plan->knobs.value[ATTENTION_SPAN]);
    int64_t parts = 1; /* a power of two, which suits most counts of threads */
    while (2 * parts <= most && blocks <= MAX_SPLIT_BLOCKS)
        parts *= 2;
    job->span = ceil_div(context, parts * plan->tile) * plan->tile;
    job->parts = ceil_div(context, job->span);
}

attention_job attention_divide(const attention_kernel *kernel, const attention_workspace *space,
                               const attention_call *call, int threads)
{
    attention_job job = {.kernel = *kernel, .call = *call, .space = space};
    job.blocks = ceil_div(call->tokens * call->group, kernel->plan.queries);
    if (!job.blocks || !call->sequences)
        return job;
    split_context(&job);
    const int64_t most = most_blocks(&kernel->plan);
    /* The items of a single block are alike, so few of them share out evenly. */
    const int wanted = threads == 1 || job.blocks == 1 ? threads : ITEMS_A_THREAD * threads;
    const int64_t runs = ceil_div(wanted, call->sequences * job.parts);
    const int64_t heads =
        min_i64(most / job.blocks, MOST_TILE_BYTES / list_copy_bytes(&kernel->plan));
    job.item_heads = max_i64(1, min_i64(heads, call->kv_heads / runs));
    job.head_runs = ceil_div(call->kv_heads, job.item_heads);
    job.item_blocks = max_i64(1, min_i64(most, job.blocks / ceil_div(runs, job.head_runs)));
    job.block_runs = ceil_div(job.blocks, job.item_blocks);
    job.items = call->sequences * job.head_runs * job.block_runs * job.parts;
    return job;
}

/* An item in progress. Heads and blocks are counted from its own first. */
typedef struct {
    const attention_job *job;
    const attention_plan *plan;
    int64_t sequence, first_head, heads, first_block, blocks, part;
    position_run positions;
    bool plain;                /* every query sees all of those, with nothing added */
    attention_tensor cache[2]; /* keys and values, for this tile */
    bool in_place;
    uint8_t *queries, *sums, *copies;
    uint16_t *biases;
    kernel_arg args[TILE_ARGS];
} item_state;

static query_run queries_of(const item_state *it, int64_t head, int64_t block)
{
    const attention_call *call = &it->job->call;
    const int64_t first = (it->first_block + block) * it->plan->queries;
    return (query_run){call, it->sequence, it->first_head + head, first,
                       min_i64(it->plan->queries, call->tokens * call->group - first)};
}

static uint8_t *loaded_queries(const item_state *it, int64_t head, int64_t block)
{
    return it->queries + (head * it->blocks + block) * it->plan->query_bytes;
}

/* Its index among all blocks of the call. */
static int64_t block_number(const item_state *it, int64_t head, int64_t block)
{
    const attention_job *job = it->job;
    return (it->sequence * job->call.kv_heads + it->first_head + head) * job->blocks +
           it->first_block + block;
}

static uint8_t *own_sums(const item_state *it, int64_t head, int64_t block)
{
    return it->sums + (head * it->blocks + block) * it->plan->sum_bytes;
}

static uint8_t *shared_sums(const item_state *it, int64_t head, int64_t block, int64_t part)
{
    const attention_job *job = it->job;
    return job->space->parts.bytes + SUMS_AT +
           (block_number(it, head, block) * job->parts + part) * it->plan->sum_bytes;
}

/* Each query's row of the tensor, and its head. A ragged block repeats its last query. */
static void locate(const item_state *it, query_run queries, const attention_tensor *tensor,
                   const void **rows, int64_t *heads)
{
    const int64_t group = queries.call->group;
    int64_t token = queries.first / group, head = queries.first % group;
    for (int i = 0; i < it->plan->queries; i++) {
        heads[i] = queries.kv_head * group + head;
        rows[i] = attention_row(tensor, queries.sequence, heads[i], token);
        if (i + 1 < queries.count && ++head == group) {
            head = 0;
            token++;
        }
    }
}

static void begin_block(const item_state *it, int64_t head, int64_t block)
{
    const float scale = it->job->call.scale * (float)M_LOG2E;
    const void *rows[MAX_BLOCK_QUERIES];
    int64_t heads[MAX_BLOCK_QUERIES];
    locate(it, queries_of(it, head, block), &it->job->call.q, rows, heads);
    it->job->kernel.begin(
        (kernel_arg[BEGIN_ARGS]){[BEGIN_SOURCES].pointer = rows,
                                 [BEGIN_SCALE].pointer = &scale,
                                 [BEGIN_QUERIES].pointer = loaded_queries(it, head, block),
                                 [BEGIN_SUMS].pointer = own_sums(it, head, block)});
}

static void share_block(const item_state *it, int64_t head, int64_t block)
{
    memcpy(shared_sums(it, head, block, it->part), own_sums(it, head, block),
           (size_t)it->plan->sum_bytes);
}

static void finish_block(const item_state *it, int64_t head, int64_t block)
{
    const attention_job *job = it->job;
    const uint8_t *sums =
        job->parts > 1 ? shared_sums(it, head, block, 0) : own_sums(it, head, block);
    for (int64_t part = 1; part < job->parts; part++)
        job->kernel.merge(
            (kernel_arg[MERGE_ARGS]){[MERGE_INTO].pointer = sums,
                                     [MERGE_FROM].pointer = shared_sums(it, head, block, part)});
    const void *rows[MAX_BLOCK_QUERIES];
    int64_t heads[MAX_BLOCK_QUERIES];
    float sinks[MAX_BLOCK_QUERIES];
    locate(it, queries_of(it, head, block), &job->call.output, rows, heads);
    for (int i = 0; i < it->plan->queries; i++) {
        const float sink = job->call.sinks ? job->call.sinks[heads[i]] * (float)M_LOG2E : -INFINITY;
        sinks[i] = sink < HIDDEN_SCORE ? HIDDEN_SCORE : sink;
    }
    job->kernel.finish((kernel_arg[FINISH_ARGS]){[FINISH_SUMS].pointer = sums,
                                                 [FINISH_SINKS].pointer = sinks,
                                                 [FINISH_OUTPUTS].pointer = rows});
}

static position_run tile_at(const item_state *it, int64_t first)
{
    return (position_run){first, min_i64(first + it->plan->tile, it->positions.end)};
}

static void aim_rows(item_state *it, int64_t head, position_run run)
{
    head += it->first_head;
    it->args[TILE_KEYS].pointer = attention_row(&it->cache[0], it->sequence, head, run.first);
    it->args[TILE_VALUES].pointer = attention_row(&it->cache[1], it->sequence, head, run.first);
    it->args[TILE_KEY_STRIDE].number = it->cache[0].row;
    it->args[TILE_VALUE_STRIDE].number = it->cache[1].row;
    it->args[TILE_COUNT].number = run.end - run.first;
}

static void update_block(item_state *it, int64_t head, int64_t block, position_run tile,
                         tile_view view)
{
    const attention_plan *plan = it->plan;
    const int64_t first = plan->staged ? tile.first : view.seen.first;
    const position_run vectors = {first,
                                  first + ((view.seen.end - first - 1) | (plan->lanes - 1)) + 1};
    const position_run run = plan->staged ? vectors : view.seen;
    const bool masked = !view.plain || run.first != view.seen.first || run.end != view.seen.end;
    if (masked) {
        const query_run queries = queries_of(it, head, block);
        write_biases(&queries, plan->queries, vectors, view.seen.end, plan->tile, it->biases);
    }
    const bool onward = plan->knobs.value[ATTENTION_PREFETCH] && view.seen.end == tile.end &&
                        tile.end < it->positions.end;
    it->args[TILE_AHEAD].number = onward ? plan->tile : 0;
    aim_rows(it, head, run);
    it->args[TILE_MASKED].number = masked;
    it->args[TILE_QUERIES].pointer = loaded_queries(it, head, block);
    it->args[TILE_SUMS].pointer = own_sums(it, head, block);
    it->job->kernel.update(it->args);
}

/* `views` keeps what each block sees from one head to the next. */
static void pass_over_tile(item_state *it, int64_t head, position_run tile, tile_view *views)
{
    const attention_call *call = &it->job->call;
    bool unstaged = it->plan->staged;
    if (call->list.base && (head == 0 || !it->in_place))
        it->in_place = follow_list(call, it->plan, it->sequence, it->first_head + head, tile,
                                   it->copies, it->cache);
    for (int64_t block = 0; block < it->blocks; block++) {
        if (it->plain) {
            views[block] = (tile_view){tile, true};
        } else if (head == 0 || call->mask.head) {
            const query_run queries = queries_of(it, head, block);
            views[block] = view_tile(&queries, tile);
        }
        const tile_view view = views[block];
        if (view.seen.first >= view.seen.end)
            continue;
        if (unstaged) {
            aim_rows(it, head, tile);
            it->job->kernel.stage(it->args);
            unstaged = false;
        }
        update_block(it, head, block, tile, view);
    }
}

/* Later tokens see more of a causal context, so their blocks come first. */
static void place_item(item_state *it, int64_t item)
{
    const attention_job *job = it->job;
    it->part = item % job->parts;
    item /= job->parts;
    it->first_head = item % job->head_runs * job->item_heads;
    item /= job->head_runs;
    it->sequence = item % job->call.sequences;
    it->first_block = (job->block_runs - 1 - item / job->call.sequences) * job->item_blocks;
    it->heads = min_i64(job->item_heads, job->call.kv_heads - it->first_head);
    it->blocks = min_i64(job->item_blocks, job->blocks - it->first_block);
    it->positions = (position_run){it->part * job->span,
                                   min_i64((it->part + 1) * job->span, job->call.context)};
}

/* One token mostly sees one plain run, and its tiles then need no look at the mask. */
static void trim_positions(item_state *it)
{
    const query_run queries = queries_of(it, 0, 0);
    if (queries.call->tokens > 1 || queries.call->mask.head)
        return;
    const tile_view view = view_tile(&queries, it->positions);
    it->positions = view.seen;
    it->plain = view.plain;
}

static void take_scratch(item_state *it, int thread)
{
    const attention_plan *plan = it->plan;
    const attention_call *call = &it->job->call;
    uint8_t *scratch = it->job->space->scratch.bytes + thread * thread_bytes(plan);
    uint8_t *biases = scratch + plan->scratch_bytes + plan->staged_bytes;
    it->biases = (uint16_t *)(void *)biases;
    it->queries = biases + bias_bytes(plan);
    it->sums = it->queries + it->heads * it->blocks * plan->query_bytes;
    it->copies = it->sums + it->heads * it->blocks * plan->sum_bytes;
    it->args[TILE_SCRATCH].pointer = scratch;
    it->args[TILE_STAGED].pointer = scratch + plan->scratch_bytes;
    it->args[TILE_MASK].pointer = biases;
    it->args[TILE_CAPPED].number = call->soft_cap != 0;
    it->args[TILE_CAP].pointer = &call->soft_cap;
}

/* Whether every other part of these blocks is done. The count is then left at 0 for the next job.
 */
static bool is_last_part(const item_state *it)
{
    const attention_job *job = it->job;
    if (job->parts == 1)
        return true;
    atomic_int *done =
        (atomic_int *)(void *)(job->space->parts.bytes + block_number(it, 0, 0) * CACHE_LINE);
    if (atomic_fetch_add_explicit(done, 1, memory_order_acq_rel) + 1 < job->parts)
        return false;
    atomic_store_explicit(done, 0, memory_order_relaxed);
    return true;
}

static void each_block(const item_state *it,
                       void (*visit)(const item_state *it, int64_t head, int64_t block))
{
    for (int64_t head = 0; head < it->heads; head++)
        for (int64_t block = 0; block < it->blocks; block++)
            visit(it, head, block);
}

void attention_item(const attention_job *job, int64_t item, int thread)
{
    item_state it = {.job = job, .plan = &job->kernel.plan, .cache = {job->call.k, job->call.v}};
    tile_view views[MAX_ITEM_BLOCKS];
    place_item(&it, item);
    trim_positions(&it);
    take_scratch(&it, thread);
    each_block(&it, begin_block);
    for (int64_t first = it.positions.first; first < it.positions.end; first += it.plan->tile)
        for (int64_t head = 0; head < it.heads; head++)
            pass_over_tile(&it, head, tile_at(&it, first), views);
    if (job->parts > 1)
        each_block(&it, share_block);
    if (is_last_part(&it))
        each_block(&it, finish_block);
}

typedef struct {
    const attention_job *job;
    atomic_int_fast64_t next;
} shared_job;

static void take_items(void *work, int thread)
{
    shared_job *shared = work;
    for (int64_t item; (item = shared->next++) < shared->job->items;)
        attention_item(shared->job, item, thread);
}

void launch_attention(thread_pool *pool, const attention_job *job)
{
    pool_run(pool, take_items, &(shared_job){.job = job});
}
