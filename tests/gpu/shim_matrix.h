/* The matrix instructions: D = A B + C. They are written here as
 * formulas, apart from the targets' tables, so that a slip in either shows. */
#pragma once

#include <stdbool.h>

#include "tests/gpu/shim_calls.h"

/* Runs one instruction of a target, on the operands of each lane of a wave. Returns false if lanes
 * that must hold the same do not. */
bool shim_multiply(const char *target, const shim_operands *const *lanes);
