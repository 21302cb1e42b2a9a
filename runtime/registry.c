/* The formats and shapes that a context has met. */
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

bsk_status find_shape(bsk_context *context, const bsk_shape *shape, shape_entry **entry)
{
    const format_entry *format;
    const bsk_status status = find_format(context, shape->format, &format);
    if (status)
        return status;
    if (shape->rows < 1 || shape->rows > BSK_MAX_ROWS || shape->cols < 1 ||
        shape->cols > BSK_MAX_COLS)
        return FAIL(BSK_INVALID,
                    "a matrix of %lldx%lld: it may have 1 to %lld rows and 1 to %lld columns",
                    (long long)shape->rows, (long long)shape->cols, (long long)BSK_MAX_ROWS,
                    (long long)BSK_MAX_COLS);
    if (shape->cols % format->format->elements)
        return FAIL(BSK_INVALID,
                    "%lld columns are not a whole number of %s blocks, which have %d elements",
                    (long long)shape->cols, format->format->name, format->format->elements);
    for (*entry = context->shapes; *entry; *entry = (*entry)->next)
        if ((*entry)->format == format && (*entry)->rows == shape->rows &&
            (*entry)->cols == shape->cols)
            return BSK_OK;
    if (!(*entry = malloc(sizeof **entry)))
        return OUT_OF_MEMORY();
    **entry = (shape_entry){
        .next = context->shapes, .format = format, .rows = shape->rows, .cols = shape->cols};
    context->shapes = *entry;
    return BSK_OK;
}

void free_registry(bsk_context *context)
{
    for (shape_entry *shape = context->shapes, *next; shape; shape = next) {
        next = shape->next;
        free(shape);
    }
    for (format_entry *format = context->formats, *next; format; format = next) {
        next = format->next;
        format_free(format->format);
        free(format);
    }
}
