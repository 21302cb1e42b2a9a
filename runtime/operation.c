#include "runtime/operation.h"

extern const operation matmul_operation;
extern const operation gpu_matmul_operation;
extern const operation attention_operation;
extern const operation gpu_attention_operation;

const operation *tuned_operation(int index)
{
    static const operation *const operations[] = {
        &matmul_operation,
        &gpu_matmul_operation,
        &attention_operation,
        &gpu_attention_operation,
    };
    return (size_t)index < sizeof operations / sizeof(operation *) ? operations[index] : NULL;
}

const operation *operation_for(bsk_operation kind, bool on_gpu)
{
    for (int i = 0; tuned_operation(i); i++)
        if (tuned_operation(i)->kind == kind && tuned_operation(i)->on_gpu == on_gpu)
            return tuned_operation(i);
    set_error("%s has no kernels for %s", on_gpu ? "a GPU" : "a CPU",
              kind == BSK_ATTENTION ? "attention" : "that operation");
    return NULL;
}

static bool suits(const void *problem, int knob, int value)
{
    const problem_space *space = problem;
    const operation *op = space->shape->operation;
    return !op->suits || op->suits(space, knob, value);
}

static knob_offer offer_of(const problem_space *space)
{
    return (knob_offer){space->shape->operation->knobs, space->bucket, suits, space};
}

int space_values(const problem_space *space, int knob, int values[MAX_KNOB_VALUES])
{
    return knob_values(offer_of(space), knob, values);
}

bool space_offers(const problem_space *space, int knob, int value)
{
    return knob_is_offered(offer_of(space), knob, value);
}

bool space_holds(const problem_space *space, const knob_set *knobs)
{
    const operation *op = space->shape->operation;
    return knobs_are_offered(offer_of(space), knobs) && (!op->fit || op->fit(space, knobs));
}

kernel_request space_request(const problem_space *space, const knob_set *knobs, problem_spec *spec)
{
    const problem_shape *shape = space->shape;
    const operation *op = shape->operation;
    *spec = (problem_spec){0};
    return (kernel_request){op,
                            {shape->formats[0], shape->formats[1]},
                            spec->bytes,
                            op->describe ? op->describe(space, spec->bytes) : 0,
                            *knobs};
}
