#include "runtime/graph_gpu/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "templates/graph_gpu/kernels.h"

enum { TABLE_ALIGNMENT = 16, MOST_ADDRESSES = 1 + ROW_MAX_OPERANDS };

typedef struct {
    gpu_program *program; /* NULL for a matmul */
    union {
        struct {
            gpu_launch launch;
            size_t table_at;
            const void *addresses[MOST_ADDRESSES];
            int address_count;
        };
        struct {
            gpu_matmul kernel;
            gpu_matmul_call call;
        };
    };
} sequence_step;

/* An array that grows. */
typedef struct {
    void *items;
    size_t size, capacity; /* bytes */
} pile;

struct gpu_sequence {
    gpu_device *device;
    pile steps, tables, memories;
    uint8_t *tables_there;
    gpu_buffer scratch;
    void *fault, *graph;
};

static bsk_status pile_add(pile *p, const void *bytes, size_t size, size_t room)
{
    if (p->size + room > p->capacity) {
        void *grown = realloc(p->items, 2 * (p->size + room));
        if (!grown)
            return OUT_OF_MEMORY();
        *p = (pile){grown, p->size, 2 * (p->size + room)};
    }
    memcpy(memset((uint8_t *)p->items + p->size, 0, room), bytes, size);
    p->size += room;
    return BSK_OK;
}

bsk_status sequence_create(gpu_device *device, gpu_sequence **sequence)
{
    gpu_sequence *s = *sequence = calloc(1, sizeof *s);
    if (!s)
        return OUT_OF_MEMORY();
    s->device = device;
    const bsk_status status = sequence_memory(s, sizeof(int32_t), &s->fault);
    return status ? status : device->backend->fill(device, s->fault, 0, sizeof(int32_t));
}

void sequence_destroy(gpu_sequence *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < s->memories.size / sizeof(void *); i++)
        gpu_free(s->device, ((void **)s->memories.items)[i]);
    if (s->graph)
        s->device->backend->discard(s->device, s->graph);
    free(s->steps.items);
    free(s->tables.items);
    free(s->memories.items);
    free(s);
}

bsk_status sequence_memory(gpu_sequence *s, size_t size, void **memory)
{
    bsk_status status = s->device->backend->allocate(s->device, size, memory);
    if (!status && (status = pile_add(&s->memories, memory, sizeof *memory, sizeof *memory)))
        gpu_free(s->device, *memory);
    return status;
}

/* Earlier launches keep the smaller ones, so each is at least twice the one before. */
bsk_status sequence_scratch(gpu_sequence *s, size_t size, void **memory)
{
    *memory = s->scratch.bytes;
    if (size <= s->scratch.size)
        return BSK_OK;
    size = size > 2 * s->scratch.size ? size : 2 * s->scratch.size;
    const bsk_status status = sequence_memory(s, size, memory);
    if (!status)
        s->scratch = (gpu_buffer){*memory, size};
    return status;
}

const void *sequence_fault(const gpu_sequence *s)
{
    return s->fault;
}

bsk_status sequence_add(gpu_sequence *s, gpu_program *program, gpu_launch launch,
                        launch_table table)
{
    sequence_step step = {program, .launch = launch, .table_at = s->tables.size};
    const void *const *addresses = table.bytes;
    for (int i = 0; i < table.addresses; i++)
        if (addresses[i])
            step.addresses[step.address_count++] = addresses[i];
    const size_t room = (table.size + TABLE_ALIGNMENT - 1) / TABLE_ALIGNMENT * TABLE_ALIGNMENT;
    bsk_status status = gpu_program_find(program, &launch);
    if (!status)
        status = pile_add(&s->tables, table.bytes, table.size, room);
    return status ? status : pile_add(&s->steps, &step, sizeof step, sizeof step);
}

bsk_status sequence_add_matmul(gpu_sequence *s, const gpu_matmul *kernel,
                               const gpu_matmul_call *call)
{
    const sequence_step step = {.kernel = *kernel, .call = *call};
    return pile_add(&s->steps, &step, sizeof step, sizeof step);
}

int sequence_length(const gpu_sequence *s)
{
    return (int)(s->steps.size / sizeof(sequence_step));
}

static bsk_status queue_step(const gpu_sequence *s, const sequence_step *step)
{
    if (!step->program)
        return gpu_multiply(&step->kernel, &step->call);
    const uint8_t *table = s->tables_there + step->table_at;
    const char *await = gpu_spelling(s->device->target, GPU_AWAIT_INPUTS);
    gpu_launch launch = step->launch;
    launch.arguments.value[TABLE_ADDRESS] = (int64_t)(uintptr_t)table;
    const bsk_status status =
        gpu_program_expose(step->program, &launch, step->addresses, step->address_count);
    return status ? status
                  : gpu_program_run(step->program, &launch, (const void *[GPU_BUFFERS]){table},
                                    await && *await);
}

bsk_status sequence_queue(void *sequence)
{
    const gpu_sequence *s = sequence;
    bsk_status status = BSK_OK;
    for (int i = 0; i < sequence_length(s) && !status; i++)
        status = queue_step(s, (const sequence_step *)s->steps.items + i);
    return status;
}

bsk_status sequence_finish(gpu_sequence *s)
{
    bsk_status status = BSK_OK;
    void *tables = NULL;
    if (s->tables.size && !(status = sequence_memory(s, s->tables.size, &tables)))
        status = gpu_transfer(s->device, tables, s->tables.items, s->tables.size);
    s->tables_there = tables;
    if (!status && s->steps.size && s->device->backend->capture)
        status = s->device->backend->capture(s->device, sequence_queue, s, &s->graph);
    return status;
}

bsk_status sequence_run(gpu_sequence *s, bool *sound)
{
    const gpu_backend *backend = s->device->backend;
    int32_t fault = 0;
    bsk_status status = s->graph ? backend->replay(s->device, s->graph) : sequence_queue(s);
    if (!status)
        status = gpu_transfer(s->device, &fault, s->fault, sizeof fault);
    *sound = !fault;
    return status || !fault ? status : backend->fill(s->device, s->fault, 0, sizeof fault);
}
