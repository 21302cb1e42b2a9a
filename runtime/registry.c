/* The formats that a context has met. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

const char *bsk_format_name(int index)
{
    for (const format_source *source = builtin_formats; source->name; source++)
        if (source - builtin_formats == index)
            return source->name;
    return NULL;
}

static bsk_status unknown_format(const char *name)
{
    set_error("no format '%.64s'; there are", name);
    for (const format_source *source = builtin_formats; source->name; source++)
        set_error("%s %s", bsk_last_error(), source->name);
    return BSK_UNSUPPORTED;
}

static bsk_status add_format(bsk_context *context, const format_source *source)
{
    format_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return OUT_OF_MEMORY();
    format_error error;
    entry->text = source->text;
    entry->format = format_parse(source->text, strlen(source->text), &error);
    const char *problem = entry->format ? layout_derive(entry->format, &entry->layout) : error.text;
    if (problem) {
        format_free(entry->format);
        free(entry);
        return FAIL(BSK_UNSUPPORTED, "format %s: %s", source->name, problem);
    }
    entry->next = context->formats;
    context->formats = entry;
    return BSK_OK;
}

bsk_status find_format(bsk_context *context, const char *name, const format_entry **entry)
{
    if (!name)
        return FAIL(BSK_INVALID, "the format's name is NULL");
    for (*entry = context->formats; *entry; *entry = (*entry)->next)
        if (strcasecmp((*entry)->format->name, name) == 0)
            return BSK_OK;
    const format_source *source = builtin_formats;
    while (source->name && strcasecmp(source->name, name) != 0)
        source++;
    const bsk_status status = source->name ? add_format(context, source) : unknown_format(name);
    *entry = context->formats;
    return status;
}

bsk_status bsk_format_describe(bsk_context *context, const char *format, bsk_format_info *info)
{
    REQUIRE(context);
    REQUIRE(info);
    const format_entry *entry;
    context_enter(context);
    const bsk_status status = find_format(context, format, &entry);
    if (!status) {
        *info = (bsk_format_info){.block_elements = entry->format->elements,
                                  .block_bytes = entry->format->bytes};
        snprintf(info->name, sizeof info->name, "%s", entry->format->name);
    }
    return context_leave(context, status);
}

void free_registry(bsk_context *context)
{
    for (format_entry *format = context->formats, *next; format; format = next) {
        next = format->next;
        format_free(format->format);
        free(format);
    }
}
