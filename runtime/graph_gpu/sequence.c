#include "runtime/graph_gpu/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "templates/graph_gpu/kernels.h"

enum { TABLE_ALIGNMENT = 16 };

typedef struct {
    gpu_program *program;
    gpu_launch launch;
    const void *buffers[GPU_BUFFERS]; /* the first is NULL if it has a table */
    size_t table_at, first_address, end_address;
} sequence_step;

/* An array that grows. */
typedef struct {
    void *items;
    size_t size, capacity; /* bytes */
} pile;

struct gpu_sequence {
    gpu_device *device;
    pile steps, tables, addresses, memories;
    uint8_t *tables_there;
    gpu_buffer scratch[SCRATCH_USES];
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
    free(s->addresses.items);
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
bsk_status sequence_scratch(gpu_sequence *s, scratch_use use, int64_t size, void **memory)
{
    gpu_buffer *last = &s->scratch[use];
    *memory = last->bytes;
    if ((size_t)size <= last->size)
        return BSK_OK;
    const size_t grown = (size_t)max_i64(size, 2 * (int64_t)last->size);
    const bsk_status status = sequence_memory(s, grown, memory);
    if (!status)
        *last = (gpu_buffer){*memory, grown};
    return status;
}

const void *sequence_fault(const gpu_sequence *s)
{
    return s->fault;
}

static bsk_status add_step(gpu_sequence *s, const sequence_step *step)
{
    const bsk_status status = gpu_program_find(step->program, &step->launch);
    return status ? status : pile_add(&s->steps, step, sizeof *step, sizeof *step);
}

bsk_status sequence_add(gpu_sequence *s, gpu_program *program, const gpu_launch *launches,
                        int count, launch_table table)
{
    sequence_step step = {program, .table_at = s->tables.size,
                          .first_address = s->addresses.size / sizeof(void *)};
    const void *const *addresses = table.addresses ? table.addresses : table.bytes;
    const size_t room = (table.size + TABLE_ALIGNMENT - 1) / TABLE_ALIGNMENT * TABLE_ALIGNMENT;
    bsk_status status = pile_add(&s->tables, table.bytes, table.size, room);
    for (int i = 0; i < table.address_count && !status; i++)
        if (addresses[i])
            status = pile_add(&s->addresses, &addresses[i], sizeof(void *), sizeof(void *));
    step.end_address = s->addresses.size / sizeof(void *);
    for (int i = 0; i < count && !status; i++) {
        step.launch = launches[i];
        status = add_step(s, &step);
    }
    return status;
}

bsk_status sequence_add_plain(gpu_sequence *s, gpu_program *program, const gpu_launch *launch,
                              const void *const buffers[GPU_BUFFERS])
{
    sequence_step step = {program, *launch};
    memcpy(step.buffers, buffers, sizeof step.buffers);
    return add_step(s, &step);
}

int sequence_length(const gpu_sequence *s)
{
    return (int)(s->steps.size / sizeof(sequence_step));
}

static bsk_status queue_step(const gpu_sequence *s, sequence_step step)
{
    const char *await = gpu_spelling(s->device->target, GPU_AWAIT_INPUTS);
    bsk_status status = BSK_OK;
    if (!step.buffers[0]) {
        step.buffers[0] = s->tables_there + step.table_at;
        step.launch.arguments.value[TABLE_ADDRESS] = (int64_t)(uintptr_t)step.buffers[0];
        status = gpu_program_expose(step.program, &step.launch,
                                    (const void **)s->addresses.items + step.first_address,
                                    (int)(step.end_address - step.first_address));
    }
    return status ? status
                  : gpu_program_run(step.program, &step.launch, step.buffers, await && *await);
}

bsk_status sequence_queue(void *sequence)
{
    const gpu_sequence *s = sequence;
    bsk_status status = BSK_OK;
    for (int i = 0; i < sequence_length(s) && !status; i++)
        status = queue_step(s, ((const sequence_step *)s->steps.items)[i]);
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
