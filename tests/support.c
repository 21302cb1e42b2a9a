#include "tests/support.h"

#include <ftw.h>
#include <math.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cpu.h"
#include "runtime/worker/compile.h"
#include "templates/pack.h"

enum { POISON = 0xff };

random_source test_random;
static test_path scratch;

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

int support_start(void **state)
{
    const char *text = getenv("BESPOKE_TEST_SEED"), *temporary = getenv("TMPDIR");
    const unsigned long long seed = text ? strtoull(text, NULL, 0) : 1;
    print_message("BESPOKE_TEST_SEED=%llu\n", seed);
    test_random.state =
        seed * 0x9e3779b97f4a7c15u; /* the state counts up, so seeds lie far apart */
    snprintf(scratch.text, sizeof scratch.text, "%s/bespoke test.XXXXXX",
             temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch.text))
        return -1;
    use_worker(NULL);
    unsetenv("BESPOKE_BUDGET");
    unsetenv("BESPOKE_SHARED");
    setenv("BESPOKE_TIMING_LOCK", path_in(&scratch, "turn").text, 1);
    return setenv("BESPOKE_CACHE", new_folder().text, 1);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

int support_end(void **state)
{
    return nftw(scratch.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

bool full_run(void)
{
    const char *text = getenv("BESPOKE_TEST_FULL");
    return text && strcmp(text, "1") == 0;
}

int random_between(int low, int high)
{
    return low + random_below(&test_random, high - low + 1);
}

void random_fill(void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_bits(&test_random);
}

void *allocate(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    EXPECT(memory, "out of memory");
    return memory;
}

test_path path_in(const test_path *folder, const char *name)
{
    test_path path;
    EXPECT(snprintf(path.text, sizeof path.text, "%s/%s", folder->text, name) < PATH_MAX,
           "the path of %s is too long", name);
    return path;
}

test_path new_folder(void)
{
    test_path folder = path_in(&scratch, "XXXXXX");
    EXPECT(mkdtemp(folder.text), "cannot make %s", folder.text);
    return folder;
}

void write_file(const test_path *path, const char *text)
{
    FILE *file = fopen(path->text, "we");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path->text);
}

char *read_file(const char *path, size_t *size)
{
    struct stat status;
    FILE *file = fopen(path, "re");
    EXPECT(file && fstat(fileno(file), &status) == 0, "cannot read %s", path);
    char *bytes = allocate(status.st_size + 1, 1);
    const size_t length = fread(bytes, 1, (size_t)status.st_size, file);
    fclose(file);
    if (size)
        *size = length;
    return bytes;
}

static int take_number(void *number, int columns, char **values, char **names)
{
    *(int64_t *)number = values[0] ? strtoll(values[0], NULL, 10) : 0;
    return 0;
}

int64_t run_sql(const test_path *folder, const char *file, const char *sql)
{
    sqlite3 *db;
    int64_t number = 0;
    EXPECT(sqlite3_open(path_in(folder, file).text, &db) == SQLITE_OK &&
               sqlite3_exec(db, sql, take_number, &number, NULL) == SQLITE_OK,
           "%s: %s", sql, sqlite3_errmsg(db));
    sqlite3_close(db);
    return number;
}

void expect_of_children(int count, bool (*body)(int index, const void *user), const void *user)
{
    int gate[2];
    assert_int_equal(pipe(gate), 0);
    fflush(NULL);
    for (int i = 0; i < count; i++) {
        const pid_t child = fork();
        EXPECT(child >= 0, "cannot fork");
        if (child)
            continue;
        char byte;
        setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failed child would run the remaining tests */
        close(gate[1]);
        _exit(read(gate[0], &byte, 1) == 0 && body(i, user) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(gate[0]);
    close(gate[1]);
    int passed = 0;
    for (int status; wait(&status) > 0;)
        passed += status == 0;
    assert_int_equal(passed, count);
}

weight_format *parse_format(const char *text)
{
    format_error error;
    weight_format *format = format_parse(text, strlen(text), &error);
    EXPECT(format, "%s, in:\n%.400s", error.text, text);
    return format;
}

weight_format *builtin_format(const char *name)
{
    const format_source *source = builtin_formats;
    while (source->name && strcmp(source->name, name) != 0)
        source++;
    EXPECT(source->name, "no built-in format %s", name);
    return parse_format(source->text);
}

packed_layout lay_out(const weight_format *format)
{
    packed_layout layout;
    const char *problem = layout_derive(format, &layout);
    EXPECT(!problem, "%s: %s", format->name, problem);
    return layout;
}

char *read_description(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.format", TEST_FORMATS, name);
    return read_file(path, NULL);
}

const jit_target *runnable_target(int index)
{
    const char *only = getenv("BESPOKE_TEST_TARGET");
    if (only)
        return index == 0 ? target_find(only) : NULL;
    int count = 0;
    while (target_list[count])
        count++;
    while (count-- > 0)
        if (cpu_runs(target_list[count]) && index-- == 0)
            return target_list[count];
    return NULL;
}

code_module load_module(ir_builder *b)
{
    kernel_binary binary;
    code_module module;
    EXPECT_OK(compile_module(b, &binary));
    EXPECT_OK(module_load(&binary, &module));
    free(binary.bytes);
    return module;
}

code_module load_matmul(const packed_layout *layout, const jit_target *target,
                        const matmul_knobs *knobs)
{
    const matmul_plan plan = matmul_make_plan(layout, target, knobs);
    ir_builder b;
    ir_init(&b, target);
    matmul_build(&b, &plan);
    return load_module(&b);
}

code_module load_packer(const packed_layout *layout, const jit_target *target)
{
    ir_builder b;
    ir_init(&b, target);
    pack_build(&b, layout);
    return load_module(&b);
}

matmul_knobs random_knobs(const matmul_problem *problem)
{
    matmul_knobs knobs = {0};
    do {
        for (int knob = 0; knob < KNOB_COUNT; knob++) {
            int values[MAX_KNOB_VALUES];
            const int count = knob_values(matmul_offer(problem), knob, values);
            knobs.value[knob] = values[random_below(&test_random, count)];
        }
    } while (!matmul_knobs_valid(problem, &knobs));
    return knobs;
}

test_matrix matrix_make(const weight_format *format, int64_t rows, int64_t cols)
{
    test_matrix m = {format, rows, cols, .size = (size_t)(rows * format_row_bytes(format, cols))};
    m.bytes = allocate(1, m.size);
    m.values = allocate(rows * cols, sizeof *m.values);
    random_blocks(&test_random, format, rows * cols / format->elements, m.bytes);
    matrix_decode(&m);
    return m;
}

void matrix_decode(const test_matrix *m)
{
    for (int64_t block = 0; block < m->rows * m->cols / m->format->elements; block++)
        format_decode(m->format, m->bytes + block * m->format->bytes,
                      m->values + block * m->format->elements);
}

void matrix_free(const test_matrix *m)
{
    free(m->bytes);
    free(m->values);
}

static float *poisoned_floats(guarded_buffer *memory, int64_t count)
{
    const size_t size = (size_t)count * sizeof(float);
    EXPECT_OK(guarded_allocate(memory, size));
    return memset(memory->bytes, POISON, size);
}

static float input_value(input_kind kind, int64_t token, int64_t col)
{
    if (kind == INPUT_EXACT)
        return ldexpf((float)(col % CHUNK ? random_between(-127, 127) : 127), (int)(token % 7) - 6);
    return (float)(random_normal(&test_random) *
                   (kind == INPUT_OUTLIERS && col % 199 == 7 ? 50 : 1));
}

test_product product_make(const test_matrix *m, input_kind kind, int64_t tokens, int gap)
{
    test_product p = {m, tokens, m->cols + gap, m->rows + gap};
    p.input = poisoned_floats(&p.input_memory, tokens * p.input_stride - gap);
    p.output = poisoned_floats(&p.output_memory, tokens * p.output_stride - gap);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t col = 0; col < m->cols; col++)
            p.input[token * p.input_stride + col] = input_value(kind, token, col);
    return p;
}

void product_free(test_product *p)
{
    buffer_release(&p->input_memory.pages);
    buffer_release(&p->output_memory.pages);
}

typedef struct {
    double found, expected, magnitude;
} product_element;

static product_element element_of(const test_product *p, int64_t token, int64_t row)
{
    const test_matrix *m = p->matrix;
    product_element e = {.found = (double)p->output[token * p->output_stride + row]};
    reference_matmul(m->values + row * m->cols, 1, m->cols, p->input + token * p->input_stride,
                     &e.expected, &e.magnitude);
    return e;
}

void expect_exact_product(const test_product *p)
{
    const test_matrix *m = p->matrix;
    for (int64_t i = 0; i < (p->tokens - 1) * p->output_stride + m->rows; i++) {
        const int token = (int)(i / p->output_stride), row = (int)(i % p->output_stride);
        if (row >= m->rows) {
            uint32_t bits;
            memcpy(&bits, &p->output[i], sizeof bits);
            EXPECT(bits == UINT32_MAX, "%s: a write in the gap after token %d", m->format->name,
                   token);
            continue;
        }
        const product_element e = element_of(p, token, row);
        EXPECT(fabs(e.found - e.expected) <= 2e-5 * e.magnitude,
               "%s %dx%d: %g for %g at row %d, token %d of %d", m->format->name, (int)m->rows,
               (int)m->cols, e.found, e.expected, row, token, (int)p->tokens);
    }
}

double product_error(const test_product *p)
{
    double difference = 0, size = 0;
    for (int64_t token = 0; token < p->tokens; token++) {
        for (int64_t row = 0; row < p->matrix->rows; row++) {
            const product_element e = element_of(p, token, row);
            difference += pow(e.found - e.expected, 2);
            size += pow(e.expected, 2);
        }
    }
    return sqrt(difference / size);
}

void use_worker(const char *path)
{
    const char *emulated = getenv("BESPOKE_TEST_WORKER"); /* a script that runs it under qemu */
    setenv("BESPOKE_WORKER", path ? path : emulated ? emulated : TEST_WORKER, 1);
}

bsk_context *open_context(bsk_context_params params)
{
    bsk_context *context;
    if (params.budget == 0)
        params.budget = BSK_NO_SEARCH;
    EXPECT_OK(bsk_context_create(&params, &context));
    return context;
}

bsk_weights *create_weights(bsk_context *context, const test_matrix *m)
{
    bsk_weights *weights;
    EXPECT_OK(bsk_weights_create(context, m->format->name, m->rows, m->cols, m->bytes, m->size,
                                 &weights));
    return weights;
}

bsk_status multiply(const bsk_weights *weights, const test_product *p)
{
    return bsk_matmul_strided(weights, p->input, p->input_stride, p->tokens, p->output,
                              p->output_stride);
}

void expect_right_multiply(const bsk_weights *weights, const test_matrix *m, int64_t tokens,
                           int gap)
{
    test_product p = product_make(m, INPUT_EXACT, tokens, gap);
    EXPECT_OK(multiply(weights, &p));
    expect_exact_product(&p);
    product_free(&p);
}
