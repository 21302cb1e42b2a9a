#include "templates/gpu/parts.h"

const token_bucket gpu_buckets[GPU_BUCKET_COUNT] = {
    {1, 1, 4}, {2, 4, 1}, {5, 8, 1}, {9, 16, 1}, {25, 64, 1}, {129, 512, 2},
};

#define END KNOB_END

static const knob_row knob_rows[GPU_KNOB_COUNT] = {
    [GPU_KNOB_SKELETON] = {"skeleton", {"stream", "tile", "warpgroup"}, {{0, 1, 2, END}}},
    [GPU_KNOB_ACTIVATIONS] = {"activations", {"float32", "int8", "half"}, {{0, 1, 2, END}}},
    [GPU_KNOB_ROWS] = {"rows", {0}, {{8, 16, 32, 64, 128, 256, END}}},
    [GPU_KNOB_TOKENS] = {"tokens",
                         {0},
                         {{1, 8, 16, END},
                          {1, 2, 4, 8, 16, END},
                          {0},
                          {0},
                          {1, 8, 16, 32, 64, 128, END},
                          {1, 8, 16, 32, 64, 128, 256, END}}},
    [GPU_KNOB_WAVES] = {"waves", {0}, {{2, 4, 8, 16, 32, END}}},
    [GPU_KNOB_TOKEN_WAVES] = {"token_waves", {0}, {{1, 2, 4, 8, END}}},
    [GPU_KNOB_COPY] = {"copy", {"registers", "async"}, {{0, 1, END}}},
    [GPU_KNOB_STAGES] = {"stages", {0}, {{1, 2, 3, 4, 6, END}}},
    [GPU_KNOB_PREPARE] = {"prepare", {"separate", "inline"}, {{0, 1, END}}},
    [GPU_KNOB_SPLIT] = {"split", {0}, {{0, 1, 2, 4, END}}},
    [GPU_KNOB_PREFETCH] = {"prefetch", {0}, {{0, 16, 32, 64, END}}},
    [GPU_KNOB_MATRIX] = {"matrix", {"no", "yes"}, {{0, 1, END}}},
    [GPU_KNOB_LAYOUT] = {"layout", {"rows", "chunks"}, {{ORDER_ROWS, ORDER_CHUNKS, END}}},
};
const knob_table gpu_knob_table = {knob_rows, GPU_KNOB_COUNT};

/* The rounding model allows 8 bits for quantized weights, and a 16-bit format its own type. */
static bool activations_suit(const gpu_problem *problem, int activations, bool matrix)
{
    const format_traits *traits = &problem->layout->traits;
    if (activations == GPU_FLOAT32 || problem->float_activations)
        return activations == GPU_FLOAT32 && !matrix;
    if (activations == GPU_INT8)
        return traits->integral && (!matrix || problem->target->integer_unit);
    return matrix && problem->target->unit && (!traits->bare || traits->code->bits == 16);
}

static bool skeleton_suits(const gpu_target *target, const int *knob)
{
    const bool async = knob[GPU_KNOB_COPY] == COPY_ASYNC;
    const int stages = knob[GPU_KNOB_STAGES], token_waves = knob[GPU_KNOB_TOKEN_WAVES];
    const bool stream = knob[GPU_KNOB_SKELETON] == SKELETON_STREAM;
    if (knob[GPU_KNOB_PREPARE] == PREPARE_INLINE &&
        !(stream && knob[GPU_KNOB_ACTIVATIONS] == GPU_INT8 && !knob[GPU_KNOB_MATRIX] &&
          knob[GPU_KNOB_TOKENS] <= MAX_INLINE_TOKENS && gpu_spelling(target, GPU_SHUFFLE)))
        return false;
    if (knob[GPU_KNOB_PREFETCH] && !gpu_spelling(target, GPU_PREFETCH))
        return false;
    if (stream)
        return !async && stages == 1 && token_waves == 1;
    if (knob[GPU_KNOB_ROWS] < PANEL_ROWS || token_waves > knob[GPU_KNOB_WAVES])
        return false;
    if (knob[GPU_KNOB_SKELETON] == SKELETON_TILE)
        return async ? stages > 1 && gpu_spelling(target, GPU_COPY) : stages <= 2;
    return target->warpgroup && knob[GPU_KNOB_ACTIVATIONS] == GPU_HALF && async && stages > 2 &&
           token_waves == 1 && knob[GPU_KNOB_WAVES] % WARPGROUP_WAVES == 0;
}

/* Rounds of copying, for each thread, that a stage takes. */
static int copy_rounds(const gpu_plan *p)
{
    const int crew = p->threads * PANEL_ROWS / p->rows;
    return (int)(ceil_div(p->layout->slab_bytes / 16, crew) +
                 ceil_div(p->tokens * p->token_bytes / 16, p->threads));
}

/* Registers that hold decoded weights and the activations that they meet. */
static int operand_registers(const gpu_plan *p)
{
    const int scales = 2 * p->thread_rows * CHUNK / p->layout->group;
    if (knob_of(p, GPU_KNOB_SKELETON) == SKELETON_WARPGROUP)
        return WARPGROUP_WORDS;
    if (p->activations == GPU_HALF)
        return scales + p->row_tiles * p->unit->weights.words + 2 * p->unit->activations.words;
    if (p->activations == GPU_FLOAT32)
        return scales + STEP * (p->thread_rows + 2 * p->token_tiles);
    if (knob_of(p, GPU_KNOB_MATRIX))
        return 2 * scales + STEPS * (p->thread_rows + 1) + 4 * p->unit->sums.words;
    return scales + STEPS * (p->tokens > 1 ? p->thread_rows + 1 : 1);
}

/* A low guess at a thread's registers. It rules out what would surely spill, so that no time goes
 * into compiling that. */
static int least_registers(const gpu_plan *p)
{
    enum { ADDRESSES = 12 };
    const int words = p->thread_rows * chunk_word_count(p->layout);
    const int always = ADDRESSES + p->sums + operand_registers(p);
    switch (knob_of(p, GPU_KNOB_SKELETON)) {
    case SKELETON_STREAM: return always + 2 * words;
    case SKELETON_WARPGROUP: return always + words / 2;
    default:
        return always + words + (knob_of(p, GPU_KNOB_COPY) == COPY_ASYNC ? 0 : 4 * copy_rounds(p));
    }
}

/* A processor's 65,536 registers are in four banks, each for a quarter of the waves. */
static int register_limit(const gpu_plan *p)
{
    const int64_t even_share = 512 / ceil_div(p->threads, 128);
    return p->lends_registers ? CLAIMED_REGISTERS : (int)min_i64(p->target->registers, even_share);
}

bool gpu_knobs_fit(const gpu_problem *problem, const knob_set *knobs)
{
    const gpu_target *target = problem->target;
    const int *knob = knobs->value;
    if (knob[GPU_KNOB_LAYOUT] != (int)problem->layout->order ||
        !activations_suit(problem, knob[GPU_KNOB_ACTIVATIONS], knob[GPU_KNOB_MATRIX]) ||
        !skeleton_suits(target, knob))
        return false;
    const gpu_plan p = gpu_make_plan(problem->layout, target, knobs);
    const bool stream = knob_of(&p, GPU_KNOB_SKELETON) == SKELETON_STREAM;
    /* Dot products are written out, and too many of them take long to compile. */
    const int most_sums = p.activations == GPU_HALF   ? GPU_MAX_SUMS
                          : p.activations == GPU_INT8 ? 64
                                                      : 32;
    return p.sums > 0 && p.sums <= most_sums && p.thread_rows <= MAX_THREAD_ROWS &&
           p.threads <= target->threads && p.shared_bytes <= target->shared_bytes &&
           (stream ? p.chunk_lanes == SLAB_CHUNKS : copy_rounds(&p) <= MAX_ROUNDS) &&
           least_registers(&p) <= register_limit(&p);
}

/* For the table below. DOTS are of 8-bit activations if the format and the app allow them, else of
 * floats. BYTES are 8-bit activations on a matrix unit. */
enum { DOTS = -1, BYTES = -2, HALF = GPU_HALF };
enum { STREAM = SKELETON_STREAM, TILE = SKELETON_TILE, GROUP = SKELETON_WARPGROUP };

/* Kernels for a range of buckets, from the one expected to be fastest down. None of this order has
 * been measured. It follows from counts of bytes in flight and of instructions for each weight. */
static const struct {
    int first, last;
    knob_set knobs;
} candidates[] = {
    /* skeleton, activations, rows, tokens, waves, token waves, copy, stages, prepare, split */
    {0, 0, {{STREAM, GPU_INT8, 16, 1, 8, 1, 0, 1, PREPARE_INLINE, 1}}},
    {0, 0, {{STREAM, GPU_INT8, 32, 1, 16, 1, 0, 1, PREPARE_INLINE, 1}}},
    {0, 0, {{STREAM, DOTS, 16, 1, 8, 1, 0, 1, 0, 1}}},
    {0, 0, {{STREAM, DOTS, 8, 1, 8, 1, 0, 1, 0, 1}}},
    {3, 3, {{GROUP, HALF, 64, 16, 4, 1, 1, 6, 0, 4}}},
    {3, 3, {{TILE, HALF, 128, 16, 4, 1, 1, 4, 0, 2}}},
    {0, 2, {{STREAM, HALF, 32, 8, 8, 1, 0, 1, 0, 1}}},
    {0, 2, {{STREAM, HALF, 16, 8, 8, 1, 0, 1, 0, 1}}},
    {1, 3, {{STREAM, HALF, 32, 16, 8, 1, 0, 1, 0, 1}}},
    {1, 2, {{STREAM, BYTES, 32, 8, 8, 1, 0, 1, 0, 1}}},
    {1, 3, {{STREAM, BYTES, 32, 16, 8, 1, 0, 1, 0, 1}}},
    {1, 1, {{STREAM, GPU_INT8, 32, 4, 8, 1, 0, 1, PREPARE_INLINE, 1}}},
    {1, 1, {{STREAM, DOTS, 32, 4, 8, 1, 0, 1, 0, 1}}},
    {5, 5, {{GROUP, HALF, 256, 128, 8, 1, 1, 3, 0, 1}}},
    {5, 5, {{GROUP, HALF, 128, 256, 8, 1, 1, 3, 0, 1}}},
    {5, 5, {{GROUP, HALF, 128, 128, 8, 1, 1, 3, 0, 1}}},
    {4, 4, {{GROUP, HALF, 128, 64, 8, 1, 1, 4, 0, 2}}},
    {5, 5, {{TILE, HALF, 128, 128, 4, 1, 1, 2, 0, 1}}},
    {4, 5, {{TILE, HALF, 128, 64, 4, 1, 1, 3, 0, 1}}},
    {5, 5, {{TILE, HALF, 256, 128, 8, 1, 0, 2, 0, 1}}},
    {5, 5, {{TILE, HALF, 128, 128, 8, 2, 0, 2, 0, 1}}},
    {4, 5, {{TILE, HALF, 128, 64, 4, 1, 0, 2, 0, 1}}},
    {4, 5, {{TILE, HALF, 128, 64, 8, 1, 0, 1, 0, 1}}},
    {4, 5, {{TILE, HALF, 128, 32, 32, 2, 0, 1, 0, 1}}},
    {4, 5, {{TILE, HALF, 64, 32, 32, 4, 0, 1, 0, 1}}},
    {2, 5, {{TILE, HALF, 64, 16, 4, 1, 0, 2, 0, 4}}},
    {2, 5, {{TILE, HALF, 64, 16, 16, 2, 0, 1, 0, 4}}},
    {2, 5, {{TILE, HALF, 32, 16, 8, 2, 0, 1, 0, 4}}},
    {4, 5, {{TILE, BYTES, 128, 64, 8, 1, 1, 3, 0, 1}}},
    {4, 5, {{TILE, BYTES, 128, 64, 8, 1, 0, 2, 0, 1}}},
    {2, 5, {{TILE, BYTES, 64, 16, 4, 1, 0, 2, 0, 4}}},
    {2, 5, {{TILE, BYTES, 64, 16, 16, 2, 0, 1, 0, 4}}},
    {4, 5, {{TILE, GPU_INT8, 128, 64, 8, 8, 0, 1, 0, 1}}},
    {4, 5, {{TILE, DOTS, 64, 32, 8, 8, 0, 1, 0, 1}}},
    {4, 5, {{TILE, DOTS, 32, 32, 8, 8, 0, 1, 0, 1}}},
    {2, 5, {{STREAM, DOTS, 16, 8, 8, 1, 0, 1, 0, 1}}},
    {2, 5, {{STREAM, DOTS, 8, 8, 4, 1, 0, 1, 0, 1}}},
    {2, 5, {{TILE, DOTS, 32, 16, 8, 8, 0, 1, 0, 4}}},
    {1, 3, {{STREAM, DOTS, 8, 4, 4, 1, 0, 1, 0, 1}}},
    {1, 3, {{STREAM, DOTS, 8, 2, 4, 1, 0, 1, 0, 1}}},
};

static knob_set candidate_for(const gpu_problem *problem, knob_set knobs)
{
    int *activations = &knobs.value[GPU_KNOB_ACTIVATIONS];
    knobs.value[GPU_KNOB_MATRIX] = *activations == HALF || *activations == BYTES;
    if (*activations == DOTS && !activations_suit(problem, GPU_INT8, false))
        *activations = GPU_FLOAT32;
    else if (*activations < 0)
        *activations = GPU_INT8;
    knobs.value[GPU_KNOB_PREFETCH] = gpu_spelling(problem->target, GPU_PREFETCH) ? 32 : 0;
    knobs.value[GPU_KNOB_LAYOUT] = (int)problem->layout->order;
    return knobs;
}

/* How many of some kernels are of the same family as this one. */
static int relatives(const knob_set *knobs, const knob_set *others, int count)
{
    static const gpu_knob traits[] = {GPU_KNOB_SKELETON, GPU_KNOB_ACTIVATIONS, GPU_KNOB_MATRIX,
                                      GPU_KNOB_COPY};
    int found = 0;
    for (int i = 0; i < count; i++) {
        bool same = true;
        for (size_t k = 0; k < sizeof traits / sizeof *traits; k++)
            same &= knobs->value[traits[k]] == others[i].value[traits[k]];
        found += same;
    }
    return found;
}

/* A compiler that needs GPU_KEEP_ORDER loads so far ahead that it wants more. */
static bool has_spare_registers(const gpu_plan *p)
{
    const int fifths = *gpu_spelling(p->target, GPU_KEEP_ORDER) ? 3 : 4;
    return p->lends_registers || 5 * least_registers(p) <= fifths * register_limit(p);
}

/* Up to `most` of the problem's candidates, with registers to spare. Returns their count. */
static int find_candidates(const gpu_problem *problem, bool async, knob_set *found, int most)
{
    int count = 0;
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates && count < most; i++) {
        const knob_set knobs = candidate_for(problem, candidates[i].knobs);
        if (problem->bucket < candidates[i].first || problem->bucket > candidates[i].last ||
            (knobs.value[GPU_KNOB_COPY] == COPY_ASYNC && !async) ||
            relatives(&knobs, found, count) == 2 || !gpu_knobs_fit(problem, &knobs))
            continue;
        const gpu_plan p = gpu_make_plan(problem->layout, problem->target, &knobs);
        if (has_spare_registers(&p))
            found[count++] = knobs;
    }
    return count;
}

knob_set gpu_simplest_knobs(const gpu_problem *problem)
{
    return (knob_set){{STREAM, GPU_FLOAT32, 8, 1, 2, 1, COPY_REGISTERS, 1,
                       PREPARE_SEPARATE, [GPU_KNOB_LAYOUT] = (int)problem->layout->order}};
}

knob_set gpu_default_knobs(const gpu_problem *problem)
{
    knob_set knobs = gpu_simplest_knobs(problem);
    find_candidates(problem, false, &knobs, 1);
    return knobs;
}

knob_set gpu_expected_knobs(const gpu_problem *problem)
{
    knob_set knobs = gpu_simplest_knobs(problem);
    find_candidates(problem, true, &knobs, 1);
    return knobs;
}

int gpu_seed_knobs(const gpu_problem *problem, knob_set seeds[GPU_SEED_COUNT])
{
    return find_candidates(problem, true, seeds, GPU_SEED_COUNT);
}

knob_set gpu_code_knobs(const knob_set *knobs)
{
    knob_set code = *knobs;
    code.value[GPU_KNOB_SPLIT] = code.value[GPU_KNOB_PREFETCH] = 0;
    return code;
}
