#pragma once

#include "runtime/context.h"

/* Readies every shape that is in use, searching within what is left of the context's budget. */
bsk_status prepare_shapes(bsk_context *context);
