/* Multiplies a ragged matrix once in each bucket, in this process and with the kernels that
 * $BESPOKE_CACHE has chosen, so that a sanitizer can watch them. */
#include "tests/devices/on_device.h"

static void each_bucket_is_right(void **state)
{
    weight_format *format = builtin_format("q4_0");
    const test_matrix m = matrix_make(format, 261, 1056);
    bsk_context *context = open_device((bsk_context_params){0});
    bsk_weights *weights = create_weights(context, &m);
    int64_t tokens;
    for (int i = 0; (tokens = bsk_device_bucket_tokens(context, BSK_MATMUL, i)); i++)
        expect_right_there(context, weights, &m, tokens, i % 2);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    matrix_free(&m);
    format_free(format);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_bucket_is_right)};
    use_worker(NULL);
    const int skipped = choose_device(argc, argv);
    return skipped ? skipped : cmocka_run_group_tests(tests, NULL, NULL);
}
