/* What the project takes from glibc and macOS lacks. There the build includes this in every file.
 */
#pragma once

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <xlocale.h>

static inline void *reallocarray(void *old, size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(old, bytes);
}

static inline void *mempcpy(void *to, const void *from, size_t size)
{
    return (char *)memcpy(to, from, size) + size;
}

static inline int tdestroy_matches(const void *x, const void *y)
{
    return 0;
}

/* A node starts with its item. */
static inline void tdestroy(void *root, void (*free_item)(void *item))
{
    while (root) {
        void *item = *(void **)root;
        tdelete(item, &root, tdestroy_matches);
        free_item(item);
    }
}
