/* Both directions are one bit permutation: each word written is an or of shifted and masked words
 * read. Packing takes all rows of a panel at once, and unpacking one by one, as a gather wants. */
#include "templates/pack.h"

#include <stdlib.h>

enum { MAX_BITS = 8 * FORMAT_MAX_BYTES };

typedef struct {
    ir_builder *b;
    const packed_layout *layout;
    int lanes;
    bool packing;
    ir_val rows[IR_MAX_LANES], panel; /* at the current block */
    ir_val lane;                      /* the row being unpacked */
    int origins[MAX_BITS];            /* for each bit written, the bit read, or -1 */
    ir_val loaded[FORMAT_MAX_BYTES];  /* the words read so far, by offset */
} mover;

ir_val load_word(ir_builder *b, ir_address at, int word_bytes)
{
    if (word_bytes == 4)
        return ir_load(b, ir_vector(b, IR_U32), at);
    return ir_read(b, word_bytes == 2 ? PRIM_LOAD_U16 : PRIM_LOAD_U8, at);
}

/* The file is moved in 4-byte words. The last overlaps its neighbour to stay inside the block. */
static int file_word(const mover *m, int byte)
{
    return (int)min_i64(byte & ~3, m->layout->file_bytes - 4);
}

static int word_holding(const mover *m, int bit)
{
    if (m->packing)
        return file_word(m, bit / 8);
    int offset = bit / 8;
    while (!m->layout->word_bytes[offset])
        offset--;
    return offset;
}

static ir_address in_panel(const mover *m, int offset)
{
    return ir_at(m->panel, (int64_t)offset * m->lanes);
}

static ir_val read_word(mover *m, int offset)
{
    if (m->loaded[offset].id)
        return m->loaded[offset];
    if (!m->packing) {
        const int bytes = m->layout->word_bytes[offset];
        const ir_val first = ir_element(m->b, m->panel, m->lane, ir_index(m->b, bytes));
        const ir_val word =
            ir_load(m->b, ir_unsigned(bytes), ir_at(first, in_panel(m, offset).offset));
        return m->loaded[offset] = ir_convert(m->b, IR_U32, word);
    }
    ir_val lanes[IR_MAX_LANES];
    for (int i = 0; i < m->lanes; i++)
        lanes[i] = ir_load(m->b, ir_scalar(IR_U32), ir_at(m->rows[i], offset));
    return m->loaded[offset] = ir_from_lanes(m->b, lanes, m->lanes);
}

/* Bits that come from the same word and move the same distance travel together. */
static ir_val assemble_word(mover *m, int offset, int bytes)
{
    const int *origin = &m->origins[8 * (ptrdiff_t)offset];
    ir_val word = {0};
    uint32_t done = 0;
    for (int bit = 0; bit < 8 * bytes; bit++) {
        if (origin[bit] < 0 || done >> bit & 1)
            continue;
        const int source = word_holding(m, origin[bit]);
        uint32_t mask = 0;
        for (int other = bit; other < 8 * bytes; other++)
            if (origin[other] - other == origin[bit] - bit &&
                word_holding(m, origin[other]) == source)
                mask |= 1u << other;
        const ir_val moved =
            shift_bits(m->b, read_word(m, source), bit - (origin[bit] - 8 * source));
        word = ir_combine(m->b, IR_OR, word, ir_immediate(m->b, IR_AND, moved, mask));
        done |= mask;
    }
    return word.id ? word : ir_const(m->b, (ir_type){IR_U32, m->packing ? m->lanes : 1}, 0);
}

static void pack_block(mover *m)
{
    ir_builder *b = m->b;
    for (int offset = 0, bytes; offset < m->layout->bytes; offset += bytes) {
        bytes = m->layout->word_bytes[offset];
        const ir_val word = assemble_word(m, offset, bytes);
        if (bytes == 4) {
            ir_store(b, in_panel(m, offset), word);
        } else {
            const ir_val on_top = ir_as(b, IR_I32, shift_bits(b, word, 32 - 8 * bytes));
            ir_write(b, bytes == 2 ? PRIM_STORE_I16 : PRIM_STORE_I8, in_panel(m, offset),
                     shift_bits(b, on_top, 8 * bytes - 32));
        }
    }
}

/* The next panel's rows follow in the file, and are too short for the hardware to prefetch. */
static void find_rows(mover *m, ir_val file, ir_val row_bytes, ir_val block)
{
    ir_builder *b = m->b;
    for (int i = 1; i < m->lanes; i++)
        m->rows[i] = ir_binary(b, IR_ADD, m->rows[i - 1], row_bytes);
    const int64_t share = (int64_t)m->layout->file_bytes * m->lanes;
    const ir_val next = ir_element(b, ir_element(b, file, row_bytes, ir_index(b, m->lanes)), block,
                                   ir_index(b, share));
    for (int offset = 0; offset < share; offset += 64)
        ir_read(b, PRIM_PREFETCH, ir_at(next, offset));
}

static void unpack_block(mover *m, ir_val row_bytes, ir_val first_row, ir_val rows)
{
    ir_builder *b = m->b;
    const ir_val row = ir_repeat(b, rows), to = ir_element(b, m->rows[0], row, row_bytes);
    m->lane = ir_binary(b, IR_ADD, first_row, row);
    for (int byte = 0; byte < m->layout->file_bytes; byte += 4)
        ir_store(b, ir_at(to, file_word(m, byte)), assemble_word(m, file_word(m, byte), 4));
    ir_end(b);
}

static void build_function(mover *m)
{
    ir_builder *b = m->b;
    ir_function(b, m->packing ? "pack" : "unpack");
    const ir_val file = ir_arg(b, IR_PTR, PACK_FILE), row_bytes = ir_arg(b, IR_I64, PACK_ROW_BYTES);
    const ir_val panel = ir_arg(b, IR_PTR, PACK_PANEL),
                 first_row = ir_arg(b, IR_I64, PACK_FIRST_ROW);
    const ir_val left_out = ir_arg(b, IR_I64, PACK_LEFT_OUT);
    const ir_val block = ir_repeat(b, ir_arg(b, IR_I64, PACK_BLOCKS));
    m->panel = ir_element(b, panel, block, ir_index(b, (int64_t)m->layout->bytes * m->lanes));
    m->rows[0] = ir_element(b, file, block, ir_index(b, m->layout->file_bytes));
    if (m->packing) {
        find_rows(m, file, row_bytes, block);
        pack_block(m);
    } else {
        unpack_block(m, row_bytes, first_row,
                     ir_binary(b, IR_SUB, ir_index(b, m->lanes), left_out));
    }
    ir_end(b);
    ir_end(b);
}

void pack_build(ir_builder *b, const packed_layout *layout)
{
    mover *both = calloc(2, sizeof *both);
    if (!both) {
        ir_fail(b, "out of memory");
        return;
    }
    mover *packer = &both[0], *unpacker = &both[1];
    layout_origins(layout, packer->origins);
    for (int bit = 0; bit < MAX_BITS; bit++)
        unpacker->origins[bit] = -1;
    for (int bit = 0; bit < 8 * layout->bytes; bit++)
        if (packer->origins[bit] >= 0)
            unpacker->origins[packer->origins[bit]] = bit;
    for (mover *m = both; m < both + 2; m++) {
        m->b = b;
        m->layout = layout;
        m->lanes = ir_vector(b, IR_U32).lanes;
        m->packing = m == packer;
        build_function(m);
    }
    free(both);
}
