core_sources += files('decode.c')
headers += files('decode.h')
