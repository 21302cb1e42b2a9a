#include "templates/graph/ragged.h"

#include <string.h>

#include "jit/math.h"

static ir_val load_element(ir_builder *b, ir_val first, ir_val index, ir_val step, int bytes)
{
    return ir_load(b, ir_unsigned(bytes), ir_at(ir_element(b, first, index, step), 0));
}

void copy_elements(ir_builder *b, ir_val to, ir_val to_step, ir_val from, ir_val from_step,
                   ir_val count, int bytes)
{
    const ir_val i = ir_repeat(b, count), element = load_element(b, from, i, from_step, bytes);
    ir_store(b, ir_at(ir_element(b, to, i, to_step), 0), element);
    ir_end(b);
}

ir_val element_mask(ir_builder *b, ir_val element, int bytes)
{
    uint8_t window[2 * IR_MAX_LANES] = {0};
    memset(window + IR_MAX_LANES, 0xff, (size_t)bytes);
    const ir_val start =
        ir_element(b, ir_data(b, window, sizeof window), element, ir_index(b, -bytes));
    return ir_load(b, ir_vector(b, IR_U32), ir_at(start, IR_MAX_LANES));
}

ir_val collect_elements(ir_builder *b, ir_val from, ir_val step, ir_val count, int bytes)
{
    const ir_val found = ir_var(b, ir_splat(b, IR_U32, 0)), i = ir_repeat(b, count);
    const ir_val copies = ir_as(b, IR_U32, ir_broadcast(b, load_element(b, from, i, step, bytes)));
    const ir_val own = ir_binary(b, IR_AND, copies, element_mask(b, i, bytes));
    ir_set(b, found, ir_binary(b, IR_OR, ir_get(b, found), own));
    ir_end(b);
    return ir_as(b, IR_F32, ir_get(b, found));
}
