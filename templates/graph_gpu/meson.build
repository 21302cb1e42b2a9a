core_sources += files('attend.c', 'attention.c', 'elements.c', 'lone.c', 'packed.c', 'parts.c', 'rows.c')
headers += files('attention.h', 'attention_parts.h', 'kernels.h', 'parts.h')
