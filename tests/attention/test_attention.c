/* The attention template and its launcher, against the reference. */
#include <math.h>

#include "runtime/problem.h"
#include "runtime/tune.h"
#include "tests/attention/cases.h"

static const char *const cache_formats[] = {"f16", "bf16", "f32", "q8_0", "q4_0"};

typedef struct {
    weight_format *keys, *values;
    attention_rows rows;
    code_module module;
    attention_kernel kernel;
    attention_workspace space;
    thread_pool *pool;
    char name[KNOBS_TEXT];
} subject;

enum { THREADS = 3 };

static subject subject_make(const jit_target *target, const char *keys, int key_size,
                            const char *values, int value_size, knob_set knobs)
{
    subject s = {.keys = builtin_format(keys), .values = builtin_format(values)};
    s.rows = (attention_rows){s.keys, s.values, key_size, value_size};
    const attention_plan plan =
        attention_make_plan(s.keys, key_size, s.values, value_size, target, &knobs);
    ir_builder b;
    ir_init(&b, target);
    attention_build(&b, &plan);
    s.module = load_module(&b);
    s.kernel = attention_bind(&s.module, &plan);
    EXPECT_OK(attention_reserve(&s.space, &plan, THREADS));
    EXPECT_OK(pool_create(THREADS, &s.pool));
    snprintf(s.name, sizeof s.name, "%s, %s %d, %s %d, lanes %d products %d strips %d tile %d",
             target->name, keys, key_size, values, value_size, knobs.value[0], knobs.value[1],
             plan.strips, plan.tile);
    return s;
}

static void subject_free(subject *s)
{
    pool_destroy(s->pool);
    attention_release(&s->space);
    module_unload(&s->module);
    format_free(s->keys);
    format_free(s->values);
}

static bsk_status run_trial(void *user, const attention_trial *trial)
{
    const subject *s = user;
    const attention_job job = attention_divide(&s->kernel, &s->space, &trial->call, THREADS);
    launch_attention(s->pool, &job);
    return BSK_OK;
}

static void expect_right(subject *s, const attention_trial *trial)
{
    trial_poison_output(trial);
    run_trial(s, trial);
    EXPECT(!trial_compare(trial, s->kernel.plan.rounds ? ROUNDED_TOLERANCE : FLOAT_TOLERANCE),
           "%s: %s", s->name, bsk_last_error());
}

/* One thread takes the items backwards, as they are cut for `threads`. */
static void expect_same_bits(const subject *s, const attention_trial *trial, int threads)
{
    const size_t size = trial->sizes[TRIAL_OUTPUT];
    uint8_t *before = memcpy(allocate((int64_t)size, 1), trial->call.output.base, size);
    trial_poison_output(trial);
    const attention_job job = attention_divide(&s->kernel, &s->space, &trial->call, threads);
    for (int64_t item = job.items - 1; item >= 0; item--)
        attention_item(&job, item, 0);
    EXPECT(!memcmp(before, trial->call.output.base, size), "%s: other bits with %d threads",
           s->name, threads);
    free(before);
}

typedef struct {
    int lanes, products;
    const char *format; /* one that takes those products */
} kernel_kind;

static const kernel_kind kinds[] = {
    {LANES_ELEMENTS, PRODUCTS_FLOAT32, "f16"}, {LANES_QUERIES, PRODUCTS_FLOAT32, "f16"},
    {LANES_QUERIES, PRODUCTS_INT16, "f16"},    {LANES_ELEMENTS, PRODUCTS_INT16, "q8_0"},
    {LANES_ELEMENTS, PRODUCTS_INT16, "q4_0"},  {LANES_ELEMENTS, PRODUCTS_FLOAT16, "f16"}};
enum { STAGED_INT16 = 2 };

static knob_set random_attention_knobs(const kernel_kind *kind)
{
    const int most_strips = kind->lanes == LANES_QUERIES ? 4 : MAX_STRIPS;
    return (knob_set){{[ATTENTION_LANES] = kind->lanes,
                       [ATTENTION_PRODUCTS] = kind->products,
                       [ATTENTION_STRIPS] = random_between(1, most_strips),
                       [ATTENTION_TILE] = 32 << random_between(0, 2),
                       [ATTENTION_QUERIES] = 8 << random_between(0, 6),
                       [ATTENTION_PARTS] = 2 << random_between(0, 2),
                       [ATTENTION_SPAN] = 32 << random_between(0, 3),
                       [ATTENTION_PREFETCH] = random_between(0, 1)}};
}

static int random_size(const char *format, int products, int most)
{
    if (format[0] == 'q' || products == PRODUCTS_FLOAT16)
        return 32 * random_between(1, most / 32);
    return random_between(1, random_between(0, 3) ? most : 16);
}

static int target_count(void)
{
    int count = 0;
    while (runnable_target(count))
        count++;
    return count;
}

static subject random_subject(const jit_target *target, const kernel_kind *kind)
{
    const bool any_format = kind->lanes == LANES_QUERIES || kind->products == PRODUCTS_FLOAT32;
    const int takers = kind->products == PRODUCTS_FLOAT16 ? 1 : random_between(1, 3);
    const int own = any_format ? 0 : takers; /* bits: the keys, the values */
    const int most = target == &target_portable || kind->products == PRODUCTS_FLOAT16 ? 32
                     : random_between(0, 3)                                           ? 96
                                            : ATTENTION_MAX_HEAD;
    const char *formats[2];
    int sizes[2];
    for (int i = 0; i < 2; i++) {
        formats[i] = own >> i & 1 ? kind->format
                                  : cache_formats[random_below(&test_random, COUNT(cache_formats))];
        sizes[i] = random_size(formats[i], kind->products, most);
    }
    subject s = subject_make(target, formats[0], sizes[0], formats[1], sizes[1],
                             random_attention_knobs(kind));
    EXPECT(s.kernel.plan.rounds == (kind->products != PRODUCTS_FLOAT32), "%s: other products",
           s.name);
    return s;
}

static void expect_random_trials(subject s)
{
    for (int round = 0; round < 6; round++) {
        attention_trial trial;
        const trial_case wanted = random_trial_case();
        EXPECT_OK(trial_make(&trial, &s.rows, &wanted, &test_random));
        expect_right(&s, &trial);
        expect_same_bits(&s, &trial, 1);
        expect_same_bits(&s, &trial, 64);
        trial_free(&trial);
    }
    subject_free(&s);
}

/* Every kind at every width of vector. Seven strips make a team of each size. */
static void random_kernels_match_the_reference(void **state)
{
    for (int t = 0; runnable_target(t); t++) {
        const jit_target *target = runnable_target(t), *next = runnable_target(t + 1);
        if (!full_run() && next && next->vector_bytes == target->vector_bytes)
            continue;
        for (int i = 0; i < (full_run() ? 4 : 1) * COUNT(kinds); i++)
            expect_random_trials(random_subject(target, &kinds[i % COUNT(kinds)]));
        knob_set knobs = random_attention_knobs(&kinds[0]);
        for (int strips = 2; strips <= 7; strips += 5) {
            knobs.value[ATTENTION_STRIPS] = strips;
            expect_random_trials(subject_make(target, "f16", 32, "f16", 16, knobs));
        }
    }
}

static subject usual_subject(int kind)
{
    const char *format = kinds[kind].format;
    return subject_make(runnable_target(target_count() - 1), format, 64, format, 64,
                        random_attention_knobs(&kinds[kind]));
}

/* Sets a float16 element, or the scale of its block. */
static void set_cell(attention_trial *trial, int buffer, int position, int element, uint16_t bits)
{
    const weight_format *format = trial->rows.keys;
    const int block = (64 * position + element) / format->elements;
    memcpy(trial->buffers[buffer].bytes + (size_t)block * (size_t)format->bytes, &bits, 2);
}

static void a_bad_cell_reaches_only_the_tokens_that_see_it(void **state)
{
    enum { TOKENS = 9, CONTEXT = 45, BAD = 40, NOT_A_NUMBER = 0x7e00, LARGEST = 0x7bff };
    for (int kind = 0; kind < COUNT(kinds); kind++) {
        subject s = usual_subject(kind);
        for (int buffer = TRIAL_K; buffer <= TRIAL_V; buffer++) {
            attention_trial trial;
            float before[64 * TOKENS];
            EXPECT_OK(trial_make(&trial, &s.rows,
                                 &(trial_case){TOKENS, CONTEXT, 1, 1, 1, .causal = true},
                                 &test_random));
            expect_right(&s, &trial);
            const float *output = trial.call.output.base;
            memcpy(before, output, sizeof before);
            set_cell(&trial, buffer, BAD, 37, NOT_A_NUMBER);
            set_cell(&trial, buffer, BAD + 1, 3, LARGEST);
            run_trial(&s, &trial);
            for (int i = 37; i < 64 * TOKENS; i += 64)
                EXPECT(CONTEXT - TOKENS + i / 64 >= BAD ? isnan(output[i]) : output[i] == before[i],
                       "%s: token %d gives %g", s.name, i / 64, (double)output[i]);
            trial_free(&trial);
        }
        subject_free(&s);
    }
}

/* Tiles then start at the window, so a part of the context ends inside a vector of positions. */
static void one_token_in_a_window_counts_each_position_once(void **state)
{
    knob_set knobs = random_attention_knobs(&kinds[STAGED_INT16]);
    knobs.value[ATTENTION_SPAN] = 128;
    subject s = subject_make(runnable_target(target_count() - 1), "f16", 16, "f16", 16, knobs);
    attention_trial trial;
    EXPECT_OK(trial_make(&trial, &s.rows,
                         &(trial_case){1, 256, 1, 1, 5, .causal = true, .window = 133},
                         &test_random));
    expect_right(&s, &trial);
    trial_free(&trial);
    subject_free(&s);
}

/* Equal rows give the largest integer sums, and a large scale a softmax with one winner. */
static void extreme_sums_do_not_overflow(void **state)
{
    subject s = usual_subject(STAGED_INT16);
    for (int peaked = 0; peaked < 2; peaked++) {
        attention_trial trial;
        EXPECT_OK(trial_make(&trial, &s.rows, &(trial_case){3, 260, 1, 1, 1}, &test_random));
        for (int i = 0; i < 64 * 260; i++) {
            set_cell(&trial, TRIAL_K, i / 64, i % 64, peaked && i / 64 != 77 ? 0xfbff : 0x7bff);
            set_cell(&trial, TRIAL_V, i / 64, i % 64, peaked && i / 64 != 77 ? 0 : 0xfbff);
        }
        for (int i = 0; i < 3 * 64; i++)
            memcpy(trial.buffers[TRIAL_Q].bytes + 4 * (size_t)i, &(float){1000}, 4);
        EXPECT_OK(attention_reference(&s.rows, &trial.call, &trial.answers));
        expect_right(&s, &trial);
        trial_free(&trial);
    }
    subject_free(&s);
}

static void rounded_products_keep_the_error_limit(void **state)
{
    static const int sizes[] = {64, 32, 96, 128, 192, 256};
    for (int i = 0; i < (full_run() ? COUNT(sizes) : 1); i++) {
        for (const kernel_kind *kind = kinds + STAGED_INT16; kind < kinds + COUNT(kinds); kind++) {
            knob_set knobs = random_attention_knobs(kind);
            knobs.value[ATTENTION_STRIPS] = 2;
            subject s = subject_make(runnable_target(target_count() - 1), "f16", sizes[i],
                                     kind->format, sizes[i], knobs);
            attention_check check = {0};
            double error, limit;
            EXPECT(!check_attention(&check, &s.rows, true, run_trial, &s, &error, &limit), "%s: %s",
                   s.name, bsk_last_error());
            attention_check_free(&check);
            subject_free(&s);
        }
    }
}

static bsk_status run_with_wider_window(void *user, const attention_trial *trial)
{
    attention_trial wrong = *trial;
    wrong.call.window += wrong.call.window > 0;
    return run_trial(user, &wrong);
}

static bsk_status run_with_rough_scale(void *user, const attention_trial *trial)
{
    attention_trial wrong = *trial;
    wrong.call.scale *= 1.0003f;
    return run_trial(user, &wrong);
}

static void the_check_finds_wrong_and_inexact_kernels(void **state)
{
    subject s = usual_subject(STAGED_INT16);
    attention_check check = {0};
    double error, limit;
    EXPECT_OK(check_attention(&check, &s.rows, true, run_trial, &s, &error, &limit));
    EXPECT(error > 1e-5 && limit < 1e-3, "an error of %g with a limit of %g", error, limit);
    EXPECT_FAILURE(
        check_attention(&check, &s.rows, true, run_with_wider_window, &s, &error, &limit),
        BSK_NO_KERNEL, "19 tokens over 70 positions");
    EXPECT_FAILURE(check_attention(&check, &s.rows, true, run_with_rough_scale, &s, &error, &limit),
                   BSK_NO_KERNEL, "over the limit");
    attention_check_free(&check);
    subject_free(&s);
}

static void expect_default_kernels(bsk_context *context, const bsk_shape *wanted)
{
    shape_entry *shape;
    context_enter(context);
    EXPECT_OK(find_shape(context, wanted, &shape));
    shape_use(context, shape, 1);
    EXPECT_OK(prepare_shapes(context));
    const problem_shape *key = &shape->key;
    const attention_rows rows = {key->formats[0]->format, key->formats[1]->format,
                                 (int)key->sizes.cols, (int)key->sizes.value_cols};
    for (int bucket = 0; bucket < key->operation->bucket_count; bucket++) {
        const problem_space space = shape_space(context, shape, bucket);
        const knob_set knobs = key->operation->default_knobs(&space);
        EXPECT(space_holds(&space, &knobs) && knobs_equal(&knobs, &shape->choices[bucket].knobs),
               "%s %d: bucket %d does not run its default", wanted->format, rows.key_size, bucket);
        const trial_case c = {key->operation->buckets[bucket].first,
                              70,
                              1,
                              (int)wanted->rows,
                              (int)wanted->group,
                              MASK_CAUSAL};
        attention_trial trial;
        EXPECT_OK(trial_make(&trial, &rows, &c, &test_random));
        const attention_job job = attention_prepare(context, shape, &trial.call);
        launch_attention(context->pool, &job);
        EXPECT_OK(trial_compare(&trial, context->params.float_activations ? FLOAT_TOLERANCE
                                                                          : ROUNDED_TOLERANCE));
        trial_free(&trial);
    }
    context_leave(context, BSK_OK);
}

static void defaults_pass_their_check_in_the_worker(void **state)
{
    static const bsk_shape shapes[] = {
        {"f16", 2, 256, 1, BSK_ATTENTION, .group = 4},
        {"q8_0", 1, 192, 1, BSK_ATTENTION, "q4_0", 128, 7},
        {"f16", 3, 64, 1, BSK_ATTENTION, .group = 3},
        {"f16", 1, 128, 1, BSK_ATTENTION, .group = 1},
        {"bf16", 1, 80, 1, BSK_ATTENTION, .group = 16},
        {"q8_0", 1, 128, 1, BSK_ATTENTION, "f16", .group = 4},
        {"f16", 1, 64, 1, BSK_ATTENTION, "q8_0", .group = 4},
        {"f32", 1, 40, 1, BSK_ATTENTION, .group = 2},
    };
    bsk_context *context = open_context((bsk_context_params){0});
    for (int i = 0; i < (full_run() ? COUNT(shapes) : 2); i++)
        expect_default_kernels(context, &shapes[i]);
    bsk_context_destroy(context);
    context = open_context((bsk_context_params){.float_activations = true});
    expect_default_kernels(context, &shapes[2]);
    bsk_context_destroy(context);
}

static void it_is_timed_and_large_heads_are_refused(void **state)
{
    bsk_context *context = open_context((bsk_context_params){0});
    bsk_shape shape = {"f16", 1, 16, 1, BSK_ATTENTION, .group = 2};
    bsk_result result;
    EXPECT_OK(bsk_bench(context, &shape, 1, &result));
    EXPECT(result.seconds > 0, "no time for %s", result.knobs);
    EXPECT_WORDS(result.knobs, "lanes=elements products=float32 strips=2");
    shape.value_cols = ATTENTION_MAX_HEAD + 1;
    EXPECT_FAILURE(bsk_check(context, &shape, 1, &result), BSK_UNSUPPORTED, "the most is 256");
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_kernels_match_the_reference),
        cmocka_unit_test(a_bad_cell_reaches_only_the_tokens_that_see_it),
        cmocka_unit_test(one_token_in_a_window_counts_each_position_once),
        cmocka_unit_test(extreme_sums_do_not_overflow),
        cmocka_unit_test(rounded_products_keep_the_error_limit),
        cmocka_unit_test(the_check_finds_wrong_and_inexact_kernels),
        cmocka_unit_test(defaults_pass_their_check_in_the_worker),
        cmocka_unit_test(it_is_timed_and_large_heads_are_refused),
    };
    return RUN_TESTS(tests);
}
