/* Where the strings of a slab are, and loading them. */
#include "templates/gpu/decode.h"

static int string_words(int bytes)
{
    return bytes / 4 + bytes / 2 % 2 + bytes % 2;
}

int chunk_word_count(const gpu_layout *layout)
{
    return string_words(layout->own_bytes) + string_words(layout->shared_bytes);
}

ir_address string_part(ir_builder *b, const string_place *s, int offset)
{
    const int part = gpu_part_bytes(s->bytes, offset), start = offset - offset % part;
    return ir_at(ir_element(b, s->at.base, s->index, gpu_int(b, part)),
                 s->at.offset + (start * s->strings + s->past * part + offset % part));
}

int load_string(ir_builder *b, const string_place *s, ir_val *words)
{
    int count = 0;
    for (int offset = 0, part; offset < s->bytes; offset += part) {
        part = gpu_part_bytes(s->bytes, offset);
        const ir_address at = string_part(b, s, offset);
        const ir_type type =
            part < 4 ? ir_scalar(part == 1 ? IR_U8 : IR_U16) : (ir_type){IR_U32, part / 4};
        const ir_val loaded =
            s->once && part == 16
                ? gpu_apply1(b, GPU_STREAM, ir_immediate(b, IR_ADD, at.base, at.offset))
                : ir_load(b, type, at);
        for (int i = 0; i < type.lanes; i++)
            words[count++] = part > 4 ? ir_lane(b, loaded, i) : ir_convert(b, IR_U32, loaded);
    }
    return count;
}

static ir_val slabs_bytes(ir_builder *b, const gpu_layout *layout, ir_val slabs)
{
    return ir_immediate(b, IR_MUL, ir_convert(b, IR_I64, slabs), layout->slab_bytes);
}

ir_val panel_of(ir_builder *b, const gpu_layout *layout, ir_val matrix, ir_val slabs, ir_val row)
{
    const ir_val bytes = ir_immediate(b, IR_ADD, slabs_bytes(b, layout, slabs), layout->tail_bytes);
    return gpu_far(b, matrix, ir_immediate(b, IR_SHR, row, __builtin_ctz(PANEL_ROWS)), bytes);
}

ir_address exponent_of(ir_builder *b, const gpu_layout *layout, ir_val matrix, ir_val slabs,
                       ir_val row)
{
    const ir_val panel = panel_of(b, layout, matrix, slabs, row);
    const ir_val tail = ir_binary(b, IR_ADD, panel, slabs_bytes(b, layout, slabs));
    return ir_at(ir_binary(b, IR_ADD, tail, ir_immediate(b, IR_AND, row, PANEL_ROWS - 1)), 0);
}

void load_chunk(ir_builder *b, const gpu_layout *layout, const chunk_place *place,
                chunk_words *words)
{
    enum { STRINGS = SLAB_CHUNKS * PANEL_ROWS };
    const int step = gpu_row_step(layout);
    const ir_val of_row_0 = ir_immediate(b, IR_MUL, place->chunk, gpu_chunk_step(layout));
    const ir_val index = ir_element(b, of_row_0, place->row, gpu_int(b, step));
    const string_place own = {place->slab, layout->own_bytes,  STRINGS,
                              index,       step * place->past, place->once};
    const string_place shared = {ir_past(place->slab, (int64_t)STRINGS * layout->own_bytes),
                                 layout->shared_bytes, PANEL_ROWS, place->row, place->past};
    load_string(b, &shared, words->word + load_string(b, &own, words->word));
}

void decoder_seek(chunk_decoder *d, ir_builder *b, const gpu_layout *layout, ir_val matrix,
                  ir_val slabs, ir_val row, ir_val chunk)
{
    const ir_val panel = panel_of(b, layout, matrix, slabs, row);
    const ir_val slab = ir_immediate(b, IR_DIV, chunk, SLAB_CHUNKS);
    chunk_place place = {ir_at(gpu_far(b, panel, slab, ir_index(b, layout->slab_bytes)), 0)};
    place.row = ir_immediate(b, IR_AND, row, PANEL_ROWS - 1);
    place.chunk = ir_immediate(b, IR_AND, chunk, SLAB_CHUNKS - 1);
    chunk_words words;
    load_chunk(b, layout, &place, &words);
    chunk_start(d, b, layout, &words, place.chunk);
}
