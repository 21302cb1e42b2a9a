/* Races Bespoke against float16 cuBLAS and ggml's CUDA back end, on a transformer layer's matrices.
 *
 * Usage: gpu-race FORMAT SECONDS WIDTH KV_WIDTH HIDDEN TOKENS...
 * SECONDS is the budget for tuning. Layers are repeated until their weights are four times the L2
 * cache. The contenders take turns, and each figure is the median of the host's clock over them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "../basics.h"
#include "contenders.h"

enum { FIRST_TOKENS = 6, ROUNDS = 9, WARM_PASSES = 3, MOST_PASSES = 64 };
static const double round_seconds = 0.01;

static const contender *const contenders[] = {
    &bespoke_contender,
    &cublas_contender,
#ifdef WITH_GGML
    &ggml_contender,
#endif
};
enum { CONTENDERS = sizeof contenders / sizeof(contender *) };

static int64_t number_at(char **argv, int index)
{
    char *rest;
    const int64_t number = strtoll(argv[index], &rest, 10);
    if (rest == argv[index] || *rest || number < (index > 2) || number > BSK_MAX_COLS) {
        fprintf(stderr, "gpu-race: '%s' is not a count\n", argv[index]);
        exit(2);
    }
    return number;
}

static double pass_seconds(const contender *c, void *weights, int passes)
{
    const double start = seconds_now();
    c->run(weights, passes);
    return (seconds_now() - start) / passes;
}

/* A contender that is absent gets NAN. */
static void race(void *const weights[CONTENDERS], int64_t tokens, double medians[CONTENDERS])
{
    double samples[CONTENDERS][ROUNDS];
    int passes[CONTENDERS] = {0};
    for (int c = 0; c < CONTENDERS && weights[c]; c++) {
        contenders[c]->ready(weights[c], tokens);
        contenders[c]->run(weights[c], WARM_PASSES);
        passes[c] = (int)fmin(ceil(round_seconds / pass_seconds(contenders[c], weights[c], 1)),
                              MOST_PASSES);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int c = 0; c < CONTENDERS; c++)
            samples[c][round] =
                weights[c] ? pass_seconds(contenders[c], weights[c], passes[c]) : (double)NAN;
    for (int c = 0; c < CONTENDERS; c++)
        medians[c] = median(samples[c], ROUNDS);
}

/* Gives the bytes of all the weights. */
static double add_layers(race_model *model, int64_t width, int64_t kv_width, int64_t hidden)
{
    const int64_t sides[LAYER_MATRICES][2] = {{width, width}, {kv_width, width}, {kv_width, width},
                                              {width, width}, {hidden, width},   {hidden, width},
                                              {width, hidden}};
    bsk_format_info info;
    int cache_bytes;
    INSIST(bsk_format_describe(model->context, model->format, &info));
    INSIST(cuDeviceGetAttribute(&cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 0));
    double bytes = 0;
    do {
        for (int i = 0; i < LAYER_MATRICES; i++) {
            model->shapes[model->count++] = (bsk_shape){model->format, sides[i][0], sides[i][1]};
            bytes += (double)(sides[i][0] * sides[i][1]) * info.block_bytes / info.block_elements;
            model->longest_side =
                sides[i][0] > model->longest_side ? sides[i][0] : model->longest_side;
        }
    } while (model->count < MOST_MATRICES && bytes < 4.0 * cache_bytes);
    return bytes;
}

static void print_row(const race_model *model, int64_t tokens, const double seconds[CONTENDERS],
                      double share)
{
    printf("%6lld %12.1f %10.0f%%", (long long)tokens,
           seconds[0] * 1e6 * LAYER_MATRICES / model->count, 100 * share);
    for (int c = 1; c < CONTENDERS; c++) {
        if (isnan(seconds[c]))
            printf(" %9s", "-");
        else
            printf(" %8.2fx", seconds[c] / seconds[0]);
    }
    printf("\n");
}

static void race_model_at(const race_model *model, double bytes, int argc, char **argv)
{
    bsk_ceilings ceilings;
    INSIST(bsk_measure_ceilings(model->context, &ceilings));
    void *weights[CONTENDERS];
    printf("%s, width %s, %d layers; a copy moves %.0f GB/s\n%6s %12s %11s", model->format, argv[3],
           model->count / LAYER_MATRICES, ceilings.read_bytes * 1e-9, "tokens", "us a layer",
           "of a copy");
    for (int c = 0; c < CONTENDERS; c++) {
        weights[c] = contenders[c]->create(model);
        if (c)
            printf(" vs %6s", contenders[c]->name);
    }
    printf("\n");
    for (int i = FIRST_TOKENS; i < argc; i++) {
        double seconds[CONTENDERS];
        race(weights, number_at(argv, i), seconds);
        print_row(model, number_at(argv, i), seconds, bytes / seconds[0] / ceilings.read_bytes);
    }
    for (int c = 0; c < CONTENDERS && weights[c]; c++)
        contenders[c]->destroy(weights[c]);
}

int main(int argc, char **argv)
{
    if (argc <= FIRST_TOKENS) {
        fputs("usage: gpu-race FORMAT SECONDS WIDTH KV_WIDTH HIDDEN TOKENS...\n", stderr);
        return 2;
    }
    static race_model model;
    model.format = argv[1];
    for (int i = FIRST_TOKENS; i < argc; i++)
        model.most_tokens =
            number_at(argv, i) > model.most_tokens ? number_at(argv, i) : model.most_tokens;
    CUcontext primary;
    INSIST(cuInit(0));
    INSIST(cuDevicePrimaryCtxRetain(&primary, 0));
    INSIST(cuCtxPushCurrent(primary));
    INSIST(cuStreamCreate(&model.stream, CU_STREAM_NON_BLOCKING));
    INSIST(bsk_context_create(
        &(bsk_context_params){"cuda:0", .budget = BSK_NO_SEARCH, .stream = model.stream},
        &model.context));
    const double bytes =
        add_layers(&model, number_at(argv, 3), number_at(argv, 4), number_at(argv, 5));
    const bsk_tune_params tuning = {model.shapes, (size_t)model.count, (double)number_at(argv, 2)};
    if (tuning.budget > 0)
        INSIST(bsk_tune(model.context, &tuning));
    race_model_at(&model, bytes, argc, argv);
    bsk_context_destroy(model.context);
    INSIST(cuStreamDestroy(model.stream));
    return EXIT_SUCCESS;
}
