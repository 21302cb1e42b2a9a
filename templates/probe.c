#include "templates/probe.h"

#include "jit/primitives.h"
#include "templates/matmul_knobs.h"

enum { CHAINS = PROBE_PRODUCTS / 2 };

static void open_probe(ir_builder *b, const char *name, ir_kind kind, ir_val *sums, int count)
{
    ir_function(b, name);
    const ir_val data = ir_arg(b, IR_PTR, PROBE_DATA);
    for (int i = 0; i < count; i++)
        sums[i] = ir_var(
            b, ir_load(b, ir_vector(b, kind), ir_at(data, (int64_t)i * b->target->vector_bytes)));
}

static void close_probe(ir_builder *b, const ir_val *sums, int count)
{
    ir_end(b);
    ir_val total = {0};
    for (int i = 0; i < count; i++)
        total = ir_combine(b, IR_ADD, total, ir_get(b, sums[i]));
    ir_store(b, ir_at(ir_arg(b, IR_PTR, PROBE_RESULT), 0), total);
    ir_end(b);
}

static void build_read(ir_builder *b)
{
    ir_val sums[PROBE_STREAMS];
    open_probe(b, "read", IR_I32, sums, PROBE_STREAMS);
    const ir_val data = ir_arg(b, IR_PTR, PROBE_DATA), step = ir_arg(b, IR_I64, PROBE_STEP);
    const ir_val gap = ir_arg(b, IR_I64, PROBE_GAP), ahead = ir_arg(b, IR_I64, PROBE_AHEAD);
    const ir_val first = ir_element(b, data, ir_repeat(b, ir_arg(b, IR_I64, PROBE_TRIPS)), step);
    for (int i = 0; i < PROBE_STREAMS; i++) {
        const ir_val stream = ir_element(b, first, gap, ir_index(b, i));
        for (int offset = 0; offset < PROBE_LINE; offset += b->target->vector_bytes) {
            if (offset % 64 == 0)
                ir_read(b, PRIM_PREFETCH_FAR, ir_at(ir_binary(b, IR_ADD, stream, ahead), offset));
            ir_advance(b, sums[i], ir_load(b, ir_vector(b, IR_I32), ir_at(stream, offset)));
        }
    }
    close_probe(b, sums, PROBE_STREAMS);
}

/* Each product feeds on its own sum, so that the compiler can hoist none. */
static void build_products(ir_builder *b, const char *name, primitive product)
{
    const ir_kind kind = primitives[product].result;
    ir_val sums[CHAINS];
    open_probe(b, name, kind, sums, CHAINS);
    const ir_val factor = ir_load(b, ir_vector(b, kind), ir_at(ir_arg(b, IR_PTR, PROBE_DATA), 0));
    ir_repeat(b, ir_arg(b, IR_I64, PROBE_TRIPS));
    for (int i = 0; i < PROBE_PRODUCTS; i++) {
        const ir_val sum = ir_get(b, sums[i % CHAINS]);
        ir_set(b, sums[i % CHAINS],
               product == PRIM_FMA ? ir_fma(b, factor, factor, sum)
               : product == PRIM_DOT2_U8
                   ? ir_binary(b, IR_ADD, sum, ir_apply2(b, product, sum, factor))
                   : ir_accumulate(b, product, sum, factor, factor));
    }
    close_probe(b, sums, CHAINS);
}

void probe_build(ir_builder *b)
{
    build_read(b);
    build_products(b, "integers", matmul_product(b->target));
    build_products(b, "floats", PRIM_FMA);
}
