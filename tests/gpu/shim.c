#include "tests/gpu/shim.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "tests/gpu/shim_matrix.h"

enum { MAX_THREADS = 1024, STACK = 1 << 19, MAX_SHARED = 1 << 18, GUARD = 1 << 16, POISON = 0xff };
enum { TEAM = 32, MAX_COPIES = 1 << 15 };

struct shim_module {
    void *handle;
    const gpu_target *target;
    int team; /* the lanes that shuffle together */
};

typedef void kernel_entry(void *, void *, void *, void *, gpu_arguments);

typedef struct {
    int arrived;
    unsigned held; /* meetings so far */
} meeting;

typedef struct {
    void *resume[5];
    bool made, done;
    int groups;       /* of copies, committed */
    uint32_t offered; /* to a shuffle */
    const shim_operands *operands;
} fibre;

typedef struct {
    uint8_t *to;
    const uint8_t *from, *gate;
    int bytes, thread, group;
} late_copy;

typedef struct {
    int arrivals, missing, bytes, openings;
} gate;

static shim_calls calls;
static struct {
    const gpu_target *target;
    int team;
    const gpu_launch *launch;
    void *const *buffers;
    kernel_entry *kernel;
    const char *fault;
    unsigned long progress;
    void *scheduler[5];
    fibre fibres[MAX_THREADS];
    meeting block, waves[MAX_THREADS];
    late_copy copies[MAX_COPIES];
    int copy_count;
    uint8_t *memory; /* shared memory, a page that faults, then the stacks */
    gate gates[MAX_SHARED / 8];
} run;

/* These builtins switch stacks without a system call, but may not meet in one function. */
__attribute__((noinline)) static void jump(void **to)
{
    __builtin_longjmp(to, 1);
}

static void leave_fibre(void)
{
    if (!__builtin_setjmp(run.fibres[calls.thread].resume))
        jump(run.scheduler);
}

/* A compiler that sees into a switch assumes that it keeps registers, so these pointers hide it. */
static void enter_fibre(int thread);
static void (*volatile yield)(void) = leave_fibre, (*volatile resume)(int thread) = enter_fibre;

static void require(bool condition, const char *fault)
{
    if (!condition && !run.fault)
        run.fault = fault;
}

/* Waits for `count` threads. The last to come does the `work`, if there is any. */
static void meet(meeting *m, int count, void (*work)(void))
{
    const unsigned held = m->held;
    run.progress++;
    if (++m->arrived == count) {
        if (work)
            work();
        *m = (meeting){0, held + 1};
    }
    while (m->held == held)
        yield();
}

static uint8_t *shared(int bytes)
{
    require(bytes == run.launch->shared_bytes, "the launch has another size of shared memory");
    return run.memory + MAX_SHARED - bytes;
}

static void barrier(void)
{
    meet(&run.block, run.launch->threads, NULL);
}

static uint32_t shuffle(uint32_t value, int lane)
{
    const int self = calls.thread, source = self - self % run.target->wave + lane;
    require(source / run.team == self / run.team, "a shuffle leaves its team");
    run.fibres[self].offered = value;
    meet(&run.waves[self / run.team], run.team, NULL);
    value = run.fibres[source % MAX_THREADS].offered;
    meet(&run.waves[self / run.team], run.team, NULL);
    return value;
}

static void multiply_wave(void)
{
    const shim_operands *lanes[64] = {0};
    for (int i = 0; i < run.target->wave; i++)
        lanes[i] = run.fibres[calls.thread - calls.thread % run.target->wave + i].operands;
    require(shim_multiply(run.target->name, lanes), "lanes that must repeat an operand differ");
}

static void multiply(const shim_operands *operands)
{
    run.fibres[calls.thread].operands = operands;
    meet(&run.waves[calls.thread / run.target->wave], run.target->wave, multiply_wave);
}

static void copy(uint8_t *to, const uint8_t *from, int bytes, const uint8_t *counted_by)
{
    require(((uintptr_t)to | (uintptr_t)from | (uintptr_t)bytes) % 16 == 0, "a copy is misaligned");
    require(run.copy_count < MAX_COPIES, "too many copies are on their way");
    memset(to, POISON, (size_t)bytes);
    if (!run.fault)
        run.copies[run.copy_count++] =
            (late_copy){to, from, counted_by, bytes, calls.thread, run.fibres[calls.thread].groups};
}

static gate *gate_at(const uint8_t *address)
{
    return &run.gates[(address - run.memory) / 8];
}

/* Finishes a gate's copies, or with no gate, this thread's groups before the last `groups`. */
static void deliver(const uint8_t *counted_by, int groups)
{
    int kept = 0;
    for (const late_copy *c = run.copies; c < run.copies + run.copy_count; c++) {
        const bool own =
            c->thread == calls.thread && c->group < run.fibres[c->thread].groups - groups;
        if (c->gate != counted_by || !(counted_by || own)) {
            run.copies[kept++] = *c;
            continue;
        }
        memcpy(c->to, c->from, (size_t)c->bytes);
        if (counted_by)
            gate_at(counted_by)->bytes -= c->bytes;
    }
    run.copy_count = kept;
}

static void commit(void)
{
    run.fibres[calls.thread].groups++;
}

static void wait_for_groups(int groups)
{
    deliver(NULL, groups);
}

static void gate_init(const uint8_t *address, int arrivals)
{
    *gate_at(address) = (gate){arrivals, arrivals};
}

static void open_if_due(gate *g)
{
    if (g->missing || g->bytes)
        return;
    g->missing = g->arrivals;
    g->openings++;
    run.progress++;
}

static void gate_arrive(const uint8_t *address, int expected_bytes)
{
    gate *g = gate_at(address);
    require(g->missing > 0, "a gate has more arrivals than it counts");
    g->missing--;
    g->bytes += expected_bytes;
    run.progress++;
    open_if_due(g);
}

static void gate_wait(const uint8_t *address, int parity)
{
    gate *g = gate_at(address);
    while (g->openings % 2 == parity) {
        deliver(address, 0);
        open_if_due(g);
        if (g->openings % 2 == parity)
            yield();
    }
}

static void fibre_main(void)
{
    for (;;) {
        void *const *buffer = run.buffers;
        run.kernel(buffer[0], buffer[1], buffer[2], buffer[3], run.launch->arguments);
        run.fibres[calls.thread].done = true;
        run.progress++;
        yield();
    }
}

static void enter(fibre *f)
{
    static ucontext_t context;
    if (f->made)
        jump(f->resume);
    f->made = true;
    getcontext(&context);
    context.uc_stack = (stack_t){
        .ss_sp = run.memory + MAX_SHARED + GUARD + (f - run.fibres) * STACK, .ss_size = STACK};
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
}

static void enter_fibre(int thread)
{
    calls.thread = thread;
    if (!__builtin_setjmp(run.scheduler))
        enter(&run.fibres[thread]);
}

/* Runs some neighbouring threads until none can go on. Returns how many have not ended. */
static int run_wave(int first, int count, bool reversed)
{
    const int last = run.launch->threads - 1;
    int left;
    unsigned long before;
    do {
        before = run.progress;
        left = 0;
        for (int i = first; i < first + count && i <= last; i++) {
            const int thread = reversed ? last - i : i;
            if (!run.fibres[thread].done)
                resume(thread);
            left += !run.fibres[thread].done;
        }
    } while (left && run.progress != before);
    return left;
}

static void run_block(bool reversed)
{
    const int threads = run.launch->threads, wave = run.target->wave;
    memset(shared(run.launch->shared_bytes), POISON, (size_t)run.launch->shared_bytes);
    for (int i = 0; i < threads; i++)
        run.fibres[i].done = false;
    for (int left = threads; left && !run.fault;) {
        const unsigned long before = run.progress;
        left = 0;
        for (int first = 0; first < threads; first += wave)
            left += run_wave(first, wave, reversed);
        require(!left || run.progress != before, "threads wait for one another for ever");
    }
    require(!run.copy_count, "a block ended with copies on their way");
}

static bool map_memory(void)
{
    const size_t size = MAX_SHARED + GUARD + (size_t)MAX_THREADS * STACK;
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    run.memory = memory;
    return mprotect(memory + MAX_SHARED, GUARD, PROT_NONE) == 0;
}

const char *shim_run(const shim_module *module, const gpu_launch *launch,
                     void *const buffers[GPU_BUFFERS], bool reversed)
{
    void *entry = dlsym(module->handle, launch->function);
    if (!entry || (!run.memory && !map_memory()))
        return "there is no such kernel, or no memory to run it";
    if (launch->threads > module->target->threads ||
        launch->shared_bytes > module->target->shared_bytes)
        return "the block is too large for the target";
    memcpy(&run.kernel, &entry, sizeof entry);
    run.target = module->target;
    run.team = module->team;
    run.launch = launch;
    run.buffers = buffers;
    const int *size = launch->blocks, blocks = size[0] * size[1] * size[2];
    for (int i = 0; i < blocks && !run.fault; i++) {
        const int block = reversed ? blocks - 1 - i : i;
        calls.block[0] = block % size[0];
        calls.block[1] = block / size[0] % size[1];
        calls.block[2] = block / size[0] / size[1];
        run_block(reversed);
    }
    const char *fault = run.fault;
    uint8_t *memory = run.memory;
    if (fault) /* the fibres are inside the kernel */
        memset(&run, 0, sizeof run);
    run.memory = memory;
    return fault;
}

/* A matrix instruction's macro has as many parameters as the kernel's own definition names. */
static void define_matrix(FILE *out, const char *source, const char *kind, const char *type)
{
    char start[32];
    snprintf(start, sizeof start, "#define %s_%s(", kind, type);
    const char *line = strstr(source, start);
    if (!line)
        return;
    const char *list = line + strlen(start), *end = strchr(list, ')');
    fprintf(out, "%.*s) shim->multiply(&(shim_operands){widen_%s", (int)(end - line), line, type);
    int sums = 0;
    for (const char *c = list; c < end; c++)
        sums += *c == 's';
    fprintf(out, ", %d, (void *[]){", sums);
    for (int i = 0; i < sums; i++)
        fprintf(out, "&s%d, ", i);
    fputs("}, (u32[]){", out);
    for (const char *c = list; c < end; c++)
        if (*c == 'w' || *c == 'a')
            fprintf(out, "%.*s, ", (int)strcspn(c, ",)"), c);
    fprintf(out, "}, %s})\n", *list == 'p' ? "p" : "0");
}

/* Where these are spelled in C, or with built-ins that the shim has, the kernel's own text runs. */
static void keep_spellings(FILE *out, const char *source)
{
    static const char *const names[] = {"DOT4", "PERMUTE", "PACK_BF16", "SHUFFLE"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char start[32];
        snprintf(start, sizeof start, "#define %s(", names[i]);
        const char *line = strstr(source, start);
        const size_t length = line ? strcspn(line, "\n") : 0;
        if (line && !memmem(line, length, "asm(", 4))
            fprintf(out, "#undef %s\n%.*s\n", names[i], (int)length, line);
    }
}

static bool compile(const char *source, char *source_path, char *library_path)
{
    FILE *out = fopen(source_path, "w");
    if (!out)
        return false;
    for (int i = 0; i < 4; i++)
        define_matrix(out, source, i / 2 ? "MATRIX" : "WARPGROUP", i % 2 ? "F16" : "BF16");
    define_matrix(out, source, "MATRIX", "I8");
    keep_spellings(out, source);
    fputs(source, out);
    if (fclose(out) != 0)
        return false;
    char *arguments[] = {"gcc",
                         source_path,
                         "-o",
                         library_path,
                         "-include",
                         SHIM_KERNEL,
                         "-shared",
                         "-fPIC",
                         "-pipe",
                         "-Wno-attributes",
                         "-fsanitize=alignment",
                         "-fsanitize-undefined-trap-on-error",
                         "-lm",
                         NULL};
    pid_t child;
    int status;
    return posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

shim_module *shim_load(const char *source, const gpu_target *target)
{
    char folder[] = "/tmp/bespoke-shim-XXXXXX", source_path[64], library_path[64];
    if (!mkdtemp(folder))
        return NULL;
    snprintf(source_path, sizeof source_path, "%s/kernel.c", folder);
    snprintf(library_path, sizeof library_path, "%s/kernel.so", folder);
    void *handle =
        compile(source, source_path, library_path) ? dlopen(library_path, RTLD_NOW) : NULL;
    unlink(source_path);
    unlink(library_path);
    rmdir(folder);
    shim_module *module = handle ? malloc(sizeof *module) : NULL;
    if (!module)
        return NULL;
    calls = (shim_calls){0,    {0},    shared,          barrier,   shuffle,     multiply,
                         copy, commit, wait_for_groups, gate_init, gate_arrive, gate_wait};
    *(const shim_calls **)dlsym(handle, "shim") = &calls;
    /* Without a matrix instruction, the halves of a wave of 64 may be at different places. */
    *module = (shim_module){handle, target, strstr(source, "MATRIX_") ? target->wave : TEAM};
    return module;
}

void shim_unload(shim_module *module)
{
    dlclose(module->handle);
    free(module);
}
