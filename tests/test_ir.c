/* The builder and its lowering: control flow, scalar operators and the sticky error. */
#include "runtime/worker/compile.h"
#include "tests/support.h"

enum { ARG_X, ARG_Y, ARG_RESULTS, RESULTS = 12 };

typedef struct {
    ir_builder b;
    ir_val x, y, results;
} program;

static void begin(program *p)
{
    ir_init(&p->b, &target_portable);
    ir_function(&p->b, "run");
    p->x = ir_arg(&p->b, IR_I64, ARG_X);
    p->y = ir_arg(&p->b, IR_I64, ARG_Y);
    p->results = ir_arg(&p->b, IR_PTR, ARG_RESULTS);
}

static void give(program *p, int64_t index, ir_val value)
{
    ir_store(&p->b, ir_at(p->results, 8 * index), value);
}

static void expect_same_as(program *p, void (*plain)(int64_t x, int64_t y, int64_t *results))
{
    ir_end(&p->b);
    code_module module = load_module(&p->b);
    for (int64_t x = -9; x <= 9; x++) {
        for (int64_t y = 1; y <= 20; y++) {
            int64_t found[RESULTS] = {0}, expected[RESULTS] = {0};
            module_function(&module, "run")((kernel_arg[]){{x}, {y}, {.pointer = found}});
            plain(x, y, expected);
            assert_memory_equal(found, expected, sizeof found);
        }
    }
    module_unload(&module);
}

static void plain_loops(int64_t x, int64_t y, int64_t *results)
{
    for (int64_t i = x; i < y; i += 3) {
        for (int64_t j = 0; j < i; j++)
            results[0] += j < 4 ? i : i * j;
        results[1] += i < 0;
    }
    results[2] = 5;
}

static void loops_and_branches(void **state)
{
    program p;
    begin(&p);
    ir_builder *b = &p.b;
    const ir_val sum = ir_var(b, ir_index(b, 0)), negatives = ir_var(b, ir_index(b, 0));
    const ir_val i = ir_for(b, p.x, p.y, 3), j = ir_repeat(b, i);
    ir_if_less(b, j, ir_index(b, 4));
    ir_advance(b, sum, i);
    ir_else(b);
    ir_advance(b, sum, ir_binary(b, IR_MUL, i, j));
    ir_end(b);
    ir_end(b);
    ir_if_less(b, i, ir_index(b, 0));
    ir_advance(b, negatives, ir_index(b, 1));
    ir_end(b);
    ir_end(b);
    give(&p, 0, ir_get(b, sum));
    give(&p, 1, ir_get(b, negatives));
    give(&p, 2, ir_for(b, ir_index(b, 5), ir_index(b, 7), 2)); /* one trip: the builder elides it */
    ir_end(b);
    expect_same_as(&p, plain_loops);
}

static void plain_operators(int64_t x, int64_t y, int64_t *results)
{
    const int64_t all[RESULTS] = {x + y, x - y,        x * y,  x / y,         x & y,      x | y,
                                  x ^ y, x * (1 << y), x >> y, min_i64(x, y), (uint8_t)x, x};
    memcpy(results, all, sizeof all);
}

static void scalar_operators_and_variables(void **state)
{
    static const ir_op ops[] = {IR_ADD, IR_SUB, IR_MUL, IR_DIV, IR_AND,
                                IR_OR,  IR_XOR, IR_SHL, IR_SHR};
    program p;
    begin(&p);
    ir_builder *b = &p.b;
    int next = 0;
    for (; next < COUNT(ops); next++)
        give(&p, next, ir_binary(b, ops[next], p.x, p.y));
    give(&p, next++, ir_min(b, p.x, p.y));
    give(&p, next++, ir_convert(b, IR_I64, ir_convert(b, IR_U8, p.x)));
    const ir_val variable = ir_var(b, p.x), before = ir_get(b, variable);
    ir_set(b, variable, p.y);
    give(&p, next, before);
    expect_same_as(&p, plain_operators);
}

static const int64_t squares[21] = {0, 1, 4, 9, 16, [20] = 400}, other[1] = {-7};

static void plain_data(int64_t x, int64_t y, int64_t *results)
{
    results[0] = other[0];
    results[1] = squares[y];
}

static void constant_data(void **state)
{
    program p;
    begin(&p);
    ir_builder *b = &p.b;
    give(&p, 0, ir_load(b, ir_scalar(IR_I64), ir_at(ir_data(b, other, sizeof other), 0)));
    ir_data(b, squares, sizeof squares);
    const int size = b->data_size;
    const ir_val table = ir_data(b, squares, sizeof squares);
    assert_int_equal(b->data_size, size);
    const ir_val entry =
        ir_element(b, table, ir_convert(b, IR_I32, p.y), ir_const(b, ir_scalar(IR_I32), 8));
    give(&p, 1, ir_load(b, ir_scalar(IR_I64), ir_at(entry, 0)));
    expect_same_as(&p, plain_data);
}

static void the_first_error_sticks(void **state)
{
    program p;
    begin(&p);
    ir_binary(&p.b, IR_ADD, p.x, ir_floats(&p.b, 1));
    const int nodes = p.b.count;
    assert_int_equal(ir_load(&p.b, ir_scalar(IR_I32), ir_at(p.x, 0)).id, 0);
    assert_int_equal(ir_repeat(&p.b, p.y).id, 0);
    assert_int_equal(ir_apply1(&p.b, PRIM_SUM_LANES, ir_splat(&p.b, IR_I32, 1)).id, 0);
    assert_int_equal(p.b.count, nodes);
    kernel_binary binary;
    EXPECT_FAILURE(compile_module(&p.b, &binary), BSK_NO_KERNEL, "differ in type");
}

static void expect_refused(program *p, const char *words)
{
    const char *error = ir_finish(&p->b);
    EXPECT(error, "no error, where one should say \"%s\"", words);
    EXPECT_WORDS(error, words);
    ir_free(&p->b);
    begin(p);
}

static void misuse_is_an_error(void **state)
{
    program p;
    begin(&p);
    expect_refused(&p, "left open");
    ir_end(&p.b);
    ir_end(&p.b);
    expect_refused(&p, "no scope");
    for (int i = 0; i < IR_MAX_DEPTH; i++)
        ir_repeat(&p.b, p.y);
    expect_refused(&p, "too deeply");
    ir_set(&p.b, p.x, p.y);
    expect_refused(&p, "no variable");
    ir_store(&p.b, ir_at(p.x, 0), p.y);
    expect_refused(&p, "pointer");
    ir_apply1(&p.b, PRIM_TO_FLOAT, p.x);
    expect_refused(&p, "whole vectors");
    ir_lane(&p.b, ir_floats(&p.b, 1), IR_MAX_LANES);
    expect_refused(&p, "no such lane");
    ir_free(&p.b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loops_and_branches), cmocka_unit_test(scalar_operators_and_variables),
        cmocka_unit_test(constant_data),      cmocka_unit_test(the_first_error_sticks),
        cmocka_unit_test(misuse_is_an_error),
    };
    return RUN_TESTS(tests);
}
