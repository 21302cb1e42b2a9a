/* Formats times targets times knobs, each compiled and compared with the reference.
 * Usage: test-templates [PART PARTS], to take every PARTSth format. */
#include "runtime/worker/check.h"
#include "tests/support.h"

enum { DRAWS = 2000, FEATURES = KNOB_COUNT + 1, MAX_SEEN = 64 };

static const char *const unusual_formats[] = {"signed3",
                                              "offset8",
                                              "groups8",
                                              "groups64",
                                              "scaled_fp8",
                                              "table5",
                                              "grid4",
                                              "../../examples/nf4",
                                              "../../examples/gptq3"};

typedef struct {
    const packed_layout *layout;
    const jit_target *target;
    thread_pool *pool;
    check_data *data;
    test_matrix matrix;
    packed_matrix packed;
    matmul_knobs seen[MAX_SEEN];
    int seen_count;
} subject;

/* The features are each knob's value, and the pair of activations and unpacking. */
static bool share_feature(const matmul_knobs *x, const matmul_knobs *y, int feature)
{
    if (feature < KNOB_COUNT)
        return x->value[feature] == y->value[feature];
    return share_feature(x, y, KNOB_ACTIVATIONS) && share_feature(x, y, KNOB_UNPACK);
}

static int new_features(const subject *s, const matmul_knobs *knobs)
{
    int count = 0;
    for (int feature = 0; feature < FEATURES; feature++) {
        bool seen = false;
        for (int i = 0; i < s->seen_count; i++)
            seen = seen || share_feature(&s->seen[i], knobs, feature);
        count += !seen;
    }
    return count;
}

/* Of many valid choices from all buckets, the one that brings most that is new, if any does. */
static bool next_knobs(const subject *s, matmul_knobs *best)
{
    int most = 0;
    for (int draw = 0; draw < DRAWS; draw++) {
        const matmul_knobs knobs = random_knobs(
            &(matmul_problem){s->layout, s->target, random_below(&test_random, BUCKET_COUNT)});
        const int count = new_features(s, &knobs);
        if (count > most) {
            most = count;
            *best = knobs;
        }
    }
    return most > 0;
}

/* The kernel's own check fixes the run-time knobs, so a larger multiply follows with the real ones.
 */
static void check_kernel(const subject *s, const matmul_knobs *knobs)
{
    char text[KNOBS_TEXT];
    knobs_print(&matmul_knob_table, knobs, text);
    print_message("%s: %s\n", s->target->name, text);
    code_module module = load_matmul(s->layout, s->target, knobs);
    const matmul_kernel kernel = matmul_bind(&module, s->layout, s->target, knobs);
    matmul_workspace space = {0};
    double error, limit;
    EXPECT_OK(check_matmul(s->pool, &space, s->data, &kernel, &error, &limit));
    workspace_release(&space);

    test_product p = product_make(&s->matrix, INPUT_EXACT, random_between(1, 600), 1);
    EXPECT_OK(workspace_reserve(&space, &kernel.plan, s->matrix.cols, pool_threads(s->pool)));
    launch_matmul(
        s->pool, &space, &kernel,
        &(matmul_call){&s->packed, p.input, p.output, p.tokens, p.input_stride, p.output_stride});
    expect_exact_product(&p);
    product_free(&p);
    workspace_release(&space);
    module_unload(&module);
}

/* One kernel, or if `thorough` enough of them to meet every feature. */
static void check_target(const packed_layout *layout, const jit_target *target, thread_pool *pool,
                         bool thorough)
{
    const int lanes = target->vector_bytes / 4;
    subject s = {layout, target, pool, allocate(1, sizeof *s.data),
                 matrix_make(layout->traits.format, random_between(200, 300), 512)};
    EXPECT_OK(check_data_make(s.data, layout, lanes));
    code_module packer = load_packer(layout, target);
    EXPECT_OK(check_packer(pool, s.data, &packer));

    guarded_buffer memory;
    s.packed = (packed_matrix){layout, lanes, s.matrix.rows, s.matrix.cols};
    EXPECT_OK(guarded_allocate(&memory, matrix_bytes(&s.packed)));
    s.packed.bytes = memory.bytes;
    launch_pack(pool, &packer, &s.packed, s.matrix.bytes);

    if (thorough) {
        const matmul_knobs simplest = matmul_simplest_knobs(&(matmul_problem){layout, target});
        check_kernel(&s, &simplest);
        s.seen[s.seen_count++] = simplest;
    }
    for (matmul_knobs knobs; (thorough || !s.seen_count) && next_knobs(&s, &knobs);) {
        EXPECT(s.seen_count < MAX_SEEN, "the knobs have too many values to cover");
        check_kernel(&s, &knobs);
        s.seen[s.seen_count++] = knobs;
    }
    buffer_release(&memory.pages);
    module_unload(&packer);
    matrix_free(&s.matrix);
    check_data_free(s.data);
    free(s.data);
}

static void check_format(void **state)
{
    const packed_layout layout = lay_out(*state);
    EXPECT(layout.bytes <= 1.05 * layout.file_bytes, "%d bytes are packed into %d",
           layout.file_bytes, layout.bytes);
    thread_pool *pool;
    EXPECT_OK(pool_create(2, &pool));
    int targets = 0;
    while (runnable_target(targets))
        targets++;
    /* The best target and another one are covered in a full run, and the rest sampled. */
    const int chosen = random_between(0, targets - 1);
    for (int i = 0; i < targets; i++)
        if (full_run() || i == chosen)
            check_target(&layout, runnable_target(i), pool,
                         full_run() && (i == chosen || i == targets - 1));
    pool_destroy(pool);
}

/* The unusual formats and the built-in ones in turn, then NULL. */
static weight_format *format_at(int index)
{
    if (index >= COUNT(unusual_formats)) {
        const char *name = bsk_format_name(index - COUNT(unusual_formats));
        return name ? builtin_format(name) : NULL;
    }
    char *text = read_description(unusual_formats[index]);
    weight_format *format = parse_format(text);
    free(text);
    return format;
}

int main(int argc, char **argv)
{
    const int part = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0;
    const int parts = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 1;
    struct CMUnitTest tests[64];
    int count = 0;
    for (weight_format *format; count < COUNT(tests) && (format = format_at(part + count * parts));)
        tests[count++] = (struct CMUnitTest){format->name, check_format, .initial_state = format};
    const int failures =
        _cmocka_run_group_tests("templates", tests, (size_t)count, support_start, support_end);
    for (int i = 0; i < count; i++)
        format_free(tests[i].initial_state);
    return failures;
}
