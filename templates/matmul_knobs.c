#include "templates/matmul_knobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const token_bucket token_buckets[BUCKET_COUNT] = {{1, 1}, {2, 4}, {7, 16}, {48, 256}};

enum { END = -1 };

static const struct {
    const char *name;
    const char *labels[4];                         /* for values that are not numbers */
    int values[BUCKET_COUNT][MAX_KNOB_VALUES + 1]; /* a list that is left out repeats the last */
} knob_table[KNOB_COUNT] = {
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

int bucket_of(int64_t tokens)
{
    int bucket = BUCKET_COUNT - 1;
    while (bucket > 0 && tokens < token_buckets[bucket].first)
        bucket--;
    return bucket;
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

static bool suits(const matmul_problem *problem, matmul_knob knob, int value)
{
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

int matmul_knob_values(const matmul_problem *problem, matmul_knob knob, int values[MAX_KNOB_VALUES])
{
    int bucket = problem->bucket, count = 0;
    while (!knob_table[knob].values[bucket][1])
        bucket--;
    for (const int *value = knob_table[knob].values[bucket]; *value != END; value++)
        if (suits(problem, knob, *value))
            values[count++] = *value;
    return count;
}

static bool is_offered(const matmul_problem *problem, matmul_knob knob, int value)
{
    int values[MAX_KNOB_VALUES];
    for (int i = matmul_knob_values(problem, knob, values); i-- > 0;)
        if (values[i] == value)
            return true;
    return false;
}

/* Float sums read their weights as floats, so integer codes have to be unpacked for them. */
static bool must_unpack(const matmul_problem *problem, int activations)
{
    return activations == ACTIVATIONS_FLOAT && !field_is_real(problem->layout->traits.code);
}

bool matmul_knobs_valid(const matmul_problem *problem, const matmul_knobs *knobs)
{
    const int *v = knobs->value;
    for (matmul_knob knob = 0; knob < KNOB_COUNT; knob++)
        if (!is_offered(problem, knob, v[knob]))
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
        for (matmul_knob knob = 0; knob < KNOB_COUNT; knob++)
            if (!is_offered(problem, knob, seeds[i].value[knob]))
                seeds[i].value[knob] = own.value[knob];
    }
}

matmul_knobs matmul_simplest_knobs(const matmul_problem *problem)
{
    return made_valid(problem,
                      (matmul_knobs){{ACTIVATIONS_FLOAT, UNPACK_TO_SLICE, 1, 1, 256, 0, 1, 48}});
}

bool matmul_knobs_equal(const matmul_knobs *x, const matmul_knobs *y)
{
    return memcmp(x, y, sizeof *x) == 0;
}

matmul_knobs matmul_code_knobs(const matmul_knobs *knobs)
{
    matmul_knobs code = *knobs;
    code.value[KNOB_PREFETCH] = code.value[KNOB_PREFETCH] > 0;
    code.value[KNOB_ROW_TILES] = code.value[KNOB_TOKEN_BLOCK] = 0;
    return code;
}

void matmul_knobs_print(const matmul_knobs *knobs, char text[KNOBS_TEXT])
{
    size_t used = 0;
    for (matmul_knob knob = 0; knob < KNOB_COUNT; knob++) {
        char number[16];
        snprintf(number, sizeof number, "%d", knobs->value[knob]);
        const char *value =
            knob_table[knob].labels[0] ? knob_table[knob].labels[knobs->value[knob]] : number;
        used += (size_t)snprintf(text + used, KNOBS_TEXT - used, "%s%s=%s", knob ? " " : "",
                                 knob_table[knob].name, value);
    }
}

static bool parse_value(matmul_knob knob, const char *text, int *value)
{
    const char *const *labels = knob_table[knob].labels;
    for (*value = 0; labels[*value]; ++*value)
        if (strcmp(labels[*value], text) == 0)
            return true;
    char *rest;
    const long number = strtol(text, &rest, 10);
    *value = (int)number;
    return !labels[0] && !*rest && number == *value;
}

bool matmul_knobs_parse(const char *text, matmul_knobs *knobs)
{
    char name[32], value[32];
    for (int used; sscanf(text, " %31[^= ]=%31s%n", name, value, &used) == 2; text += used) {
        matmul_knob knob = 0;
        while (knob < KNOB_COUNT && strcmp(knob_table[knob].name, name) != 0)
            knob++;
        if (knob == KNOB_COUNT || !parse_value(knob, value, &knobs->value[knob]))
            return false;
    }
    return !text[strspn(text, " ")];
}
