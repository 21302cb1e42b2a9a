/* Grid formats in their wide twins. */
#include "runtime/formats/twin.h"
#include "runtime/problem.h"
#include "runtime/weights.h"
#include "tests/support.h"

enum { ROWS = 20, COLS = 512 };

static void twins_hold_the_same_weights_and_give_the_bytes_back(void **state)
{
    bsk_context *context = open_context((bsk_context_params){0});
    int twins = 0;
    for (const format_source *each = builtin_formats; each->name; each++) {
        const format_entry *entry;
        EXPECT_OK(find_format(context, each->name, &entry));
        if (!entry->twin)
            continue;
        const test_matrix m = matrix_make(entry->format, ROWS, COLS),
                          wide = matrix_make(twin_entry(entry->twin)->format, ROWS, COLS);
        const int64_t blocks = (int64_t)m.size / entry->format->bytes;
        uint8_t *back = allocate((int64_t)m.size, 1);
        twin_convert(context->pool, entry->twin, true, m.bytes, wide.bytes, blocks);
        matrix_decode(&wide);
        assert_memory_equal(wide.values, m.values, sizeof(double[ROWS][COLS]));
        twin_convert(context->pool, entry->twin, false, wide.bytes, back, blocks);
        assert_memory_equal(back, m.bytes, m.size);
        free(back);
        matrix_free(&wide);
        matrix_free(&m);
        twins++;
    }
    assert_int_equal(twins, 7);
    bsk_context_destroy(context);
}

static void count_result(void *count, const bsk_result *result)
{
    ++*(int *)count;
}

/* Stores default choices, and says for how many problems. */
static int tune(const test_path *cache, double growth)
{
    bsk_context *context =
        open_context((bsk_context_params){.cache = cache->text, .growth = growth});
    int count = 0;
    EXPECT_OK(bsk_tune(context, &(bsk_tune_params){.shapes = &(bsk_shape){"iq3_s", ROWS, COLS},
                                                   .shape_count = 1,
                                                   .budget = BSK_NO_SEARCH,
                                                   .tokens = 1,
                                                   .result = count_result,
                                                   .user = &count}));
    bsk_context_destroy(context);
    return count;
}

static void pretend_timed(bsk_context *context, const char *format, double seconds)
{
    shape_entry *shape;
    context_enter(context);
    EXPECT_OK(find_shape(context, &(bsk_shape){format, ROWS, COLS}, &shape));
    tuning_problem problem = problem_look_up(context, shape, 0, 1);
    problem.record.seconds = problem.record.default_seconds = seconds;
    EXPECT_OK(problem_settle(context, &problem, true));
    context_leave(context, BSK_OK);
}

static void expect_right_gather(bsk_context *context, const bsk_weights *weights,
                                const test_matrix *m)
{
    int32_t row = ROWS - 1;
    float values[COLS];
    const bsk_node node = {.op = BSK_OP_GATHER,
                           .result = {.data = values, .size = {COLS}},
                           .source = {{.weights = weights, .size = {COLS, ROWS}},
                                      {.data = &row, .format = "i32", .size = {1}}}};
    bsk_plan *plan;
    EXPECT_OK(bsk_plan_create(context, &node, 1, &plan));
    EXPECT_OK(bsk_plan_run(plan));
    for (int i = 0; i < COLS; i++)
        EXPECT(values[i] == (float)m->values[row * COLS + i], "element %d", i);
    bsk_plan_destroy(plan);
}

/* The twin of iq3_s is 22% larger. */
static void a_twin_is_taken_only_if_allowed_and_faster(void **state)
{
    static const struct {
        double growth, seconds;
        bool taken;
    } cases[] = {
        {25, 0, false}, {25, 1e-3, false}, {20, 1e-4, false}, {0, 1e-4, false}, {25, 1e-4, true}};
    const test_path cache = new_folder();
    assert_int_equal(tune(&cache, 20), 1);
    assert_int_equal(tune(&cache, 25), 2);
    weight_format *format = builtin_format("iq3_s");
    const test_matrix m = matrix_make(format, ROWS, COLS);
    for (int i = 0; i < COUNT(cases); i++) {
        bsk_context *context =
            open_context((bsk_context_params){.cache = cache.text, .growth = cases[i].growth});
        pretend_timed(context, "iq3_s", 1e-3);
        pretend_timed(context, "iq3_s_wide", cases[i].seconds);
        bsk_weights *weights = create_weights(context, &m);
        EXPECT((weights->shape != weights->given) == cases[i].taken, "case %d", i);
        uint8_t *back = allocate((int64_t)m.size, 1);
        EXPECT_OK(bsk_weights_read(weights, back, m.size));
        assert_memory_equal(back, m.bytes, m.size);
        free(back);
        if (cases[i].taken) {
            expect_right_multiply(weights, &m, 1, 0);
            expect_right_gather(context, weights, &m);
        }
        bsk_weights_destroy(weights);
        bsk_context_destroy(context);
    }
    matrix_free(&m);
    format_free(format);
}

static void a_bad_growth_is_refused(void **state)
{
    bsk_context *context;
    EXPECT_FAILURE(bsk_context_create(&(bsk_context_params){.growth = -1}, &context), BSK_INVALID,
                   "not a percentage");
    setenv("BESPOKE_GROWTH", "much", 1);
    EXPECT_FAILURE(bsk_context_create(NULL, &context), BSK_INVALID, "BESPOKE_GROWTH is 'much'");
    unsetenv("BESPOKE_GROWTH");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twins_hold_the_same_weights_and_give_the_bytes_back),
        cmocka_unit_test(a_twin_is_taken_only_if_allowed_and_faster),
        cmocka_unit_test(a_bad_growth_is_refused),
    };
    return RUN_TESTS(tests);
}
