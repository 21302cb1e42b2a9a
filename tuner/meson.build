core_sources += files('model.c', 'race.c', 'search.c')
