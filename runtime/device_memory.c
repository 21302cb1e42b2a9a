/* The app's inputs and outputs, on either kind of device. */
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

enum { ALIGNMENT = 64 };

bsk_status bsk_memory_create(bsk_context *context, size_t size, void **memory)
{
    REQUIRE(memory);
    *memory = NULL;
    REQUIRE(context);
    if (!size)
        return FAIL(BSK_INVALID, "memory of 0 bytes");
    if (!context->gpu)
        return size > PTRDIFF_MAX || posix_memalign(memory, ALIGNMENT, size)
                   ? FAIL(BSK_NO_MEMORY, "cannot allocate %zu MiB", size >> 20)
                   : BSK_OK;
    context_enter(context);
    return context_leave(context, context->gpu->backend->allocate(context->gpu, size, memory));
}

void bsk_memory_destroy(bsk_context *context, void *memory)
{
    if (!context)
        return;
    context_enter(context);
    if (context->gpu)
        gpu_free(context->gpu, memory);
    else
        free(memory);
    context_leave(context, BSK_OK);
}

bsk_status bsk_memory_copy(bsk_context *context, void *to, const void *from, size_t size)
{
    REQUIRE(context);
    if (!size)
        return BSK_OK;
    REQUIRE(to);
    REQUIRE(from);
    if ((uintptr_t)to - (uintptr_t)from < size || (uintptr_t)from - (uintptr_t)to < size)
        return FAIL(BSK_INVALID, "the two sides of a copy overlap");
    if (!context->gpu) {
        memcpy(to, from, size);
        return BSK_OK;
    }
    context_enter(context);
    return context_leave(context, gpu_transfer(context->gpu, to, from, size));
}

bsk_status bsk_context_wait(bsk_context *context)
{
    REQUIRE(context);
    context_enter(context);
    return context_leave(context,
                         context->gpu ? context->gpu->backend->wait(context->gpu) : BSK_OK);
}
