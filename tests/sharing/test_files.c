/* Files of choices: merging them, distrusting them, and keeping them whole through faults. */
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sharing/common.h"

static void write_bytes(const test_path *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path->text, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void expect_bytes(const char *path, const void *bytes, size_t size)
{
    size_t found_size;
    char *found = read_file(path, &found_size);
    assert_int_equal(found_size, size);
    assert_memory_equal(found, bytes, size);
    free(found);
}

/* Returns the rows that changed, or -1 with the reason in `warning`. */
static int64_t import(tuning_cache *cache, const cache_source *sources, size_t count)
{
    cache_job job = {sources, count, take_sound_rows};
    if (cache_import(cache, &job))
        return job.changed;
    snprintf(warning, sizeof warning, "%s: %s", job.culprit, job.reason);
    return -1;
}

static int64_t import_file(tuning_cache *cache, const test_path *file)
{
    return import(cache, &(cache_source){file->text}, 1);
}

static test_path export(tuning_cache *cache)
{
    const test_path folder = new_folder(), file = path_in(&folder, "export.db");
    cache_job job = {.judge = take_sound_rows};
    EXPECT(cache_export(cache, &job, file.text), "%s", job.reason);
    return file;
}

/* Few keys and few values, so that there are ties of every kind. */
static test_path random_tuning_db(void)
{
    const test_path folder = new_folder();
    tuning_cache *cache = open_counted(&folder);
    for (int i = 0; i < 6; i++) {
        stored_choice choice = made_up_choice(random_between(1, 5));
        choice.seconds = random_between(0, 2);
        choice.effort = random_between(0, 2);
        choice.provisional = !random_between(0, 5);
        choice.runners_up[0] = (char)random_between('a', 'b');
        choice.uses = random_between(0, 1);
        choice.knobs[0] = (char)random_between('a', 'b');
        cache_store_choice(cache, &choice, true);
    }
    cache_close(cache);
    return path_in(&folder, "tuning.db");
}

static void merging_is_idempotent_and_knows_no_order(void **state)
{
    enum { FILES = 4 };
    for (int round = 0; round < (full_run() ? 50 : 5); round++) {
        test_path files[FILES];
        cache_source sources[FILES];
        for (int i = 0; i < FILES; i++) {
            files[i] = random_tuning_db();
            sources[i] = (cache_source){files[i].text};
        }
        const test_path first = new_folder(), second = new_folder();
        tuning_cache *at_once = open_counted(&first), *by_turns = open_counted(&second);
        assert_true(import(at_once, sources, FILES) > 0);
        const int start = random_between(0, FILES - 1);
        for (int i = 2 * FILES; i > 0; i--) {
            const int64_t changed = import_file(by_turns, &files[(start + i) % FILES]);
            assert_true(i > FILES ? changed >= 0 : changed == 0);
        }
        size_t size;
        char *bytes = read_file(export(at_once).text, &size);
        expect_bytes(export(by_turns).text, bytes, size);
        assert_int_equal(import(by_turns, &(cache_source){"bytes", bytes, size}, 1), 0);
        free(bytes);
        cache_close(at_once);
        cache_close(by_turns);
    }
}

static void expect_origin(tuning_cache *cache, int64_t rows, choice_origin origin)
{
    stored_choice found = made_up_choice(rows);
    const choice_key key = found.key;
    assert_true(cache_find_choice(cache, &key, NULL, NULL, &found));
    assert_int_equal(found.origin, origin);
}

static void what_was_timed_here_comes_first_and_stopgaps_last(void **state)
{
    const test_path folder = new_folder(), imported = made_up_export(1, 3),
                    shared = made_up_export(1, 5);
    tuning_cache *cache = open_counted(&folder);
    cache_share(cache, shared.text);
    for (int rows = 1; rows <= 6; rows++) {
        stored_choice own = made_up_choice(rows);
        own.seconds = rows == 1 ? 9 : 0;
        own.effort = rows == 1 ? 1 : 0;
        if (rows == 3 || rows == 5)
            memcpy(own.refused, own.knobs, sizeof own.knobs);
        cache_store_choice(cache, &own, false);
    }
    assert_int_equal(import_file(cache, &imported), 3);
    static const choice_origin origins[] = {ORIGIN_HERE,   ORIGIN_IMPORTED, ORIGIN_HERE,
                                            ORIGIN_SHARED, ORIGIN_HERE,     ORIGIN_HERE};
    for (int i = 0; i < COUNT(origins); i++)
        expect_origin(cache, 1 + i, origins[i]);
    const test_path written = export(cache), here = {""};
    assert_int_equal(run_sql(&here, written.text, "SELECT sum(rows) FROM choices"), 1 + 2 + 3);
    assert_int_equal(run_sql(&here, written.text, "SELECT seconds FROM choices WHERE rows = 1"), 9);
    assert_int_equal(warnings, 0);
    cache_close(cache);
}

/* The good file comes first, and must not get in. */
static void expect_refused(const test_path *bad, const char *words)
{
    const test_path folder = new_folder(), good = made_up_export(100, 2);
    tuning_cache *cache = open_counted(&folder);
    assert_int_equal(import(cache, (cache_source[]){{good.text}, {bad->text}}, 2), -1);
    EXPECT_WORDS(warning, bad->text);
    EXPECT_WORDS(warning, words);
    assert_int_equal(run_sql(&folder, "tuning.db", "SELECT count(*) FROM choices"), 0);

    cache_share(cache, bad->text);
    stored_choice found = made_up_choice(2);
    const choice_key key = found.key;
    assert_false(cache_find_choice(cache, &key, NULL, NULL, &found));
    assert_true(warnings <= 1);
    cache_close(cache);
}

static void a_bad_file_spoils_the_whole_import(void **state)
{
    static const char *const cases[][2] = {
        {"PRAGMA user_version = 2", "newer schema"},
        {"PRAGMA application_id = 7", "not one of Bespoke's"},
        {"DROP TABLE choices", "tables are not"},
        {"ALTER TABLE choices DROP COLUMN effort", "tables are not"},
        {"ALTER TABLE choices RENAME TO t; CREATE VIEW choices AS WITH RECURSIVE n(i) AS "
         "(SELECT 1 UNION ALL SELECT i FROM n) SELECT t.* FROM n, t",
         "tables are not"},
        {"ALTER TABLE choices DROP COLUMN history; "
         "ALTER TABLE choices ADD history TEXT AS (hex(zeroblob(9)))",
         "tables are not"},
        {"UPDATE choices SET knobs = hex(zeroblob(99999)) WHERE rows = 2", "too big"},
        {"UPDATE choices SET knobs = char(27) || '[2J' WHERE rows = 2", ""},
        {"UPDATE choices SET seconds = 'fast' WHERE rows = 2", ""},
        {"UPDATE choices SET uses = -1 WHERE rows = 2", ""},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const test_path file = made_up_export(1, 3);
        run_sql(&(test_path){""}, file.text, cases[i][0]);
        expect_refused(&file, cases[i][1]);
    }
}

static void what_is_no_database_is_refused(void **state)
{
    const test_path folder = new_folder(), file = path_in(&folder, "file"),
                    pipe = path_in(&folder, "pipe");
    expect_refused(&file, "No such file");
    write_file(&file, "");
    expect_refused(&file, "not one of Bespoke's");
    write_file(&file, "<html>Not found</html>");
    expect_refused(&file, "not a database");
    assert_int_equal(truncate(file.text, CACHE_MAX_FOREIGN_BYTES + 1), 0);
    expect_refused(&file, "limit");
    assert_int_equal(mkfifo(pipe.text, 0600), 0);
    expect_refused(&pipe, "not a regular file");
    expect_refused(&folder, "not a regular file");
}

static void later_columns_triggers_and_a_write_ahead_log_do_no_harm(void **state)
{
    const test_path folder = new_folder(), file = made_up_export(1, 3);
    run_sql(&(test_path){""}, file.text,
            "ALTER TABLE choices ADD watts REAL; CREATE TABLE more (x); CREATE TRIGGER t AFTER "
            "INSERT ON choices BEGIN DELETE FROM choices; END; PRAGMA journal_mode = WAL");
    tuning_cache *cache = open_counted(&folder);
    assert_int_equal(import_file(cache, &file), 3);
    assert_int_equal(run_sql(&folder, "tuning.db", "SELECT count(*) FROM choices"), 3);
    cache_close(cache);
}

static bool is_kept(const test_path *folder, const void *bytes, size_t size)
{
    glob_t aside;
    const bool found = !glob(path_in(folder, "tuning.db.damaged-*").text, 0, NULL, &aside);
    if (found)
        expect_bytes(aside.gl_pathv[0], bytes, size);
    globfree(&aside);
    return found;
}

/* As an import, as a shared file and as the cache's own. */
static void cut_and_flipped_files_crash_nothing_and_are_not_destroyed(void **state)
{
    size_t whole;
    char *sound = read_file(made_up_export(1, 100).text, &whole), *bytes = allocate(1, whole);
    int refused = 0, kept = 0;
    for (int round = 0; round < (full_run() ? 1000 : 60); round++) {
        memcpy(bytes, sound, whole);
        const size_t size = round % 4 ? whole : (size_t)random_between(2, (int)whole - 1);
        for (int flips = round % 4 * 6; flips > 0; flips--)
            bytes[random_between(0, (int)size - 1)] ^= (char)(1 << random_between(0, 6));
        const test_path folder = new_folder(), file = path_in(&folder, "tuning.db"),
                        shared = path_in(&folder, "shared.db");
        write_bytes(&file, bytes, size);
        write_bytes(&shared, bytes, size);
        tuning_cache *cache = open_counted(&folder);
        cache_share(cache, shared.text);
        stored_choice found[3];
        const stored_choice probe = made_up_choice(1000);
        cache_find_similar(cache, &probe.key, found, COUNT(found));
        cache_close(cache);
        if (is_kept(&folder, bytes, size))
            kept++;
        else
            expect_bytes(file.text, bytes, size);
        expect_bytes(shared.text, bytes, size);

        cache = open_counted(&folder);
        refused += import(cache, &(cache_source){"bytes", bytes, size}, 1) < 0;
        cache_store_choice(cache, &probe, false);
        expect_origin(cache, 1000, ORIGIN_HERE);
        cache_close(cache);
    }
    assert_true(refused > 0 && kept > 0);
    free(sound);
    free(bytes);
}

static void an_export_replaces_only_an_export(void **state)
{
    const test_path folder = new_folder(), notes = path_in(&folder, "notes"),
                    own = path_in(&folder, "tuning.db"), earlier = made_up_export(1, 1),
                    others = random_tuning_db();
    write_file(&notes, "mine");
    tuning_cache *cache = open_counted(&folder);
    const char *const kept[] = {notes.text, own.text, others.text, folder.text};
    for (int i = 0; i < COUNT(kept); i++) {
        cache_job job = {.judge = take_sound_rows};
        assert_false(cache_export(cache, &job, kept[i]));
        EXPECT_WORDS(job.reason, "not an earlier export");
    }
    expect_bytes(notes.text, "mine", 4);
    assert_true(cache_export(cache, &(cache_job){.judge = take_sound_rows}, earlier.text));
    assert_int_equal(run_sql(&(test_path){""}, earlier.text, "SELECT count(*) FROM choices"), 0);
    cache_close(cache);
}

/* Child 0 may not write, and child 1 finds the disk full. */
static bool work_from_memory(int index, const void *folders)
{
    const test_path *folder = (const test_path *)folders + index, file = made_up_export(10, 300);
    size_t size;
    char *bytes = read_file(file.text, &size);
    if (index == 0) {
        assert_int_equal(chdir(folder->text), 0);
        assert_true(!chmod("tuning.db", 0444) && !chmod("kernels.db", 0444) && !chmod(".", 0555));
        assert_true(geteuid() != 0 || seteuid(65534) == 0); /* root may write anything */
    } else {
        signal(SIGXFSZ, SIG_IGN);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1024, 1024}), 0);
    }
    tuning_cache *cache = open_counted(folder);
    cache_job job = {&(cache_source){"bytes", bytes, size}, 1, take_sound_rows};
    assert_true(cache_import(cache, &job) && job.in_memory);
    const stored_choice choice = made_up_choice(2);
    cache_store_choice(cache, &choice, false);
    expect_origin(cache, 1, ORIGIN_HERE);
    expect_origin(cache, 2, ORIGIN_HERE);
    expect_origin(cache, 309, ORIGIN_IMPORTED);
    EXPECT_WORDS(warning, "working from memory");
    free(bytes);
    return warnings == 1;
}

static void a_read_only_or_full_cache_works_from_memory(void **state)
{
    const test_path folders[] = {new_folder(), new_folder()}, scratch = path_in(&folders[0], "..");
    assert_int_equal(chmod(scratch.text, 0711), 0);
    for (int i = 0; i < COUNT(folders); i++) {
        tuning_cache *cache = open_counted(&folders[i]);
        const stored_choice choice = made_up_choice(1);
        cache_store_choice(cache, &choice, false);
        cache_close(cache);
    }
    expect_of_children(COUNT(folders), work_from_memory, folders);
    assert_int_equal(chmod(folders[0].text, 0700), 0);
    for (int i = 0; i < COUNT(folders); i++)
        assert_int_equal(run_sql(&folders[i], "tuning.db", "SELECT count(*) FROM choices"), 1);
}

enum { BATCH = 200 };

typedef struct {
    test_path folder, batch;
    int64_t next;
    int report;
} writer;

static cache_verdict take_imported(cache_job *job, const stored_choice *choice, const char *flaw)
{
    return choice->origin == ORIGIN_IMPORTED ? VERDICT_TAKE : VERDICT_SKIP;
}

/* Reports each winner once it is stored. Between them, it imports a batch or removes it again. */
static void write_for_ever(const void *user)
{
    const writer *w = user;
    tuning_cache *cache = open_counted(&w->folder);
    for (int64_t rows = w->next;; rows++) {
        const stored_choice choice = made_up_choice(rows);
        cache_store_choice(cache, &choice, false);
        assert_true(!warnings && write(w->report, &rows, sizeof rows) == sizeof rows);
        assert_true(rows % 2 ? import_file(cache, &w->batch) >= 0
                             : cache_prune(cache, &(cache_job){.judge = take_imported}));
    }
}

static void kills_lose_no_winner_and_damage_no_file(void **state)
{
    writer w = {new_folder(), made_up_export(1, BATCH), 1};
    for (int kills = 0; kills < (full_run() ? 200 : 60); kills++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        w.report = ends[1];
        const pid_t child = start_child(write_for_ever, &w);
        close(ends[1]);
        int64_t last = w.next - 1;
        if (kills % 8) /* the rest die while they open or recover the file */
            assert_int_equal(read(ends[0], &last, sizeof last), sizeof last);
        usleep((unsigned)random_between(0, kills % 8 ? 15000 : 2000));
        kill_child(child);
        while (read(ends[0], &last, sizeof last) > 0)
            continue;
        close(ends[0]);
        w.next = last + 1;
        tuning_cache *cache = open_counted(&w.folder);
        cache_job job = {.judge = take_imported};
        EXPECT(cache_scan(cache, &job) && !warnings, "%s%s", job.reason, warning);
        cache_close(cache);
        assert_true(job.taken == 0 || job.taken == BATCH);
        assert_in_range(run_sql(&w.folder, "tuning.db", "SELECT total(NOT imported) FROM choices"),
                        last, last + 1);
        assert_int_equal(run_sql(&w.folder, "tuning.db",
                                 "SELECT integrity_check = 'ok' FROM pragma_integrity_check"),
                         1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merging_is_idempotent_and_knows_no_order),
        cmocka_unit_test(what_was_timed_here_comes_first_and_stopgaps_last),
        cmocka_unit_test(a_bad_file_spoils_the_whole_import),
        cmocka_unit_test(what_is_no_database_is_refused),
        cmocka_unit_test(later_columns_triggers_and_a_write_ahead_log_do_no_harm),
        cmocka_unit_test(cut_and_flipped_files_crash_nothing_and_are_not_destroyed),
        cmocka_unit_test(an_export_replaces_only_an_export),
        cmocka_unit_test(a_read_only_or_full_cache_works_from_memory),
        cmocka_unit_test(kills_lose_no_winner_and_damage_no_file),
    };
    return RUN_TESTS(tests);
}
