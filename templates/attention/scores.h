/* The arithmetic of attention's scores, lane by lane, for CPUs and GPUs. */
#pragma once

#include "jit/ir.h"

/* Scores are in powers of two. A hidden one is finite, and far below where the maximum starts. */
#define HIDDEN_SCORE (-1e30f)
#define LOWEST_MAXIMUM (-1e29f)

static inline ir_val times(ir_builder *b, ir_val x, float factor)
{
    return ir_binary(b, IR_MUL, x, ir_floats(b, factor));
}

ir_val magnitude(ir_builder *b, ir_val x);
/* The bias and the cap are as the app gives them. A bias of minus infinity hides the score. */
ir_val masked_score(ir_builder *b, ir_val score, ir_val bias);
ir_val capped_score(ir_builder *b, ir_val score, ir_val soft_cap);
/* 2^x for x up to 127. It is exactly 0 for a hidden score and, unlike ir_exp, keeps a NaN. */
ir_val power_of_two(ir_builder *b, ir_val x, bool coarse);
/* The factor that takes sums from their own maximum to a larger one. */
ir_val rescaling(ir_builder *b, ir_val own, ir_val larger);
