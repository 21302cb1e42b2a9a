/* The choice between vector widths. On a CPU with one width, it must change nothing. */
#include "runtime/sharing/setting.h"
#include "tests/support.h"

static const jit_target *wide, *narrow;

static const jit_target *target_in(const test_path *folder)
{
    bsk_context *context = open_context((bsk_context_params){.cache = folder->text});
    const jit_target *target = context->cpu.target;
    EXPECT_WORDS(context->device_key, target->name);
    bsk_context_destroy(context);
    return target;
}

static void plant(const test_path *folder, const jit_target *winner, double budget)
{
    bsk_context *context = open_context((bsk_context_params){.cache = folder->text});
    const tuning_run run = {context, &(bsk_tune_params){.force = true}, .effort = budget};
    setting_store(&run, &(device_setting){"target", NULL, (const char *[]){winner->name, NULL}}, 0,
                  1, 1);
    bsk_context_destroy(context);
}

static void a_stored_win_chooses_the_narrower_target(void **state)
{
    const test_path folder = new_folder();
    plant(&folder, narrow, 60);
    run_sql(&folder, "tuning.db", "UPDATE choices SET device = 'another CPU'");
    assert_ptr_equal(target_in(&folder), wide);
    plant(&folder, wide, 60);
    assert_ptr_equal(target_in(&folder), wide);
    plant(&folder, narrow, 60);
    assert_ptr_equal(target_in(&folder), narrow);
    setenv("BESPOKE_ISA", wide->name, 1);
    assert_ptr_equal(target_in(&folder), wide);
    unsetenv("BESPOKE_ISA");
    run_sql(&folder, "tuning.db", "UPDATE choices SET knobs = 'target=unheard-of'");
    assert_ptr_equal(target_in(&folder), wide);
}

static const bsk_shape shape = {"q8_0", 64, 256};
static const bsk_cache_params filtered = {.this_device = true, .shapes = &shape, .shape_count = 1};

static void count_tuned(void *count, const bsk_result *result)
{
    *(int *)count += result->tuned;
}

/* Whether the shape has a tuned choice for one token. */
static bool settle(bsk_context *context)
{
    int tuned = 0;
    EXPECT_OK(bsk_tune(context, &(bsk_tune_params){&shape, 1, .budget = BSK_NO_SEARCH, .tokens = 1,
                                                   .result = count_tuned, .user = &tuned}));
    return tuned;
}

static test_path export_of(const jit_target *winner, double budget)
{
    const test_path folder = new_folder(), file = path_in(&folder, "export.db");
    plant(&folder, winner, budget);
    bsk_context *context = open_context((bsk_context_params){.cache = folder.text});
    assert_false(settle(context));
    run_sql(&folder, "tuning.db", "UPDATE choices SET seconds = 1");
    bsk_cache_counts counts;
    EXPECT_OK(bsk_cache_export(context, file.text, &filtered, &counts));
    assert_int_equal(counts.changed, 2);
    bsk_context_destroy(context);
    return file;
}

/* The target of the importing context, which must then use the file's choice. */
static const jit_target *import(const test_path *folder, const test_path *file)
{
    bsk_context *context = open_context((bsk_context_params){.cache = folder->text});
    bsk_cache_params params = filtered;
    params.sources = &(bsk_cache_source){file->text};
    params.source_count = 1;
    EXPECT_OK(bsk_cache_import(context, &params, NULL));
    assert_true(settle(context));
    EXPECT_OK(bsk_cache_verify(context, NULL, NULL));
    const jit_target *target = context->cpu.target;
    bsk_context_destroy(context);
    return target;
}

static void the_target_travels_with_its_choices(void **state)
{
    const test_path longer = export_of(narrow, 60), shorter = export_of(wide, 30);
    const test_path first = new_folder(), second = new_folder(), empty = new_folder();
    assert_ptr_equal(import(&first, &longer), narrow);
    assert_ptr_equal(import(&first, &shorter), narrow);
    assert_ptr_equal(import(&second, &shorter), wide);
    assert_ptr_equal(import(&second, &longer), narrow);
    plant(&second, wide, 20);
    assert_ptr_equal(target_in(&second), wide);

    setenv("BESPOKE_SHARED", longer.text, 1);
    assert_ptr_equal(target_in(&empty), narrow);
    unsetenv("BESPOKE_SHARED");

    bsk_context *context = open_context((bsk_context_params){.cache = first.text});
    EXPECT_OK(bsk_cache_prune(context, NULL, NULL));
    EXPECT_OK(bsk_cache_prune(context, &filtered, NULL));
    assert_ptr_equal(target_in(&first), narrow);
    EXPECT_OK(bsk_cache_prune(context, &(bsk_cache_params){.this_device = true}, NULL));
    assert_ptr_equal(target_in(&first), wide);
    bsk_context_destroy(context);
}

/* The race asks once for each of its 28 samples. */
static bool stop_after_race(void *calls, double done, const char *problem)
{
    return ++*(int *)calls <= 28;
}

/* Which one wins, and whether other work spoils the race, is the machine's to say. */
static void a_tune_races_both_and_follows_what_it_stored(void **state)
{
    const test_path folder = new_folder();
    plant(&folder, narrow, 60);
    bsk_context *context = open_context((bsk_context_params){.cache = folder.text, .threads = 1});
    int calls = 0;
    const bsk_tune_params params = {.shapes = &shape,
                                    .shape_count = 1,
                                    .budget = 600,
                                    .force = true,
                                    .progress = stop_after_race,
                                    .user = &calls};
    assert_int_equal(bsk_tune(context, &params), BSK_CANCELLED);
    assert_true(wide == narrow || context->compiled >= 4);
    assert_ptr_equal(context->cpu.target, target_in(&folder));
    bsk_context_destroy(context);
}

int main(void)
{
    unsetenv("BESPOKE_ISA");
    for (int i = 0; runnable_target(i); i++)
        wide = runnable_target(i);
    narrow = wide;
    for (int i = 1; runnable_target(i) && runnable_target(i)->vector_bytes < wide->vector_bytes;
         i++)
        narrow = runnable_target(i);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stored_win_chooses_the_narrower_target),
        cmocka_unit_test(the_target_travels_with_its_choices),
        cmocka_unit_test(a_tune_races_both_and_follows_what_it_stored),
    };
    return RUN_TESTS(tests);
}
