/* Elements of 1, 2 or 4 bytes that do not fill a vector, or do not lie side by side. Steps are in
 * bytes. */
#pragma once

#include "jit/ir.h"

void copy_elements(ir_builder *b, ir_val to, ir_val to_step, ir_val from, ir_val from_step,
                   ir_val count, int bytes);
/* A vector with ones in the bytes of this element alone. */
ir_val element_mask(ir_builder *b, ir_val element, int bytes);
/* A float vector with the bytes of `count` elements, and then zeros. It is put together in a
 * register, because a load of a copy would have to wait for the narrow stores. */
ir_val collect_elements(ir_builder *b, ir_val from, ir_val step, ir_val count, int bytes);
