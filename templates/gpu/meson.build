core_sources += files('decode.c', 'integer.c', 'knobs.c', 'layout.c', 'matmul.c', 'output.c',
                      'pack.c', 'plan.c', 'prepare.c', 'product.c', 'range.c', 'stream.c',
                      'strings.c', 'tile.c')
headers += files('decode.h', 'knobs.h', 'launch.h', 'layout.h', 'matmul.h', 'output.h', 'pack.h',
                 'parts.h')
