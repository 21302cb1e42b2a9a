/* Writes default matmul kernels as assembly, for each target of this architecture but the portable
 * one, and prints a line of JSON about each. KNOBS, such as "panels=3", override the defaults.
 * Usage: cpu-kernels FOLDER TARGET|all [KNOBS] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jit/gccjit.h"
#include "runtime/context.h"

static bool write_kernel(const char *folder, const matmul_problem *problem, const char *changes)
{
    matmul_knobs knobs = matmul_default_knobs(problem);
    if (!knobs_parse(&matmul_knob_table, changes, &knobs) || !matmul_knobs_valid(problem, &knobs))
        return true;
    const matmul_plan plan = matmul_make_plan(problem->layout, problem->target, &knobs);
    const char *target = problem->target->name, *format = problem->layout->traits.format->name;
    const int tokens = token_buckets[problem->bucket].typical;
    char path[PATH_MAX], error[MESSAGE_SIZE], text[KNOBS_TEXT];
    snprintf(path, sizeof path, "%s/%s-%s-%d.s", folder, target, format, tokens);
    ir_builder b;
    ir_init(&b, problem->target);
    matmul_build(&b, &plan);
    const char *mistake = ir_finish(&b);
    const bool written = !mistake && gccjit_assembly(&b, path, error, sizeof error);
    ir_free(&b);
    if (!written) {
        fprintf(stderr, "%s: %s\n", path, mistake ? mistake : error);
        return false;
    }
    knobs_print(&matmul_knob_table, &knobs, text);
    printf("{\"target\": \"%s\", \"format\": \"%s\", \"tokens\": %d, \"knobs\": \"%s\", "
           "\"block_products\": %d, \"inner_trips\": %d}\n",
           target, format, tokens, text,
           plan.tile_rows * knobs.value[KNOB_TOKENS] * problem->layout->elements,
           plan.unrolled ? 1 : plan.chunks / plan.weave);
    return true;
}

static bool write_format(const char *folder, const char *text, const char *only,
                         const char *changes)
{
    format_error error;
    packed_layout layout;
    weight_format *format = format_parse(text, strlen(text), &error);
    bool right = format && !layout_derive(format, &layout);
    for (const jit_target *const *target = target_list; right && *target; target++) {
        if (!(*target)->architecture || !target_is_native(*target) ||
            (strcmp(only, "all") != 0 && strcmp(only, (*target)->name) != 0))
            continue;
        for (int bucket = 0; right && bucket < BUCKET_COUNT; bucket += BUCKET_COUNT - 1)
            right = write_kernel(folder, &(matmul_problem){&layout, *target, bucket}, changes);
    }
    format_free(format);
    return right;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fputs("Usage: cpu-kernels FOLDER TARGET|all [KNOBS]\n", stderr);
        return 2;
    }
    for (const format_source *source = builtin_formats; source->name; source++)
        if ((strcmp(source->name, "q4_K") == 0 || strcmp(source->name, "q8_0") == 0) &&
            !write_format(argv[1], source->text, argv[2], argc == 4 ? argv[3] : ""))
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
