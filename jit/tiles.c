#include "jit/tiles.h"

#include <string.h>

static void emit(ir_builder *b, primitive which, const ir_val operands[3])
{
    ir_emit(b, (ir_node){.op = IR_PRIMITIVE,
                         .primitive = which,
                         .arg = {{0}, operands[0], operands[1], operands[2]}});
}

/* AMX's description of the tiles: a palette, each tile's bytes as uint16, and each tile's rows. */
static void configure(const tile_set *set)
{
    uint8_t description[64] = {1};
    for (int i = 0; i < TILES; i++) {
        description[16 + 2 * i] = (uint8_t)set->shapes[i].bytes;
        description[48 + i] = (uint8_t)set->shapes[i].rows;
    }
    emit(set->b, PRIM_TILES_START, (ir_val[3]){ir_data(set->b, description, sizeof description)});
}

/* In the portable tiles. `row` is an IR_I64. */
static ir_address row_at(const tile_set *set, int tile, ir_val row)
{
    ir_builder *b = set->b;
    const int64_t bytes = b->target->vector_bytes;
    return ir_at(ir_element(b, set->memory, row, ir_index(b, bytes)),
                 bytes * tile * b->target->tile_rows);
}

tile_set tiles_start(ir_builder *b, const tile_shape shapes[TILES])
{
    const jit_target *target = b->target;
    tile_set set = {.b = b};
    memcpy(set.shapes, shapes, sizeof set.shapes);
    for (const tile_shape *s = shapes; s < shapes + TILES; s++)
        if (s->rows > target->tile_rows || s->bytes > target->vector_bytes || s->bytes % 4 ||
            !s->rows != !s->bytes)
            ir_fail(b, "the target has no tile of this shape");
    if (target_spelling(target, PRIM_TILES_START))
        configure(&set);
    else
        set.memory = ir_stack(b, (int64_t)TILES * target->tile_rows * target->vector_bytes);
    return set;
}

void tiles_end(const tile_set *set)
{
    if (!set->memory.id)
        emit(set->b, PRIM_TILES_END, (ir_val[3]){0});
}

/* Opens a loop. */
static ir_val each_row(const tile_set *set, int tile)
{
    if (!set->shapes[tile].rows)
        ir_fail(set->b, "a tile has no shape");
    return ir_repeat(set->b, ir_index(set->b, set->shapes[tile].rows));
}

void tile_zero(const tile_set *set, int tile)
{
    ir_builder *b = set->b;
    if (!set->memory.id) {
        emit(b, PRIM_TILE_ZERO, (ir_val[3]){ir_index(b, tile)});
        return;
    }
    ir_store(b, row_at(set, tile, each_row(set, tile)), ir_splat(b, IR_I32, 0));
    ir_end(b);
}

static void move(const tile_set *set, primitive which, int tile, ir_address at, int64_t stride)
{
    ir_builder *b = set->b;
    const ir_val start = ir_immediate(b, IR_ADD, at.base, at.offset);
    if (!set->memory.id) {
        emit(b, which, (ir_val[3]){start, ir_index(b, stride), ir_index(b, tile)});
        return;
    }
    const int bytes = set->shapes[tile].bytes;
    const ir_type unit =
        bytes == b->target->vector_bytes ? ir_vector(b, IR_U32) : ir_scalar(IR_U32);
    const ir_val row = each_row(set, tile);
    const ir_address inside = row_at(set, tile, row);
    const ir_address outside = ir_at(ir_element(b, start, row, ir_index(b, stride)), 0);
    const bool loads = which == PRIM_TILE_LOAD;
    for (int done = 0; done < bytes; done += ir_size(unit))
        ir_store(b, ir_past(loads ? inside : outside, done),
                 ir_load(b, unit, ir_past(loads ? outside : inside, done)));
    ir_end(b);
}

void tile_load(const tile_set *set, int tile, ir_address from, int64_t stride)
{
    move(set, PRIM_TILE_LOAD, tile, from, stride);
}

void tile_store(const tile_set *set, int tile, ir_address to, int64_t stride)
{
    move(set, PRIM_TILE_STORE, tile, to, stride);
}

void tile_multiply(const tile_set *set, primitive product, int sum, int left, int right)
{
    ir_builder *b = set->b;
    const tile_shape *s = set->shapes;
    if (sum == left || sum == right || left == right || s[sum].rows != s[left].rows ||
        s[sum].bytes != s[right].bytes || s[left].bytes != 4 * s[right].rows)
        ir_fail(b, "these tiles cannot be multiplied"); /* the instruction would fault */
    if (!set->memory.id) {
        emit(b, product == PRIM_DOT4 ? PRIM_TILE_DOT4 : PRIM_TILE_DOT2_BF16,
             (ir_val[3]){ir_index(b, sum), ir_index(b, left), ir_index(b, right)});
        return;
    }
    const ir_val row = each_row(set, sum);
    const ir_address sums = row_at(set, sum, row), factors = row_at(set, left, row);
    ir_val total = ir_load(b, ir_vector(b, IR_U32), sums);
    for (int k = 0; k < s[right].rows; k++) {
        const ir_val factor = ir_read(b, PRIM_BROADCAST, ir_past(factors, 4 * (int64_t)k));
        const ir_val other = ir_load(b, ir_vector(b, IR_U32), row_at(set, right, ir_index(b, k)));
        total = ir_accumulate(b, product, total, other, factor);
    }
    ir_store(b, sums, total);
    ir_end(b);
}
