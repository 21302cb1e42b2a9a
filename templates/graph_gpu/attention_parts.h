/* What the two kernels of GPU attention share. */
#pragma once

#include "templates/attention/scores.h"
#include "templates/graph_gpu/attention.h"
#include "templates/graph_gpu/parts.h"

enum { CACHE_RUN = 4 }; /* elements that a thread loads at once */

#define COUNT(b, member) TABLE_COUNT(b, attention_table, member)

ir_val tensor_base(ir_builder *b, attention_operand tensor);
ir_val tensor_stride(ir_builder *b, attention_operand tensor, int which);
/* `from`, an address or an offset, moved to a row, a head and a sequence. */
ir_val tensor_row(ir_builder *b, attention_operand tensor, ir_val from, const ir_val place[3]);

void build_attend(ir_builder *b, const gpu_attention_plan *plan);
