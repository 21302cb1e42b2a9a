core_sources += files('decode.c', 'encode.c', 'rows.c', 'steps.c')
headers += files('decode.h', 'encode.h', 'rows.h')
