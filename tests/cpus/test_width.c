/* The choice between vector widths. On a CPU with one width, it must change nothing. */
#include "runtime/context.h"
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

static void plant(const test_path *folder, const char *model, double ratio)
{
    bsk_context *context = open_context((bsk_context_params){.cache = folder->text});
    cache_store_width(context->cache, model ? model : context->cpu.model, wide->name, narrow->name,
                      ratio);
    bsk_context_destroy(context);
}

static void a_stored_win_chooses_the_narrower_target(void **state)
{
    const test_path folder = new_folder();
    plant(&folder, "another CPU", 0.5);
    assert_ptr_equal(target_in(&folder), wide);
    plant(&folder, NULL, 0.98);
    assert_ptr_equal(target_in(&folder), wide);
    plant(&folder, NULL, 0.8);
    assert_ptr_equal(target_in(&folder), narrow);
    setenv("BESPOKE_ISA", wide->name, 1);
    assert_ptr_equal(target_in(&folder), wide);
    unsetenv("BESPOKE_ISA");
    run_sql(&folder, "tuning.db", "UPDATE widths SET ratio = 'damaged'");
    assert_ptr_equal(target_in(&folder), wide);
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
    plant(&folder, NULL, 0.125);
    bsk_context *context = open_context((bsk_context_params){.cache = folder.text, .threads = 1});
    int calls = 0;
    const bsk_tune_params params = {.shapes = &(bsk_shape){"q8_0", 64, 256},
                                    .shape_count = 1,
                                    .budget = 600,
                                    .force = true,
                                    .progress = stop_after_race,
                                    .user = &calls};
    assert_int_equal(bsk_tune(context, &params), BSK_CANCELLED);
    assert_true(wide == narrow || context->compiled >= 4);
    assert_ptr_equal(context->cpu.target, target_in(&folder));
    print_message("stored ratio: %g\n",
                  cache_find_width(context->cache, context->cpu.model, wide->name, narrow->name));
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
        cmocka_unit_test(a_tune_races_both_and_follows_what_it_stored),
    };
    return RUN_TESTS(tests);
}
