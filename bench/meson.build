if ggml.found()
  # GCC's OpenMP library, which the peer's build uses.
  executable('race', 'race.c', 'contest.c', 'peer.c', 'summary.c', link_args: '-l:libgomp.so.1',
             dependencies: [bespoke_dep, ggml, math])
endif
foreach folder : ['attention', 'cpus', 'gpu', 'graph', 'model', 'search']
  subdir(folder)
endforeach
