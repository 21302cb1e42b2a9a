#include <string.h>

#include "runtime/launch.h"
#include "templates/pack.h"

/* Bytes that a thread takes at a time. Two threads would both clear a new huge page that they
 * share.
 */
enum { SMALL_TURN = 1 << 16, HUGE_TURN = 1 << 21 };

typedef struct {
    const packed_matrix *matrix;
    kernel_function *move;
    const uint8_t *source; /* the file's bytes when packing */
    uint8_t *destination;  /* the file's bytes when unpacking */
    int64_t row_stride;    /* in the file */
} pack_work;

static int64_t file_row_bytes(const packed_matrix *m)
{
    return format_row_bytes(m->layout->traits.format, m->cols);
}

static void move_blocks(const pack_work *w, const uint8_t *file, int64_t row_bytes,
                        const uint8_t *packed, int64_t blocks)
{
    w->move((kernel_arg[PACK_ARGS]){[PACK_FILE].pointer = file,
                                    [PACK_ROW_BYTES].number = row_bytes,
                                    [PACK_PANEL].pointer = packed,
                                    [PACK_BLOCKS].number = blocks});
}

/* A block that lacks rows or columns goes through a whole one, filled with zeros. */
static void move_ragged_block(const pack_work *w, int64_t offset, int64_t row_bytes, int64_t rows,
                              int64_t bytes, const uint8_t *packed)
{
    uint8_t whole[IR_MAX_LANES / 4 * FORMAT_MAX_BYTES];
    const int64_t stride = w->matrix->layout->file_bytes;
    memset(whole, 0, (size_t)(stride * w->matrix->lanes));
    for (int64_t row = 0; w->source && row < rows; row++)
        memcpy(whole + row * stride, w->source + offset + row * row_bytes, (size_t)bytes);
    move_blocks(w, whole, stride, packed, 1);
    for (int64_t row = 0; w->destination && row < rows; row++)
        memcpy(w->destination + offset + row * row_bytes, whole + row * stride, (size_t)bytes);
}

static void move_panel(const void *work, int64_t panel)
{
    const pack_work *w = work;
    const packed_matrix *m = w->matrix;
    const int64_t row_bytes = file_row_bytes(m);
    const int64_t stride = w->row_stride;
    const int64_t rows = min_i64(m->rows - panel * m->lanes, m->lanes),
                  offset = panel * m->lanes * stride;
    const int64_t whole = rows == m->lanes ? m->cols / m->layout->elements : 0,
                  block = m->layout->file_bytes;
    const uint8_t *packed = m->bytes + panel * matrix_panel_bytes(m);
    move_blocks(w, (w->source ? w->source : w->destination) + offset, stride, packed, whole);
    for (int64_t i = whole; i * block < row_bytes; i++)
        move_ragged_block(w, offset + i * block, stride, rows,
                          min_i64(row_bytes - i * block, block),
                          packed + i * m->layout->bytes * m->lanes);
}

void pack_alone(kernel_function *pack, const packed_matrix *matrix, const uint8_t *file,
                int64_t row_stride)
{
    const pack_work w = {matrix, pack, file, .row_stride = row_stride};
    for (int64_t panel = 0; panel < ceil_div(matrix->rows, matrix->lanes); panel++)
        move_panel(&w, panel);
}

void unpack_row(kernel_function *unpack, const packed_matrix *matrix, int64_t row, void *file)
{
    unpack((kernel_arg[PACK_ARGS]){
        [PACK_FILE].pointer = file,
        [PACK_PANEL].pointer = matrix->bytes + row / matrix->lanes * matrix_panel_bytes(matrix),
        [PACK_BLOCKS].number = ceil_div(matrix->cols, matrix->layout->elements),
        [PACK_FIRST_ROW].number = row % matrix->lanes,
        [PACK_LEFT_OUT].number = matrix->lanes - 1});
}

static void move_matrix(thread_pool *pool, pack_work *w)
{
    const packed_matrix *m = w->matrix;
    const int64_t panels = ceil_div(m->rows, m->lanes), threads = pool_threads(pool),
                  turn = matrix_bytes(m) < (size_t)threads * HUGE_TURN ? SMALL_TURN : HUGE_TURN;
    w->row_stride = file_row_bytes(m);
    if (matrix_bytes(m) > SMALL_TURN)
        pool_for(pool, panels, ceil_div(turn, matrix_panel_bytes(m)), move_panel, w);
    else
        for (int64_t panel = 0; panel < panels; panel++)
            move_panel(w, panel);
}

void launch_pack(thread_pool *pool, const code_module *packer, const packed_matrix *matrix,
                 const void *file)
{
    move_matrix(pool, &(pack_work){matrix, module_function(packer, "pack"), .source = file});
}

void launch_unpack(thread_pool *pool, const code_module *packer, const packed_matrix *matrix,
                   void *file)
{
    move_matrix(pool, &(pack_work){matrix, module_function(packer, "unpack"), .destination = file});
}
