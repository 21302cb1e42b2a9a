#include "runtime/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/system/system.h"
#include "runtime/topology.h"

enum { HUGE_PAGE = 2 << 20, REGION = 64 << 20, ALIGNMENT = 64, PAGES_AT_ONCE = 4 };
enum { TINY = 8 << 10 }; /* not worth starting a region for */

struct heap_region {
    page_buffer buffer;
    size_t used, blocks;
    size_t touched; /* whole huge pages, at least `used` */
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

static void touch_page(const void *work, int64_t page)
{
    const heap_region *region = work;
    region->buffer.bytes[region->touched + (size_t)page * HUGE_PAGE] = 0;
}

/* Clearing a huge page takes longer than filling it, and all threads that fill a small block would
 * wait for the same page. So each clears one, some of them ahead of need. Where there are several
 * nodes, a page must not be touched before it has its place. */
static void touch_ahead(heap_region *region, thread_pool *pool)
{
    if (region->used <= region->touched)
        return;
    const size_t threads = (size_t)pool_threads(pool), needed = round_up(region->used, HUGE_PAGE),
                 batch = (threads < PAGES_AT_ONCE ? threads : PAGES_AT_ONCE) * HUGE_PAGE,
                 end = needed > region->touched + batch ? needed : region->touched + batch;
    const bool shared = needed - region->touched <= threads * HUGE_PAGE &&
                        region->touched >= 2 * batch && end <= region->buffer.size &&
                        topology()->nodes == 1;
    if (shared)
        pool_for(pool, (int64_t)((end - region->touched) / HUGE_PAGE), 1, touch_page, region);
    region->touched = shared ? end : needed;
}

bsk_status heap_allocate(weight_heap *heap, thread_pool *pool, size_t size, heap_block *block)
{
    size = round_up(size, ALIGNMENT);
    heap_region *region = heap->current;
    if (size <= TINY) {
        *block = (heap_block){aligned_alloc(ALIGNMENT, size), size};
        return block->bytes ? BSK_OK : OUT_OF_MEMORY();
    }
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
    touch_ahead(region, pool);
    return BSK_OK;
}

/* The last block's room will be used again, so no huge page is broken up for it. */
static void give_back(heap_region *region, const heap_block *block)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t first = (size_t)(block->bytes - region->buffer.bytes);
    size_t end = first + block->size;
    if (end == region->used) {
        page = HUGE_PAGE;
        end = region->touched;
        region->used = first;
        region->touched = round_up(first, page);
    }
    const size_t low = round_up(first, page), high = end / page * page;
    if (low < high)
        system_discard_pages(region->buffer.bytes + low, high - low);
}

void heap_free(weight_heap *heap, const heap_block *block)
{
    heap_region *region = block->region;
    if (!region) {
        free(block->bytes);
    } else if (--region->blocks) {
        give_back(region, block);
    } else {
        if (heap->current == region)
            heap->current = NULL;
        buffer_release(&region->buffer);
        free(region);
    }
}
