#include "devices.h"

#include "formats.h"

const option_entry growth_option = {"growth", "PERCENT",
                                    "also try grid formats in wider forms, up to this much larger"};

static void log_message(void *user, bsk_log_level level, const char *message)
{
    static const char *const names[] = {[BSK_LOG_WARNING] = "warning",
                                        [BSK_LOG_INFO] = "info",
                                        [BSK_LOG_PLAN] = "plan",
                                        [BSK_LOG_DEBUG] = "debug"};
    if (bsk_log_wanted(level))
        tell("%s: %s", names[level], message);
}

exit_code device_open_with(const command_line *line, bsk_context_params params,
                           bsk_context **context)
{
    int64_t threads = 0, growth = 0;
    exit_code code = option_count(line, &threads_option, BSK_MAX_THREADS, &threads);
    if (code || (code = option_count(line, &growth_option, 1000, &growth)))
        return code;
    params.growth = (double)growth;
    params.device = params.device ? params.device : option_text(line, &device_option);
    params.threads = params.threads ? params.threads : (int)threads;
    params.log = log_message;
    if (bsk_context_create(&params, context))
        return fail_in_library();
    if ((code = formats_load(line, *context))) {
        bsk_context_destroy(*context);
        *context = NULL;
    }
    return code;
}

exit_code device_open(const command_line *line, bsk_context **context)
{
    return device_open_with(line, (bsk_context_params){0}, context);
}

json_t *device_json(const bsk_device_info *info)
{
    json_t *device =
        json_pack("{ss so ss si}", "name", info->name, "model", printable("%s", info->model),
                  "target", info->target, "threads", info->threads);
    if (info->processors) {
        json_object_set_new(device, "processors", json_integer(info->processors));
        json_object_set_new(device, "memory_bytes", json_integer(info->memory_bytes));
    }
    return device;
}

void device_print(const json_t *device)
{
    const double threads = number_of(device, "threads"),
                 processors = number_of(device, "processors");
    printf("%s: %s, %s, ", text_of(device, "name"), text_of(device, "model"),
           text_of(device, "target"));
    if (processors > 0)
        printf("%.0f processors, %.1f GiB\n", processors,
               number_of(device, "memory_bytes") / (1 << 30));
    else
        printf("%.0f thread%s\n", threads, threads == 1 ? "" : "s");
}

/* Destroys the context. */
static void describe_open(bsk_context *context, json_t *devices)
{
    bsk_device_info info;
    bsk_device_describe(context, &info);
    json_t *device = device_json(&info);
    char name[256];
    const bool works = bsk_device_compiler(context, name, sizeof name) == BSK_OK;
    json_object_set_new(device, "compiler", works ? printable("%s", name) : json_null());
    json_object_set_new(device, "compiler_error",
                        works ? json_null() : printable("%s", bsk_last_error()));
    json_array_append_new(devices, device);
    bsk_context_destroy(context);
}

static exit_code describe(const command_line *line, const char *device_name, json_t *devices)
{
    bsk_context *context;
    const exit_code code =
        device_open_with(line, (bsk_context_params){.device = device_name}, &context);
    if (!code)
        describe_open(context, devices);
    return code;
}

static exit_code run(const command_line *line, json_t *report)
{
    json_t *devices = json_array();
    json_object_set_new(report, "devices", devices);
    if (option_text(line, &device_option))
        return describe(line, NULL, devices);
    json_t *missing = json_array();
    json_object_set_new(report, "missing", missing);
    exit_code code = describe(line, bsk_device_name(0), devices);
    for (int i = 1; !code && bsk_device_name(i); i++) {
        bsk_context *context;
        if (bsk_context_create(&(bsk_context_params){.device = bsk_device_name(i)}, &context))
            json_array_append_new(missing, printable("%s", bsk_last_error()));
        else
            describe_open(context, devices);
    }
    for (int i = 0; !code && bsk_device_missing(i); i++)
        json_array_append_new(missing, printable("%s", bsk_device_missing(i)));
    return code;
}

static void print(const json_t *report)
{
    const json_t *device;
    for (size_t i = 0; (device = json_array_get(json_object_get(report, "devices"), i)); i++) {
        device_print(device);
        if (text_of(device, "compiler"))
            printf("  compiler: %s\n", text_of(device, "compiler"));
        else
            printf("  compiler unavailable: %s\n", text_of(device, "compiler_error"));
    }
    const json_t *missing = json_object_get(report, "missing");
    for (size_t i = 0; i < json_array_size(missing); i++)
        printf("%s  %s\n", i ? "" : "unavailable:\n",
               json_string_value(json_array_get(missing, i)));
}

const command_entry devices_command = {
    .name = "devices",
    .summary = "Show each device, its instruction set and its compiler.",
    .details = "If a compiler or a kind of GPU is unavailable, this says why.\n",
    .run = run,
    .print = print,
};
