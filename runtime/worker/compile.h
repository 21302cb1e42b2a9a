/* From IR to a binary in memory. */
#pragma once

#include "jit/ir.h"
#include "runtime/module.h"

/* Frees the builder, whatever the result. */
bsk_status compile_module(ir_builder *module, kernel_binary *binary);
/* The same, up to assembly text. */
bsk_status assemble_module(ir_builder *module, kernel_binary *text);
