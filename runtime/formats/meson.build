core_sources += files('convert.c', 'fit.c', 'nearest.c', 'quantizer.c', 'twin.c')
