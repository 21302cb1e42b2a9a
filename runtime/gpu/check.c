/* A GPU's tiles are larger than the fixture, so its rows and tokens are repeated. Their counts are
 * odd, so no slip by a power of two lands on a copy. */
#include "runtime/gpu/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

_Static_assert(FIXTURE_ROWS % 2 && FIXTURE_TOKENS % 2, "the fixture's sides must be odd");

enum { POISON = 0xff, MARGIN = 4096, GAP = 3, SHALLOW = 0, DEEP = 1 };
enum { NO_SPLIT = 0, FULL_SPLIT = 1 << 12 }; /* as counts of processors */

void gpu_checker_free(gpu_checker *checker)
{
    for (int i = 0; i < GPU_CHECK_DEPTHS; i++)
        fixture_free(&checker->fixtures[i]);
    checker->format = NULL;
}

/* Less than a slab where blocks allow, and twice the longest pipeline with a ragged end. */
static bsk_status take_format(gpu_checker *checker, const format_entry *format)
{
    if (checker->format == format)
        return BSK_OK;
    gpu_checker_free(checker);
    const int64_t block = format->format->elements, least[] = {SLAB - CHUNK - 1, 17 * SLAB + 1};
    bsk_status status = BSK_OK;
    for (int i = 0; i < GPU_CHECK_DEPTHS && !status; i++)
        status = fixture_make(&checker->fixtures[i], &format->layout, 4, round_up(least[i], block));
    checker->format = status ? NULL : format;
    return status;
}

/* Device memory between margins of poison, and a copy of it all on the host. */
typedef struct {
    gpu_buffer memory;
    uint8_t *copy;
    size_t size;
} fenced;

static void *on_device(const fenced *f)
{
    return f->memory.bytes + MARGIN;
}

static void *on_host(const fenced *f)
{
    return f->copy + MARGIN;
}

static bsk_status fenced_make(gpu_device *device, fenced *f, size_t size)
{
    *f = (fenced){.copy = malloc(size + 2 * (size_t)MARGIN), .size = size};
    bsk_status status =
        f->copy ? gpu_reserve(device, &f->memory, size + 2 * (size_t)MARGIN) : OUT_OF_MEMORY();
    if (!status) {
        memset(f->copy, POISON, f->memory.size);
        status = device->backend->fill(device, f->memory.bytes, POISON, f->memory.size);
    }
    return status;
}

static void fenced_free(gpu_device *device, const fenced *f)
{
    gpu_free(device, f->memory.bytes);
    free(f->copy);
}

static bool is_poison(const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)bytes)[i] != POISON)
            return false;
    return true;
}

static bsk_status fenced_read(gpu_device *device, const fenced *f, const char *what)
{
    const bsk_status status = gpu_transfer(device, f->copy, f->memory.bytes, f->memory.size);
    if (status || (is_poison(f->copy, MARGIN) && is_poison(f->copy + MARGIN + f->size, MARGIN)))
        return status;
    return FAIL(BSK_NO_KERNEL, "the kernel wrote outside its %s", what);
}

/* Packs the fixture's rows, repeated, into new memory. */
static bsk_status pack_rows(const check_fixture *f, gpu_matrix *matrix, fenced *packed)
{
    const size_t row_bytes = f->file_size / FIXTURE_ROWS;
    uint8_t *file = malloc((size_t)matrix->rows * row_bytes);
    bsk_status status =
        file ? fenced_make(matrix->device, packed,
                           (size_t)gpu_packed_bytes(matrix->layout, matrix->rows, matrix->cols))
             : OUT_OF_MEMORY();
    for (size_t row = 0; !status && row < (size_t)matrix->rows; row++)
        memcpy(file + row * row_bytes, f->file.bytes + row % FIXTURE_ROWS * row_bytes, row_bytes);
    if (!status) {
        matrix->bytes = on_device(packed);
        status = gpu_pack(matrix, file);
    }
    free(file);
    return status;
}

/* By value, because padding is lost and several bytes may stand for the same digits. */
static bool same_weights(const weight_format *format, const uint8_t *x, const uint8_t *y,
                         size_t size)
{
    double first[FORMAT_MAX_ELEMENTS], second[FORMAT_MAX_ELEMENTS];
    for (size_t at = 0; at < size; at += (size_t)format->bytes) {
        format_decode(format, x + at, first);
        format_decode(format, y + at, second);
        for (int i = 0; i < format->elements; i++)
            if (first[i] != second[i])
                return false;
    }
    return true;
}

static bsk_status check_round_trip(const check_fixture *f, gpu_matrix *matrix)
{
    fenced packed = {0};
    uint8_t *file = malloc(f->file_size);
    bsk_status status = file ? pack_rows(f, matrix, &packed) : OUT_OF_MEMORY();
    if (!status && !(status = fenced_read(matrix->device, &packed, "matrix")) &&
        !(status = gpu_unpack(matrix, file)) &&
        !same_weights(matrix->layout->traits.format, file, f->file.bytes, f->file_size))
        status = FAIL(BSK_NO_KERNEL, "unpacking does not undo packing");
    fenced_free(matrix->device, &packed);
    free(file);
    return status;
}

bsk_status gpu_check_packer(gpu_checker *checker, const format_entry *format, gpu_program *packer)
{
    bsk_status status = take_format(checker, format);
    for (const check_fixture *f = checker->fixtures;
         !status && f < checker->fixtures + GPU_CHECK_DEPTHS; f++)
        status = check_round_trip(f, &(gpu_matrix){checker->device, packer, &format->gpu_layout,
                                                   FIXTURE_ROWS, f->matrix.cols});
    return status;
}

typedef struct {
    int depth;
    input_kind kind;
    int64_t rows, tokens;
    int processors;
    int gap; /* floats between tokens, which also takes away their alignment */
} check_case;

typedef struct {
    gpu_matmul kernel;
    gpu_matrix matrix;
    const check_fixture *fixture;
    gpu_call_sizes sizes;
    fenced weights, input, output, scratch;
} check_run;

/* The last token is the fixture's last, so that a call with few is not all extremes and zeros. */
static int fixture_token(const check_run *r, int64_t token)
{
    return FIXTURE_TOKENS - 1 - (int)((r->sizes.tokens - 1 - token) % FIXTURE_TOKENS);
}

static bsk_status multiply(check_run *r, input_kind kind)
{
    gpu_device *device = r->matrix.device;
    const gpu_call_sizes *s = &r->sizes;
    size_t scratch_bytes;
    bsk_status status;
    if ((status = gpu_matmul_ready(&r->kernel, *s, &scratch_bytes)) ||
        (status = fenced_make(device, &r->scratch, scratch_bytes)) ||
        (status = fenced_make(device, &r->input,
                              (size_t)(s->tokens * s->input_stride) * sizeof(float))) ||
        (status = fenced_make(device, &r->output,
                              (size_t)(s->tokens * s->output_stride) * sizeof(float))) ||
        (status = pack_rows(r->fixture, &r->matrix, &r->weights)))
        return status;
    for (int64_t token = 0; token < s->tokens; token++)
        memcpy((float *)on_host(&r->input) + token * s->input_stride,
               r->fixture->inputs[kind].values + fixture_token(r, token) * s->cols,
               (size_t)s->cols * sizeof(float));
    r->kernel.scratch = on_device(&r->scratch);
    const gpu_matmul_call call = {r->matrix.bytes, on_device(&r->input), on_device(&r->output), *s};
    if ((status = gpu_transfer(device, on_device(&r->input), on_host(&r->input), r->input.size)) ||
        (status = gpu_multiply(&r->kernel, &call)) ||
        (status = fenced_read(device, &r->scratch, "scratch memory")))
        return status;
    return fenced_read(device, &r->output, "output");
}

static bsk_status compare_elements(const check_run *r)
{
    const gpu_call_sizes *s = &r->sizes;
    const fixture_input *input = &r->fixture->inputs[INPUT_EXACT];
    for (int64_t token = 0; token < s->tokens; token++) {
        const float *found = (float *)on_host(&r->output) + token * s->output_stride;
        const double *expected = input->expected[fixture_token(r, token)],
                     *magnitudes = input->magnitudes[fixture_token(r, token)];
        if (!is_poison(found + s->rows, (size_t)(s->output_stride - s->rows) * sizeof(float)))
            return FAIL(BSK_NO_KERNEL, "the kernel wrote outside its output");
        for (int row = 0; row < s->rows; row++)
            if (!(fabs((double)found[row] - expected[row % FIXTURE_ROWS]) <=
                  r->kernel.plan.tolerance * magnitudes[row % FIXTURE_ROWS]))
                return FAIL(BSK_NO_KERNEL,
                            "the kernel gave %g for %g, at row %d of %d, token %d of %d, depth %d",
                            (double)found[row], expected[row % FIXTURE_ROWS], row, (int)s->rows,
                            (int)token, (int)s->tokens, (int)s->cols);
    }
    return BSK_OK;
}

static bsk_status check_one(check_run r, const gpu_checker *checker, const check_case *c,
                            double *error, double *limit)
{
    r.fixture = &checker->fixtures[c->depth];
    const int64_t cols = r.matrix.cols = r.fixture->matrix.cols, rows = r.matrix.rows = c->rows;
    r.sizes = (gpu_call_sizes){rows, cols, c->tokens, cols + c->gap, rows + c->gap, c->processors};
    bsk_status status = multiply(&r, c->kind);
    if (!status && c->kind == INPUT_EXACT)
        status = compare_elements(&r);
    else if (!status)
        status = fixture_judge(&r.fixture->inputs[c->kind], on_host(&r.output), rows,
                               r.kernel.plan.activations != GPU_FLOAT32, error, limit);
    const fenced *all[] = {&r.weights, &r.input, &r.output, &r.scratch};
    for (int i = 0; i < 4; i++)
        fenced_free(checker->device, all[i]);
    return status;
}

bsk_status gpu_check_matmul(gpu_checker *checker, const format_entry *format, gpu_program *packer,
                            gpu_program *program, const knob_set *knobs, double *error,
                            double *limit)
{
    knob_set splitting = *knobs; /* a binary serves every split, which the cases steer */
    splitting.value[GPU_KNOB_SPLIT] = 1;
    const check_run run = {
        .kernel = {gpu_make_plan(&format->gpu_layout, checker->device->target, &splitting),
                   program},
        .matrix = {checker->device, packer, &format->gpu_layout}};
    const int64_t rows = run.kernel.plan.rows, tokens = run.kernel.plan.tokens;
    const check_case cases[] = {
        {SHALLOW, INPUT_EXACT, 1, 1, FULL_SPLIT, 0},
        {SHALLOW, INPUT_EXACT, 2 * rows + 3, max_i64(2 * tokens + 1, FIXTURE_TOKENS), NO_SPLIT,
         GAP},
        {DEEP, INPUT_EXACT, rows + 1, tokens + 1, FULL_SPLIT, GAP},
        {DEEP, INPUT_EXACT, rows, max_i64(tokens, FIXTURE_TOKENS), NO_SPLIT, 0},
        {DEEP, INPUT_OUTLIERS, FIXTURE_ROWS, FIXTURE_TOKENS, checker->device->processors, 0},
        {DEEP, INPUT_ORDINARY, FIXTURE_ROWS, FIXTURE_TOKENS, checker->device->processors, 0},
    };
    bsk_status status = take_format(checker, format);
    for (size_t i = 0; i < sizeof cases / sizeof *cases && !status; i++)
        status = check_one(run, checker, &cases[i], error, limit);
    return status;
}
