/* Which form of a primitive's spelling suits its inputs. */
#pragma once

#include "jit/primitives.h"

typedef struct {
    char text[512];
    bool early;
    int count;
    const char *constraints[4];
    ir_val inputs[4]; /* one that is no value stands for `lane` */
    int lane;
    const ir_node *folded; /* a broadcast whose memory is passed as the last input */
} assembly_form;

/* `uses` counts how often each node is an argument. */
assembly_form choose_form(const ir_builder *module, const int *uses, const ir_node *node);
