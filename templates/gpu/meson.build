core_sources += files('decode.c', 'knobs.c', 'layout.c', 'matmul.c', 'pack.c', 'plan.c',
                      'prepare.c', 'product.c', 'stream.c', 'tile.c')
headers += files('knobs.h', 'launch.h', 'layout.h', 'matmul.h', 'pack.h', 'parts.h')
