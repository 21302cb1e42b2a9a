/* The plug-in as ggml sees it: which hosts it accepts, and that packing never shows. */
#include <dlfcn.h>
#include <math.h>

#include <ggml-alloc.h>
#include <ggml-backend.h>

#include "tests/support.h"

enum { ROWS = 96, COLS = 256, BYTES = ROWS * COLS / 32 * 34 };

static char host_log[4096];
static const char *claimed_version, *claimed_commit;
static bool renumbered;

static void *ggml_function(const char *name)
{
    void *address = dlsym(RTLD_NEXT, name);
    EXPECT(address, "ggml lacks %s", name);
    return address;
}

/* These stand in front of ggml's own, to play a host of another version. */
const char *ggml_version(void)
{
    const char *(*real)(void) = __extension__(const char *(*)(void)) ggml_function(__func__);
    return claimed_version ? claimed_version : real();
}

const char *ggml_commit(void)
{
    return claimed_commit ? claimed_commit : "unknown";
}

const char *ggml_op_name(enum ggml_op op)
{
    const char *(*real)(enum ggml_op) =
        __extension__(const char *(*)(enum ggml_op)) ggml_function(__func__);
    return real(renumbered && op > GGML_OP_ROPE ? op - 1 : op);
}

static void keep_log(enum ggml_log_level level, const char *text, void *user)
{
    const size_t used = strlen(host_log);
    snprintf(host_log + used, sizeof host_log - used, "%s", text);
}

static void expect_declined(const char *words)
{
    host_log[0] = '\0';
    EXPECT(!ggml_backend_load(TEST_PLUGIN), "it loaded");
    EXPECT(!ggml_backend_dev_by_name("Bespoke"), "it left a device");
    EXPECT_WORDS(host_log, words);
}

static void declines_other_hosts(void **state)
{
    claimed_version = "0.9.4";
    expect_declined("and this is ggml 0.9.4");
    claimed_version = NULL;
    renumbered = true;
    expect_declined("with other operations");
    renumbered = false;
}

static void compares_commits(void **state)
{
    void *plugin = dlopen(TEST_PLUGIN_OF_COMMIT, RTLD_NOW);
    host_log[0] = '\0';
    EXPECT(plugin, "%s", dlerror());
    int (*score)(void) = __extension__(int (*)(void)) dlsym(plugin, "ggml_backend_score");
    claimed_commit = "0123abd";
    assert_int_equal(score(), 0);
    EXPECT_WORDS(host_log, "(commit 0123abc45), and this is ggml 1.0.0 (commit 0123abd)");
    claimed_commit = "0123abc-dirty";
    assert_int_equal(score(), 1);
    claimed_commit = NULL;
}

static void declines_without_a_compiler(void **state)
{
    use_worker("/nonexistent/bespoke-worker");
    expect_declined("/nonexistent/bespoke-worker");
    use_worker(NULL);
}

/* One matrix of weights in a buffer of its own, and a context for the graphs that use it. */
typedef struct {
    ggml_backend_t backend;
    struct ggml_context *tensors;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *weights;
    uint8_t bytes[BYTES];
} bench;

static void random_weights(uint8_t *bytes, int rows)
{
    static float values[ROWS * COLS];
    for (int i = 0; i < rows * COLS; i++)
        values[i] = (float)random_between(-100, 100);
    ggml_quantize_chunk(GGML_TYPE_Q8_0, values, bytes, 0, rows, COLS, NULL);
}

static void open_bench(bench *b, enum ggml_backend_buffer_usage usage)
{
    EXPECT(ggml_backend_dev_by_name("Bespoke") || ggml_backend_load(TEST_PLUGIN), "%s", host_log);
    b->backend = ggml_backend_init_by_name("Bespoke", NULL);
    b->tensors = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    b->weights = ggml_new_tensor_2d(b->tensors, GGML_TYPE_Q8_0, COLS, ROWS);
    b->buffer = ggml_backend_alloc_ctx_tensors(b->tensors, b->backend);
    ggml_backend_buffer_set_usage(b->buffer, usage);
    random_weights(b->bytes, ROWS);
    ggml_backend_tensor_set(b->weights, b->bytes, 0, BYTES);
}

static void close_bench(const bench *b)
{
    ggml_backend_buffer_free(b->buffer);
    ggml_free(b->tensors);
    ggml_backend_free(b->backend);
}

/* A packed tensor's own pages have gone back to the system, and read as zeros. */
static bool is_packed(const bench *b)
{
    static const uint8_t zeros[1024];
    return memcmp((uint8_t *)b->weights->data + BYTES / 2, zeros, sizeof zeros) == 0;
}

static void compute(const bench *b, struct ggml_tensor *result, struct ggml_tensor *input,
                    const void *given, void *taken)
{
    struct ggml_cgraph *graph = ggml_new_graph_custom(b->tensors, 16, false);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(b->tensors, b->backend);
    ggml_backend_tensor_set(input, given, 0, ggml_nbytes(input));
    assert_int_equal(ggml_backend_graph_compute(b->backend, graph), GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(result, taken, 0, ggml_nbytes(result));
    ggml_backend_buffer_free(buffer);
}

/* Multiplies by the rows from `first` on: by a view, unless that is all of them. */
static void expect_product(const bench *b, int first)
{
    static float values[ROWS * COLS];
    float input[COLS], output[ROWS];
    for (int i = 0; i < COLS; i++)
        input[i] = (float)random_between(-1, 1);
    const size_t stride = b->weights->nb[1];
    struct ggml_tensor *x = ggml_new_tensor_1d(b->tensors, GGML_TYPE_F32, COLS);
    struct ggml_tensor *a = first ? ggml_view_2d(b->tensors, b->weights, COLS, ROWS - first, stride,
                                                 stride * (size_t)first)
                                  : b->weights;
    compute(b, ggml_mul_mat(b->tensors, a, x), x, input, output);
    ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(b->bytes, values, (int64_t)ROWS * COLS);
    for (int row = first; row < ROWS; row++) {
        double sum = 0;
        for (int i = 0; i < COLS; i++)
            sum += (double)(values[row * COLS + i] * input[i]);
        EXPECT(fabs(sum - (double)output[row - first]) < 1, "row %d is %g, not %g", row,
               (double)output[row - first], sum);
    }
}

static void expect_bytes(const bench *b, size_t offset)
{
    uint8_t bytes[BYTES];
    ggml_backend_tensor_get(b->weights, bytes, offset, BYTES - offset);
    assert_memory_equal(bytes, b->bytes + offset, BYTES - offset);
}

static void packs_weights_as_they_load(void **state)
{
    bench b;
    open_bench(&b, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    assert_true(is_packed(&b));
    expect_bytes(&b, 1000);
    expect_product(&b, 0);
    assert_true(is_packed(&b));
    expect_product(&b, 7);
    expect_product(&b, 0);
    expect_bytes(&b, 0);
    close_bench(&b);
}

/* Embeddings, in the buffer that llama.cpp would choose for them. */
static bench open_table(const bench *b, const uint8_t *bytes)
{
    bench table = {b->backend, ggml_init((struct ggml_init_params){1 << 20, NULL, true})};
    table.weights = ggml_dup_tensor(table.tensors, b->weights);
    table.buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        table.tensors, ggml_backend_dev_host_buffer_type(ggml_backend_get_device(b->backend)));
    assert_false(ggml_backend_buffer_is_host(table.buffer));
    ggml_backend_buffer_set_usage(table.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    memcpy(table.bytes, bytes, BYTES);
    ggml_backend_tensor_set(table.weights, bytes, 0, BYTES);
    return table;
}

static void expect_row(const bench *b, int32_t row)
{
    float got[COLS], wanted[COLS];
    struct ggml_tensor *index = ggml_new_tensor_1d(b->tensors, GGML_TYPE_I32, 1);
    compute(b, ggml_get_rows(b->tensors, b->weights, index), index, &row, got);
    ggml_get_type_traits(GGML_TYPE_Q8_0)
        ->to_float(b->bytes + (size_t)row * (BYTES / ROWS), wanted, COLS);
    assert_memory_equal(got, wanted, sizeof got);
}

static void holds_tied_embeddings_once(void **state)
{
    for (int tied = 0; tied < 2; tied++) {
        bench b;
        open_bench(&b, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        const bench table = open_table(&b, b.bytes);
        ggml_backend_buffer_clear(b.buffer, 0);
        b.bytes[BYTES - 1] ^= tied ? 0 : 1;
        ggml_backend_tensor_set(b.weights, b.bytes, 0, BYTES);
        expect_row(&table, ROWS - 1);
        expect_product(&b, 0);
        assert_true(is_packed(&b));
        assert_int_equal(is_packed(&table), tied);
        random_weights(b.bytes, ROWS);
        ggml_backend_tensor_set(b.weights, b.bytes, 0, BYTES);
        expect_product(&b, 0);
        expect_row(&table, 40);
        expect_bytes(&table, 0);
        ggml_backend_buffer_free(table.buffer);
        ggml_free(table.tensors);
        close_bench(&b);
    }
}

static void sees_the_host_change_packed_weights(void **state)
{
    bench b;
    open_bench(&b, GGML_BACKEND_BUFFER_USAGE_ANY);
    assert_false(is_packed(&b));
    expect_product(&b, 0);
    assert_true(is_packed(&b));
    random_weights(b.bytes, 3);
    ggml_backend_tensor_set(b.weights, b.bytes, 0, 3 * b.weights->nb[1]);
    expect_product(&b, 0);
    expect_bytes(&b, 0);
    close_bench(&b);

    open_bench(&b, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_buffer_clear(b.buffer, 0);
    memset(b.bytes, 0, BYTES);
    expect_product(&b, 0);
    close_bench(&b);
}

static void sees_a_graph_change_packed_weights(void **state)
{
    bench b;
    open_bench(&b, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    expect_product(&b, 0);
    float row[COLS];
    for (int i = 0; i < COLS; i++)
        row[i] = (float)random_between(-9, 9);
    struct ggml_tensor *x = ggml_new_tensor_1d(b.tensors, GGML_TYPE_F32, COLS);
    uint8_t written[BYTES / ROWS];
    compute(&b, ggml_cpy(b.tensors, x, ggml_view_1d(b.tensors, b.weights, COLS, 0)), x, row,
            written);
    assert_memory_not_equal(written, b.bytes, sizeof written);
    memcpy(b.bytes, written, sizeof written);
    expect_product(&b, 0);
    close_bench(&b);
}

int main(void)
{
    unsetenv("BESPOKE_LOG");
    setenv("BESPOKE_BUDGET", "0", 1);
    ggml_log_set(keep_log, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(declines_other_hosts),
        cmocka_unit_test(declines_without_a_compiler),
        cmocka_unit_test(compares_commits),
        cmocka_unit_test(packs_weights_as_they_load),
        cmocka_unit_test(holds_tied_embeddings_once),
        cmocka_unit_test(sees_the_host_change_packed_weights),
        cmocka_unit_test(sees_a_graph_change_packed_weights),
    };
    return RUN_TESTS(tests);
}
