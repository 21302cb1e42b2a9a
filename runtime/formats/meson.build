core_sources += files('convert.c', 'quantize.c', 'scalar.c')
