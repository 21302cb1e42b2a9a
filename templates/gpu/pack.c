/* Both directions are one small kernel and a table. A thread makes one byte, as a weighted sum of
 * bits that it reads. The bus from the host is slower than that. */
#include "templates/gpu/pack.h"

#include <stdlib.h>

#include "templates/gpu/decode.h"

enum { ARG_ROWS = GPU_BUFFERS, ARG_ROW_BYTES, ARG_SLABS };
enum { THREADS = 128, MAX_TERMS = 2 * BYTE_DIGITS };

/* A term is a word of these fields. The bit is one of the byte, or if there is a power of three,
 * one of that digit of the byte. A byte whose first term is of digits is a fraction of 256. */
enum { TERM_BYTE = 0, TERM_BIT = 12, TERM_OF_DIGITS = 15, TERM_POWER = 16, TERM_WEIGHT = 24 };

/* The bytes of one row for a period: in the file, or as each slab's own strings and shared one. */
typedef struct {
    int bytes, terms; /* the most that one byte has */
    uint8_t used[MAX_PERIOD];
    uint32_t term[MAX_PERIOD][MAX_TERMS];
} recipe;

typedef struct {
    const gpu_layout *layout;
    recipe packed, file;
    bool restored[8 * MAX_PERIOD * 2]; /* each bit, or digit's bit, of the file is set once */
} recipes;

static int row_slab_bytes(const gpu_layout *l)
{
    return l->slab_bytes / PANEL_ROWS;
}

/* A bit of a byte, or if `digit` is set, a bit of its digit at `place`. */
typedef struct {
    int byte, bit;
    bool digit;
    int place;
} location;

/* Where a bit of the value that covers an element of the period is, among the row's packed bytes.
 */
static location packed_bit(const gpu_layout *l, const format_field *field, int element, int bit)
{
    const slab_field *placed = &l->fields[field - l->traits.format->fields];
    const int slab = row_slab_bytes(l) * (element / SLAB),
              shared = slab + SLAB_CHUNKS * l->own_bytes;
    const int chunk = element % SLAB / CHUNK, own = slab + chunk * l->own_bytes,
              i = element % CHUNK;
    if (field->ternary && i < WORD_DIGITS)
        return (location){own + i % 4, bit, true, i / 4};
    if (field->ternary && i < BYTES_DIGITS)
        return (location){own + 4 + i % 2, bit, true, (i - WORD_DIGITS) / 2};
    const int index = (placed->run > CHUNK ? element % SLAB : i) / placed->run;
    int at = placed->first + index * field->bits + bit;
    if (field->ternary) {
        at = 8 * DIGIT_BYTES + 2 * (i - BYTES_DIGITS) + bit;
    } else if (l->in_steps && field == l->traits.code) {
        const int along = i / STEP * field->bits + bit;
        at = along / 8 * 32 + i % STEP * 8 + along % 8;
    }
    if (placed->run <= CHUNK && at < 8 * l->own_bytes)
        return (location){own + at / 8, at % 8};
    if (placed->run <= CHUNK)
        at += chunk * l->odd_bits - 8 * l->own_bytes;
    return (location){shared + at / 8, at % 8};
}

static location file_bit(const weight_format *format, const format_field *field, int element,
                         int bit)
{
    const int value = field->first + element % format->elements * field->count / format->elements;
    const int block = element / format->elements * format->bytes;
    if (field->ternary)
        return (location){block + format->digits[value].byte, bit, true,
                          format->digits[value].place};
    return (location){block + format->origins[value][bit] / 8, format->origins[value][bit] % 8};
}

static void add_term(recipe *r, location to, location from)
{
    static const uint32_t powers[BYTE_DIGITS] = {1, 3, 9, 27, 81};
    const uint32_t weight = (to.digit ? powers[BYTE_DIGITS - 1 - to.place] : 1) << to.bit;
    r->term[to.byte][r->used[to.byte]++] =
        (uint32_t)(from.byte | from.bit << TERM_BIT | to.digit << TERM_OF_DIGITS) |
        from.digit * powers[from.place] << TERM_POWER | weight << TERM_WEIGHT;
    r->terms = (int)max_i64(r->terms, r->used[to.byte]);
}

static void trace_bit(recipes *r, const format_field *field, int element, int bit)
{
    const location packed = packed_bit(r->layout, field, element, bit);
    const location file = file_bit(r->layout->traits.format, field, element, bit);
    add_term(&r->packed, packed, file);
    bool *restored = &r->restored[16 * file.byte + 2 * file.place + file.bit];
    if (!*restored)
        add_term(&r->file, file, packed);
    *restored = true;
}

static void trace(recipes *r)
{
    const gpu_layout *l = r->layout;
    const weight_format *format = l->traits.format;
    r->packed.bytes = l->period / SLAB * row_slab_bytes(l);
    r->file.bytes = (int)format_row_bytes(format, l->period);
    for (int f = 0; f < format->field_count; f++)
        for (int element = 0; element < l->period; element += l->fields[f].run)
            for (int bit = 0; bit < (format->fields[f].ternary ? 2 : format->fields[f].bits); bit++)
                trace_bit(r, &format->fields[f], element, bit);
}

/* For each packed byte of a period: its offset from the period's start for row 0, and from bit 24
 * on the distance between rows. */
static ir_val scatter_table(ir_builder *b, const gpu_layout *l, int bytes)
{
    uint32_t table[MAX_PERIOD];
    const int all_own = SLAB_CHUNKS * l->own_bytes;
    for (int i = 0; i < bytes; i++) {
        const int in_slab = i % row_slab_bytes(l), shared = in_slab >= all_own;
        const int byte = shared ? in_slab - all_own : in_slab % l->own_bytes;
        const int part = gpu_part_bytes(shared ? l->shared_bytes : l->own_bytes, byte);
        const int start = byte - byte % part, strings = shared ? 1 : SLAB_CHUNKS;
        const int offset =
            i / row_slab_bytes(l) * l->slab_bytes + start * strings * PANEL_ROWS +
            (shared ? all_own * PANEL_ROWS : in_slab / l->own_bytes * gpu_chunk_step(l) * part);
        const int distance = part * (shared ? 1 : gpu_row_step(l));
        table[i] = (uint32_t)(offset + byte % part) | (uint32_t)distance << 24;
    }
    return ir_data(b, table, (size_t)bytes * sizeof *table);
}

/* One row's bytes of one period, on both sides. */
typedef struct {
    ir_builder *b;
    bool packing, ternary;
    ir_val file, file_left; /* bytes from there to the row's end */
    ir_val slabs, packed_left, panel_row, scatter;
} mover;

static ir_val table_word(ir_builder *b, ir_val table, ir_val index)
{
    return ir_load(b, ir_scalar(IR_I32), ir_at(ir_element(b, table, index, gpu_int(b, 4)), 0));
}

static ir_val bits_of(ir_builder *b, ir_val word, int first, int count)
{
    return ir_immediate(b, IR_AND, ir_immediate(b, IR_SHR, word, first), (1 << count) - 1);
}

static ir_address byte_at(const mover *m, bool in_file, ir_val index)
{
    ir_builder *b = m->b;
    if (in_file)
        return ir_at(ir_binary(b, IR_ADD, m->file, index), 0);
    const ir_val entry = table_word(b, m->scatter, index);
    const ir_val first_row = ir_binary(b, IR_ADD, m->slabs, bits_of(b, entry, 0, 24));
    return ir_at(ir_element(b, first_row, m->panel_row, bits_of(b, entry, 24, 7)), 0);
}

static void add_read_term(const mover *m, ir_val term, ir_val sum)
{
    ir_builder *b = m->b;
    const ir_val index = bits_of(b, term, TERM_BYTE, TERM_BIT);
    ir_if_less(b, index, m->packing ? m->file_left : m->packed_left);
    const ir_address from = byte_at(m, m->packing, index);
    ir_val byte = ir_convert(b, IR_I32, ir_load(b, ir_scalar(IR_U8), from));
    if (m->ternary) {
        const ir_val power = bits_of(b, term, TERM_POWER, 8);
        const ir_val rest = bits_of(b, ir_binary(b, IR_MUL, byte, power), 0, 8);
        const ir_val digit = bits_of(b, ir_immediate(b, IR_MUL, rest, 3), 8, 2);
        byte = ir_choose(b, gpu_int(b, 0), power, digit, byte);
    }
    const ir_val bit = bits_of(b, ir_binary(b, IR_SHR, byte, bits_of(b, term, TERM_BIT, 3)), 0, 1);
    ir_advance(b, sum, ir_binary(b, IR_MUL, bit, bits_of(b, term, TERM_WEIGHT, 8)));
    ir_end(b);
}

static ir_val make_byte(const mover *m, const recipe *r, ir_val index)
{
    ir_builder *b = m->b;
    const ir_val table = ir_data(b, r->term, (size_t)r->bytes * sizeof *r->term);
    const ir_val terms = ir_element(b, table, index, gpu_int(b, sizeof *r->term));
    const ir_val variable = ir_var(b, gpu_int(b, 0));
    const ir_val term = ir_for(b, gpu_int(b, 0), gpu_int(b, r->terms), 1);
    add_read_term(m, table_word(b, terms, term), variable);
    ir_end(b);
    const ir_val sum = ir_get(b, variable);
    if (!m->ternary)
        return sum;
    /* The least byte with these digits, which is the one that a quantizer writes. */
    const ir_val scaled = ir_immediate(b, IR_ADD, ir_immediate(b, IR_MUL, sum, 256), 242);
    const ir_val fraction = ir_immediate(b, IR_DIV, scaled, 243);
    const ir_val of_digits = bits_of(b, table_word(b, terms, gpu_int(b, 0)), TERM_OF_DIGITS, 1);
    return ir_choose(b, gpu_int(b, 0), of_digits, fraction, sum);
}

static void find_period(mover *m, const recipes *r, ir_val row, ir_val period)
{
    ir_builder *b = m->b;
    const gpu_layout *l = r->layout;
    const ir_val row_bytes = ir_arg(b, IR_I64, ARG_ROW_BYTES), slabs = gpu_count(b, ARG_SLABS);
    const ir_val done = ir_immediate(b, IR_MUL, period, r->file.bytes);
    const ir_val file = gpu_far(b, ir_arg(b, IR_PTR, GPU_PACK_FILE), row, row_bytes);
    m->file = ir_binary(b, IR_ADD, file, done);
    const ir_val left = ir_binary(b, IR_SUB, ir_convert(b, IR_I32, row_bytes), done);
    m->file_left = ir_choose(b, row, gpu_count(b, ARG_ROWS), left, gpu_int(b, 0));

    const ir_val slab = ir_immediate(b, IR_MUL, period, l->period / SLAB);
    const ir_val panel = panel_of(b, l, ir_arg(b, IR_PTR, GPU_PACK_PANELS), slabs, row);
    m->slabs = gpu_far(b, panel, slab, ir_index(b, l->slab_bytes));
    m->packed_left = ir_immediate(b, IR_MUL, ir_binary(b, IR_SUB, slabs, slab), row_slab_bytes(l));
    m->panel_row = ir_immediate(b, IR_AND, row, PANEL_ROWS - 1);
    m->scatter = scatter_table(b, l, r->packed.bytes);
}

static void build_function(ir_builder *b, const recipes *r, bool packing)
{
    const recipe *made = packing ? &r->packed : &r->file;
    mover m = {.b = b, .packing = packing, .ternary = r->layout->traits.code->ternary};
    gpu_function(b, packing ? "pack" : "unpack", THREADS);
    const ir_val thread = gpu_apply0(b, GPU_THREAD), row = gpu_apply0(b, GPU_BLOCK_Y);
    const ir_val byte = ir_element(b, thread, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, THREADS));
    const ir_val period = ir_immediate(b, IR_DIV, byte, made->bytes);
    const ir_val index = ir_element(b, byte, period, gpu_int(b, -made->bytes));
    find_period(&m, r, row, period);
    ir_if_less(b, index, packing ? m.packed_left : m.file_left);
    const ir_val value = ir_convert(b, IR_U8, make_byte(&m, made, index));
    ir_store(b, byte_at(&m, !packing, index), value);
    ir_end(b);
    ir_end(b);
}

/* A thread finds one row's exponent. */
static void build_measure(ir_builder *b, const gpu_layout *l)
{
    gpu_function(b, "measure", THREADS);
    const ir_val thread = gpu_apply0(b, GPU_THREAD), rows = gpu_count(b, ARG_ROWS);
    const ir_val row = ir_element(b, thread, gpu_apply0(b, GPU_BLOCK_X), gpu_int(b, THREADS));
    const ir_val matrix = ir_arg(b, IR_PTR, GPU_PACK_PANELS), slabs = gpu_count(b, ARG_SLABS);
    ir_if_less(b, row, rows);
    const ir_val top = ir_var(b, gpu_word(b, 0));
    const ir_val chunk = ir_for(b, gpu_int(b, 0), ir_immediate(b, IR_MUL, slabs, SLAB_CHUNKS), 1);
    chunk_decoder decoder;
    decoder_seek(&decoder, b, l, matrix, slabs, row, chunk);
    const ir_val bound = chunk_bound(&decoder);
    ir_set(b, top, larger(b, bound, ir_get(b, top)));
    ir_end(b);
    const ir_val exponent = ir_convert(b, IR_U8, half_exponent(b, ir_get(b, top)));
    ir_store(b, exponent_of(b, l, matrix, slabs, row), exponent);
    ir_end(b);
    ir_end(b);
}

void gpu_pack_build(ir_builder *b, const gpu_layout *layout)
{
    recipes *r = calloc(1, sizeof *r);
    if (!r) {
        ir_fail(b, "out of memory");
        return;
    }
    r->layout = layout;
    trace(r);
    build_function(b, r, true);
    build_function(b, r, false);
    free(r);
    if (layout->tail_bytes)
        build_measure(b, layout);
}

gpu_launch gpu_pack_launch(const gpu_layout *layout, bool packing, int64_t rows, int64_t cols)
{
    const int64_t row_bytes = format_row_bytes(layout->traits.format, cols);
    const int64_t bytes = packing ? ceil_div(cols, SLAB) * row_slab_bytes(layout) : row_bytes;
    const int64_t all_rows = packing ? round_up(rows, PANEL_ROWS) : rows;
    return (gpu_launch){
        .function = packing ? "pack" : "unpack",
        .blocks = {(int)ceil_div(bytes, THREADS), (int)all_rows, 1},
        .threads = THREADS,
        .arguments.value =
            {[ARG_ROWS] = rows, [ARG_ROW_BYTES] = row_bytes, [ARG_SLABS] = ceil_div(cols, SLAB)},
    };
}

gpu_launch gpu_measure_launch(int64_t rows, int64_t cols)
{
    return (gpu_launch){
        .function = "measure",
        .blocks = {(int)ceil_div(rows, THREADS), 1, 1},
        .threads = THREADS,
        .arguments.value = {[ARG_ROWS] = rows, [ARG_SLABS] = ceil_div(cols, SLAB)},
    };
}
