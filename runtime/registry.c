/* The formats that a context has met. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/formats/twin.h"

_Static_assert(BSK_MAX_DESCRIPTION == FORMAT_MAX_TEXT, "the header states the parser's limit");

const char *bsk_format_name(int index)
{
    for (const format_source *source = builtin_formats; source->name; source++)
        if (source - builtin_formats == index)
            return source->name;
    return NULL;
}

static const format_source *find_builtin(const char *name)
{
    for (const format_source *source = builtin_formats; source->name; source++)
        if (strcasecmp(source->name, name) == 0)
            return source;
    return NULL;
}

static void name_the_formats(const bsk_context *context, const char *name)
{
    set_error("no format '%.64s'; there are", name);
    for (const format_source *source = builtin_formats; source->name; source++)
        set_error("%s %s", bsk_last_error(), source->name);
    for (const format_entry *entry = context->formats; entry; entry = entry->next)
        if (!find_builtin(entry->format->name))
            set_error("%s %s", bsk_last_error(), entry->format->name);
}

void format_entry_free(format_entry *entry)
{
    twin_free(entry->twin);
    format_free(entry->format);
    free(entry);
}

/* A long path loses its start, so that the cause still fits in the message. */
static void set_mistake(const char *file, const format_error *error)
{
    const size_t room = MESSAGE_SIZE - sizeof error->text - sizeof "...:", length = strlen(file);
    const size_t cut = length > room ? length - room : 0;
    set_error("%s%s:%s", cut ? "..." : "", file + cut, error->text);
}
#define REFUSE(status, file, error) (set_mistake(file, error), (bsk_status)(status))

bsk_status format_entry_make(const char *text, size_t size, const char *file, format_entry **entry)
{
    format_error error;
    weight_format *format = format_parse(text, size, &error);
    if (!format)
        return REFUSE(BSK_INVALID, file, &error);
    format_entry *made = calloc(1, sizeof *made + size + 1);
    if (!made) {
        format_free(format);
        return OUT_OF_MEMORY();
    }
    made->text = memcpy(made + 1, text, size);
    made->format = format;
    const char *problem = layout_derive(format, &made->layout);
    if (problem) {
        format_fail(&error, format->weight->line, format->weight->column,
                    "the kernels cannot run %s: %s", format->name, problem);
        format_entry_free(made);
        return REFUSE(BSK_UNSUPPORTED, file, &error);
    }
    made->gpu_problem = gpu_layout_derive(format, &made->gpu_layout);
    *entry = made;
    return BSK_OK;
}

static const format_entry *find_entry(const bsk_context *context, const char *name)
{
    const format_entry *entry = context->formats;
    while (entry && strcasecmp(entry->format->name, name) != 0)
        entry = entry->next;
    return entry;
}

static const format_entry *keep(bsk_context *context, format_entry *entry)
{
    entry->twin = twin_make(&entry->layout.traits);
    entry->next = context->formats;
    return context->formats = entry;
}

static const format_entry *find_twin(bsk_context *context, const char *name)
{
    const char *suffix = strrchr(name, '_');
    char stem[FORMAT_MAX_NAME];
    const format_entry *entry;
    if (!suffix || strcasecmp(suffix, TWIN_SUFFIX) != 0 || strlen(name) >= sizeof stem)
        return NULL;
    snprintf(stem, sizeof stem, "%.*s", (int)(suffix - name), name);
    return !find_format(context, stem, &entry) && entry->twin ? twin_entry(entry->twin) : NULL;
}

bsk_status find_format(bsk_context *context, const char *name, const format_entry **entry)
{
    if (!name)
        return FAIL(BSK_INVALID, "the format's name is NULL");
    if ((*entry = find_entry(context, name)))
        return BSK_OK;
    const format_source *source = find_builtin(name);
    if (!source && (*entry = find_twin(context, name)))
        return BSK_OK;
    if (!source) {
        name_the_formats(context, name);
        return BSK_UNSUPPORTED;
    }
    format_entry *made;
    const bsk_status status =
        format_entry_make(source->text, strlen(source->text), source->name, &made);
    if (!status)
        *entry = keep(context, made);
    return status;
}

/* Takes over `made`. */
static bsk_status add_entry(bsk_context *context, format_entry *made, const char *file,
                            const format_entry **entry)
{
    const weight_format *format = made->format;
    const bool builtin = find_builtin(format->name);
    if (!builtin && !find_entry(context, format->name)) {
        *entry = keep(context, made);
        return BSK_OK;
    }
    bsk_status status = find_format(context, format->name, entry);
    if (!status && (*entry)->format->hash != format->hash) {
        format_error error = {{0}};
        format_fail(&error, format->name_line, format->name_column,
                    "%s format is called '%s'; give this one another name",
                    builtin ? "a built-in" : "an earlier", (*entry)->format->name);
        status = REFUSE(BSK_INVALID, file, &error);
    }
    format_entry_free(made);
    return status;
}

static void describe(const weight_format *format, bsk_format_info *info)
{
    *info = (bsk_format_info){.block_elements = format->elements, .block_bytes = format->bytes};
    snprintf(info->name, sizeof info->name, "%s", format->name);
}

bsk_status bsk_format_add(bsk_context *context, const char *text, size_t size, const char *file,
                          bsk_format_info *info)
{
    REQUIRE(context);
    REQUIRE(text);
    file = file ? file : "description";
    format_entry *made;
    bsk_status status = format_entry_make(text, size, file, &made);
    if (status)
        return status;
    const format_entry *entry;
    context_enter(context);
    if (!(status = add_entry(context, made, file, &entry)) && info)
        describe(entry->format, info);
    return context_leave(context, status);
}

bsk_status bsk_format_describe(bsk_context *context, const char *format, bsk_format_info *info)
{
    REQUIRE(context);
    REQUIRE(info);
    const format_entry *entry;
    context_enter(context);
    const bsk_status status = find_format(context, format, &entry);
    if (!status)
        describe(entry->format, info);
    return context_leave(context, status);
}

bsk_status bsk_format_text(bsk_context *context, const char *format, const char **text)
{
    REQUIRE(context);
    REQUIRE(text);
    const format_entry *entry;
    context_enter(context);
    const bsk_status status = find_format(context, format, &entry);
    if (!status)
        *text = entry->text;
    return context_leave(context, status);
}

void free_registry(bsk_context *context)
{
    for (format_entry *format = context->formats, *next; format; format = next) {
        next = format->next;
        format_entry_free(format);
    }
}
