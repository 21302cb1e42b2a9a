/* Prints a hash of packers and default kernels. Builds by gcc and by clang must print the same:
 * the two evaluate arguments in opposite orders, which shows wherever builder calls are nested. */
#include <inttypes.h>
#include <xxhash.h>

#include "runtime/worker/compile.h"
#include "templates/pack.h"
#include "tests/support.h"

static void print_hash(ir_builder *b, const char *format, const char *kernel)
{
    const char *target = b->target->name;
    kernel_binary binary;
    EXPECT_OK(compile_module(b, &binary));
    printf("%016" PRIx64 " %s %s %s\n", XXH3_64bits(binary.bytes, binary.size), target, format,
           kernel);
    free(binary.bytes);
}

static void print_format(const packed_layout *layout, const jit_target *target, int buckets)
{
    ir_builder b;
    ir_init(&b, target);
    pack_build(&b, layout);
    print_hash(&b, layout->traits.format->name, "packer");
    for (int bucket = 0; bucket < buckets; bucket++) {
        const matmul_knobs knobs = matmul_default_knobs(&(matmul_problem){layout, target, bucket});
        const matmul_plan plan = matmul_make_plan(layout, target, &knobs);
        char text[KNOBS_TEXT];
        knobs_print(&matmul_knob_table, &knobs, text);
        ir_init(&b, target);
        matmul_build(&b, &plan);
        print_hash(&b, layout->traits.format->name, text);
    }
}

int main(void)
{
    for (const format_source *source = builtin_formats; source->name; source++) {
        weight_format *format = parse_format(source->text);
        const packed_layout layout = lay_out(format);
        /* Templates are the same for all targets, so only the best one takes every bucket. */
        for (int i = 0; runnable_target(i); i++)
            print_format(&layout, runnable_target(i), runnable_target(i + 1) ? 1 : BUCKET_COUNT);
        format_free(format);
    }
    return EXIT_SUCCESS;
}
