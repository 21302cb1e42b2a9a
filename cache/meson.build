core_sources += files('choices.c', 'exchange.c', 'foreign.c', 'kernels.c', 'rows.c', 'store.c')
