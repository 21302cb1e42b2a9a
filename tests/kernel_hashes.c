/* Prints a hash of the IR of packers and default kernels. Builds by gcc and by clang must print the
 * same: the two evaluate arguments in opposite orders, which shows wherever builder calls nest. */
#include <inttypes.h>
#include <xxhash.h>

#include "templates/pack.h"
#include "tests/support.h"

/* Constants have no place in the order, so they count by value, and other nodes by their rank. */
static void print_hash(ir_builder *b, const char *format, const char *kernel)
{
    EXPECT(!ir_finish(b), "%s", b->error);
    uint64_t *names = allocate(b->count, sizeof *names), hash = 0;
    for (int i = 1; i < b->count; i++) {
        const ir_node *node = &b->nodes[i];
        uint64_t parts[5 + IR_MAX_LANES] = {node->op, node->type.kind, (uint64_t)node->type.lanes,
                                            node->primitive, (uint64_t)node->imm};
        const bool listed = node->op == IR_VECTOR;
        for (int arg = 0; arg < (listed ? node->type.lanes : 4); arg++)
            parts[5 + arg] = names[(listed ? b->lists[node->imm + arg] : node->arg[arg]).id];
        names[i] = XXH3_64bits_withSeed(parts, sizeof parts, node->op == IR_CONST ? 0 : hash);
        hash = node->op == IR_CONST ? hash : names[i];
    }
    printf("%016" PRIx64 " %s %s %s\n", hash, b->target->name, format, kernel);
    free(names);
    ir_free(b);
}

static void print_format(const packed_layout *layout, const jit_target *target)
{
    ir_builder b;
    ir_init(&b, target);
    pack_build(&b, layout);
    print_hash(&b, layout->traits.format->name, "packer");
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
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
        for (const jit_target *const *target = target_list; *target; target++)
            print_format(&layout, *target);
        format_free(format);
    }
    return EXIT_SUCCESS;
}
