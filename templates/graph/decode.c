/* A partial evaluator: whatever depends only on the element's place is worked out here for each
 * lane, and only what depends on the block's bytes becomes IR. */
#include "templates/graph/decode.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "jit/math.h"
#include "templates/numbers.h"
#include "templates/traits.h"

enum { MAX_LANES = IR_MAX_LANES / 4, SHORT_TABLE = 16 };

/* For each lane: the value of `i`, and the first byte of its block. */
typedef struct {
    int index[MAX_LANES], block[MAX_LANES];
} lane_places;

typedef struct {
    ir_val vector; /* int32 or float lanes; no value if `known` holds them */
    double known[MAX_LANES];
} lane_values;

typedef struct {
    ir_builder *b;
    const weight_format *format;
    ir_address start;
    int lanes, point_size; /* 0 if the format is no grid */
    lane_places last_places[FORMAT_MAX_FIELDS];
    ir_val last_value[FORMAT_MAX_FIELDS];
} decoder;

static int64_t number_bits(double number, bool real)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    return real ? (int64_t)bits : (int32_t)(int64_t)number;
}

static bool all_equal(const decoder *d, const double *numbers)
{
    for (int lane = 1; lane < d->lanes; lane++)
        if (numbers[lane] != numbers[0])
            return false;
    return true;
}

static ir_val constants(const decoder *d, ir_kind kind, const double *numbers)
{
    if (all_equal(d, numbers))
        return ir_splat(d->b, kind, number_bits(numbers[0], kind == IR_F32));
    ir_val lanes[MAX_LANES];
    for (int lane = 0; lane < d->lanes; lane++)
        lanes[lane] = ir_const(d->b, ir_scalar(kind), number_bits(numbers[lane], kind == IR_F32));
    return ir_from_lanes(d->b, lanes, d->lanes);
}

static ir_val as_vector(const decoder *d, const lane_values *x, ir_kind kind)
{
    if (!x->vector.id)
        return constants(d, kind, x->known);
    if (kind == IR_F32 && ir_type_of(d->b, x->vector).kind != IR_F32)
        return ir_apply1(d->b, PRIM_TO_FLOAT, x->vector);
    return ir_as(d->b, kind, x->vector);
}

static ir_val repeated(const decoder *d, ir_val scalar, int count)
{
    ir_val lanes[IR_MAX_LANES];
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = scalar;
    return ir_from_lanes(d->b, lanes, count);
}

/* `bytes` bytes, from 1 to 4, as a scalar. */
static ir_val read_scalar(const decoder *d, int byte, int bytes)
{
    static const ir_kind kinds[] = {[1] = IR_U8, [2] = IR_U16, [3] = IR_U16, [4] = IR_U32};
    const ir_val low = ir_load(d->b, ir_scalar(kinds[bytes]), ir_past(d->start, byte));
    const ir_val word = ir_convert(d->b, IR_U32, low);
    if (bytes != 3)
        return word;
    return ir_binary(d->b, IR_OR, word,
                     ir_immediate(d->b, IR_SHL, read_scalar(d, byte + 2, 1), 16));
}

/* Where each lane reads: `width` bits from bit `first` past the start. */
typedef struct {
    int first[MAX_LANES], width[MAX_LANES];
} bit_runs;

/* The size of the words if the lanes read neighbouring ones, else 0. */
static int word_stride(const decoder *d, const bit_runs *runs)
{
    const int bytes = runs->first[1] / 8 - runs->first[0] / 8;
    bool fits = bytes == 1 || bytes == 2 || bytes == 4;
    for (int lane = 0; lane < d->lanes && fits; lane++)
        fits = runs->first[lane] / 8 == runs->first[0] / 8 + lane * bytes &&
               (runs->first[lane] % 8 + runs->width[lane] + 7) / 8 == bytes;
    return fits ? bytes : 0;
}

/* For each lane, a word of `*bits` bits that holds its run, from `byte[lane]` on. */
static ir_val read_words(const decoder *d, const bit_runs *runs, int *byte, int *bits)
{
    int low = runs->first[0] / 8, high = 0, end[MAX_LANES];
    for (int lane = 0; lane < d->lanes; lane++) {
        byte[lane] = runs->first[lane] / 8;
        end[lane] = (runs->first[lane] + runs->width[lane] + 7) / 8;
        low = byte[lane] < low ? byte[lane] : low;
        high = end[lane] > high ? end[lane] : high;
    }
    const int stride = word_stride(d, runs);
    *bits = stride ? 8 * stride : 32;
    if (stride == 4)
        return ir_load(d->b, ir_vector(d->b, IR_U32), ir_past(d->start, low));
    if (stride)
        return ir_read(d->b, stride == 2 ? PRIM_LOAD_U16 : PRIM_LOAD_U8, ir_past(d->start, low));
    if (high - low <= 4) {
        for (int lane = 0; lane < d->lanes; lane++)
            byte[lane] = low;
        *bits = 8 * (high - low);
        return repeated(d, read_scalar(d, low, high - low), d->lanes);
    }
    ir_val words[MAX_LANES];
    for (int lane = 0; lane < d->lanes; lane++) {
        const int bytes = end[lane] - byte[lane];
        if (bytes > 4)
            ir_fail(d->b, "a format reads bits from more than four bytes at once");
        words[lane] = read_scalar(d, byte[lane], bytes < 4 ? bytes : 4);
    }
    return ir_from_lanes(d->b, words, d->lanes);
}

static ir_val read_runs(const decoder *d, const bit_runs *runs)
{
    int byte[MAX_LANES], bits;
    ir_val words = read_words(d, runs, byte, &bits);
    double shifts[MAX_LANES] = {0}, masks[MAX_LANES] = {0};
    bool masked = false;
    for (int lane = 0; lane < d->lanes; lane++) {
        shifts[lane] = runs->first[lane] - 8 * byte[lane];
        masks[lane] = (double)(((int64_t)1 << runs->width[lane]) - 1);
        masked |= shifts[lane] + runs->width[lane] < bits;
    }
    words = ir_binary(d->b, IR_SHR, words, constants(d, IR_U32, shifts));
    return masked ? ir_binary(d->b, IR_AND, words, constants(d, IR_U32, masks)) : words;
}

static lane_values evaluate(decoder *d, const expr *node, const lane_places *at);

static bit_runs locate_runs(decoder *d, const expr *node, const lane_places *at)
{
    const lane_values byte = evaluate(d, node->arg[0], at), bit = evaluate(d, node->arg[1], at),
                      width = evaluate(d, node->arg[2], at);
    bit_runs runs = {0};
    for (int lane = 0; lane < d->lanes; lane++) {
        runs.first[lane] = 8 * (at->block[lane] + (int)byte.known[lane]) + (int)bit.known[lane];
        runs.width[lane] = (int)width.known[lane];
    }
    return runs;
}

/* Whether the lanes read whole bytes, `width` bits each and `step` bits apart. */
static bool evenly_spaced(const decoder *d, const bit_runs *runs, int width, int step)
{
    bool found = runs->first[0] % 8 == 0;
    for (int lane = 0; lane < d->lanes; lane++)
        found &= runs->width[lane] == width && runs->first[lane] == runs->first[0] + step * lane;
    return found;
}

/* Float16 converts only from memory, so what does not lie there side by side takes a detour. */
static ir_val read_halves(decoder *d, const expr *source, const lane_places *at)
{
    ir_builder *b = d->b;
    const bit_runs runs = source->op == EXPR_BITS ? locate_runs(d, source, at) : (bit_runs){0};
    const ir_address first = ir_past(d->start, runs.first[0] / 8);
    if (evenly_spaced(d, &runs, 16, 16))
        return ir_read(b, PRIM_LOAD_F16, first);
    const ir_address detour = ir_at(ir_stack(b, 2 * (int64_t)d->lanes), 0);
    if (evenly_spaced(d, &runs, 16, 0)) {
        ir_store(b, detour, repeated(d, ir_load(b, ir_scalar(IR_U16), first), d->lanes));
    } else {
        const lane_values bits = evaluate(d, source, at);
        const ir_val on_top = ir_immediate(b, IR_SHL, as_vector(d, &bits, IR_I32), 16);
        ir_write(b, PRIM_STORE_I16, detour, ir_immediate(b, IR_SHR, on_top, 16));
    }
    return ir_read(b, PRIM_LOAD_F16, detour);
}

static ir_val look_up(ir_builder *b, const double *numbers, int count, bool real, ir_val index)
{
    uint32_t *entries = calloc((size_t)count, sizeof *entries);
    if (!entries) {
        ir_fail(b, "out of memory");
        return index;
    }
    for (int i = 0; i < count; i++)
        entries[i] = (uint32_t)number_bits(numbers[i], real);
    const ir_val found = ir_gather(b, ir_data(b, entries, 4 * (size_t)count), index);
    free(entries);
    return ir_as(b, real ? IR_F32 : IR_I32, found);
}

static ir_val field_values(decoder *d, const format_field *field, const lane_places *at)
{
    if (field->kind == FIELD_F16)
        return read_halves(d, field->source, at);
    if (field->kind == FIELD_SIGNED && field->bits == 8 && field->source->op == EXPR_BITS) {
        const bit_runs runs = locate_runs(d, field->source, at);
        if (evenly_spaced(d, &runs, 8, 8))
            return ir_read(d->b, PRIM_LOAD_I8, ir_past(d->start, runs.first[0] / 8));
    }
    const lane_values source = evaluate(d, field->source, at);
    return field_numbers(d->b, field, as_vector(d, &source, IR_I32));
}

/* Each element's own sign, out of those of its run of eight. */
static ir_val own_sign(const decoder *d, ir_val signs, const lane_places *elements)
{
    double shifts[MAX_LANES] = {0};
    for (int lane = 0; lane < d->lanes; lane++)
        shifts[lane] = 31 - elements->index[lane] % 8;
    const ir_val on_top = ir_binary(d->b, IR_SHL, signs, constants(d, IR_I32, shifts));
    return ir_immediate(d->b, IR_OR, ir_immediate(d->b, IR_SHR, on_top, 31), 1);
}

static ir_val read_field(decoder *d, int which, const lane_places *elements)
{
    const format_field *field = &d->format->fields[which];
    lane_places at = *elements;
    for (int lane = 0; lane < d->lanes; lane++)
        at.index[lane] = at.index[lane] * field->count / d->format->elements;
    if (!d->last_value[which].id || memcmp(&at, &d->last_places[which], sizeof at) != 0) {
        d->last_value[which] = field_values(d, field, &at);
        d->last_places[which] = at;
    }
    const ir_val value = d->last_value[which];
    return field->kind == FIELD_SIGNS7 ? own_sign(d, value, elements) : value;
}

static ir_val read_digits(decoder *d, const expr *node, const lane_places *at)
{
    ir_builder *b = d->b;
    const lane_values byte = evaluate(d, node->arg[0], at), place = evaluate(d, node->arg[1], at);
    bit_runs runs = {0};
    double powers[MAX_LANES] = {0};
    for (int lane = 0; lane < d->lanes; lane++) {
        runs.first[lane] = 8 * (at->block[lane] + (int)byte.known[lane]);
        runs.width[lane] = 8;
        powers[lane] = round(pow(3, place.known[lane]));
    }
    const ir_val bytes = read_runs(d, &runs);
    const ir_val moved = ir_binary(b, IR_MUL, bytes, constants(d, IR_U32, powers));
    return ir_immediate(b, IR_SHR, ir_immediate(b, IR_MUL, ir_immediate(b, IR_AND, moved, 255), 3),
                        8);
}

/* 1 where the int32 is negative, else 0. */
static ir_val is_negative(ir_builder *b, ir_val x)
{
    return ir_immediate(b, IR_SHR, ir_as(b, IR_U32, x), 31);
}

static ir_val is_not_zero(ir_builder *b, ir_val x)
{
    return is_negative(b, ir_binary(b, IR_OR, x, ir_binary(b, IR_SUB, ir_splat(b, IR_U32, 0), x)));
}

static ir_val apply(ir_builder *b, expr_op op, ir_val x, ir_val y)
{
    static const ir_op direct[] = {[EXPR_ADD] = IR_ADD, [EXPR_SUB] = IR_SUB, [EXPR_MUL] = IR_MUL,
                                   [EXPR_DIV] = IR_DIV, [EXPR_SHL] = IR_SHL, [EXPR_SHR] = IR_SHR,
                                   [EXPR_AND] = IR_AND, [EXPR_OR] = IR_OR,   [EXPR_XOR] = IR_XOR};
    switch (op) {
    case EXPR_MOD:
        return ir_binary(b, IR_SUB, x, ir_binary(b, IR_MUL, ir_binary(b, IR_DIV, x, y), y));
    case EXPR_LESS: return is_negative(b, ir_binary(b, IR_SUB, x, y));
    case EXPR_AT_MOST: return ir_immediate(b, IR_XOR, apply(b, EXPR_LESS, y, x), 1);
    case EXPR_EQUAL: return ir_immediate(b, IR_XOR, is_not_zero(b, ir_binary(b, IR_XOR, x, y)), 1);
    default: return ir_binary(b, direct[op], x, y);
    }
}

static lane_values binary(decoder *d, const expr *node, const lane_places *at)
{
    lane_values x = evaluate(d, node->arg[0], at);
    const lane_values y = evaluate(d, node->arg[1], at);
    if (x.vector.id || y.vector.id) {
        const ir_kind kind = node->real ? IR_F32 : IR_U32;
        const ir_val left = as_vector(d, &x, kind);
        return (lane_values){apply(d->b, node->op, left, as_vector(d, &y, kind))};
    }
    for (int lane = 0; lane < d->lanes; lane++) {
        const double left = x.known[lane], right = y.known[lane];
        x.known[lane] = !node->real ? (double)expr_apply(node->op, (int64_t)left, (int64_t)right)
                        : node->op == EXPR_MUL ? left * right
                        : node->op == EXPR_ADD ? left + right
                                               : left - right;
    }
    return x;
}

/* A branch may be wrong for the lanes that do not take it, so those borrow another's place. */
static lane_values branch(decoder *d, const expr *node, const lane_places *at,
                          const lane_values *test, bool taken)
{
    lane_places safe = *at;
    int model = 0;
    while (!test->vector.id && (test->known[model] != 0) != taken)
        model++;
    for (int lane = 0; lane < d->lanes && !test->vector.id; lane++)
        if ((test->known[lane] != 0) != taken)
            safe.index[lane] = at->index[model];
    return evaluate(d, node->arg[taken ? 1 : 2], &safe);
}

static lane_values choose(decoder *d, const expr *node, const lane_places *at)
{
    ir_builder *b = d->b;
    lane_values test = evaluate(d, node->arg[0], at);
    for (int lane = 0; lane < d->lanes; lane++)
        test.known[lane] = test.known[lane] != 0;
    if (!test.vector.id && all_equal(d, test.known))
        return branch(d, node, at, &test, test.known[0] != 0);
    lane_values yes = branch(d, node, at, &test, true);
    const lane_values no = branch(d, node, at, &test, false);
    if (!test.vector.id && !yes.vector.id && !no.vector.id) {
        for (int lane = 0; lane < d->lanes; lane++)
            yes.known[lane] = test.known[lane] != 0 ? yes.known[lane] : no.known[lane];
        return yes;
    }
    const ir_kind kind = node->real ? IR_F32 : IR_U32;
    const ir_val unless = ir_immediate(b, IR_SUB, is_not_zero(b, as_vector(d, &test, IR_U32)), 1);
    const ir_val first = ir_as(b, IR_U32, as_vector(d, &yes, kind));
    const ir_val change = ir_binary(b, IR_XOR, first, ir_as(b, IR_U32, as_vector(d, &no, kind)));
    return (lane_values){
        ir_as(b, kind, ir_binary(b, IR_XOR, first, ir_binary(b, IR_AND, change, unless)))};
}

/* A point's entries are neighbours, so one load fetches them. It starts where that puts them in
 * their lanes. */
static ir_val load_points(const decoder *d, const format_table *table, ir_val index)
{
    ir_builder *b = d->b;
    const size_t size = (size_t)table->count + 2 * (size_t)MAX_LANES;
    int8_t *entries = calloc(size, 1);
    if (!entries) {
        ir_fail(b, "out of memory");
        return index;
    }
    for (int i = 0; i < table->count; i++)
        entries[MAX_LANES + i] = (int8_t)d->format->entries[table->first + i];
    const ir_val data = ir_data(b, entries, size);
    free(entries);
    ir_val found = {0};
    for (int first = 0; first < d->lanes; first += d->point_size) {
        const ir_val start = ir_convert(b, IR_I64, ir_lane(b, index, first));
        const ir_val point =
            ir_read(b, PRIM_LOAD_I8, ir_at(ir_binary(b, IR_ADD, data, start), MAX_LANES - first));
        found = first ? ir_select_negative(b, ir_lane_numbers(b, -first), found, point) : point;
    }
    return found;
}

static lane_values table_entry(decoder *d, const expr *node, const lane_places *at)
{
    const format_table *table = &d->format->tables[node->which];
    lane_values index = evaluate(d, node->arg[0], at);
    if (d->point_size)
        return (lane_values){load_points(d, table, index.vector)};
    if (index.vector.id && table->count <= SHORT_TABLE) {
        const ir_val floats = look_up_floats(d->b, d->format, table, SHORT_TABLE, index.vector);
        if (table->real || fmax(table->high, -table->low) < 1 << 22)
            return (lane_values){table->real ? floats : ir_apply1(d->b, PRIM_ROUND, floats)};
    }
    if (index.vector.id)
        return (lane_values){look_up(d->b, d->format->entries + table->first, table->count,
                                     table->real, index.vector)};
    for (int lane = 0; lane < d->lanes; lane++)
        index.known[lane] = d->format->entries[table->first + (int)index.known[lane]];
    return index;
}

static lane_values evaluate(decoder *d, const expr *node, const lane_places *at)
{
    lane_values result = {0};
    switch (node->op) {
    case EXPR_NUMBER:
    case EXPR_INDEX:
        for (int lane = 0; lane < d->lanes; lane++)
            result.known[lane] = node->op == EXPR_INDEX ? at->index[lane] : node->number;
        return result;
    case EXPR_FIELD: return (lane_values){read_field(d, node->which, at)};
    case EXPR_TABLE: return table_entry(d, node, at);
    case EXPR_DIGIT: return (lane_values){read_digits(d, node, at)};
    case EXPR_CHOOSE: return choose(d, node, at);
    case EXPR_BITS: {
        const bit_runs runs = locate_runs(d, node, at);
        return (lane_values){read_runs(d, &runs)};
    }
    default: return binary(d, node, at);
    }
}

void decode_vectors(ir_builder *b, const weight_format *format, ir_address block, int first,
                    int count, ir_val *vectors)
{
    decoder d = {.b = b, .format = format, .start = block, .lanes = ir_vector(b, IR_F32).lanes};
    format_traits traits;
    d.point_size = traits_derive(format, &traits) ? 0 : traits.point_size;
    for (int i = 0; i < count; i++) {
        lane_places at = {0};
        for (int lane = 0; lane < d.lanes; lane++) {
            const int element = first + i * d.lanes + lane;
            at.index[lane] = element % format->elements;
            at.block[lane] = element / format->elements * format->bytes;
        }
        const lane_values weights = evaluate(&d, format->weight, &at);
        vectors[i] = as_vector(&d, &weights, IR_F32);
    }
}
