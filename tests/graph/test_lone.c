/* Rankings and tables of rotations, on every target and past what their check reaches. */
#include <math.h>

#include "runtime/graph/lone_stages.h"
#include "runtime/worker/operation.h"
#include "templates/graph/lone.h"
#include "tests/support.h"

extern const worker_operation worker_lone;

static const float *ranked_numbers;

static float ranked_at(const void *place)
{
    const float number = ranked_numbers[*(const int32_t *)place];
    return isnan(number) ? -INFINITY : number;
}

static int by_rank(const void *x, const void *y)
{
    const int order = (ranked_at(x) < ranked_at(y)) - (ranked_at(x) > ranked_at(y));
    return order ? order : *(const int32_t *)x - *(const int32_t *)y;
}

static void expect_ranking(kernel_function *ranking, int width, int count)
{
    static const float odd_ones[] = {NAN, -NAN, INFINITY, -INFINITY, 0, -0.0f, 1};
    guarded_buffer row = {0}, scratch = {0};
    EXPECT_OK(guarded_allocate(&row, 4 * (size_t)width));
    EXPECT_OK(guarded_allocate(&scratch, (size_t)ranking_scratch_bytes(width)));
    random_fill(scratch.bytes, (size_t)ranking_scratch_bytes(width));
    float *numbers = (float *)(void *)row.bytes;
    int32_t *expected = allocate(width, sizeof *expected),
            *places = allocate(count, sizeof *places);
    for (int i = 0; i < width; i++) {
        numbers[i] = random_below(&test_random, width) < 40
                         ? odd_ones[random_below(&test_random, COUNT(odd_ones))]
                         : (float)random_normal(&test_random);
        expected[i] = i;
    }
    ranked_numbers = numbers;
    qsort(expected, (size_t)width, sizeof *expected, by_rank);
    ranking((kernel_arg[RANKING_ARGS]){[RANKING_NUMBERS].pointer = numbers,
                                       [RANKING_NUMBER_STRIDE].number = 4,
                                       [RANKING_WIDTH].number = width,
                                       [RANKING_PLACES].pointer = places,
                                       [RANKING_PLACE_STRIDE].number = 4,
                                       [RANKING_COUNT].number = count,
                                       [RANKING_SCRATCH].pointer = scratch.bytes});
    for (int i = 0; i < count; i++)
        EXPECT(places[i] == expected[i], "rank %d of %d is at %d, not %d", i, width, expected[i],
               places[i]);
    free(expected);
    free(places);
    buffer_release(&row.pages);
    buffer_release(&scratch.pages);
}

/* The last pair's divisor is 0. */
static void expect_far_angles(kernel_function *angles)
{
    enum { PAIRS = 4, TOKENS = 4 };
    static const int32_t positions[TOKENS] = {INT32_MIN, INT32_MAX, 0, 123456789};
    static const double rates[PAIRS] = {0.15915494309, 7.7, 1e-9, 0.1};
    static const float divisors[PAIRS] = {1, -3, 0.01f, 0};
    float rows[TOKENS][2][2 * PAIRS];
    const rope_table table = {{.dims = 2 * PAIRS, .neox = true, .gain = 1},
                              .positions = (const uint8_t *)positions,
                              .divisors = (const uint8_t *)divisors,
                              .position_stride = 4,
                              .divisor_stride = 4,
                              .rows = **rows,
                              .rates = rates,
                              .kernel = angles};
    runner r = {.scratch = allocate(rope_scratch_bytes(&table), 1)};
    fill_rope_rows(&table, 0, TOKENS, &r);
    free(r.scratch);
    for (int i = 0; i < TOKENS * PAIRS; i++) {
        const int token = i / PAIRS, pair = i % PAIRS;
        const double angle = 2 * M_PI * rates[pair] / (double)divisors[pair] * positions[token];
        const double miss = hypot((double)rows[token][0][pair] - cos(angle),
                                  (double)rows[token][1][PAIRS + pair] - sin(angle));
        EXPECT(pair < PAIRS - 1 ? miss < 1e-5 : isnan(rows[token][0][pair]),
               "pair %d at position %d is off by %g", pair, positions[token], miss);
    }
}

static void they_are_right_on_every_target(void **state)
{
    static const int widths[] = {1, 3, 4, 7, 8, 13, 16, 17, 64, 65, 255, 257, 1024, 4097, 151936};
    for (int t = 0; runnable_target(t); t++) {
        ir_builder b;
        ir_init(&b, runnable_target(t));
        lone_build(&b);
        code_module module = load_module(&b);
        EXPECT_OK(worker_lone.check(&(worker_task){.module = &module}, NULL));
        for (int i = 0; i < COUNT(widths); i++)
            expect_ranking(module_function(&module, "ranking"), widths[i],
                           (int)min_i64(widths[i], 1024));
        expect_far_angles(module_function(&module, "angles"));
        module_unload(&module);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(they_are_right_on_every_target)};
    return RUN_TESTS(tests);
}
