/* What the test programs share.
 *
 * BESPOKE_TEST_SEED changes the random data, and BESPOKE_TEST_FULL=1 runs the whole matrices.
 * BESPOKE_TEST_TARGET names the one target to test, and BESPOKE_TEST_FILTER is a pattern of tests.
 */
#pragma once

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "runtime/worker/fixture.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array))) // NOLINT(bugprone-sizeof-expression)

__attribute__((noreturn, format(printf, 3, 4))) void test_fail(const char *file, int line,
                                                               const char *format, ...);
#define EXPECT(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT_OK(call) EXPECT((call) == BSK_OK, "%s: %s", #call, bsk_last_error())
#define EXPECT_WORDS(text, words)                                                                  \
    EXPECT(strstr(text, words), "\"%s\" does not say \"%s\"", text, words)
#define EXPECT_FAILURE(call, status, words)                                                        \
    (EXPECT((call) == (status), "%s is not %s: %s", #call, #status, bsk_last_error()),             \
     EXPECT_WORDS(bsk_last_error(), words))

/* Seeds `test_random`, and points BESPOKE_CACHE into a folder that goes when the tests end. */
int support_start(void **state);
int support_end(void **state);
#define RUN_TESTS(tests)                                                                           \
    (cmocka_set_test_filter(getenv("BESPOKE_TEST_FILTER")),                                        \
     cmocka_run_group_tests(tests, support_start, support_end))

extern random_source test_random;
bool full_run(void);
/* From `low` to `high`, both included. */
int random_between(int low, int high);
void random_fill(void *bytes, size_t size);
/* Zeroed, and never NULL. */
void *allocate(int64_t count, size_t size);

typedef struct {
    char text[PATH_MAX];
} test_path;

/* An empty folder, with a space in its path. */
test_path new_folder(void);
test_path path_in(const test_path *folder, const char *name);
void write_file(const test_path *path, const char *text);
/* With a zero byte after it, for the caller to free. `size` may be NULL. */
char *read_file(const char *path, size_t *size);
/* Runs statements on a database in the folder. Gives the last number that they selected. */
int64_t run_sql(const test_path *folder, const char *file, const char *sql);
/* Runs `body` in `count` processes at once. Each must return true. */
void expect_of_children(int count, bool (*body)(int index, const void *user), const void *user);

weight_format *parse_format(const char *text);
weight_format *builtin_format(const char *name);
packed_layout lay_out(const weight_format *format);
/* The text of tests/formats/NAME.format, for the caller to free. */
char *read_description(const char *name);

/* The targets that this CPU runs in turn, then NULL. */
const jit_target *runnable_target(int index);
/* Compiles and loads a module, and frees its builder. */
code_module load_module(ir_builder *b);
code_module load_matmul(const packed_layout *layout, const jit_target *target,
                        const matmul_knobs *knobs);
code_module load_packer(const packed_layout *layout, const jit_target *target);
/* One of the problem's valid choices. */
matmul_knobs random_knobs(const matmul_problem *problem);

/* Random weights, as in a file and decoded. */
typedef struct {
    const weight_format *format;
    int64_t rows, cols;
    uint8_t *bytes;
    size_t size;
    double *values;
} test_matrix;

test_matrix matrix_make(const weight_format *format, int64_t rows, int64_t cols);
/* Brings `values` up to date with `bytes`. */
void matrix_decode(const test_matrix *m);
void matrix_free(const test_matrix *m);

/* The two sides of a multiply. Each ends at a page that faults, and has NaNs in its gaps. */
typedef struct {
    const test_matrix *matrix;
    int64_t tokens, input_stride, output_stride;
    float *input, *output;
    guarded_buffer input_memory, output_memory;
} test_product;

/* The input is of a kind from the kernels' own check; INPUT_EXACT survives rounding to 8 bits. */
test_product product_make(const test_matrix *m, input_kind kind, int64_t tokens, int gap);
void product_free(test_product *p);
/* Each output is right up to float32 rounding, and the gaps are untouched. */
void expect_exact_product(const test_product *p);
/* Relative L2, against float64. */
double product_error(const test_product *p);

/* Sets BESPOKE_WORKER; with NULL, to the worker of this build. */
void use_worker(const char *path);
/* A context with no budget unless `params` has one. */
bsk_context *open_context(bsk_context_params params);
bsk_weights *create_weights(bsk_context *context, const test_matrix *m);
bsk_status multiply(const bsk_weights *weights, const test_product *p);
void expect_right_multiply(const bsk_weights *weights, const test_matrix *m, int64_t tokens,
                           int gap);
