core_sources += files('attention.c', 'elements.c', 'lone.c', 'packed.c', 'parts.c', 'rows.c')
headers += files('attention.h', 'kernels.h', 'parts.h')
