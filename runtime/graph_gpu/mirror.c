#include "runtime/graph_gpu/mirror.h"

#include <string.h>

enum { MARGIN = 1024, POISON = 0xff };

const void *mirror_fault(mirror *m)
{
    if (!m->status && !m->sequence)
        m->status = sequence_create(m->device, &m->sequence);
    return m->status ? NULL : sequence_fault(m->sequence);
}

const void *mirror_add(mirror *m, void *bytes, size_t size)
{
    const gpu_backend *backend = m->device->backend;
    const size_t fenced = size + 2 * (size_t)MARGIN;
    void *memory;
    if (!mirror_fault(m) || (m->status = sequence_memory(m->sequence, fenced, &memory)) ||
        (m->status = backend->fill(m->device, memory, POISON, fenced)))
        return NULL;
    m->buffers[m->count].here = bytes;
    m->buffers[m->count].size = size;
    uint8_t *there = m->buffers[m->count++].there = (uint8_t *)memory + MARGIN;
    m->status = gpu_transfer(m->device, there, bytes, size);
    return there;
}

rows_table mirror_rows(mirror *m, const rows_trial *trial)
{
    const trial_sizes *sizes = &trial->sizes;
    rows_table table = {mirror_fault(m),
                        .rows = {sizes->inner * sizes->outer, sizes->inner, sizes->outer},
                        .width = (int32_t)sizes->width, .turned = (int32_t)sizes->turned};
    memcpy(table.numbers, trial->numbers, sizeof table.numbers);
    for (int i = 0; i < trial->program->operand_count; i++) {
        const trial_operand *o = &trial->operands[i];
        table.data[i] = mirror_add(m, o->memory.bytes, (size_t)o->size);
        table.operands[i].stride[0] = o->inner_stride;
        table.operands[i].stride[1] = sizes->inner * o->inner_stride;
        table.operands[i].step = o->step;
        table.operands[i].limit = table.rows.count;
    }
    return table;
}

void mirror_launch(mirror *m, gpu_program *program, gpu_launch launch, launch_table table)
{
    if (!m->status)
        m->status = sequence_add(m->sequence, program, &launch, 1, table);
}

static bsk_status check_margin(gpu_device *device, const uint8_t *there)
{
    uint8_t margin[MARGIN];
    const bsk_status status = gpu_transfer(device, margin, there, MARGIN);
    for (int i = 0; i < MARGIN && !status; i++)
        if (margin[i] != POISON)
            return FAIL(BSK_NO_KERNEL, "a kernel writes outside its tensors");
    return status;
}

bsk_status mirror_finish(mirror *m)
{
    bool sound = true;
    bsk_status status = m->status;
    if (!status && !(status = sequence_finish(m->sequence)))
        status = sequence_run(m->sequence, &sound);
    for (int i = 0; i < m->count && !status; i++) {
        const uint8_t *there = m->buffers[i].there;
        const size_t size = m->buffers[i].size;
        if (!(status = check_margin(m->device, there - MARGIN)) &&
            !(status = check_margin(m->device, there + size)))
            status = gpu_transfer(m->device, m->buffers[i].here, there, size);
    }
    sequence_destroy(m->sequence);
    return status || sound ? status : FAIL(BSK_NO_KERNEL, "a kernel refuses a good index");
}
