#include "templates/matmul_knobs.h"

/* Generation and prompts, the first and the last, are where most time goes. */
const token_bucket token_buckets[BUCKET_COUNT] = {{1, 1, 1.5}, {2, 4, 1}, {7, 16, 1}, {48, 256, 4}};

enum { END = KNOB_END };

static const knob_row knob_rows[KNOB_COUNT] = {
    [KNOB_ACTIVATIONS] = {"activations", {"float32", "int8", "int8-block"}, {{0, 1, 2, END}}},
    [KNOB_UNPACK] = {"unpack", {"unrolled", "loop", "slice"}, {{0, 1, 2, END}, {0}, {1, 2, END}}},
    [KNOB_PANELS] = {"panels", {0}, {{1, 2, 3, 4, END}}},
    [KNOB_TOKENS] = {"tokens", {0}, {{1, END}, {1, 2, 3, 4, 6, END}, {1, 2, 3, 4, 6, 8, END}}},
    [KNOB_DEPTH] = {"depth", {0}, {{64, 128, 256, 512, 1024, 2048, END}}},
    [KNOB_PREFETCH] = {"prefetch",
                       {0},
                       {{0, 256, 512, 1024, 2048, 4096, END}, {0}, {0}, {0, 512, END}}},
    [KNOB_ROW_TILES] = {"row_tiles", {0}, {{1, END}, {0}, {1, 4, END}, {1, 2, 4, 8, 16, END}}},
    [KNOB_TOKEN_BLOCK] = {"token_block", {0}, {{48, END}, {0}, {0}, {48, 96, 144, 264, 528, END}}},
};
const knob_table matmul_knob_table = {knob_rows, KNOB_COUNT};

int bucket_of(int64_t tokens)
{
    return bucket_among(token_buckets, BUCKET_COUNT, tokens);
}

/* With one activation scale a block, the whole block's sum stays in 32-bit integers. */
static bool sums_whole_blocks(const packed_layout *layout)
{
    const format_traits *t = &layout->traits;
    const int64_t largest_sum =
        ((int64_t)layout->elements << t->code->bits) * 127 * t->largest_integer_scale;
    return t->format->elements > CHUNK && t->one_real_scale &&
           t->largest_integer_scale <= INT16_MAX && largest_sum <= INT32_MAX;
}

static bool suits(const void *subject, int knob, int value)
{
    const matmul_problem *problem = subject;
    const packed_layout *layout = problem->layout;
    if (knob == KNOB_DEPTH)
        return value >= layout->elements;
    if (knob == KNOB_UNPACK && value == UNPACK_UNROLLED)
        return layout->elements > CHUNK && layout->elements <= 8 * CHUNK;
    if (knob == KNOB_UNPACK) /* float32 weights would only be copied */
        return value == UNPACK_IN_LOOP || layout->traits.code->kind != FIELD_F32;
    if (knob != KNOB_ACTIVATIONS || value == ACTIVATIONS_FLOAT)
        return true;
    if (problem->float_activations || field_is_real(layout->traits.code))
        return false;
    return value != ACTIVATIONS_INT8_BLOCK || sums_whole_blocks(layout);
}

bool matmul_knob_suits(const matmul_problem *problem, int knob, int value)
{
    return suits(problem, knob, value);
}

static knob_offer offer_of(const matmul_problem *problem)
{
    return (knob_offer){&matmul_knob_table, problem->bucket, suits, problem};
}

int matmul_knob_values(const matmul_problem *problem, matmul_knob knob, int values[MAX_KNOB_VALUES])
{
    return knob_values(offer_of(problem), (int)knob, values);
}

/* Float sums read their weights as floats, so integer codes have to be unpacked for them. */
static bool must_unpack(const matmul_problem *problem, int activations)
{
    return activations == ACTIVATIONS_FLOAT && !field_is_real(problem->layout->traits.code);
}

bool matmul_knobs_valid(const matmul_problem *problem, const matmul_knobs *knobs)
{
    const int *v = knobs->value;
    if (!knobs_are_offered(offer_of(problem), knobs))
        return false;
    /* A register for each sum and each panel's weights, and one for the activations. */
    if (v[KNOB_PANELS] * (v[KNOB_TOKENS] + 1) + 1 > problem->target->registers)
        return false;
    if (v[KNOB_UNPACK] == UNPACK_UNROLLED &&
        v[KNOB_PANELS] * v[KNOB_TOKENS] > 4) /* too much code */
        return false;
    return v[KNOB_UNPACK] == UNPACK_TO_SLICE || !must_unpack(problem, v[KNOB_ACTIVATIONS]);
}

static int default_activations(const matmul_problem *problem)
{
    if (model_activation_block(problem->layout) > CHUNK &&
        suits(problem, KNOB_ACTIVATIONS, ACTIVATIONS_INT8_BLOCK))
        return ACTIVATIONS_INT8_BLOCK;
    return suits(problem, KNOB_ACTIVATIONS, ACTIVATIONS_INT8) ? ACTIVATIONS_INT8
                                                              : ACTIVATIONS_FLOAT;
}

static matmul_knobs made_valid(const matmul_problem *problem, matmul_knobs knobs)
{
    if (must_unpack(problem, knobs.value[KNOB_ACTIVATIONS]))
        knobs.value[KNOB_UNPACK] = UNPACK_TO_SLICE;
    if (!suits(problem, KNOB_UNPACK, knobs.value[KNOB_UNPACK]))
        knobs.value[KNOB_UNPACK] = UNPACK_IN_LOOP;
    while (!suits(problem, KNOB_DEPTH, knobs.value[KNOB_DEPTH]))
        knobs.value[KNOB_DEPTH] *= 2;
    return knobs;
}

matmul_knobs matmul_default_knobs(const matmul_problem *problem)
{
    static const matmul_knobs with_integers[BUCKET_COUNT] = {
        {{0, UNPACK_UNROLLED, 2, 1, 2048, 1024, 1, 48}},
        {{0, UNPACK_IN_LOOP, 1, 4, 2048, 1024, 1, 48}},
        {{0, UNPACK_IN_LOOP, 1, 8, 2048, 1024, 1, 48}},
        {{0, UNPACK_TO_SLICE, 2, 3, 512, 0, 8, 264}},
    };
    static const matmul_knobs with_floats[BUCKET_COUNT] = {
        {{0, UNPACK_IN_LOOP, 4, 1, 256, 256, 1, 48}},
        {{0, UNPACK_IN_LOOP, 3, 4, 256, 512, 1, 48}},
        {{0, UNPACK_TO_SLICE, 3, 4, 128, 512, 1, 48}},
        {{0, UNPACK_TO_SLICE, 3, 4, 256, 0, 8, 264}},
    };
    const int activations = default_activations(problem);
    matmul_knobs knobs =
        (activations == ACTIVATIONS_FLOAT ? with_floats : with_integers)[problem->bucket];
    knobs.value[KNOB_ACTIVATIONS] = activations;
    return made_valid(problem, knobs);
}

void matmul_seed_knobs(const matmul_problem *problem, matmul_knobs seeds[SEED_COUNT])
{
    const matmul_knobs own = seeds[0] = matmul_default_knobs(problem);
    matmul_problem others[] = {*problem, *problem, *problem};
    others[0].float_activations = true;
    others[1].bucket = (int)min_i64(problem->bucket + 1, BUCKET_COUNT - 1);
    others[2].bucket = (int)max_i64(problem->bucket - 1, 0);
    for (int i = 1; i < SEED_COUNT; i++) {
        seeds[i] = matmul_default_knobs(&others[i - 1]);
        for (int knob = 0; knob < KNOB_COUNT; knob++)
            if (!knob_is_offered(offer_of(problem), knob, seeds[i].value[knob]))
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
    code.value[KNOB_PREFETCH] = code.value[KNOB_PREFETCH] > 0;
    code.value[KNOB_ROW_TILES] = code.value[KNOB_TOKEN_BLOCK] = 0;
    return code;
}
