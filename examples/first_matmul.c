/* Multiplies one token by a 2x3 matrix. For a model's tensor, pass its format and its bytes. */
#include <bespoke.h>
#include <stdio.h>

int main(void)
{
    const float matrix[2][3] = {{1, 2, 3}, {4, 5, 6}}, input[3] = {1, 0, -2};
    float output[2];
    bsk_context *context;
    bsk_weights *weights = NULL;
    const bool failed = bsk_context_create(NULL, &context) ||
                        bsk_weights_create(context, "f32", 2, 3, matrix, sizeof matrix, &weights) ||
                        bsk_matmul(weights, input, 1, output);
    if (failed)
        fprintf(stderr, "%s\n", bsk_last_error());
    else
        printf("%g %g\n", (double)output[0], (double)output[1]);
    bsk_weights_destroy(weights);
    bsk_context_destroy(context);
    return failed;
}
