/* What a warm call costs beyond its two kernels, on matrices so small that nothing hides it. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/graph/matmul_pass.h"
#include "runtime/weights.h"
#include "tuner/tuner.h"

enum { ROWS = 16, MOST_COLS = 256, MOST_TOKENS = 4, CALLS = 2000, ROUNDS = 51, TARGET_NS = 200 };

typedef struct {
    bsk_weights *weights;
    bsk_plan *plan;
    int64_t tokens;
} subject;

static _Alignas(64) float input[MOST_TOKENS * MOST_COLS], output[MOST_TOKENS * ROWS];

static void must(bsk_status status)
{
    if (status)
        errx(1, "%s", bsk_last_error());
}

static void run_kernels(const subject *s)
{
    const packed_matrix *m = &s->weights->matrix;
    const matmul_workspace *space = &s->weights->context->space;
    const matmul_kernel *kernel = shape_choice_for(s->weights->shape, s->tokens)->bound;
    const prepared_tokens tokens = {space->activations.bytes, s->tokens, s->tokens};
    for (int i = 0; i < CALLS; i++) {
        prepare_tokens(kernel, (strided_rows){(uint8_t *)input, 4 * m->cols}, m->cols, &tokens);
        multiply_rows(kernel, m, 0, ROWS, &tokens, (strided_rows){(uint8_t *)output, 4 * m->rows},
                      space->scratch.bytes);
    }
}

static void run_matmul(const subject *s)
{
    for (int i = 0; i < CALLS; i++)
        must(bsk_matmul(s->weights, input, s->tokens, output));
}

static void run_plan(const subject *s)
{
    for (int i = 0; i < CALLS; i++)
        must(bsk_plan_run(s->plan));
}

static void time_case(bsk_context *context, const char *format, int64_t cols, int64_t tokens)
{
    static void (*const ways[])(const subject *) = {run_kernels, run_matmul, run_plan};
    static const uint8_t bytes[4 * ROWS * MOST_COLS];
    bsk_format_info info;
    subject s = {.tokens = tokens};
    must(bsk_format_describe(context, format, &info));
    must(bsk_weights_create(context, format, ROWS, cols, bytes,
                            (size_t)(ROWS * cols / info.block_elements * info.block_bytes),
                            &s.weights));
    const bsk_node node = {
        BSK_OP_MATMUL, .result = {output, .size = {ROWS, tokens}},
        .source = {{.weights = s.weights, .size = {cols, ROWS}}, {input, .size = {cols, tokens}}}};
    must(bsk_plan_create(context, &node, 1, &s.plan));
    double samples[3][ROUNDS], ns[3];
    for (int turn = 0; turn < 3 * ROUNDS; turn++) {
        const double start = seconds_now();
        ways[turn % 3](&s);
        samples[turn % 3][turn / 3] = 1e9 * (seconds_now() - start) / CALLS;
    }
    for (int way = 0; way < 3; way++)
        ns[way] = tuner_median(samples[way], ROUNDS);
    printf("%-5s %dx%-4lld %6lld %8.0f %+11.0f %+13.0f  target %d: %s\n", format, ROWS,
           (long long)cols, (long long)tokens, ns[0], ns[1] - ns[0], ns[2] - ns[0], TARGET_NS,
           ns[1] - ns[0] <= TARGET_NS && ns[2] - ns[0] <= TARGET_NS ? "met" : "MISSED");
    bsk_plan_destroy(s.plan);
    bsk_weights_destroy(s.weights);
}

int main(void)
{
    bsk_context *context;
    setenv("BESPOKE_WORKER", WORKER_PATH, 0);
    must(bsk_context_create(&(bsk_context_params){.budget = BSK_NO_SEARCH}, &context));
    for (int i = 0; i < MOST_TOKENS * MOST_COLS; i++)
        input[i] = (float)(i % 7);
    puts("nanoseconds   tokens  kernels  bsk_matmul  bsk_plan_run");
    for (int64_t tokens = 1; tokens <= MOST_TOKENS; tokens *= MOST_TOKENS) {
        time_case(context, "f32", 32, tokens);
        time_case(context, "q8_0", 32, tokens);
        time_case(context, "q4_K", MOST_COLS, tokens);
    }
    bsk_context_destroy(context);
    return 0;
}
