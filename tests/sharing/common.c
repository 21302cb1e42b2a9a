#include "tests/sharing/common.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

int warnings;
char warning[4 * PATH_MAX];

static void note_warning(void *user, const char *message)
{
    warnings++;
    snprintf(warning, sizeof warning, "%s", message);
}

static void note_log(void *user, bsk_log_level level, const char *message)
{
    if (level == BSK_LOG_WARNING)
        note_warning(user, message);
}

tuning_cache *open_counted(const test_path *folder)
{
    warnings = 0;
    return cache_open(folder->text, note_warning, NULL);
}

stored_choice made_up_choice(int64_t rows)
{
    return (stored_choice){
        .key = {"sort", "0123456789abcdef", 1, "chip", "default", "plain", 1, 0, 0, rows, 64, 2},
        .knobs = "width=2",
        .format = "q4_0",
        .seconds = 1e-3,
        .default_seconds = 2e-3,
        .effort = 60};
}

cache_verdict take_sound_rows(cache_job *job, const stored_choice *choice, const char *flaw)
{
    return flaw ? VERDICT_FAIL : VERDICT_TAKE;
}

test_path made_up_export(int64_t first, int count)
{
    const test_path folder = new_folder(), file = path_in(&folder, "made up.db");
    tuning_cache *cache = cache_open(NULL, note_warning, NULL);
    for (int i = 0; i < count; i++) {
        const stored_choice choice = made_up_choice(first + i);
        cache_store_choice(cache, &choice, false);
    }
    assert_true(cache_export(cache, &(cache_job){.judge = take_sound_rows}, file.text));
    cache_close(cache);
    return file;
}

bsk_device_info run_app(app a)
{
    warnings = 0;
    bsk_context *context = open_context((bsk_context_params){
        .threads = 2, .cache = a.cache->text, .budget = a.budget, .log = note_log});
    if (a.embedded)
        EXPECT_OK(bsk_cache_import(context, &(bsk_cache_params){a.embedded, 1}, NULL));
    weight_format *format = builtin_format("q8_0");
    const test_matrix m = matrix_make(format, a.rows ? a.rows : 256, 256);
    bsk_weights *weights = create_weights(context, &m);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++)
        expect_right_multiply(weights, &m, min_i64(token_buckets[bucket].typical, 64), 0);
    bsk_device_info info;
    EXPECT_OK(bsk_device_describe(context, &info));
    bsk_weights_destroy(weights);
    matrix_free(&m);
    format_free(format);
    bsk_context_destroy(context);
    return info;
}

test_path pretend_tuned(void)
{
    const test_path cache = new_folder();
    run_app((app){&cache});
    run_sql(&cache, "tuning.db",
            "UPDATE choices SET seconds = 1, default_seconds = 2, effort = 60");
    return cache;
}

pid_t start_child(void (*body)(const void *user), const void *user)
{
    fflush(NULL);
    const pid_t child = fork();
    EXPECT(child >= 0, "cannot fork");
    if (child)
        return child;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    body(user);
    _exit(EXIT_SUCCESS);
}

void kill_child(pid_t child)
{
    int status;
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "the child ended by itself");
}
