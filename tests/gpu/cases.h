/* The formats and kernels that the GPU tests draw from. */
#pragma once

#include "templates/gpu/matmul.h"
#include "tests/support.h"

/* Every built-in format, then users' formats with traits that those lack, then NULL. */
const gpu_layout *case_layout(int index);
const gpu_layout *layout_named(const char *name);
int layout_count(void);
/* Gives each layout an order at random. */
void draw_orders(void);
int cases_end(void **state);

typedef struct {
    gpu_problem problem;
    knob_set knobs;
    char name[KNOBS_TEXT + 80];
} gpu_case;

gpu_case case_make(const gpu_problem *problem, knob_set knobs);
/* Knobs that fit, with those that `fixed` names as it says. False if there are none. */
bool random_case(const gpu_layout *layout, const gpu_target *target, const char *fixed,
                 gpu_case *found);
/* For the caller to free. */
char *matmul_source(const gpu_case *c);
char *packer_source(const gpu_layout *layout, const gpu_target *target);

/* Each kind of kernel, as `fixed`, up to a NULL. */
extern const char *const families[];
