core_sources += files('attention.c', 'bind.c', 'sequence.c')
worker_sources += files('check.c', 'mirror.c', 'worker_attention.c')
