if ggml.found()
  # GCC's OpenMP library, which the peer's build uses.
  contest = static_library('contest', 'contest.c', 'peer.c', 'summary.c',
                           dependencies: [bespoke_dep, ggml, math])
  foreach name : ['race', 'sweep']
    executable(name, name + '.c', link_with: contest, link_args: '-l:libgomp.so.1',
               dependencies: [bespoke_dep, ggml, math])
  endforeach
endif
foreach folder : ['attention', 'cpus', 'gpu', 'graph', 'model', 'search']
  subdir(folder)
endforeach
