/* An app that ships its own tuning.
 *
 *     ship-tuning make FILE SECONDS    the developer tunes the app's shapes and exports the winners
 *     ship-tuning use FILE             the app imports them, and starts with no search
 *
 * Ctrl-C ends the tune early, and the problems that are finished are exported. */
#include <bespoke.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 256, COLS = 512 };
static const bsk_shape shape = {.format = "f32", .rows = ROWS, .cols = COLS};

static volatile sig_atomic_t interrupted;

static void interrupt(int number)
{
    interrupted = number;
}

static bool show_progress(void *stream, double done, const char *problem)
{
    fprintf(stream, "\r%3.0f%% %-50s", 100 * done, problem);
    return !interrupted;
}

static bsk_status make(bsk_context *context, const char *path, double seconds)
{
    signal(SIGINT, interrupt);
    bsk_status status = bsk_tune(context, &(bsk_tune_params){.shapes = &shape,
                                                             .shape_count = 1,
                                                             .budget = seconds,
                                                             .progress = show_progress,
                                                             .user = stderr});
    fputc('\n', stderr);
    if (status == BSK_CANCELLED)
        puts("stopped early");
    else if (status)
        return status;
    bsk_cache_counts counts;
    const bsk_cache_params own = {.shapes = &shape, .shape_count = 1};
    if (!(status = bsk_cache_export(context, path, &own, &counts)))
        printf("wrote %lld choices to %s\n", (long long)counts.changed, path);
    return status;
}

/* Import before making weights. On a device that the file lacks, the context searches as usual. */
static bsk_status use(bsk_context *context, const char *path)
{
    static float matrix[ROWS][COLS], input[COLS], output[ROWS];
    for (int i = 0; i < COLS; i++) {
        matrix[0][i] = 0.25f;
        input[i] = 0.25f;
    }
    const bsk_cache_source file = {.name = path}; /* or .bytes and .size, to embed it */
    const bsk_cache_params params = {.sources = &file, .source_count = 1, .this_device = true};
    bsk_cache_counts counts;
    bsk_device_info device;
    bsk_weights *weights = NULL;
    bsk_status status;
    if (!(status = bsk_cache_import(context, &params, &counts)) &&
        !(status = bsk_weights_create(context, shape.format, ROWS, COLS, matrix, sizeof matrix,
                                      &weights)) &&
        !(status = bsk_matmul(weights, input, 1, output)) &&
        !(status = bsk_device_describe(context, &device)))
        printf("imported %lld choices, timed %lld candidates, first output %g\n",
               (long long)counts.changed, (long long)device.measured, (double)output[0]);
    bsk_weights_destroy(weights);
    return status;
}

int main(int argc, char **argv)
{
    const double seconds = argc == 4 && strcmp(argv[1], "make") == 0 ? strtod(argv[3], NULL) : 0;
    if (!(seconds > 0) && (argc != 3 || strcmp(argv[1], "use") != 0)) {
        fputs("Usage: ship-tuning make FILE SECONDS\n       ship-tuning use FILE\n", stderr);
        return 2;
    }
    bsk_context *context;
    bsk_status status = bsk_context_create(NULL, &context);
    if (!status)
        status = seconds > 0 ? make(context, argv[2], seconds) : use(context, argv[2]);
    if (status)
        fprintf(stderr, "%s\n", bsk_last_error());
    bsk_context_destroy(context);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
