#include "runtime/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/system/system.h"
#include "runtime/topology.h"

enum { HUGE_PAGE = 2 << 20, REGION = 64 << 20, ALIGNMENT = 64 };

struct heap_region {
    page_buffer buffer;
    size_t used, blocks;
};

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static size_t gap_to(const uint8_t *address, size_t unit)
{
    return round_up((uintptr_t)address, unit) - (uintptr_t)address;
}

bsk_status buffer_reserve(page_buffer *buffer, size_t size)
{
    if (size <= buffer->size)
        return BSK_OK;
    size = round_up(size, HUGE_PAGE);
    uint8_t *mapped =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return FAIL(BSK_NO_MEMORY, "cannot allocate %zu MiB: %s", size >> 20, strerror(errno));
    const size_t before = gap_to(mapped, HUGE_PAGE);
    munmap(mapped, before);
    munmap(mapped + before + size, HUGE_PAGE - before);
    system_prefer_huge_pages(mapped + before, size);
    buffer_release(buffer);
    *buffer = (page_buffer){mapped + before, size};
    return BSK_OK;
}

void buffer_release(page_buffer *buffer)
{
    if (buffer->bytes)
        munmap(buffer->bytes, buffer->size);
    *buffer = (page_buffer){0};
}

bsk_status heap_allocate(weight_heap *heap, size_t size, heap_block *block)
{
    size = round_up(size, ALIGNMENT);
    heap_region *region = heap->current;
    if (!region || region->used + size > region->buffer.size) {
        if (!(region = calloc(1, sizeof *region)))
            return OUT_OF_MEMORY();
        const bsk_status status = buffer_reserve(&region->buffer, size > REGION ? size : REGION);
        if (status) {
            free(region);
            return status;
        }
        heap->current = region;
    }
    *block = (heap_block){region->buffer.bytes + region->used, size, region};
    topology_spread(block->bytes, size);
    region->used += size;
    region->blocks++;
    return BSK_OK;
}

void heap_free(weight_heap *heap, const heap_block *block)
{
    heap_region *region = block->region;
    if (--region->blocks) { /* its neighbours stay, and its own pages go back to the system */
        const size_t page = (size_t)sysconf(_SC_PAGESIZE), before = gap_to(block->bytes, page);
        if (block->size > before)
            system_discard_pages(block->bytes + before, (block->size - before) / page * page);
        return;
    }
    if (heap->current == region)
        heap->current = NULL;
    buffer_release(&region->buffer);
    free(region);
}
