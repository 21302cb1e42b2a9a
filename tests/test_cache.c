/* The two cache files: what they keep, and how they fail. */
#include <glob.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "cache/cache.h"
#include "tests/support.h"

enum { PROCESSES = 6 };

static const stored_choice choice = {
    .key = {"matmul", "fffffffffffffffe", 2, "chip", "default", "lanes", 1, 0, 0, 512, 1024, 4},
    .knobs = "panels=2",
    .format = "q4_0",
    .seconds = 1e-3,
    .default_seconds = 2e-3,
    .error = 4e-3,
    .effort = 10,
    .provisional = 1,
    .uses = 16,
    .candidates = 30,
    .history = "0:0:1000",
    .build = "build",
    .runners_up = "tile=2;"};
static const choice_key *const key = &choice.key;
static const char code[] = "a\0binary";

static int warnings;
static char warning[2 * PATH_MAX];

static void note_warning(void *user, const char *message)
{
    warnings++;
    snprintf(warning, sizeof warning, "%s", message);
}

static tuning_cache *open_cache(const test_path *folder)
{
    warnings = 0;
    return cache_open(folder ? folder->text : NULL, note_warning, NULL);
}

static void expect_one_warning(const char *words)
{
    assert_int_equal(warnings, 1);
    EXPECT_WORDS(warning, words);
}

static bool has_choice(tuning_cache *cache, const choice_key *wanted)
{
    return cache_find_choice(cache, wanted, NULL, NULL, &(stored_choice){0});
}

static bool has_kernel(tuning_cache *cache, const char *name, const char *device)
{
    size_t size;
    double error;
    void *binary = cache_find_kernel(cache, name, device, &size, &error);
    const bool found = binary;
    free(binary);
    return found;
}

static void store_both(tuning_cache *cache)
{
    cache_store_choice(cache, &choice, false);
    cache_store_kernel(cache, "kernel", "chip", code, sizeof code, 0.25);
    assert_true(has_choice(cache, key) && has_kernel(cache, "kernel", "chip"));
}

static test_path filled_folder(void)
{
    const test_path parent = new_folder(), folder = path_in(&parent, "not/yet?made#%20");
    tuning_cache *cache = open_cache(&folder);
    store_both(cache);
    cache_store_ceilings(cache, "chip", 4, &(stored_ceilings){1, 2, 3});
    cache_close(cache);
    assert_int_equal(warnings, 0);
    return folder;
}

static void everything_round_trips(void **state)
{
    const test_path folder = filled_folder();
    tuning_cache *cache = open_cache(&folder);
    stored_choice found;
    assert_true(cache_find_choice(cache, key, NULL, NULL, &found));
    assert_true(found.stored_at > 0);
    found.stored_at = 0;
    assert_memory_equal(&found, &choice, sizeof choice);
    stored_ceilings c;
    assert_false(cache_find_ceilings(cache, "chip", 5, &c) ||
                 cache_find_ceilings(cache, "other", 4, &c));
    assert_true(cache_find_ceilings(cache, "chip", 4, &c));
    assert_true(c.read_bytes == 1 && c.integer_products == 2 && c.float_products == 3);
    size_t size;
    double error;
    void *binary = cache_find_kernel(cache, "kernel", "chip", &size, &error);
    assert_true(binary && size == sizeof code && error == 0.25);
    assert_memory_equal(binary, code, sizeof code);
    free(binary);
    cache_close(cache);
}

static void every_part_of_a_key_counts(void **state)
{
    enum { KIND_PARTS = 9, PARTS = 12 };
    choice_key keys[PARTS];
    for (int i = 0; i < PARTS; i++)
        keys[i] = *key;
    keys[0].device[0]++, keys[1].error_limit[0]++, keys[2].operation[0]++, keys[3].layout[0]++;
    keys[4].format_hash[0]++, keys[5].revision++, keys[6].bucket++;
    keys[7].value_cols++, keys[8].group_size++;
    keys[9].threads++, keys[10].rows++, keys[11].cols++;
    const test_path folder = filled_folder();
    tuning_cache *cache = open_cache(&folder);
    for (int i = 0; i < PARTS; i++) {
        assert_false(has_choice(cache, &keys[i]) || cache_same_key(key, &keys[i]));
        assert_int_equal(cache_find_nearest(cache, &keys[i], NULL, NULL, &(stored_choice){0}),
                         i >= KIND_PARTS);
    }
    assert_false(has_kernel(cache, "other", "chip") || has_kernel(cache, "kernel", "other"));
    cache_close(cache);
}

static void store_at(tuning_cache *cache, int64_t threads, int64_t rows, double seconds)
{
    stored_choice at = {*key, .seconds = seconds};
    at.key.threads = threads;
    at.key.rows = rows;
    cache_store_choice(cache, &at, false);
}

static void expect_nearest(tuning_cache *cache, int64_t threads, int64_t rows)
{
    stored_choice found;
    assert_true(cache_find_nearest(cache, key, NULL, NULL, &found));
    assert_int_equal(found.key.threads, threads);
    assert_int_equal(found.key.rows, rows);
}

static void similar_choices_come_from_any_device_or_revision(void **state)
{
    static const char *const order[] = {"threads", "rows", "revision", "related", "unrelated"};
    enum { ROWS = COUNT(order) + 3 };
    stored_choice rows[ROWS], found[ROWS];
    for (int i = 0; i < ROWS; i++) {
        rows[i] = choice;
        snprintf(rows[i].knobs, sizeof rows[i].knobs, "%s", i < COUNT(order) ? order[i] : "never");
    }
    rows[0].key.threads = 64, rows[1].key.rows = 1024, rows[2].key.revision = 0;
    memcpy(rows[3].key.device, "chip two", sizeof "chip two");
    rows[4].key.device[0]++;
    rows[5].key.format_hash[0]++, rows[6].key.bucket++;
    rows[7] = rows[1], rows[7].key.rows = 2048; /* the same knobs again */
    const test_path folder = new_folder();
    tuning_cache *cache = open_cache(&folder);
    for (int i = 0; i < ROWS; i++)
        cache_store_choice(cache, &rows[i], false);
    for (int most = 1; most <= ROWS; most++) {
        const int count = cache_find_similar(cache, key, found, most);
        assert_int_equal(count, min_i64(most, COUNT(order)));
        for (int i = 0; i < count; i++)
            assert_string_equal(found[i].knobs, order[i]);
    }
    cache_close(cache);
}

static void the_nearest_is_timed_and_sound_and_close_in_shape_then_threads(void **state)
{
    const test_path folder = new_folder();
    tuning_cache *cache = open_cache(&folder);
    store_at(cache, 4, 513, 0);
    store_at(cache, 4, 128, 1);
    store_at(cache, 4, 1000, 1);
    expect_nearest(cache, 4, 1000);
    store_at(cache, 16, 512, 1);
    expect_nearest(cache, 16, 512);
    store_at(cache, 2, 512, 1);
    expect_nearest(cache, 2, 512);
    run_sql(&folder, "tuning.db", "UPDATE choices SET knobs = NULL WHERE threads = 2");
    expect_nearest(cache, 16, 512);
    cache_close(cache);
}

static bool replaces(tuning_cache *cache, double effort, double seconds, bool force)
{
    stored_choice challenger = {*key, .seconds = seconds, .effort = effort}, found;
    snprintf(challenger.knobs, sizeof challenger.knobs, "%g %d", effort, force);
    cache_store_choice(cache, &challenger, force);
    assert_true(cache_find_choice(cache, key, NULL, NULL, &found));
    return strcmp(found.knobs, challenger.knobs) == 0;
}

static void only_more_effort_or_force_replaces(void **state)
{
    const test_path folder = filled_folder();
    tuning_cache *cache = open_cache(&folder);
    assert_false(replaces(cache, choice.effort - 1, 1, false));
    assert_false(replaces(cache, choice.effort, 1, false));
    assert_false(replaces(cache, choice.effort + 2, 0, false));
    assert_true(replaces(cache, choice.effort + 1, 1, false));
    assert_true(replaces(cache, 5, 0, true));
    assert_true(replaces(cache, 1, 1, false));
    cache_close(cache);
}

static void held_choices_are_written_together_and_spare_a_newer_winner(void **state)
{
    const test_path folder = new_folder();
    tuning_cache *cache = open_cache(&folder), *other = open_cache(&folder);
    stored_choice stopgap = {choice.key}, found;
    cache_hold_choices(cache);
    for (int i = 0; i < 3; i++, stopgap.key.rows++)
        cache_store_choice(cache, &stopgap, false);
    assert_false(has_choice(other, key));
    cache_store_choice(other, &choice, false);
    cache_release_choices(cache);
    assert_int_equal(run_sql(&folder, "tuning.db", "SELECT count(*) FROM choices"), 3);
    assert_true(cache_find_own_choice(cache, key, &found) && found.seconds > 0);

    run_sql(&folder, "tuning.db", "UPDATE choices SET knobs = NULL");
    cache_store_choice(cache, &(stored_choice){choice.key}, false);
    assert_true(has_choice(cache, key) && !warnings);
    cache_close(cache);
    cache_close(other);
}

static void a_bad_row_is_a_miss_for_that_row(void **state)
{
    static const char *const damage[][2] = {
        {"tuning.db", "UPDATE choices SET knobs = NULL"},
        {"tuning.db", "UPDATE choices SET knobs = hex(zeroblob(200))"},
        {"tuning.db", "UPDATE choices SET seconds = -1"},
        {"tuning.db", "UPDATE choices SET effort = 1e999"},
        {"kernels.db", "UPDATE kernels SET binary = zeroblob(length(binary))"},
        {"kernels.db", "UPDATE kernels SET checksum = x'00'"},
        {"kernels.db", "UPDATE kernels SET binary = NULL"},
    };
    for (int i = 0; i < COUNT(damage); i++) {
        const test_path folder = filled_folder();
        const bool in_choices = strcmp(damage[i][0], "tuning.db") == 0;
        run_sql(&folder, damage[i][0], damage[i][1]);
        tuning_cache *cache = open_cache(&folder);
        cache_store_kernel(cache, "neighbour", "chip", code, sizeof code, 0);
        store_at(cache, 1, 1, 1);
        assert_int_equal(has_choice(cache, key), !in_choices);
        assert_int_equal(has_kernel(cache, "kernel", "chip"), in_choices);
        assert_true(has_kernel(cache, "neighbour", "chip"));
        expect_nearest(cache, in_choices ? 1 : key->threads, in_choices ? 1 : key->rows);
        assert_int_equal(warnings, 0);
        cache_close(cache);
    }
}

static void a_damaged_file_is_kept_aside(void **state)
{
    static const char rubbish[] = "This was once somebody's hour of tuning.";
    const test_path folder = new_folder(), file = path_in(&folder, "tuning.db");
    write_file(&file, rubbish);
    tuning_cache *cache = open_cache(&folder);
    store_both(cache);
    cache_close(cache);
    expect_one_warning("it is kept as");
    assert_int_equal(run_sql(&folder, "tuning.db", "SELECT count(*) FROM choices"), 1);
    glob_t aside;
    assert_int_equal(glob(path_in(&folder, "tuning.db.damaged-*").text, 0, NULL, &aside), 0);
    char *kept = read_file(aside.gl_pathv[0], NULL);
    assert_string_equal(kept, rubbish);
    free(kept);
    globfree(&aside);
}

/* The cache works, warns once, and neither believes nor changes this file. */
static void expect_file_unused(const test_path *folder, const char *name, const char *words)
{
    size_t size, size_after;
    char *before = read_file(path_in(folder, name).text, &size);
    tuning_cache *cache = open_cache(folder);
    assert_false(has_choice(cache, key) && has_kernel(cache, "kernel", "chip"));
    store_both(cache);
    cache_close(cache);
    expect_one_warning(words);
    char *after = read_file(path_in(folder, name).text, &size_after);
    assert_int_equal(size_after, size);
    assert_memory_equal(after, before, size);
    free(before);
    free(after);
}

static void a_newer_schema_is_left_alone(void **state)
{
    static const char *const files[] = {"tuning.db", "kernels.db"};
    for (int i = 0; i < COUNT(files); i++) {
        const test_path folder = filled_folder();
        run_sql(&folder, files[i], "PRAGMA user_version = 1000");
        expect_file_unused(&folder, files[i], "newer schema");
    }
}

static void code_that_others_can_write_is_not_used(void **state)
{
    const test_path folder = filled_folder(), file = path_in(&folder, "kernels.db");
    assert_int_equal(chmod(file.text, 0664), 0);
    expect_file_unused(&folder, "kernels.db", "can write it");
    assert_true(chmod(file.text, 0644) == 0 && chmod(folder.text, 0707) == 0);
    expect_file_unused(&folder, "kernels.db", "can write it");
}

static void a_locked_file_works_from_memory(void **state)
{
    const test_path folder = filled_folder();
    sqlite3 *holder;
    assert_int_equal(sqlite3_open(path_in(&folder, "tuning.db").text, &holder), SQLITE_OK);
    assert_int_equal(sqlite3_exec(holder, "BEGIN EXCLUSIVE", NULL, NULL, NULL), SQLITE_OK);
    expect_file_unused(&folder, "tuning.db", "locked");
    sqlite3_close(holder);
}

static void an_unusable_folder_works_from_memory(void **state)
{
    const test_path parent = new_folder(), file = path_in(&parent, "file"),
                    below = path_in(&file, "cache");
    const test_path *const folders[] = {NULL, &file, &below};
    write_file(&file, "");
    for (int i = 0; i < COUNT(folders); i++) {
        tuning_cache *cache = open_cache(folders[i]);
        store_both(cache);
        cache_close(cache);
        expect_one_warning("working from memory");
    }
}

static void the_oldest_binaries_go(void **state)
{
    static const char *const names[] = {"first", "second", "third", "fourth", "fifth"};
    const size_t size = CACHE_KERNEL_BYTES / (COUNT(names) - 1);
    const test_path folder = new_folder();
    tuning_cache *cache = open_cache(&folder);
    void *binary = allocate(1, size);
    for (int i = 0; i < COUNT(names); i++)
        cache_store_kernel(cache, names[i], "chip", binary, size, 0);
    for (int i = 0; i < COUNT(names); i++)
        assert_int_equal(has_kernel(cache, names[i], "chip"), i > 0);
    free(binary);
    cache_close(cache);
}

static bool store_own_row(int index, const void *folder)
{
    tuning_cache *cache = open_cache(folder);
    store_both(cache);
    store_at(cache, 1, 1 + index, 1);
    cache_close(cache);
    EXPECT(warnings == 0, "%s", warning);
    return true;
}

static void processes_share_a_cold_cache(void **state)
{
    for (int round = 0; round < 5; round++) {
        const test_path parent = new_folder(), folder = path_in(&parent, "cold");
        expect_of_children(PROCESSES, store_own_row, &folder);
        assert_int_equal(run_sql(&folder, "tuning.db", "SELECT count(*) FROM choices"),
                         PROCESSES + 1);
        assert_int_equal(run_sql(&folder, "kernels.db", "SELECT count(*) FROM kernels"), 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_round_trips),
        cmocka_unit_test(every_part_of_a_key_counts),
        cmocka_unit_test(the_nearest_is_timed_and_sound_and_close_in_shape_then_threads),
        cmocka_unit_test(similar_choices_come_from_any_device_or_revision),
        cmocka_unit_test(only_more_effort_or_force_replaces),
        cmocka_unit_test(held_choices_are_written_together_and_spare_a_newer_winner),
        cmocka_unit_test(a_bad_row_is_a_miss_for_that_row),
        cmocka_unit_test(a_damaged_file_is_kept_aside),
        cmocka_unit_test(a_newer_schema_is_left_alone),
        cmocka_unit_test(code_that_others_can_write_is_not_used),
        cmocka_unit_test(a_locked_file_works_from_memory),
        cmocka_unit_test(an_unusable_folder_works_from_memory),
        cmocka_unit_test(the_oldest_binaries_go),
        cmocka_unit_test(processes_share_a_cold_cache),
    };
    return RUN_TESTS(tests);
}
