core_sources += files('forms.c', 'ir.c', 'math.c', 'primitives.c', 'target.c', 'target_arm.c',
                      'target_x86.c', 'tiles.c')
worker_sources += files(gcc.found() ? 'gccjit.c' : 'gccjit_absent.c')
headers += files('forms.h', 'ir.h', 'math.h', 'primitives.h', 'target.h', 'tiles.h')
subdir('gpu')
