/* Tuning among bad candidates, other processes and strict mounts. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/problem.h"
#include "runtime/sharing/turn.h"
#include "tests/sharing/common.h"

static const bsk_shape shape = {"q8_0", 256, 256};
/* Holds the default kernels, so that the tests need not compile them. */
static test_path warm;

static int set_up(void **state)
{
    if (support_start(state))
        return -1;
    warm = new_folder();
    run_app((app){&warm});
    return setenv("BESPOKE_TIMING_LOCK", path_in(&warm, "turn").text, 1);
}

static int reset(void **state)
{
    use_worker(NULL);
    run_sql(&warm, "tuning.db", "DELETE FROM choices");
    return unsetenv("PLANTED") || unsetenv("PLANTED_NOTE");
}

static test_path plant(const char *fault)
{
    const test_path folder = new_folder(), note = path_in(&folder, "note");
    use_worker(PLANTED_WORKER);
    setenv("PLANTED", fault, 1);
    setenv("PLANTED_NOTE", note.text, 1);
    return note;
}

static void keep_result(void *kept, const bsk_result *result)
{
    *(bsk_result *)kept = *result;
}

/* A slow machine may need more time to reach a planted candidate. */
static void planted_candidates_are_dropped_and_never_win(void **state)
{
    static const char *const faults[] = {"half", "fault", "hang"};
    for (int i = 0; i < COUNT(faults); i++) {
        const test_path note = plant(faults[i]);
        bsk_context *context = open_context((bsk_context_params){.threads = 2, .cache = warm.text});
        bsk_result result = {0};
        bsk_tune_params params = {&shape, 1, 0.4, true, NULL, keep_result, &result, .tokens = 1};
        do {
            params.budget *= 2;
            const double start = seconds_now();
            EXPECT_OK(bsk_tune(context, &params));
            assert_true(seconds_now() - start < WORKER_PATIENCE / 2.0 && params.budget < 30);
        } while (access(note.text, F_OK) != 0);
        assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
        assert_int_equal(unlink(note.text), 0);
        EXPECT_OK(bsk_check(context, &shape, 1, &result));
        EXPECT(access(note.text, F_OK) != 0, "a planted kernel won: %s", result.knobs);
        bsk_context_destroy(context);
    }
}

static void tune_for_long(const void *user)
{
    run_app((app){&warm, 600});
}

static void a_hung_worker_does_not_outlive_a_killed_app(void **state)
{
    const test_path note = plant("hang");
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    const pid_t child = start_child(tune_for_long, NULL);
    for (struct stat status; stat(note.text, &status) != 0 || !status.st_size; usleep(10000))
        assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
    kill_child(child);
    char *text = read_file(note.text, NULL);
    const pid_t worker = (pid_t)strtol(text, NULL, 10);
    free(text);
    pid_t ended = 0;
    for (int polls = 0; polls < 6000 && !(ended = waitpid(worker, NULL, WNOHANG)); polls++)
        usleep(10000);
    if (!ended)
        kill(worker, SIGKILL);
    assert_int_equal(ended, worker);
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 0), 0);
}

static void a_foreign_kernel_that_fails_its_check_is_refused_once(void **state)
{
    const test_path source = pretend_tuned(), file = path_in(&source, "tuning.db");
    bsk_context *context = open_context((bsk_context_params){.cache = source.text});
    shape_entry *entry;
    EXPECT_OK(find_shape(context, &shape, &entry));
    const problem_space space = shape_space(context, entry, 0);
    const knob_set simplest = entry->key.operation->simplest_knobs(&space);
    char knobs[KNOBS_TEXT], sql[2 * KNOBS_TEXT];
    knobs_print(entry->key.operation->knobs, &simplest, knobs);
    snprintf(sql, sizeof sql, "UPDATE choices SET knobs = '%s' WHERE bucket = 1", knobs);
    run_sql(&source, "tuning.db", sql);

    plant("half");
    const bsk_cache_source bad = {file.text};
    EXPECT_FAILURE(bsk_cache_verify(context, &(bsk_cache_params){&bad, 1}, NULL), BSK_INVALID,
                   "1 of 4");
    bsk_context_destroy(context);
    run_sql(&source, "tuning.db", "UPDATE choices SET imported = 1");
    run_app((app){&source, 10});
    assert_int_equal(warnings, 1);
    EXPECT_WORDS(warning, "a plainer kernel replaces");
    use_worker("/nowhere/bespoke-worker");
    run_app((app){&source, 10});
    assert_int_equal(warnings, 0);
}

static void tuning_touches_none_of_the_callers_memory(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.cache = warm.text, .budget = 0.7});
    weight_format *format = builtin_format(shape.format);
    const test_matrix m = matrix_make(format, shape.rows, shape.cols);
    bsk_weights *weights = create_weights(context, &m);
    test_product p = product_make(&m, INPUT_EXACT, 5, 3);
    const page_buffer *input = &p.input_memory.pages;
    assert_int_equal(mprotect(input->bytes, input->size, PROT_READ), 0);
    EXPECT_OK(multiply(weights, &p)); /* the first one tunes */
    expect_exact_product(&p);
    uint8_t *bytes = allocate(1, m.size);
    EXPECT_OK(bsk_weights_read(weights, bytes, m.size));
    assert_memory_equal(bytes, m.bytes, m.size);
    free(bytes);
    product_free(&p);
    bsk_weights_destroy(weights);
    matrix_free(&m);
    format_free(format);
    bsk_context_destroy(context);
}

static bool start_cold(int index, const void *cache)
{
    run_app((app){cache, 1});
    EXPECT(!warnings || strstr(warning, "locked"), "%s",
           warning); /* a loaded machine may be slow */
    return true;
}

static void sixteen_simultaneous_starts_leave_one_sound_cache(void **state)
{
    const test_path parent = new_folder(), cache = path_in(&parent, "cold");
    if (!full_run()) { /* sixteen processes would each compile the defaults */
        assert_int_equal(mkdir(cache.text, 0700), 0);
        char sql[2 * PATH_MAX];
        snprintf(sql, sizeof sql, "VACUUM INTO '%s/kernels.db'", cache.text);
        run_sql(&warm, "kernels.db", sql);
    }
    expect_of_children(16, start_cold, &cache);
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text});
    bsk_cache_counts counts;
    EXPECT_OK(bsk_cache_verify(context, NULL, &counts));
    assert_int_equal(counts.choices, BUCKET_COUNT);
    bsk_context_destroy(context);
    const bsk_device_info later = run_app((app){&cache, 10});
    assert_true(later.compiled == 0 && later.measured == 0);
}

static bool tune_one_problem(int index, const void *folder)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2, .cache = warm.text});
    bsk_result result;
    EXPECT_OK(bsk_tune(context, &(bsk_tune_params){&shape, 1, 1.5, false, NULL, keep_result,
                                                   &result, .tokens = 4}));
    bsk_context_destroy(context);
    const test_path file = path_in(folder, index ? "1" : "0");
    write_file(&file, result.knobs);
    return true;
}

static void racing_tuners_end_on_one_winner(void **state)
{
    const test_path folder = new_folder();
    expect_of_children(2, tune_one_problem, &folder);
    char *first = read_file(path_in(&folder, "0").text, NULL),
         *second = read_file(path_in(&folder, "1").text, NULL);
    assert_string_equal(first, second);
    free(first);
    free(second);
}

/* Two processes that were inside a turn at once would find the other's mark. */
static bool take_turns(int index, const void *mark)
{
    for (int i = 0; i < 10; i++) {
        timing_turn turn;
        turn_take(&turn, NULL, NULL);
        assert_true(turn.held && mkdir(mark, 0700) == 0);
        usleep(2000);
        assert_int_equal(rmdir(mark), 0);
        turn_end(&turn);
    }
    return true;
}

static void turns_do_not_overlap(void **state)
{
    const test_path folder = new_folder(), mark = path_in(&folder, "mark");
    expect_of_children(4, take_turns, mark.text);
}

static void hold_the_turn_and_stop(const void *user)
{
    timing_turn turn;
    turn_take(&turn, NULL, NULL);
    raise(SIGSTOP);
}

static bool until_it_waits(void *waits, double done, const char *problem)
{
    *(int *)waits += strstr(problem, "waiting") != NULL;
    return *(int *)waits < 5;
}

static void nothing_is_timed_in_anothers_turn_and_the_wait_is_bounded(void **state)
{
    const pid_t holder = start_child(hold_the_turn_and_stop, NULL);
    assert_int_equal(waitpid(holder, NULL, WUNTRACED), holder);
    assert_int_equal(run_app((app){&warm, 0.2}).measured, 0);

    bsk_context *context = open_context((bsk_context_params){.threads = 2, .cache = warm.text});
    int waits = 0;
    bsk_tune_params params = {&shape, 1, 0.1, true, until_it_waits, NULL, &waits, .tokens = 1};
    EXPECT_FAILURE(bsk_tune(context, &params), BSK_CANCELLED, "stopped");

    const struct timespec long_ago[2] = {{1}, {1}};
    assert_int_equal(utimensat(AT_FDCWD, path_in(&warm, "turn").text, long_ago, 0), 0);
    params.progress = NULL;
    EXPECT_OK(bsk_tune(context, &params));
    bsk_context_destroy(context);
    kill_child(holder);
}

static void bench_once(const void *user)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2, .cache = warm.text});
    EXPECT_OK(bsk_bench(context, &shape, 1, &(bsk_result){0}));
}

static void a_bench_mends_ceilings_that_were_disturbed(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2, .cache = warm.text});
    cache_store_ceilings(context->cache, context->device_key, 2, &(stored_ceilings){1, 1, 1});
    EXPECT_OK(bsk_bench(context, &shape, 1, &(bsk_result){0}));
    assert_true(run_sql(&warm, "tuning.db", "SELECT min(read_bytes) > 1 FROM ceilings"));
    bsk_context_destroy(context);
}

/* Who waits for a turn holds the gate. */
static void a_bench_waits_for_its_turn(void **state)
{
    timing_turn turn;
    turn_take(&turn, NULL, NULL);
    const pid_t child = start_child(bench_once, NULL);
    const int gate = open(path_in(&warm, "turn.gate").text, O_RDONLY);
    for (; flock(gate, LOCK_EX | LOCK_NB) == 0; usleep(2000)) {
        flock(gate, LOCK_UN);
        turn_show_life(&turn);
        assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
    }
    close(gate);
    turn_end(&turn);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* Where this process may not mount, it is enough that no code is mapped from the folder. */
static bool start_without_exec(int index, const void *user)
{
    const test_path *folder = user;
    if (unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0)
        assert_int_equal(mount("tmpfs", folder->text, "tmpfs", MS_NOEXEC, "mode=700"), 0);
    setenv("TMPDIR", folder->text, 1);
    assert_true(run_app((app){folder}).compiled > 0);
    assert_int_equal(run_app((app){folder}).compiled, 0);
    bsk_context *context = open_context((bsk_context_params){.cache = folder->text});
    bsk_result result;
    EXPECT_OK(bsk_check(context, &shape, 1, &result));
    char line[2 * PATH_MAX];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        EXPECT(!strstr(line, folder->text), "%s", line);
    fclose(maps);
    return warnings == 0;
}

static void cold_and_warm_starts_need_no_executable_folder(void **state)
{
    const test_path folder = new_folder();
    expect_of_children(1, start_without_exec, &folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(planted_candidates_are_dropped_and_never_win, reset),
        cmocka_unit_test_setup(a_hung_worker_does_not_outlive_a_killed_app, reset),
        cmocka_unit_test_setup(a_foreign_kernel_that_fails_its_check_is_refused_once, reset),
        cmocka_unit_test_setup(tuning_touches_none_of_the_callers_memory, reset),
        cmocka_unit_test_setup(sixteen_simultaneous_starts_leave_one_sound_cache, reset),
        cmocka_unit_test_setup(racing_tuners_end_on_one_winner, reset),
        cmocka_unit_test_setup(turns_do_not_overlap, reset),
        cmocka_unit_test_setup(nothing_is_timed_in_anothers_turn_and_the_wait_is_bounded, reset),
        cmocka_unit_test_setup(a_bench_mends_ceilings_that_were_disturbed, reset),
        cmocka_unit_test_setup(a_bench_waits_for_its_turn, reset),
        cmocka_unit_test_setup(cold_and_warm_starts_need_no_executable_folder, reset),
    };
    cmocka_set_test_filter(getenv("BESPOKE_TEST_FILTER"));
    return cmocka_run_group_tests(tests, set_up, support_end);
}
