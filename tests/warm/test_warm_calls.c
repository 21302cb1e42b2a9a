/* Once prepared, multiplies and plans take no memory: not even through the C library. */
#include <stdatomic.h>
#include <sys/types.h>

#include "tests/graph/sketch.h"

static atomic_int allocations;

#ifdef SANITIZED
void __sanitizer_malloc_hook(const volatile void *memory, size_t size);
void __sanitizer_malloc_hook(const volatile void *memory, size_t size)
{
    allocations++;
}
#else
/* These stand in front of glibc's, which calls them too. */
void *__libc_realloc(void *memory, size_t size), *__libc_calloc(size_t count, size_t size),
    *__libc_memalign(size_t alignment, size_t size);

void *realloc(void *memory, size_t size)
{
    allocations++;
    return __libc_realloc(memory, size);
}

void *malloc(size_t size)
{
    allocations++;
    return __libc_realloc(NULL, size);
}

void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return __libc_memalign(alignment, size);
}
#endif

typedef void *mapper(void *start, size_t size, int access, int flags, int file, off_t offset);
mapper __real_mmap64, __wrap_mmap64;
static atomic_int mappings;

void *__wrap_mmap64(void *start, size_t size, int access, int flags, int file, off_t offset)
{
    mappings++;
    return __real_mmap64(start, size, access, flags, file, offset);
}

/* Preparing must have shown that both counts work. */
static void start_counting(void)
{
    EXPECT(allocations > 0 && mappings > 0, "allocations are not seen");
    allocations = mappings = 0;
}

static void expect_none(const char *what, int tokens)
{
    EXPECT(!allocations && !mappings, "%s of %d tokens made %d allocations and %d mappings", what,
           tokens, allocations, mappings);
}

static void multiplies_allocate_nothing(void **state)
{
    enum { ROWS = 100, COLS = 256, MOST_TOKENS = 1100 };
    static float input[MOST_TOKENS * COLS], output[MOST_TOKENS * ROWS];
    bsk_context *context = open_context((bsk_context_params){.threads = 3});
    weight_format *format = builtin_format("q8_0");
    test_matrix m = matrix_make(format, ROWS, COLS);
    bsk_weights *weights = create_weights(context, &m);
    EXPECT_OK(bsk_prepare(context));
    start_counting();
    for (int tokens = 1; tokens <= MOST_TOKENS; tokens += tokens / 2 + 1) {
        EXPECT_OK(bsk_context_set_threads(context, random_between(1, 3)));
        EXPECT_OK(bsk_matmul(weights, input, tokens, output));
        expect_none("a multiply", tokens);
    }
    bsk_weights_destroy(weights);
    matrix_free(&m);
    format_free(format);
    bsk_context_destroy(context);
}

static void plans_allocate_nothing(void **state)
{
    const decoder_shape routed = {"q8_0", "f16", 1, 96, 32, 6, 2, 64, 50, 6, 3};
    bsk_context *context = open_context((bsk_context_params){.threads = 3});
    for (int tokens = 1; tokens < 1000; tokens *= 300) {
        sketch *s = sketch_make(context, random_bits(&test_random));
        bsk_plan *plan;
        sketch_decoder(s, &routed, tokens, 300 + tokens);
        sketch_lay_out(s, REUSE_FIRST_FIT);
        sketch_reset(s);
        EXPECT_OK(bsk_plan_create(context, s->nodes, (size_t)s->node_count, &plan));
        start_counting();
        EXPECT_OK(bsk_plan_run(plan));
        expect_none("a decoder", tokens);
        bsk_plan_destroy(plan);
        sketch_free(s);
    }
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(multiplies_allocate_nothing),
        cmocka_unit_test(plans_allocate_nothing),
    };
    return RUN_TESTS(tests);
}
