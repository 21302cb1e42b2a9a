core_sources += files('around.c', 'attend.c', 'attend_block.c', 'attend_matrix.c', 'attention.c',
                      'elements.c', 'fused.c', 'fused_plan.c',
                      'inline.c', 'lone.c', 'packed.c', 'parts.c', 'rows.c', 'sorted.c')
headers += files('around.h', 'attention.h', 'attention_parts.h', 'fused.h', 'kernels.h', 'parts.h')
