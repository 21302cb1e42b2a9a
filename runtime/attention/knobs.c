/* CPU attention as an operation: its knob space and defaults. Shapes are bound to an
 * attention_kernel. */
#include "runtime/attention/operation.h"
#include "runtime/kernels.h"

#define END KNOB_END

static const token_bucket buckets[] = {{1, 1, 1}, {2, 4, 0.1}, {8, 16, 0.1}, {48, 256, 1}};

static const knob_row knob_rows[ATTENTION_KNOBS] = {
    [ATTENTION_LANES] = {"lanes", {"elements", "queries"}, {{0, 1, END}}},
    [ATTENTION_PRODUCTS] = {"products", {"float32", "int16", "float16"}, {{0, 1, 2, END}}},
    [ATTENTION_STRIPS] = {"strips", {0}, {{1, 2, 3, 4, 5, 6, 7, 8, END}}},
    [ATTENTION_TILE] = {"tile", {0}, {{32, 64, 128, END}}},
    [ATTENTION_QUERIES] = {"queries",
                           {0},
                           {{4, 8, 16, 128, END}, {32, 256, END}, {0}, {128, 256, 512, END}}},
    [ATTENTION_PARTS] = {"parts", {0}, {{1, 2, 4, 8, 16, 32, END}, {0}, {0}, {1, END}}},
    [ATTENTION_SPAN] = {"span", {0}, {{256, 512, 1024, END}, {0}, {0}, {512, END}}},
    [ATTENTION_PREFETCH] = {"prefetch", {"off", "on"}, {{0, 1, END}}},
};

static bool is_float32(const format_entry *entry)
{
    return entry->format->bytes >= 4 * entry->format->elements;
}

/* The rounding model leaves the products of a float32 cache unrounded. */
static bool may_round(const problem_space *space)
{
    return !space->float_activations && !is_float32(space->shape->formats[0]) &&
           !is_float32(space->shape->formats[1]);
}

static bool suits(const problem_space *space, int knob, int value)
{
    if (knob != ATTENTION_PRODUCTS || value == PRODUCTS_FLOAT32)
        return true;
    return may_round(space) &&
           (value == PRODUCTS_INT16 || target_spelling(space->target, PRIM_FMA_F16_LOW));
}

static attention_plan plan_of(const problem_space *space, const knob_set *knobs)
{
    const problem_shape *shape = space->shape;
    return attention_make_plan(shape->formats[0]->format, (int)shape->sizes.cols,
                               shape->formats[1]->format, (int)shape->sizes.value_cols,
                               space->target, knobs);
}

static int lanes_of(const problem_space *space)
{
    return space->target->vector_bytes / 4;
}

static int64_t typical_queries(const problem_space *space)
{
    return buckets[space->bucket].typical * space->shape->sizes.group;
}

static bool fit(const problem_space *space, const knob_set *knobs)
{
    const attention_plan plan = plan_of(space, knobs);
    return plan.rounds == (knobs->value[ATTENTION_PRODUCTS] != PRODUCTS_FLOAT32) &&
           (!plan.staged || plan.strips <= MAX_BLOCK_QUERIES / 16);
}

/* As few blocks as `most` strips allow, and no more strips than those need. */
static int even_strips(int64_t strips, int most)
{
    return (int)ceil_div(strips, ceil_div(strips, most));
}

/* Merging parts costs more than sharing out heads, so the context is split only where those are
 * few. */
static knob_set knobs_for(const problem_space *space, int lanes, int products)
{
    const int64_t queries = typical_queries(space), group = space->shape->sizes.group;
    const bool many_registers = space->target->registers >= 32;
    const int64_t heads = space->shape->sizes.rows;
    const bool prompt = space->bucket == 3;
    knob_set knobs = {{[ATTENTION_LANES] = lanes,
                       [ATTENTION_PRODUCTS] = products,
                       [ATTENTION_TILE] = 64,
                       [ATTENTION_QUERIES] = prompt          ? 512
                                             : space->bucket ? 256
                                             : group > 2     ? 8
                                                             : 4,
                       [ATTENTION_PARTS] = prompt || heads >= 8 ? 1
                                           : heads >= 4         ? 2
                                           : heads > 1          ? 4
                                                                : 8,
                       [ATTENTION_SPAN] = prompt || heads > 1 ? 512 : 256,
                       [ATTENTION_PREFETCH] = true}};
    knobs.value[ATTENTION_STRIPS] =
        lanes == LANES_ELEMENTS
            ? even_strips(queries, many_registers && !space->bucket ? 8 : 4)
            : even_strips(ceil_div(queries, lanes_of(space)), many_registers || products ? 2 : 3);
    return knobs;
}

/* The first products that are one instruction, and that the formats and the lanes can take. */
static knob_set best_for(const problem_space *space, int lanes)
{
    static const primitive needed[] = {
        [PRODUCTS_INT16] = PRIM_DOT2_I16, [PRODUCTS_FLOAT16] = PRIM_FMA_F16_LOW};
    for (int products = PRODUCTS_INT16; products <= PRODUCTS_FLOAT16; products++) {
        const knob_set knobs = knobs_for(space, lanes, products);
        const spelling *spelled = target_spelling(space->target, needed[products]);
        if (may_round(space) && spelled && !spelled->temporaries && fit(space, &knobs))
            return knobs;
    }
    return knobs_for(space, lanes, PRODUCTS_FLOAT32);
}

static knob_set default_knobs(const problem_space *space)
{
    const int64_t queries = typical_queries(space);
    /* Staging costs about as much as one vector of queries does. */
    const bool few = queries < 16 || (space->bucket < 2 && queries < 2 * (int64_t)lanes_of(space));
    return best_for(space, few ? LANES_ELEMENTS : LANES_QUERIES);
}

static knob_set simplest_knobs(const problem_space *space)
{
    return knobs_for(space, LANES_ELEMENTS, PRODUCTS_FLOAT32);
}

static int seeds(const problem_space *space, knob_set starts[MAX_SEEDS])
{
    starts[0] = knobs_for(space, LANES_QUERIES, PRODUCTS_INT16);
    starts[1] = knobs_for(space, LANES_QUERIES, PRODUCTS_FLOAT32);
    starts[2] = best_for(space, LANES_ELEMENTS);
    return typical_queries(space) > 64 ? 2 : 3;
}

static knob_set code_knobs(const knob_set *knobs)
{
    knob_set code = *knobs;
    code.value[ATTENTION_QUERIES] = 128;
    code.value[ATTENTION_PARTS] = 2;
    code.value[ATTENTION_SPAN] = 128;
    code.value[ATTENTION_PREFETCH] = true;
    return code;
}

/* Sixteen-bit products are not those that the ceilings measure. They do the work of two floats. */
static problem_cost cost(const problem_space *space, const knob_set *knobs, int64_t tokens)
{
    problem_cost work = attention_cost(space->shape, tokens);
    work.products /= knobs->value[ATTENTION_PRODUCTS] == PRODUCTS_INT16 ? 2 : 1;
    return work;
}

static bsk_status bind_kernel(bsk_context *context, const problem_space *space,
                              const knob_set *knobs, const kernel_entry *kernel, void *bound)
{
    const attention_plan plan = plan_of(space, knobs);
    const bsk_status status =
        attention_reserve(&context->attention, &plan, context->params.threads);
    if (!status)
        *(attention_kernel *)bound = attention_bind(&kernel->module, &plan);
    return status;
}

attention_job attention_prepare(const bsk_context *context, const shape_entry *shape,
                                const attention_call *call)
{
    return attention_divide(shape_choice_for(shape, call->tokens)->bound, &context->attention, call,
                            pool_threads(context->pool));
}

const operation attention_operation = {
    .name = "attention",
    .kind = BSK_ATTENTION,
    .revision = 2,
    .layout = "file",
    .buckets = buckets,
    .bucket_count = sizeof buckets / sizeof *buckets,
    .knobs = &(const knob_table){knob_rows, ATTENTION_KNOBS},
    .admit = attention_admit,
    .suits = suits,
    .fit = fit,
    .default_knobs = default_knobs,
    .simplest_knobs = simplest_knobs,
    .seeds = seeds,
    .code_knobs = code_knobs,
    .describe = attention_describe,
    .cost = cost,
    .bind = bind_kernel,
    .bound_size = sizeof(attention_kernel),
};
