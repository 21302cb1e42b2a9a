replay = executable('replay', 'replay.c', 'space.c', dependencies: core_dep)
executable('exhaust', 'exhaust.c', dependencies: core_dep)
executable('lookup', 'lookup.c', dependencies: core_dep)
