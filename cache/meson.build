core_sources += files('choices.c', 'kernels.c', 'store.c')
