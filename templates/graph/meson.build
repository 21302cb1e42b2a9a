core_sources += files('decode.c', 'dots.c', 'encode.c', 'rows.c', 'steps.c')
headers += files('decode.h', 'dots.h', 'encode.h', 'rows.h')
