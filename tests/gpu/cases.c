#include "tests/gpu/cases.h"

#include "jit/gpu/print.h"
#include "templates/gpu/pack.h"

const char *const families[] = {
    "skeleton=stream activations=int8 prepare=inline",
    "skeleton=stream activations=int8 prepare=separate matrix=no",
    "skeleton=stream activations=int8 matrix=yes",
    "skeleton=stream activations=float32",
    "skeleton=stream activations=half",
    "skeleton=tile activations=int8 matrix=no",
    "skeleton=tile activations=int8 matrix=yes",
    "skeleton=tile activations=float32",
    "skeleton=tile activations=half copy=registers",
    "skeleton=tile activations=half copy=async",
    "skeleton=warpgroup activations=half copy=async token_waves=1 prepare=separate",
    NULL,
};

static const char *const users_formats[] = {
    "groups64",
    "groups8",
    "offset8",
    "signed3",
    "../gpu/blocks96",
    "../gpu/real_digits",
    "../gpu/signed_grid",
    "../../examples/nf4",
    "../../examples/gptq3",
};

static gpu_layout layouts[64];
static weight_format *formats[COUNT(layouts)];
static int loaded;

static void add_format(const char *text)
{
    formats[loaded] = parse_format(text);
    const char *refusal = gpu_layout_derive(formats[loaded], &layouts[loaded]);
    EXPECT(!refusal, "%s: %s", formats[loaded]->name, refusal);
    loaded++;
}

int layout_count(void)
{
    if (loaded)
        return loaded;
    for (const format_source *source = builtin_formats; source->name; source++)
        add_format(source->text);
    for (int i = 0; i < COUNT(users_formats); i++) {
        char *text = read_description(users_formats[i]);
        add_format(text);
        free(text);
    }
    return loaded;
}

const gpu_layout *case_layout(int index)
{
    return index < layout_count() ? &layouts[index] : NULL;
}

const gpu_layout *layout_named(const char *name)
{
    int index = 0;
    while (case_layout(index) && strcasecmp(formats[index]->name, name) != 0)
        index++;
    EXPECT(case_layout(index), "no format %s", name);
    return case_layout(index);
}

void draw_orders(void)
{
    for (int i = 0; i < layout_count(); i++)
        layouts[i].order = (slab_order)random_between(0, SLAB_ORDERS - 1);
}

int cases_end(void **state)
{
    while (loaded)
        format_free(formats[--loaded]);
    return support_end(state);
}

gpu_case case_make(const gpu_problem *problem, knob_set knobs)
{
    gpu_case c = {*problem, knobs};
    char text[KNOBS_TEXT];
    knobs_print(&gpu_knob_table, &knobs, text);
    snprintf(c.name, sizeof c.name, "%s on %s with %s", problem->layout->traits.format->name,
             problem->target->name, text);
    return c;
}

bool random_case(const gpu_layout *layout, const gpu_target *target, const char *fixed,
                 gpu_case *found)
{
    knob_set given = knobs_unset(&gpu_knob_table);
    assert_true(knobs_parse(&gpu_knob_table, fixed, &given));
    given.value[GPU_KNOB_LAYOUT] = (int)layout->order;
    if (given.value[GPU_KNOB_ACTIVATIONS] == GPU_HALF)
        given.value[GPU_KNOB_MATRIX] = true;
    for (int attempt = 0; attempt < 20000; attempt++) {
        const gpu_problem problem = {layout, target, random_between(0, GPU_BUCKET_COUNT - 1)};
        knob_set knobs = given;
        for (int knob = 0; knob < GPU_KNOB_COUNT; knob++) {
            const int *values = knob_listed(&gpu_knob_table, knob, problem.bucket);
            int count = 0;
            while (values[count] != KNOB_END)
                count++;
            if (given.value[knob] < 0)
                knobs.value[knob] = values[random_between(0, count - 1)];
        }
        if (gpu_knobs_fit(&problem, &knobs)) {
            *found = case_make(&problem, knobs);
            return true;
        }
    }
    return false;
}

static char *print_and_free(ir_builder *b, const gpu_target *target, const char *name)
{
    char *source = gpu_print(b, target);
    EXPECT(source, "%s: %s", name, b->error);
    ir_free(b);
    return source;
}

char *matmul_source(const gpu_case *c)
{
    const gpu_plan plan = gpu_make_plan(c->problem.layout, c->problem.target, &c->knobs);
    ir_builder b;
    ir_init(&b, NULL);
    gpu_matmul_build(&b, &plan);
    return print_and_free(&b, plan.target, c->name);
}

char *packer_source(const gpu_layout *layout, const gpu_target *target)
{
    ir_builder b;
    ir_init(&b, NULL);
    gpu_pack_build(&b, layout);
    return print_and_free(&b, target, layout->traits.format->name);
}
