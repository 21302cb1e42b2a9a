/* Showing a kernel's text, for a target that need not be this machine's. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/matmul.h"
#include "runtime/kernels.h"

static bsk_status unknown_target(const char *name)
{
    set_error("no target '%.64s'; there are", name);
    for (const gpu_target *const *target = gpu_targets; *target; target++)
        set_error("%s %s", bsk_last_error(), (*target)->name);
    for (const jit_target *const *target = target_list; *target; target++)
        if (target_is_native(*target))
            set_error("%s %s", bsk_last_error(), (*target)->name);
    return BSK_UNSUPPORTED;
}

/* Plain OpenCL has no compiler but a device's. */
static bsk_status choose_target(const bsk_context *context, const char *name, worker_request *job,
                                problem_space *space)
{
    const char *own = context->gpu ? context->gpu->chip : context->cpu.target->name;
    name = name ? name : own;
    space->target = target_find(name);
    space->gpu = gpu_target_find(name);
    if ((!space->target && !space->gpu) || strlen(name) >= sizeof job->target)
        return unknown_target(name);
    for (size_t i = 0; name[i]; i++)
        job->target[i] = (char)tolower((unsigned char)name[i]);
    if (space->gpu && space->gpu->dialect == GPU_OPENCL && !space->gpu->unit)
        snprintf(job->device, sizeof job->device, "%s",
                 strcmp(own, job->target) == 0 ? context->gpu->name : "opencl:0");
    return BSK_OK;
}

/* Lists the values that there are, after the last error. */
static bsk_status refuse_knobs(const problem_space *space)
{
    const knob_table *table = space->shape->operation->knobs;
    set_error("%s; this case has", bsk_last_error());
    for (int knob = 0; knob < table->count; knob++) {
        const knob_row *row = &table->rows[knob];
        int values[MAX_KNOB_VALUES];
        const int count = space_values(space, knob, values);
        set_error("%s %s", bsk_last_error(), row->name);
        for (int i = 0; i < count; i++) {
            if (row->labels[0])
                set_error("%s%c%s", bsk_last_error(), i ? '|' : '=', row->labels[values[i]]);
            else
                set_error("%s%c%d", bsk_last_error(), i ? '|' : '=', values[i]);
        }
    }
    return BSK_INVALID;
}

/* The knobs that the text leaves out come from the first of these kernels that takes the rest. */
static bsk_status choose_knobs(const problem_space *space, const char *text, knob_set *knobs)
{
    const operation *op = space->shape->operation;
    knob_set starts[MAX_SEEDS + 3] = {op->default_knobs(space), op->default_knobs(space)};
    if (op->expected_knobs)
        starts[0] = op->expected_knobs(space);
    int count = 2 + (op->seeds ? op->seeds(space, starts + 2) : 0);
    starts[count++] = op->simplest_knobs(space);
    for (int i = 0; i < count; i++) {
        *knobs = starts[i];
        if (knobs_parse(op->knobs, text, knobs) && space_holds(space, knobs))
            return BSK_OK;
    }
    set_error("the knobs '%.100s' do not go together", text);
    return refuse_knobs(space);
}

/* A layout belongs to a format, so a kernel for another one gets a copy of the format. */
static bsk_status read_knobs(const problem_space *space, const char *text, problem_shape *shape,
                             format_entry *copy)
{
    const knob_table *table = shape->operation->knobs;
    knob_set given = knobs_unset(table);
    if (!knobs_parse(table, text, &given)) {
        set_error("'%.100s' is not NAME=VALUE for a knob that exists", text);
        return refuse_knobs(space);
    }
    if (shape->operation == &gpu_matmul_operation && given.value[GPU_KNOB_LAYOUT] != KNOB_END) {
        *copy = *shape->formats[0];
        copy->gpu_layout.order = (slab_order)given.value[GPU_KNOB_LAYOUT];
        shape->formats[0] = copy;
    }
    for (int knob = 0; knob < table->count; knob++) {
        if (given.value[knob] != KNOB_END && !space_offers(space, knob, given.value[knob])) {
            set_error("the knob %s cannot have that value", table->rows[knob].name);
            return refuse_knobs(space);
        }
    }
    return BSK_OK;
}

static bool has_device(const char *name)
{
    int i = 0;
    while (bsk_device_name(i) && strcmp(bsk_device_name(i), name) != 0)
        i++;
    return bsk_device_name(i);
}

static bsk_status compile_text(bsk_context *context, worker_request job,
                               const kernel_request *request, worker_reply *reply)
{
    if (job.device[0] && !has_device(job.device))
        return FAIL(BSK_UNSUPPORTED, "install an OpenCL driver");
    kernel_binary binary = {0};
    job.job = JOB_COMPILE;
    const bsk_status status = ask_worker(context, job, request, &binary, WORKER_PATIENCE, reply);
    free(binary.bytes);
    return status;
}

static bsk_status print_and_compile(bsk_context *context, worker_request job,
                                    const kernel_request *request, bsk_emission *emission)
{
    kernel_binary text = {0};
    worker_reply reply;
    bsk_status status = ask_worker(context, job, request, &text, WORKER_PATIENCE, &reply);
    emission->text = status ? NULL : strndup(text.bytes, text.size);
    free(text.bytes);
    if (!emission->text)
        return status ? status : OUT_OF_MEMORY();
    if (request->operation->on_gpu) /* assembly comes from the compiler already */
        status = compile_text(context, job, request, &reply);
    snprintf(emission->compiler, sizeof emission->compiler, "%s",
             status ? bsk_last_error() : reply.report.compiler);
    if ((emission->compiled = !status)) {
        emission->registers = reply.report.registers;
        emission->spill_bytes = reply.report.spill_bytes;
    }
    return status == BSK_UNSUPPORTED ? BSK_OK : status;
}

static bsk_status emit(bsk_context *context, const bsk_emit_params *params, bsk_emission *emission)
{
    if (params->tokens < 0)
        return FAIL(BSK_INVALID, "%lld tokens: there must be at least one",
                    (long long)params->tokens);
    worker_request job = {.job = JOB_PRINT};
    problem_shape shape;
    problem_space space = {&shape, .float_activations = context->params.float_activations};
    shape_entry *entry;
    bsk_status status;
    if ((status = choose_target(context, params->target, &job, &space)) ||
        (status = find_shape(context, &params->shape, &entry)))
        return status;
    shape = entry->key;
    const operation *op = shape.operation = operation_for(params->shape.operation, space.gpu);
    if (!op)
        return BSK_UNSUPPORTED;
    space.bucket = bucket_among(op->buckets, op->bucket_count, params->tokens);
    const char *text = params->knobs ? params->knobs : "";
    format_entry copy;
    knob_set knobs;
    if ((op->admit && (status = op->admit(&shape, space.target))) ||
        (status = read_knobs(&space, text, &shape, &copy)) ||
        (status = choose_knobs(&space, text, &knobs)))
        return status;
    memcpy(emission->target, job.target, sizeof emission->target);
    knobs_print(op->knobs, &knobs, emission->knobs);
    problem_spec spec;
    const kernel_request request = space_request(&space, &knobs, &spec);
    return print_and_compile(context, job, &request, emission);
}

bsk_status bsk_emit(bsk_context *context, const bsk_emit_params *params, bsk_emission *emission)
{
    REQUIRE(emission);
    *emission = (bsk_emission){.registers = -1, .spill_bytes = -1};
    REQUIRE(context);
    REQUIRE(params);
    context_enter(context);
    return context_leave(context, emit(context, params, emission));
}
