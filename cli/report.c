/* bespoke report */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cases.h"
#include "page.h"
#include "results.h"

static const option_entry output_option = {"output", "FILE",
                                           "the page to write (default report.html)", 'o'};

/* Before the long part. A model is never written over. */
static exit_code check_output(const char *path)
{
    struct stat status;
    const bool existed = lstat(path, &status) == 0;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return EXIT_OK;
    char magic[4] = {0};
    FILE *file = fopen(path, "a+b");
    if (!file)
        return fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
    const bool model = fseek(file, 0, SEEK_SET) == 0 && fread(magic, sizeof magic, 1, file) &&
                       memcmp(magic, "GGUF", sizeof magic) == 0;
    fclose(file);
    if (!existed)
        unlink(path);
    return model ? fail(EXIT_USAGE, "%s is a model; -o names the page to write", path) : EXIT_OK;
}

typedef struct {
    json_t *searches;
    int threads;
} search_list;

/* Shapes that shared a search give it once. */
static void keep_search(void *user, const bsk_choice *choice)
{
    const search_list *list = user;
    const bsk_shape *shape = &choice->result.shape;
    if (choice->candidates < 1 || !choice->step_count || choice->threads != list->threads ||
        choice->state != BSK_CHOICE_READY)
        return;
    json_t *steps = json_array(), *searches = list->searches, *known;
    for (const bsk_search_step *step = choice->steps; step < choice->steps + choice->step_count;
         step++)
        if (step->ratio > 0)
            json_array_append_new(steps, json_pack("{si so}", "candidates", step->candidates,
                                                   "gain", figure(1 / step->ratio)));
    json_t *search = json_pack(
        "{so sI si so}", "name",
        printable("%s%s", shape->operation == BSK_ATTENTION ? "attention " : "", shape->format),
        "tokens", (json_int_t)choice->result.tokens, "candidates", choice->candidates, "steps",
        steps);
    size_t place = 0;
    while ((known = json_array_get(searches, place)) && !json_equal(known, search) &&
           number_of(known, "tokens") <= number_of(search, "tokens"))
        place++;
    if (!json_equal(known, search))
        json_array_insert(searches, place, search);
    json_decref(search);
}

static exit_code measure(case_set *cases)
{
    bsk_device_info device;
    bsk_device_describe(cases->context, &device);
    search_list list = {json_array(), device.threads};
    const bsk_cache_params filter = {.this_device = true,
                                     .shapes = cases->shapes.items,
                                     .shape_count = cases->shapes.count,
                                     .choice = keep_search,
                                     .user = &list};
    bsk_ceilings ceilings;
    json_object_set_new(cases->report, "searches", list.searches);
    if (bsk_cache_list(cases->context, &filter, NULL) ||
        bsk_measure_ceilings(cases->context, &ceilings))
        return fail_in_library();
    json_object_set_new(cases->report, "ceilings",
                        json_pack("{sf sf sf}", "gb_per_second", 1e-9 * ceilings.read_bytes,
                                  "integer_gmac_per_second", 1e-9 * ceilings.integer_products,
                                  "float_gmac_per_second", 1e-9 * ceilings.float_products));
    return cases_bench(cases);
}

static exit_code run(const command_line *line, json_t *report)
{
    const char *path = option_text(line, &output_option);
    path = path ? path : "report.html";
    exit_code code = check_output(path);
    if (code || (code = cases_run(line, false, measure, report)))
        return code;
    FILE *out = fopen(path, "w");
    if (out)
        page_write(out, report,
                   option_text(line, &shape_option) || option_text(line, &format_option)
                       ? "Chosen matrices"
                       : "The shapes of Llama-3.2-1B in Q4_K_M");
    if (!out || (ferror(out) | fclose(out)))
        return fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
    json_object_set_new(report, "output", printable("%s", path));
    return EXIT_OK;
}

static void print(const json_t *report)
{
    if (text_of(report, "output"))
        tell("wrote %s", text_of(report, "output"));
}

const command_entry report_command = {
    .name = "report",
    .summary = "Time a model's kernels, and chart them on one HTML page.",
    .details = "The page has the device's roofline, speed against tokens, where the model's time\n"
               "goes, and how the stored searches converged. It tunes nothing.\n",
    .operands = "[MODEL.gguf]",
    .most_operands = 1,
    .options = {&output_option, &format_option, &shape_option, &cache_type_option},
    .run = run,
    .print = print,
};
