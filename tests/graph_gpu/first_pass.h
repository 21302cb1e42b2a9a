/* A layer's first pass: a norm, then queries that turn, and values on their way into a cache. */
#pragma once

#include "runtime/graph_gpu/fused.h"

/* Its formats are those of the two weights, then f32 and f16. */
static inline fused_spec first_pass(int cols)
{
    enum { FLOATS = 2, HALVES };
    const row_operand floats = {ACCESS_DENSE, FLOATS}, cache = {ACCESS_DENSE, HALVES, true};
    const row_step load = {STEP_LOAD}, gains = {STEP_LOAD, .operand = 1};
    const row_program norm = {
        5, 3, .steps = {load, {STEP_RMS_NORM}, gains, {STEP_MUL, 1, 2}, {STEP_STORE, 3, 0, 2}},
        .operands = {floats, floats, floats}};
    const row_program turn = {3, 3,
                              .steps = {load, {STEP_TURN_HALVES, 0, 0, 1}, {STEP_STORE, 1, 0, 2}},
                              .operands = {floats, floats, floats}};
    const row_program keep = {2, 3, .steps = {load, {STEP_STORE, 0, 0, 2}},
                              .operands = {floats, {ACCESS_INDEX64}, cache}};
    return (fused_spec){.cols = cols,
                        .kind_count = 2,
                        .branch_count = 2,
                        .matmul_count = 2,
                        .prologue_tile = 2,
                        .matmuls = {{0, 0}, {1, 1}},
                        .prologue = norm,
                        .epilogues = {turn, keep}};
}
