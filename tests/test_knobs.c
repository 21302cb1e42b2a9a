/* The knob space of every problem, and knobs as text. */
#include "tests/support.h"

static void for_each_problem(void (*check)(const matmul_problem *problem))
{
    for (const format_source *source = builtin_formats; source->name; source++) {
        weight_format *format = parse_format(source->text);
        const packed_layout layout = lay_out(format);
        for (int target = 0; runnable_target(target); target++)
            for (int bucket = 0; bucket < BUCKET_COUNT; bucket++)
                for (int floats = 0; floats < 2; floats++)
                    check(&(matmul_problem){&layout, runnable_target(target), bucket, floats});
        format_free(format);
    }
}

static void check_fallbacks(const matmul_problem *problem)
{
    const matmul_knobs fallbacks[] = {matmul_default_knobs(problem),
                                      matmul_simplest_knobs(problem)};
    for (int i = 0; i < COUNT(fallbacks); i++) {
        char text[KNOBS_TEXT];
        knobs_print(&matmul_knob_table, &fallbacks[i], text);
        EXPECT(matmul_knobs_valid(problem, &fallbacks[i]), "%s on %s, bucket %d: %s is not valid",
               problem->layout->traits.format->name, problem->target->name, problem->bucket, text);
    }
}

static void default_and_simplest_knobs_are_valid(void **state)
{
    for_each_problem(check_fallbacks);
}

static void check_fitted(const matmul_problem *problem)
{
    const matmul_knobs usual = matmul_default_knobs(problem);
    const int lanes = problem->target->vector_bytes / 4;
    for (int rows = 1; rows < 20 * lanes; rows += 3) {
        const matmul_knobs fitted = matmul_fit_rows(problem, usual, rows);
        assert_true(matmul_knobs_valid(problem, &fitted));
        assert_in_range(fitted.value[KNOB_PANELS], 1, ceil_div(rows, lanes));
    }
    const matmul_knobs large = matmul_fit_rows(problem, usual, 1000);
    assert_true(knobs_equal(&large, &usual));
}

static void tiles_shrink_to_few_rows(void **state)
{
    for_each_problem(check_fitted);
}

static void check_choices(const matmul_problem *problem)
{
    for (int round = 0; round < 50; round++) {
        const matmul_knobs knobs = random_knobs(problem);
        matmul_knobs parsed = knobs_unset(&matmul_knob_table);
        char text[KNOBS_TEXT];
        knobs_print(&matmul_knob_table, &knobs, text);
        assert_true(knobs_parse(&matmul_knob_table, text, &parsed));
        assert_memory_equal(&parsed, &knobs, sizeof knobs);
        assert_true(!problem->float_activations ||
                    knobs.value[KNOB_ACTIVATIONS] == ACTIVATIONS_FLOAT);
        parsed.value[round % KNOB_COUNT] = round % 2 ? -1 : INT_MAX;
        assert_false(matmul_knobs_valid(problem, &parsed));
    }
}

static void choices_round_trip_and_stray_values_are_invalid(void **state)
{
    for_each_problem(check_choices);
}

static void malformed_text_is_refused(void **state)
{
    static const char *const texts[] = {
        "colour=3",           "panels",    "panels=", "panels=2x", "activations=1",
        "panels=99999999999", "panels=2 ?"};
    for (int i = 0; i < COUNT(texts); i++)
        EXPECT(!knobs_parse(&matmul_knob_table, texts[i], &(matmul_knobs){0}), "'%s' parses",
               texts[i]);
}

static void buckets_hold_their_own_counts(void **state)
{
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        assert_int_equal(bucket_of(token_buckets[bucket].first), bucket);
        assert_int_equal(bucket_of(token_buckets[bucket].first - 1), bucket ? bucket - 1 : 0);
        assert_int_equal(bucket_of(token_buckets[bucket].typical), bucket);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(default_and_simplest_knobs_are_valid),
        cmocka_unit_test(choices_round_trip_and_stray_values_are_invalid),
        cmocka_unit_test(tiles_shrink_to_few_rows),
        cmocka_unit_test(malformed_text_is_refused),
        cmocka_unit_test(buckets_hold_their_own_counts),
    };
    return RUN_TESTS(tests);
}
