/* Single operations in shapes that random graphs do not reach, and mistakes in nodes. */
#include <math.h>

#include "tests/graph/compare.h"

static const bsk_tensor none;
static bsk_context *context;

static sketch *new_sketch(void)
{
    return sketch_make(context, random_bits(&test_random));
}

static void expect_right(sketch *s, double tolerance, const char *label)
{
    sketch_keep_unread(s);
    sketch_lay_out(s, REUSE_NONE);
    expect_as_reference(s, tolerance, false, label);
    sketch_free(s);
}

static void plain_matrices_multiply(void **state)
{
    static const struct {
        const char *format;
        int cols;
    } cases[] = {{"f16", 77}, {"q4_0", 96}, {"q6_K", 256}, {"bf16", 8}, {"iq2_xs", 512}};
    static const int tokens[] = {1, 6, 30, 600, 13};
    for (int i = 0; i < (full_run() ? COUNT(cases) : 2); i++) {
        for (int t = 0; t < COUNT(tokens); t++) {
            sketch *s = new_sketch();
            const int cols = cases[i].cols,
                      rows = t == 2   ? 2100
                             : t == 4 ? 19
                                      : 37,
                      batch = t < 2 ? 2 : 1;
            const bsk_tensor a = sketch_numbers(s, cases[i].format, SIZE(cols, 2, rows), 0);
            const bsk_tensor b = sketch_numbers(s, NULL, SIZE(cols, 4, tokens[t], batch), 0);
            sketch_add(s, (bsk_node){BSK_OP_MATMUL, .source = {swapped(a, 1, 2), swapped(b, 1, 2)},
                                     .result.size = {rows, tokens[t], 4, batch}});
            expect_right(s, 1e-5, cases[i].format);
        }
    }
}

/* Heads that share a matrix become one multiply only if their outputs follow each other. */
static void shared_matrices_take_any_strides(void **state)
{
    for (int form = 0; form < 8; form++) {
        sketch *s = new_sketch();
        const int tokens = form & 4 ? 11 : 3;
        const bsk_tensor a = sketch_numbers(s, "f16", SIZE(40, 50, 2), 0);
        const bsk_tensor b = form & 1
                                 ? sketch_numbers(s, NULL, SIZE(40, tokens, 6), 0)
                                 : swapped(sketch_numbers(s, NULL, SIZE(40, 6, tokens), 0), 1, 2);
        const bsk_tensor c = form & 2
                                 ? sketch_numbers(s, NULL, SIZE(50, tokens, 6), 0)
                                 : swapped(sketch_numbers(s, NULL, SIZE(50, 6, tokens), 0), 1, 2);
        sketch_add(s, (bsk_node){BSK_OP_MATMUL, .source = {a, b}, .result = c});
        expect_right(s, 1e-5, "shared matrices");
    }
}

static void transposes_go_in_strips(void **state)
{
    sketch *s = new_sketch();
    const bsk_tensor x = swapped(sketch_numbers(s, NULL, SIZE(75, 96, 2), 0), 0, 1);
    const bsk_tensor halves = swapped(sketch_numbers(s, "f16", SIZE(70, 53), 0), 0, 1);
    sketch_add(s, (bsk_node){BSK_OP_COPY, .source = {x},
                             .result = {.format = "q8_0", .size = {96, 75, 2}}});
    sketch_apply(s, BSK_OP_SILU, halves, sketch_numbers(s, NULL, SIZE(53, 70), 0));
    sketch_apply(s, BSK_OP_SOFTMAX, x, none);
    sketch_add(s, (bsk_node){BSK_OP_COPY, .source = {sketch_numbers(s, NULL, SIZE(53, 70), 0)},
                             .result = halves});
    expect_right(s, 1e-5, "transposes");
}

static void a_long_row_is_shared(void **state)
{
    sketch *s = new_sketch();
    const bsk_tensor x = sketch_numbers(s, "q8_0", SIZE(50016), 0);
    sketch_add(s, (bsk_node){BSK_OP_TANH, .source = {x}, .result.size = {50016}});
    sketch_apply(s, BSK_OP_RMS_NORM, sketch_numbers(s, NULL, SIZE(50016), 0), none);
    expect_right(s, 1e-5, "a long row");
}

static void all_four_dimensions_count(void **state)
{
    sketch *s = new_sketch();
    const bsk_tensor x = sketch_numbers(s, NULL, SIZE(22, 3, 5, 2), 0);
    const bsk_tensor index = sketch_indices(s, "i32", SIZE(3, 5, 2), 7);
    const bsk_tensor table = sketch_numbers(s, "f16", SIZE(22, 7, 5, 2), 0);
    sketch_apply(s, BSK_OP_ADD, x, sketch_numbers(s, NULL, SIZE(22, 1, 5), 0));
    sketch_apply(s, BSK_OP_SOFTMAX, x, sketch_numbers(s, NULL, SIZE(22, 3, 1, 2), 0));
    sketch_add(s,
               (bsk_node){BSK_OP_ROPE, .source = {x, sketch_indices(s, "i32", SIZE(5), 999)},
                          .result = {.format = "f16", .size = {22, 3, 5, 2}}, .rope.neox = true});
    sketch_add(s,
               (bsk_node){BSK_OP_GATHER, .source = {table, index}, .result.size = {22, 3, 5, 2}});
    sketch_add(s,
               (bsk_node){BSK_OP_SCATTER, .source = {x, sliced(index, 2, 0, 1)}, .result = table});
    sketch_add(s, (bsk_node){BSK_OP_COPY, .source = {swapped(x, 0, 3)}, .result.size = {66, 10}});
    const bsk_tensor column = reshaped(s, x, SIZE(1, 1, 66, 10));
    sketch_apply(s, BSK_OP_ADD, sketch_apply(s, BSK_OP_TANH, column, none), column);
    sketch_add(s, (bsk_node){BSK_OP_TOP_K, .source = {swapped(x, 0, 2)},
                             .result = {.format = "i32", .size = {5, 3, 22, 2}}});
    expect_right(s, 1e-5, "four dimensions");
}

static void attention_takes_its_options(void **state)
{
    sketch *s = new_sketch();
    const bsk_tensor q = sketch_numbers(s, NULL, SIZE(32, 5, 4, 2), 0);
    const bsk_tensor k = sketch_numbers(s, "f16", SIZE(32, 40, 2, 2), 0);
    const bsk_tensor v = sketch_numbers(s, "f16", SIZE(32, 40, 2), 0);
    sketch_add(s, (bsk_node){BSK_OP_ATTENTION, .result.size = {32, 4, 5, 2},
                             .source = {q, k, v, none, sketch_numbers(s, NULL, SIZE(4), 0)},
                             .scale = 0.3f, .soft_cap = 2, .causal = true, .window = 9});
    expect_right(s, 1e-5, "attention");
}

/* Rows in a run, then every third, then scattered. The first list ends in hidden padding. */
static void attention_follows_lists(void **state)
{
    enum { CONTEXT = 500, CACHE = 900, PADDING = 70, HIDDEN = 0xfc00 };
    for (int tokens = 1; tokens < 40; tokens += 30) {
        sketch *s = new_sketch();
        const bsk_tensor lists = sketch_indices(s, "i32", SIZE(CONTEXT, 2), CACHE);
        const bsk_tensor mask = sketch_numbers(s, "f16", SIZE(CONTEXT, 1, 1, 2), 0);
        int32_t *rows = sketch_fill(s, lists);
        for (int i = 0; i < 300; i++)
            rows[i] = rows[CONTEXT + 200 + i] = i < 140 ? i + 5 : CACHE - 1 - 3 * (299 - i);
        for (int i = CONTEXT - PADDING; i < CONTEXT; i++) {
            rows[i] = i % 9 ? -1 : INT32_MAX;
            ((uint16_t *)sketch_fill(s, mask))[i] = HIDDEN;
        }
        const bsk_tensor q = sketch_numbers(s, NULL, SIZE(32, tokens, 4, 2), 0);
        const bsk_tensor k = swapped(sketch_numbers(s, "f16", SIZE(32, 2, CACHE), 0), 1, 2);
        const bsk_tensor v = sketch_numbers(s, "f16", SIZE(32, CACHE, 2), 0);
        sketch_add(s, (bsk_node){BSK_OP_ATTENTION, .result.size = {32, 4, tokens, 2},
                                 .source = {q, k, v, mask, none, lists}});
        expect_right(s, 1e-5, "lists");
    }
}

static bsk_tensor floats(float *data, int64_t width, int64_t rows)
{
    return (bsk_tensor){data, .size = {width, rows}};
}

static bsk_status run(const bsk_node *nodes, size_t count)
{
    bsk_plan *plan;
    bsk_status status = bsk_plan_create(context, nodes, count, &plan);
    if (!status)
        status = bsk_plan_run(plan);
    bsk_plan_destroy(plan);
    return status;
}

/* Worked out by hand, because the reference could share a misreading. */
static void known_answers(void **state)
{
    float x[4] = {3, 4, 0, -INFINITY}, big[2] = {88.7f, -100}, y[10];
    int32_t position = 2;
    const bsk_node nodes[] = {
        {BSK_OP_RMS_NORM, .result = floats(y, 2, 1), {floats(x, 2, 1)}},
        {BSK_OP_SOFTMAX, .result = floats(y + 2, 2, 1), {floats(x + 2, 2, 1)}},
        {BSK_OP_ROPE,
         .result = floats(y + 4, 2, 1),
         {floats(x, 2, 1), {&position, .format = "I32", .size = {1}}},
         .rope.scale = (float)M_PI / 4},
        {BSK_OP_GELU, .result = floats(y + 6, 2, 1), {floats(big, 2, 1), floats(x, 1, 1)}},
        {BSK_OP_EXP, .result = floats(y + 8, 2, 1), {floats(big, 2, 1)}}};
    static const double expected[] = {0.848528, 1.131371, 1, 0, -4, 3, 266.1, 0, 3.32598e38, 0};
    EXPECT_OK(run(nodes, COUNT(nodes)));
    for (int i = 0; i < COUNT(y); i++)
        EXPECT(fabs((double)y[i] - expected[i]) <= 2e-5 * fabs(expected[i]) + 1e-40, "[%d] is %g",
               i, (double)y[i]);
    EXPECT_OK(run(NULL, 0));
}

static void bad_indices_touch_nothing(void **state)
{
    float table[32] = {1, 2, 3, 4}, rows[48] = {0};
    bsk_weights *weights;
    EXPECT_OK(bsk_weights_create(context, "f32", 16, 2, table, sizeof table, &weights));
    const bsk_tensor packed = {.weights = weights, .size = {2, 16}};
    const bsk_tensor index = {(int32_t[]){16, 1, -2}, .format = "i32", .size = {3}};
    for (int i = 0; i < 2; i++) {
        const bsk_node gather = {BSK_OP_GATHER,
                                 .result = floats(rows, 2, 3),
                                 {i ? packed : floats(table, 2, 16), index}};
        memset(rows, 0, sizeof rows);
        EXPECT_FAILURE(run(&gather, 1), BSK_INVALID, "an index is out of range");
        assert_memory_equal(rows, ((float[]){0, 0, 3, 4, 0, 0}), 6 * sizeof(float));
    }
    const bsk_node scatter = {
        BSK_OP_SCATTER, .result = floats(rows + 8, 2, 2), {floats(table, 2, 3), index}};
    memset(rows, 0, sizeof rows);
    EXPECT_FAILURE(run(&scatter, 1), BSK_INVALID, "an index is out of range");
    assert_memory_equal(rows, ((float[48]){[10] = 3, 4}), sizeof rows);
    const bsk_node experts = {
        BSK_OP_EXPERT_MATMUL, .result = floats(rows, 16, 3), {packed, floats(table, 2, 1), index}};
    EXPECT_FAILURE(run(&experts, 1), BSK_INVALID, "an index is out of range");
    assert_memory_equal(rows, ((float[48]){[10] = 3, 4}), sizeof rows);
    bsk_weights_destroy(weights);
}

static void mistakes_are_named(void **state)
{
    float data[1];
    const bsk_tensor x = floats(data, 64, 2), i = {data, .format = "i32", .size = {1}};
    const struct {
        bsk_node node;
        bsk_status status;
        const char *words;
    } cases[] = {
        {{0}, BSK_UNSUPPORTED, "no operation 0"},
        {{BSK_OP_ADD, .source = {x, x}}, BSK_INVALID, "add: the result has no memory"},
        {{BSK_OP_ADD, .result = x, {x}}, BSK_INVALID, "source b is absent"},
        {{BSK_OP_SCALE, .result = x, {x, x}}, BSK_INVALID, "takes no source b"},
        {{BSK_OP_ADD, .result = x, {x, i}}, BSK_UNSUPPORTED, "source b cannot be indices"},
        {{BSK_OP_ADD, .result = x, {x, floats(data, 32, 2)}}, BSK_UNSUPPORTED, "the result's or 1"},
        {{BSK_OP_COPY, .result = x, {floats(data, 64, 3)}}, BSK_INVALID, "size of the result"},
        {{BSK_OP_COPY, .result = x, {floats(data, 0, 2)}}, BSK_INVALID, "empty"},
        {{BSK_OP_COPY,
          .result = {data, .format = "q4_0", {64, 2}},
          {{data, .format = "Q4_0", {64, 2}}}},
         BSK_UNSUPPORTED,
         "rounded again"},
        {{BSK_OP_COPY, .result = x, {floats(data, INT32_MAX, INT32_MAX)}},
         BSK_UNSUPPORTED,
         "too large"},
        {{BSK_OP_COPY, .result = x, {{data, .format = "q9", {64, 2}}}},
         BSK_UNSUPPORTED,
         "no format 'q9'"},
        {{BSK_OP_COPY, .result = x, {{data, .format = "q4_K", {64, 2}}}},
         BSK_INVALID,
         "whole blocks"},
        {{BSK_OP_COPY, .result = {data, .format = "mxfp4", {64, 2}}, {x}},
         BSK_UNSUPPORTED,
         "cannot be written in mxfp4"},
        {{BSK_OP_COPY, .result = x, {{data, .size = {64, 2}, {4, -256}}}}, BSK_INVALID, "negative"},
        {{BSK_OP_COPY, .result = x, {{data, .size = {64, 2}, {INT64_MAX}}}},
         BSK_INVALID,
         "past memory"},
        {{BSK_OP_COPY, .result = {data, .size = {64, 2}, {4}}, {x}}, BSK_INVALID, "overlap"},
        {{BSK_OP_ROPE, .result = x, {x, i}, .rope.dims = 66},
         BSK_INVALID,
         "66 elements of a head of 64"},
        {{BSK_OP_MATMUL, .result = x, {x, x}}, BSK_INVALID, "matmul: the size of the result"},
    };
    for (int c = 0; c < COUNT(cases); c++)
        EXPECT_FAILURE(bsk_node_check(context, &cases[c].node), cases[c].status, cases[c].words);
    const bsk_node nodes[] = {{BSK_OP_TANH, .result = x, {x}},
                              {BSK_OP_SUM, .result = x, {x}, .name = "total"}};
    EXPECT_OK(bsk_node_check(context, nodes));
    EXPECT_FAILURE(run(nodes, 2), BSK_INVALID, "node 1, 'total': sum");
    EXPECT_FAILURE(run(nodes, BSK_MAX_NODES + 1), BSK_INVALID, "at most 65536");
}

static int start(void **state)
{
    const int failed = support_start(state);
    context = open_context((bsk_context_params){.threads = 3, .float_activations = true});
    return failed;
}

static int end(void **state)
{
    bsk_context_destroy(context);
    return support_end(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_matrices_multiply),
                                       cmocka_unit_test(shared_matrices_take_any_strides),
                                       cmocka_unit_test(transposes_go_in_strips),
                                       cmocka_unit_test(a_long_row_is_shared),
                                       cmocka_unit_test(all_four_dimensions_count),
                                       cmocka_unit_test(attention_takes_its_options),
                                       cmocka_unit_test(attention_follows_lists),
                                       cmocka_unit_test(known_answers),
                                       cmocka_unit_test(bad_indices_touch_nothing),
                                       cmocka_unit_test(mistakes_are_named)};
    return cmocka_run_group_tests(tests, start, end);
}
