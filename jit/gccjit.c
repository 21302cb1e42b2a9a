#include "jit/gccjit.h"

#include <libgccjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jit/forms.h"

/* Templates have already unrolled and scheduled their code, so GCC is left with instruction
 * selection and register allocation. The passes that are off reorder long sums and make them spill.
 * -fexpensive-optimizations is what makes GCC fuse multiply-adds, and clear the upper vector halves
 * on return. */
static const char *const compiler_options[] = {
    "-fwrapv",
    "-ffp-contract=fast",
    "-fno-strict-aliasing",
    "-fno-tree-ter",
    "-fno-tree-reassoc",
    "-fno-tree-sink",
    "-fno-ivopts",
    "-fexpensive-optimizations",
    "-falign-loops", /* with a value, libgccjit 12 reads freed memory in its next compile */

    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    NULL};
#ifdef __APPLE__ /* where every library must link with the system's */
static const char *const linker_options[] = {"-nodefaultlibs", "-lSystem", "-Wl,-x", NULL};
#else
static const char *const linker_options[] = {"-nostdlib", "-fno-use-linker-plugin", "-s",
                                             "-Wl,-z,defs,-z,noseparate-code", NULL};
#endif

typedef struct {
    const ir_node *opener;
    gcc_jit_block *body;      /* of a loop */
    gcc_jit_block *otherwise; /* of a branch that has not met its else */
    gcc_jit_block *after;
} scope;

typedef struct {
    const ir_builder *module;
    gcc_jit_context *context;
    gcc_jit_function *function;
    gcc_jit_block *block;
    gcc_jit_rvalue *arguments, *data;
    int *uses;                                       /* of each node */
    gcc_jit_lvalue **locals;                         /* one for each node that has a value */
    gcc_jit_type *types[IR_KINDS][IR_MAX_LANES + 1]; /* libgccjit compares types by address */
    scope scopes[IR_MAX_DEPTH + 1];                  /* a choice is a branch too */
    int depth;
} lowering;

static gcc_jit_type *type_of(lowering *l, ir_type type)
{
    static const enum gcc_jit_types scalars[IR_KINDS] = {
        GCC_JIT_TYPE_SIGNED_CHAR,    GCC_JIT_TYPE_UNSIGNED_CHAR, GCC_JIT_TYPE_SHORT,
        GCC_JIT_TYPE_UNSIGNED_SHORT, GCC_JIT_TYPE_INT,           GCC_JIT_TYPE_UNSIGNED_INT,
        GCC_JIT_TYPE_LONG,           GCC_JIT_TYPE_FLOAT,         GCC_JIT_TYPE_UNSIGNED_CHAR};
    gcc_jit_type **known = &l->types[type.kind][type.lanes];
    if (!*known) {
        *known = gcc_jit_context_get_type(l->context, scalars[type.kind]);
        if (type.kind == IR_PTR)
            *known = gcc_jit_type_get_pointer(*known);
        if (type.lanes > 1)
            *known = gcc_jit_type_get_vector(*known, (size_t)type.lanes);
    }
    return *known;
}

static gcc_jit_rvalue *constant(lowering *l, ir_type type, int64_t value)
{
    gcc_jit_type *scalar = type_of(l, ir_scalar(type.kind));
    gcc_jit_rvalue *lanes[IR_MAX_LANES];
    if (type.kind == IR_F32) {
        float real;
        memcpy(&real, &(uint32_t){(uint32_t)value}, sizeof real);
        lanes[0] = gcc_jit_context_new_rvalue_from_double(l->context, scalar, (double)real);
    } else {
        lanes[0] = gcc_jit_context_new_rvalue_from_long(l->context, scalar, value);
    }
    if (type.lanes == 1)
        return lanes[0];
    for (int i = 1; i < type.lanes; i++)
        lanes[i] = lanes[0];
    return gcc_jit_context_new_rvalue_from_vector(l->context, NULL, type_of(l, type),
                                                  (size_t)type.lanes, lanes);
}

static gcc_jit_rvalue *value_of(lowering *l, ir_val value)
{
    const ir_node *node = &l->module->nodes[value.id];
    if (node->op == IR_CONST)
        return constant(l, node->type, node->imm);
    return gcc_jit_lvalue_as_rvalue(l->locals[value.id]);
}

static gcc_jit_lvalue *new_local(lowering *l, gcc_jit_type *type)
{
    return gcc_jit_function_new_local(l->function, NULL, type, "v");
}

static gcc_jit_lvalue **local_of(lowering *l, const ir_node *node)
{
    return &l->locals[node - l->module->nodes];
}

static gcc_jit_rvalue *byte_address(lowering *l, gcc_jit_lvalue *place)
{
    return gcc_jit_context_new_cast(l->context, NULL, gcc_jit_lvalue_get_address(place, NULL),
                                    type_of(l, ir_scalar(IR_PTR)));
}

static gcc_jit_rvalue *advanced(lowering *l, gcc_jit_rvalue *pointer, gcc_jit_rvalue *bytes)
{
    return gcc_jit_lvalue_get_address(
        gcc_jit_context_new_array_access(l->context, NULL, pointer, bytes), NULL);
}

/* A `type` at any alignment, `offset` bytes past a byte pointer. */
static gcc_jit_lvalue *memory_at(lowering *l, ir_type type, gcc_jit_rvalue *base, int64_t offset)
{
    gcc_jit_type *pointer = gcc_jit_type_get_pointer(gcc_jit_type_get_aligned(type_of(l, type), 1));
    gcc_jit_rvalue *address = advanced(l, base, constant(l, ir_scalar(IR_I64), offset));
    return gcc_jit_rvalue_dereference(gcc_jit_context_new_cast(l->context, NULL, address, pointer),
                                      NULL);
}

static gcc_jit_rvalue *load(lowering *l, ir_type type, gcc_jit_rvalue *base, int64_t offset)
{
    gcc_jit_rvalue *value = gcc_jit_lvalue_as_rvalue(memory_at(l, type, base, offset));
    return gcc_jit_context_new_bitcast(l->context, NULL, value, type_of(l, type));
}

static void store(lowering *l, const ir_node *node)
{
    gcc_jit_lvalue *place = memory_at(l, node->type, value_of(l, node->arg[0]), node->imm);
    gcc_jit_type *type = gcc_jit_rvalue_get_type(gcc_jit_lvalue_as_rvalue(place));
    gcc_jit_block_add_assignment(
        l->block, NULL, place,
        gcc_jit_context_new_bitcast(l->context, NULL, value_of(l, node->arg[1]), type));
}

static gcc_jit_rvalue *stack_bytes(lowering *l, int64_t bytes)
{
    const ir_type unit = ir_vector(l->module, IR_U8);
    const int count = (int)((bytes + unit.lanes - 1) / unit.lanes);
    return byte_address(
        l, new_local(l, gcc_jit_context_new_array_type(l->context, NULL, type_of(l, unit), count)));
}

static gcc_jit_rvalue *constant_data(lowering *l)
{
    if (l->data)
        return l->data;
    gcc_jit_type *array = gcc_jit_context_new_array_type(
        l->context, NULL, type_of(l, ir_scalar(IR_U8)), l->module->data_size);
    gcc_jit_lvalue *data =
        gcc_jit_context_new_global(l->context, NULL, GCC_JIT_GLOBAL_INTERNAL, array, "data");
    gcc_jit_global_set_initializer(data, l->module->data, (size_t)l->module->data_size);
    gcc_jit_lvalue_set_alignment(data, IR_DATA_ALIGNMENT);
    return l->data = byte_address(l, data);
}

static gcc_jit_rvalue *binary(lowering *l, ir_op op, ir_type type, gcc_jit_rvalue *x,
                              gcc_jit_rvalue *y)
{
    static const enum gcc_jit_binary_op operators[] = {
        [IR_ADD] = GCC_JIT_BINARY_OP_PLUS,        [IR_SUB] = GCC_JIT_BINARY_OP_MINUS,
        [IR_MUL] = GCC_JIT_BINARY_OP_MULT,        [IR_DIV] = GCC_JIT_BINARY_OP_DIVIDE,
        [IR_AND] = GCC_JIT_BINARY_OP_BITWISE_AND, [IR_OR] = GCC_JIT_BINARY_OP_BITWISE_OR,
        [IR_XOR] = GCC_JIT_BINARY_OP_BITWISE_XOR, [IR_SHL] = GCC_JIT_BINARY_OP_LSHIFT,
        [IR_SHR] = GCC_JIT_BINARY_OP_RSHIFT};
    if (type.kind == IR_PTR)
        return advanced(l, x, y);
    return gcc_jit_context_new_binary_op(l->context, NULL, operators[op], type_of(l, type), x, y);
}

static gcc_jit_rvalue *lane(lowering *l, const ir_node *node)
{
    /* libgccjit 12 cannot index a vector. GCC sees through the copy. */
    gcc_jit_lvalue *copy = new_local(l, type_of(l, ir_type_of(l->module, node->arg[0])));
    gcc_jit_block_add_assignment(l->block, NULL, copy, value_of(l, node->arg[0]));
    return load(l, node->type, byte_address(l, copy), node->imm * ir_size(node->type));
}

static gcc_jit_rvalue *from_lanes(lowering *l, const ir_node *node)
{
    gcc_jit_rvalue *lanes[IR_MAX_LANES];
    for (int i = 0; i < node->type.lanes; i++)
        lanes[i] = value_of(l, l->module->lists[node->imm + i]);
    return gcc_jit_context_new_rvalue_from_vector(l->context, NULL, type_of(l, node->type),
                                                  (size_t)node->type.lanes, lanes);
}

static gcc_jit_rvalue *expression(lowering *l, const ir_node *node)
{
    gcc_jit_type *type = type_of(l, node->type);
    switch (node->op) {
    case IR_ARG: return load(l, node->type, l->arguments, node->imm * 8);
    case IR_STACK: return stack_bytes(l, node->imm);
    case IR_DATA: return advanced(l, constant_data(l), constant(l, ir_scalar(IR_I64), node->imm));
    case IR_LANE: return lane(l, node);
    case IR_VECTOR: return from_lanes(l, node);
    default: break;
    }
    gcc_jit_rvalue *x = value_of(l, node->arg[0]);
    switch (node->op) {
    case IR_VAR:
    case IR_GET:
    case IR_FOR: return x;
    case IR_LOAD: return load(l, node->type, x, node->imm);
    case IR_CONVERT: return gcc_jit_context_new_cast(l->context, NULL, x, type);
    case IR_BITCAST: return gcc_jit_context_new_bitcast(l->context, NULL, x, type);
    default: return binary(l, node->op, node->type, x, value_of(l, node->arg[1]));
    }
}

static void define(lowering *l, const ir_node *node)
{
    gcc_jit_rvalue *value = expression(l, node);
    *local_of(l, node) = new_local(l, type_of(l, node->type));
    gcc_jit_block_add_assignment(l->block, NULL, *local_of(l, node), value);
}

/* GCC offers the addressing modes of the operand's size. A hint has those of 8 bytes. */
static gcc_jit_lvalue *memory_operand(lowering *l, const ir_node *node)
{
    const primitive_info *info = &primitives[node->primitive];
    const int words = info->lane_bytes ? info->lane_bytes * l->module->target->vector_bytes / 16
                                       : 1 + (info->memory == MEMORY_HINT);
    return memory_at(l, (ir_type){IR_U32, words}, value_of(l, node->arg[0]), node->imm);
}

static void assembly(lowering *l, const ir_node *node)
{
    const primitive_info *info = &primitives[node->primitive];
    const spelling *spelled = target_spelling(l->module->target, node->primitive);
    const assembly_form form = choose_form(l->module, l->uses, node);
    char output[8], temporary[8];
    snprintf(output, sizeof output, "=%s", l->module->target->register_class);
    snprintf(temporary, sizeof temporary, "=&%s", l->module->target->register_class);

    /* libgccjit replays objects in the order of their making: operands precede the statement. */
    gcc_jit_lvalue *result = *local_of(l, node) = new_local(l, type_of(l, node->type));
    gcc_jit_lvalue *spares[2] = {0}, *memory = NULL;
    for (int i = 0; i < spelled->temporaries; i++)
        spares[i] = new_local(l, type_of(l, node->type));
    gcc_jit_rvalue *inputs[4] = {0}, *table = NULL;
    if (info->memory == MEMORY_TABLE)
        table = advanced(l, value_of(l, node->arg[0]), constant(l, ir_scalar(IR_I64), node->imm));
    else if (info->memory != MEMORY_NONE)
        memory = memory_operand(l, node);
    for (int i = 0; i < form.count; i++)
        inputs[i] = form.inputs[i].id ? value_of(l, form.inputs[i])
                                      : constant(l, ir_scalar(IR_I64), form.lane);
    if (form.folded)
        inputs[form.count - 1] = gcc_jit_lvalue_as_rvalue(memory_operand(l, form.folded));

    gcc_jit_extended_asm *statement = gcc_jit_block_add_extended_asm(l->block, NULL, form.text);
    gcc_jit_extended_asm_set_inline_flag(statement, 1);
    if (info->memory == MEMORY_WRITE)
        gcc_jit_extended_asm_add_output_operand(statement, NULL, "=m", memory);
    else if (info->memory == MEMORY_HINT)
        gcc_jit_extended_asm_set_volatile_flag(statement, 1);
    else
        gcc_jit_extended_asm_add_output_operand(statement, NULL, form.early ? temporary : output,
                                                result);
    for (int i = 0; i < spelled->temporaries; i++)
        gcc_jit_extended_asm_add_output_operand(statement, NULL, temporary, spares[i]);
    if (spelled->clobber)
        gcc_jit_extended_asm_add_clobber(statement, spelled->clobber);
    if (table)
        gcc_jit_extended_asm_add_input_operand(statement, NULL, "r", table);
    if (memory && info->memory != MEMORY_WRITE)
        gcc_jit_extended_asm_add_input_operand(statement, NULL, "m",
                                               gcc_jit_lvalue_as_rvalue(memory));
    for (int i = 0; i < form.count; i++)
        gcc_jit_extended_asm_add_input_operand(statement, NULL, form.constraints[i], inputs[i]);
}

/* The compiler knows nothing of tile registers, so these keep their order. */
static void tile_assembly(lowering *l, const ir_node *node)
{
    const spelling *spelled = target_spelling(l->module->target, node->primitive);
    gcc_jit_rvalue *inputs[3] = {0};
    for (int i = 0; i < 3 && spelled->input[i]; i++)
        inputs[i] = value_of(l, node->arg[1 + i]);
    gcc_jit_extended_asm *statement = gcc_jit_block_add_extended_asm(l->block, NULL, spelled->text);
    gcc_jit_extended_asm_set_volatile_flag(statement, 1);
    gcc_jit_extended_asm_add_clobber(statement, "memory");
    for (int i = 0; i < 3 && inputs[i]; i++)
        gcc_jit_extended_asm_add_input_operand(statement, NULL, spelled->input[i], inputs[i]);
}

static gcc_jit_block *new_block(lowering *l)
{
    return gcc_jit_function_new_block(l->function, NULL);
}

static void branch_if_less(lowering *l, gcc_jit_rvalue *x, ir_val y, gcc_jit_block *yes,
                           gcc_jit_block *no)
{
    gcc_jit_rvalue *less =
        gcc_jit_context_new_comparison(l->context, NULL, GCC_JIT_COMPARISON_LT, x, value_of(l, y));
    gcc_jit_block_end_with_conditional(l->block, NULL, less, yes, no);
}

static void open_function(lowering *l, const ir_node *node)
{
    gcc_jit_param *arguments =
        gcc_jit_context_new_param(l->context, NULL, type_of(l, ir_scalar(IR_PTR)), "arguments");
    gcc_jit_type *nothing = gcc_jit_context_get_type(l->context, GCC_JIT_TYPE_VOID);
    l->function = gcc_jit_context_new_function(l->context, NULL, GCC_JIT_FUNCTION_EXPORTED, nothing,
                                               node->name, 1, &arguments, 0);
    l->arguments = gcc_jit_param_as_rvalue(arguments);
    l->block = new_block(l);
    l->scopes[l->depth++] = (scope){.opener = node};
}

/* A loop tests once before it starts, then at the end of each trip. */
static void open_loop_or_branch(lowering *l, const ir_node *node)
{
    scope *opened = &l->scopes[l->depth++];
    *opened = (scope){.opener = node, .body = new_block(l)};
    if (node->op == IR_FOR)
        define(l, node);
    else
        opened->otherwise = new_block(l);
    opened->after = new_block(l);
    branch_if_less(l, value_of(l, node->arg[0]), node->arg[1], opened->body,
                   opened->otherwise ? opened->otherwise : opened->after);
    l->block = opened->body;
}

static void open_else(lowering *l)
{
    scope *branch = &l->scopes[l->depth - 1];
    gcc_jit_block_end_with_jump(l->block, NULL, branch->after);
    l->block = branch->otherwise;
    branch->otherwise = NULL;
}

static void close_scope(lowering *l)
{
    const scope *closed = &l->scopes[l->depth - 1];
    const ir_node *opener = closed->opener;
    if (opener->op == IR_FUNCTION) {
        gcc_jit_block_end_with_void_return(l->block, NULL);
    } else if (opener->op == IR_FOR) {
        gcc_jit_lvalue *counter = *local_of(l, opener);
        gcc_jit_rvalue *current = gcc_jit_lvalue_as_rvalue(counter);
        gcc_jit_rvalue *step = constant(l, ir_scalar(IR_I64), opener->imm);
        gcc_jit_block_add_assignment(l->block, NULL, counter,
                                     binary(l, IR_ADD, opener->type, current, step));
        branch_if_less(l, current, opener->arg[1], closed->body, closed->after);
    } else {
        if (closed->otherwise)
            open_else(l);
        gcc_jit_block_end_with_jump(l->block, NULL, closed->after);
    }
    l->block = closed->after;
    l->depth--;
}

static void choose(lowering *l, const ir_node *node)
{
    gcc_jit_lvalue *result = *local_of(l, node) = new_local(l, type_of(l, node->type));
    open_loop_or_branch(l, node);
    gcc_jit_block_add_assignment(l->block, NULL, result, value_of(l, node->arg[2]));
    open_else(l);
    gcc_jit_block_add_assignment(l->block, NULL, result, value_of(l, node->arg[3]));
    close_scope(l);
}

static void lower(lowering *l, const ir_node *node)
{
    switch (node->op) {
    case IR_NONE:
    case IR_CONST: break;
    case IR_FUNCTION: open_function(l, node); break;
    case IR_FOR:
    case IR_IF_LESS: open_loop_or_branch(l, node); break;
    case IR_ELSE:
    case IR_END:
        if (l->depth > 0)
            (node->op == IR_ELSE ? open_else : close_scope)(l);
        break;
    case IR_CHOOSE: choose(l, node); break;
    case IR_STORE: store(l, node); break;
    case IR_PRIMITIVE: (node->primitive < PRIM_COUNT ? assembly : tile_assembly)(l, node); break;
    case IR_SET:
        gcc_jit_block_add_assignment(l->block, NULL, l->locals[node->arg[0].id],
                                     value_of(l, node->arg[1]));
        break;
    default: define(l, node); break;
    }
}

static void configure(gcc_jit_context *context, const jit_target *target)
{
    gcc_jit_context_set_bool_print_errors_to_stderr(context, 0);
    gcc_jit_context_set_int_option(context, GCC_JIT_INT_OPTION_OPTIMIZATION_LEVEL, 1);
    for (const char *const *option = compiler_options; *option; option++)
        gcc_jit_context_add_command_line_option(context, *option);
    for (const char *const *option = target->options; *option; option++)
        gcc_jit_context_add_command_line_option(context, *option);
    for (const char *const *option = linker_options; *option; option++)
        gcc_jit_context_add_driver_option(context, *option);
}

static bool compile_to(enum gcc_jit_output_kind kind, const ir_builder *module, const char *path,
                       char *error, size_t error_size)
{
    if (!target_is_native(module->target)) {
        snprintf(error, error_size,
                 "target %s needs the libgccjit of an %s machine: each one makes code for its own "
                 "architecture only",
                 module->target->name, module->target->architecture);
        return false;
    }
    lowering l = {.module = module,
                  .uses = calloc((size_t)module->count, sizeof(int)),
                  .locals = calloc((size_t)module->count, sizeof(gcc_jit_lvalue *))};
    if (!l.uses || !l.locals) {
        free(l.uses);
        free(l.locals);
        snprintf(error, error_size, "out of memory");
        return false;
    }
    for (int i = 0; i < module->count; i++)
        for (int arg = 0; arg < 4; arg++)
            l.uses[module->nodes[i].arg[arg].id]++;
    l.context = gcc_jit_context_acquire();
    configure(l.context, module->target);
    for (int i = 0; i < module->count; i++)
        lower(&l, &module->nodes[i]);
    gcc_jit_context_compile_to_file(l.context, kind, path);
    const char *first_error = gcc_jit_context_get_first_error(l.context);
    if (first_error)
        snprintf(error, error_size,
                 "libgccjit failed (it needs binutils, for as and ld, and a "
                 "writable temporary folder): %s",
                 first_error);
    gcc_jit_context_release(l.context);
    free(l.uses);
    free(l.locals);
    return !first_error;
}

bool gccjit_compile(const ir_builder *module, const char *path, char *error, size_t error_size)
{
    return compile_to(GCC_JIT_OUTPUT_KIND_DYNAMIC_LIBRARY, module, path, error, error_size);
}

bool gccjit_assembly(const ir_builder *module, const char *path, char *error, size_t error_size)
{
    return compile_to(GCC_JIT_OUTPUT_KIND_ASSEMBLER, module, path, error, error_size);
}

void gccjit_describe(char *text, size_t size)
{
    snprintf(text, size, "libgccjit %d.%d.%d", gcc_jit_version_major(), gcc_jit_version_minor(),
             gcc_jit_version_patchlevel());
}
