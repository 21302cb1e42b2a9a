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

static exit_code measure(case_set *cases)
{
    bsk_ceilings ceilings;
    if (bsk_measure_ceilings(cases->context, &ceilings))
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
                   option_text(line, &shape_option) ? "One shape"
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
