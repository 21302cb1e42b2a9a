core_sources += files('race.c', 'search.c')
