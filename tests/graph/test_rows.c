/* The row template on every target that this CPU runs, and the check that guards it. */
#include "runtime/graph/reference.h"
#include "runtime/worker/operation.h"
#include "templates/graph/encode.h"
#include "tests/support.h"

extern const worker_operation worker_rows;

typedef struct {
    const char *formats[3];
    row_program program;
} row_case;

#define LOAD(operand)                                                                              \
    {                                                                                              \
        STEP_LOAD, 0, 0, operand                                                                   \
    }
#define STORE(step, operand)                                                                       \
    {                                                                                              \
        STEP_STORE, step, 0, operand                                                               \
    }

static const row_case cases[] = {
    {{"f32"}, {5, 3, 0, {LOAD(0), {STEP_RMS_NORM}, LOAD(1), {STEP_MUL, 1, 2}, STORE(3, 2)}}},
    {{"f32", "f16", "bf16"},
     {9,
      4,
      0,
      {LOAD(0),
       LOAD(1),
       {STEP_DIV, 0, 1},
       {STEP_TANH, 2},
       {STEP_LAYER_NORM, 3},
       {STEP_GELU, 4},
       STORE(5, 2),
       {STEP_SOFTMAX, 4},
       STORE(7, 3)},
      {{ACCESS_STRIDED, 1}, {ACCESS_ONE}, {ACCESS_STRIDED, 2}, {ACCESS_DENSE, 1}}}},
    {{"f32"},
     {12,
      3,
      0,
      {LOAD(0),
       {STEP_SILU},
       {STEP_RELU},
       {STEP_SQRT, 2},
       {STEP_EXP, 1},
       {STEP_SUB, 3, 4},
       {STEP_SIGMOID, 5},
       {STEP_SCALE, 5},
       {STEP_CLAMP, 7},
       STORE(8, 1),
       {STEP_SUM, 6},
       STORE(10, 2)},
      {{0}, {0}, {ACCESS_ONE}}}},
    {{"f32", "f16"},
     {4,
      4,
      1,
      {LOAD(0), {STEP_TURN_HALVES, 0, 0, 1}, {STEP_RMS_NORM, 1}, STORE(2, 3)},
      {{0}, {0}, {ACCESS_INDEX64}, {ACCESS_DENSE, 1, true}}}},
    {{"f32", "q4_0"},
     {3,
      4,
      0,
      {LOAD(1), {STEP_TURN_NEIGHBOURS, 0, 0, 2}, STORE(1, 3)},
      {{ACCESS_INDEX32}, {ACCESS_DENSE, 0, true}, {0}, {ACCESS_DENSE, 1}}}},
};

/* Builds one program, and checks it as if it were the other. */
static bsk_status check_as(bsk_context *context, const jit_target *target, const row_case *built,
                           const row_program *claimed)
{
    worker_task task = {.spec = &built->program, .target = target};
    for (int i = 0; i < COUNT(built->formats) && built->formats[i]; i++)
        EXPECT_OK(find_format(context, built->formats[i], &task.formats[i]));
    ir_builder b;
    ir_init(&b, target);
    worker_rows.build(&b, &task);
    code_module module = load_module(&b);
    task.module = &module;
    task.spec = claimed;
    const bsk_status status = worker_rows.check(&task, &(worker_reply){0});
    module_unload(&module);
    return status;
}

static void programs_match_the_reference(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 1});
    for (int t = 0; runnable_target(t); t++)
        for (int i = 0; i < COUNT(cases); i++)
            if (full_run() || !runnable_target(t + 1) || (i + t) % 3 == 0)
                EXPECT(!check_as(context, runnable_target(t), &cases[i], &cases[i].program),
                       "case %d on %s: %s", i, runnable_target(t)->name, bsk_last_error());
    bsk_context_destroy(context);
}

static void writable_formats_round_as_the_reference_does(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 1});
    char names[256] = "";
    for (int i = 0; bsk_format_name(i); i++) {
        const row_case copy = {{"f32", bsk_format_name(i)},
                               {2, 2, 0, {LOAD(0), STORE(0, 1)}, {{0}, {ACCESS_DENSE, 1}}}};
        weight_format *format = builtin_format(bsk_format_name(i));
        if (encode_possible(format)) {
            EXPECT(!check_as(context, runnable_target(0), &copy, &copy.program), "%s: %s",
                   format->name, bsk_last_error());
            snprintf(names + strlen(names), sizeof names - strlen(names), " %s,", format->name);
        }
        format_free(format);
    }
    static const char *const caches[] = {" f16,", " bf16,", " q8_0,", " q4_0,", " q4_1,", " q5_0,"};
    for (int i = 0; i < COUNT(caches); i++)
        EXPECT_WORDS(names, caches[i]);
    bsk_context_destroy(context);
}

static void the_check_catches_a_wrong_kernel(void **state)
{
    static const struct {
        int which, step;
        row_op instead;
    } slips[] = {{0, 1, STEP_LAYER_NORM}, {1, 5, STEP_SILU}, {3, 1, STEP_TURN_NEIGHBOURS}};
    bsk_context *context = open_context((bsk_context_params){.threads = 1});
    for (int i = 0; i < COUNT(slips); i++) {
        row_program claimed = cases[slips[i].which].program;
        claimed.steps[slips[i].step].op = (uint8_t)slips[i].instead;
        EXPECT_FAILURE(check_as(context, runnable_target(0), &cases[slips[i].which], &claimed),
                       BSK_NO_KERNEL, "a row kernel gives");
    }
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(programs_match_the_reference),
        cmocka_unit_test(writable_formats_round_as_the_reference_does),
        cmocka_unit_test(the_check_catches_a_wrong_kernel)};
    return RUN_TESTS(tests);
}
