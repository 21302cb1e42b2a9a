/* What Linux says of this process's memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin.h"

static size_t allowance(void)
{
    const char *text = getenv("BESPOKE_PACK_MIB");
    if (!text || !*text)
        return SIZE_MAX;
    char *end;
    const long long mebibytes = strtoll(text, &end, 10);
    if (end != text && !end[strspn(end, " \t\r\n")] && mebibytes >= 0)
        return MIN((size_t)mebibytes, SIZE_MAX >> 20) << 20;
    host_log(BSK_LOG_WARNING, "BESPOKE_PACK_MIB is ignored: '%s' is no whole number of MiB", text);
    return SIZE_MAX;
}

size_t memory_available(const engine *e)
{
    bsk_device_info info = {0};
    bsk_device_describe(e->context, &info);
    const size_t allowed = allowance();
    return MIN((size_t)(info.free_bytes - info.free_bytes / 16), allowed);
}

bool memory_is_shared(const void *start, size_t size)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    uintptr_t next = (uintptr_t)start;
    char *line = NULL, *rest;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) { /* "low-high rw-s ..." */
        const uintptr_t low = strtoumax(line, &rest, 16), high = strtoumax(rest + 1, &rest, 16);
        if (low <= next && next < high && rest[4] == 's')
            next = high;
    }
    free(line);
    fclose(maps);
    return next >= (uintptr_t)start + size;
}

void memory_drop(void *start, size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), before = -(uintptr_t)start % page;
    if (size > before)
        madvise((char *)start + before, (size - before) / page * page, MADV_DONTNEED);
}
