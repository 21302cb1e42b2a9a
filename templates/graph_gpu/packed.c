/* Rows of packed weights that an index picks. A block takes a row, and a thread decodes one chunk
 * at a time, with the matmul's decoder. */
#include "templates/gpu/decode.h"
#include "templates/graph_gpu/parts.h"

enum { GATHER_THREADS = 64 };

#define PICKED_ROW(b, name, place)                                                                 \
    row_address(b, offsetof(picked_table, name), offsetof(picked_table, name##_stride), place)

static ir_val read_index(ir_builder *b, const ir_val place[3])
{
    const ir_address at = ir_at(PICKED_ROW(b, index, place), 0);
    const ir_val index = ir_var(b, ir_convert(b, IR_I64, ir_load(b, ir_scalar(IR_I32), at)));
    ir_if_less(b, gpu_int(b, 0), TABLE_COUNT(b, picked_table, wide_index));
    ir_set(b, index, ir_load(b, ir_scalar(IR_I64), at));
    ir_end(b);
    return ir_get(b, index);
}

/* There is a branch for each run of columns that exist together. */
static void store_chunk(chunk_decoder *d, ir_val floats, ir_val first, ir_val cols)
{
    ir_builder *b = d->b;
    const int run = d->layout->traits.format->elements % CHUNK ? 1 : CHUNK;
    const ir_val left = ir_binary(b, IR_SUB, cols, first);
    const ir_address at = word_at(b, floats, first, 4);
    ir_val weights[CHUNK];
    for (int i = 0; i < CHUNK; i++)
        weights[i] = chunk_weight(d, i);
    for (int done = 0; done < CHUNK; done += run) {
        ir_if_less(b, gpu_int(b, done), left);
        for (int64_t i = done; i < done + run; i++)
            ir_store(b, ir_past(at, 4 * i), weights[i]);
        ir_end(b);
    }
}

void gpu_picked_build(ir_builder *b, const gpu_layout *layout)
{
    ir_val place[3];
    open_kernel(b, "gather", GATHER_THREADS, sizeof(picked_table));
    place_row(b, offsetof(picked_table, rows), gpu_apply0(b, GPU_BLOCK_X), place);
    const ir_val index = read_index(b, place), output = PICKED_ROW(b, output, place);
    const ir_val limit = ir_convert(b, IR_I64, TABLE_COUNT(b, picked_table, limit));
    const ir_val sound = check_index(b, index, limit, offsetof(picked_table, fault));
    const ir_val cols = ir_binary(b, IR_MUL, TABLE_COUNT(b, picked_table, cols), sound);
    const ir_val slabs = ir_immediate(b, IR_DIV, ir_immediate(b, IR_ADD, cols, SLAB - 1), SLAB);
    const ir_val weights = TABLE_POINTER(b, picked_table, weights);
    const ir_val row = ir_convert(b, IR_I32, index);
    const ir_val start = ir_immediate(b, IR_MUL, gpu_apply0(b, GPU_THREAD), CHUNK);
    const ir_val first = ir_for(b, start, cols, (int64_t)CHUNK * GATHER_THREADS);
    chunk_decoder decoder;
    decoder_seek(&decoder, b, layout, weights, slabs, row, ir_immediate(b, IR_DIV, first, CHUNK));
    store_chunk(&decoder, output, first, cols);
    ir_end(b);
    close_kernel(b);
}

gpu_launch gpu_gather_launch(const picked_table *table)
{
    return (gpu_launch){"gather", {table->rows.count, 1, 1}, GATHER_THREADS};
}
