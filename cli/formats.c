/* bespoke formats */
#include "formats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "devices.h"
#include "table.h"

enum { MAX_FORMAT_FILES = 64 };

typedef struct {
    bsk_format_info info;
    const char *file;
} added_format;

static added_format added[MAX_FORMAT_FILES];
static int added_count;

const char *formats_name(int index)
{
    int builtin = 0;
    while (bsk_format_name(builtin))
        builtin++;
    if (index < builtin)
        return bsk_format_name(index);
    return index - builtin < added_count ? added[index - builtin].info.name : NULL;
}

static const added_format *find_added(const char *name)
{
    for (int i = 0; i < added_count; i++)
        if (strcasecmp(added[i].info.name, name) == 0)
            return &added[i];
    return NULL;
}

const char *formats_file(const char *name)
{
    const added_format *format = find_added(name);
    return format ? format->file : NULL;
}

static bool is_listed(const char *name)
{
    for (int i = 0; formats_name(i); i++)
        if (strcasecmp(formats_name(i), name) == 0)
            return true;
    return false;
}

/* One byte past the limit is enough for the library to refuse a larger file. */
static exit_code load(bsk_context *context, const char *path)
{
    static char text[BSK_MAX_DESCRIPTION + 1];
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(EXIT_FAILED, "%s: %s", path, strerror(errno));
    const size_t size = fread(text, 1, sizeof text, file);
    const int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error)
        return fail(EXIT_FAILED, "%s: %s", path, strerror(error));
    added_format format = {.file = path};
    if (bsk_format_add(context, text, size, path, &format.info))
        return fail_in_library();
    if (!is_listed(format.info.name))
        added[added_count++] = format;
    return EXIT_OK;
}

exit_code formats_load(const command_line *line, bsk_context *context)
{
    if (option_nth(line, &format_file_option, MAX_FORMAT_FILES))
        return fail(EXIT_USAGE, "--format-file may be given at most %d times", MAX_FORMAT_FILES);
    exit_code code = EXIT_OK;
    const char *path;
    added_count = 0;
    for (int i = 0; !code && (path = option_nth(line, &format_file_option, i)); i++)
        code = load(context, path);
    return code;
}

static exit_code describe(bsk_context *context, const char *name, bool with_text, json_t *formats)
{
    bsk_format_info info;
    const char *text = NULL;
    if (bsk_format_describe(context, name, &info) ||
        (with_text && bsk_format_text(context, name, &text)))
        return fail(with_text ? EXIT_USAGE : EXIT_FAILED, "%s", bsk_last_error());
    const char *file = formats_file(name);
    json_t *format = json_pack("{ss sf si si so}", "name", info.name, "bits_per_weight",
                               8.0 * info.block_bytes / info.block_elements, "block_elements",
                               info.block_elements, "block_bytes", info.block_bytes, "file",
                               file ? printable("%s", file) : json_null());
    if (text)
        json_object_set_new(format, "description", printable_lines(text));
    json_array_append_new(formats, format);
    return EXIT_OK;
}

static exit_code run(const command_line *line, json_t *report)
{
    bsk_context *context;
    exit_code code = device_open(line, &context);
    if (code)
        return code;
    json_t *formats = json_array();
    json_object_set_new(report, "formats", formats);
    if (line->operand_count)
        code = describe(context, line->operands[0], true, formats);
    for (int i = 0; !line->operand_count && !code && formats_name(i); i++)
        code = describe(context, formats_name(i), false, formats);
    bsk_context_destroy(context);
    return code;
}

static void print(const json_t *report)
{
    const json_t *formats = json_object_get(report, "formats"),
                 *format = json_array_get(formats, 0);
    if (!format)
        return;
    if (text_of(format, "description")) {
        fputs(text_of(format, "description"), stdout);
        return;
    }
    json_t *rows = json_pack("[[sssss]]", "format", "bits a weight", "block", "bytes", "source");
    for (size_t i = 0; (format = json_array_get(formats, i)); i++)
        json_array_append_new(
            rows, json_pack("[sooos]", text_of(format, "name"),
                            printable("%.4f", number_of(format, "bits_per_weight")),
                            printable("%.0f", number_of(format, "block_elements")),
                            printable("%.0f", number_of(format, "block_bytes")),
                            text_of(format, "file") ? text_of(format, "file") : "built in"));
    table_print_rows(rows);
    json_decref(rows);
}

const command_entry formats_command = {
    .name = "formats",
    .summary = "List the weight formats, or print the description of one.",
    .details = "To make a format, save a description, change its name and its lines, and give\n"
               "the file to any command with --format-file.\n",
    .operands = "[NAME]",
    .most_operands = 1,
    .run = run,
    .print = print,
};
