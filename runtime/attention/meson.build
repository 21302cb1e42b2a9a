core_sources += files('knobs.c', 'launch.c', 'lists.c', 'masks.c', 'operation.c')
worker_sources += files('reference.c', 'trial.c', 'worker.c')
headers += files('operation.h')
