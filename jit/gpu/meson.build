core_sources += files('ops.c', 'print.c', 'target.c')
headers += files('ops.h', 'print.h', 'target.h')
