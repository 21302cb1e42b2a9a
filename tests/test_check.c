/* The check that guards user data can fail: planted faults around a sound kernel are refused. */
#include "runtime/worker/check.h"
#include "tests/support.h"

static struct {
    weight_format *format;
    packed_layout layout;
    thread_pool *pool;
    check_data data;
    code_module module;
    matmul_kernel kernel;
} sound;

static int set_up(void **state)
{
    const jit_target *target = &target_portable;
    sound.format = builtin_format("q4_0");
    sound.layout = lay_out(sound.format);
    const matmul_knobs knobs = matmul_default_knobs(&(matmul_problem){&sound.layout, target});
    sound.module = load_matmul(&sound.layout, target, &knobs);
    sound.kernel = matmul_bind(&sound.module, &sound.layout, target, &knobs);
    EXPECT_OK(pool_create(1, &sound.pool));
    EXPECT_OK(check_data_make(&sound.data, &sound.layout, target->vector_bytes / 4));
    return 0;
}

static int tear_down(void **state)
{
    check_data_free(&sound.data);
    pool_destroy(sound.pool);
    module_unload(&sound.module);
    format_free(sound.format);
    return 0;
}

static float *output_of(const kernel_arg *arguments)
{
    float *output;
    memcpy(&output, &arguments[MULTIPLY_OUTPUT], sizeof output);
    return output;
}

static void multiply_with(const kernel_arg *arguments, int which, int64_t number)
{
    kernel_arg changed[MULTIPLY_ARGS];
    memcpy(changed, arguments, sizeof changed);
    changed[which].number = number;
    sound.kernel.multiply(changed);
}

static void slightly_wrong(const kernel_arg *arguments)
{
    sound.kernel.multiply(arguments);
    output_of(arguments)[0] *= 1.001f;
}

static void writes_half(const kernel_arg *arguments)
{
    multiply_with(arguments, MULTIPLY_ROWS, (arguments[MULTIPLY_ROWS].number + 1) / 2);
}

static void writes_too_far(const kernel_arg *arguments)
{
    sound.kernel.multiply(arguments);
    output_of(arguments)[arguments[MULTIPLY_ROWS].number] = 0;
}

static void drops_a_block_of_long_rows(const kernel_arg *arguments)
{
    const int64_t blocks = arguments[MULTIPLY_BLOCKS].number;
    multiply_with(arguments, MULTIPLY_BLOCKS, blocks > 8 ? blocks - 1 : blocks);
}

static bsk_status check(kernel_function *planted)
{
    matmul_kernel kernel = sound.kernel;
    matmul_workspace space = {0};
    double error, limit;
    kernel.multiply = planted;
    const bsk_status status =
        check_matmul(sound.pool, &space, &sound.data, &kernel, &error, &limit);
    workspace_release(&space);
    return status;
}

static void wrong_kernels_are_refused(void **state)
{
    EXPECT_OK(check(sound.kernel.multiply));
    EXPECT_FAILURE(check(slightly_wrong), BSK_NO_KERNEL, "the kernel gave");
    EXPECT_FAILURE(check(writes_half), BSK_NO_KERNEL, "nan");
    EXPECT_FAILURE(check(writes_too_far), BSK_NO_KERNEL, "outside its output");
    EXPECT_FAILURE(check(drops_a_block_of_long_rows), BSK_NO_KERNEL, "the kernel gave");
}

static void an_error_over_the_limit_is_refused(void **state)
{
    for (input_kind kind = INPUT_ORDINARY; kind <= INPUT_OUTLIERS; kind++) {
        sound.data.deep.inputs[kind].model_error /= 2;
        EXPECT_FAILURE(check(sound.kernel.multiply), BSK_NO_KERNEL, "over the limit");
        sound.data.deep.inputs[kind].model_error *= 2;
    }
}

static void another_layouts_packer_is_refused(void **state)
{
    weight_format *format =
        parse_format("format neighbours block 32 elements 18 bytes field d f16 = u16(0) "
                     "field code[32] u4 = bits(2, 4 * i, 4) weight = d * (code - 8)");
    const packed_layout layout = lay_out(format);
    code_module packer = load_packer(&layout, &target_portable);
    EXPECT_FAILURE(check_packer(sound.pool, &sound.data, &packer), BSK_NO_KERNEL, "packer differs");
    module_unload(&packer);
    format_free(format);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_kernels_are_refused),
        cmocka_unit_test(an_error_over_the_limit_is_refused),
        cmocka_unit_test(another_layouts_packer_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
