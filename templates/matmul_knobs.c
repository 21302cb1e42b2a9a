#include "templates/matmul_knobs.h"

/* Generation and prompts, the first and the last, are where most time goes. */
const token_bucket token_buckets[BUCKET_COUNT] = {{1, 1, 1.5}, {2, 4, 1}, {7, 16, 1}, {48, 256, 4}};

enum { END = KNOB_END };

static const knob_row knob_rows[KNOB_COUNT] = {
    [KNOB_ACTIVATIONS] = {"activations",
                          {"float32", "bf16", "f16", "int8", "int8-block"},
                          {{0, 1, 2, 3, 4, END}}},
    [KNOB_UNPACK] = {"unpack", {"unrolled", "loop", "slice"}, {{0, 1, 2, END}}},
    [KNOB_PANELS] = {"panels", {0}, {{1, 2, 3, 4, END}}},
    [KNOB_TOKENS] = {"tokens",
                     {0},
                     {{1, END}, {1, 2, 3, 4, 6, END}, {1, 2, 3, 4, 5, 6, 8, 16, END}}},
    [KNOB_DEPTH] = {"depth", {0}, {{64, 128, 256, 512, 1024, 2048, END}}},
    [KNOB_PREFETCH] = {"prefetch",
                       {0},
                       {{0, 256, 512, 1024, 2048, END},
                        {0, 256, 512, 1024, 2048, 4096, END},
                        {0},
                        {0, PREFETCH_SPARSE, END}}},
    [KNOB_ROW_TILES] = {"row_tiles", {0}, {{1, END}, {0}, {1, 4, END}, {1, 2, 4, 8, 16, END}}},
    [KNOB_TOKEN_BLOCK] = {"token_block", {0}, {{48, END}, {0}, {0}, {48, 96, 144, 264, 528, END}}},

    [KNOB_MATRIX] = {"matrix", {"no", "yes"}, {{0, END}, {0, 1, END}}},
};
const knob_table matmul_knob_table = {knob_rows, KNOB_COUNT};

int bucket_of(int64_t tokens)
{
    return bucket_among(token_buckets, BUCKET_COUNT, tokens);
}

primitive matmul_product(const jit_target *target)
{
    return target_spelling(target, PRIM_DOT4)      ? PRIM_DOT4
           : target_spelling(target, PRIM_DOT4_I8) ? PRIM_DOT4_I8
                                                   : PRIM_DOT2_U8;
}

matrix_kind matmul_matrix(const jit_target *target)
{
    return target->tile_rows                        ? MATRIX_TILES
           : target_spelling(target, PRIM_DOT8_2X2) ? MATRIX_PAIRS
                                                    : MATRIX_NONE;
}

static bool has_wide_sums(const matmul_problem *problem)
{
    return matmul_product(problem->target) != PRIM_DOT2_U8;
}

bool matmul_sums_stay_integers(const packed_layout *layout)
{
    const format_traits *t = &layout->traits;
    const int64_t largest_sum =
        (int64_t)layout->elements * (t->high - t->low + 1) * 127 * t->largest_integer_scale;
    return t->one_real_scale && t->largest_integer_scale <= INT16_MAX && largest_sum <= INT32_MAX;
}

/* Sums that start in 16 bits stay integers for the whole block, so its scales must allow that. */
static bool sums_whole_blocks(const matmul_problem *problem)
{
    return has_wide_sums(problem) || matmul_sums_stay_integers(problem->layout);
}

static bool suits_activations(const matmul_problem *problem, int value)
{
    const format_traits *t = &problem->layout->traits;
    if (value == ACTIVATIONS_FLOAT || problem->float_activations)
        return value == ACTIVATIONS_FLOAT;
    if (value == ACTIVATIONS_BF16)
        return t->bare && t->code->kind == FIELD_BF16 &&
               target_spelling(problem->target, PRIM_DOT2_BF16);
    if (value == ACTIVATIONS_F16)
        return t->bare && t->code->kind == FIELD_F16 &&
               target_spelling(problem->target, PRIM_FMA_F16_LOW);
    /* Coarser blocks than the model's cannot meet the error limit. */
    return t->integral &&
           (value == ACTIVATIONS_INT8 ||
            (model_activation_block(problem->layout) > CHUNK && sums_whole_blocks(problem)));
}

static bool suits_unpack(const matmul_problem *problem, int value)
{
    const packed_layout *layout = problem->layout;
    if (value == UNPACK_UNROLLED)
        return layout->traits.integral && layout->elements <= 8 * CHUNK &&
               (!layout->traits.table || target_spelling(problem->target, PRIM_LOOKUP)) &&
               (layout->whole || (layout->elements > CHUNK && problem->bucket < 2));
    if (value == UNPACK_IN_LOOP)
        return !layout->whole;
    return layout->traits.code->kind != FIELD_F32; /* which would only be copied */
}

bool matmul_knob_suits(const void *subject, int knob, int value)
{
    const matmul_problem *problem = subject;
    switch (knob) {
    case KNOB_ACTIVATIONS: return suits_activations(problem, value);
    case KNOB_UNPACK: return suits_unpack(problem, value);
    case KNOB_DEPTH: return value >= problem->layout->elements;
    case KNOB_TOKENS: return value <= MAX_TILE_TOKENS || value == problem->target->tile_rows;
    case KNOB_MATRIX: return !value || matmul_matrix(problem->target) != MATRIX_NONE;
    default: return true;
    }
}

knob_offer matmul_offer(const matmul_problem *problem)
{
    return (knob_offer){&matmul_knob_table, problem->bucket, matmul_knob_suits, problem};
}

static bool unpacking_fits(const matmul_problem *problem, const int *v)
{
    const int most_unrolled = problem->layout->whole ? 8 : 4; /* cells: more is too much code */
    if (v[KNOB_UNPACK] == UNPACK_UNROLLED)
        return v[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8 &&
               v[KNOB_PANELS] * v[KNOB_TOKENS] <= most_unrolled;
    /* 16-bit floats are multiplied as they are stored. */
    return v[KNOB_UNPACK] == UNPACK_IN_LOOP ||
           (v[KNOB_ACTIVATIONS] != ACTIVATIONS_BF16 && v[KNOB_ACTIVATIONS] != ACTIVATIONS_F16);
}

static bool matrix_fits(const matmul_problem *problem, const int *v)
{
    const bool integer = v[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8;
    if (integer && v[KNOB_UNPACK] != UNPACK_TO_SLICE)
        return false;
    if (matmul_matrix(problem->target) == MATRIX_PAIRS)
        return integer && v[KNOB_TOKENS] % 2 == 0 &&
               v[KNOB_TOKENS] * (v[KNOB_PANELS] + 1) < problem->target->registers;
    return v[KNOB_TOKENS] == problem->target->tile_rows &&
           (integer ? v[KNOB_PANELS] <= 2 : v[KNOB_ACTIVATIONS] == ACTIVATIONS_BF16);
}

bool matmul_knobs_valid(const matmul_problem *problem, const matmul_knobs *knobs)
{
    const int *v = knobs->value;
    if (!knobs_are_offered(matmul_offer(problem), knobs) || !unpacking_fits(problem, v))
        return false;
    if (v[KNOB_MATRIX] || v[KNOB_TOKENS] > MAX_TILE_TOKENS)
        return v[KNOB_MATRIX] && matrix_fits(problem, v);
    /* A register for each sum and each panel's weights, and for the activations. */
    const int values = target_takes_elements(problem->target) ? v[KNOB_TOKENS] : 1;
    return v[KNOB_PANELS] * (v[KNOB_TOKENS] + 1) + values <= problem->target->registers;
}

static int default_activations(const matmul_problem *problem)
{
    int coarsest = ACTIVATIONS_INT8_BLOCK;
    while (!suits_activations(problem, coarsest))
        coarsest--;
    return coarsest;
}

static matmul_knobs made_valid(const matmul_problem *problem, matmul_knobs knobs)
{
    int *v = knobs.value;
    while (!suits_unpack(problem, v[KNOB_UNPACK]) || !unpacking_fits(problem, v))
        v[KNOB_UNPACK] = (v[KNOB_UNPACK] + 1) % (UNPACK_TO_SLICE + 1);
    while (!matmul_knob_suits(problem, KNOB_DEPTH, v[KNOB_DEPTH]))
        v[KNOB_DEPTH] *= 2;
    while (v[KNOB_TOKENS] > 1 && !matmul_knobs_valid(problem, &knobs))
        v[KNOB_TOKENS]--;
    return knobs;
}

/* Or the same knobs, if the problem allows no matrix instruction. */
static matmul_knobs with_matrix(const matmul_problem *problem, matmul_knobs knobs)
{
    matmul_knobs changed = knobs;
    int *v = changed.value;
    const bool integer = v[KNOB_ACTIVATIONS] >= ACTIVATIONS_INT8;
    const int tile_rows = problem->target->tile_rows;
    v[KNOB_MATRIX] = true;
    v[KNOB_UNPACK] = integer ? UNPACK_TO_SLICE : UNPACK_IN_LOOP;
    v[KNOB_TOKENS] = tile_rows ? tile_rows : 4;
    v[KNOB_PANELS] = !integer ? 4 : tile_rows ? 1 : 2;
    v[KNOB_DEPTH] = 512;
    return matmul_knobs_valid(problem, &changed) ? changed : knobs;
}

matmul_knobs matmul_default_knobs(const matmul_problem *problem)
{
    /* By floats or integers, by 16 registers, more, or more with products by element, and by
     * bucket. */
    static const matmul_knobs defaults[2][3][BUCKET_COUNT] = {
        {{{{0, UNPACK_IN_LOOP, 4, 1, 256, 256, 1, 48}},
          {{0, UNPACK_IN_LOOP, 3, 4, 256, 512, 1, 48}},
          {{0, UNPACK_TO_SLICE, 3, 4, 128, 512, 1, 48}},
          {{0, UNPACK_TO_SLICE, 3, 4, 256, 0, 8, 264}}},
         {{{0, UNPACK_IN_LOOP, 4, 1, 256, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 4, 4, 256, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 3, 8, 512, 512, 1, 48}},
          {{0, UNPACK_TO_SLICE, 4, 6, 1024, PREFETCH_SPARSE, 4, 264}}},
         {{{0, UNPACK_IN_LOOP, 4, 1, 256, 512, 1, 48}},
          {{0, UNPACK_IN_LOOP, 4, 4, 256, 512, 1, 48}},
          {{0, UNPACK_TO_SLICE, 4, 4, 256, 512, 1, 48}},
          {{0, UNPACK_TO_SLICE, 4, 5, 256, 0, 8, 264}}}},
        {{{{0, UNPACK_UNROLLED, 1, 1, 2048, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 1, 4, 2048, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 1, 8, 2048, 1024, 1, 48}},
          {{0, UNPACK_TO_SLICE, 2, 3, 512, 0, 8, 264}}},
         {{{0, UNPACK_UNROLLED, 1, 1, 2048, 512, 1, 48}},
          {{0, UNPACK_IN_LOOP, 3, 4, 2048, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 1, 8, 2048, 1024, 1, 48}},
          {{0, UNPACK_TO_SLICE, 4, 3, 256, PREFETCH_SPARSE, 4, 264}}},
         {{{0, UNPACK_UNROLLED, 3, 1, 2048, 1024, 1, 48}},
          {{0, UNPACK_IN_LOOP, 2, 4, 2048, 1024, 1, 48}},
          {{0, UNPACK_TO_SLICE, 2, 4, 512, 1024, 1, 48}},
          {{0, UNPACK_TO_SLICE, 2, 5, 512, 0, 8, 264}}}},
    };
    const int activations = default_activations(problem);
    const int kind = (problem->target->registers > 16) + target_takes_elements(problem->target);
    matmul_knobs knobs = defaults[activations >= ACTIVATIONS_INT8][kind][problem->bucket];
    knobs.value[KNOB_ACTIVATIONS] = activations;
    /* Sums that start in 16 bits take a third register for each cell. */
    if (activations >= ACTIVATIONS_INT8 && !has_wide_sums(problem) &&
        knobs.value[KNOB_PANELS] == MAX_PANELS)
        knobs.value[KNOB_TOKENS] = 2;
    if (problem->layout->whole && problem->bucket < 2) {
        knobs.value[KNOB_UNPACK] = UNPACK_UNROLLED;
        knobs.value[KNOB_PANELS] = 1;
    }
    knobs = made_valid(problem, knobs);

    /* Tile registers have run on no hardware: they are left for a search to try. */
    const bool pairs = matmul_matrix(problem->target) == MATRIX_PAIRS && problem->bucket >= 2;
    return pairs ? with_matrix(problem, knobs) : knobs;
}

matmul_knobs matmul_fit_rows(const matmul_problem *problem, matmul_knobs knobs, int64_t rows)
{
    const int64_t needed = ceil_div(rows, problem->target->vector_bytes / 4);
    const int cells = knobs.value[KNOB_PANELS] * knobs.value[KNOB_TOKENS];
    matmul_knobs tried = knobs;
    int *v = tried.value;
    v[KNOB_PANELS] = (int)ceil_div(needed, ceil_div(needed, v[KNOB_PANELS]));
    for (; v[KNOB_PANELS] * v[KNOB_TOKENS] <= cells; v[KNOB_TOKENS]++)
        if (matmul_knobs_valid(problem, &tried))
            knobs = tried;
    return knobs;
}

void matmul_seed_knobs(const matmul_problem *problem, matmul_knobs seeds[SEED_COUNT])
{
    const matmul_knobs own = seeds[0] = matmul_default_knobs(problem);
    const format_traits *t = &problem->layout->traits;
    matmul_problem others[] = {*problem, *problem, *problem};
    /* Only values that need the sign primitive can be faster as floats. */
    others[0].float_activations = !has_wide_sums(problem) && t->high - t->low > INT8_MAX;
    others[1].bucket = (int)min_i64(problem->bucket + 1, BUCKET_COUNT - 1);
    others[2].bucket = (int)max_i64(problem->bucket - 1, 0);
    seeds[SEED_COUNT - 1] = with_matrix(problem, own);
    for (int i = 1; i < SEED_COUNT - 1; i++) {
        seeds[i] = matmul_default_knobs(&others[i - 1]);
        for (int knob = 0; knob < KNOB_COUNT; knob++)
            if (!knob_is_offered(matmul_offer(problem), knob, seeds[i].value[knob]))
                seeds[i].value[knob] = own.value[knob];
    }
}

matmul_knobs matmul_simplest_knobs(const matmul_problem *problem)
{
    return made_valid(problem,
                      (matmul_knobs){{ACTIVATIONS_FLOAT, UNPACK_TO_SLICE, 1, 1, 256, 0, 1, 48}});
}

matmul_knobs matmul_code_knobs(const matmul_knobs *knobs)
{
    matmul_knobs code = *knobs;
    code.value[KNOB_PREFETCH] = (int)min_i64(code.value[KNOB_PREFETCH], PREFETCH_SPARSE + 1);
    code.value[KNOB_ROW_TILES] = code.value[KNOB_TOKEN_BLOCK] = 0;
    return code;
}
