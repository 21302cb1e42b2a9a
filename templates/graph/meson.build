core_sources += files('decode.c', 'dots.c', 'encode.c', 'lone.c', 'ragged.c', 'rows.c', 'steps.c')
headers += files('decode.h', 'dots.h', 'encode.h', 'lone.h', 'ragged.h', 'rows.h')
