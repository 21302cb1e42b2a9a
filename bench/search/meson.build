replay = executable('replay', 'replay.c', 'space.c', dependencies: core_dep)
