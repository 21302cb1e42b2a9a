/* Several contexts and threads at once, for the thread sanitizer. It uses only the public header,
 * so that a sanitized build needs nothing but the library. */
#include <bespoke.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CONTEXTS = 2, USERS = 2, ROWS = 256, COLS = 256, MOST_TOKENS = 64 };

#define CHECK(call) ((call) ? errx(1, "%s: %s", #call, bsk_last_error()) : (void)0)

static float matrix[ROWS * COLS], ones[MOST_TOKENS * COLS];
static char folder[] = "/tmp/bespoke-threads-XXXXXX";

static void *use_context(void *context)
{
    bsk_weights *weights;
    float output[MOST_TOKENS * ROWS];
    CHECK(bsk_weights_create(context, "f32", ROWS, COLS, matrix, sizeof matrix, &weights));
    for (int tokens = 1; tokens <= MOST_TOKENS; tokens++) {
        CHECK(bsk_matmul(weights, ones, tokens, output));
        for (int i = 0; i < tokens * ROWS; i++)
            if (output[i] != (float)(i % ROWS * COLS))
                errx(1, "with %d tokens, output %d is %g", tokens, i, (double)output[i]);
    }
    char path[sizeof folder + 16];
    snprintf(path, sizeof path, "%s/export.db", folder);
    CHECK(bsk_cache_export(context, path, NULL, NULL));
    CHECK(bsk_cache_import(context, &(bsk_cache_params){&(bsk_cache_source){path}, 1}, NULL));
    bsk_weights_destroy(weights);
    return NULL;
}

static void run_threads(int count, void *(*body)(void *), void *argument)
{
    pthread_t threads[CONTEXTS + USERS];
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, body, argument))
            errx(1, "cannot start a thread");
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void *own_context(void *unused)
{
    bsk_context *context;
    CHECK(bsk_context_create(&(bsk_context_params){.threads = 3, .cache = folder, .budget = 1},
                             &context));
    run_threads(USERS, use_context, context);
    bsk_context_destroy(context);
    return NULL;
}

int main(void)
{
    if (!mkdtemp(folder) || chdir(folder))
        err(1, "%s", folder);
    setenv("BESPOKE_TIMING_LOCK", "turn", 1);
    for (int row = 0; row < ROWS; row++)
        for (int col = 0; col < COLS; col++)
            matrix[row * COLS + col] = (float)row;
    for (int i = 0; i < MOST_TOKENS * COLS; i++)
        ones[i] = 1;
    run_threads(CONTEXTS, own_context, NULL);
    static const char *const files[] = {"tuning.db", "kernels.db", "export.db", "turn",
                                        "turn.gate"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        unlink(files[i]);
    if (rmdir(folder))
        err(1, "%s holds a stray file", folder);
    return 0;
}
