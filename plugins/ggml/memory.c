/* What Linux says of this process's memory. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin.h"

/* What follows `prefix` on the first line of a file that starts with it. */
static bool read_field(const char *folder, const char *name, const char *prefix, char *value,
                       size_t size)
{
    char line[PATH_MAX + 64];
    snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    const char *rest = line + strlen(prefix);
    if (found)
        snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
    return found;
}

static size_t read_number(const char *folder, const char *name, const char *prefix, size_t missing)
{
    char text[64], *end;
    if (!read_field(folder, name, prefix, text, sizeof text))
        return missing;
    const size_t number = strtoull(text, &end, 10);
    return end == text ? missing : number;
}

/* The tightest limit of the process's cgroup and those above it. */
static size_t cgroup_room(void)
{
    char folder[PATH_MAX] = "/sys/fs/cgroup";
    const size_t top = strlen(folder);
    read_field("/proc/self", "cgroup", "0::", folder + top, sizeof folder - top);
    size_t room = SIZE_MAX;
    for (; strlen(folder) >= top; *strrchr(folder, '/') = '\0') {
        const size_t limit = read_number(folder, "memory.max", "", SIZE_MAX);
        const size_t used = read_number(folder, "memory.stat", "anon ", 0);
        room = MIN(room, limit - MIN(limit, used));
    }
    return room;
}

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

size_t memory_available(void)
{
    const size_t kibibytes = read_number("/proc", "meminfo", "MemAvailable:", SIZE_MAX >> 10);
    const size_t room = cgroup_room(), allowed = allowance();
    const size_t free_bytes = MIN(kibibytes << 10, room);
    return MIN(free_bytes - free_bytes / 16, allowed);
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
