/* A kernel's body is the same C in every dialect. What differs is in the macros before it. */
#include "jit/gpu/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    ir_builder *module;
    const gpu_target *target;
    FILE *out;
    int depth;
    const char *attribute; /* of every kernel */
} printer;

static const ir_node *node_of(const printer *p, ir_val value)
{
    return &p->module->nodes[value.id];
}

/* A pointer has the address space of the one that it was made from. */
static const char *space_of(const printer *p, const ir_node *node)
{
    while (node->arg[0].id)
        node = node_of(p, node->arg[node->op == IR_CHOOSE ? 2 : 0]);
    return node->op == IR_STACK ? "LOCAL" : node->op == IR_DATA ? "CONSTANT" : "GLOBAL";
}

static void print_type(printer *p, const ir_node *node)
{
    static const char *const names[IR_KINDS] = {"i8",  "u8",  "i16", "u16",
                                                "i32", "u32", "i64", "f32"};
    const ir_type type = node->type;
    if (type.kind == IR_PTR)
        fprintf(p->out, "%s u8 *", space_of(p, node));
    else if (type.lanes == 1)
        fputs(names[type.kind], p->out);
    else if (type.kind == IR_U32 && (type.lanes == 2 || type.lanes == 4))
        fprintf(p->out, "u32x%d", type.lanes);
    else
        ir_fail(p->module, "a GPU has no such vector");
}

static void print_value(printer *p, ir_val value)
{
    const ir_node *node = node_of(p, value);
    if (node->op != IR_CONST)
        fprintf(p->out, "v%d", value.id);
    else if (node->type.kind == IR_F32)
        fprintf(p->out, "AS_FLOAT(0x%" PRIx32 "u)", (uint32_t)node->imm);
    else if (node->type.kind == IR_U32)
        fprintf(p->out, "0x%" PRIx32 "u", (uint32_t)node->imm);
    else
        fprintf(p->out, node->imm < 0 ? "(%" PRId64 ")" : "%" PRId64, node->imm);
}

static void print_list(printer *p, const ir_val *values, int count)
{
    for (int i = 0; i < count; i++) {
        fputs(i ? ", " : "", p->out);
        print_value(p, values[i]);
    }
}

/* In a pattern, $0 to $3 are the node's arguments, $v its own value, $t its type, $i its immediate
 * and $s the address space of its first argument. */
static void print_pattern(printer *p, const ir_node *node, const char *pattern)
{
    for (const char *c = pattern; *c; c++) {
        if (*c != '$') {
            fputc(*c, p->out);
            continue;
        }
        switch (*++c) {
        case 'v': print_value(p, (ir_val){(int)(node - p->module->nodes)}); break;
        case 't': print_type(p, node); break;
        case 'i': fprintf(p->out, "%" PRId64, node->imm); break;
        case 's': fputs(space_of(p, node_of(p, node->arg[0])), p->out); break;
        default: print_value(p, node->arg[*c - '0']); break;
        }
    }
}

static const char *const patterns[IR_END + 1] = {
    [IR_STACK] = "SHARED($i); $t $v = shared;",
    [IR_DATA] = "$t $v = ($t)data + $i;",
    [IR_VAR] = "$t $v = $0;",
    [IR_GET] = "$t $v = $0;",
    [IR_SET] = "$0 = $1;",
    [IR_LOAD] = "$t $v = *($s $t *)($0 + $i);",
    [IR_STORE] = "*($s $t *)($0 + $i) = $1;",
    [IR_ADD] = "$t $v = $0 + $1;",
    [IR_SUB] = "$t $v = $0 - $1;",
    [IR_MUL] = "$t $v = $0 * $1;",
    [IR_DIV] = "$t $v = $0 / $1;",
    [IR_AND] = "$t $v = $0 & $1;",
    [IR_OR] = "$t $v = $0 | $1;",
    [IR_XOR] = "$t $v = $0 ^ $1;",
    [IR_SHL] = "$t $v = $0 << $1;",
    [IR_SHR] = "$t $v = $0 >> $1;",
    [IR_CHOOSE] = "$t $v = $0 < $1 ? $2 : $3;",
    [IR_CONVERT] = "$t $v = ($t)$0;",
    [IR_FOR] = "_Pragma(\"unroll 1\") for ($t $v = $0; $v < $1; $v += $i) {",
    [IR_IF_LESS] = "if ($0 < $1) {",
    [IR_ELSE] = "} else {",
    [IR_END] = "}",
};

static const char *pattern_of(const printer *p, const ir_node *node)
{
    static const char *const lanes[] = {"$t $v = $0.x;", "$t $v = $0.y;", "$t $v = $0.z;",
                                        "$t $v = $0.w;"};
    switch (node->op) {
    case IR_ARG:
        return node->type.kind == IR_PTR ? "$t $v = buffer$i + given.value[$i];"
                                         : "$t $v = given.value[$i];";
    case IR_LANE: return lanes[node->imm % 4];
    case IR_BITCAST:
        if (node->type.kind == IR_F32)
            return "$t $v = AS_FLOAT((u32)$0);";
        return node_of(p, node->arg[0])->type.kind == IR_F32 ? "$t $v = ($t)AS_BITS($0);"
                                                             : patterns[IR_CONVERT];
    default: return patterns[node->op];
    }
}

static int operand_count(const printer *p, const ir_node *call)
{
    int count = 0;
    while (p->module->lists[call->imm + count].id)
        count++;
    return count;
}

static void print_call(printer *p, const ir_node *node)
{
    const gpu_op_info *info = &gpu_ops[node->gpu];
    const int count = operand_count(p, node);
    print_pattern(p, node, info->has_result ? "$t $v; " : "");
    fprintf(p->out, "%s(", info->name);
    print_pattern(p, node, !info->has_result ? "" : count ? "$v, " : "$v");
    print_list(p, &p->module->lists[node->imm], count);
    fputs(");", p->out);
}

static void print_signature(printer *p, const ir_node *node)
{
    /* Registers can change hands only in a kernel that has a processor to itself. */
    bool alone = false;
    const ir_node *const end = p->module->nodes + p->module->count;
    for (const ir_node *next = node + 1; next < end && next->op != IR_FUNCTION; next++)
        alone |= next->op == IR_GPU && next->gpu == GPU_CLAIM_REGISTERS;
    fprintf(p->out, "\n%sKERNEL(%" PRId64 ", %d)\nvoid %s(", p->attribute, node->imm, alone,
            node->name);
    for (int i = 0; i < GPU_BUFFERS; i++)
        fprintf(p->out, "GLOBAL u8 *buffer%d, ", i);
    fputs("arguments given)\n{", p->out);
}

static void print_statement(printer *p, const ir_node *node)
{
    p->depth -= node->op == IR_ELSE || node->op == IR_END;
    fprintf(p->out, "%*s", 4 * p->depth, "");
    if (node->op == IR_FUNCTION) {
        print_signature(p, node);
    } else if (node->op == IR_GPU) {
        print_call(p, node);
    } else if (node->op == IR_VECTOR) {
        print_pattern(p, node, "$t $v = {");
        print_list(p, &p->module->lists[node->imm], node->type.lanes);
        fputs("};", p->out);
    } else if (pattern_of(p, node)) {
        print_pattern(p, node, pattern_of(p, node));
    } else {
        ir_fail(p->module, "a GPU has no such operation");
    }
    fputc('\n', p->out);
    p->depth += node->op == IR_FUNCTION || node->op == IR_FOR || node->op == IR_IF_LESS ||
                node->op == IR_ELSE;
}

/* `count` numbers from `first`, each between two texts, with commas. */
static void print_series(printer *p, const char *before, int first, int count, const char *after)
{
    for (int i = 0; i < count; i++)
        fprintf(p->out, "%s%s%d%s", i ? ", " : "", before, first + i, after);
}

/* One statement from the fence to the wait, so that the compiler can move no register in between.
 * A matrix descriptor counts in 16 bytes: the address, then at bit 16 the distance between core
 * matrices along the depth, and at bit 32 that along the tokens. */
static void define_warpgroup(printer *p, const char *types, int sums)
{
    fputs("p, ", p->out);
    print_series(p, "w", 0, WARPGROUP_WORDS, "");
    fputs(", ", p->out);
    print_series(p, "s", 0, sums, "");
    fputs(") do { i64 t = NEAR(p) >> 4 & 0x3fff | 8 << 16 | 128ll << 32; __syncwarp(); "
          "asm volatile(\"wgmma.fence.sync.aligned;\" \\\n",
          p->out);
    for (int step = 0; step < WARPGROUP_STEPS; step++) {
        fprintf(p->out, "    \"wgmma.mma_async.sync.aligned.m64n%dk16.%s {", 2 * sums, types);
        print_series(p, "%", 0, sums, "");
        fputs("}, {", p->out);
        print_series(p, "%", sums + 4 * step, 4, "");
        fprintf(p->out, "}, %%%d, 1, 1, 1, 0;\" \\\n", sums + WARPGROUP_WORDS + step);
    }
    fputs("    \"wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\" : ", p->out);
    print_series(p, "\"+f\"(s", 0, sums, ")");
    fputs(" : ", p->out);
    print_series(p, "\"r\"(w", 0, WARPGROUP_WORDS, ")");
    fputs(", ", p->out);
    print_series(p, "\"l\"(t + 16 * ", 0, WARPGROUP_STEPS, ")");
    fputs(" : \"memory\"); } while (0)\n", p->out);
}

static void print_fragments(printer *p, const matrix_unit *unit)
{
    print_series(p, "s", 0, unit->sums.words, "");
    fputs(", ", p->out);
    print_series(p, "w", 0, unit->weights.words, "");
    fputs(", ", p->out);
    print_series(p, "a", 0, unit->activations.words, "");
    if (unit->attribute)
        p->attribute = unit->attribute;
}

static void define_operation(printer *p, const ir_node *call)
{
    const gpu_op_info *info = &gpu_ops[call->gpu];
    const char *text = gpu_spelling(p->target, (gpu_op)call->gpu);
    if (!text) {
        ir_fail(p->module, "the target lacks an operation of the kernel");
        return;
    }
    fprintf(p->out, "#define %s(%s", info->name, info->has_result ? "r" : "");
    if (call->gpu >= GPU_WARPGROUP_F16) {
        define_warpgroup(p, text, operand_count(p, call) - 1 - WARPGROUP_WORDS);
        return;
    }
    if (!info->operands)
        print_fragments(p, call->gpu == GPU_MATRIX_I8 ? p->target->integer_unit : p->target->unit);
    for (const char *c = info->operands; c && *c; c++)
        fprintf(p->out, "%s%c", info->has_result || c > info->operands ? ", " : "", *c);
    fprintf(p->out, ") do { %s; } while (0)\n", text);
}

static void print_data(printer *p)
{
    fputs("DATA u32 data[] = {", p->out);
    for (int i = 0; i < p->module->data_size; i += 4) {
        uint32_t word;
        memcpy(&word, p->module->data + i, sizeof word);
        fprintf(p->out, "%s0x%" PRIx32 ",", i % 32 ? " " : "\n    ", word);
    }
    fputs("\n};\n", p->out);
}

static void print_module(printer *p)
{
    const ir_node *const nodes = p->module->nodes, *const end = nodes + p->module->count;
    const char *declarations = p->target->spellings->declarations;
    bool defined[GPU_OPS] = {0};
    fprintf(p->out, "#ifndef HOST_SHIM\n%s%s", gpu_prelude(p->target->dialect),
            declarations ? declarations : "");
    for (const ir_node *node = nodes; node < end; node++) {
        if (node->op == IR_GPU && !defined[node->gpu]) {
            define_operation(p, node);
            defined[node->gpu] = true;
        }
    }
    fprintf(p->out, "#endif\n\ntypedef struct {\n    i64 value[%d];\n} arguments;\n",
            GPU_ARGUMENTS);
    if (p->module->data_size)
        print_data(p);
    for (const ir_node *node = nodes + 1; node < end; node++)
        if (node->op != IR_CONST)
            print_statement(p, node);
}

char *gpu_print(ir_builder *module, const gpu_target *target)
{
    if (ir_finish(module))
        return NULL;
    char *text = NULL;
    size_t size;
    printer p = {module, target, open_memstream(&text, &size), 0, ""};
    if (p.out)
        print_module(&p);
    if (!p.out || (ferror(p.out) | fclose(p.out)))
        ir_fail(module, "out of memory");
    if (!module->error)
        return text;
    free(text);
    return NULL;
}
