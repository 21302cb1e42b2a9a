#include "jit/forms.h"

#include <stdio.h>

static const ir_node *source_of(const ir_builder *module, ir_val value)
{
    const ir_node *node = &module->nodes[value.id];
    return node->op == IR_BITCAST ? source_of(module, node->arg[0]) : node;
}

/* The scalar, if `value` is one that is not constant in each of its lanes of `bytes`. */
static ir_val repeated_scalar(const ir_builder *module, ir_val value, int bytes)
{
    const ir_node *node = source_of(module, value);
    if (node->op != IR_VECTOR || ir_size(ir_scalar(node->type.kind)) != bytes)
        return (ir_val){0};
    const ir_val *lanes = &module->lists[node->imm];
    for (int i = 1; i < node->type.lanes; i++)
        if (lanes[i].id != lanes[0].id)
            return (ir_val){0};
    return module->nodes[lanes[0].id].op == IR_CONST ? (ir_val){0} : lanes[0];
}

static bool starts_with_sum(const assembly_form *form)
{
    return form->constraints[0] && form->constraints[0][0] == '0';
}

/* A scalar that is a lane of a vector stays there. Any other is lane 0 of its own register. */
static bool take_element(const ir_builder *module, int bytes, assembly_form *form)
{
    ir_val *factors = form->inputs + starts_with_sum(form);
    for (int i = 1; i >= 0; i--) {
        const ir_val scalar = repeated_scalar(module, factors[i], bytes);
        if (!scalar.id)
            continue;
        const ir_node *source = &module->nodes[scalar.id];
        factors[0] = factors[1 - i];
        factors[1] = source->op == IR_LANE ? source->arg[0] : scalar;
        form->lane = source->op == IR_LANE ? (int)source->imm : 0;
        form->constraints[form->count++] = "i";
        return true;
    }
    return false;
}

/* A sum that starts at zero then ties no register to the result. */
static bool drop_zero_sum(const ir_builder *module, assembly_form *form)
{
    if (!starts_with_sum(form))
        return false;
    const ir_node *sum = source_of(module, form->inputs[0]);
    if (sum->op != IR_CONST || sum->imm != 0)
        return false;
    form->inputs[0] = (ir_val){0};
    form->constraints[0] = "i";
    return form->early = true;
}

/* The broadcast that only `user` reads, through `value`, if nothing can have changed its memory. */
static const ir_node *lone_broadcast(const ir_builder *module, const int *uses, const ir_node *user,
                                     ir_val value)
{
    const ir_node *node = &module->nodes[value.id];
    if (uses[value.id] != 1)
        return NULL;
    if (node->op == IR_BITCAST)
        return lone_broadcast(module, uses, user, node->arg[0]);
    if (node->op != IR_PRIMITIVE || node->primitive != PRIM_BROADCAST)
        return NULL;
    for (const ir_node *between = node; between < user; between++)
        if (between->op == IR_STORE || between->op > IR_PRIMITIVE ||
            (between->op == IR_PRIMITIVE && primitives[between->primitive].memory == MEMORY_WRITE))
            return NULL;
    return node;
}

assembly_form choose_form(const ir_builder *module, const int *uses, const ir_node *node)
{
    const spelling *spelled = target_spelling(module->target, node->primitive);
    assembly_form form = {.early = spelled->early,
                          .count = primitives[node->primitive].inputs + (spelled->lanes != NULL)};
    for (int i = 0; i < form.count; i++) {
        form.inputs[i] = node->arg[1 + i];
        form.constraints[i] = spelled->input[i];
    }
    const char *text = spelled->text;
    if (spelled->from_memory &&
        (form.folded = lone_broadcast(module, uses, node, node->arg[form.count]))) {
        text = spelled->from_memory;
        form.constraints[form.count - 1] = "m";
    } else if (spelled->by_element && take_element(module, spelled->short_element ? 2 : 4, &form)) {
        text = spelled->by_element;
    }
    const bool zeroed = module->target->zeroing && drop_zero_sum(module, &form);
    snprintf(form.text, sizeof form.text, "%s%s%s", zeroed ? module->target->zeroing : "",
             zeroed ? "\n" : "", text);
    return form;
}
