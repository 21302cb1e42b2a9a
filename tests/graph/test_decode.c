/* The in-place decoder against the reference decoder. */
#include <math.h>

#include "templates/graph/decode.h"
#include "tests/support.h"

static void expect_decoded(const weight_format *format, const jit_target *target)
{
    const int lanes = target->vector_bytes / 4;
    const int elements = format->elements < 32 ? 32 : format->elements;
    ir_builder b;
    ir_val vectors[FORMAT_MAX_ELEMENTS / 4];
    ir_init(&b, target);
    ir_function(&b, "decode");
    const ir_val to = ir_arg(&b, IR_PTR, 1);
    decode_vectors(&b, format, ir_at(ir_arg(&b, IR_PTR, 0), 0), 0, elements / lanes, vectors);
    for (int i = 0; i < elements / lanes; i++)
        ir_store(&b, ir_at(to, (int64_t)i * target->vector_bytes), vectors[i]);
    ir_end(&b);
    code_module module = load_module(&b);

    const test_matrix m = matrix_make(format, 1, elements);
    guarded_buffer blocks;
    EXPECT_OK(guarded_allocate(&blocks, m.size));
    memcpy(blocks.bytes, m.bytes, m.size);
    float got[FORMAT_MAX_ELEMENTS];
    module_function(&module, "decode")((kernel_arg[]){{.pointer = blocks.bytes}, {.pointer = got}});
    double largest = 0;
    for (int i = 0; i < elements; i++)
        largest = fmax(largest, fabs(m.values[i]));
    for (int i = 0; i < elements; i++)
        EXPECT(fabs((double)got[i] - m.values[i]) <= 3e-7 * largest, "%s on %s: [%d] is %g, not %g",
               format->name, target->name, i, (double)got[i], m.values[i]);
    buffer_release(&blocks.pages);
    matrix_free(&m);
    module_unload(&module);
}

static void every_format_decodes_in_place(void **state)
{
    int decoded = 0;
    for (int i = 0; bsk_format_name(i); i++) {
        weight_format *format = builtin_format(bsk_format_name(i));
        for (int t = 0; runnable_target(t); t++, decoded++)
            if (full_run() || (i + t) % 7 == 0)
                expect_decoded(format, runnable_target(t));
        format_free(format);
    }
    assert_true(decoded >= 9);
}

static void choices_and_tables_decode(void **state)
{
    weight_format *format = parse_format(
        "format odd block 32 elements 20 bytes table t = [-1.5, 2, 300.25] table k = [1, -7000]"
        "field s e8m0 = u8(0) % 8 + 120  field h[4] f16 = bits(1, i, 14)"
        "field c[32] i3 = i < 5 ? bits(4 + 3 * i, 0, 3) : bits(4, 3 * i, 3)"
        "field p[16] u5 = u8(4 + i) / 9 "
        "weight = s * (p <= 9 ? t[p % 3] : c) + h * (p == 20) + k[i % 2] * k[c < 0] * 0.00000001");
    for (int t = 0; runnable_target(t); t++)
        expect_decoded(format, runnable_target(t));
    format_free(format);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_format_decodes_in_place),
                                       cmocka_unit_test(choices_and_tables_decode)};
    return RUN_TESTS(tests);
}
