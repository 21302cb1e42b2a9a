if ggml.found()
  # GCC's OpenMP library, which the peer's build uses.
  contest = static_library('contest', 'contest.c', 'peer.c', 'summary.c',
                           dependencies: [bespoke_dep, ggml, math])
  executable('race', 'race.c', link_with: contest, link_args: '-l:libgomp.so.1',
             dependencies: [bespoke_dep, ggml, math])
endif
executable('overhead', 'overhead.c', dependencies: core_dep,
           c_args: '-DWORKER_PATH="@0@"'.format(worker.full_path()))
foreach folder : ['attention', 'cpus', 'gpu', 'graph', 'model', 'search', 'wide']
  subdir(folder)
endforeach
