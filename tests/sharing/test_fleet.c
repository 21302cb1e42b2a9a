/* One machine's tuning serves another: through the public calls, and as seeds. */
#include "runtime/sharing/history.h"
#include "runtime/sharing/transfer.h"
#include "tests/sharing/common.h"

static test_path tuned, exported;

static int set_up(void **state)
{
    if (support_start(state))
        return -1;
    tuned = pretend_tuned();
    exported = path_in(&tuned, "export.db");
    bsk_context *context = open_context((bsk_context_params){.cache = tuned.text});
    EXPECT_OK(bsk_cache_export(context, exported.text, NULL, NULL));
    bsk_context_destroy(context);
    return 0;
}

static void expect_no_timing_then_a_warm_start(app a)
{
    const bsk_device_info first = run_app(a);
    assert_true(first.compiled > 0 && first.measured == 0 && warnings == 0);
    use_worker("/nowhere/bespoke-worker");
    run_app(a);
    use_worker(NULL);
    assert_int_equal(warnings, 0);
}

static void embedded_bytes_spare_all_timing(void **state)
{
    const test_path cache = new_folder();
    bsk_cache_source source = {0};
    char *bytes = read_file(exported.text, &source.size);
    source.bytes = bytes;
    assert_null(memmem(bytes, source.size, "\177ELF", 4));
    assert_null(memmem(bytes, source.size, tuned.text, 8));
    expect_no_timing_then_a_warm_start((app){&cache, 10, .embedded = &source});
    free(bytes);
}

static void a_shared_folder_does_too_and_is_not_copied(void **state)
{
    const test_path cache = new_folder();
    char paths[2 * PATH_MAX];
    snprintf(paths, sizeof paths, ":%s:", tuned.text);
    setenv("BESPOKE_SHARED", paths, 1);
    expect_no_timing_then_a_warm_start((app){&cache, 10});
    assert_int_equal(run_sql(&cache, "tuning.db", "SELECT count(*) FROM choices"), 0);
    setenv("BESPOKE_SHARED", "/nowhere/a:/nowhere/b", 1);
    run_app((app){&cache});
    unsetenv("BESPOKE_SHARED");
    assert_int_equal(warnings, 1);
    EXPECT_WORDS(warning, "/nowhere/a");
}

static test_path changed_export(const char *sql)
{
    const test_path folder = new_folder(), file = path_in(&folder, "changed.db");
    char copy[2 * PATH_MAX];
    snprintf(copy, sizeof copy, "VACUUM INTO '%s'", file.text);
    run_sql(&tuned, "export.db", copy);
    run_sql(&folder, "changed.db", sql);
    return file;
}

static bsk_status import_changed(bsk_context *context, const char *sql, bsk_cache_counts *counts)
{
    const test_path file = changed_export(sql);
    return bsk_cache_import(context, &(bsk_cache_params){&(bsk_cache_source){file.text}, 1},
                            counts);
}

static void knobs_are_checked_against_the_space(void **state)
{
    static const char *const forgeries[] = {
        "UPDATE choices SET knobs = knobs || '99' WHERE bucket = 1",
        "UPDATE choices SET knobs = '', device = 'other' WHERE bucket = 1",
        "UPDATE choices SET knobs = knobs || ' shell=rm' WHERE bucket = 1",
    };
    const test_path cache = new_folder();
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text});
    bsk_cache_counts counts;
    for (int i = 0; i < COUNT(forgeries); i++)
        EXPECT_FAILURE(import_changed(context, forgeries[i], NULL), BSK_BAD_FILE,
                       "outside the template's space");
    EXPECT_FAILURE(import_changed(context, "UPDATE choices SET threads = 0", NULL), BSK_BAD_FILE,
                   "column threads");
    assert_int_equal(run_sql(&cache, "tuning.db", "SELECT count(*) FROM choices"), 0);
    EXPECT_OK(import_changed(
        context, "UPDATE choices SET knobs = 'retired=1', build = 'older' WHERE bucket = 1",
        &counts));
    assert_true(counts.invalid == 1 && counts.changed == BUCKET_COUNT - 1);
    bsk_context_destroy(context);
}

static void count_states(void *states, const bsk_choice *choice)
{
    ((int *)states)[choice->state]++;
}

static void pruning_keeps_an_old_winner_until_it_has_a_successor(void **state)
{
    const test_path cache = new_folder();
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text});
    EXPECT_OK(import_changed(context, "UPDATE choices SET revision = 0", NULL));
    EXPECT_OK(import_changed(context, "UPDATE choices SET device = 'Other Chip'", NULL));
    EXPECT_OK(import_changed(context, "DELETE FROM choices WHERE bucket > 1", NULL));
    run_sql(&cache, "tuning.db",
            "UPDATE choices SET seconds = NULL WHERE device = 'Other Chip' AND bucket = 1");
    run_sql(&cache, "kernels.db", "INSERT INTO kernels (key) VALUES ('another build')");
    int states[BSK_CHOICE_INVALID + 1] = {0};
    const int expected[] = {1, 0, BUCKET_COUNT - 1, BUCKET_COUNT - 1, 1, 1};
    EXPECT_OK(
        bsk_cache_list(context, &(bsk_cache_params){.choice = count_states, .user = states}, NULL));
    assert_memory_equal(states, expected, sizeof expected);
    EXPECT_FAILURE(bsk_cache_verify(context, &(bsk_cache_params){.device = "chip"}, NULL),
                   BSK_INVALID, "column seconds");
    bsk_cache_counts counts;
    for (int dry_run = 1; dry_run >= 0; dry_run--) {
        EXPECT_OK(bsk_cache_prune(context, &(bsk_cache_params){.dry_run = dry_run}, &counts));
        assert_int_equal(counts.changed, 2);
        assert_int_equal(run_sql(&cache, "kernels.db", "SELECT count(*) FROM kernels"), dry_run);
    }
    EXPECT_OK(bsk_cache_prune(context, &(bsk_cache_params){.device = "other c"}, &counts));
    assert_int_equal(counts.changed, BUCKET_COUNT - 1);
    assert_int_equal(run_sql(&cache, "tuning.db", "SELECT count(*) FROM choices"), BUCKET_COUNT);
    bsk_context_destroy(context);
}

static void a_shape_brings_the_choices_of_its_wide_twin(void **state)
{
    const test_path cache = new_folder();
    bsk_context *context = open_context((bsk_context_params){.cache = cache.text, .growth = 500});
    const bsk_shape grid = {"iq2_xxs", 16, 256};
    EXPECT_OK(bsk_tune(context, &(bsk_tune_params){&grid, 1, BSK_NO_SEARCH, .tokens = 1}));
    bsk_cache_counts counts;
    EXPECT_OK(
        bsk_cache_list(context, &(bsk_cache_params){.shapes = &grid, .shape_count = 1}, &counts));
    assert_int_equal(counts.choices, 2);
    bsk_context_destroy(context);
}

static void bad_arguments_are_named(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.cache = tuned.text});
    const bsk_cache_source empty = {0};
    EXPECT_FAILURE(bsk_cache_import(context, NULL, NULL), BSK_INVALID, "needs a source");
    EXPECT_FAILURE(bsk_cache_import(context, &(bsk_cache_params){&empty, 1}, NULL), BSK_INVALID,
                   "neither");
    EXPECT_FAILURE(bsk_cache_prune(context, &(bsk_cache_params){.device = ""}, NULL), BSK_INVALID,
                   "empty");
    EXPECT_FAILURE(bsk_cache_list(context, &(bsk_cache_params){.shape_count = 1}, NULL),
                   BSK_INVALID, "NULL");
    EXPECT_FAILURE(bsk_cache_export(context, "/nowhere/x", NULL, NULL), BSK_BAD_FILE,
                   "No such file");
    const bsk_shape shape = {"q8_0", 8, 32};
    EXPECT_FAILURE(bsk_tune(context, &(bsk_tune_params){&shape, 1, .shard = 0, .shards = 2}),
                   BSK_INVALID, "no shard 0 of 2");
    bsk_context_destroy(context);
}

/* A valid choice with a knob or two changed from the default. */
static knob_set stray_from(const problem_space *space, knob_set knobs)
{
    for (const knob_set start = knobs; knobs_equal(&knobs, &start) || random_between(0, 3);) {
        int values[MAX_KNOB_VALUES];
        knob_set moved = knobs;
        const int knob = random_between(0, space->shape->operation->knobs->count - 1);
        const int count = space_values(space, knob, values);
        moved.value[knob] = values[random_between(0, count - 1)];
        knobs = space_holds(space, &moved) ? moved : knobs;
    }
    return knobs;
}

static void winners_from_elsewhere_become_valid_seeds(void **state)
{
    static const char *const elsewhere[] = {"revision = 0", "device = 'other'", "threads = 64",
                                            "rows = 999"};
    for (int i = 0; i < COUNT(elsewhere); i++) {
        const test_path cache = new_folder();
        bsk_context *context =
            open_context((bsk_context_params){.threads = 2, .cache = cache.text});
        shape_entry *entry;
        EXPECT_OK(find_shape(context, &(bsk_shape){"q8_0", 256, 256}, &entry));
        const tuning_problem problem = problem_look_up(context, entry, BUCKET_COUNT - 1, 1);
        const knob_table *table = entry->key.operation->knobs;
        knob_set ranked[MAX_TRANSFERS], seeds[MAX_TRANSFERS];
        for (int place = 0; place < MAX_TRANSFERS; place++)
            ranked[place] = stray_from(&problem.space, place ? ranked[0] : problem.knobs);
        char knobs[KNOBS_TEXT], runners_up[CHOICE_RUNNERS_UP], sql[3 * KNOBS_TEXT];
        knobs_print(table, &ranked[0], knobs);
        print_runners_up(table, ranked, MAX_TRANSFERS, runners_up);
        snprintf(sql, sizeof sql,
                 "DELETE FROM choices WHERE bucket < %d; "
                 "UPDATE choices SET %s, knobs = '%s%s', runners_up = '%s'",
                 token_buckets[BUCKET_COUNT - 1].first, elsewhere[i], i ? "" : "retired=4 ", knobs,
                 runners_up);
        EXPECT_OK(import_changed(context, sql, NULL));
        assert_int_equal(transfer_seeds(context, &problem, seeds), MAX_TRANSFERS);
        assert_memory_equal(seeds, ranked, sizeof seeds);

        for (int round = 0; round < 100; round++) {
            knob_set wild = ranked[0];
            for (int knob = 0; knob < table->count; knob++)
                if (!table->rows[knob].labels[0])
                    wild.value[knob] = random_between(-5, 1 << random_between(1, 20));
            knobs_print(table, &wild, knobs);
            const knob_set adapted = adapt_knobs(&problem.space, knobs);
            EXPECT(space_holds(&problem.space, &adapted), "%s", knobs);
        }
        bsk_context_destroy(context);
    }
}

static void a_long_history_keeps_its_ends_and_its_leaps(void **state)
{
    search_history history = {0};
    for (int i = 0; i < 200; i++)
        history_add(&history, (bsk_search_step){9000 + i, 999999, (i < 77 ? 90 : 40) - i / 1024.0});
    char text[CHOICE_HISTORY];
    history_print(&history, text);
    const search_history read = history_parse(text);
    assert_int_equal(read.count, MAX_STEPS);
    assert_true(read.steps[0].ratio == 90 && read.steps[MAX_STEPS - 1].candidates == 9199);
    EXPECT_WORDS(text, " 9077:999999000:39925 ");
    assert_int_equal(history_parse("1:2:3 4:x").count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embedded_bytes_spare_all_timing),
        cmocka_unit_test(a_shared_folder_does_too_and_is_not_copied),
        cmocka_unit_test(knobs_are_checked_against_the_space),
        cmocka_unit_test(pruning_keeps_an_old_winner_until_it_has_a_successor),
        cmocka_unit_test(a_shape_brings_the_choices_of_its_wide_twin),
        cmocka_unit_test(bad_arguments_are_named),
        cmocka_unit_test(winners_from_elsewhere_become_valid_seeds),
        cmocka_unit_test(a_long_history_keeps_its_ends_and_its_leaps),
    };
    return cmocka_run_group_tests(tests, set_up, support_end);
}
