core_sources += files('ir.c', 'primitives.c', 'target.c')
worker_sources += files('gccjit.c')
headers += files('ir.h', 'primitives.h', 'target.h')
subdir('gpu')
